"""Mistakes in the sums of quantised products."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.tensors import Layer
from graph_validate.layers.window import is_padded
from graph_validate.reference.bounds import CODE_STEPS, clamp_limits
from graph_validate.reference.expected import Expected
from graph_validate.reference.weighted.expected import SHORT_MULTIPLIER
from graph_validate.reference.weighted.sums import multipliers, sums
from graph_validate.verify.code_mistakes import (
    off_by_one,
    offset_ignored,
    offset_negated,
    quantised,
    truncation,
    wrap_around,
)
from graph_validate.verify.trial import Mistake, Trial, Variants, mistake

INT16 = CODE_RANGES["qsymm16"]
FLUSHED_BELOW = 1e-5  # Arm Compute Library takes a multiplier this near to zero for zero
VANISHING_SCALE = 1e-37  # stands for zero, which is no scale
MOST_STEPPED_WEIGHTS = 2**16  # a running sum takes one numpy call for each weight


def _quantised_and_padded(layer: Layer) -> bool:
    return layer.quantised and is_padded(layer)


@mistake("padding-code-zero", _quantised_and_padded)
def padding_code(trial: Trial) -> Variants:
    yield "the padding holds code 0, not the input offset", trial.computed_with(padding=-trial.layer.input.zero)


def _only_padding_right(factor: int, verb: str, trial: Trial) -> Variants:
    offset = trial.layer.input.zero
    changed = trial.with_quant("input", offset=factor * offset).computed_with(padding=(1 - factor) * offset)
    yield f"the input offset is {verb}, though the padding holds it", changed


def _total_through(trial: Trial, change: Callable[[Array], Array]) -> Trial:
    """Return a trial in which the sum with its bias goes through `change` before it is rescaled."""
    (low, high), offset = clamp_limits(trial.layer), trial.layer.output.zero

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        multiplier = multipliers(trial.layer)[tile.columns]
        quotient = change(np.rint((tile.unclamped - offset) / multiplier)) * multiplier
        bound = CODE_STEPS + SHORT_MULTIPLIER * np.abs(quotient)
        return tile._replace(value=(quotient + offset).clip(low, high), bound=bound)

    return trial._replace(finish=finish)


def _early_rounding(layer: Layer) -> float:
    """Return the extra error of a fixed-point kernel, in output steps.

    It rounds the product with the mantissa before it shifts, by up to one unit of the sum.
    """
    return min(float(multipliers(layer).max()), CODE_STEPS - 0.5)


@mistake("multiplier-flushed", quantised)
def _flushed_multiplier(trial: Trial) -> Variants:
    scales = np.where(multipliers(trial.layer) < FLUSHED_BELOW, VANISHING_SCALE, trial.layer.inputs["weights"].scale)
    yield "a multiplier below 1e-5 is taken for zero", trial.with_quant("weights", scale=scales)


@mistake("first-scale-only", lambda layer: layer.inputs["weights"].per_channel)
def _first_scale(trial: Trial) -> Variants:
    first = np.ravel(trial.layer.inputs["weights"].scale)[0]
    yield "every channel uses the first channel's weights scale", trial.with_quant("weights", scale=first)


def _products(patches: Array, weights: Array) -> Iterator[tuple[int, Array]]:
    """Yield each output channel with its products, as [pixel, tap, channel]."""
    group_channels = weights.shape[2]
    per_group = len(weights) * group_channels // patches.shape[2]
    for output, taps in enumerate(weights):
        first = output // per_group * group_channels
        yield output, patches[:, :, first : first + group_channels] * taps


def _summed(trial: Trial, add_up: Callable[[Array], Array], input_shift: int = 0, weights_shift: int = 0) -> Trial:
    """Return a trial in which `add_up` sums the products. With a shift it sums those of raw codes, corrected later."""

    def contract(patches: Array, weights: Array) -> Array:
        totals = sums(patches, weights)
        for output, products in _products(patches + input_shift, weights + weights_shift):
            totals[:, output] = add_up(products) - (products.sum(axis=(1, 2)) - totals[:, output])
        return totals

    return trial.computed_with(contract=contract)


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


@mistake("16-bit-saturation", lambda layer: layer.quantised and layer.type != "qsymm16")
def _saturation(trial: Trial) -> Variants:
    unsigned = trial.layer.input.zero - CODE_RANGES[trial.layer.type][0]
    second = list(trial.layer.inputs.values())[1]
    shifts = {"unsigned input codes": (unsigned, 0), "offset-free values": (0, 0)}
    if second.type == "qasymm8_signed":  # also at offset 0, since other runs of the case have other offsets
        shifts["the codes of both operands"] = unsigned, second.zero
    for codes, shift in shifts.items():
        for order, wording in (("hwc", "HWC order"), ("by tap", "within each tap"), ("chw", "CHW order")):
            variant = _summed(trial, partial(_saturated_pairs, order), *shift)
            yield f"pairs of products suffer 16-bit saturation, as with x86's PMADDUBSW ({codes}, {wording})", variant
    whole = _summed(trial, lambda products: products.sum(axis=(1, 2)).clip(*INT16))
    yield "the finished sum suffers 16-bit saturation", whole
    yield "the sum with its bias suffers 16-bit saturation", _total_through(trial, lambda total: total.clip(*INT16))
    if list(trial.tensors.values())[1].size <= MOST_STEPPED_WEIGHTS:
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


ROUNDING_MISTAKES = truncation(_early_rounding), off_by_one, wrap_around
SUM_MISTAKES = _saturation, _overflow
CODE_MISTAKES = (
    offset_ignored,
    Mistake("offset-ignored", _quantised_and_padded, partial(_only_padding_right, 0, "ignored")),
    offset_negated,
    Mistake("offset-negated", _quantised_and_padded, partial(_only_padding_right, -1, "negated")),
    *ROUNDING_MISTAKES,
    *(_flushed_multiplier, _first_scale),
    *SUM_MISTAKES,
)
