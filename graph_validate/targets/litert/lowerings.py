"""Each layer as one of LiteRT's operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_validate.core.dtypes import bias_type
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.tensors import Layer, Quant, Tensors, TensorSpec
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import weights_scales
from graph_validate.targets.library import reordered
from graph_validate.targets.litert.model import Node, Operand, schema

MULTIPLIER_LIMIT = 256


def _refuse_16_bit_offsets(layer: Layer) -> None:
    offset = any(spec.zero for spec in layer.specs.values() if spec.type == "qsymm16")
    refuse_if(offset, "LiteRT's int16 tensors have offset 0.")


def _activation(layer: Layer) -> dict[str, Any]:
    return {"fusedActivationFunction": getattr(schema.ActivationFunctionType, layer.activation.upper())}


def _padding_and_strides(layer: Layer, reach_y: int, reach_x: int) -> dict[str, Any]:
    attrs = layer.attrs
    pads = [attrs[f"padding-{side}"] for side in ("top", "bottom", "left", "right")]
    same = []
    for size, reach, stride in (
        (attrs["height"], reach_y, attrs["stride-y"]),
        (attrs["width"], reach_x, attrs["stride-x"]),
    ):
        total = max((size - 1) // stride * stride + reach - size, 0)
        same += [total // 2, total - total // 2]
    refuse_if(any(pads) and pads != same, "LiteRT pads only as same or valid.")
    padding = schema.Padding.SAME if any(pads) else schema.Padding.VALID
    return {"padding": padding, "strideH": attrs["stride-y"], "strideW": attrs["stride-x"]}


def _window(layer: Layer) -> dict[str, Any]:
    attrs = layer.attrs
    refuse_if(attrs["method"] != "default", "LiteRT picks its own method.")
    reach_y = (attrs["weights-height"] - 1) * attrs["dilation-y"] + 1
    reach_x = (attrs["weights-width"] - 1) * attrs["dilation-x"] + 1
    dilations = {"dilationHFactor": attrs["dilation-y"], "dilationWFactor": attrs["dilation-x"]}
    return _padding_and_strides(layer, reach_y, reach_x) | dilations | _activation(layer)


def _check_weights(layer: Layer) -> None:
    weights, wanted = layer.inputs["weights"], "qasymm8_signed" if layer.type == "qsymm16" else layer.type
    refuse_if(weights.type != wanted, f"LiteRT takes {wanted} weights under {layer.type} input.")
    refuse_if(layer.type == "qasymm8" and weights.per_channel, "LiteRT has no per-channel scales for qasymm8.")
    refuse_if(wanted == "qasymm8_signed" and weights.zero, "LiteRT's int8 weights have offset 0.")
    _refuse_16_bit_offsets(layer)
    largest = float(weights_scales(layer).max()) * (layer.input.scale or 1) / (layer.output.scale or 1)
    refuse_if(largest >= MULTIPLIER_LIMIT, f"LiteRT takes multipliers below {MULTIPLIER_LIMIT}.")


def _weighted_inputs(layer: Layer, operands: Tensors, order: str, needs_bias: bool) -> tuple[Operand | None, ...]:
    _check_weights(layer)
    spec, bias = layer.inputs["weights"], operands.get("bias")
    weights = reordered(operands["weights"], spec.axes, order)
    scales = weights_scales(layer)[: None if spec.per_channel else 1]
    spec = spec._replace(
        shape=weights.shape, axes=order, quant=spec.quant and Quant(scales, spec.zero, order.index("o"))
    )
    bias_quant = spec.quant and Quant(scales * np.float32(layer.input.scale), 0)
    bias_spec = TensorSpec((spec.length("o"),), "o", bias_type(layer.type), bias_quant)
    if bias is None and needs_bias:  # converters write zeros, and the kernels need them
        bias = np.zeros(bias_spec.shape, bias_spec.dtype)
    return (
        Operand("input", layer.input),
        Operand("weights", spec, weights if spec.constant else None),
        None if bias is None else Operand("bias", bias_spec, bias if spec.constant else None),
    )


def _conv(layer: Layer, operands: Tensors) -> Node:
    return Node("CONV_2D", "Conv2DOptions", _window(layer), _weighted_inputs(layer, operands, "ohwi", True))


def _depthwise(layer: Layer, operands: Tensors) -> Node:
    settings = _window(layer) | {"depthMultiplier": layer.attrs["depth-multiplier"]}
    return Node(
        "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", settings, _weighted_inputs(layer, operands, "1hwo", True)
    )


def _fully_connected(layer: Layer, operands: Tensors) -> Node:
    inputs = _weighted_inputs(layer, operands, "oi", False)
    return Node("FULLY_CONNECTED", "FullyConnectedOptions", _activation(layer), inputs)


def _fed(layer: Layer) -> tuple[Operand, ...]:
    return tuple(Operand(role, spec) for role, spec in layer.inputs.items())


def _space_to_depth(layer: Layer, operands: Tensors) -> Node:
    return Node("SPACE_TO_DEPTH", "SpaceToDepthOptions", {"blockSize": layer.attrs["block-size"]}, _fed(layer))


def _add(layer: Layer, operands: Tensors) -> Node:
    refuse_if(layer.inputs["other"].type != layer.type, "LiteRT adds tensors of one type.")
    _refuse_16_bit_offsets(layer)
    # With potScaleInt16, which is the default, it would take only scales that are powers of two.
    return Node("ADD", "AddOptions", _activation(layer) | {"potScaleInt16": False}, _fed(layer))


def _softmax(layer: Layer, operands: Tensors) -> Node:
    refuse_if(layer.input.column_axis < len(layer.input.shape) - 1, "LiteRT's softmax sums along the last axis.")
    _refuse_16_bit_offsets(layer)
    usual = {"qasymm8": (1 / 256, 0), "qasymm8_signed": (1 / 256, -128), "qsymm16": (1 / 32768, 0)}.get(layer.type)
    if usual and (layer.output.scale, layer.output.offset) != usual:
        raise UnsupportedError(
            f"LiteRT's {layer.type} softmax has output-scale {usual[0]} and output-offset {usual[1]}."
        )
    return Node("SOFTMAX", "SoftmaxOptions", {"beta": layer.attrs["beta"]}, _fed(layer))


def _max_pool(layer: Layer, operands: Tensors) -> Node:
    attrs, height, width = layer.attrs, layer.attrs["pool-height"], layer.attrs["pool-width"]
    refuse_if(layer.input.quant != layer.output.quant, "LiteRT's max-pool keeps the input's scale and offset.")
    _refuse_16_bit_offsets(layer)
    settings = _padding_and_strides(layer, height, width) | {"filterHeight": height, "filterWidth": width}
    same = settings["padding"] == schema.Padding.SAME
    for side, stride in ("height", attrs["stride-y"]), ("width", attrs["stride-x"]):
        theirs = (attrs[side] - (1 if same else attrs[f"pool-{side}"])) // stride + 1
        refuse_if(theirs != layer.output.length(side[0]), "LiteRT has no ceil-mode.")
    return Node("MAX_POOL_2D", "Pool2DOptions", settings | _activation(layer), _fed(layer))


LOWERINGS: dict[str, Callable[[Layer, Tensors], Node]] = {
    "conv": _conv,
    "depthwise": _depthwise,
    "fully-connected": _fully_connected,
    "space-to-depth": _space_to_depth,
    "add": _add,
    "softmax": _softmax,
    "max-pool": _max_pool,
}
