"""The exact sums of a conv, depthwise or fully connected layer, tile by tile."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.params import ExampleParams
from graph_validate.reference.conv import conv_sums
from graph_validate.reference.depthwise import depthwise_sums
from graph_validate.reference.patches import Operands, blocks, gather, pixel_runs

Contraction = Callable[[Array, Array], Array]


class Tile(NamedTuple):
    """Some outputs, with their operands in float64 or int64 and less their offsets."""

    pixels: "slice | Array"
    outputs: slice
    windows: Array
    patches: Array
    weights: Array
    bias: "Array | int"


def sums(patches: Array, weights: Array) -> Array:
    return depthwise_sums(patches, weights) if weights.shape[2] == 1 < patches.shape[2] else conv_sums(patches, weights)


def _working_dtype(params: ExampleParams) -> type:
    """float64 is many times faster than int64, and just as exact while no sum can pass 2^53."""
    if not params.quantised:
        return np.float64
    largest = params.geometry.depth
    for name, offset in ((params.type, params.offset), (params.weights_type, params.weights_offset)):
        largest *= max(abs(code - (offset or 0)) for code in CODE_RANGES[name])
    return np.float64 if largest < 2**53 else np.int64


def tiles(params: ExampleParams, data: Operands, sample: "Array | None" = None, padding: int = 0) -> Iterator[Tile]:
    dtype = _working_dtype(params)
    for block in blocks(params.geometry):
        weights: Array = data.weights[block.outputs].astype(dtype)
        if params.weights_offset:
            weights -= params.weights_offset
        bias: Array | int = 0
        if data.bias is not None:
            bias = data.bias[block.outputs].astype(np.int64 if params.quantised else np.float64)
        for pixels, windows in pixel_runs(params.geometry, block, sample):
            patches = gather(data.input, windows, block.inputs, dtype, params.offset or 0, padding)
            yield Tile(pixels, block.outputs, windows, patches, weights, bias)


def multipliers(params: ExampleParams) -> Array:
    """For each output channel, the output steps in one unit of the sum. Scales are float32."""
    scale, weights_scale, output_scale = (
        np.asarray(value, np.float32).astype(np.float64)
        for value in (params.scale, params.weights_scale, params.output_scale)
    )
    return np.full(params.geometry.out_channels, scale * weights_scale / output_scale)


def clamp_limits(params: ExampleParams) -> tuple[float, float]:
    """What the activation and the type leave of the output, as real values or as codes.

    Where 6 / scale is a tie, libraries round it either way, and the upper limit is given as the tie itself.
    """
    if not params.quantised:
        return {"none": (-np.inf, np.inf), "relu": (0.0, np.inf), "relu6": (0.0, 6.0)}[params.activation]
    assert params.output_offset is not None
    lowest, highest = CODE_RANGES[params.type]
    low = lowest if params.activation == "none" else params.output_offset
    high: float = highest
    if params.activation == "relu6":
        steps = 6 / float(np.float32(params.output_scale))
        tie = abs(steps % 1 - 0.5) <= steps * 2.0**-23
        high = params.output_offset + (steps // 1 + 0.5 if tie else round(steps))
    return min(max(low, lowest), highest), min(max(high, lowest), highest)
