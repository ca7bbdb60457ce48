"""Say where the wrong values lie. A region is named only if it holds them all, and not by chance."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding
from graph_validate.core.tensors import PLAIN_AXES, TensorSpec

CHANCE = 0.02  # at most this likely, that as many values drawn at random would all fall in the region
VECTOR_LANES = (4, 8, 16)
EVERYWHERE_SHARE = 0.75  # of the positions, and of the channels or of each other axis
MOST_LISTED = 12
WIDEST_FRAME = 8


class Region(NamedTuple):
    code: str
    wording: str
    places: Array


def _frames(hit: Array, axes: str = "") -> Iterator[Region]:
    y, x = np.ogrid[: hit.shape[0], : hit.shape[1]]
    depth = np.minimum(np.minimum(y, y[::-1]), np.minimum(x, x[:, ::-1]))
    if (width := int(depth[hit].max()) + 1) <= WIDEST_FRAME and hit[depth < width].mean() >= EVERYWHERE_SHARE:
        wording = f"along axes {' and '.join(axes)} that is {width}" if axes else f"that is {width} pixels"
        yield Region("border", f"in a frame {wording} wide", depth < width)


def _spatial_regions(hit: Array, border: "Array | None") -> Iterator[Region]:
    y, x = np.ogrid[: hit.shape[0], : hit.shape[1]]
    first_y, first_x = np.unravel_index(hit.argmax(), hit.shape)
    last_y, last_x = hit.shape[0] - 1, hit.shape[1] - 1
    yield Region("one-pixel", f"at one position (h={first_y}, w={first_x})", (y == first_y) & (x == first_x))
    yield Region("last-column", f"in the last column (w={last_x})", x == last_x)
    yield Region("last-row", f"in the last row (h={last_y})", y == last_y)
    yield Region("first-column", "in the first column", x == 0)
    yield Region("first-row", "in the first row", y == 0)
    yield Region("last-row-and-column", "in the last row and the last column", (y == last_y) | (x == last_x))
    if border is not None:
        yield Region("border", "on the border, where the window reaches into the padding", border)
    yield Region("border", "on the border", (y == 0) | (x == 0) | (y == last_y) | (x == last_x))
    yield from _frames(hit)
    yield Region("one-column", f"in one column (w={first_x})", x == first_x)
    yield Region("one-row", f"in one row (h={first_y})", y == first_y)


def _one_index(hit: Array, axis: str, code: str, wording: str) -> Iterator[Region]:
    first = int(hit.argmax())
    yield Region(code, f"{wording} ({axis}={first} of {len(hit)})", np.arange(len(hit)) == first)


def _tails(hit: Array, axis: str, code: str, wording: str) -> Iterator[Region]:
    for lanes in VECTOR_LANES:
        start = len(hit) // lanes * lanes
        places = np.zeros(len(hit), bool)
        places[start:] = True
        yield Region(code, f"{wording} past the last multiple of {lanes} ({axis}{start} and up, of {len(hit)})", places)


def _batch_regions(hit: Array) -> Iterator[Region]:
    yield from _one_index(hit, "n", "one-image", "in one image of the batch")
    if hit[1:].all():
        yield Region("later-images", "in the images after the first", np.arange(len(hit)) > 0)


def _candidates(axes: str, hit: Array, border: "Array | None") -> Iterator[Iterator[Region]]:
    """Yield lists of regions. At most one region of each list is named."""
    if axes == "hw":
        yield _spatial_regions(hit, border)
    elif axes == "c":
        yield _one_index(hit, axes, "one-channel", "in one output channel")
        yield _tails(hit, "c=", "channel-tail", "in the output channels")
    elif axes == "n":
        yield _batch_regions(hit)
    else:
        yield _one_index(hit, axes, "one-index", f"at one index of axis {axes}")
        yield _tails(hit, f"{axes}=", "axis-tail", f"along axis {axes}")


def _holds_them_all(region: Region, hit: Array, count: int) -> bool:
    places = np.broadcast_to(region.places, hit.shape)
    return not (hit & ~places).any() and float(places.mean()) ** count <= CHANCE


def _named(regions: Iterator[Region], hit: Array, count: int) -> list[Finding]:
    region = next((region for region in regions if _holds_them_all(region, hit, count)), None)
    return [Finding(region.code, f"The wrong values are all {region.wording}.")] if region else []


def _indices(axis: str, hit: Array, count: int) -> list[Finding]:
    """Name a band or a set of indices. Either is chosen to fit, so chance has had a try at each of that size."""
    at, length = np.flatnonzero(hit), len(hit)

    def by_chance(size: int, log_tries: float) -> bool:
        return log_tries + count * math.log(size / length) > math.log(CHANCE)

    width = int(at[-1] - at[0]) + 1
    if 1 < len(at) >= EVERYWHERE_SHARE * width and not by_chance(width, math.log(length)):
        return [Finding("band", f"The wrong values fill a band of axis {axis}: {at[0]} to {at[-1]}, of {length}.")]
    log_sets = math.lgamma(length + 1) - math.lgamma(len(at) + 1) - math.lgamma(length - len(at) + 1)
    if len(at) >= EVERYWHERE_SHARE * length or by_chance(len(at), log_sets):
        return []
    code, noun = ("some-channels", "output channels") if axis == "c" else ("some-indices", f"indices of axis {axis}")
    listing = ", ".join(map(str, at[:MOST_LISTED])) + (", ..." if len(at) > MOST_LISTED else "")
    return [Finding(code, f"The wrong values are all in {len(at)} of the {length} {noun}: {axis}={listing}.")]


def locate(spec: TensorSpec, wrong: Array, border: "Array | None") -> list[Finding]:
    """`wrong` has the output's shape."""
    count = int(wrong.sum())
    if count == 1 < wrong.size:
        place = ", ".join(f"{axis}={index}" for axis, index in spec.place(int(wrong.argmax())).items())
        return [Finding("one-element", f"One element is wrong: {place}.")]
    hits = {
        axes: np.asarray(wrong.any(axis=tuple(at for at, other in enumerate(spec.axes) if other not in axes)))
        for axes in ("hw", "c", "n", *PLAIN_AXES)
        if axes in spec.axes
    }
    findings = []
    for axes, hit in hits.items():
        named = [finding for regions in _candidates(axes, hit, border) for finding in _named(regions, hit, count)]
        lines = {"h": hit.max(axis=1), "w": hit.max(axis=0)} if axes == "hw" else {axes: hit}
        findings += named or [finding for axis, line in lines.items() for finding in _indices(axis, line, count)]
    if wrong.ndim > 1 and PLAIN_AXES[0] in hits:  # a kernel may well take such a tensor as one long row
        findings += _named(
            _tails(wrong.reshape(-1), "element ", "flat-tail", "in the elements"), wrong.reshape(-1), count
        )
    for at in range(wrong.ndim - 1) if PLAIN_AXES[0] in hits and not findings else ():
        hit = np.asarray(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other not in (at, at + 1))))
        findings += _named(_frames(hit, spec.axes[at : at + 2]), hit, count)
    if findings:
        return findings
    share = f"{count / wrong.size:.0%} of the places" if count * 100 >= wrong.size else f"{count} places"
    if all(hit.mean() >= (1 if axes == "n" else EVERYWHERE_SHARE) for axes, hit in hits.items()):
        across = "across positions and channels" if "c" in hits else "along every axis"
        if "c" in hits and not hits["c"].all():
            across = f"in {hits['c'].sum()} of {len(hits['c'])} channels"
        return [Finding("everywhere", f"The wrong values lie everywhere: {share}, {across}.")]
    return [Finding("scattered", f"The wrong values are scattered over {share}, in no pattern that we know.")]
