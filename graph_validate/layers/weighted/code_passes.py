"""The passes of the quantised types."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, Array, bias_type
from graph_validate.core.tensors import Layer
from graph_validate.layers.weighted.draws import biases, drawn, filters_or_file, live_share, mean_square, widest_integer
from graph_validate.layers.weighted.scales import SCALED_ROLES, scales_are_fixed, with_multiplier
from graph_validate.layers.window import is_padded
from graph_validate.reference.bounds import clamp_limits
from graph_validate.reference.weighted.expected import SCAN_ELEMENTS
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.reference.weighted.sums import multipliers
from graph_validate.verify.draw import Draw, Drawn, sample
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import choose_offset, with_offsets

# A "fill" is the size of the outputs, as a share of half their range.
RANDOM_FILL = 0.45  # as a standard deviation: a few outputs in a hundred saturate
LARGEST_SUM_FILL = 0.7  # the largest sums stay inside the range with their bias, where a lost high bit shows
SATURATING_FILL = 1.2  # about four outputs in ten saturate
FAR_PAST_FILL = 300  # quotients pass 16 bits, for a narrowing that wraps on the way to the clamp
LARGEST_BIAS_FILL = 3  # enough to carry most channels past an end
BELOW_ONE = 0.8  # some libraries take only multipliers below 1, and per-channel ones reach 1.2 times this
# Where a bias can bring the largest sums back into range, a step stays fine enough to show one lost 16-bit carry.
LEAST_8_BIT_MULTIPLIER = 2.0**-14
INT32_BUDGET = 2**30  # for the sum and for the bias: 8-bit kernels are entitled to a 32-bit accumulator
INT48_BUDGET = 2**46  # the same for LiteRT's 16-bit kernels, which allow 48 bits
NEARLY_DENSE = 0.99  # not worth thinning out
EXACT_SIGMAS = 4  # the exact pass's sums have this many standard deviations of room before a clamp


class _Sums(NamedTuple):
    """For each output channel, what its sums will be like."""

    mean: Array
    noise: Array  # the spread that no bias can take away


def _estimate(draw: Draw, x: Array, w: Array) -> _Sums:
    layer, live = draw.layer, live_share(draw.layer)
    inputs, offset, flat = sample(x), layer.inputs["weights"].zero, w.reshape(len(w), -1)
    total = flat.sum(axis=1, dtype=np.float64)
    squares = np.einsum("ok,ok->o", flat, flat, dtype=np.float64) - 2 * offset * total + flat.shape[1] * offset**2
    average = inputs.sum() / inputs.size
    mean = (average - layer.input.zero) * (total - flat.shape[1] * offset) * live
    variance = (inputs @ inputs / inputs.size - average**2) * squares * live
    if "bias" not in layer.inputs or "bias" in draw.case.files:
        variance += mean**2
    elif is_padded(layer):
        variance += (mean / 3) ** 2  # at the border, a 3x3 window loses a third of its taps, and so of its mean
    return _Sums(mean, np.sqrt(np.maximum(variance, 1)))


def _middle_and_reach(layer: Layer) -> tuple[float, float]:
    """The middle of the unclamped codes, as steps from the output offset, and how far outputs may stray from it."""
    low, high = (limit - layer.output.zero for limit in clamp_limits(layer))
    return ((low + high) / 2, max((high - low) / 2, 1)) if "bias" in layer.inputs else (0, max(-low, high, 1))


def _with_bias(draw: Draw, x: Array, w: Array, mean: "Array | float", size: "Array | float") -> Drawn:
    """It takes `mean` out of each channel's sums, and moves them to the middle of the range, give or take `size`."""
    layer, bias = draw.layer, draw.case.files.get("bias")
    if bias is None:
        limit = INT48_BUDGET if layer.type == "qsymm16" else INT32_BUDGET
        bias = _middle_and_reach(layer)[0] / multipliers(layer) - mean + biases(draw, np.maximum(size, 2))
        bias = bias.clip(-limit, limit).round().astype(bias_type(layer.type))
    return drawn(layer, x, w, bias)


def _narrowed(draw: Draw, role: str, like: Array, factor: Any) -> tuple[Array, Any]:
    """The operand drawn closer to its offset, and the factor that was reached: it keeps three codes at least."""
    low, high = draw.code_range(role)
    centre = min(max(draw.layer.inputs[role].zero, low), high)
    reach = max(centre - low, high - centre)
    factor = np.clip(factor, 1 / reach, 1)
    return draw.codes_between(role, centre - reach * factor, centre + reach * factor, like.shape), factor


