"""Each layer as one of LiteRT's operators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.targets.base import refuse_if
from graph_validate.targets.library import pad_value, refuse_activation, refuse_factors, refuse_own_scales, slices_of
from graph_validate.targets.litert import weighted
from graph_validate.targets.litert.node import (
    LITERT,
    Named,
    Node,
    Operand,
    activation,
    fed,
    padding_and_strides,
    whole_numbers,
)

# The scale and the offset that an operator's output must have, for qasymm8, qasymm8_signed and qsymm16.
_UNIT = (1 / 256, 0), (1 / 256, -128), (1 / 32768, 0)
FIXED_OUTPUTS = {
    "softmax": _UNIT,
    "sigmoid": _UNIT,
    "tanh": ((1 / 128, 128), (1 / 128, 0), (1 / 32768, 0)),
    "log-softmax": ((1 / 16, 255), (1 / 16, 127), (1 / 2048, 0)),
}
CLIPS = {(-1, 1): "RELU_N1_TO_1", (0, 1): "RELU_0_TO_1", (0, 6): "RELU6"}


def _plain(operator: str, options: str | None, settings: dict[str, Any], layer: Layer, operands: Tensors) -> Node:
    if layer.quantised and layer.operator in FIXED_OUTPUTS:
        scale, offset = FIXED_OUTPUTS[layer.operator][CODE_TYPES.index(layer.type)]
        reason = f"LiteRT's {layer.type} {layer.operator} has output-scale {scale} and output-offset {offset}."
        refuse_if((layer.output.scale, layer.output.offset) != (scale, offset), reason)
    return Node(operator, fed(layer), options, settings)


def _as(operator: str, options: str | None = None, **settings: Any) -> Callable[[Layer, Tensors], Node]:
    return partial(_plain, operator, options, settings)


def _clip(layer: Layer, operands: Tensors) -> Node:
    limits = layer.attrs["min"], layer.attrs["max"]
    refuse_if(limits not in CLIPS, f"LiteRT clips only to {' or '.join(map(str, CLIPS))}.")
    return Node(CLIPS[limits], fed(layer))


def _neg(layer: Layer, operands: Tensors) -> Node:
    refuse_if(layer.quantised, "LiteRT's NEG takes integers as they are, and knows no scale.")
    return Node("NEG", fed(layer))


def _convert(layer: Layer, operands: Tensors) -> Node:
    return Node("QUANTIZE" if layer.quantised else "DEQUANTIZE" if layer.input.quant else "CAST", fed(layer))


def _binary(operator: str, options: str | None, layer: Layer, operands: Tensors) -> Node:
    """An operator that has `options` also has a fused activation."""
    wanted = "qasymm8_signed" if (operator, layer.type) == ("PRELU", "qsymm16") else layer.type
    refuse_if(
        layer.inputs["other"].type != wanted, f"LiteRT's {layer.type} {layer.operator} takes other-type {wanted}."
    )
    if operator in ("MINIMUM", "MAXIMUM"):
        refuse_own_scales(layer, LITERT)
    if not options:
        refuse_activation(layer, LITERT)
    if operator == "PRELU":  # XNNPACK takes its slopes only as constants
        return Node(
            operator, (Operand("input", layer.input), Operand("other", layer.inputs["other"], operands["other"]))
        )
    # With potScaleInt16, which is the default, LiteRT would take only scales that are powers of two.
    return Node(operator, fed(layer), options, activation(layer) | {"potScaleInt16": False})


def _softmax(layer: Layer, operands: Tensors) -> Node:
    refuse_if(
        layer.input.column_axis < len(layer.input.shape) - 1, f"LiteRT's {layer.operator} sums along the last axis."
    )
    if layer.operator == "softmax":
        return _as("SOFTMAX", "SoftmaxOptions", beta=layer.attrs["beta"])(layer, operands)
    refuse_if(layer.attrs["beta"] != 1, "LiteRT's log-softmax has no beta.")
    return _as("LOG_SOFTMAX")(layer, operands)


def _pool(operator: str, layer: Layer, operands: Tensors) -> Node:
    attrs, height, width = layer.attrs, layer.attrs["pool-height"], layer.attrs["pool-width"]
    refuse_own_scales(layer, LITERT)
    settings = padding_and_strides(layer, height, width, layer.input) | {"filterHeight": height, "filterWidth": width}
    same = settings["padding"].member == "SAME"
    refuse_if(same and attrs["count-padding"] and operator != "MAX_POOL_2D", "LiteRT never counts the padding.")
    for side, stride in ("height", attrs["stride-y"]), ("width", attrs["stride-x"]):
        theirs = (attrs[side] - (1 if same else attrs[f"pool-{side}"])) // stride + 1
        refuse_if(theirs != layer.output.length(side[0]), "LiteRT has no ceil-mode.")
    return Node(operator, fed(layer), "Pool2DOptions", settings | activation(layer))


def _resize(operator: str, options: str, layer: Layer, operands: Tensors) -> Node:
    refuse_own_scales(layer, LITERT)
    refuse_factors(layer, LITERT)
    rule = layer.attrs["coordinates"]
    mode = "floor" if rule == "asymmetric" else "round-prefer-ceil"
    refuse_if(layer.attrs.get("nearest-mode", mode) != mode, f"Under {rule}, LiteRT rounds by {mode}.")
    size = whole_numbers("size", [layer.output.length("h"), layer.output.length("w")])
    settings = {"alignCorners": rule == "align-corners", "halfPixelCenters": rule == "half-pixel"}
    return Node(operator, (*fed(layer), size), options, settings)


def _reduce(operator: str, layer: Layer, operands: Tensors) -> Node:
    if operator == "REDUCE_MAX":
        refuse_own_scales(layer, LITERT)
    inputs = *fed(layer), whole_numbers("axes", layer.attrs["axes"])
    return Node(operator, inputs, "ReducerOptions", {"keepDims": layer.attrs["keep-dims"]})


def _matmul(layer: Layer, operands: Tensors) -> Node:
    refuse_if(
        len({spec.type for spec in layer.specs.values()}) > 1, "LiteRT multiplies tensors of one type, into that."
    )
    settings = {"adjX": layer.attrs["transpose-input"], "adjY": layer.attrs["transpose-other"]}
    return Node("BATCH_MATMUL", fed(layer), "BatchMatMulOptions", settings)


def _pad(layer: Layer, operands: Tensors) -> Node:
    attrs, mode = layer.attrs, layer.attrs["pad-mode"]
    refuse_if(mode == "edge", "LiteRT does not pad with the edge.")
    inputs = *fed(layer), whole_numbers("pads", list(zip(attrs["pad-before"], attrs["pad-after"], strict=True)))
    if mode != "constant":
        return Node("MIRROR_PAD", inputs, "MirrorPadOptions", {"mode": Named("MirrorPadMode", mode.upper())})
    value = Operand("value", TensorSpec((1,), "i", layer.type, layer.input.quant), pad_value(layer))
    return Node("PADV2", (*inputs, value)) if attrs["pad-value"] else Node("PAD", inputs)


def _concat(layer: Layer, operands: Tensors) -> Node:
    if layer.type != "qasymm8":
        refuse_own_scales(layer, LITERT)
    return Node("CONCATENATION", fed(layer), "ConcatenationOptions", {"axis": layer.attrs["axis"]})


def _slice(layer: Layer, operands: Tensors) -> Node:
    parts = slices_of(layer)
    starts = whole_numbers("starts", [part.start for part in parts])
    if all(part.step == 1 for part in parts):
        return Node("SLICE", (*fed(layer), starts, whole_numbers("sizes", list(map(len, parts)))))
    ends = whole_numbers("ends", [part[-1] + (1 if part.step > 0 else -1) for part in parts])
    # A backward slice that reaches index 0 needs its end masked, since an end of -1 would mean the last index.
    to_the_front = sum(1 << axis for axis, part in enumerate(parts) if part.step < 0 and part[-1] == 0)
    inputs = *fed(layer), starts, ends, whole_numbers("steps", [part.step for part in parts])
    return Node("STRIDED_SLICE", inputs, "StridedSliceOptions", {"endMask": to_the_front})


def _gather(layer: Layer, operands: Tensors) -> Node:
    refuse_if(operands["indices"].min() < 0, "LiteRT takes no negative index.")
    held = [whole_numbers("indices", operands["indices"])] if layer.inputs["indices"].constant else []
    return Node("GATHER", (*fed(layer), *held), "GatherOptions", {"axis": layer.attrs["axis"]})


def _blocks(operator: str, options: str, layer: Layer, operands: Tensors) -> Node:
    refuse_if(layer.attrs.get("block-order") == "crd", "LiteRT's depth-to-space has the order dcr.")
    return Node(operator, fed(layer), options, {"blockSize": layer.attrs["block-size"]})


def _where(layer: Layer, operands: Tensors) -> Node:
    *choices, condition = fed(layer)
    return Node("SELECT_V2", (condition, *choices))


def _cumsum(layer: Layer, operands: Tensors) -> Node:
    return Node("CUMSUM", (*fed(layer), whole_numbers("axis", layer.attrs["axis"])), "CumsumOptions")


def _atan(layer: Layer, operands: Tensors) -> Node:
    """Write atan(x) as atan2(x, 1), as LiteRT's converter does."""
    return Node("ATAN2", (*fed(layer), Operand("ones", layer.input, np.ones_like(operands["input"]))))


