"""A sum or a maximum of more terms than fit in memory at once, such as the mean of a loss, taken in runs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import product

import numpy as np

from graph_validate.core.dtypes import FLOATS
from graph_validate.formulas.graph import Node
from graph_validate.reference.expected import TILE_ELEMENTS
from graph_validate.reference.formulas.estimate import Estimate, Terms, added
from graph_validate.reference.formulas.needs import Box, needs
from graph_validate.reference.formulas.tiles import Read, estimates, fitting


def _runs(node: Node, box: Box) -> list[list[Box]]:
    """Return, for each input, its part in each run."""
    needed = needs(node, box)[1]
    if node.primitive == "matmul":
        (a, b), step = needed, max(TILE_ELEMENTS // max(len(box[-2]), len(box[-1])), 1)
        cuts = [a[-1][start : start + step] for start in a[-1][::step]]
        return [[(*a[:-1], cut) for cut in cuts], [(*b[:-2], cut, b[-1]) for cut in cuts]]
    tile = list(map(len, needed[0]))
    for axis in node.attrs["axes"]:
        tile[axis] = fitting(node.inputs[0], tile, axis, TILE_ELEMENTS)
        if tile[axis] > 1:
            break
    parts = zip(needed[0], tile, strict=True)
    return [list(product(*([part[at : at + step] for at in range(0, len(part), step)] for part, step in parts)))]


def _together(rounding: float, a: Estimate, b: Estimate) -> Estimate:
    """Add two runs of a sum. Terms that are all below one rounding of the total count as a part of one."""
    total = a.span + b.span
    number = sum(np.fmin(x.terms.number, x.span / (rounding / 2 * total)) for x in (a, b) if x.terms)
    y = Estimate(a.value + b.value, added(a.bound, b.bound), a.whole and b.whole, Terms(number, total, rounding))
    if a.samples is not None or b.samples is not None:
        y.samples = a.copies + b.copies
    if a.overflowed is not None or b.overflowed is not None:
        y.overflowed = np.add(*(each.value if each.overflowed is None else each.overflowed for each in (a, b)))
    return y


def in_runs(node: Node, box: Box, read: Read, by_rule: Read, rounding: float) -> Estimate:
    """`read` works out any step, and `by_rule` one from the inputs given. `rounding` is that of an addition."""
    is_max = node.primitive == "reduce-max"
    wide = "f32" if node.type in FLOATS and not is_max else node.type
    run = replace(node, primitive=node.primitive.replace("mean", "sum"), type=wide)
    streams = (estimates(each, boxes, read) for each, boxes in zip(node.inputs, _runs(node, box), strict=True))
    totals: Iterator[Estimate] = (by_rule(run, box, [x for _, x in parts]) for parts in zip(*streams, strict=True))
    if is_max:
        larger = replace(node, primitive="maximum")
        return reduce(lambda a, b: replace(by_rule(larger, box, (a, b)), floor=None), totals)
    last = replace(node, primitive=node.primitive.replace("matmul", "sum"), attrs={"axes": ()})
    return by_rule(last, box, [reduce(partial(_together, rounding), totals)])
