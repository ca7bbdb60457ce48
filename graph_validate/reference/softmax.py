"""Softmax, or its logarithm, along the columns of the matrix. docs/limits.md explains each term of the bound."""

import math
from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import (
    as_float32,
    finished,
    operand_slack,
    ulps_unit,
)
from graph_validate.reference.expected import TILE_ELEMENTS, Expected, Standard, row_runs


def _with_row_mean(values: Array, y: Array) -> Array:
    """An error in an exponent reaches an output directly, and through the sum, where each term weighs y."""
    values = np.where(y > 0, values, 0)
    total: Array = values + (y * values).sum(axis=1, keepdims=True)
    return total


def _relative_error(layer: Layer, standard: Standard, x: Array, beta: float, y: Array, total: Array) -> Array:
    u, u_sum = FLOATS[standard.arithmetic].unit_roundoff, FLOATS[standard.accumulator].unit_roundoff
    error: Array = ulps_unit(layer, standard) * (1 + _with_row_mean(beta * (x.max(axis=1, keepdims=True) - x), y))
    # An addition loses at most u of the sum, or else the whole term. The largest term is never lost.
    lost = np.minimum(y, u_sum).sum(axis=1, keepdims=True)
    error += np.fmin(np.where(lost < 1, lost / (1 - lost), np.inf), total - 1)
    moved = np.zeros(x.shape) if layer.quantised else operand_slack(layer, standard, "input", np.abs(x))
    if layer.quantised or math.frexp(beta)[0] != 0.5:  # a kernel may round beta * x before it subtracts the maximum
        moved += 2 * u * np.abs(x)
    if moved.any():
        error += np.expm1(_with_row_mean(beta * moved, y))
    return error


def _logarithm(layer: Layer, standard: Standard, x: Array, beta: float, logs: Array, error: Array) -> Array:
    """The bound, given the relative `error` of the softmax. A kernel may add the maximum to the sum's logarithm."""
    sizes = np.abs(logs) + beta * np.abs(x.max(axis=1, keepdims=True))
    bound: Array = error + ulps_unit(layer, standard) * (sizes + np.abs(logs))
    if not layer.quantised:  # `error` has this only for terms whose softmax is above zero
        bound += beta * operand_slack(layer, standard, "input", np.abs(x))
    return bound


def softmax(
    layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None", summed: slice = slice(None)
) -> Iterator[Expected]:
    """`summed` lets the diagnosis leave terms out of the sum."""
    spec, output = layer.input, layer.output
    matrix, (count, length) = spec.as_matrix(tensors["input"]), output.matrix_shape
    beta = float(as_float32(layer.attrs["beta"]) * as_float32(spec.scale or 1))
    for rows in row_runs(count, sample, max(TILE_ELEMENTS // length, 1)):
        x = matrix[rows].astype(np.float64) - spec.zero
        top = x.max(axis=1, keepdims=True)
        powers = np.exp(beta * (x - top))
        total = powers.sum(axis=1, keepdims=True)
        y = powers / total
        error = _relative_error(layer, standard, x, beta, y, total)
        kept = powers[:, summed].sum(axis=1, keepdims=True)
        if layer.operator == "log-softmax":
            y = beta * (x - top) - np.log(kept)
            bound = _logarithm(layer, standard, x, beta, y, error)
        else:
            y = powers / kept
            # A step of exp may be subnormal and get flushed, though the result is not. Later steps less than double it.
            bound = y * error + 2 * FLOATS[standard.arithmetic].tiny / total
        # With NaN, +inf or nothing but -inf in a row, the usual formula gives NaN, and libraries give anything.
        yield finished(layer, standard, Expected(rows, slice(0, length), y, bound, undefined=~np.isfinite(top)))
