"""The layers with weights as LiteRT's operators."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import bias_type
from graph_validate.core.tensors import Layer, Quant, Tensors, TensorSpec
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import weights_scales
from graph_validate.targets.library import in_layout, reordered
from graph_validate.targets.litert.node import Node, Operand, activation, padding_and_strides, whole_numbers

MULTIPLIER_LIMIT = 256
SIGNED = "qasymm8_signed", "int4"


def _window(layer: Layer) -> dict[str, Any]:
    attrs = layer.attrs
    refuse_if(attrs["method"] != "default", "LiteRT picks its own method.")
    reach_y = (attrs["weights-height"] - 1) * attrs["dilation-y"] + 1
    reach_x = (attrs["weights-width"] - 1) * attrs["dilation-x"] + 1
    dilations = {"dilationHFactor": attrs["dilation-y"], "dilationWFactor": attrs["dilation-x"]}
    return padding_and_strides(layer, reach_y, reach_x, layer.input) | dilations | activation(layer)


def _hybrid_quant(layer: Layer, axis: int) -> Quant:
    spec, block = layer.inputs["weights"], layer.attrs.get("weights-block")
    refuse_if(not layer.attrs.get("dynamic"), "LiteRT's hybrid operators quantise their input. Add --dynamic.")
    refuse_if(spec.type not in SIGNED or np.any(spec.zero), "LiteRT's hybrid weights are signed, with offset 0.")
    if not block:
        return Quant(weights_scales(layer)[: None if spec.per_channel else 1], 0, axis)
    whole = (layer.operator, spec.type, spec.length("i") % block) == ("fully-connected", "int4", 0)
    refuse_if(not whole, "LiteRT has blocks only in a fully connected layer, for int4, and none that is partial.")
    scales = np.asarray(spec.scale, np.float32)
    refuse_if((scales.astype(np.float16) != scales).any(), "LiteRT keeps the scales of blocks in f16.")
    return Quant(spec.scale, 0, axis, block)


def _code_quant(layer: Layer, axis: int) -> Quant:
    spec, wanted = layer.inputs["weights"], ("qasymm8",) if layer.type == "qasymm8" else SIGNED
    refuse_if(spec.type not in wanted, f"LiteRT takes {' or '.join(wanted)} weights under {layer.type} input.")
    refuse_if(layer.type == "qasymm8" and spec.per_channel, "LiteRT has no per-channel scales for qasymm8.")
    refuse_if(spec.type in SIGNED and spec.zero, "LiteRT's signed weights have offset 0.")
    scales = weights_scales(layer)
    largest = float(scales.max()) * layer.input.scale / layer.output.scale
    refuse_if(largest >= MULTIPLIER_LIMIT, f"LiteRT takes multipliers below {MULTIPLIER_LIMIT}.")
    return Quant(scales[: None if spec.per_channel else 1], spec.zero, axis)


def _inputs(layer: Layer, operands: Tensors, order: str, needs_bias: bool) -> tuple[Operand | None, ...]:
    spec, bias = layer.inputs["weights"], operands.get("bias")
    refuse_if(spec.type == "int4" and not spec.constant, "LiteRT takes int4 weights only as constants.")
    quant = spec.quant and (_hybrid_quant if layer.is_hybrid else _code_quant)(layer, order.index("o"))
    weights = reordered(operands["weights"], spec.axes, order)
    spec = spec._replace(shape=weights.shape, axes=order, quant=quant)
    bias_quant = Quant(spec.scale * np.float32(layer.input.scale), 0) if layer.quantised else None
    bias_spec = TensorSpec((spec.length("o"),), "o", bias_type(layer.type), bias_quant)
    if bias is None and needs_bias:  # converters write zeros, and the kernels need them
        bias = np.zeros(bias_spec.shape, bias_spec.dtype)
    return (
        Operand("input", layer.input),
        Operand("weights", spec, weights if spec.constant else None),
        None if bias is None else Operand("bias", bias_spec, bias if spec.constant else None),
    )


def conv(layer: Layer, operands: Tensors) -> Node:
    return Node("CONV_2D", _inputs(layer, operands, "ohwi", True), "Conv2DOptions", _window(layer))


def depthwise(layer: Layer, operands: Tensors) -> Node:
    settings = _window(layer) | {"depthMultiplier": layer.attrs["depth-multiplier"]}
    return Node("DEPTHWISE_CONV_2D", _inputs(layer, operands, "1hwo", True), "DepthwiseConv2DOptions", settings)


def fully_connected(layer: Layer, operands: Tensors) -> Node:
    settings = activation(layer) | {"asymmetricQuantizeInputs": layer.is_hybrid}  # as LiteRT's converter does
    return Node("FULLY_CONNECTED", _inputs(layer, operands, "oi", False), "FullyConnectedOptions", settings)


def transposed_conv(layer: Layer, operands: Tensors) -> Node:
    attrs, output = layer.attrs, in_layout(layer.output, "nhwc")
    plain = (attrs["groups"], attrs["dilation-y"], attrs["dilation-x"]) == (1, 1, 1)
    refuse_if(not plain, "LiteRT's transposed convolution has no groups and no dilation.")
    settings = padding_and_strides(layer, attrs["weights-height"], attrs["weights-width"], output)
    for side, stride in ("height", attrs["stride-y"]), ("width", attrs["stride-x"]):
        # LiteRT's operator is the gradient of a convolution, which must lead from the output back to the input.
        reach = 1 if settings["padding"].member == "SAME" else attrs[f"weights-{side}"]
        refuse_if((output.length(side[0]) - reach) // stride + 1 != attrs[side], "LiteRT has no such output padding.")
    x, weights, bias = _inputs(layer, operands, "ohwi", False)
    inputs = whole_numbers("shape", output.shape), weights, x, *filter(None, [bias])
    return Node("TRANSPOSE_CONV", inputs, "TransposeConvOptions", settings | activation(layer))
