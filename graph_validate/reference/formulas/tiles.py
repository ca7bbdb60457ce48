"""Cut a formula's output into tiles, and work out for each only the parts of its tensors that it needs."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, pairwise, product
from typing import NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.formulas.graph import Node, ordered
from graph_validate.reference.formulas.estimate import Estimate
from graph_validate.reference.formulas.needs import Box, is_long_sum, needs, whole_box

# The size of a tensor that all rows of a tile need, such as weights. Its columns are cut only past this, since each
# cut has the rows worked out again.
SHARED_ELEMENTS = 2**22
UNSHARED_ELEMENTS = 2**19  # where a cut repeats little, as when each value of the output is the loss of a long row
LEAST_ROWS = 8  # of a product, which is slow with fewer, and of a convolution, whose bands overlap
Read: TypeAlias = Callable[[Node, Box, Sequence[Estimate]], Estimate]


class Part(NamedTuple):
    node: Node
    box: Box

    @property
    def size(self) -> int:
        return math.prod(map(len, self.box))


# For each part, in the order of the steps: the parts that it follows from, and what it needs of each.
Schedule: TypeAlias = dict[Part, list[tuple[Part, Box]]]


def cropped(values: Array, box: Box, within: Box) -> Array:
    cuts = [slice(part.start - own.start, part.stop - own.start) for part, own in zip(box, within, strict=True)]
    return np.asarray(values[tuple([slice(None)] * (values.ndim - len(box)) + cuts)])


def _holding(node: Node, box: Box) -> Part:
    return Part(node, needs(node, box)[0])


@lru_cache(maxsize=64)
def _schedule(output: Node, box: Box) -> Schedule:
    """Return the parts that this box of the output needs. A long sum has none, since it fetches its terms itself."""
    wanted: dict[Node, dict[Part, None]] = {output: {_holding(output, box): None}}
    schedule: Schedule = {}
    for node in reversed(ordered([output])):
        for part in wanted.pop(node, ()):
            sources = () if is_long_sum(node) else zip(node.inputs, needs(*part)[1], strict=True)
            schedule[part] = [(_holding(source, needed), needed) for source, needed in sources]
            for held, _ in schedule[part]:
                wanted.setdefault(held.node, {})[held] = None
    return dict(reversed(schedule.items()))


def _split(output: Node, tile: Sequence[int], axis: int) -> tuple[set[Part], set[Part]]:
    """Thin the tile to one value along this axis, and return the parts that shrink with it, and the others."""
    usual, thin = (_schedule(output, whole_box(each)) for each in (tuple(tile), (*tile[:axis], 1, *tile[axis + 1 :])))
    return thin.keys() - usual.keys(), thin.keys() & usual.keys()


def fitting(output: Node, tile: Sequence[int], axis: int, elements: int) -> int:
    """Return how long the tile can be along this axis, if its tensors are to have about `elements` values."""
    shrunk = _split(output, tile, axis)[0]
    each = max([math.prod(tile) // tile[axis], *(part.size for part in shrunk)])
    kinds = {part.node.primitive for part in shrunk}
    room = SHARED_ELEMENTS // 2 if "matmul" in kinds and axis == output.rank - 2 else UNSHARED_ELEMENTS
    least = min(LEAST_ROWS, room // each) if room > UNSHARED_ELEMENTS or "opaque" in kinds else 1
    return min(max(elements // each, least, 1), tile[axis])


def _tile_shape(output: Node, columns: int, most: int) -> Shape:
    """Return a tile of whole rows where they fit, and of as many rows as fit."""
    tile = list(output.shape)
    for axis in (axis for axis in range(output.rank) if axis != columns and tile[axis] > 1):
        # A convolution gives all its channels at once, so those stay whole, and a later axis is cut.
        stuck = {part.node for part in _split(output, tile, axis)[1] if part.size > most}
        later = (part.node for at in range(axis + 1, output.rank) for part in _split(output, tile, at)[0])
        if not any(node in stuck and node.primitive == "opaque" for node in later):
            tile[axis] = fitting(output, tile, axis, most)
            if tile[axis] > 1:
                break
    repeated = sum(part.size for part in _split(output, tile, columns)[1])
    tile[columns] = fitting(output, tile, columns, SHARED_ELEMENTS if repeated > most else UNSHARED_ELEMENTS)
    return tuple(tile)


def _largest(output: Node, box: Box) -> Part:
    return max(_schedule(output, box), key=lambda part: part.size)


def _halved(output: Node, box: Box, most: int) -> Iterator[Box]:
    """Halve a tile until it fits. One that lies across a seam of a reshape needs all of both sides."""
    cut = [axis for axis, part in enumerate(box) if 1 < len(part) < output.shape[axis]]
    if not cut or _largest(output, box).size <= most:
        yield box
        return
    part = box[axis := cut[0]]
    for half in part[: len(part) // 2], part[len(part) // 2 :]:
        yield from _halved(output, (*box[:axis], half, *box[axis + 1 :]), most)


def boxes(output: Node, columns: int, most: int, wanted: Callable[[Box], bool] = lambda box: True) -> Iterator[Box]:
    """`columns` is the axis of the output's columns. A tile's tensors have about `most` values where that can be."""
    whole = whole_box(output.shape)
    if _largest(output, whole).size <= most:
        return filter(wanted, [whole])
    tile = _tile_shape(output, columns, most)
    cuts = [[part[start : start + step] for start in part[::step]] for part, step in zip(whole, tile, strict=True)]
    every = (box for run in cuts[columns] for box in product(*cuts[:columns], [run], *cuts[columns + 1 :]))
    usual = max(2 * _largest(output, whole_box(tile)).size, UNSHARED_ELEMENTS)
    return (half for box in filter(wanted, every) for half in _halved(output, box, usual) if wanted(half))


def largest_part(output: Node, columns: int, most: int) -> Part:
    return _largest(output, next(boxes(output, columns, most)))


def _still_needed(schedule: Schedule, held: Iterable[Part]) -> Counter[Part]:
    """Count how often each part is read by the parts that have yet to be worked out."""
    uses, have = Counter(list(schedule)[-1:]), set(held)
    for part in reversed(schedule):
        if part in uses and part not in have:
            uses.update(source for source, _ in schedule[part])
    return uses


def _taken(estimate: Estimate, part: Part, box: Box) -> Estimate:
    return estimate if box == part.box else estimate.moved(partial(cropped, box=box, within=part.box))


def estimates(output: Node, tiles: Iterable[Box], read: Read) -> Iterator[tuple[Box, Estimate]]:
    """Yield each tile's estimate. A part is held until its last use, and for the next tile if that needs it too."""
    held: dict[Part, Estimate] = {}
    for (box, schedule), (_, following) in pairwise(
        chain(((box, _schedule(output, box)) for box in tiles), [((), Schedule())])
    ):
        uses, kept = _still_needed(schedule, held), _still_needed(following, schedule)
        for part, sources in schedule.items():
            if part in uses and part not in held:
                held[part] = read(*part, [_taken(held[source], source, needed) for source, needed in sources])
                for source, _ in sources:
                    uses[source] -= 1
                    if not uses[source] and source not in kept:
                        del held[source]
                        del uses[source]
        yield box, _taken(held[part], part, box)
        held = {part: estimate for part, estimate in held.items() if part in kept}
