"""The largest value under each window."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import (
    CODE_STEPS,
    FLOAT32_NOISE,
    as_float32,
    clamp_limits,
    clamped,
    clamped_then_rounded,
    file_slack,
    operand_slack,
)
from graph_validate.reference.expected import Expected, Standard, plain_tiles, row_indices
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
    taps: "slice | Array" = slice(None),
) -> Iterator[Expected]:
    """The last three let the diagnosis compute the layer wrongly on purpose."""
    spec, output, window = layer.input, layer.output, pool_window(layer)
    pixels = spec.as_matrix(tensors["input"])
    for rows, columns in plain_tiles(output, sample, window.taps):
        under = window.pixels_under(row_indices(rows))[:, taps]
        patches = pixels[under, columns].astype(np.float32)  # which holds every value of every type
        patches[under == PADDING] = padding
        value = patches.max(axis=1, initial=start).astype(np.float64)
        if not layer.quantised:
            size = np.nan_to_num(np.abs(value), posinf=0)
            bound = operand_slack(layer, standard, "input", size) + file_slack(standard, "output", size)
            # Processors differ on whether NaN wins, and many kernels start from the lowest finite value.
            tile = Expected(rows, columns, value, bound, undefined=~(value > -np.inf))
            yield clamped(tile, clamp_limits(layer))
        elif (multiplier := as_float32(spec.scale) / as_float32(output.scale)) == 1:
            tile = Expected(rows, columns, value - spec.zero + output.zero, np.zeros(value.shape))
            yield clamped(tile, clamp_limits(layer))
        else:
            steps = (value - spec.zero) * multiplier
            tile = Expected(rows, columns, steps + output.zero, CODE_STEPS + FLOAT32_NOISE * np.abs(steps))
            yield clamped_then_rounded(tile, layer)
