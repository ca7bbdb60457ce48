"""Reduce the errors of a failing run to maps that are small enough to draw."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.geometry import Geometry
from graph_validate.core.results import HISTOGRAM_EDGES, ErrorMaps
from graph_validate.reference.expected import Expected

MOST_ROWS, MOST_COLUMNS, MOST_CHANNELS = 12, 32, 64


class MapBuilder:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._positions = np.zeros((min(geometry.y.outputs, MOST_ROWS), min(geometry.x.outputs, MOST_COLUMNS)))
        self._channels = np.zeros(min(geometry.out_channels, MOST_CHANNELS))
        self._counts = np.zeros(len(HISTOGRAM_EDGES) - 1, np.int64)

    def add(self, tile: Expected, ratios: Array) -> None:
        assert isinstance(tile.pixels, slice)
        _, height, width, channels = self._geometry.out_nhwc
        y, x = np.divmod((tile.pixels.start + np.arange(len(ratios))) % (height * width), width)
        cells = y * self._positions.shape[0] // height, x * self._positions.shape[1] // width
        np.maximum.at(self._positions, cells, ratios.max(axis=1))
        channel_cells = (tile.outputs.start + np.arange(ratios.shape[1])) * len(self._channels) // channels
        np.maximum.at(self._channels, channel_cells, ratios.max(axis=0))
        # An error that equals its limit passes, so each bin holds its upper edge.
        bins = np.searchsorted(HISTOGRAM_EDGES[1:-1], ratios.reshape(-1), side="left")
        self._counts += np.bincount(bins, minlength=len(self._counts))

    def build(self) -> ErrorMaps:
        return ErrorMaps(self._positions.tolist(), self._channels.tolist(), self._counts.tolist())
