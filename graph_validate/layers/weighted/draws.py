"""What the passes of every type share. They all draw weights as filters: [output, tap, channel of its group]."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.tensors import Layer
from graph_validate.layers.window import live_shares
from graph_validate.reference.weighted.operands import as_filters, from_filters, geometry_of
from graph_validate.verify.draw import PIECE, Draw, Drawn
from graph_validate.verify.edges import dead

WIDEST_INTEGER = 127  # exact in every type, and as either operand of a reduced-precision multiplier
LEAST_BIAS, MORE_BIAS = 0.3, 0.7  # shares of a bias's size: never so small that leaving one out would not show


def drawn(layer: Layer, x: Array, filters: Array, bias: Array) -> Drawn:
    return layer, {"input": x, "weights": from_filters(layer.inputs["weights"], filters), "bias": bias}


def filters_or_file(draw: Draw, values: Callable[[Shape], Array]) -> Array:
    if "weights" in draw.case.files:
        return as_filters(draw.layer.inputs["weights"], draw.case.files["weights"])
    return values(geometry_of(draw.layer).filters_shape)


def in_rows(shape: Shape, dtype: Any, make: Callable[[slice, Shape], Array]) -> Array:
    """Build an array a few rows at a time, since the temporaries for weights take many times their memory."""
    result, step = np.empty(shape, dtype), max(PIECE // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        rows = slice(start, min(start + step, shape[0]))
        result[rows] = make(rows, result[rows].shape)
    return result


def live_share(layer: Layer) -> float:
    """Return the share of the products that meet the input and not the padding."""
    window = geometry_of(layer).window
    return max(float(live_shares(window).mean()), 1 / window.taps) if window.padded else 1.0


def mean_square(top: int) -> float:
    """Return the mean square of the integers from 1 to `top`."""
    return (top + 1) * (2 * top + 1) / 6


def widest_integer(depth: int, largest_sigma: float) -> int:
    """Return the largest operand size, at least 1, whose sums have at most this standard deviation."""
    # mean_square(top) * sqrt(depth) = largest_sigma, solved for top
    top = (math.sqrt(1 + 48 * largest_sigma / math.sqrt(depth)) - 3) / 4
    return min(max(int(top), 1), WIDEST_INTEGER)


def biases(draw: Draw, size: "float | Array") -> Array:
    """Draw a bias for each output channel, of either sign and up to this size."""
    unit = draw.rng.uniform(-MORE_BIAS, MORE_BIAS, draw.layer.output.length("c"))
    values: Array = (unit + np.copysign(LEAST_BIAS, unit)) * size
    return values


def pruned(draw: Draw, filters: Array, zero: int = 0) -> Array:
    """Set half the weights to real zero, and also some whole filters, and whole taps of others."""
    gone = draw.coin(filters.shape).view(bool)
    gone[dead(draw, len(filters))] = True
    if filters.shape[1] > 1:
        chosen = np.flatnonzero(dead(draw, len(filters)))
        gone[chosen, draw.rng.integers(filters.shape[1], size=len(chosen))] = True
    return np.where(gone, filters.dtype.type(zero), filters)
