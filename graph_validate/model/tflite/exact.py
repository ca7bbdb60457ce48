"""LiteRT's operators whose results are exact, in numpy. They stand in where no layer of ours takes the tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.model import unspecified
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor, computed, is_float
from graph_validate.model.tflite import moves, shapes

Computation = Callable[..., Any]  # takes the call, and then its inputs' values


def _plain(function: Computation) -> Computation:
    return lambda call, *arrays: function(*arrays)


def _reducing(function: Computation) -> Computation:
    return lambda call, x, axes: function(
        x, axis=tuple({axis % x.ndim for axis in axes.flat}), keepdims=bool(call.attr("keepDims"))
    )


def _gather(call: Call, x: Array, indices: Array) -> Array:
    axis, batch = call.attr("axis", 0) % x.ndim, call.attr("batchDims", 0)
    if batch < 0:
        batch += indices.ndim
    parts = [x[at].take(indices[at], axis - batch) for at in np.ndindex(x.shape[:batch])]
    return np.reshape(parts, (*x.shape[:batch], *parts[0].shape))


def _scatter(call: Call, indices: Array, updates: Array, shape: Array) -> Array:
    result = np.zeros(shape, updates.dtype)
    np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
    return result


def _updated(call: Call, x: Array, update: Array, starts: Array) -> Array:
    result, starts = x.copy(), starts.clip(0, np.subtract(x.shape, update.shape))
    result[tuple(map(slice, starts, starts + update.shape))] = update
    return result


def _top(slot: int, x: Array, count: Array) -> Array:
    """Return the largest values (slot 0) or their indices (slot 1). Equal values keep their order."""
    places = np.argsort(-x.astype(np.float64), kind="stable")[..., : count.item()]
    return places if slot else np.take_along_axis(x, places, -1)


def running_sum(call: Call, x: Array, axis: Array) -> Array:
    turned = np.flip(x, axis.item()) if call.attr("reverse") else x
    sums = np.cumsum(turned, axis.item())
    if call.attr("exclusive"):
        sums = np.insert(np.delete(sums, -1, axis.item()), 0, 0, axis.item())
    return np.flip(sums, axis.item()) if call.attr("reverse") else sums


def _one_hot(call: Call, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth.item()), on, off), -1, call.attr("axis", 0))


MOVING: dict[str, Computation] = {
    "CONCATENATION": lambda call, *parts: np.concatenate(parts, call.attr("axis", 0)),
    "PACK": lambda call, *parts: np.stack(parts, call.attr("axis", 0)),
    "TRANSPOSE": _plain(np.transpose),
    "SLICE": lambda call, x, *_: x[moves.slice_index(call)],
    "STRIDED_SLICE": lambda call, x, *_: x[moves.strided_index(call)],
    "GATHER": _gather,
    "GATHER_ND": lambda call, x, indices: x[tuple(np.moveaxis(indices, -1, 0))],
    "DYNAMIC_UPDATE_SLICE": _updated,
    "TILE": _plain(np.tile),
    "BROADCAST_TO": _plain(np.broadcast_to),
    "REVERSE_V2": lambda call, x, axes: np.flip(x, tuple(axes.flat)),
    "FILL": lambda call, shape, value: np.full(shape, value),
    "SELECT": lambda call, chosen, a, b: np.where(chosen.reshape(chosen.shape + (1,) * (a.ndim - chosen.ndim)), a, b),
    "SELECT_V2": _plain(np.where),
    "MINIMUM": _plain(np.minimum),
    "MAXIMUM": _plain(np.maximum),
    "REDUCE_MAX": _reducing(np.max),
    "REDUCE_MIN": _reducing(np.min),
    "ARG_MAX": lambda call, x, axis: x.argmax(axis.item()),
    "ARG_MIN": lambda call, x, axis: x.argmin(axis.item()),
    **{
        name.upper(): _plain(getattr(np, name))
        for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    },
}
# These apply only to tensors that are not quantised.
ON_PLAIN_NUMBERS: dict[str, Computation] = {
    **{name.upper(): _plain(getattr(np, name)) for name in ("floor", "ceil", "round", "sign", "abs", "zeros_like")},
    **{f"LOGICAL_{name.upper()}": _plain(getattr(np, f"logical_{name}")) for name in ("and", "or", "not")},
    "NEG": _plain(np.negative),
    "PAD": _plain(np.pad),
    "PADV2": lambda call, x, pads, value: np.pad(x, pads, constant_values=value.item()),
    "REDUCE_ANY": _reducing(np.any),
    "REDUCE_ALL": _reducing(np.all),
    "WHERE": _plain(np.argwhere),
    "ONE_HOT": _one_hot,
    "BROADCAST_ARGS": _plain(lambda *shapes: np.array(np.broadcast_shapes(*map(tuple, shapes)))),
}
ON_WHOLE_NUMBERS: dict[str, Computation] = {
    "ADD": _plain(np.add),
    "SUB": _plain(np.subtract),
    "MUL": _plain(np.multiply),
    "DIV": lambda call, a, b: (a - np.fmod(a, b)) // b,
    "FLOOR_DIV": _plain(np.floor_divide),
    "FLOOR_MOD": _plain(np.mod),
    "POW": _plain(np.power),
    "SUM": _reducing(np.sum),
    "REDUCE_PROD": _reducing(np.prod),
    "RANGE": _plain(lambda *ends: np.arange(*(end.item() for end in ends))),
    "SCATTER_ND": _scatter,
    "CUMSUM": running_sum,
}
JUMPING = "FLOOR", "CEIL", "ROUND", "SIGN"
RANKING = "ARG_MAX", "ARG_MIN", "TOPK_V2"


def _function(call: Call) -> Computation | None:
    kind, operands = call.node.kind, call.operands.values()
    quants = [each.quant for each in operands] + [each.quant for each in call.outputs]
    scales = {(*quant.scale.flat, *quant.offset.flat) for quant in quants if quant}
    if kind == "CAST":
        return _plain(np.asarray)
    if scales:
        return MOVING.get(kind) if len(scales) == 1 and call.node.activation == "none" else None
    whole = not any(is_float(each.dtype) for each in operands)
    return (MOVING | ON_PLAIN_NUMBERS | (ON_WHOLE_NUMBERS if whole else {})).get(kind)


def result(call: Call) -> Tensor | list[Tensor] | None:
    """Return the operator's exact result, or None if its result is not exact."""
    kind, dtype = call.node.kind, call.outputs[0].dtype
    if kind in ("SPLIT", "SPLIT_V", "UNPACK"):
        x, axis, sizes = moves.split_parts(call)
        places = np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])
        return [computed(partial(np.take, indices=at[0] if kind == "UNPACK" else at, axis=axis), x) for at in places]
    if kind in RANKING:
        unspecified.refuse_unordered(call[0])
    if kind == "TOPK_V2":
        return [
            computed(partial(_top, slot), call[0], call[1]).cast(call.outputs[slot].dtype or np.int32)
            for slot in (0, 1)
        ]
    if (function := _function(call)) is None or dtype is None:
        return None
    shapes.check_growth(call)
    ours = computed(
        lambda *arrays: np.asarray(function(call, *arrays)).astype(dtype),
        *call.operands.values(),
        jumps=kind in JUMPING,
    )
    if kind == "SIGN":
        return unspecified.left_open(call, ours, "the sign of NaN", np.isnan)
    return unspecified.of_a_cast(call, ours) if kind == "CAST" else ours
