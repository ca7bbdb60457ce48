"""gv_layer of layer.h, and the arguments that go with it. A test holds the two declarations together."""

import ctypes
import math
from pathlib import Path

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, TYPES, Array, bias_type
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.devices.launch import Buffer, constant, settings
from graph_validate.targets.base import refuse_if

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


def is_hybrid(layer: Layer) -> bool:
    """Whether it has quantised weights under float input."""
    return not layer.input.quant and any(spec.quant for spec in layer.inputs.values())


def stored_type(name: str) -> int:
    """As in layer.h. An int4 code has a byte of its own."""
    return TYPES.index("qasymm8_signed" if name == "int4" else name)


def output_limits(layer: Layer) -> tuple[float, float]:
    """What the activation and the type leave of the output, as real values or as codes."""
    output = layer.output
    low, high = CODE_RANGES.get(output.type, (-math.inf, math.inf))
    if layer.activation == "none":
        return low, high
    six = output.zero + math.floor(6 / float(np.float32(output.scale or 1)) + 0.5)
    return min(max(output.zero, low), high), max(min(six, high), low) if layer.activation == "relu6" else high


def image_sizes(layer: Layer) -> dict[str, int]:
    """A tensor without channels, as a Debug layer may get, has the sizes that its keys give it."""
    sizes = {}
    for prefix, spec in (("", layer.input), ("out_", layer.output)):
        for axis, name in zip("nhwc", ("batch", "height", "width", "channels"), strict=True):
            sizes[prefix + name] = spec.length(axis) if "c" in spec.axes else layer.attrs.get(name, 1)
    del sizes["out_batch"]
    return sizes


def layer_struct(params: ExampleParams, method: str | None = None) -> LayerStruct:
    layer, attrs = params.layer, params.layer.attrs
    refuse_if(
        layer.operator not in LAYERS, f"--kernel takes a kernel for {', '.join(LAYERS)}; not for {layer.operator}."
    )
    x, y, weights, block = layer.input, layer.output, layer.inputs.get("weights"), attrs.get("block-size", 1)
    refuse_if(is_hybrid(layer), "--kernel takes no quantised weights under float input.")
    method, (low, high) = method or attrs.get("method"), output_limits(layer)
    return LayerStruct(
        layer=LAYERS.index(layer.operator),
        method=METHODS.index(method) if method in METHODS else 0,
        type=TYPES.index(x.type),
        weights_type=stored_type((weights or x).type),
        nchw=x.axes == "nchw",
        threads=params.run.threads,
        **image_sizes(layer),
        weights_height=weights.length("h") if weights else block,
        weights_width=weights.length("w") if weights else block,
        groups=x.length("c") // weights.length("i") if weights else 1,
        **{f"stride_{axis}": attrs.get(f"stride-{axis}", block) for axis in "yx"},
        **{f"dilation_{axis}": attrs.get(f"dilation-{axis}", 1) for axis in "yx"},
        **{f"padding_{side}": attrs.get(f"padding-{side}", 0) for side in ("top", "bottom", "left", "right")},
        has_bias="bias" in layer.inputs,
        weights_as_inputs=weights is not None and not weights.constant,
        activation=ACTIVATIONS.index(layer.activation),
        offset=x.zero,
        weights_offset=weights.zero if weights else 0,
        output_offset=y.zero,
        scale=x.scale or 1,
        output_scale=y.scale or 1,
        output_min=low,
        output_max=high,
    )


def weights_scales(layer: Layer) -> Array:
    """One for each output channel, also when they are all the same."""
    weights = layer.inputs.get("weights")
    return np.full(image_sizes(layer)["out_channels"], (weights and weights.scale) or 1, np.float32)


def tensor_buffers(layer: Layer, operands: Tensors) -> list[Buffer]:
    """One for each role, and the output."""
    inputs = [
        constant(role, operands[role]) if spec.constant else Buffer(role, "input", spec.nbytes)
        for role, spec in layer.inputs.items()
    ]
    return [*inputs, Buffer("output", "output", layer.output.nbytes)]


def layer_buffers(layer: Layer, struct: LayerStruct, operands: Tensors) -> tuple[Buffer, ...]:
    """Those that ARGUMENTS names. A role that the layer lacks is a null pointer."""
    own = settings("layer", bytes(struct)), constant("weights-scale", weights_scales(layer))
    buffers = {buffer.name: buffer for buffer in (*own, *tensor_buffers(layer, operands))}
    return tuple(buffers.get(name) or constant(name, None) for name in ARGUMENTS)


def element_types(layer: Layer, spellings: dict[str, str]) -> list[str]:
    """The compiler options that give a user's kernel the types of its arguments."""
    weights = layer.inputs.get("weights", layer.input)
    types = {"gv_value": layer.type, "gv_weight": TYPES[stored_type(weights.type)], "gv_bias": bias_type(layer.type)}
    return [f"-D{macro}={spellings[name]}" for macro, name in types.items()]
