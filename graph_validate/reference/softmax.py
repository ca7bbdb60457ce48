"""Softmax along the columns of the matrix. docs/layers.md explains each term of the bound."""

import math
from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import (
    CODE_STEPS,
    FLOAT32_NOISE,
    as_float32,
    clamp_limits,
    clamped,
    operand_slack,
    with_output_rounding,
)
from graph_validate.reference.expected import TILE_ELEMENTS, Expected, Standard, row_runs

# Libraries stay within 2.7 of these units in f32. In 16 bits, each step is computed wider and rounded once.
F32_ULPS, NARROW_ULPS = 16, 4


def _with_row_mean(values: Array, y: Array) -> Array:
    """An error in an exponent reaches an output directly, and through the sum, where each term weighs y."""
    values = np.where(y > 0, values, 0)
    total: Array = values + (y * values).sum(axis=1, keepdims=True)
    return total


def _relative_error(layer: Layer, standard: Standard, x: Array, beta: float, y: Array, total: Array) -> Array:
    u, u_sum = FLOATS[standard.arithmetic].unit_roundoff, FLOATS[standard.accumulator].unit_roundoff
    ulps = layer.attrs.get("ulps", F32_ULPS if standard.arithmetic == "f32" else NARROW_ULPS)
    error: Array = ulps * u * (1 + _with_row_mean(beta * (x.max(axis=1, keepdims=True) - x), y))
    # An addition loses at most u of the sum, or else the whole term. The largest term is never lost.
    lost = np.minimum(y, u_sum).sum(axis=1, keepdims=True)
    error += np.fmin(np.where(lost < 1, lost / (1 - lost), np.inf), total - 1)
    moved = np.zeros(x.shape) if layer.quantised else operand_slack(layer, standard, "input", np.abs(x))
    if layer.quantised or math.frexp(beta)[0] != 0.5:  # a kernel may round beta * x before it subtracts the maximum
        moved += 2 * u * np.abs(x)
    if moved.any():
        error += np.expm1(_with_row_mean(beta * moved, y))
    return error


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
        y = powers / powers[:, summed].sum(axis=1, keepdims=True)
        # A step of exp may be subnormal and get flushed, though the result is not. Later steps less than double that.
        bound = y * error + 2 * FLOATS[standard.arithmetic].tiny / total
        if layer.quantised:
            scale = as_float32(output.scale)
            bound = CODE_STEPS + (bound + y * FLOAT32_NOISE + FLOATS["f32"].tiny) / scale
            tile = Expected(rows, slice(0, length), y / scale + output.zero, np.nan_to_num(bound, nan=0))
            yield clamped(tile, clamp_limits(layer))
        else:
            # With NaN, +inf or nothing but -inf in a row, the usual formula gives NaN, and libraries give anything.
            undefined = None if np.isfinite(top).all() else np.broadcast_to(~np.isfinite(top), y.shape)
            bound = with_output_rounding(layer, standard, y, bound)
            yield Expected(rows, slice(0, length), y, bound, undefined=undefined)
