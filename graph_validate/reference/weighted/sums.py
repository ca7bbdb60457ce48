"""The exact sums, tile by tile."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import as_float32
from graph_validate.reference.expected import Rows, Standard
from graph_validate.reference.weighted.hybrid import Weights, dequantised
from graph_validate.reference.weighted.operands import LEAST_PIXELS, Operands, blocks, gather, pixel_runs

# Dequantised filters bring more arrays of their size, so their blocks are so much smaller. Under few pixels, where
# dequantising is most of the work, they fit the processor's cache.
HYBRID_SHARE, FEW_PIXELS_SHARE = 4, 64


class Tile(NamedTuple):
    """Some outputs, with their operands in a type that sums them exactly enough, and less their offsets."""

    pixels: Rows
    outputs: slice
    windows: Array
    patches: Array
    weights: Array
    bias: "Array | int"
    hybrid: Weights | None = None


def _grouped_sums(patches: Array, weights: Array) -> Array:
    pixels, taps, channels = patches.shape
    outputs, _, group_channels = weights.shape
    if channels == group_channels:
        return np.asarray(patches.reshape(pixels, -1) @ weights.reshape(outputs, -1).T)
    groups = channels // group_channels
    rows = patches.reshape(pixels, taps, groups, group_channels).transpose(2, 0, 1, 3).reshape(groups, pixels, -1)
    filters = weights.reshape(groups, outputs // groups, -1).transpose(0, 2, 1)
    products: Array = rows @ filters
    return products.transpose(1, 0, 2).reshape(pixels, outputs)


def _depthwise_sums(patches: Array, weights: Array) -> Array:
    """Return the sums for groups of one channel, where a matrix product for each group would be slow."""
    pixels, taps, channels = patches.shape
    filters = np.ascontiguousarray(weights.reshape(channels, -1, taps).transpose(1, 2, 0))
    products: Array = np.einsum("ptc,mtc->pmc", patches, filters)
    return products.transpose(0, 2, 1).reshape(pixels, -1)


def sums(patches: Array, weights: Array) -> Array:
    """[pixel, tap, channel] and [output, tap, channel of its group] give [pixel, output]."""
    return (_depthwise_sums if weights.shape[2] == 1 < patches.shape[2] else _grouped_sums)(patches, weights)


def _working_dtype(layer: Layer, depth: int, is_exact: bool) -> type:
    """float64 is many times faster than int64, and just as exact while no sum can pass 2^53."""
    if not layer.quantised:  # data that a kernel must sum exactly is exact in float32 too
        return np.float32 if is_exact and not layer.is_hybrid else np.float64
    largest = depth
    for spec in (layer.input, layer.inputs["weights"]):
        largest *= max(abs(code - spec.zero) for code in CODE_RANGES[spec.type])
    return np.float64 if largest < 2**53 else np.int64


def tiles(
    layer: Layer, data: Operands, standard: Standard, sample: "Array | None", padding: int, is_exact: bool
) -> Iterator[Tile]:
    dtype = _working_dtype(layer, data.geometry.depth, is_exact)
    few_pixels = (data.geometry.window.out_pixels if sample is None else len(sample)) < LEAST_PIXELS
    hybrid_share = FEW_PIXELS_SHARE if few_pixels else HYBRID_SHARE
    for block in blocks(data.geometry, share=hybrid_share if layer.is_hybrid else 1):
        hybrid = dequantised(layer, standard, data.weights, block.outputs) if layer.is_hybrid else None
        weights: Array = hybrid.values if hybrid else data.weights[block.outputs].astype(dtype)
        if not hybrid and (offset := layer.inputs["weights"].zero):
            weights -= offset
        bias: Array | int = 0
        if data.bias is not None:
            bias = data.bias[block.outputs].astype(np.int64 if layer.quantised else np.float64)
        for pixels, windows in pixel_runs(data.geometry.window, block, sample):
            patches = gather(data.input, windows, block.inputs, dtype, layer.input.zero, padding)
            yield Tile(pixels, block.outputs, windows, patches, weights, bias, hybrid)


def multipliers(layer: Layer) -> Array:
    """Return, for each output channel, the output steps in one unit of the sum."""
    scale, weights_scale = (as_float32(spec.scale) for spec in list(layer.inputs.values())[:2])
    return np.full(layer.output.matrix_shape[1], scale * weights_scale / as_float32(layer.output.scale))
