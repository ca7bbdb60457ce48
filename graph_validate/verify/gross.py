"""Find outputs that are within wide limits and yet grossly off, even beside far larger ones that are right."""

import numpy as np

from graph_validate.core.dtypes import Array

SCALED_SHARE = 0.035  # of a line's values. It is below a gross fault, and far above what roundings make of many values
OFF_SHARE = 0.1  # of one value and its neighbours' usual size together
LEAST_LINE, LEAST_TELLING = 16, 8  # values, and of them those that are not far below the largest
COHERENT_SHARE = 0.8  # of the errors' squares, which a factor explains


def scaled_by(value: Array, error: Array) -> float:
    """The most that a row or a column is too large or too small, if its errors follow its values. These have signs."""
    most = 0.0
    for axis in (axis for axis in (0, 1) if value.shape[axis] >= LEAST_LINE):
        # A line of one value has one error all over, so only their variations count.
        x, y = (each - each.mean(axis, keepdims=True) for each in (value, error))
        both, squares = (x * y).sum(axis), np.square(x)
        own = squares.sum(axis)
        is_telling = own**2 > LEAST_TELLING * np.square(squares).sum(axis)
        is_coherent = both**2 > COHERENT_SHARE * own * np.square(y).sum(axis)
        most = max(most, float(np.abs(both / own).max(initial=0, where=is_telling & is_coherent)))
    return most * (most > SCALED_SHARE)


def _usual(sizes: Array, axis: int | None) -> "Array | float":
    """The middle size of those that are not zero."""
    lines = sizes.reshape(1, -1) if axis is None else np.moveaxis(sizes, axis, 1)
    if axis is not None and lines.shape[1] < LEAST_TELLING:
        return 0
    places = lines.shape[1] - 1 - np.count_nonzero(lines, axis=1, keepdims=True) // 2
    middle = np.take_along_axis(np.sort(lines, axis=1), places, 1)
    return middle if axis is None else np.moveaxis(middle, 1, axis)


def off_by(value: Array, error: Array, least: float) -> float:
    """The most that one value is off. A sum may cancel, so its size counts with that of its row or its column."""
    sizes, errors = np.abs(value), np.abs(error) - least
    if not (errors > OFF_SHARE * sizes).any():
        return 0
    usual = np.maximum(np.maximum(_usual(sizes, 0), _usual(sizes, 1)), _usual(sizes, None))
    most = float((errors / (sizes + usual + least)).max())
    return most * (most > OFF_SHARE)
