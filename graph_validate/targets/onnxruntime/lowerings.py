"""Each layer as one of ONNX's operators, or one of ONNX Runtime's own."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import weights_scales
from graph_validate.targets.library import reordered

MICROSOFT = "com.microsoft"


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]  # roles, and for a quantised one ROLE-scale and ROLE-offset; "" leaves one out
    attributes: Mapping[str, Any] = {}
    constants: Mapping[str, Array] = {}  # in place of the layer's own, by the same names


def _with_quant(*roles: str) -> tuple[str, ...]:
    """The output's tensor is no input, but its scale and offset are."""
    return tuple(name for role in roles for name in (role, f"{role}-scale", f"{role}-offset") if name != "output")


def _refuse_16_bit_codes(layer: Layer) -> None:
    refuse_if(layer.type == "qsymm16", "ONNX Runtime has no 16-bit quantised kernels.")


def _pads_and_strides(layer: Layer) -> dict[str, Any]:
    return {
        "pads": [layer.attrs[f"padding-{side}"] for side in ("top", "left", "bottom", "right")],
        "strides": [layer.attrs["stride-y"], layer.attrs["stride-x"]],
    }


def _channel_scales(layer: Layer) -> dict[str, Array]:
    weights, scales = layer.inputs["weights"], weights_scales(layer)
    offsets = np.full(len(scales), weights.zero, weights.dtype)
    return {"weights-scale": scales, "weights-offset": offsets} if weights.per_channel else {}


def _conv(layer: Layer, operands: Tensors) -> Node:
    _refuse_16_bit_codes(layer)
    refuse_if(layer.attrs["method"] != "default", "ONNX Runtime picks its own method.")
    spec, bias = layer.inputs["weights"], "bias" if "bias" in operands else ""
    attributes = _pads_and_strides(layer) | {
        "kernel_shape": [spec.length("h"), spec.length("w")],
        "dilations": [layer.attrs["dilation-y"], layer.attrs["dilation-x"]],
        "group": layer.input.length("c") // spec.length("i"),
    }
    constants = {"weights": reordered(operands["weights"], spec.axes.replace("1", "i"), "oihw")}
    if not layer.quantised:
        return Node("Conv", ("input", "weights", bias), attributes, constants)
    inputs = (*_with_quant("input", "weights", "output"), bias)
    return Node("QLinearConv", inputs, attributes, constants | _channel_scales(layer))


def _fully_connected(layer: Layer, operands: Tensors) -> Node:
    _refuse_16_bit_codes(layer)
    bias = "bias" if "bias" in operands else ""
    if not layer.quantised:
        return Node("Gemm", ("input", "weights", bias), {"transB": 1})
    inputs = (*_with_quant("input", "weights"), bias, *_with_quant("output"))
    return Node("QGemm", inputs, {"transB": 1, "domain": MICROSOFT}, _channel_scales(layer))


def _add(layer: Layer, operands: Tensors) -> Node:
    _refuse_16_bit_codes(layer)
    refuse_if(layer.inputs["other"].type != layer.type, "ONNX Runtime adds tensors of one type.")
    if layer.quantised:
        return Node("QLinearAdd", _with_quant("input", "other", "output"), {"domain": MICROSOFT})
    return Node("Add", ("input", "other"))


def _softmax(layer: Layer, operands: Tensors) -> Node:
    _refuse_16_bit_codes(layer)
    refuse_if(layer.attrs["beta"] != 1, "ONNX's softmax has no beta.")
    axis = {"axis": layer.attrs["axis"]}
    if layer.quantised:  # before opset 13, softmax summed over all later axes too
        return Node("QLinearSoftmax", _with_quant("input", "output"), axis | {"opset": 13, "domain": MICROSOFT})
    return Node("Softmax", ("input",), axis)


def _max_pool(layer: Layer, operands: Tensors) -> Node:
    _refuse_16_bit_codes(layer)
    refuse_if(layer.input.quant != layer.output.quant, "ONNX's MaxPool keeps the input's scale and offset.")
    attrs = layer.attrs
    window = {"kernel_shape": [attrs["pool-height"], attrs["pool-width"]], "ceil_mode": int(attrs["ceil-mode"])}
    return Node("MaxPool", ("input",), window | _pads_and_strides(layer))


LOWERINGS: dict[str, Callable[[Layer, Tensors], Node]] = {
    "conv": _conv,
    "depthwise": _conv,
    "fully-connected": _fully_connected,
    "space-to-depth": lambda layer, operands: Node(
        "SpaceToDepth", ("input",), {"blocksize": layer.attrs["block-size"]}
    ),
    "debug": lambda layer, operands: Node("Identity", ("input",)),
    "add": _add,
    "softmax": _softmax,
    "max-pool": _max_pool,
}
