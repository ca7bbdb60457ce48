"""The limits on a tensor as a whole, which see errors that are small in each element but too large together."""

import math
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Tensors
from graph_validate.core.params import ExampleParams
from graph_validate.reference.expected import Standard, weighted_tiles
from graph_validate.reference.patches import operands
from graph_validate.reference.spread import sample_outputs
from graph_validate.reference.winograd import WINOGRAD_LIMIT, WINOGRAD_RMS_LIMIT, winograd_magnitudes


class Rms(NamedTuple):
    """Each is a multiple of the limit."""

    of_output: float
    of_zeros: float


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())


def tensor_wide(
    params: ExampleParams, tensors: Tensors, standard: Standard, output: Array, skip: "Array | None"
) -> Rms:
    """`skip` marks the values that the element-wise check has dealt with."""
    sample = sample_outputs(params, operands(params, tensors), standard)
    actual = output[sample.pixels, sample.channels].astype(np.float64)
    usable = np.isfinite(actual) if skip is None else np.isfinite(actual) & ~skip[sample.pixels, sample.channels]
    if not usable.any():
        return Rms(0, 0)
    limit = 1 + 4 / math.sqrt(usable.sum())
    value, sigma = sample.value[usable], sample.sigma[usable]
    return Rms(_rms((actual[usable] - value) / sigma) / limit, _rms(value / sigma) / limit)


def winograd_wide(
    params: ExampleParams, tensors: Tensors, standard: Standard, output: Array, skip: "Array | None"
) -> Rms:
    data = operands(params, tensors)
    units = FLOATS[standard.accumulator].unit_roundoff * winograd_magnitudes(params, data)
    squares, count = np.zeros(2), 0
    for tile in weighted_tiles(params, data, standard):
        actual, unit = output[tile.pixels, tile.outputs].astype(np.float64), units[tile.outputs]
        usable = np.isfinite(actual) & np.isfinite(tile.value) & (unit > 0)
        for excluded in (tile.undefined, None if skip is None else skip[tile.pixels, tile.outputs]):
            usable &= True if excluded is None else ~excluded
        # What the bound allows beyond Winograd's own error: the output's rounding, and that of the files.
        rounding = np.maximum(tile.bound - WINOGRAD_LIMIT * unit, 0)
        for index, error in enumerate((actual - tile.value, tile.value)):
            squares[index] += np.square((np.maximum(np.abs(error) - rounding, 0) / unit)[usable]).sum()
        count += int(usable.sum())
    of_output, of_zeros = np.sqrt(squares / max(count, 1)) / WINOGRAD_RMS_LIMIT
    return Rms(float(of_output), float(of_zeros))
