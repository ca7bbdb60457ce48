"""The sum, the mean or the largest of some terms, which lie along axis 1. docs/limits.md explains the bounds."""

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import (
    as_float32,
    clamp_limits,
    clamped,
    file_slack,
    finished,
    operand_slack,
    running_mean_error,
)
from graph_validate.reference.expected import Expected, Rows, Standard
from graph_validate.reference.weighted.expected import FLOAT32_SUM_NOISE

DIVIDING_ROUNDINGS = 2  # a reciprocal, and the product with it
# A share of the smallest term, for the exact pass. Dividing each term first is not exact, but stays far below this.
BELOW_ONE_TERM = 0.4


def _float_bound(layer: Layer, standard: Standard, sizes: Array, value: Array, divisor: "Array | int | None") -> Array:
    accumulator, total = FLOATS[standard.accumulator], sizes.sum(axis=1) / (1 if divisor is None else divisor)
    bound: Array = (np.count_nonzero(sizes, axis=1) + 1) * (accumulator.unit_roundoff * total + accumulator.tiny)
    if standard.exact:
        least = 0 if divisor is None else BELOW_ONE_TERM * sizes.min(where=sizes > 0, initial=np.inf) / divisor
        bound = np.minimum(bound, least)
    if divisor is not None:
        bound += DIVIDING_ROUNDINGS * FLOATS[standard.arithmetic].unit_roundoff * np.abs(value)
        bound += running_mean_error(sizes.shape[1]) * total
    if standard.rounding or sizes.min(where=sizes > 0, initial=np.inf) < FLOATS[layer.type].tiny:
        bound += operand_slack(layer, standard, "input", sizes).sum(axis=1) / (1 if divisor is None else divisor)
    return bound


def summed(
    layer: Layer, standard: Standard, place: tuple[Rows, slice], terms: Array, divisor: "Array | int | None"
) -> Expected:
    """`terms` are float64, less their offset. With no `divisor` it is a plain sum."""
    sizes, total = np.abs(terms), terms.sum(axis=1)
    value = total if divisor is None else total / divisor
    if layer.quantised:  # a kernel may dequantise, and sum in float32
        scale = as_float32(layer.input.scale)
        noise = FLOAT32_SUM_NOISE * sizes.sum(axis=1) / (1 if divisor is None else divisor)
        return finished(layer, standard, Expected(*place, value * scale, noise * scale))
    one_sign = (sizes.sum(axis=1) + np.abs(total)) / 2
    overflows = np.isfinite(one_sign) & (one_sign > FLOATS[standard.accumulator].max)
    bound = _float_bound(layer, standard, sizes, value, divisor)
    tile = Expected(*place, value, bound, may_overflow=overflows if overflows.any() else None)
    return finished(layer, standard, tile._replace(terms=np.count_nonzero(sizes, axis=1)))


def largest(layer: Layer, standard: Standard, place: tuple[Rows, slice], terms: Array, start: float) -> Expected:
    """`terms` are as stored, in float32, which holds every value of every type."""
    spec, output, value = layer.input, layer.output, terms.max(axis=1, initial=start).astype(np.float64)
    if not layer.quantised:
        size = np.nan_to_num(np.abs(value), posinf=0)
        bound = operand_slack(layer, standard, "input", size) + file_slack(standard, "output", size)
        # Processors differ on whether NaN wins, and many kernels start from the lowest finite value.
        return clamped(Expected(*place, value, bound, undefined=~(value > -np.inf)), clamp_limits(layer))
    if as_float32(spec.scale) == as_float32(output.scale):
        return clamped(Expected(*place, value - spec.zero + output.zero, np.zeros(value.shape)), clamp_limits(layer))
    real = (value - spec.zero) * as_float32(spec.scale)
    return finished(layer, standard, Expected(*place, real, np.zeros(value.shape)))
