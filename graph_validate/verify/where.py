"""Say where the wrong values lie. A region is named only if it holds them all, and not by chance."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.geometry import Axis
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding
from graph_validate.verify.compare import coordinates

CHANCE = 0.02
Region = tuple[str, str, Array]  # code, wording, and the places that it covers


def _border(axis: Axis) -> Array:
    """The outputs whose window reaches into the padding."""
    first = np.arange(axis.outputs) * axis.stride - axis.before
    touches: Array = (first < 0) | (first + axis.reach > axis.size)
    return touches


def _spatial_regions(params: ExampleParams, hit: Array) -> Iterator[Region]:
    geometry = params.geometry
    y, x = np.ogrid[: hit.shape[0], : hit.shape[1]]
    first_y, first_x = np.unravel_index(hit.argmax(), hit.shape)
    last_y, last_x = hit.shape[0] - 1, hit.shape[1] - 1
    yield "one-pixel", f"at one position (h={first_y}, w={first_x})", (y == first_y) & (x == first_x)
    yield "last-column", f"in the last column (w={last_x})", x == last_x
    yield "last-row", f"in the last row (h={last_y})", y == last_y
    yield "first-column", "in the first column", x == 0
    yield "first-row", "in the first row", y == 0
    yield "last-row-and-column", "in the last row and the last column", (y == last_y) | (x == last_x)
    if geometry.padded:
        padding = _border(geometry.y)[:, None] | _border(geometry.x)
        yield "border", "on the border, where the window reaches into the padding", padding
    yield "border", "on the border", (y == 0) | (x == 0) | (y == last_y) | (x == last_x)
    yield "one-column", f"in one column (w={first_x})", x == first_x
    yield "one-row", f"in one row (h={first_y})", y == first_y


def _channel_regions(hit: Array) -> Iterator[Region]:
    channels, first = np.arange(len(hit)), int(hit.argmax())
    yield "one-channel", f"in one output channel (c={first} of {len(hit)})", channels == first


def _tail_regions(hit: Array) -> Iterator[Region]:
    for multiple in (4, 8, 16):
        start = len(hit) // multiple * multiple
        wording = f"in the output channels past the last multiple of {multiple} (c={start} and up, of {len(hit)})"
        yield "channel-tail", wording, np.arange(len(hit)) >= start


def _batch_regions(hit: Array) -> Iterator[Region]:
    images, first = np.arange(len(hit)), int(hit.argmax())
    yield "one-image", f"in one image of the batch (n={first} of {len(hit)})", images == first
    yield "later-images", "in the images after the first", images > 0


def _first_that_holds(regions: Iterator[Region], hit: Array, count: int) -> Iterator[Finding]:
    for code, wording, region in regions:
        region = np.broadcast_to(region, hit.shape)
        if not (hit & ~region).any() and float(region.mean()) ** count <= CHANCE:
            yield Finding(code, f"The wrong values are all {wording}.")
            return


def locate(params: ExampleParams, wrong: Array) -> list[Finding]:
    """`wrong` is [pixel, channel]."""
    count = int(wrong.sum())
    if count == 1 < wrong.size:
        at = coordinates(params, *divmod(int(wrong.argmax()), wrong.shape[1]))
        return [Finding("one-element", f"One element is wrong: {', '.join(f'{k}={v}' for k, v in at.items())}.")]
    nhwc = wrong.reshape(params.geometry.out_nhwc)
    positions, channels, images = (np.asarray(nhwc.any(axis=axes)) for axes in ((0, 3), (0, 1, 2), (1, 2, 3)))
    findings = [
        *_first_that_holds(_spatial_regions(params, positions), positions, count),
        *_first_that_holds(_channel_regions(channels), channels, count),
        *_first_that_holds(_tail_regions(channels), channels, count),
        *_first_that_holds(_batch_regions(images), images, count),
    ]
    if findings:
        return findings
    share = f"{count / wrong.size:.0%} of the places" if count * 100 >= wrong.size else f"{count} places"
    if min(positions.mean(), channels.mean()) >= 0.75 and images.all():
        return [Finding("everywhere", f"The wrong values lie everywhere: {share}, across positions and channels.")]
    return [Finding("scattered", f"The wrong values are scattered over {share}, in no pattern that we know.")]
