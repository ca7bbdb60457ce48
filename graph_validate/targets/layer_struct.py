"""The gv_layer struct of layer.h, and the arguments that go with it. A test checks that the two declarations agree."""

import ctypes
import math
from pathlib import Path
from typing import Any

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import CODE_RANGES, FP8_TYPES, TYPES, Array
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import MAX_RANK, Layer, Tensors, TensorSpec
from graph_validate.devices.launch import Buffer, constant, settings

LAYER_HEADER = Path(__file__).with_name("layer.h")
UNARY = (
    *("relu", "relu6", "clip", "leaky-relu", "hard-sigmoid", "hard-swish", "sigmoid", "tanh", "swish", "gelu"),
    *("gelu-tanh", "erf", "exp", "log", "sqrt", "rsqrt", "abs", "neg"),
)
BINARY = "add", "sub", "mul", "div", "pow", "minimum", "maximum", "squared-difference", "prelu"
# The enumerations of layer.h, in its order. Users' kernels have these numbers, so a new word goes at the end.
LAYERS = (
    *("conv", "depthwise", "fully-connected", "space-to-depth", "debug", "transposed-conv", "matmul"),
    *("max-pool", "average-pool", "resize-bilinear", "resize-nearest"),
    *(*UNARY, "convert", *BINARY, "softmax", "log-softmax", "attention", "mean", "sum", "reduce-max"),
    *("layer-norm", "rms-norm", "batch-norm", "pad", "concat", "transpose", "slice", "gather", "depth-to-space"),
    *("sin", "cos", "swiglu", "geglu", "rope", "add-rms-norm", "group-norm"),
)
STORED_TYPES = *TYPES, "int32", "int64", "int4", "uint4", *FP8_TYPES, *BLOCK_FORMATS
OUR_BLOCK_FORMATS = "q4_0", "q8_0", "q4_k", "q6_k", "mxfp4"  # the formats that our own kernels read
_STORED_AS = {"int4": "qasymm8_signed", "int8": "qasymm8_signed", "int16": "qsymm16"}
_STORED_AS |= dict.fromkeys(("uint4", "uint8", "bool"), "qasymm8")
ACTIVATIONS = ("none", "relu", "relu6")
METHODS = ("default", "gemm", "direct", "winograd", "gemv", "optimized3x3")
CHOICES = {
    "pad_mode": ("constant", "reflect", "symmetric", "edge"),
    "coordinates": ("half-pixel", "align-corners", "asymmetric"),
    "nearest_mode": ("floor", "ceil", "round-prefer-floor", "round-prefer-ceil"),
    "block_order": ("dcr", "crd"),
    "pairing": ("halves", "neighbours"),
}
BY_AXIS = "reduced", "starts", "steps", "pad_before", "pad_after", "perm"
IMAGE_SIZES = "batch", "height", "width", "channels"
ARGUMENTS = ("layer", "input", "weights", "bias", "weights-scale", "output")


def fields(ints: str = "", floats: str = "") -> list[tuple[str, type]]:
    return [(name, ctypes.c_int32) for name in ints.split()] + [(name, ctypes.c_float) for name in floats.split()]


PER_AXIS = ctypes.c_int32 * MAX_RANK


class TensorStruct(ctypes.Structure):
    _fields_ = (*fields("type rank size"), ("shape", PER_AXIS), *fields("offset", "scale"))


def _tensors(roles: str) -> list[tuple[str, type]]:
    return [(role, TensorStruct) for role in roles.split()]


class LayerStruct(ctypes.Structure):
    _fields_ = (
        *fields(
            """layer method type weights_type nchw threads
            batch height width channels
            out_height out_width out_channels
            weights_height weights_width groups
            stride_y stride_x dilation_y dilation_x
            padding_top padding_bottom padding_left padding_right
            has_bias weights_as_inputs activation
            offset weights_offset output_offset""",
            "scale output_scale output_min output_max",
        ),
        *_tensors("input weights bias other third fourth key value mask mean variance indices output"),
        *fields("axis outer axis_size inner"),
        *((name, PER_AXIS) for name in BY_AXIS),
        *fields(
            """pad_mode coordinates nearest_mode block_order
            pool_height pool_width ceil_mode count_padding output_padding_y output_padding_x block_size
            transpose_input transpose_other causal dynamic weights_block weights_blocks""",
            "alpha beta min max epsilon score_scale pad_value",
        ),
        *_tensors("positions total"),
        *fields("window pairing rotary_size split swapped exact_gelu", "softcap theta factor_y factor_x"),
    )


ROLES = tuple(name for name, kind, *_ in LayerStruct._fields_ if kind is TensorStruct)


