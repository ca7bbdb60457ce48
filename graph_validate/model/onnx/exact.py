"""Operators with an exact result: which they are, and where ONNX leaves a value open or onnx.reference misreads it."""

import math
from dataclasses import replace
from sys import float_info

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, FloatFormat
from graph_validate.model import unspecified
from graph_validate.model.onnx import moves, reference, shapes
from graph_validate.model.onnx.formulas import formula_of
from graph_validate.model.onnx.reader import dtype_of
from graph_validate.model.onnx.schemas import schema_of, with_attrs
from graph_validate.model.recipes import has_values
from graph_validate.model.steps import Call
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, is_float, is_small_float, known
from graph_validate.model.unspecified import left_open
from graph_validate.targets.base import refuse_if

_MOVING = """Concat Slice Split Transpose Gather GatherElements GatherND Expand Tile Pad Where Trilu Compress Identity
    DepthToSpace SpaceToDepth ReverseSequence CenterCropPad ScatterND ScatterElements Scatter TensorScatter
    BitCast MaxUnpool"""
_PICKING = """Min Max ReduceMin ReduceMax GlobalMaxPool Abs Neg Relu Clip ThresholdedRelu Cast CastLike Constant
    ConstantOfShape EyeLike OneHot"""
_JUMPING = """Floor Ceil Round Sign Hardmax ArgMax ArgMin TopK NonZero Unique IsNaN IsInf Equal Greater Less
    GreaterOrEqual LessOrEqual"""
_LOGIC = "And Or Not Xor BitShift BitwiseAnd BitwiseOr BitwiseNot BitwiseXor"
EXACT = frozenset(f"{_MOVING} {_PICKING} {_JUMPING} {_LOGIC}".split())
JUMPING = frozenset((*_JUMPING.split(), "ThresholdedRelu", "Mod"))
_WHOLE = (
    "Add Sub Mul Div Mod Pow Sum Range CumSum CumProd ReduceSum ReduceProd ReduceL1 MatMul MatMulInteger ConvInteger"
)
EXACT_IN_WHOLE_NUMBERS = frozenset(_WHOLE.split())
ROUNDED_ONCE = frozenset(("Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal"))  # as IEEE 754 has it, on every processor
KINDS = EXACT | EXACT_IN_WHOLE_NUMBERS | ROUNDED_ONCE
FLOAT64 = FloatFormat(float_info.mant_dig, float_info.min, float_info.max)
RANKING = "ArgMax", "ArgMin", "Hardmax", "TopK", "Unique", "ReduceMax", "ReduceMin", "GlobalMaxPool"


def _has_no_terms(call: Call) -> bool:
    """Return whether an empty input leaves nothing to round: the output is empty, or a reduction's initial value."""
    kind = call.node.kind
    if 0 not in call.operands or call[0].size or not schema_of("", kind, call.attr(".opset")):
        return False
    return kind.startswith("Reduce") or kind == "MatMul" or 0 in (shapes.within_limits(call)[0][0] or ())


def is_exact(call: Call) -> bool:
    kind, dtypes = call.node.kind, [each.dtype for each in call.operands.values()]
    floats = any(map(is_float, dtypes))
    if not call.attr(".domain") and _has_no_terms(call):
        return True
    if call.attr(".domain") or (floats and call.attr("reduction") in ("add", "mul", "mean")):
        return False
    if kind == "TopK" and not call.attr("sorted", 1):  # the order is the runtime's own
        return False
    if kind in ("Cast", "CastLike"):
        wanted = dtype_of(call.attr("to")) if kind == "Cast" else dtypes[1]
        if wanted is not None and is_small_float(wanted):  # a runtime may round a hidden input either way
            return wanted.name != "float8_e8m0fnu" and call[0].certain and call[0].dtype.name in FLOAT_NAMES
        return wanted is not None and wanted.kind in "biuf"
    if kind == "MaxUnpool" and 2 in call.operands:  # runtimes differ on which shape its indices are then of
        return False
    return (
        kind in EXACT
        or (kind == "Mod" and bool(call.attr("fmod")))
        or (kind in ROUNDED_ONCE and not call.live)
        or (kind in EXACT_IN_WHOLE_NUMBERS and not floats)
        or (kind == "Range" and _is_integer_range(call))
    )


def _format(x: Tensor) -> FloatFormat:
    return FLOATS[FLOAT_NAMES[x.dtype.name]] if x.dtype.name in FLOAT_NAMES else FLOAT64


def _is_integer_range(call: Call) -> bool:
    """Return whether a Range is of integers that its type holds exactly, so that adding up its steps rounds nothing."""
    values, most = [each.value for each in call.operands.values()], 2.0 ** _format(call[0]).precision
    return all(((each == np.rint(each)) & (np.abs(each) <= most)).all() for each in values)


