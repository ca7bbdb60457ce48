"""Fill in the struct of layer.h. The header is read for the order of its fields, so the two cannot drift apart."""

import math
import re
import struct
from functools import cache
from pathlib import Path

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.params import ExampleParams

LAYER_HEADER = Path(__file__).with_name("layer.h")


@cache
def _declarations() -> tuple[dict[str, int], list[str], struct.Struct]:
    text = LAYER_HEADER.read_text()
    enums = re.findall(r"enum \{ (.*) \}", text)
    constants = {name[3:].lower(): value for names in enums for value, name in enumerate(names.split(", "))}
    fields = [
        (name, kind[0]) for kind, names in re.findall(r"^ +(int|float) (.*);", text, re.M) for name in names.split(", ")
    ]
    return constants, [name for name, _ in fields], struct.Struct("<" + "".join(code for _, code in fields))


def output_limits(params: ExampleParams) -> tuple[float, float]:
    low, high = CODE_RANGES.get(params.type, (-math.inf, math.inf))
    if params.activation == "none":
        return low, high
    zero = params.output_offset or 0
    six = zero + math.floor(6 / float(np.float32(params.output_scale or 1)) + 0.5)
    return min(max(zero, low), high), max(min(six, high), low) if params.activation == "relu6" else high


def layer_struct(params: ExampleParams, method: str) -> bytes:
    constants, names, layout = _declarations()
    geometry, (low, high) = params.geometry, output_limits(params)
    y, x = geometry.y, geometry.x
    values: dict[str, float] = {
        "layer": constants[params.layer.replace("-", "_")],
        "method": constants.get(method, 0),
        "type": constants[params.type],
        "weights_type": constants[params.weights_type],
        "nchw": params.shapes.axes == "nchw",
        "activation": constants[params.activation],
        "has_bias": params.weighted and not params.no_bias,
        "output_min": low,
        "output_max": high,
        "scale": params.scale or 1,
        "output_scale": params.output_scale or 1,
        "channels": geometry.channels,
        "out_channels": geometry.out_channels,
        "groups": geometry.groups,
    }
    for axis, extent, letter in ((y, "height", "y"), (x, "width", "x")):
        values[extent], values[f"out_{extent}"], values[f"weights_{extent}"] = axis.size, axis.outputs, axis.kernel
        values[f"stride_{letter}"] = axis.stride
    return layout.pack(*(values[name] if name in values else getattr(params, name) or 0 for name in names))


def weights_scales(params: ExampleParams) -> Array:
    """One for each output channel, also when they are all the same."""
    return np.full(params.geometry.out_channels, params.weights_scale or 1, np.float32)


def element_types(params: ExampleParams, spellings: dict[str, str]) -> list[str]:
    """The compiler options that give a user's kernel the types of its arguments."""
    types = {"gv_value": params.type, "gv_weight": params.weights_type, "gv_bias": params.bias_type}
    return [f"-D{macro}={spellings[name]}" for macro, name in types.items()]
