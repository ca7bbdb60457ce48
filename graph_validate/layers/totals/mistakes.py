"""The mistakes that pools and reductions share."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import CODE_STEPS, as_float32, clamp_limits
from graph_validate.reference.expected import Expected
from graph_validate.verify.lost_terms import terms_dropped
from graph_validate.verify.trial import Mistake, Trial, Variants, mistake


@mistake("maximum-starts-at-zero")
def starts_at_zero(trial: Trial) -> Variants:
    yield (
        "the search for the maximum starts from real zero, or a relu follows it",
        trial.computed_with(start=trial.layer.input.zero),
    )
    if trial.layer.quantised:
        yield "the search for the maximum starts from code 0", trial.computed_with(start=0)


def _line_dropped(shape_of: Callable[[Layer], Shape], trial: Trial) -> Variants:
    shape = shape_of(trial.layer)
    terms = np.arange(math.prod(shape)).reshape(-1, shape[-1])
    for noun, kept in (("row", terms[:-1]), ("column", terms[:, :-1])) if min(terms.shape) > 1 else ():
        yield f"the last {noun} of the terms is left out of each output", trial.computed_with(kept=kept.reshape(-1))


def dropped(shape_of: Callable[[Layer], Shape]) -> tuple[Mistake, ...]:
    """Return the mistakes that lose terms. `shape_of` gives the sizes of the axes that an output's terms lie along."""
    usual = terms_dropped(
        lambda layer: "term",
        lambda layer: math.prod(shape_of(layer)),
        lambda trial, lost: trial.computed_with(kept=np.flatnonzero(~lost)),
    )
    return *usual, usual[0]._replace(variants=partial(_line_dropped, shape_of))


def _overflow(count_of: Callable[[Layer], int], divides: bool, trial: Trial) -> Variants:
    layer, count = trial.layer, count_of(trial.layer)
    step = as_float32(layer.input.scale) / as_float32(layer.output.scale) / (count if divides else 1)

    def finish(dtype: type, raw: int, tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        total = np.rint((tile.unclamped - layer.output.zero) / step).astype(np.int64) + raw
        value = (total.astype(dtype).astype(np.int64) - raw) * step + layer.output.zero
        return tile._replace(value=value.clip(*clamp_limits(layer)), bound=np.maximum(tile.bound, CODE_STEPS))

    for wording, raw in (("codes", count * layer.input.zero), ("codes less their offset", 0)):
        for dtype in (np.int16, np.uint16, np.int32):
            yield (
                f"the sum of the {wording} overflows {dtype.__name__}",
                trial._replace(finish=partial(finish, dtype, raw)),
            )


def sum_overflows(count_of: Callable[[Layer], int], divides: bool) -> Mistake:
    return Mistake("accumulator-overflow", lambda layer: layer.quantised, partial(_overflow, count_of, divides))
