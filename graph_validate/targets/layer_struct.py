"""gv_layer of layer.h, and the arguments that go with it. A test holds the two declarations together."""

import ctypes
import math
from pathlib import Path

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, TYPES, Array, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.devices.launch import Buffer, constant, settings

LAYER_HEADER = Path(__file__).with_name("layer.h")
# The enumerations of layer.h, in its order. That of the types is TYPES.
LAYERS = ("conv", "depthwise", "fully-connected", "space-to-depth", "debug")
ACTIVATIONS = ("none", "relu", "relu6")
METHODS = ("default", "gemm", "direct", "winograd", "gemv", "optimized3x3")
ARGUMENTS = ("layer", "input", "weights", "bias", "weights-scale", "output")


def fields(ints: str = "", floats: str = "") -> list[tuple[str, type]]:
    return [(name, ctypes.c_int32) for name in ints.split()] + [(name, ctypes.c_float) for name in floats.split()]


class LayerStruct(ctypes.Structure):
    _fields_ = fields(
        """layer method type weights_type nchw threads
        batch height width channels
        out_height out_width out_channels
        weights_height weights_width groups
        stride_y stride_x dilation_y dilation_x
        padding_top padding_bottom padding_left padding_right
        has_bias weights_as_inputs activation
        offset weights_offset output_offset""",
        "scale output_scale output_min output_max",
    )


def output_limits(params: ExampleParams) -> tuple[float, float]:
    low, high = CODE_RANGES.get(params.type, (-math.inf, math.inf))
    if params.activation == "none":
        return low, high
    zero = params.output_offset or 0
    six = zero + math.floor(6 / float(np.float32(params.output_scale or 1)) + 0.5)
    return min(max(zero, low), high), max(min(six, high), low) if params.activation == "relu6" else high


def layer_struct(params: ExampleParams, method: str) -> LayerStruct:
    geometry, (low, high) = params.geometry, output_limits(params)
    y, x = geometry.y, geometry.x
    values: dict[str, float] = {
        "layer": LAYERS.index(params.layer),
        "method": METHODS.index(method) if method in METHODS else 0,
        "type": TYPES.index(params.type),
        "weights_type": TYPES.index(params.weights_type),
        "nchw": params.shapes.axes == "nchw",
        "activation": ACTIVATIONS.index(params.activation),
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
    return LayerStruct(*(values[f[0]] if f[0] in values else getattr(params, f[0]) or 0 for f in LayerStruct._fields_))


def weights_scales(params: ExampleParams) -> Array:
    """One for each output channel, also when they are all the same."""
    return np.full(params.geometry.out_channels, params.weights_scale or 1, np.float32)


def layer_buffers(
    params: ExampleParams, struct: LayerStruct, weights: "Array | None", bias: "Array | None"
) -> tuple[Buffer, ...]:
    """Those that ARGUMENTS names."""
    size = numpy_dtype(params.type).itemsize
    operands = [constant("weights", weights), constant("bias", bias)]
    if params.weights_as_inputs:
        operands = [Buffer(b.name, "input", b.size) if b.size else b for b in operands]
    return (
        settings("layer", bytes(struct)),
        Buffer("input", "input", math.prod(params.shapes.input) * size),
        *operands,
        constant("weights-scale", weights_scales(params)),
        Buffer("output", "output", math.prod(params.shapes.output) * size),
    )


def element_types(params: ExampleParams, spellings: dict[str, str]) -> list[str]:
    """The compiler options that give a user's kernel the types of its arguments."""
    types = {"gv_value": params.type, "gv_weight": params.weights_type, "gv_bias": params.bias_type}
    return [f"-D{macro}={spellings[name]}" for macro, name in types.items()]
