"""Hold all errors together to their likely size, for a reference that gives it with each tile."""

import math
from dataclasses import dataclass

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.reference.expected import Expected
from graph_validate.reference.formulas.sampling import WIDE_SHARE, rms

RMS_DEVIATIONS, RMS_SIGMAS = 2.5, 6  # on all errors together: so many deviations, and this many over sqrt(n) more
WIDEST_SHARE = 0.1  # of the outputs, as near a pole or for the code of a NaN. The others still show a fault


def _most_deviations(count: int) -> float:
    return RMS_DEVIATIONS + RMS_SIGMAS / math.sqrt(max(count, 1))


@dataclass
class Together:
    """Sums over the values that are within their own limits."""

    count: int = 0
    errors: float = 0  # the squares of the errors, in deviations
    values: float = 0  # the same for the values themselves, which are the errors of an output of zeros
    wide: int = 0  # counts the values in tiles whose limits let gross faults through
    width: float = 0  # of such limits, as a share of the values

    def add(self, tile: Expected, error: Array, zero: int) -> None:
        assert tile.deviation is not None
        judged = np.isfinite(tile.value) & (error <= tile.bound) & (True if tile.undefined is None else ~tile.undefined)
        real, bound, deviation = tile.value[judged] - zero, tile.bound[judged], tile.deviation[judged]
        counted = (deviation > 0) & (bound > 0)
        self.count += int(counted.sum())
        self.errors += float(np.square(error[judged] / deviation)[counted].sum())
        self.values += float(np.square(real / deviation)[counted].sum())
        width, size = min(rms(bound), _most_deviations(real.size) * rms(deviation)), rms(real)
        if width > WIDE_SHARE * size > 0:
            kept = np.argsort(bound, kind="stable")[: real.size - int(real.size * WIDEST_SHARE)]
            if rms(bound[kept]) >= WIDE_SHARE * rms(real[kept]):
                self.wide, self.width = self.wide + real.size, max(self.width, width / size)

    def to_limit(self, squares: float) -> float:
        return math.sqrt(squares / self.count) / _most_deviations(self.count)