def _fit_operands(draw: Draw, x: Array, w: Array, excess: Array) -> tuple[Array, Array]:
    """The scales are the user's, and leave each channel `excess` times too wide: narrow the operands."""
    free = [role for role in ("input", "weights") if role not in draw.case.files and not draw.real_range(role)]
    if "input" in free:
        x, factor = _narrowed(draw, "input", x, float(np.median(excess)) ** (-1 / len(free)))
        excess = excess * factor
    if "weights" in free:
        w, factor = _narrowed(draw, "weights", w, 1 / excess)
        density = np.maximum((excess * factor) ** -2.0, 2 / w[0].size)
        _thin_out(draw, w, density[:, None, None])
    return x, w


def _thin_out(draw: Draw, w: Array, density: Any) -> None:
    """All but this share of the weights become real zero."""
    if np.min(density) < NEARLY_DENSE:
        zero = np.clip(draw.layer.inputs["weights"].zero, *draw.code_range("weights"))
        step, shares = max(SCAN_ELEMENTS // w[0].size, 1), np.broadcast_to(density, (len(w), 1, 1))
        for start in range(0, len(w), step):
            filters = w[start : start + step]
            filters[draw.rng.random(filters.shape, np.float32) > shares[start : start + step]] = zero


def _random(draw: Draw) -> Drawn:
    draw = with_offsets(draw, SCALED_ROLES)
    x, w = draw.codes("input"), filters_or_file(draw, partial(draw.codes, "weights"))
    sums, wanted = _estimate(draw, x, w), _middle_and_reach(draw.layer)[1] * RANDOM_FILL
    if not scales_are_fixed(draw.layer):
        draw = with_multiplier(draw, wanted / float(sums.noise.mean()))
    elif (excess := sums.noise * multipliers(draw.layer) / wanted).max() > 1:
        x, w = _fit_operands(draw, x, w, excess)
        sums = _estimate(draw, x, w)
    return _with_bias(draw, x, w, sums.mean, wanted / multipliers(draw.layer))


def _far_offsets(draw: Draw, sign: int) -> Draw:
    """Offsets that are ours to choose go to the far end of their range, where 8-bit products are largest."""
    for role in ("input", "weights"):
        spec = draw.layer.inputs[role]
        if spec.offset is None and (spec.type == "qasymm8" or (role, spec.type) == ("input", "qasymm8_signed")):
            draw = draw.with_quant(role, offset=draw.code_range(role)[sign < 0] + sign)
    return draw


def _constant_input(draw: Draw, sign: int) -> Drawn:
    """Every input is the highest code, or with `sign` -1 the lowest, so that the products pile up in one direction."""
    draw = with_offsets(_far_offsets(draw, sign), SCALED_ROLES)
    layer, geometry = draw.layer, geometry_of(draw.layer)
    highest = draw.coin(geometry.filters_shape)
    # Of every three filters, one has the input's sign in all its weights, one has the other sign, and one is mixed.
    # The one with the input's sign leads, so that a layer with one filter gets a positive sum, which relu lets through.
    first = draw.repeat // len(EXTREMES) % 3
    highest[first::3], highest[(first + 1) % 3 :: 3] = sign > 0, sign < 0
    x = np.full(layer.input.shape, draw.code_range("input")[sign > 0], layer.input.dtype)
    w, narrow = draw.ends("weights", highest), layer.type != "qsymm16"
    if narrow:
        _thin_out(draw, w, INT32_BUDGET / (geometry.depth * 255**2))
    mean, reach = _estimate(draw, x, w).mean, _middle_and_reach(layer)[1]
    if not scales_are_fixed(layer):
        largest = max(float(np.abs(mean).max()) / live_share(layer), 1)
        multiplier = LARGEST_SUM_FILL * reach / largest
        if not (narrow and "bias" in layer.inputs and multiplier < LEAST_8_BIT_MULTIPLIER):
            return _with_bias(with_multiplier(draw, multiplier), x, w, 0, largest / 8)
        draw = with_multiplier(draw, LEAST_8_BIT_MULTIPLIER)
    return _with_bias(draw, x, w, mean, reach / 2 / multipliers(draw.layer))


def _mixed_input(draw: Draw, fill: float) -> Drawn:
    """Every input and weight is at one end of its range or the other."""
    draw = with_offsets(draw, SCALED_ROLES)
    layer = draw.layer
    x = draw.ends("input", draw.coin(layer.input.shape))
    w = draw.ends("weights", draw.coin(geometry_of(layer).filters_shape))
    sums, reach = _estimate(draw, x, w), _middle_and_reach(layer)[1]
    if scales_are_fixed(layer):  # they may leave the sums small, so the bias carries channels past the ends
        return _with_bias(draw, x, w, sums.mean, min(fill, LARGEST_BIAS_FILL) * reach / multipliers(layer))
    draw = with_multiplier(draw, min(reach * fill / float(sums.noise.mean()), BELOW_ONE))
    return _with_bias(draw, x, w, sums.mean, sums.noise / 2)


EXTREMES = (
    partial(_mixed_input, fill=SATURATING_FILL),
    partial(_constant_input, sign=1),
    partial(_constant_input, sign=-1),
    partial(_mixed_input, fill=FAR_PAST_FILL),
)


def _extremes(draw: Draw) -> Drawn:
    return EXTREMES[draw.repeat % len(EXTREMES)](draw)


def _roomy_offset(draw: Draw, role: str, below: float, above: float) -> int:
    """The user's offset if the codes around it have room, since their kernel may know no other."""
    given, (low, high) = draw.layer.spec(role).offset, draw.code_range(role)
    return given if given is not None and low + below <= given <= high - above else choose_offset(draw, role)


def _cancel_in_pairs(draw: Draw, x: Array, w: Array, depth_left: float) -> None:
    """Even sums of ones can outgrow 8 bits, and a clamp would hide a lost tap. So random pairs of channels get equal
    inputs and opposite weights: every product still counts, but only `depth_left` of them add to the spread."""
    _, taps, channels = w.shape
    pairs = int((channels - depth_left / taps) // 2)
    if pairs > 0:
        first, second = draw.rng.permutation(channels)[: 2 * pairs].reshape(2, pairs)
        for one_filter in w:
            one_filter[:, second] = -one_filter[:, first]
        by_channel = np.moveaxis(x, draw.layer.input.column_axis, 0)
        starts = np.arange(0, len(by_channel), channels)[:, None]  # of the groups
        by_channel[starts + second] = by_channel[starts + first]


def _exact(draw: Draw) -> Drawn:
    """Small integers under multiplier 1. The milder data has even inputs under multiplier 1/2, which is as exact."""
    layer, geometry, step = draw.layer, geometry_of(draw.layer), 2 if draw.milder else 1
    low, high = draw.code_range("output")
    rectified, quarter = layer.activation != "none", (high - low) / 4
    offsets = {role: _roomy_offset(draw, role, 2, 2) for role in ("input", "weights")}
    output_offset = _roomy_offset(draw, "output", 0 if rectified else quarter, quarter)
    room = high - output_offset if rectified else min(high - output_offset, output_offset - low)
    largest_sigma = room / EXACT_SIGMAS
    top = widest_integer(geometry.depth, largest_sigma)
    for role, offset in offsets.items():
        top = min(top, min(offset - draw.code_range(role)[0], draw.code_range(role)[1] - offset) // step)
    x = draw.nonzero_integers(top, layer.input.shape)
    x *= draw.sign * step
    w = draw.nonzero_integers(top, geometry.filters_shape)
    _cancel_in_pairs(draw, x, w, max(largest_sigma**2, geometry.window.taps))
    x += offsets["input"]
    w += offsets["weights"]
    sigma = mean_square(top) * math.sqrt(geometry.depth)
    bias = draw.sign * step * draw.nonzero_integers(int(min(sigma, largest_sigma)) + 1, (len(w),))
    # Powers of two, so the multiplier is exact, and so small that relu6's limit lies beyond the codes.
    unit, weights = 2.0 ** -(7 if layer.type == "qsymm16" else 3), layer.inputs["weights"]
    layer = layer.with_quant("input", scale=unit, offset=offsets["input"])
    layer = layer.with_quant(
        "weights", scale=(unit,) * len(w) if weights.per_channel else unit, offset=offsets["weights"]
    )
    layer = layer.with_quant("output", scale=step * unit**2, offset=output_offset)
    return drawn(layer, x.astype(layer.input.dtype), w.astype(weights.dtype), bias.astype(bias_type(layer.type)))


PASSES = (
    Pass("random", _random, CODE_TYPES, proves=True),
    Pass("exact", _exact, CODE_TYPES, proves=True, exact=True, mirrored=True, has_milder=True),
    Pass("extremes", _extremes, CODE_TYPES, least_runs=lambda layer: len(EXTREMES)),
)
