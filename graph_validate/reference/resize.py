"""Resizing by the nearest pixel, or between the four nearest. docs/limits.md explains the bounds."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import finished, input_slack, real_values, ulps_unit
from graph_validate.reference.expected import PATCH_ELEMENTS, Expected, Rows, Standard, plain_tiles, row_indices

SIDES, FACTORS = "hw", {"h": "factor-y", "w": "factor-x"}
SHORT_ONE = 2**10  # LiteRT's 8-bit kernels keep 10 fraction bits of the ratio, and of each coordinate
COORDINATE_ROUNDINGS = 4  # in float32: the ratio, its reciprocal, the product, and the shift
NEAREST_RULES = {
    "floor": (0, np.floor),
    "ceil": (0, np.ceil),
    "round-prefer-ceil": (0.5, np.floor),
    "round-prefer-floor": (-0.5, np.ceil),
}


def _fraction(layer: Layer, side: str) -> tuple[int, int, int]:
    """Return a, b and c, such that output i lies at (a * i + b) / c in the input."""
    size, outputs, rule = layer.input.length(side), layer.output.length(side), layer.attrs["coordinates"]
    if rule == "align-corners":
        return (size - 1, 0, outputs - 1) if outputs > 1 else (0, 0, 1)
    if factor := layer.attrs.get(FACTORS[side]):
        outputs, size = float(np.float32(factor)).as_integer_ratio()
    return (2 * size, size - outputs, 2 * outputs) if rule == "half-pixel" else (size, 0, outputs)


def _coordinates(layer: Layer, side: str, outputs: Array) -> Array:
    a, b, c = _fraction(layer, side)
    return np.asarray((a * outputs + b) / c)


def _short_coordinates(layer: Layer, side: str, outputs: Array) -> Array:
    a, _, c = _fraction(layer, side)
    ratio = (SHORT_ONE * a + c // 2) // c
    start = ratio // 2 - SHORT_ONE // 2 if layer.attrs["coordinates"] == "half-pixel" else 0
    return np.asarray((ratio * outputs + start) / SHORT_ONE)


def _places(layer: Layer, rows: Rows) -> tuple[Array, ...]:
    return np.unravel_index(row_indices(rows), [layer.output.length(axis) for axis in "nhw"])


def _images(layer: Layer, tensors: Tensors) -> Array:
    return layer.input.as_matrix(tensors["input"]).reshape([layer.input.length(axis) for axis in "nhwc"])


def _nearest_indices(layer: Layer, side: str, outputs: Array) -> list[Array]:
    """Return the right index, and those that a float32 coordinate just below or above the right one would give."""
    (a, b, c), (shift, rule) = _fraction(layer, side), NEAREST_RULES[layer.attrs["nearest-mode"]]
    at = _coordinates(layer, side, outputs)
    exact = a == 0 or (np.frexp(a / c)[0] == 0.5 and a * outputs.max() < c << 22)
    doubt = 0 if exact else COORDINATE_ROUNDINGS * FLOATS["f32"].unit_roundoff * (np.abs(at) + (1 if b else 0))
    return [
        rule(at + shift + step * doubt).clip(0, layer.input.length(side) - 1).astype(np.intp) for step in (0, -1, 1)
    ]


def nearest(layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    """Where a coordinate's rounding decides between pixels, any of them is right."""
    images = _images(layer, tensors)

    def tile(rows: Rows, columns: slice, image: Array, y: Array, x: Array) -> Expected:
        value = real_values(layer.input, images[image, y, x, columns])
        slack = np.zeros(value.shape) + np.nan_to_num(input_slack(layer, standard, "input", value), nan=0)
        return finished(layer, standard, Expected(rows, columns, value, slack))

    for rows, columns in plain_tiles(layer.output, sample):
        image, *outputs = _places(layer, rows)
        (y, *ys), (x, *xs) = (_nearest_indices(layer, side, at) for side, at in zip(SIDES, outputs, strict=True))
        own, doubtful = tile(rows, columns, image, y, x), (ys[0] != ys[1]) | (xs[0] != xs[1])
        if doubtful.any():
            others = (tile(rows, columns, image, y, x) for y in ys for x in xs)
            choices = np.stack([np.stack([each.value, each.bound], -1) for each in others], -2)
            reach = (np.abs(choices[..., 0] - own.value[..., None]) + choices[..., 1]).max(-1)
            bound, unknown = np.where(doubtful[:, None], reach, own.bound), doubtful[:, None] & ~np.isfinite(reach)
            own = own._replace(bound=bound, undefined=unknown if unknown.any() else None, choices=choices)
        yield own


def _sizes_and_slopes(layer: Layer, images: Array) -> Array:
    """Return, for each image and channel, its largest real value and its largest steps along h and along w."""
    found, (_, height, width, channels) = np.zeros((3, len(images), images.shape[3])), images.shape
    step = max(PATCH_ELEMENTS // (width * channels), 1)
    at_once = max(step // height, 1)
    for some in (slice(first, first + at_once) for first in range(0, len(images), at_once)):
        for top in range(0, height, step):
            part = real_values(layer.input, images[some, top : top + step + 1])
            for largest, values in zip(
                found[:, some], (part, np.diff(part, axis=1), np.diff(part, axis=2)), strict=True
            ):
                np.maximum(largest, np.abs(values).max(axis=(1, 2), initial=0), out=largest)
    return found


def _between(layer: Layer, images: Array, image: Array, at: list[Array], columns: slice, clamped: bool) -> Array:
    corners = []
    for places, size in zip(at, images.shape[1:3], strict=True):
        low = np.floor(places).clip(0, max(size - 2, 0)).astype(np.intp)
        share = (places.clip(0, size - 1) if clamped else places)[:, None] - low[:, None]
        corners.append(((low, 1 - share), (np.minimum(low + 1, size - 1), share)))
    parts = (
        real_values(layer.input, images[image, y, x, columns]) * (a * b) for y, a in corners[0] for x, b in corners[1]
    )
    return np.asarray(sum(parts))


def bilinear(
    layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None", clamped: bool = True
) -> Iterator[Expected]:
    """Without `clamped`, the diagnosis lets the edges run on."""
    images, unit = _images(layer, tensors), ulps_unit(layer, standard)
    found = _sizes_and_slopes(layer, images)
    for rows, columns in plain_tiles(layer.output, sample):
        image, *outputs = _places(layer, rows)
        size, *slopes = found[:, image, columns]
        at = [_coordinates(layer, side, places) for side, places in zip(SIDES, outputs, strict=True)]
        value = _between(layer, images, image, at, columns, clamped)
        moved = sum(slope * (np.abs(places) + 1)[:, None] for slope, places in zip(slopes, at, strict=True))
        bound = unit * (size + moved / 2)  # a slope is up to twice the size, and a coordinate has few roundings
        if not layer.quantised:
            bound += input_slack(layer, standard, "input", size) + 4 * FLOATS[standard.arithmetic].tiny
        elif layer.input.dtype.itemsize == 1:
            short = [_short_coordinates(layer, side, places) for side, places in zip(SIDES, outputs, strict=True)]
            bound += np.abs(_between(layer, images, image, short, columns, clamped) - value) + sum(slopes) / SHORT_ONE
        # A weight of zero turns inf into NaN, and which pixels get one depends on the rounding.
        yield finished(layer, standard, Expected(rows, columns, value, bound, undefined=~np.isfinite(size)))
