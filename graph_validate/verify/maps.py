"""Reduce the errors of a failing run to maps that are small enough to draw."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.results import HISTOGRAM_EDGES, ErrorMaps
from graph_validate.core.tensors import TensorSpec
from graph_validate.reference.expected import Expected, row_indices

MOST_ROWS, MOST_COLUMNS, MOST_CHANNELS = 12, 32, 64  # what fits a screen


class MapBuilder:
    def __init__(self, output: TensorSpec) -> None:
        """The "channels" are the columns of the output's matrix, and the positions its last two other axes."""
        self._channel_axis = output.axes[output.column_axis]
        self._position_axes = output.axes.replace(self._channel_axis, "").replace("n", "")[-2:]
        height, width = (1, 1, *map(output.length, self._position_axes))[-2:]
        self._sizes = height, width, output.length(self._channel_axis)
        self._positions = np.zeros((min(height, MOST_ROWS), min(width, MOST_COLUMNS)))
        self._channels = np.zeros(min(self._sizes[2], MOST_CHANNELS))
        self._counts = np.zeros(len(HISTOGRAM_EDGES) - 1, np.int64)

    def add(self, tile: Expected, ratios: Array) -> None:
        height, width, channels = self._sizes
        y, x = np.divmod(row_indices(tile.rows) % (height * width), width)
        cells = y * self._positions.shape[0] // height, x * self._positions.shape[1] // width
        np.maximum.at(self._positions, cells, ratios.max(axis=1))
        channel_cells = (tile.columns.start + np.arange(ratios.shape[1])) * len(self._channels) // channels
        np.maximum.at(self._channels, channel_cells, ratios.max(axis=0))
        # An error that equals its limit passes, so each bin holds its upper edge.
        bins = np.searchsorted(HISTOGRAM_EDGES[1:-1], ratios.reshape(-1), side="left")
        self._counts += np.bincount(bins, minlength=len(self._counts))

    def build(self) -> ErrorMaps:
        return ErrorMaps(
            self._positions.tolist(),
            self._channels.tolist(),
            self._counts.tolist(),
            self._position_axes,
            self._channel_axis,
        )