def _hardmax(call: Call) -> Tensor:
    """Compute Hardmax as before opset 13, where all axes from `axis` on count as one."""
    x, axis = call[0], call.attr("axis")
    if not -x.rank <= axis < x.rank:
        raise ValueError(f"it has no axis {axis}")
    rows = x.reshaped(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    modern = with_attrs(replace(call, operands={0: rows}), {"axis": 1, ".opset": 13})
    return reference.outputs(modern, jumps=True)[0].reshaped(*x.shape)


def of_a_clip(call: Call, ours: Tensor) -> Tensor:
    """Leave inf open where a limit is omitted: the schema's text gives the largest value, but its function inf."""
    ends = [end for place, end in ((1, -np.inf), (2, np.inf)) if place not in call.operands]
    if call.attr(".opset") < 11 or not ends or not is_float(ours.dtype) or not has_values(ours):
        return ours
    largest = _format(ours).max
    return left_open(
        call,
        ours,
        "a clip of inf with no limit",
        lambda x, *_: np.isin(x.astype(np.float64), ends),
        lambda theirs, x, *_: theirs == np.sign(x) * largest,
    )


def _with_any_winner(call: Call, ours: Tensor) -> Tensor:
    """Accept any of the updates where a scatter writes several to one place."""
    axis = call.attr("axis", 0)

    def places(x: Array, indices: Array) -> Array:
        """Return where each update goes in the flat output."""
        flat = np.arange(x.size).reshape(x.shape)
        if call.node.kind == "ScatterND":
            return np.asarray(flat[tuple(np.moveaxis(indices, -1, 0))]).reshape(-1)
        index: list[Array] = [*np.indices(indices.shape, sparse=True)]
        index[axis] = indices
        return np.asarray(flat[tuple(index)]).reshape(-1)

    def where_some_update(test: np.ufunc, y: Array, x: Array, indices: Array, updates: Array) -> Array:
        at, found = places(x, indices), np.zeros(x.size, bool)
        new = updates.reshape(-1)
        found[at[test(y.reshape(-1)[at], new) & (new == new)]] = True
        return found.reshape(x.shape)

    def is_contested(x: Array, indices: Array, updates: Array) -> Array:
        last = x.flatten()
        last[places(x, indices)] = updates.reshape(-1)
        return where_some_update(np.not_equal, last, x, indices, updates)

    if np.unique(places(np.broadcast_to(0, call[0].shape), call[1].value)).size == call[2].size:
        return ours
    what = "the order of several updates of one place"
    return left_open(call, ours, what, is_contested, lambda *arrays: where_some_update(np.equal, *arrays))


def _has_nan(*arrays: Array) -> Array:
    return np.asarray(sum(np.isnan(each) for each in arrays if is_float(each.dtype)), bool)


def _with_open_values(call: Call, ours: Tensor) -> Tensor:
    kind, opset, whole = call.node.kind, call.attr(".opset"), ours.dtype.kind in "iu"
    if kind in ("Cast", "CastLike") and is_small_float(ours.dtype):  # the opsets differ on it
        return left_open(call, ours, "a cast of inf or NaN to a small float", lambda x, *_: ~np.isfinite(x))
    if kind in ("Cast", "CastLike"):
        return unspecified.of_a_cast(call, ours)
    if kind in ("ScatterND", "ScatterElements") and call.attr("reduction", "none") == "none" and call[1].size:
        return _with_any_winner(call, ours)
    if kind in ("Div", "Mod") and whole:
        return left_open(call, ours, "a division by zero", lambda a, b: b == 0)
    if kind in ("ReduceSum", "ReduceProd", "ReduceL1", "Pow") and whole:  # some runtimes wrap, and some saturate
        wide = reference.outputs(replace(call, operands={**call.operands, 0: call[0].cast(np.float64)}), False)[0]
        ends = np.iinfo(ours.dtype)
        return left_open(call, ours, "an overflow", lambda *_: (wide.value < ends.min) | (wide.value > ends.max))
    if kind == "BitShift" and opset < 28:
        return left_open(call, ours, "a shift by all the bits", lambda a, b: b >= 8 * ours.dtype.itemsize)
    if kind in ("Sign", "Min", "Max", "Relu", "ThresholdedRelu"):
        return left_open(call, ours, "a comparison with NaN", _has_nan)
    return of_a_clip(call, ours) if kind == "Clip" else ours


def outputs(call: Call) -> list[Tensor]:
    kind, opset = call.node.kind, call.attr(".opset")
    if formula_of(call) and not has_values(
        *call.operands.values()
    ):  # the formula's steps tell which values are left open
        return reference.outputs(call, jumps=kind in JUMPING)
    if kind in RANKING:
        unspecified.refuse_unordered(call[0])
    if kind == "Hardmax" and opset < 13:
        return [_hardmax(call)]
    if kind == "Slice":  # onnx.reference does not clamp a start before the first value
        parts = tuple(moves.slices(call))
        return [call[0].moved(lambda x: x[parts], np.broadcast_to(0, call[0].shape)[parts].shape)]
    if kind == "TopK" and 1 in call.operands and call[1].numbers == [0]:  # as in a detector that finds nothing
        none = np.take(np.broadcast_to(0, call[0].shape), np.zeros(0, np.intp), call.attr("axis"))
        return [known(none, call[0].dtype), known(none, np.int64)]
    if kind == "CastLike":  # round_mode concerns only small floats, and onnx.reference stumbles over it
        call = with_attrs(call, {"round_mode": None})
    if kind == "MaxUnpool":
        is_shared = np.unique(call[1].value).size < np.unique([call[1].value.flat, call[0].value.flat], axis=1).shape[1]
        refuse_if(is_shared, "It has several values for one place, of which any may win.")
    if kind == "OneHot" and opset < 11:
        refuse_if((call[0].value < 0).any(), "Runtimes differ on a negative index, in this opset.")
    first, *others = reference.outputs(call, jumps=kind in JUMPING)
    return [_with_open_values(call, first), *others]
