"""The layers beyond convolution as Arm Compute Library's NEON functions. operators.cpp reads the OperatorStruct."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from graph_validate.core.dtypes import TYPES, Shape
from graph_validate.core.tensors import MAX_RANK, Layer, Tensors, TensorSpec
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import fields
from graph_validate.targets.library import pad_value, refuse_activation, refuse_factors, slices_of

ACL = "Arm Compute Library"
MOST_INPUTS, MOST_NUMBERS = 5, 4 * MAX_RANK
ACL_TYPES = *TYPES, "int32", "int64"
# The members of the library's ActivationFunction, in its order.
ACTIVATIONS = "sigmoid", "tanh", "relu", "relu6", "clip", "leaky-relu", "", "", "abs", "", "sqrt", "", "", "hard-swish"


class AclFunction(NamedTuple):
    name: str
    numbers: Sequence[float] = ()  # its settings. Axes are counted from the last, as the library does
    shapes: Mapping[str, Shape] = {}  # by role, where it takes a tensor in another shape than ours
    nhwc: bool = False
    adds_offsets: bool = False  # it adds the offsets where we subtract them, so it gets them negated


class TensorStruct(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_int32 * MAX_RANK), *fields("rank type offset", "scale"))


class OperatorStruct(ctypes.Structure):
    _fields_ = (
        ("numbers", ctypes.c_double * MOST_NUMBERS),
        ("name", ctypes.c_char * 32),
        *(("inputs", TensorStruct * MOST_INPUTS), ("output", TensorStruct)),
        *fields("input_count number_count nhwc threads"),
    )


def operator_struct(layer: Layer, function: AclFunction, threads: int) -> OperatorStruct:
    def tensor(role: str, spec: TensorSpec) -> TensorStruct:
        shape, sign = function.shapes.get(role, spec.shape), -1 if function.adds_offsets else 1
        return TensorStruct(shape[::-1], len(shape), ACL_TYPES.index(spec.type), sign * spec.zero, spec.scale or 0)

    *inputs, output = (tensor(role, spec) for role, spec in layer.specs.items())
    counts = len(inputs), len(function.numbers), function.nhwc or layer.input.axes == "nhwc", threads
    return OperatorStruct(tuple(function.numbers), function.name.encode(), tuple(inputs), output, *counts)


def _from_last(layer: Layer, axis: int) -> int:
    return (-1 - axis) % len(layer.input.shape)


def _activation(layer: Layer, operands: Tensors) -> AclFunction:
    attrs = layer.attrs
    a, b = attrs.get("max", attrs.get("alpha", 6 if layer.operator == "relu6" else 1)), attrs.get("min", 1)
    return AclFunction("NEActivationLayer", (ACTIVATIONS.index(layer.operator), a, b))


def _plain(name: str, layer: Layer, operands: Tensors) -> AclFunction:
    refuse_activation(layer, ACL)
    return AclFunction(name)


def _convert(layer: Layer, operands: Tensors) -> AclFunction:
    if layer.quantised:
        return AclFunction("NEQuantizationLayer")
    return AclFunction("NEDequantizationLayer" if layer.input.quant else "NECast")


def _window(layer: Layer) -> list[int]:
    pads = (f"padding-{side}" for side in ("left", "right", "top", "bottom"))
    return [*(layer.attrs[name] for name in ("stride-x", "stride-y", *pads)), layer.attrs.get("ceil-mode", 0)]


def _pool(layer: Layer, operands: Tensors) -> AclFunction:
    refuse_activation(layer, ACL)
    attrs, averages = layer.attrs, layer.operator == "average-pool"
    sizes = averages, attrs["pool-width"], attrs["pool-height"], not (averages and attrs["count-padding"])
    return AclFunction("NEPoolingLayer", (*_window(layer), *sizes))


def _transposed_conv(layer: Layer, operands: Tensors) -> AclFunction:
    refuse_activation(layer, ACL)
    attrs, weights = layer.attrs, layer.inputs["weights"]
    plain = [attrs[name] for name in ("groups", "dilation-x", "dilation-y", "output-padding-x", "output-padding-y")]
    refuse_if(plain != [1, 1, 1, 0, 0], f"{ACL}'s transposed convolution has no groups, dilation or output padding.")
    refuse_if(
        weights.per_channel or weights.type != layer.type, f"{ACL} takes weights of one scale, and of the input's type."
    )
    return AclFunction("NEDeconvolutionLayer", _window(layer))


def _resize(layer: Layer, operands: Tensors) -> AclFunction:
    refuse_factors(layer, ACL)
    rule = layer.attrs["coordinates"]
    mode = "floor" if rule == "asymmetric" else "round-prefer-ceil"
    refuse_if(layer.attrs.get("nearest-mode", mode) != mode, f"Under {rule}, {ACL} rounds by {mode}.")
    return AclFunction("NEScale", (layer.operator == "resize-bilinear", rule == "half-pixel", rule == "align-corners"))


def _softmax(name: str, layer: Layer, operands: Tensors) -> AclFunction:
    refuse_if(layer.input.column_axis < len(layer.input.shape) - 1, f"{ACL}'s softmax sums along the last axis.")
    return AclFunction(name, (layer.attrs["beta"],), dict.fromkeys(("input", "output"), layer.input.matrix_shape))


def _reduce(layer: Layer, operands: Tensors) -> AclFunction:
    axes = [_from_last(layer, axis) for axis in layer.attrs["axes"]]
    shapes = {
        "output": tuple(1 if _from_last(layer, at) in axes else size for at, size in enumerate(layer.input.shape))
    }
    if layer.operator == "mean":
        return AclFunction("NEReduceMean", axes, shapes)
    refuse_if(len(axes) > 1, f"{ACL}'s {layer.operator} takes one axis.")
    return AclFunction("NEReductionOperation", (*axes, layer.operator == "sum"), shapes)


def _around(spec: TensorSpec, axis: int) -> tuple[int, int, int]:
    return math.prod(spec.shape[:axis]), spec.shape[axis], math.prod(spec.shape[axis:]) // spec.shape[axis]


def _batch_norm(layer: Layer, operands: Tensors) -> AclFunction:
    refuse_if("weights" not in operands, "The acl target takes a batch-norm with weights.")
    outer, channels, inner = _around(layer.input, layer.input.column_axis)
    shape = (1, 1, outer, channels) if inner == 1 else (outer, channels, 1, inner)
    return AclFunction(
        "NEBatchNormalizationLayer", (layer.attrs["epsilon"],), {"input": shape, "output": shape}, inner == 1
    )


def _matmul(layer: Layer, operands: Tensors) -> AclFunction:
    other, transposed = layer.inputs["other"], layer.attrs["transpose-input"] or layer.attrs["transpose-other"]
    refuse_if(transposed or math.prod(other.shape[:-2]) > 1, f"{ACL} multiplies by one matrix, with no transpose.")
    refuse_if(layer.quantised and layer.output.type != "int32", f"{ACL}'s quantised product gives output-type int32.")
    shapes = {role: spec.matrix_shape for role, spec in layer.specs.items()}
    return AclFunction("NEGEMMLowpMatrixMultiplyCore" if layer.quantised else "NEGEMM", (), shapes, adds_offsets=True)


def _pad(layer: Layer, operands: Tensors) -> AclFunction:
    attrs, modes = layer.attrs, ("constant", "reflect", "symmetric")
    refuse_if(attrs["pad-mode"] not in modes, f"{ACL} does not pad with the edge.")
    pads = [pad for pair in zip(attrs["pad-before"][::-1], attrs["pad-after"][::-1], strict=True) for pad in pair]
    return AclFunction("NEPadLayer", (modes.index(attrs["pad-mode"]), float(pad_value(layer)), *pads))


def _slice(layer: Layer, operands: Tensors) -> AclFunction:
    numbers = [(part.start, part[-1] + (1 if part.step > 0 else -1), part.step) for part in reversed(slices_of(layer))]
    return AclFunction("NEStridedSlice", [number for three in numbers for number in three])


def _gather(layer: Layer, operands: Tensors) -> AclFunction:
    refuse_if(operands["indices"].min() < 0, f"{ACL} takes no negative index.")
    (outer, length, inner), count = _around(layer.input, layer.attrs["axis"]), operands["indices"].size
    return AclFunction(
        "NEGather", (), {"input": (outer, length, inner), "indices": (count,), "output": (outer, count, inner)}
    )


def _depth_to_space(layer: Layer, operands: Tensors) -> AclFunction:
    refuse_if(layer.attrs["block-order"] != "dcr", f"{ACL}'s depth-to-space has the order dcr.")
    return AclFunction("NEDepthToSpaceLayer", (layer.attrs["block-size"],))


_PLAIN = {
    **{name: f"NE{name.title()}Layer" for name in ("exp", "log", "rsqrt", "neg")},
    "add": "NEArithmeticAddition",
    "sub": "NEArithmeticSubtraction",
    "mul": "NEPixelWiseMultiplication",
    "div": "NEElementwiseDivision",
    "pow": "NEElementwisePower",
    "minimum": "NEElementwiseMin",
    "maximum": "NEElementwiseMax",
    "squared-difference": "NEElementwiseSquaredDiff",
    "prelu": "NEPReluLayer",
}
FUNCTIONS: dict[str, Callable[[Layer, Tensors], AclFunction]] = {
    "transposed-conv": _transposed_conv,
    "matmul": _matmul,
    **dict.fromkeys(("max-pool", "average-pool"), _pool),
    **dict.fromkeys(("resize-bilinear", "resize-nearest"), _resize),
    **dict.fromkeys(filter(None, ACTIVATIONS), _activation),
    **{layer: partial(_plain, name) for layer, name in _PLAIN.items()},
    "convert": _convert,
    "softmax": partial(_softmax, "NESoftmaxLayer"),
    "log-softmax": partial(_softmax, "NELogSoftmaxLayer"),
    **dict.fromkeys(("mean", "sum", "reduce-max"), _reduce),
    "batch-norm": _batch_norm,
    "pad": _pad,
    "concat": lambda layer, operands: AclFunction("NEConcatenateLayer", (_from_last(layer, layer.attrs["axis"]),)),
    "transpose": lambda layer, operands: AclFunction(
        "NEPermute", [_from_last(layer, at) for at in layer.attrs["perm"][::-1]]
    ),
    "slice": _slice,
    "gather": _gather,
    "depth-to-space": _depth_to_space,
}
