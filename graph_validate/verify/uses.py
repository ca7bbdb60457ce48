"""How a formula uses each of its operands, which decides the data that they get."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Shape
from graph_validate.core.tensors import Layer
from graph_validate.formulas.graph import MOVES, SUMS, Node, followed_axes, ordered
from graph_validate.verify.turns import Stretches, stretches

COMB_TERMS, MOST_COMBS = 16, 8  # so few terms are live at once, unless more runs are needed to reach all
TURN_TERMS = {"f32": 256, "f16": 16, "bf16": 8}  # so many can be live while the loss of one still breaks the limits
STEP_VALUES = 2**11  # so many values take as long as starting one step does
SMALL_CONSTANT, MOST_GUARDS = 0.01, 4  # such as an epsilon or the floor of a divisor, which only tiny values meet
SUMMING = *SUMS, "reduce-max", "opaque"


class Use(NamedTuple):
    """How a formula uses an operand, as far as its data must know."""

    shape: Shape
    summed: tuple[int, ...]  # the axes along which it goes into sums or maxima. A line runs along them all
    size: float  # of its usual values, which keep the products that it goes into near 1
    multiplied: bool  # it is a factor of a product of matrices
    domain: tuple[float | None, float | None]
    guards: tuple[int, ...] = ()  # as powers of two, the sizes at which the formula's small constants come into play
    is_logit: bool = False  # it goes into a softmax, at most scaled and shifted
    work: int = 0  # of one run of the formula, as the values of a plain layer that take as long
    mixed: tuple[int, ...] = ()  # the axes along which it is summed, or taken apart

    @property
    def matrix_shape(self) -> tuple[int, int]:
        length = math.prod(self.shape[axis] for axis in self.summed)
        return math.prod(self.shape) // length, length

    @property
    def combs(self) -> int:
        """The spacing of a comb: one term in so many is live."""
        lines, length = self.matrix_shape
        return min(math.ceil(length / COMB_TERMS), lines * MOST_COMBS) if length > COMB_TERMS else min(length, 2)

    def stretches(self, layer: Layer) -> Stretches:
        return stretches(*self.matrix_shape, TURN_TERMS[layer.type], self.work)

    def from_matrix(self, matrix: Array) -> Array:
        order = (*(axis for axis in range(len(self.shape)) if axis not in self.summed), *self.summed)
        return matrix.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order))


def _axes_into(primitives: Collection[str], steps: Sequence[Node]) -> set[tuple[Node, int]]:
    """Return each operand and axis that, followed through the steps, one of these primitives works along."""
    sources: dict[Node, list[set[tuple[Node, int]]]] = {}
    summed: set[tuple[Node, int]] = set()
    for node in steps:
        own = sources[node] = [{(node, axis)} if node.primitive == "operand" else set() for axis in range(node.rank)]
        for each, axes in zip(node.inputs, followed_axes(node), strict=True):
            for at, (found, axis) in enumerate(zip(sources[each], axes, strict=True)):
                if axis is None and node.primitive == "opaque" and not at and node.rank:  # the batch, or the filters
                    axis = 0
                if axis is None and node.primitive in primitives:
                    summed |= found
                elif each.shape[at] > 1:
                    unmatched = (other for other in range(node.rank) if other not in axes and node.shape[other] > 1)
                    for other in [axis] if axis is not None else unmatched:
                        own[other] |= found
    return summed


def _logits(steps: Sequence[Node]) -> list[Node]:
    def terms(node: Node) -> Sequence[Node]:
        is_scaled = node.primitive in ("mul", "div") and any(each.size == 1 for each in node.inputs)
        return node.inputs if is_scaled or node.primitive in ("add", "where", "convert", *MOVES) else ()

    has_exp = any(node.primitive == "exp" for node in steps)
    maxima = (node.inputs[0] for node in steps if node.primitive == "reduce-max" and has_exp)
    return [node for node in ordered(maxima, terms) if node.size > 1]


@lru_cache(maxsize=4)
def uses_in(outputs: tuple[Node, ...]) -> dict[str, Use]:
    steps, depths, factors = ordered(outputs), dict[Node, int](), set[Node]()
    for node in steps:
        terms = node.terms if node.primitive in ("matmul", "opaque") else 0
        if own := [
            each.before_moves for each in node.inputs[:2] if each.before_moves.primitive == "operand" and terms > 1
        ]:
            depths[own[-1]] = max(depths.get(own[-1], 1), terms)
            factors.update(own)
    summed, logits = _axes_into(SUMMING, steps), _logits(steps)
    mixed = _axes_into((*SUMMING, "slice", "gather"), steps)
    work = sum(STEP_VALUES + 2 * node.size for node in steps)
    scalars = (abs(node.attrs["value"].item()) for node in steps if node.primitive == "constant" and node.size == 1)
    small = sorted(each for each in scalars if FLOATS["f32"].tiny < each < SMALL_CONSTANT)
    guards = tuple(dict.fromkeys(round(math.log2(each) / root) for each in small for root in (1, 2)))[:MOST_GUARDS]
    return {
        node.attrs["name"]: Use(
            node.shape,
            tuple(axis for axis in range(node.rank) if (node, axis) in summed),
            depths.get(node, 1) ** -0.5,
            node in factors,
            node.attrs["domain"],
            guards,
            node in logits,
            work,
            tuple(axis for axis in range(node.rank) if (node, axis) in mixed),
        )
        for node in steps
        if node.primitive == "operand"
    }
