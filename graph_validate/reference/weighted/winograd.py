"""The scale of Winograd's errors. Its transforms mix a whole tile, so no bound follows from one window."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.expected import PATCH_ELEMENTS
from graph_validate.reference.weighted.operands import Operands, blocks
from graph_validate.reference.weighted.sums import sums

# In units of u * M. Arm Compute Library peaks at 56, and the textbook F(6,3) at 471.
WINOGRAD_LIMIT = 1024
WINOGRAD_RMS_LIMIT = 32
LARGEST_TILE = 8  # inputs on a side, in F(6,3)


def is_winograd(layer: Layer) -> bool:
    return layer.attrs.get("method") == "winograd" and not layer.quantised


def _finite_magnitudes(array: Array) -> Array:
    magnitudes: Array = np.nan_to_num(np.abs(array.astype(np.float64)), nan=0, posinf=0)
    return magnitudes


def winograd_magnitudes(data: Operands) -> Array:
    """Return M for each output channel: abs(bias) plus, for each input channel, max abs(x) * sum of abs(w)."""
    step = max(PATCH_ELEMENTS // data.input.shape[1], 1)
    largest = np.zeros(data.input.shape[1])
    for start in range(0, len(data.input), step):
        largest = np.maximum(largest, _finite_magnitudes(data.input[start : start + step]).max(axis=0))
    magnitudes = np.zeros(len(data.weights)) if data.bias is None else _finite_magnitudes(data.bias)
    for block in blocks(data.geometry):
        filters = _finite_magnitudes(data.weights[block.outputs]).sum(axis=1, keepdims=True)
        magnitudes[block.outputs] += sums(largest[None, None, block.inputs], filters)[0]
    return magnitudes


def near_non_finite(data: Operands) -> Array:
    """Return a mask of the output pixels that can share a tile with an inf or a NaN in the input."""
    window = data.geometry.window
    near = ~np.isfinite(data.input).all(axis=1).reshape(window.batch, window.y.size, window.x.size)
    for dimension, axis in ((1, window.y), (2, window.x)):
        positions, _ = axis.taps(np.arange(axis.outputs))
        first = (positions[:, 0] - LARGEST_TILE).clip(0, axis.size)
        last = (positions[:, -1] + LARGEST_TILE + 1).clip(0, axis.size)
        counts = np.insert(near.cumsum(axis=dimension), 0, 0, axis=dimension)
        near = counts.take(last, axis=dimension) > counts.take(first, axis=dimension)
    return near.reshape(-1)
