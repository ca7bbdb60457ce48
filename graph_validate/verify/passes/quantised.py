"""The passes of the quantised types."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, Shape, Tensors, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.reference.weighted import clamp_limits, multipliers
from graph_validate.verify.passes.draw import Draw, Drawn, mean_square, sample, widest_integer
from graph_validate.verify.passes.scales import (
    PREFIXES,
    as_scale,
    choose_offset,
    code_range,
    scales_are_fixed,
    with_multiplier,
    with_offsets,
)

# The standard deviation of the outputs, as a share of half their range.
RANDOM_FILL = 0.45
# Where a bias can bring the largest sums back into range, a step stays fine enough to show one lost 16-bit carry.
LEAST_8_BIT_MULTIPLIER = 2.0**-14
INT32_BUDGET = 2**30  # for the sum and for the bias: 8-bit kernels are entitled to a 32-bit accumulator


def _offset(params: ExampleParams, role: str) -> int:
    return int(getattr(params, f"{PREFIXES[role]}offset"))


def _dtype(params: ExampleParams, role: str) -> "np.dtype[Any]":
    return numpy_dtype(params.weights_type if role == "weights" else params.type)


def _shape(draw: Draw, role: str) -> Shape:
    return draw.filters_shape if role == "weights" else draw.params.shapes.input


def _codes_between(draw: Draw, role: str, low: Any, high: Any) -> Array:
    """The limits are numbers, or for weights one number per output channel."""
    dtype, limits = _dtype(draw.params, role), code_range(draw.params, role)
    low, high = (np.clip(np.rint(limit), *limits).astype(dtype) for limit in (low, high))
    if low.ndim:
        low, high = low[:, None, None], high[:, None, None]
    codes: Array = draw.rng.integers(low, high, _shape(draw, role), dtype, endpoint=True)
    return codes


def _operand(draw: Draw, params: ExampleParams, role: str) -> Array:
    if (file := draw.file(role)) is not None:
        return file
    if real := draw.real_range(role):
        scale = np.asarray(getattr(params, f"{PREFIXES[role]}scale"))
        return _codes_between(draw, role, *(limit / scale + _offset(params, role) for limit in real))
    dtype = _dtype(params, role)
    codes: Array = draw.rng.integers(*code_range(params, role), _shape(draw, role), dtype, endpoint=True)
    return codes


class _Sums(NamedTuple):
    """For each output channel, what its sums will be like."""

    mean: Array
    noise: Array  # the spread that no bias can take away


def _estimate(draw: Draw, params: ExampleParams, x: Array, w: Array) -> _Sums:
    inputs, offset, flat = sample(x), _offset(params, "weights"), w.reshape(len(w), -1)
    total = flat.sum(axis=1, dtype=np.float64)
    squares = np.einsum("ok,ok->o", flat, flat, dtype=np.float64) - 2 * offset * total + flat.shape[1] * offset**2
    average = inputs.sum() / inputs.size
    mean = (average - _offset(params, "input")) * (total - flat.shape[1] * offset) * draw.live_share
    variance = (inputs @ inputs / inputs.size - average**2) * squares * draw.live_share
    if params.no_bias or "bias" in draw.case.files:
        variance += mean**2
    elif params.geometry.padded:
        variance += (mean / 3) ** 2  # windows at the border lose a part of the mean
    return _Sums(mean, np.sqrt(np.maximum(variance, 1)))


def _window(params: ExampleParams) -> tuple[float, float]:
    """The middle of the unclamped codes, as steps from the output offset, and how far outputs may stray from it."""
    low, high = (limit - _offset(params, "output") for limit in clamp_limits(params))
    return (0, max(-low, high, 1)) if params.no_bias else ((low + high) / 2, max((high - low) / 2, 1))


def _bias(draw: Draw, params: ExampleParams, mean: "Array | float", size: "Array | float") -> Array:
    """Takes `mean` out of each channel's sums, and moves them to the middle of the range, give or take `size`."""
    if (file := draw.file("bias")) is not None:
        return file
    limit = 2**46 if params.type == "qsymm16" else INT32_BUDGET  # LiteRT's 16-bit kernels allow 48 bits
    bias: Array = _window(params)[0] / multipliers(params) - mean + draw.biases(np.maximum(size, 2))
    return bias.clip(-limit, limit).round().astype(params.bias_type)


def _narrowed(draw: Draw, params: ExampleParams, role: str, factor: Any) -> tuple[Array, Any]:
    """The operand drawn closer to its offset, and the factor that was reached: it keeps three codes at least."""
    low, high = code_range(params, role)
    centre = min(max(_offset(params, role), low), high)
    reach = max(centre - low, high - centre)
    factor = np.clip(factor, 1 / reach, 1)
    return _codes_between(draw, role, centre - reach * factor, centre + reach * factor), factor


