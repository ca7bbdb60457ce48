"""Mistakes in quantised arithmetic."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.reference.expected import Expected
from graph_validate.reference.weighted import clamp_limits, multipliers
from graph_validate.verify.mistakes.table import Variants, mistake, quantised
from graph_validate.verify.trial import Trial

INT16 = CODE_RANGES["qsymm16"]


@mistake("padding-code-zero", lambda params: params.quantised and params.geometry.padded)
def _padding_code(trial: Trial) -> Variants:
    yield "the padding holds code 0, not the input offset", trial._replace(padding=-(trial.params.offset or 0))


_OFFSETS = {"input": "offset", "weights": "weights_offset", "output": "output_offset"}


def _offset_times(trial: Trial, factor: int, verb: str) -> Variants:
    for role, name in _OFFSETS.items():
        shift = (factor - 1) * getattr(trial.params, name)
        changed = trial.with_params(**{name: factor * getattr(trial.params, name)})
        if role == "output" and trial.params.activation != "none":
            yield f"the output offset is {verb}, though not by the clamp", _finished(trial, partial(_shifted, shift))
        yield f"the {role} offset is {verb}", changed
        if role == "input" and trial.params.geometry.padded:
            yield f"the input offset is {verb}, though the padding holds it", changed._replace(padding=-shift)


mistake("offset-ignored", quantised)(partial(_offset_times, factor=0, verb="ignored"))
mistake("offset-negated", quantised)(partial(_offset_times, factor=-1, verb="negated"))


def _finished(trial: Trial, change: Callable[[Array, Array], tuple[Array, Any]]) -> Trial:
    """`change(quotient, actual)` gives the code and its bound. The real clamps follow."""
    low, high = clamp_limits(trial.params)
    offset = trial.params.output_offset or 0

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        value, bound = change(tile.unclamped - offset, actual - offset)
        return tile._replace(value=(value + offset).clip(low, high), bound=np.maximum(bound, high % 1))

    return trial._replace(finish=finish)


def _shifted(step: int, quotient: Array, actual: Array) -> tuple[Array, Any]:
    return quotient + step, 0.75


def _total_through(trial: Trial, change: Callable[[Array], Array]) -> Trial:
    """The sum with its bias goes through `change` before it is rescaled."""
    (low, high), offset = clamp_limits(trial.params), trial.params.output_offset or 0

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        multiplier = multipliers(trial.params)[tile.outputs]
        quotient = change(np.rint((tile.unclamped - offset) / multiplier)) * multiplier
        return tile._replace(value=(quotient + offset).clip(low, high), bound=0.75 + 2.0**-15 * np.abs(quotient))

    return trial._replace(finish=finish)


@mistake("truncation", quantised)
def _truncation(trial: Trial) -> Variants:
    def cut(rule: Callable[[Array], Array], quotient: Array, actual: Array) -> tuple[Array, Any]:
        # A fixed-point kernel sees the quotient with a little noise, or rounded once already.
        noise = 2.0**-20 * np.abs(quotient) + np.minimum(multipliers(trial.params).max(), 0.25) * (quotient % 1 != 0)
        return actual.clip(rule(quotient - noise), rule(quotient + noise)), 0

    for wording, rule in (("truncates toward zero", np.trunc), ("truncates downward (a plain shift)", np.floor)):
        yield f"the requantisation {wording} in place of rounding", _finished(trial, partial(cut, rule))


@mistake("offset-off-by-one", quantised)
def _off_by_one(trial: Trial) -> Variants:
    for step, wording in ((1, "high"), (-1, "low")):
        yield f"every output is one code too {wording}", _finished(trial, partial(_shifted, step))


@mistake("wrap-around", quantised)
def _wrap_around(trial: Trial) -> Variants:
    params = trial.params
    lowest, highest = CODE_RANGES[params.type]
    low, high = clamp_limits(params)

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        value = tile.unclamped.clip(low if low > lowest else -np.inf, high if high < highest else np.inf)
        period = highest - lowest + 1
        bound = 0.75 + 2.0**-20 * np.abs(value)
        return tile._replace(value=value - np.rint((value - actual) / period) * period, bound=bound)

    yield "the output wraps around in place of saturating", trial._replace(finish=finish)


@mistake("multiplier-flushed", quantised)
def _flushed_multiplier(trial: Trial) -> Variants:
    scales = np.where(multipliers(trial.params) < 1e-5, 1e-37, trial.params.weights_scale or 1)
    yield "a multiplier below 1e-5 is taken for zero", trial.with_params(weights_scale=scales)


@mistake("first-scale-only", lambda params: params.per_channel)
def _first_scale(trial: Trial) -> Variants:
    first = np.ravel(trial.params.weights_scale or 1)[0]
    yield "every channel uses the first channel's weights scale", trial.with_params(weights_scale=first)


def _products(patches: Array, weights: Array) -> Iterator[tuple[int, Array]]:
    """For each output channel, its products as [pixel, tap, channel]."""
    group_channels = weights.shape[2]
    per_group = len(weights) * group_channels // patches.shape[2]
    for output, taps in enumerate(weights):
        first = output // per_group * group_channels
        yield output, patches[:, :, first : first + group_channels] * taps


def _summed(trial: Trial, add_up: Callable[[Array], Array], input_shift: int = 0) -> Trial:
    """The products go through `add_up`. With `input_shift` they are those of the raw codes, corrected afterwards."""

    def contract(patches: Array, weights: Array) -> Array:
        totals = np.empty((len(patches), len(weights)), patches.dtype)
        for output, products in _products(patches + input_shift, weights):
            totals[:, output] = add_up(products) - input_shift * weights[output].sum()
        return totals

    return trial._replace(contract=contract)


def _saturated_pairs(order: str, products: Array) -> Array:
    if order != "by tap":
        products = (products.swapaxes(1, 2) if order == "chw" else products).reshape(len(products), 1, -1)
    products = np.pad(products, ((0, 0), (0, 0), (0, products.shape[2] % 2)))
    total: Array = (products[:, :, ::2] + products[:, :, 1::2]).clip(*INT16).sum(axis=(1, 2))
    return total


def _saturated_sum(products: Array) -> Array:
    total = np.zeros(len(products))
    for column in products.reshape(len(products), -1).T:
        total = (total + column).clip(*INT16)
    return total


@mistake("16-bit-saturation", lambda params: quantised(params) and params.type != "qsymm16")
def _saturation(trial: Trial) -> Variants:
    params = trial.params
    unsigned = (params.offset or 0) - CODE_RANGES[params.type][0]
    for codes, shift in (("unsigned input codes", unsigned), ("offset-free values", 0)):
        for order, wording in (("hwc", "HWC order"), ("by tap", "within each tap"), ("chw", "CHW order")):
            variant = _summed(trial, partial(_saturated_pairs, order), shift)
            yield f"pairs of products suffer 16-bit saturation, as with x86's PMADDUBSW ({codes}, {wording})", variant
    whole = _summed(trial, lambda products: products.sum(axis=(1, 2)).clip(*INT16))
    yield "the finished sum suffers 16-bit saturation", whole
    yield "the sum with its bias suffers 16-bit saturation", _total_through(trial, lambda total: total.clip(*INT16))
    if params.geometry.depth * params.geometry.out_channels <= 2**16:
        yield "the running sum suffers 16-bit saturation", _summed(trial, _saturated_sum)


@mistake("accumulator-overflow", quantised)
def _overflow(trial: Trial) -> Variants:
    def wrapped(width: int, values: Array) -> Array:
        return values.astype(np.int64).astype(f"int{width}").astype(np.int64)

    def of_sum(width: int, products: Array) -> Array:
        return wrapped(width, products.sum(axis=(1, 2)))

    for width in (16, 32):
        yield f"the sum overflows a {width}-bit accumulator", _summed(trial, partial(of_sum, width))
        yield f"the sum with its bias overflows {width} bits", _total_through(trial, partial(wrapped, width))
    yield "each product overflows 16 bits", _summed(trial, lambda products: wrapped(16, products).sum(axis=(1, 2)))
