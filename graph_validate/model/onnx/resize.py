"""ONNX's Resize and Upsample: as one of our layers where they can be, and else from the schema's formulas."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.model import sizes
from graph_validate.model.steps import Call
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, computed
from graph_validate.model.unspecified import left_open
from graph_validate.reference.bounds import F32_ULPS
from graph_validate.reference.resize import COORDINATE_ROUNDINGS, NEAREST_RULES
from graph_validate.targets.base import refuse_if

COORDINATES = {"half_pixel": "half-pixel", "align_corners": "align-corners", "asymmetric": "asymmetric"}


class Axis(NamedTuple):
    place: int
    length: int
    resized: int
    scale: float  # coordinates follow it, also where the size was rounded
    region: tuple[float, float]


def _is_modern(call: Call) -> bool:
    return call.node.kind == "Resize" and bool(call.attr(".opset") > 10)


def _rule(call: Call) -> str:
    return str(call.attr("coordinate_transformation_mode", "asymmetric"))  # the only one before opset 11


def _nearest_mode(call: Call) -> str:
    return str(call.attr("nearest_mode", "floor")).replace("_", "-")


def _axes(call: Call) -> list[Axis]:
    """Return the axes that the resize changes."""
    x, modern = call[0], _is_modern(call)
    indices = [range(x.rank)[axis] for axis in call.attr("axes") or range(x.rank)]
    lengths = [x.shape[index] for index in indices]
    refuse_if(not x.size, "Its input is empty.")
    if modern and 3 in call.operands and call[3].size:
        resized = call[3].numbers
        scales = [size / length for size, length in zip(resized, lengths, strict=True)]
        if (policy := call.attr("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(scales)
            resized = [int(scales[0] * length + 0.5) for length in lengths]
    else:
        scales = np.asarray(call.attr("scales") or call[2 if modern else 1].value, np.float32).tolist()
        resized = [int(np.float32(length) * np.float32(scale)) for length, scale in zip(lengths, scales, strict=True)]
    regions = [(0.0, 1.0)] * len(indices)
    if _rule(call) == "tf_crop_and_resize":
        regions = list(zip(*call[1].value.astype(np.float64).reshape(2, -1).tolist(), strict=True))
    axes = map(Axis._make, zip(indices, lengths, resized, scales, regions, strict=True))
    return sorted(axis for axis in axes if (axis.scale, axis.region) != (1, (0, 1)))


def _as_a_layer(call: Call, axes: list[Axis], shape: list[int]) -> Tensor:
    x, mode, rule, changed = call[0], call.attr("mode"), _rule(call), [axis.place for axis in axes]
    refuse_if(
        mode == "cubic" or call.attr("antialias"),
        "Our resize is bilinear or by the nearest pixel, with no antialiasing.",
    )
    # The coordinates follow these factors, and not the ratio of the sizes.
    factors = {
        axis.place: axis.scale
        for axis in axes
        if not math.isclose(axis.resized, axis.length * axis.scale, rel_tol=2**-23)
    }
    refuse_if(factors and rule == "half_pixel_symmetric", f"Our resize has no coordinates {rule}.")
    if rule == "half_pixel_symmetric" or (rule == "pytorch_half_pixel" and all(axis.resized > 1 for axis in axes)):
        rule = "half_pixel"
    refuse_if(rule not in COORDINATES, f"Our resize has no coordinates {rule}.")
    first = x.rank - 2 if min(changed, default=x.rank) >= x.rank - 2 else changed[0]
    refuse_if(changed and changed[-1] > first + 1, "Our resize changes two neighbouring axes, not more.")
    (*outer, height, width), inner = (1, 1, *x.shape[: first + 2]), math.prod(x.shape[first + 2 :])
    keys: dict[str, Any] = dict(zip(("output-height", "output-width"), [1, *shape[: first + 2]][-2:], strict=True))
    keys |= {"coordinates": COORDINATES[rule], "layout": "nhwc" if inner > 1 else "nchw"}
    keys |= {"factor-x" if place > first else "factor-y": factor for place, factor in factors.items()}
    if mode == "nearest":
        keys["nearest-mode"] = _nearest_mode(call)
    image = x.reshaped(-1, height, width, inner) if inner > 1 else x.reshaped(-1, outer[-1], height, width)
    return call.step("resize-nearest" if mode == "nearest" else "resize-bilinear", image, keys).reshaped(*shape)


def _coordinates(rule: str, axis: Axis, dtype: type = np.float64) -> Array:
    """Return where each output lies in the input."""
    at: Array = np.arange(axis.resized, dtype=dtype)
    if rule in ("align_corners", "tf_crop_and_resize"):
        (start, end), last = axis.region, axis.length - 1
        if axis.resized == 1:
            return at + ((start + end) * last / 2 if rule == "tf_crop_and_resize" else 0)
        return start * last + at * (end - start) * last / (axis.resized - 1)
    if rule == "asymmetric" or (rule == "pytorch_half_pixel" and axis.resized == 1):
        return at / axis.scale
    if rule == "half_pixel_symmetric":  # what the rounded size cuts off is shared between both ends
        return (at + 0.5 - axis.resized / 2) / axis.scale + (axis.length - 1) / 2
    return (at + 0.5) / axis.scale - (0 if rule == "tf_half_pixel_for_nn" else 0.5)


def _taps(call: Call, axis: Axis) -> tuple[Array, Array]:
    """Return the inputs that each output mixes, and their weights, both as [output, tap]."""
    cubic, squeeze = call.attr("mode") == "cubic", min(axis.scale, 1) if call.attr("antialias") else 1
    reach = math.ceil((2 if cubic else 1) / squeeze)
    sizes.check_scratch(call, "filter", (axis.resized, 2 * reach))
    centres = _coordinates(_rule(call), axis)[:, None]
    places = np.floor(centres).astype(np.intp) + np.arange(1 - reach, reach + 1)
    gap = np.abs(places - centres) * squeeze
    if cubic:  # Keys's kernel, in factors
        a = call.attr("cubic_coeff_a")
        weights = (gap - 1) * np.where(gap <= 1, (a + 2) * gap**2 - gap - 1, a * (gap - 2).clip(None, 0) ** 2)
    else:
        weights = (1 - gap).clip(0)
    inside = places.clip(0, axis.length - 1)
    if call.attr("exclude_outside") and (cubic or call.attr("antialias")):  # else it is what the nearest edge gives
        weights *= places == inside
    with np.errstate(all="ignore"):  # an output outside a region has no tap left, and is filled later
        return inside, weights / weights.sum(1, keepdims=True)


def _outside(call: Call, axis: Axis) -> Array:
    """Return a mask of the outputs that get the extrapolation value."""
    if _rule(call) != "tf_crop_and_resize":
        return np.zeros(axis.resized, bool)
    wide, narrow = (
        (at < 0) | (at > axis.length - 1)
        for at in (_coordinates(_rule(call), axis, t) for t in (np.float64, np.float32))
    )
    refuse_if((wide != narrow).any(), "Rounding decides whether its region ends inside the image.")
    return np.asarray(wide)


def _interpolated(call: Call, axes: list[Axis]) -> Tensor:
    """Interpolate in numpy. As in our bilinear resize, a rounded coordinate can shift a result by the image's range."""
    x, axes = call[0], sorted(axes, key=lambda axis: axis.scale)  # so that nothing on the way is larger than both ends
    filters = [(axis.place, *_taps(call, axis), _outside(call, axis)) for axis in axes]
    fill = call.attr("extrapolation_value")

    def resized(values: Array) -> Array:
        values = values.astype(np.float64)
        for index, places, weights, _ in filters:
            rows = np.moveaxis(values, index, -1)
            total = sum(rows[..., at] * weight for at, weight in zip(places.T, weights.T, strict=True))
            values = np.moveaxis(np.asarray(total), -1, index)
        for index, _, _, outside in filters:
            if outside.any():
                np.moveaxis(values, index, 0)[outside] = fill
        return values.astype(x.dtype)

    def slack(unit: float, y: Array, values: Array) -> Array:
        longest = max((axis.length for axis in axes), default=0)
        return np.asarray(unit * (F32_ULPS * np.abs(values).max().astype(np.float64) * (1 + longest) + np.abs(y)))

    return computed(resized, x, slack=slack)


