"""Layer, RMS and batch normalisation. docs/limits.md explains the bounds."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import as_float32, finished, operand_slack, ulps_unit
from graph_validate.reference.expected import TILE_ELEMENTS, Expected, Standard, matrix_runs, plain_tiles, sampled

HALF_UNIT_PER_TERM = 0.5  # the root halves the relative error of a sum
MOST_FLUSHED = 0.05  # of a variance. A kernel that flushes more of it away is of no use on such data
MOST_CANCELLED = 0.25  # of a variance that is computed in one pass. Past that, the error is no longer linear


class Formula(NamedTuple):
    """The steps at which the diagnosis goes wrong on purpose."""

    centred: bool
    summed: slice = slice(None)
    variance_lacks: int = 0  # of the count that it is divided by
    deviation: Callable[[Array, Array], Array] = lambda variance, epsilon: np.sqrt(variance + epsilon)


def row_length(layer: Layer) -> int:
    return math.prod(layer.input.shape[layer.attrs["axis"] :])


def _mean(values: Array) -> Array:
    mean: Array = values.mean(axis=1, keepdims=True)
    return mean


def _underflow(standard: Standard, deviation: Array) -> Array:
    """The share of the variance that subnormal squares, and a subnormal epsilon, may lose."""
    form = FLOATS[standard.arithmetic]
    flushed = 2 * form.tiny / deviation**2
    return np.asarray(np.minimum(flushed, MOST_FLUSHED) + flushed * form.unit_roundoff)


def _bound(
    layer: Layer, standard: Standard, x: Array, mean: Array, deviation: Array, centred: bool
) -> tuple[Array, Array]:
    """For weights of 1 and no bias; and the rows of which a sound kernel may lose everything."""
    accumulator, sizes = FLOATS[standard.accumulator], np.abs(x)
    squares, normal = _mean(x * x), np.abs(x - mean) / deviation
    # Around a mean that is not zero, every term of the variance counts.
    terms = np.where(mean != 0, x.shape[1], np.count_nonzero(x, axis=1, keepdims=True))
    unit = ulps_unit(layer, standard) + HALF_UNIT_PER_TERM * terms * accumulator.unit_roundoff
    flushed = _underflow(standard, deviation)
    moved = operand_slack(layer, standard, "input", sizes)
    bound = normal * (unit * (1 + squares / deviation**2) + flushed + np.sqrt(_mean(moved**2)) / deviation)
    bound += (moved + FLOATS[standard.arithmetic].tiny) / deviation
    if centred:
        bound += (unit * (sizes + _mean(sizes)) + _mean(moved)) / deviation
    # On data that the user chose, a variance that is lost to cancellation is a wrong result like any other.
    cancelled = flushed + (not standard.users_data) * 2 * unit * mean**2 / deviation**2
    return bound, ~(cancelled < MOST_CANCELLED) | ~(squares * x.shape[1] < accumulator.max)


def _operand(layer: Layer, standard: Standard, tensors: Tensors, role: str) -> tuple[Array, Array]:
    """Its values, and how far a kernel's may lie from them."""
    values = tensors[role].reshape(-1).astype(np.float64) if role in tensors else np.zeros(1)
    return values, operand_slack(layer, standard, role, np.abs(values))


def norm(
    layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None", formula: Formula | None = None
) -> Iterator[Expected]:
    formula, length = formula or Formula(centred=layer.operator == "layer-norm"), row_length(layer)
    matrix, width = tensors["input"].reshape(-1, length), layer.output.shape[-1]
    (w, w_slack), (b, b_slack) = (_operand(layer, standard, tensors, role) for role in ("weights", "bias"))
    height = length // width
    for rows, _, place in matrix_runs(len(matrix), height, max(TILE_ELEMENTS // length, 1) * height, sample):
        x = matrix[rows].astype(np.float64)
        mean = x[:, formula.summed].sum(axis=1, keepdims=True) / length * formula.centred
        squares = np.square(x - mean)[:, formula.summed].sum(axis=1, keepdims=True)
        deviation = formula.deviation(
            squares / max(length - formula.variance_lacks, 1), as_float32(layer.attrs["epsilon"])
        )
        normal = (x - mean) / deviation
        bound, undefined = _bound(layer, standard, x, mean, deviation, formula.centred)
        bound = bound * np.abs(w) + np.abs(normal) * w_slack + ulps_unit(layer, standard) * np.abs(b) + b_slack
        # A kernel may multiply by the weights before it divides, and flush that product.
        bound += FLOATS[standard.arithmetic].tiny / deviation
        value, bound = (part.reshape(-1, width) for part in (normal * w + b, bound))
        tile = Expected(place, slice(0, width), value, bound, undefined=undefined.repeat(height, axis=0))
        yield sampled(finished(layer, standard, tile), sample)


def batch_norm(
    layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None", formula: Formula | None = None
) -> Iterator[Expected]:
    formula, unit, tiny = formula or Formula(centred=True), ulps_unit(layer, standard), FLOATS[standard.arithmetic].tiny
    matrix, count = layer.input.as_matrix(tensors["input"]), layer.input.matrix_shape[1]
    operands = [_operand(layer, standard, tensors, role) for role in ("weights", "bias", "mean", "variance")]
    for rows, columns in plain_tiles(layer.output, sample):
        (w, w_slack), (b, b_slack), (mean, mean_slack), (variance, variance_slack) = (
            [np.broadcast_to(part, count)[columns] for part in operand] for operand in operands
        )
        x, deviation = (
            matrix[rows, columns].astype(np.float64),
            formula.deviation(variance, as_float32(layer.attrs["epsilon"])),
        )
        normal, flushed = (x - mean) / deviation, variance_slack / deviation**2 + _underflow(standard, deviation)
        # A kernel may fold all four into one factor and one constant, so x and the mean are rounded apart.
        sizes = (np.abs(x) + np.abs(mean)) / deviation
        moved = (operand_slack(layer, standard, "input", np.abs(x)) + mean_slack + tiny) / deviation
        bound = np.abs(w) * (unit * sizes + moved + np.abs(normal) * flushed) + np.abs(normal) * w_slack
        bound += unit * np.abs(b) + b_slack + tiny * (np.abs(x) + np.abs(mean))
        undefined = ~(flushed < MOST_CANCELLED) | ~np.isfinite(normal)
        yield finished(layer, standard, Expected(rows, columns, normal * w + b, bound, undefined=undefined))
