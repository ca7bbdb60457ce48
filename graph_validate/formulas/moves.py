"""Make the steps that move values. numpy itself says where each goes, by moving an array of their places."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graph_validate.core.dtypes import FLOATS, Array, Shape
from graph_validate.formulas.graph import Node
from graph_validate.formulas.steps import (
    applied,
    as_node,
    broadcast_shape,
    common_type,
    constant,
    converted,
    reshaped,
    selected,
    with_rank,
)


def dummy(shape: Shape) -> Array:
    """Return an array that takes no memory, for numpy to work out a shape with."""
    return np.broadcast_to(np.int8(0), shape)


def relabelled(function: Callable[..., Array], x: Node, *arguments: Any, **keys: Any) -> Node:
    """Trace a numpy function that changes the shape and leaves the values in their order."""
    if keys.get("order", "C") != "C" or any(isinstance(each, str) and each != "C" for each in arguments):
        raise TypeError("only the order C can be traced. Transpose the tensor first")
    return reshaped(x, function(dummy(x.shape), *arguments, **keys).shape)


def transposed(function: Callable[..., Array], x: Node, *arguments: Any, **keys: Any) -> Node:
    """Trace a numpy function that only reorders the axes."""
    perm = function(dummy(tuple(range(x.rank))), *arguments, **keys).shape
    shape = tuple(x.shape[axis] for axis in perm)
    long = [axis for axis in perm if x.shape[axis] > 1]
    return reshaped(x, shape) if long == sorted(long) else Node("transpose", (x,), shape, x.type, {"perm": perm})


def _gathered(x: Node, axis: int, indices: Node) -> Node:
    """Gather as np.take_along_axis does. The indices must not be negative."""
    ends = (tuple(1 if at == axis else size for at, size in enumerate(x.shape)), indices.shape)
    return Node("gather", (x, indices), broadcast_shape(*ends), x.type, {"axis": axis})


def _along(x: Node, axis: int, places: "range | Array") -> Node:
    shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
    if not math.prod(shape):
        return constant(np.zeros(shape), x.type)
    start, step = int(places[0]), int(places[1] - places[0]) if len(places) > 1 else 1
    if not step or (not isinstance(places, range) and (np.diff(places) != step).any()):
        return _gathered(x, axis, constant(np.reshape(places, (*[1] * axis, -1, *[1] * (x.rank - axis - 1))), "int32"))
    if shape == x.shape and step == 1:
        return x
    return Node("slice", (x,), shape, x.type, {"axis": axis, "start": start, "step": step})


def _places(x: Node) -> Array:
    return np.arange(x.size, dtype=np.int32).reshape(x.shape)


def _picked(x: Node, places: Array) -> Node:
    """Pick the values at these flat places: axis by axis if possible, since only that can be computed in tiles."""
    if places.size and places.ndim >= x.rank > 0:
        x, first = with_rank(x, places.ndim), tuple[Any, ...]([0] * places.ndim)
        edges = (places[(*first[:axis], slice(None), *first[axis + 1 :])] for axis in range(x.rank))
        lines = [np.unravel_index(edge, x.shape)[axis] for axis, edge in enumerate(edges)]
        if (np.ravel_multi_index(np.ix_(*lines), x.shape) == places).all():
            for axis, line in enumerate(lines):
                x = _along(x, axis, line)
            return x
    return reshaped(_along(reshaped(x, (x.size,)), 0, places.reshape(-1)), places.shape)


def picked_by(function: Callable[[Array], Array], x: Node) -> Node:
    return _picked(x, np.asarray(function(_places(x))))


def moved(function: Callable[..., Any], x: Node, *arguments: Any, **keys: Any) -> Node | list[Node]:
    """Trace any numpy function that only picks values, in a way that does not depend on data."""
    if not isinstance(x, Node) or any(isinstance(each, Node) for each in (*arguments, *keys.values())):
        raise TypeError("only its first argument may be a tensor, since the shape would depend on the others' values")
    result = function(_places(x), *arguments, **keys)
    return [_picked(x, part) for part in result] if isinstance(result, list | tuple) else _picked(x, np.asarray(result))


def concatenated(parts: Sequence[Any], axis: int | None = 0) -> Node:
    nodes = [converted(each, common_type(parts)) for each in parts]
    nodes = [reshaped(each, (each.size,)) for each in nodes] if axis is None else nodes
    at = normalize_axis_index(axis or 0, nodes[0].rank)
    if len({(each.rank, each.shape[:at], each.shape[at + 1 :]) for each in nodes}) > 1:
        raise ValueError(f"the shapes {' and '.join(str(each.shape) for each in nodes)} differ off axis {at}")
    first, *others = [each for each in nodes if each.size] or nodes[:1]
    shape = (*first.shape[:at], sum(each.shape[at] for each in nodes), *first.shape[at + 1 :])
    return Node("concat", (first, *others), shape, first.type, {"axis": at}) if others else first


def _checked_indices(indices: Node, length: int) -> Node:
    """Return the indices, made non-negative. Refuse any outside the axis, which sends a right kernel out of bounds."""
    if indices.type == "bool":
        raise TypeError("a mask as an index gives a shape that depends on data. Write np.where(mask, x, 0)")
    if indices.type in FLOATS:
        raise TypeError('an index must be a whole number. Declare it as operand(..., type="int32", low=0, high=...)')
    low, high = indices.before_moves.attrs.get("domain", (None, None))
    low, high = -length if low is None else low, length - 1 if high is None else high
    if low < -length or high >= length:
        raise IndexError(f"the indices go from {low} to {high}, but the axis has length {length}")
    return indices if low >= 0 else selected(applied("less", indices, 0), applied("add", indices, length), indices)


def taken_along(x: Any, indices: Any, axis: int = -1) -> Node:
    x, indices = as_node(x), as_node(indices)
    if x.rank != indices.rank:
        raise ValueError(f"the tensor has shape {x.shape}, so the indices need {x.rank} axes, not {indices.shape}")
    axis = normalize_axis_index(axis, x.rank)
    return _gathered(x, axis, _checked_indices(indices, x.shape[axis]))


def _axes_of(key: Sequence[Any], rank: int) -> list[int]:
    """Return the first axis that each part of an index applies to."""
    counts = [0 if part is None or part is ... else 1 for part in key]
    for at, part in enumerate(key):
        if isinstance(part, np.ndarray) and part.dtype == bool:
            counts[at] = part.ndim
    counts = [rank - sum(counts) if part is ... else count for part, count in zip(key, counts, strict=True)]
    return [sum(counts[:at]) for at in range(len(key))]


def _counts_rows(key: Sequence[Any], rows: Shape, shape: Shape) -> bool:
    """Whether the key only counts the rows, as in x[np.arange(m), labels]. Such an index can be computed in tiles."""
    return rows == shape and all(
        isinstance(part, np.ndarray | list | range) and (np.asarray(part) == own).all()
        for part, own in zip(key, np.indices(rows, sparse=True), strict=True)
    )


def _by_data(x: Node, key: Sequence[Any], shape: Shape) -> Node:
    """Index x with a key that holds tensors. Each of those moves the place that index 0 would have."""
    traced = {at: part for at, part in enumerate(key) if isinstance(part, Node)}
    zeros, axes = _with_zeros(key), _axes_of(key, x.rank)
    indices = {at: _checked_indices(part, x.shape[axes[at]]) for at, part in traced.items()}
    selecting = sum(part is not ... and not (isinstance(part, slice) and part == slice(None)) for part in key)
    if len(traced) == selecting == 1:
        ((at, index),) = indices.items()
        flat = reshaped(index, tuple(index.size if axis == axes[at] else 1 for axis in range(x.rank)))
        return reshaped(_gathered(x, axes[at], flat), shape)
    if len(key) == x.rank and list(traced) == [x.rank - 1] and _counts_rows(key[:-1], x.shape[:-1], shape):
        index = reshaped(_picked(indices[x.rank - 1], np.broadcast_to(_places(key[-1]), shape)), (*shape, 1))
        return reshaped(_gathered(x, x.rank - 1, index), shape)
    places = constant(_places(x)[zeros], "int32")
    for at, index in indices.items():
        axis, sizes = axes[at], list(x.shape)
        sizes[axis] = index.size
        own = np.broadcast_to(np.indices(sizes, sparse=True)[axis], sizes)[
            (*zeros[:at], _places(index), *zeros[at + 1 :])
        ]
        places = applied("add", places, applied("mul", _picked(index, own), math.prod(x.shape[axis + 1 :])))
    return reshaped(_gathered(reshaped(x, (x.size,)), 0, reshaped(places, (places.size,))), shape)


def _with_zeros(key: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(dummy(part.shape) if isinstance(part, Node) else part for part in key)


def indexed(x: Any, key: Any) -> Node:
    x, key = as_node(x), key if isinstance(key, tuple) else (key,)
    shape = dummy(x.shape)[_with_zeros(key)].shape
    if any(isinstance(part, Node) for part in key):
        return _by_data(x, key, shape)
    if not all(part is None or part is ... or type(part) in (int, slice) for part in key):
        return _picked(x, np.asarray(_places(x)[key]))
    for part, axis in zip(key, _axes_of(key, x.rank), strict=True):
        if isinstance(part, int | slice):
            x = _along(
                x, axis, range(x.shape[axis])[part if isinstance(part, slice) else slice(part, part + 1 or None)]
            )
    return reshaped(x, shape)


def assigned(x: Node, key: Any, values: Any) -> Node:
    """Return x as it is after x[key] = values."""
    new = converted(values, x.type)
    if isinstance(key, Node) and key.type == "bool" and not new.rank:
        return selected(reshaped(key, key.shape + (1,) * (x.rank - key.rank)), new, x)
    if any(isinstance(part, Node) for part in (key if isinstance(key, tuple) else (key,))):
        raise TypeError("it assigns to places that depend on data. Write np.where(index == np.arange(n), new, old)")
    places = _places(x)
    places[key] = x.size + _places(new)
    return _picked(concatenated((x, new), None), places)
