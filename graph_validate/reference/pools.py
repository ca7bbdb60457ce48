"""The largest or the mean value under each window. The last arguments let the diagnosis go wrong on purpose."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.expected import Expected, Standard, plain_tiles, row_indices
from graph_validate.reference.spread import Products, Terms
from graph_validate.reference.totals import largest, summed
from graph_validate.reference.window import PADDING, Window, window_of


def pool_window(layer: Layer) -> Window:
    return window_of(layer, layer.attrs["pool-height"], layer.attrs["pool-width"])


def max_pool(
    layer: Layer,
    tensors: Tensors,
    standard: Standard,
    sample: "Array | None",
    padding: float = -np.inf,
    start: float = -np.inf,
    kept: "slice | Array" = slice(None),
) -> Iterator[Expected]:
    window, pixels = pool_window(layer), layer.input.as_matrix(tensors["input"])
    for rows, columns in plain_tiles(layer.output, sample, window.taps):
        under = window.pixels_under(row_indices(rows))[:, kept]
        patches = pixels[under, columns].astype(np.float32)
        patches[under == PADDING] = padding
        yield largest(layer, standard, (rows, columns), patches, start)


def _counts(layer: Layer, outputs: Array) -> Array:
    """Return what each output pixel's sum is divided by. The overhang of ceil-mode never counts."""
    window, counts = pool_window(layer), np.ones(len(outputs), np.int64)
    places = np.unravel_index(outputs, (window.batch, window.y.outputs, window.x.outputs))[1:]
    for axis, at in zip((window.y, window.x), places, strict=True):
        first, end = (-axis.before, axis.size + axis.after) if layer.attrs["count-padding"] else (0, axis.size)
        start = at * axis.stride - axis.before
        counts *= np.minimum(start + axis.kernel, end) - np.maximum(start, first)
    return counts


def average_pool(
    layer: Layer,
    tensors: Tensors,
    standard: Standard,
    sample: "Array | None",
    padding: float = 0,
    divisor: int | None = None,
    kept: "slice | Array" = slice(None),
) -> Iterator[Expected]:
    window, pixels = pool_window(layer), layer.input.as_matrix(tensors["input"])
    for rows, columns in plain_tiles(layer.output, sample, window.taps):
        under = window.pixels_under(row_indices(rows))[:, kept]
        patches = pixels[under, columns].astype(np.float64) - layer.input.zero
        patches[under == PADDING] = padding
        yield summed(layer, standard, (rows, columns), patches, divisor or _counts(layer, row_indices(rows))[:, None])


def average_terms(layer: Layer, tensors: Tensors, standard: Standard) -> Terms:
    window, pixels = pool_window(layer), layer.input.as_matrix(tensors["input"])

    def products(chosen: Array) -> Products:
        outputs, channels = np.divmod(chosen, pixels.shape[1])
        under = window.pixels_under(outputs)
        x = np.where(under == PADDING, 0, pixels[under, channels[:, None]].astype(np.float64))
        x, w = x.reshape(len(x), window.y.kernel, -1), 1 / _counts(layer, outputs)[:, None, None]
        dividing = FLOATS[standard.arithmetic].unit_roundoff * np.abs((x * w).sum(axis=(1, 2)))
        return Products(x, np.broadcast_to(w, x.shape), np.zeros(len(x)), dividing)

    return Terms(window.taps, products)