_SAME_NAME = "relu", "relu6", "hard-swish", "tanh", "exp", "log", "sqrt", "rsqrt", "abs", "sin", "cos"
LOWERINGS: dict[str, Callable[[Layer, Tensors], Node]] = {
    "conv": weighted.conv,
    "depthwise": weighted.depthwise,
    "fully-connected": weighted.fully_connected,
    "transposed-conv": weighted.transposed_conv,
    "matmul": _matmul,
    "max-pool": partial(_pool, "MAX_POOL_2D"),
    "average-pool": partial(_pool, "AVERAGE_POOL_2D"),
    "resize-bilinear": partial(_resize, "RESIZE_BILINEAR", "ResizeBilinearOptions"),
    "resize-nearest": partial(_resize, "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
    **{name: _as(name.upper().replace("-", "_")) for name in _SAME_NAME},
    "neg": _neg,
    "clip": _clip,
    "leaky-relu": lambda layer, operands: Node(
        "LEAKY_RELU", fed(layer), "LeakyReluOptions", {"alpha": layer.attrs["alpha"]}
    ),
    "sigmoid": _as("LOGISTIC"),
    "gelu": _as("GELU", "GeluOptions", approximate=False),
    "gelu-tanh": _as("GELU", "GeluOptions", approximate=True),
    "convert": _convert,
    **{name: partial(_binary, name.upper(), f"{name.title()}Options") for name in ("add", "sub", "mul", "div")},
    **{
        name: partial(_binary, name.upper().replace("-", "_"), None)
        for name in ("pow", "minimum", "maximum", "squared-difference", "prelu")
    },
    "softmax": _softmax,
    "log-softmax": _softmax,
    **{name: partial(_reduce, name.upper().replace("-", "_")) for name in ("mean", "sum", "reduce-max")},
    "pad": _pad,
    "concat": _concat,
    "transpose": lambda layer, operands: Node("TRANSPOSE", (*fed(layer), whole_numbers("perm", layer.attrs["perm"]))),
    "slice": _slice,
    "gather": _gather,
    "space-to-depth": partial(_blocks, "SPACE_TO_DEPTH", "SpaceToDepthOptions"),
    "depth-to-space": partial(_blocks, "DEPTH_TO_SPACE", "DepthToSpaceOptions"),
}
# A formula's steps may also be these operators.
STEPS: dict[str, Callable[[Layer, Tensors], Node]] = {
    **LOWERINGS,
    **{name: _as(name.upper()) for name in ("square", "floor", "less", "equal")},
    "atan": _atan,
    "rint": _as("ROUND"),
    "less-equal": _as("LESS_EQUAL"),
    "where": _where,
    "cumsum": _cumsum,
    "reshape": lambda layer, operands: Node("RESHAPE", (*fed(layer), whole_numbers("shape", layer.output.shape))),
}
