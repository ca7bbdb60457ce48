"""Operators that read an image at computed places: GridSample and RoiAlign.

A kernel's coordinates are rounded. So the limit includes the effect of moving them a little, which also covers the
jumps at the nearest pixel and at the edges.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.model.onnx import shapes
from graph_validate.model.sizes import check_scratch
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, computed
from graph_validate.reference.bounds import F32_ULPS
from graph_validate.reference.resize import COORDINATE_ROUNDINGS
from graph_validate.targets.base import refuse_if

CUBIC = -0.75  # the coefficient of Keys's kernel
Taps: TypeAlias = list[tuple[Array, Array]]  # along one axis: the pixels that each output mixes, with their weights
# A sampler takes the call, the relative shift of the coordinates along each axis, `sizes`, and the inputs' values.
Sampler: TypeAlias = Callable[..., Array]


def _reflected(at: Array, low: float, high: float) -> Array:
    period = 2 * (high - low)
    return np.asarray(high - np.abs((at - low) % period - period / 2) if period else 0 * at + low)


def _cubic_weight(gap: Array) -> Array:
    return np.asarray((gap - 1) * np.where(gap <= 1, (CUBIC + 2) * gap**2 - gap - 1, CUBIC * (gap - 2) ** 2))


def _grid_taps(call: Call, at: Array, length: int) -> Taps:
    mode, padding = call.attr("mode").removeprefix("bi"), call.attr("padding_mode")
    ends = (0, length - 1) if call.attr("align_corners") else (-0.5, length - 0.5)
    low, taps = np.floor(at), []
    for step in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        place = np.rint(at) if mode == "nearest" else low + step
        gap = np.abs(place - at)
        weight = np.ones(at.shape) if mode == "nearest" else 1 - gap if mode == "linear" else _cubic_weight(gap)
        inside = (_reflected(place, *ends) if padding == "reflection" else place).clip(0, length - 1)
        taps.append((inside.astype(np.intp), weight * (place == inside) if padding == "zeros" else weight))
    return taps


def _terms(images: Array, taps: Sequence[Taps]) -> Iterator[tuple[Array, Array]]:
    """Yield each term's weight and values. `images` are [batch, ..., channel], and the taps have the batch first."""
    for corner in product(*taps):
        places, weights = zip(*corner, strict=True)
        rows = np.arange(len(images)).reshape(-1, *[1] * (places[0].ndim - 1))
        yield reduce(np.multiply, weights)[..., None], images[(rows, *places)]


def _mixed(terms: Iterator[tuple[Array, Array]], sizes: bool) -> Array:
    """Sum the terms, or with `sizes` their unweighted magnitudes. A weight of zero marks a pixel outside the image."""
    return np.asarray(
        sum(np.where(weight == 0, 0, np.abs(values) if sizes else weight * values) for weight, values in terms)
    )


def _grid_sample(call: Call, shifts: Sequence[float], sizes: bool, x: Array, grid: Array) -> Array:
    taps = []
    for length, shift, at in zip(x.shape[2:], shifts, np.moveaxis(grid, -1, 0)[::-1], strict=True):
        at = (at + 1) * (length - 1) / 2 if call.attr("align_corners") else ((at + 1) * length - 1) / 2
        taps.append(_grid_taps(call, at + shift * (np.abs(at) + length / 2), length))
    return np.moveaxis(_mixed(_terms(np.moveaxis(x, 1, -1), taps), sizes), -1, 1)


def _region_taps(call: Call, ends: Array, bins: int, length: int, shift: float) -> Taps:
    """Return a region's taps as [1, bin, sample]. The count of samples is worked out in float32, as runtimes do."""
    is_centred = call.attr("coordinate_transformation_mode") == "half_pixel"
    offset = np.float32(0.5 if is_centred else 0)
    start, end = ends.astype(np.float32) * np.float32(call.attr("spatial_scale")) - offset
    size = (end - start if is_centred else max(end - start, np.float32(1))) / np.float32(bins)
    count = call.attr("sampling_ratio") or max(math.ceil(size), 0)
    check_scratch(call, "samples", (call[0].shape[1], bins * count, bins * count))
    at = (float(start) + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)) * float(size))[None]
    at += shift * (np.abs(at) + abs(start) + abs(end))
    is_inside, at = (at >= -1) & (at <= length), at.clip(0, length - 1)
    low = at.astype(np.intp)
    return [(low, (1 - (at - low)) * is_inside), (np.minimum(low + 1, length - 1), (at - low) * is_inside)]


def _roi_align(call: Call, shifts: Sequence[float], sizes: bool, x: Array, regions: Array, images: Array) -> Array:
    """Compute RoiAlign. Under `max`, ONNX takes the largest weighted pixel, and not the largest sample."""
    bins, results = (call.attr("output_height"), call.attr("output_width")), []
    for region, image in zip(regions, images, strict=True):
        rows, columns = (
            _region_taps(call, region[1 - axis :: 2], bins[axis], x.shape[2 + axis], shifts[axis]) for axis in (0, 1)
        )
        taps = [[(at[..., None, None], weight[..., None, None]) for at, weight in rows], columns]
        terms = _terms(np.moveaxis(x[image], 0, -1)[None], taps)
        if not (count := rows[0][0].shape[-1] * columns[0][0].shape[-1]):
            results.append(np.zeros((*bins, x.shape[1])))
        elif call.attr("mode") == "max" and not sizes:
            results.append(reduce(np.maximum, (weight * values for weight, values in terms))[0].max((1, 3)))
        else:  # the roundings of a sum grow with the root of its terms
            total = _mixed(terms, sizes)[0]
            results.append(total.max((1, 3)) * math.sqrt(count) if sizes else total.mean((1, 3)))
    return np.moveaxis(np.array(results), -1, 1)


def _sampled(sampler: Sampler, call: Call) -> Tensor:
    shapes.within_limits(call)
    x, operands = call[0], call.operands.values()
    refuse_if(x.dtype.name not in FLOAT_NAMES, f"We have no limits for {x.dtype.name}.")
    refuse_if(not all(each.size for each in operands), "One of its inputs is empty.")
    refuse_if(not np.isfinite(call[1].value).all(), "Its coordinates hold inf or NaN.")
    no_shift = np.zeros(x.rank - 2)

    def result(shifts: Array, sizes: bool, *arrays: Array) -> Array:
        return sampler(call, shifts, sizes, *(each.astype(np.float64) for each in arrays[:2]), *arrays[2:])

    def slack(unit: float, y: Array, *arrays: Array) -> Array:
        centre, corners = result(no_shift, False, *arrays), product((-1, 1), repeat=len(no_shift))
        moved = (result(np.multiply(corner, COORDINATE_ROUNDINGS * unit), False, *arrays) for corner in corners)
        units = F32_ULPS if unit == FLOATS["f32"].unit_roundoff else 2
        return np.asarray(
            units * unit * result(no_shift, True, *arrays) + reduce(np.fmax, (abs(each - centre) for each in moved))
        )

    return computed(lambda *arrays: result(no_shift, False, *arrays).astype(x.dtype), *operands, slack=slack)


LOWERINGS: dict[str, Lowering] = {
    "GridSample": partial(_sampled, _grid_sample),
    "RoiAlign": partial(_sampled, _roi_align),
}