def _fit_operands(draw: Draw, params: ExampleParams, x: Array, w: Array, excess: Array) -> tuple[Array, Array]:
    """The scales are the user's, and leave each channel `excess` times too wide: narrow the operands."""
    free = [role for role in ("input", "weights") if role not in draw.case.files and not draw.real_range(role)]
    if "input" in free:
        x, factor = _narrowed(draw, params, "input", float(np.median(excess)) ** (-1 / len(free)))
        excess = excess * factor
    if "weights" in free:
        w, factor = _narrowed(draw, params, "weights", 1 / excess)
        density = np.maximum((excess * factor) ** -2.0, 2 / params.geometry.depth)
        _thin_out(draw, params, w, density[:, None, None])
    return x, w


def _thin_out(draw: Draw, params: ExampleParams, w: Array, density: Any) -> None:
    if np.min(density) < 0.99:
        zero = np.clip(_offset(params, "weights"), *code_range(params, "weights"))
        step, shares = max(2**20 // w[0].size, 1), np.broadcast_to(density, (len(w), 1, 1))
        for start in range(0, len(w), step):
            filters = w[start : start + step]
            filters[draw.rng.random(filters.shape, np.float32) > shares[start : start + step]] = zero


def random(draw: Draw) -> Drawn:
    params = with_offsets(draw)
    x, w = _operand(draw, params, "input"), _operand(draw, params, "weights")
    sums, wanted = _estimate(draw, params, x, w), _window(params)[1] * RANDOM_FILL
    if not scales_are_fixed(params):
        params = with_multiplier(draw, params, wanted / float(sums.noise.mean()))
    elif (excess := sums.noise * multipliers(params) / wanted).max() > 1:
        x, w = _fit_operands(draw, params, x, w, excess)
        sums = _estimate(draw, params, x, w)
    return params, Tensors(x, w, _bias(draw, params, sums.mean, wanted / multipliers(params)))


def _ends(draw: Draw, role: str, highest: Array) -> Array:
    low, high = code_range(draw.params, role)
    codes = np.full(highest.shape, low, _dtype(draw.params, role))
    np.putmask(codes, highest.view(bool), high)
    return codes


def _far_offsets(draw: Draw, sign: int) -> Draw:
    """Offsets that are ours to choose go to the far end of their range, where 8-bit products are largest."""
    params, changes = draw.params, {}
    for role, name in (("input", params.type), ("weights", params.weights_type)):
        movable = name == "qasymm8" or (role, name) == ("input", "qasymm8_signed")
        if movable and getattr(params, f"{PREFIXES[role]}offset") is None:
            changes[f"{PREFIXES[role]}offset"] = code_range(params, role)[sign < 0] + sign
    return draw._replace(case=draw.case._replace(params=params.changed(changes)))


def _constant_input(draw: Draw, sign: int) -> Drawn:
    params, highest = with_offsets(_far_offsets(draw, sign)), draw.coin(draw.filters_shape)
    # Two filters in three have one sign. The first agrees with the input, so that relu does not hide it.
    first = draw.repeat // len(EXTREMES) % 3
    highest[first::3], highest[(first + 1) % 3 :: 3] = sign > 0, sign < 0
    x = np.full(params.shapes.input, code_range(params, "input")[sign > 0], _dtype(params, "input"))
    w = _ends(draw, "weights", highest)
    if params.type != "qsymm16":
        _thin_out(draw, params, w, INT32_BUDGET / (params.geometry.depth * 255**2))
    mean, reach = _estimate(draw, params, x, w).mean, _window(params)[1]
    if scales_are_fixed(params):
        return params, Tensors(x, w, _bias(draw, params, mean, reach / 2 / multipliers(params)))
    # The largest sums stay inside the range, where a lost high bit shows.
    largest = max(float(np.abs(mean).max()) / draw.live_share, 1)
    if params.type != "qsymm16" and not params.no_bias and 0.7 * reach / largest < LEAST_8_BIT_MULTIPLIER:
        params = with_multiplier(draw, params, LEAST_8_BIT_MULTIPLIER)
        return params, Tensors(x, w, _bias(draw, params, mean, reach / 2 / multipliers(params)))
    params = with_multiplier(draw, params, 0.7 * reach / largest)
    return params, Tensors(x, w, _bias(draw, params, 0, largest / 8))


def _mixed_input(draw: Draw, fill: float) -> Drawn:
    params = with_offsets(draw)
    x, w = _ends(draw, "input", draw.coin(params.shapes.input)), _ends(draw, "weights", draw.coin(draw.filters_shape))
    sums, reach = _estimate(draw, params, x, w), _window(params)[1]
    if scales_are_fixed(params):  # they may leave the sums small, so the bias carries channels past the ends
        return params, Tensors(x, w, _bias(draw, params, sums.mean, min(fill, 3) * reach / multipliers(params)))
    params = with_multiplier(draw, params, min(reach * fill / float(sums.noise.mean()), 0.8))
    return params, Tensors(x, w, _bias(draw, params, sums.mean, sums.noise / 2))


EXTREMES = (
    partial(_mixed_input, fill=1.2),
    partial(_constant_input, sign=1),
    partial(_constant_input, sign=-1),
    partial(_mixed_input, fill=300),  # quotients past 16 bits, for a narrowing that wraps on the way to the clamp
)


def extremes(draw: Draw) -> Drawn:
    return EXTREMES[draw.repeat % len(EXTREMES)](draw)


def _roomy_offset(draw: Draw, role: str, below: float, above: float) -> int:
    """The user's offset if the codes around it have room, since their kernel may know no other."""
    given, (low, high) = getattr(draw.params, f"{PREFIXES[role]}offset"), code_range(draw.params, role)
    return int(given) if given is not None and low + below <= given <= high - above else choose_offset(draw, role)


def _cancel_in_pairs(draw: Draw, x: Array, w: Array, depth_left: float) -> None:
    """Even sums of ones can outgrow 8 bits, and a clamp would hide a lost tap. So random pairs of channels get equal
    inputs and opposite weights: every product still counts, but only `depth_left` of them add to the spread."""
    geometry, channels = draw.params.geometry, w.shape[2]
    pairs = int((channels - depth_left / geometry.taps) // 2)
    if pairs > 0:
        first, second = draw.rng.permutation(channels)[: 2 * pairs].reshape(2, pairs)
        for taps in w:
            taps[:, second] = -taps[:, first]
        by_channel = np.moveaxis(x, draw.params.shapes.axes.index("c"), 0)
        starts = np.arange(geometry.groups)[:, None] * channels
        by_channel[starts + second] = by_channel[starts + first]


def exact(draw: Draw) -> Drawn:
    params = draw.params
    low, high = code_range(params, "output")
    rectified, quarter = params.activation != "none", (high - low) / 4
    offsets = {role: _roomy_offset(draw, role, 2, 2) for role in ("input", "weights")}
    output_offset = _roomy_offset(draw, "output", 0 if rectified else quarter, quarter)
    room = high - output_offset if rectified else min(high - output_offset, output_offset - low)
    top, step = widest_integer(params.geometry.depth, room / 4), 2 if draw.halved else 1
    for role, offset in offsets.items():
        top = min(top, min(offset - code_range(params, role)[0], code_range(params, role)[1] - offset) // step)
    x = draw.nonzero_integers(top, params.shapes.input)
    x *= draw.sign * step
    w = draw.nonzero_integers(top, draw.filters_shape)
    _cancel_in_pairs(draw, x, w, max((room / 4) ** 2, params.geometry.taps))
    x += offsets["input"]
    w += offsets["weights"]
    sigma = mean_square(top) * math.sqrt(params.geometry.depth)
    bias = draw.sign * step * draw.nonzero_integers(int(min(sigma, room / 4)) + 1, (len(w),))
    # Powers of two, so the multiplier is exact, and so small that relu6's limit lies beyond the codes.
    unit = 2.0 ** -(7 if params.type == "qsymm16" else 3)
    scales = {
        "scale": unit,
        "weights_scale": (unit,) * len(w) if params.per_channel else unit,
        "output_scale": step * unit**2,
    }
    chosen = {"offset": offsets["input"], "weights_offset": offsets["weights"], "output_offset": output_offset}
    codes = x.astype(_dtype(params, "input")), w.astype(_dtype(params, "weights")), bias.astype(params.bias_type)
    return params.changed(scales | chosen), Tensors(*codes)


def moved(draw: Draw) -> Drawn:
    given = draw.params
    known = {
        "scale": given.scale or given.output_scale,
        "offset": given.output_offset if given.offset is None else given.offset,
    }
    params = with_offsets(draw._replace(case=draw.case._replace(params=given.changed(known))))
    scale = params.scale or as_scale(draw.rng.uniform(0.01, 0.03))
    params = params.changed({"scale": scale, "output_scale": scale, "output_offset": params.offset})
    return params, Tensors(_operand(draw, params, "input"))


PASSES = {"random": random, "user": random, "exact": exact, "extremes": extremes, "moved": moved}