def _picks(call: Call, axis: Axis) -> list[Array]:
    """Return the input that each output picks, then those for a float32 coordinate just below and just above."""
    at, (shift, rounded) = _coordinates(_rule(call), axis), NEAREST_RULES[_nearest_mode(call)]
    certain = math.frexp(axis.scale)[0] == 0.5 and _rule(call) not in ("align_corners", "half_pixel_symmetric")
    doubt = 0 if certain else COORDINATE_ROUNDINGS * FLOATS["f32"].unit_roundoff * (np.abs(at) + 1)
    return [rounded(at + shift + step * doubt).clip(0, axis.length - 1).astype(np.intp) for step in (0, -1, 1)]


def _nearest(call: Call, axes: list[Axis]) -> Tensor:
    x, picks = call[0], {axis.place: _picks(call, axis) for axis in axes}

    def picked(values: Array, choice: Sequence[Array]) -> Array:
        chosen = dict(zip(picks, choice, strict=True))
        return np.asarray(values[np.ix_(*(chosen.get(at, np.arange(size)) for at, size in enumerate(x.shape)))])

    def is_doubtful(*_: Array) -> Array:
        masks = ((low != high).reshape(-1, *[1] * (x.rank - 1 - place)) for place, (_, low, high) in picks.items())
        return np.asarray(sum(masks), bool)

    def is_either(theirs: Array, values: Array, *_: Array) -> Array:
        choices = product(*(each[1:] for each in picks.values()))
        return np.asarray(sum(theirs == picked(values, choice) for choice in choices), bool)

    ours = computed(lambda values: picked(values, [each[0] for each in picks.values()]), x)
    return left_open(call, ours, "the rounding of a coordinate between two pixels", is_doubtful, is_either)


def resize(call: Call) -> Tensor:
    axes, shape = _axes(call), list(call[0].shape)
    for axis in axes:
        shape[axis.place] = axis.resized
    if min(shape, default=0) < 0:
        raise ValueError(f"its output would have shape {tuple(shape)}")
    refuse_if(not all(shape), "Its output is empty.")
    sizes.check_output(call, shape)
    nearest = call.attr("mode") == "nearest"
    shrinks = any(axis.scale < 1 for axis in axes)
    refuse_if(nearest and shrinks and not _is_modern(call), "Runtimes differ on it, in this opset.")
    try:
        return _as_a_layer(call, axes, shape)
    except UnsupportedError as error:
        call.refusal = str(error)
        if nearest and _rule(call) != "tf_crop_and_resize":
            return _nearest(call, axes)
        if nearest or call[0].dtype.name not in FLOAT_NAMES:
            raise
        return _interpolated(call, axes)
