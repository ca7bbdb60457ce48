"""Fit a constant or a factor to the errors. A fit is named only if it holds for every value, with many to spare."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOATS, Array
from graph_validate.core.results import Finding
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import CODE_STEPS, clamp_limits
from graph_validate.verify.trial import Trial, evidence

MOST_VALUES = 2**20  # values of one run that are fitted
LEAST_SPARE = 8  # wrong values beyond the one that each constant takes. So many do not agree by chance
LEAST_SPREAD = 4  # of a channel's expected values, in limits. With less, a constant and a factor fit alike
ROUNDINGS = 4  # of the output's type, for the faulty step and for what follows it
MOST_LISTED = 6
HALF_STEP_SCATTER = 0.15
LEAST_SCALED_STEPS = 1.5
ONE_ROUNDING = 0.55  # in steps, with a little to spare


class Values(NamedTuple):
    """Some rows of a run, as real values or as steps from the output offset."""

    expected: Array
    actual: Array
    bound: Array
    limits: tuple[float, float]  # of the clamp that follows the faulty step
    in_steps: bool = False


class Fit(NamedTuple):
    constants: dict[int, float]  # by channel, for those that are off
    spare: int
    least: Array  # the constants that would fit, for each channel
    most: Array


def _values(trial: Trial, rows: Array, before_activation: bool) -> Values:
    layer, zero = trial.layer, trial.layer.output.zero
    expected, bound = np.zeros((2, len(rows), trial.output.shape[1]))
    for tile in trial.reference(layer, trial.tensors, trial.standard, rows):
        at = np.searchsorted(rows, np.arange(len(trial.output))[tile.rows]), tile.columns
        value = tile.unclamped if before_activation and tile.unclamped is not None else tile.value
        expected[at], bound[at] = (
            value if tile.undefined is None else np.where(tile.undefined, np.nan, value),
            tile.bound,
        )
    actual = trial.output[rows].astype(np.float64)
    low, high = clamp_limits(layer) if before_activation else CODE_RANGES.get(layer.output.type, (-np.inf, np.inf))
    if layer.quantised:
        limits = low - zero, high // 1 - zero
        return Values(expected - zero, actual - zero, np.maximum(bound, CODE_STEPS), limits, in_steps=True)
    bound = np.where((expected <= low) | (expected >= high), bound.max(), bound)  # a clamp has used up the bound
    bound += ROUNDINGS * FLOATS[layer.output.type].unit_roundoff * (np.abs(actual) + np.abs(expected))
    return Values(expected, actual, bound, (low, high))


def _fit(layer: Layer, values: Values, base: "Array | None", by_channel: bool) -> Fit | None:
    """Fit k in actual = base + k * (expected - base); or with no `base`, in actual = expected + k."""
    shape = values.expected.shape if by_channel else (-1, 1)
    expected, actual, bound = (array.reshape(shape) for array in values[:3])
    start, neutral = (expected, 0) if base is None else (base.reshape(shape), 1)
    slope, known = np.ones(expected.shape) if base is None else expected - start, np.isfinite(expected - start)
    if not np.isfinite(actual[known]).all():
        return None
    free = known & (actual > values.limits[0]) & (actual < values.limits[1])
    likeliest = np.nan_to_num((slope * (actual - start)).sum(axis=0, where=free) / (slope**2).sum(axis=0, where=free))
    bound = bound if base is None else bound * np.maximum(np.abs(likeliest), 1)  # a factor scales the rounding too
    # Each value allows a range of k. A value on a clamp bounds it on one side only.
    below = np.where(actual > values.limits[0], actual - bound, -np.inf) - start
    above = np.where(actual < values.limits[1], actual + bound, np.inf) - start
    if (known & (slope == 0) & ((below > 0) | (above < 0))).any():
        return None
    ends, counts = np.sort([below / slope, above / slope], axis=0), known & (slope != 0)
    least, most = ends[0].max(axis=0, where=counts, initial=-np.inf), ends[1].min(axis=0, where=counts, initial=np.inf)
    if (least > most).any():
        return None
    off = (least > neutral) | (most < neutral)
    spread = expected.max(axis=0, where=free, initial=-np.inf) - expected.min(axis=0, where=free, initial=np.inf)
    telling = off & (spread > LEAST_SPREAD * bound.min(axis=0, where=free, initial=np.inf))
    telling &= base is None or (least > 0) | (most < 0)  # a factor of 0 explains nothing
    if base is None and values.in_steps:  # rounding that is wrong only in places would fit a small constant too
        telling &= (np.abs(likeliest) >= CODE_STEPS) | (most - least >= 2 * (CODE_STEPS - ONE_ROUNDING))
    if base is not None and values.in_steps:  # and so would a factor near 1
        telling &= np.abs(actual - expected).max(axis=0, where=free, initial=0) >= LEAST_SCALED_STEPS
    wrong, found = free & (np.abs(actual - expected) > bound), np.where(off, likeliest.clip(least, most), neutral)
    if not values.in_steps:
        errors = np.abs(actual - start - found * slope), np.abs(actual - expected)
        if (weighed := evidence(layer, expected, *errors, wrong, free)).refutes or not weighed.convinces:
            return None
    constants = {int(at): float(found[at]) for at in np.flatnonzero(off)}
    return Fit(constants, int(np.maximum(wrong.sum(axis=0) - 1, 0)[telling].sum()), least, most)


class Model(NamedTuple):
    code: str
    wording: str
    by_channel: bool
    scaled: str | None  # the role whose share of the output has the factor


def _models(trial: Trial) -> Iterator[Model]:
    layer, axis = trial.layer, trial.layer.output.axes[trial.layer.output.column_axis]
    channel = "channel" if axis == "c" else f"index of axis {axis}"
    causes = "a wrong bias or offset" if layer.quantised else "a wrong bias"
    yield Model("scale-wrong", "The output is the right one times a constant", False, "output")
    yield Model("bias-wrong", f"The error is one constant, as from {causes}", False, None)
    yield Model("bias-wrong", f"The error is one constant in each {channel}, as from {causes}", True, None)
    yield Model("scale-wrong", f"Each wrong {channel} is the right one times a constant", True, "output")
    for role in [role for role in layer.inputs if role != "bias"] if len(layer.inputs) > 1 else ():
        share = f"What the {role} adds to the output is the right value times a constant"
        yield Model("scale-wrong", share, False, role)
        yield Model("scale-wrong", f"{share}, in each wrong {channel}", True, role)


def _base(trial: Trial, rows: Array, values: Values, role: str | None) -> "Array | None":
    if role in (None, "output"):
        return None if role is None else np.zeros(values.expected.shape)
    return _values(trial.with_tensors(**{role: trial.layer.inputs[role].zeros()}), rows, True).expected


def _written(constant: float, digits: int) -> str:
    """Format a constant. A factor of 1 would explain nothing, so one that is close to 1 gets more digits."""
    text = f"{constant:.{digits}g}"
    return f"{constant:.9g}" if text == "1" else text


def _listing(model: Model, axis: str, constants: dict[int, float]) -> str:
    if not model.by_channel:
        return _written(constants[0], 6)
    listed = [f"{_written(value, 4)} at {axis}={at}" for at, value in constants.items()]
    return ", ".join(listed[:MOST_LISTED]) + (", ..." if len(listed) > MOST_LISTED else "")


def _all_half_a_step(fits: Sequence[Fit]) -> bool:
    """Whether every constant is half a step. That is the same as truncating, which is by far the likelier mistake."""
    return all(abs(abs(constant) - 0.5) < HALF_STEP_SCATTER for fit in fits for constant in fit.constants.values())


def _is_steady(model: Model, fits: Sequence[Fit]) -> bool:
    """Whether each factor is the same in every run, or else is a channel's that is off in every run.

    On special data, many other faults look like a factor.
    """
    is_shared = np.max([fit.least for fit in fits], axis=0) <= np.min([fit.most for fit in fits], axis=0)
    return all(model.by_channel and all(at in fit.constants for fit in fits) for at in np.flatnonzero(~is_shared))


def fitted(trials: Sequence[tuple[Trial, Array]]) -> Finding | None:
    """Return the finding of the first model that fits the errors, if any does.

    Each trial comes with the rows to look at. Each run gets constants of its own, as it has its own bias and scales.
    """
    layer = trials[0][0].layer
    trials = [(trial, rows[:: len(rows) * trial.output.shape[1] // MOST_VALUES + 1]) for trial, rows in trials]
    for before_activation in (True, False) if layer.activation != "none" else (True,):
        runs = [(trial, rows, _values(trial, rows, before_activation)) for trial, rows in trials]
        for model in _models(trials[0][0]):
            fits = []
            for trial, rows, values in runs:
                fit = _fit(trial.layer, values, _base(trial, rows, values, model.scaled), model.by_channel)
                if fit is None:
                    break
                fits.append(fit)
            is_found = len(fits) == len(runs) and sum(fit.spare for fit in fits) >= LEAST_SPARE
            has_scales = any(spec.quant for spec in layer.specs.values())  # which differ from run to run
            if is_found and (has_scales or model.scaled is None or _is_steady(model, fits)):
                constants = next(fit.constants for fit in fits if fit.constants)
                if layer.quantised and model.scaled is None and _all_half_a_step(fits):
                    model = model._replace(code="truncation", wording="The error is half a step, as from truncating")
                listing = _listing(model, layer.output.axes[layer.output.column_axis], constants)
                if len(runs) > 1:
                    listing += " in the first run that fails"
                return Finding(model.code, f"{model.wording}: {listing}.")
    return None
