"""The sizes of a weighted layer, its tensors in one order, and its tiles."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors, TensorSpec, permutation
from graph_validate.reference.expected import PATCH_ELEMENTS, TILE_ELEMENTS, Rows, row_indices, row_runs
from graph_validate.reference.window import PADDING, Window, all_pixels_under, window_of

WEIGHT_ELEMENTS = 2**22  # 32 MB of float64 for the filters of one block
LEAST_PIXELS = 32  # fewer rows starve a deep matrix product


class Geometry(NamedTuple):
    """Depthwise has one group for each input channel, and a fully connected layer a window of one pixel."""

    window: Window
    channels: int
    out_channels: int
    groups: int
    depth: int  # the number of products in one output

    @property
    def filters_shape(self) -> tuple[int, int, int]:
        return self.out_channels, self.window.taps, self.channels // self.groups


def geometry_of(layer: Layer) -> Geometry:
    weights, channels = layer.inputs["weights"], layer.input.length("c")
    window, inputs = window_of(layer, weights.length("h"), weights.length("w")), weights.length("i")
    return Geometry(window, channels, weights.length("o"), channels // inputs, window.taps * inputs)


class Operands(NamedTuple):
    """A layer's tensors in the one order that the reference uses, each still in its own dtype."""

    geometry: Geometry
    input: Array  # [pixel, channel]
    weights: Array  # [output, tap, channel of its group]
    bias: "Array | None"


class Block(NamedTuple):
    """Output channels, and the input channels that feed them: whole groups, or a part of one."""

    outputs: slice
    inputs: slice


def as_filters(spec: TensorSpec, weights: Array) -> Array:
    if len(spec.axes) == 4:
        weights = weights.transpose(permutation(spec.axes.replace("1", "i"), "ohwi"))
    return np.ascontiguousarray(weights).reshape(len(weights), spec.length("h") * spec.length("w"), -1)


def from_filters(spec: TensorSpec, filters: Array) -> Array:
    if len(spec.axes) == 2:
        return filters.reshape(len(filters), -1)
    ohwi = filters.reshape([spec.length(axis) for axis in "ohwi"])
    return np.ascontiguousarray(ohwi.transpose(permutation("ohwi", spec.axes.replace("1", "i"))))


def operands(layer: Layer, tensors: Tensors) -> Operands:
    filters = as_filters(layer.inputs["weights"], tensors["weights"])
    return Operands(geometry_of(layer), layer.input.as_matrix(tensors["input"]), filters, tensors.get("bias"))


def blocks(geometry: Geometry, share: int = 1) -> Iterator[Block]:
    per_group, group_inputs = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
    most = max(min(WEIGHT_ELEMENTS // share // geometry.depth, TILE_ELEMENTS), 1)
    groups_at_once = max(most // per_group, 1)
    for first in range(0, geometry.groups, groups_at_once):
        last = min(first + groups_at_once, geometry.groups)
        for start in range(first * per_group, last * per_group, most):
            outputs = slice(start, min(start + most, last * per_group))
            yield Block(outputs, slice(first * group_inputs, last * group_inputs))


def pixel_runs(window: Window, block: Block, sample: "Array | None") -> Iterator[tuple[Rows, Array]]:
    """Yield runs of output pixels, all of them or those in `sample`, each with the input pixels under its taps."""
    patch = window.taps * (block.inputs.stop - block.inputs.start)
    step = min(PATCH_ELEMENTS // patch, TILE_ELEMENTS // (block.outputs.stop - block.outputs.start))
    step = max(step, min(LEAST_PIXELS, WEIGHT_ELEMENTS // patch), 1)
    small = window.out_pixels * window.taps <= PATCH_ELEMENTS
    for run in row_runs(window.out_pixels, sample, step):
        yield run, all_pixels_under(window)[run] if small else window.pixels_under(row_indices(run))


def gather(pixels: Array, windows: Array, inputs: slice, dtype: type, offset: int = 0, padding: int = 0) -> Array:
    """Return the patches as [output pixel, tap, channel], less the offset. Padding is real zero, whatever its code."""
    outside, last = windows == PADDING, int(windows.max())
    first = int(windows.min(initial=last, where=~outside))
    if first >= 0 and last - first < windows.size // 2:  # the windows overlap, so converting first is less work
        table: Array = np.full((last - first + 2, inputs.stop - inputs.start), padding + offset, dtype)
        table[:-1] = pixels[first : last + 1, inputs]
        return (table - offset if offset else table).take(np.where(outside, -1, windows - first), axis=0)
    whole = inputs.stop - inputs.start == pixels.shape[1]
    patches: Array = (pixels.take(windows, axis=0) if whole else pixels[windows, inputs]).astype(dtype)
    if offset:
        patches -= offset
    patches[outside] = padding
    return patches
