"""erf for arrays of float64, which numpy lacks. It is right to about 1e-15."""

import math

import numpy as np

from graph_validate.core.dtypes import Array

STEPS = 256  # of the table, for each unit
END = 6  # from here on, erf is 1 in float64
_NODES = np.arange(END * STEPS + 1) / STEPS
_VALUES = np.array([math.erf(node) for node in _NODES])
_SLOPES = 2 / math.sqrt(math.pi) * np.exp(-(_NODES**2))


def erf(x: Array) -> Array:
    """Sum the Taylor series around the nearest node of the table."""
    size = np.fmin(np.abs(x), END)
    index = np.rint(size * STEPS).astype(np.intp)
    node = _NODES[index]
    h, square = size - node, node * node
    series = 1 + h * (-node + h * ((2 * square - 1) / 3 - h * node * (2 * square - 3) / 6))
    values: Array = np.where(np.isnan(x), x, np.copysign(_VALUES[index] + _SLOPES[index] * h * series, x))
    return values
