"""Mistakes that any layer with quantised tensors can make."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import CODE_STEPS, FLOAT32_NOISE, clamp_limits
from graph_validate.reference.expected import Expected
from graph_validate.verify.trial import Mistake, Trial, Variants, mistake

NOISE = 2 * FLOAT32_NOISE  # of a quotient. A kernel with one mistake need not be careful elsewhere


def quantised(layer: Layer) -> bool:
    return layer.quantised


def _finished(trial: Trial, change: Callable[[Array, Array, Array], tuple[Array, Any]]) -> Trial:
    """`change(quotient, actual, bound)` gives the code and its bound, as steps from the offset. The clamps follow."""
    (low, high), offset = clamp_limits(trial.layer), trial.layer.output.zero

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        value, bound = change(tile.unclamped - offset, actual - offset, tile.bound)
        # A kernel may put relu6's limit through the same mistake, which moves it by up to one code.
        on_six = (tile.unclamped > high - 0.5) & (trial.layer.activation == "relu6")
        return tile._replace(value=(value + offset).clip(low, high), bound=np.maximum(bound, on_six))

    return trial._replace(finish=finish)


def _shifted(step: int, quotient: Array, actual: Array, bound: Array) -> tuple[Array, Any]:
    return quotient + step, np.maximum(bound, CODE_STEPS)


def _offset_times(trial: Trial, factor: int, verb: str) -> Variants:
    for role, spec in trial.layer.specs.items():
        if role == "output" and trial.layer.activation != "none":
            shifted = _finished(trial, partial(_shifted, (factor - 1) * spec.zero))
            yield f"the output offset is {verb}, though not by the clamp", shifted
        if spec.quant:
            yield f"the {role} offset is {verb}", trial.with_quant(role, offset=factor * spec.zero)
    coded = [role for role, spec in trial.layer.specs.items() if spec.quant]
    for roles in (roles for count in range(2, len(coded) + 1) for roles in combinations(coded, count)):
        changed = trial
        for role in roles:
            changed = changed.with_quant(role, offset=factor * trial.layer.spec(role).zero)
        yield f"the {' and '.join(roles)} offsets are {verb}", changed


offset_ignored = Mistake("offset-ignored", quantised, partial(_offset_times, factor=0, verb="ignored"))
offset_negated = Mistake("offset-negated", quantised, partial(_offset_times, factor=-1, verb="negated"))


def truncation(early_rounding: Callable[[Layer], float]) -> Mistake:
    """`early_rounding` gives the steps by which a fixed-point kernel's quotient may be off before it is cut."""

    def variants(trial: Trial) -> Variants:
        def cut(rule: Callable[[Array], Array], quotient: Array, actual: Array, bound: Array) -> tuple[Array, Any]:
            noise = NOISE * np.abs(quotient) + early_rounding(trial.layer) * (quotient % 1 != 0)
            noise += np.maximum(bound - CODE_STEPS, 0)  # what the layer allows before the rounding
            return actual.clip(rule(quotient - noise), rule(quotient + noise)), 0

        zero = trial.layer.output.zero
        for wording, rule in (
            ("truncates toward zero", np.trunc),
            ("truncates downward (a plain shift)", np.floor),
            ("truncates toward code 0 (a plain cast)", lambda steps: np.trunc(steps + zero) - zero),
        ):
            yield f"the requantisation {wording} in place of rounding", _finished(trial, partial(cut, rule))

    return Mistake("truncation", quantised, variants)


@mistake("offset-off-by-one", quantised)
def off_by_one(trial: Trial) -> Variants:
    for step, wording in ((1, "high"), (-1, "low")):
        yield f"every output is one code too {wording}", _finished(trial, partial(_shifted, step))


@mistake("wrap-around", quantised)
def wrap_around(trial: Trial) -> Variants:
    (lowest, highest), (low, high) = CODE_RANGES[trial.layer.output.type], clamp_limits(trial.layer)

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        value = tile.unclamped.clip(low if low > lowest else -np.inf, high if high < highest else np.inf)
        period, bound = highest - lowest + 1, CODE_STEPS + NOISE * np.abs(value)
        return tile._replace(value=value - np.rint((value - actual) / period) * period, bound=bound)

    yield "the output wraps around in place of saturating", trial._replace(finish=finish)


SMALL_EARLY_ROUNDING = 2.0**-6  # for a kernel that keeps a few bits below the output's step until the end
CODE_MISTAKES = (
    offset_ignored,
    offset_negated,
    truncation(lambda layer: SMALL_EARLY_ROUNDING),
    off_by_one,
    wrap_around,
)
