"""What the passes of every type share. They all draw weights as [output, tap, channel of its group]."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graph_validate.case.load import Case
from graph_validate.core.dtypes import Array, Shape, Tensors
from graph_validate.core.geometry import Geometry
from graph_validate.core.params import ExampleParams
from graph_validate.reference.patches import as_filters, tap_positions

Drawn = tuple[ExampleParams, Tensors]
WIDEST_INTEGER = 127  # exact in every type, and as either operand of a reduced-precision multiplier


@lru_cache(maxsize=4)
def live_shares(geometry: Geometry) -> Array:
    """For each tap, the share of the outputs in which it meets the input and not the padding."""
    shares = []
    for axis in (geometry.y, geometry.x):
        outputs = np.unique(np.linspace(0, axis.outputs - 1, min(axis.outputs, max(2**20 // axis.kernel, 2))).round())
        shares.append(tap_positions(axis, outputs)[1].mean(axis=0))
    return np.outer(shares[0], shares[1]).reshape(-1)


def mean_square(top: int) -> float:
    """Of the whole numbers from 1 to `top`."""
    return (top + 1) * (2 * top + 1) / 6


def widest_integer(depth: int, largest_sigma: float) -> int:
    """The widest operands whose sums have at most this standard deviation, and at least 1."""
    # mean_square(top) * sqrt(depth) = largest_sigma, solved for top
    top = (math.sqrt(1 + 48 * largest_sigma / math.sqrt(depth)) - 3) / 4
    return min(max(int(top), 1), WIDEST_INTEGER)


def sample(array: Array) -> Array:
    """Enough finite values to estimate a mean and a variance."""
    values = array.reshape(-1)[:: array.size // 16384 | 1].astype(np.float64)
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0) if array.dtype.kind not in "iu" else values


class Draw(NamedTuple):
    case: Case
    rng: np.random.Generator
    repeat: int
    sign: int = 1  # -1 repeats the previous draw with every sum negated
    halved: bool = False  # the quantised exact pass gets multiplier 1/2 and even inputs, in place of multiplier 1

    @property
    def params(self) -> ExampleParams:
        return self.case.params

    @property
    def filters_shape(self) -> Shape:
        geometry = self.params.geometry
        return geometry.out_channels, geometry.taps, geometry.channels // geometry.groups

    @property
    def live_share(self) -> float:
        geometry = self.params.geometry
        return max(float(live_shares(geometry).mean()), 1 / geometry.taps) if geometry.padded else 1.0

    def file(self, role: str) -> "Array | None":
        array = self.case.files.get(role)
        return as_filters(self.params, array) if role == "weights" and array is not None else array

    def real_range(self, role: str) -> tuple[float, float] | None:
        low, high = self.params.value(f"{role}-range-low"), self.params.value(f"{role}-range-high")
        if low is None and high is None:
            return None
        if low is None:
            low = -1.0 if high > -1 else high - 1
        return low, high if high is not None else 1.0 if low < 1 else low + 1

    def coin(self, shape: Shape) -> Array:
        count = math.prod(shape)
        return np.unpackbits(np.frombuffer(self.rng.bytes(-(-count // 8)), np.uint8), count=count).reshape(shape)

    def nonzero_integers(self, top: int, shape: Shape) -> Array:
        """Whole numbers from -top to top, without 0."""
        values = self.rng.integers(-top, top, shape, np.int16 if top < 2**15 else np.int32)
        values += values >= 0
        return values

    def biases(self, size: "float | Array") -> Array:
        """Either sign, and never so small that leaving one out would not show."""
        unit = self.rng.uniform(-0.7, 0.7, self.params.geometry.out_channels)
        biases: Array = (unit + np.copysign(0.3, unit)) * size
        return biases
