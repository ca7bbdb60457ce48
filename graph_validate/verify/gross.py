"""How far off an output is that meets its limits: as a whole, and in parts that larger values must not hide."""

import math

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import finite_or_zero

SCALED_SHARE = 0.035  # of a line's values. It is below a gross fault, and far above what roundings make of many values
OFF_SHARE = 0.1  # of one value and its neighbours' usual size together
LEAST_LINE, LEAST_TELLING = 16, 8  # values, and of them those that are not far below the largest
COHERENT_SHARE = 0.8  # of the errors' squares, which a factor explains
# An error is noticeable past this many roundings of the output, or else past these shares of its size.
FEW_ROUNDINGS, NOTICEABLE_SHARES = 16, (1e-3, 0.02)
LEAST_CODE_SIZE = 100  # the least size that codes count as, so that an error is noticeable from two steps on
OUTLIER = 4  # one error counts as much as an RMS that is so many times smaller


def noticeable_share(layer: Layer) -> float:
    roundings = [
        FEW_ROUNDINGS * FLOATS[name].unit_roundoff for name in (layer.type, layer.output.type) if name in FLOATS
    ]
    least, most = NOTICEABLE_SHARES
    return most if layer.output.type not in FLOATS else min(max(least, *roundings), most)


def off_by(layer: Layer, error: Array, size: Array) -> float:
    """Return all errors together, as a share of the values' size."""
    size = size if size.max() < np.inf else finite_or_zero(size)
    usual = max(_rms(size), 0 if layer.output.type in FLOATS else LEAST_CODE_SIZE)
    if not usual:
        return 0
    is_large = error.max() > OUTLIER * NOTICEABLE_SHARES[0] * usual
    return max(_rms(error) / usual, float((error / (size + usual)).max()) / OUTLIER if is_large else 0)


def _rms(values: Array) -> float:
    return math.sqrt(np.einsum("ij,ij", values, values) / values.size)


def scaled_by(value: Array, error: Array) -> float:
    """Return the largest share by which a row or a column is too large or too small. Both arguments have signs.

    A line counts only if its errors follow its values.
    """
    most = 0.0
    for axis in (axis for axis in (0, 1) if value.shape[axis] >= LEAST_LINE):
        # A line of one value has one error all over, so only their variations count.
        x, y = (each - each.mean(axis, keepdims=True) for each in (value, error))
        both, squares = (x * y).sum(axis), np.square(x)
        own = squares.sum(axis)
        is_telling = own**2 > LEAST_TELLING * np.square(squares).sum(axis)
        is_coherent = both**2 > COHERENT_SHARE * own * np.square(y).sum(axis)
        most = max(most, float(np.abs(both / own).max(initial=0, where=is_telling & is_coherent)))
    return most if most > SCALED_SHARE else 0.0


def _usual(sizes: Array, axis: int | None) -> "Array | float":
    """Return the median of the sizes that are not zero."""
    lines = sizes.reshape(1, -1) if axis is None else np.moveaxis(sizes, axis, 1)
    if axis is not None and lines.shape[1] < LEAST_TELLING:
        return 0
    places = lines.shape[1] - 1 - np.count_nonzero(lines, axis=1, keepdims=True) // 2
    middle = np.take_along_axis(np.sort(lines, axis=1), places, 1)
    return middle if axis is None else np.moveaxis(middle, 1, axis)


def one_off_by(value: Array, error: Array, least: float) -> float:
    """Return the largest share by which one value is off. A sum may cancel, so its row or column counts too."""
    sizes, errors = np.abs(value), np.abs(error) - least
    if not (errors > OFF_SHARE * sizes).any():
        return 0
    usual = np.maximum(np.maximum(_usual(sizes, 0), _usual(sizes, 1)), _usual(sizes, None))
    most = float((errors / (sizes + usual + least)).max())
    return most if most > OFF_SHARE else 0.0
