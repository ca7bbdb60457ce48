"""A step that has a reference of its own, such as a convolution, a quantised layer or an operator of a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.formulas.graph import Node
from graph_validate.reference.formulas.estimate import Accuracy, Estimate, Terms, distance
from graph_validate.reference.formulas.needs import Box, whole_box
from graph_validate.reference.formulas.sampling import DEVIATIONS, SAMPLES, noise_by_channel

REGROUPING_UNITS = 4  # a fused kernel may fold constants and change the order, so no value in it is what ours is


class Outcome(NamedTuple):
    value: Array  # exact
    bound: Array
    terms: "Array | int" = 1  # the number of non-zero terms in each value


class Band(NamedTuple):
    """A part of an image, and the step that gives just that from a part of its first input."""

    output: Box
    input: Box
    own: "Callable[[], Opaque]"


class Opaque(NamedTuple):
    """The reference of an opaque step, and what is known of that step. The defaults are the safe ones."""

    outcome: Callable[..., Outcome]  # takes the inputs' values
    likely: Callable[[Outcome], Array] = lambda outcome: outcome.bound / 2  # the deviation of its errors
    exact: bool = False  # it rounds nothing
    monotonic: bool = False  # each output only rises, or only falls, with each input
    terms: int = 1  # the number of terms in each output
    ends: tuple[float, float] = -np.inf, np.inf  # of the result
    channel_axis: int | None = None
    with_f32_sums: "Opaque | None" = None  # the narrower reference, if this one's limits allow sums in f16
    band: Callable[[Box], Band] | None = None  # returns the smallest band that holds a box of the result
    # The outcomes for a stack of first inputs, where that is far cheaper than one by one.
    outcomes: Callable[..., Sequence[Outcome]] | None = None


def _corners(inputs: Sequence[Estimate]) -> Iterator[list[Array]]:
    """Yield the inputs' values at the corners of their bounds.

    A step with more than two unsure operands only joins or picks them, so they may all move together.
    """
    unsure = [x for x in inputs if x.bound is not None]
    turns = product((-1, 1), repeat=len(unsure)) if len(unsure) <= 2 else ((sign,) * len(unsure) for sign in (-1, 1))
    for signs in turns if unsure else ():
        moves = dict(zip(unsure, signs, strict=True))
        yield [x.value if x.bound is None else x.value + moves[x] * x.bound for x in inputs]


def _reach(own: Opaque, accuracy: Accuracy, centre: Array, outcome: Outcome) -> Array:
    """Return the distance from the centre to the farthest value that this outcome allows."""
    value, bound, _ = outcome
    if own.exact:
        return np.where(np.isnan(bound), np.nan, distance(value, centre))
    if accuracy.rounding:
        regrouping = np.nan_to_num(REGROUPING_UNITS * accuracy.rounding * np.abs(value), posinf=0)
        return np.asarray(distance(value, centre) + bound + regrouping)
    reach = np.maximum(np.floor(value + bound) - centre, centre - np.ceil(value - bound)).clip(0)
    return np.asarray(np.nan_to_num(reach, nan=own.ends[1] - own.ends[0]))


def _sample(node: Node, own: Opaque, outcome: Outcome, rng: np.random.Generator, turn: int) -> Array:
    value, bound, _ = outcome
    if own.exact:
        return np.where(np.isnan(bound), np.nan, value)
    moved = (value + noise_by_channel(rng, value.shape, own.channel_axis) * own.likely(outcome)).clip(*own.ends)
    if node.type in FLOATS:
        return np.asarray(moved)
    if np.isnan(moved).any():  # a NaN may become any code, and most kernels give each the lowest or the highest
        codes = own.ends[turn % 2] if turn < SAMPLES // 2 else rng.uniform(*own.ends, moved.shape)
        moved = np.where(np.isnan(moved), codes, moved)
    return np.asarray(moved)


def _as_codes(node: Node, own: Opaque, first: Outcome, samples: Array) -> Array:
    """Round the samples to codes. A float near a tie may be rounded the other way, though so few samples miss that."""
    codes, (value, bound, _) = np.rint(samples), first
    if all(each.type in FLOATS for each in node.inputs):
        reach = np.fmax(DEVIATIONS * np.sqrt(np.square(samples - value).mean(0)), bound - 0.5)
        is_missed = (codes == np.rint(value)).all(0) & (np.abs(value - codes[0]) + reach >= 0.5)
        codes[0] = np.where(is_missed, codes[0] + np.sign(value - codes[0]), codes[0]).clip(*own.ends)
    return np.asarray(codes)


def own_part(node: Node, box: Box) -> Opaque:
    own: Opaque = node.attrs["own"]
    return own.band(box).own() if own.band and box != whole_box(node.shape) else own


def held(node: Node, own: Opaque, value: Array) -> Array:
    """Return the value as the step's type holds it: codes are rounded to whole numbers, and clamped."""
    return value if node.type in FLOATS or own.exact else np.rint(np.nan_to_num(value)).clip(*own.ends)


def through_opaque(
    node: Node, box: Box, inputs: Sequence[Estimate], accuracy: Accuracy, rng: np.random.Generator
) -> Estimate:
    own = own_part(node, box)
    own = own.with_f32_sums if own.with_f32_sums and accuracy.accumulator.max > FLOATS["f16"].max else own
    value, bound, terms = first = own.outcome(*(x.value for x in inputs))
    y = Estimate(held(node, own, value))
    is_sure = all(x.bound is None for x in inputs)
    if is_sure and own.exact and not np.isnan(bound).any():
        return y
    y.bound = _reach(own, accuracy, y.value, first)
    for corner in _corners(inputs) if own.monotonic else ():
        y.bound = np.maximum(y.bound, _reach(own, accuracy, y.value, own.outcome(*corner)))
    if not (is_sure or own.monotonic):  # no corner need be its extreme, so only the samples tell
        y.bound = y.bound + np.inf
    if own.terms > 1 and node.type in FLOATS:
        # The sum of the terms' sizes follows from the bound, which in 16 bits also has a rounding of each input.
        u, narrow = accuracy.accumulator.unit_roundoff, node.inputs[0].type in ("f16", "bf16")
        of_input = FLOATS[node.inputs[0].type].unit_roundoff if narrow else 0
        y.terms = Terms(live := np.maximum(terms, 1), bound / (live * u + of_input) + 0 * y.size, u)
    copies = [np.broadcast_to(_with_unknown(x), (SAMPLES, *x.value.shape)) for x in inputs]
    y.samples = np.empty((SAMPLES, *y.value.shape))
    if is_sure:
        outcomes: Iterable[Outcome] = [first] * SAMPLES
    elif own.outcomes and all(x.bound is None for x in inputs[1:]):
        outcomes = own.outcomes(copies[0], *(x.value for x in inputs[1:]))
    else:
        outcomes = (own.outcome(*(each[turn] for each in copies)) for turn in range(SAMPLES))
    for turn, outcome in enumerate(outcomes):
        y.samples[turn] = _sample(node, own, outcome, rng, turn)
    if node.type not in FLOATS and not own.exact:
        y.samples = _as_codes(node, own, first, y.samples)
    return y


def _with_unknown(x: Estimate) -> Array:
    """Return the samples, with NaN for values that may be anything."""
    unknown = np.isnan(0 if x.bound is None else x.bound) | (False if x.overflowed is None else x.overflowed != x.value)
    return np.where(unknown, np.nan, x.copies) if np.any(unknown) else x.copies
