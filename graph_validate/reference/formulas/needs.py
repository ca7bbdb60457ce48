"""Which part of each input a step needs, for a part of its result."""

import math
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import mul
from typing import TypeAlias

from graph_validate.core.dtypes import Shape
from graph_validate.formulas.graph import Node, followed_axes

Box: TypeAlias = tuple[range, ...]
LONGEST_RUN = 2**19  # a sum with more terms is worked out in runs of them


def whole_box(shape: Shape) -> Box:
    return tuple(map(range, shape))


def is_long_sum(node: Node) -> bool:
    return node.primitive in ("sum", "mean", "reduce-max", "matmul") and node.terms > LONGEST_RUN


def _flat(box: Box, shape: Shape) -> range:
    """Return the flat places from the box's first value to its last."""
    first = last = 0
    for part, size in zip(box, shape, strict=True):
        first, last = first * size + part.start, last * size + part.stop - 1
    return range(first, last + 1)


def _covering(flat: range, shape: Shape) -> Box:
    """Return the smallest box with no gaps in memory that holds these values."""
    if not shape:
        return ()
    inner = math.prod(shape[1:])
    (first, start), (last, end) = divmod(flat.start, inner), divmod(flat.stop - 1, inner)
    return range(first, last + 1), *_covering(range(start, end + 1) if first == last else range(inner), shape[1:])


@lru_cache(maxsize=256)
def _groups(before: Shape, after: Shape) -> list[tuple[slice, slice]]:
    """Return the pairs of runs of axes, one of each shape, that hold the same values."""
    one, other = ({size: at for at, size in enumerate(accumulate(each, mul), 1)} for each in (before, after))
    ends = [(0, 0), *((one[size], other[size]) for size in sorted(one.keys() & other.keys())[:-1])]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in pairwise([*ends, (len(before), len(after))])]


def _through_reshape(box: Box, before: Shape, after: Shape) -> tuple[Box, list[Box]]:
    """Grow the box until its values are a box of the input too, and return both boxes."""
    held: Box = ()
    needed: Box = ()
    for old, new in _groups(before, after):
        flat = _flat(box[new], after[new])
        while True:
            own = _covering(flat, after[new])
            source = _covering(_flat(own, after[new]), before[old])
            if flat == (flat := _flat(source, before[old])):
                break
        held, needed = held + own, needed + source
    return held, [needed]


def _reached(gather: Node, box: Box, needed: Box) -> Box:
    """Cut `needed` to the run of its axis that constant indices reach, such as one head of the keys."""
    axis, indices = gather.attrs["axis"], gather.inputs[1].attrs["value"]
    cuts = (
        slice(part.start, part.stop) if size > 1 else slice(1) for part, size in zip(box, indices.shape, strict=True)
    )
    own = indices[tuple(cuts)]
    return (*needed[:axis], range(int(own.min()), int(own.max()) + 1), *needed[axis + 1 :])


def needs(node: Node, box: Box) -> tuple[Box, list[Box]]:
    """Return the smallest part around the box that the step can give, and what that takes of each input."""
    if not node.inputs:
        return box, []
    if box == whole_box(node.shape) and node.primitive != "gather":
        return box, [whole_box(each.shape) for each in node.inputs]
    if node.primitive == "reshape":
        return _through_reshape(box, node.inputs[0].shape, node.shape)
    if node.primitive == "opaque" and node.attrs["own"].band:
        band = node.attrs["own"].band(box)
        return band.output, [band.input, *(whole_box(each.shape) for each in node.inputs[1:])]
    followed = followed_axes(node)
    held = tuple(
        part if any(axis in axes for axes in followed) else range(node.shape[axis]) for axis, part in enumerate(box)
    )
    needed = [
        tuple(range(size) if at is None else held[at] for size, at in zip(each.shape, axes, strict=True))
        for each, axes in zip(node.inputs, followed, strict=True)
    ]
    if node.primitive == "gather" and node.inputs[1].primitive == "constant":
        needed[0] = _reached(node, held, needed[0])
    return held, needed