def stored_type(name: str) -> int:
    """Return the type's number in layer.h. An int4 code has its own byte, and a narrow integer is stored as a code."""
    return STORED_TYPES.index(_STORED_AS.get(name, name))


def output_limits(layer: Layer) -> tuple[float, float]:
    """Return the lowest and highest output that the activation and the type allow, as real values or as codes."""
    output = layer.output
    low, high = CODE_RANGES.get(output.type, (-math.inf, math.inf))
    if layer.activation == "none":
        return low, high
    six = 6 / float(np.float32(output.scale or 1))
    six = output.zero + math.floor(six + 0.5) if layer.quantised else six
    return min(max(output.zero, low), high), max(min(six, high), low) if layer.activation == "relu6" else high


def image_sizes(layer: Layer) -> dict[str, int]:
    sizes = {}
    for prefix, spec in (("", layer.input), ("out_", layer.output)):
        last = (1, 1, *spec.shape)[-3:]
        for axis, name, length in zip("nhwc", IMAGE_SIZES, (spec.size // math.prod(last), *last), strict=True):
            # A Debug layer's tensor without channels has the sizes that its keys give it.
            sizes[prefix + name] = spec.length(axis) if "c" in spec.axes else layer.attrs.get(name, length)
    del sizes["out_batch"]
    return sizes


def filters_of(layer: Layer) -> TensorSpec | None:
    """Return the spec of the weights, or None if the layer has none or they are a norm's."""
    weights = layer.inputs.get("weights")
    return weights if weights and "o" in weights.axes else None


def first_of(value: Any, otherwise: Any) -> Any:
    """Return the first of a tensor's scales or offsets, or `otherwise` if it has none."""
    return value[0] if isinstance(value, tuple) else value or otherwise


def first_fields(params: ExampleParams, method: str | None = None) -> dict[str, Any]:
    """Return the fields of gv_layer up to output_max."""
    layer, attrs = params.layer, params.layer.attrs
    x, y, weights = layer.input, layer.output, filters_of(layer)
    block = attrs["block-size"] if layer.operator == "space-to-depth" else 1
    method, (low, high) = method or attrs.get("method"), output_limits(layer)
    return dict(
        layer=LAYERS.index(layer.operator),
        method=METHODS.index(method) if method in METHODS else 0,
        type=TYPES.index(x.type),
        weights_type=stored_type((weights or x).type),
        nchw=int(x.axes == "nchw"),
        threads=params.run.threads,
        **image_sizes(layer),
        weights_height=weights.length("h") if weights else attrs.get("pool-height", block),
        weights_width=weights.length("w") if weights else attrs.get("pool-width", block),
        groups=x.length("c") // weights.length("i") if weights else attrs.get("groups", 1),
        **{f"stride_{axis}": attrs.get(f"stride-{axis}", block) for axis in "yx"},
        **{f"dilation_{axis}": attrs.get(f"dilation-{axis}", 1) for axis in "yx"},
        **{f"padding_{side}": attrs.get(f"padding-{side}", 0) for side in ("top", "bottom", "left", "right")},
        has_bias=int("bias" in layer.inputs),
        weights_as_inputs=int(weights is not None and not weights.constant),
        activation=ACTIVATIONS.index(layer.activation),
        offset=x.zero,
        weights_offset=first_of(weights.offset, 0) if weights else 0,
        output_offset=y.zero,
        scale=x.scale or 1,
        output_scale=y.scale or 1,
        output_min=low,
        output_max=high,
    )


def layer_struct(params: ExampleParams, method: str | None = None) -> LayerStruct:
    return LayerStruct(**first_fields(params, method))


def weights_scales(layer: Layer) -> Array:
    """Return one weight scale for each output channel, even if they are all the same."""
    weights = layer.inputs.get("weights")
    return np.full(image_sizes(layer)["out_channels"], (weights and weights.scale) or 1, np.float32)


def tensor_buffers(layer: Layer, operands: Tensors) -> list[Buffer]:
    """Return a buffer for each input, and one in which the outputs lie one after another."""
    inputs = [
        constant(role, operands[role]) if spec.constant else Buffer(role, "input", spec.nbytes)
        for role, spec in layer.inputs.items()
    ]
    return [*inputs, Buffer("output", "output", sum(spec.nbytes for spec in layer.outputs.values()))]


def layer_buffers(layer: Layer, struct: LayerStruct, operands: Tensors) -> tuple[Buffer, ...]:
    """Return the buffers that ARGUMENTS names. A role that the layer lacks is a null pointer."""
    own = settings("layer", bytes(struct)), constant("weights-scale", weights_scales(layer))
    buffers = {buffer.name: buffer for buffer in (*own, *tensor_buffers(layer, operands))}
    return tuple(buffers.get(name) or constant(name, None) for name in ARGUMENTS)
