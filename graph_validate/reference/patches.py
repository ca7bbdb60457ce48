"""Cut a layer into tiles, and gather the window of each output. Tiles keep the memory of float64 bounded."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, Tensors
from graph_validate.core.geometry import Axis, Geometry, permutation
from graph_validate.core.params import ExampleParams

PATCH_ELEMENTS = 2**18
WEIGHT_ELEMENTS = 2**22
OUTPUT_ELEMENTS = 2**16
LEAST_PIXELS = 32  # fewer rows starve a deep matrix product
PADDING = -1


class Operands(NamedTuple):
    """A layer's tensors in the one order that the reference uses, each still in its own dtype."""

    input: Array  # [pixel, channel]
    weights: Array  # [output, tap, channel of its group]
    bias: "Array | None"


class Block(NamedTuple):
    """Output channels, and the input channels that feed them: whole groups, or a part of one."""

    outputs: slice
    inputs: slice


def as_pixels(params: ExampleParams, tensor: Array) -> Array:
    """An input or an output as [pixel, channel]."""
    if params.shapes.axes == "nchw":
        tensor = tensor.transpose(0, 2, 3, 1)
    channels = params.geometry.channels if params.layer == "debug" else tensor.shape[-1]
    return np.ascontiguousarray(tensor).reshape(-1, channels)


def from_pixels(params: ExampleParams, pixels: Array) -> Array:
    """[pixel, channel] as the output tensor."""
    if params.shapes.axes == "nchw":
        return np.ascontiguousarray(pixels.reshape(params.geometry.out_nhwc).transpose(0, 3, 1, 2))
    return pixels.reshape(params.shapes.output)


def as_filters(params: ExampleParams, weights: Array) -> Array:
    axes = params.shapes.weights_axes.replace("1", "i")
    if len(axes) == 4:
        weights = weights.transpose(permutation(axes, "ohwi"))
    return np.ascontiguousarray(weights).reshape(len(weights), params.geometry.taps, -1)


def from_filters(params: ExampleParams, filters: Array) -> Array:
    axes, geometry = params.shapes.weights_axes.replace("1", "i"), params.geometry
    if len(axes) == 2:
        return filters.reshape(params.shapes.weights)
    ohwi = filters.reshape(len(filters), geometry.y.kernel, geometry.x.kernel, -1)
    return np.ascontiguousarray(ohwi.transpose(permutation("ohwi", axes)))


def operands(params: ExampleParams, tensors: Tensors) -> Operands:
    assert tensors.weights is not None
    return Operands(as_pixels(params, tensors.input), as_filters(params, tensors.weights), tensors.bias)


def tap_positions(axis: Axis, outputs: Array) -> tuple[Array, Array]:
    """For [output, tap] along one axis: the input position, and whether it lies inside the input."""
    positions = outputs[:, None] * axis.stride - axis.before + np.arange(axis.kernel) * axis.dilation
    return positions, (positions >= 0) & (positions < axis.size)


def window_pixels(geometry: Geometry, pixels: Array) -> Array:
    """[output pixel, tap]: the input pixel under each tap, or PADDING."""
    image, rest = np.divmod(pixels, geometry.y.outputs * geometry.x.outputs)
    out_y, out_x = np.divmod(rest, geometry.x.outputs)
    rows, rows_inside = tap_positions(geometry.y, out_y)
    columns, columns_inside = tap_positions(geometry.x, out_x)
    index = ((image[:, None] * geometry.y.size + rows) * geometry.x.size)[:, :, None] + columns[:, None, :]
    inside = rows_inside[:, :, None] & columns_inside[:, None, :]
    return np.where(inside, index, PADDING).reshape(len(pixels), -1)


@lru_cache(maxsize=2)
def _all_windows(geometry: Geometry) -> Array:
    return window_pixels(geometry, np.arange(geometry.out_pixels))


def blocks(geometry: Geometry) -> Iterator[Block]:
    per_group, group_inputs = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
    most = max(min(WEIGHT_ELEMENTS // geometry.depth, OUTPUT_ELEMENTS), 1)
    groups_at_once = max(most // per_group, 1)
    for first in range(0, geometry.groups, groups_at_once):
        last = min(first + groups_at_once, geometry.groups)
        for start in range(first * per_group, last * per_group, most):
            outputs = slice(start, min(start + most, last * per_group))
            yield Block(outputs, slice(first * group_inputs, last * group_inputs))


def pixel_runs(geometry: Geometry, block: Block, sample: "Array | None") -> Iterator[tuple["slice | Array", Array]]:
    """Runs of output pixels, all of them or those in `sample`, each with its window_pixels."""
    patch = geometry.taps * (block.inputs.stop - block.inputs.start)
    step = min(PATCH_ELEMENTS // patch, OUTPUT_ELEMENTS // (block.outputs.stop - block.outputs.start))
    step = max(step, min(LEAST_PIXELS, WEIGHT_ELEMENTS // patch), 1)
    count = geometry.out_pixels if sample is None else len(sample)
    for start in range(0, count, step):
        run = slice(start, min(start + step, count))
        if sample is not None:
            yield sample[run], window_pixels(geometry, sample[run])
        elif count * geometry.taps <= PATCH_ELEMENTS:
            yield run, _all_windows(geometry)[run]
        else:
            yield run, window_pixels(geometry, np.arange(run.start, run.stop))


def gather(pixels: Array, windows: Array, inputs: slice, dtype: type, offset: int = 0, padding: int = 0) -> Array:
    """[output pixel, tap, channel], less the offset. Padding is real zero, whatever its code would be."""
    whole = inputs.stop - inputs.start == pixels.shape[1]
    patches: Array = (pixels.take(windows, axis=0) if whole else pixels[windows, inputs]).astype(dtype)
    if offset:
        patches -= offset
    patches[windows == PADDING] = padding
    return patches
