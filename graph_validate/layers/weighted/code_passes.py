"""The passes of the quantised types."""

import math
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, Array, bias_type
from graph_validate.layers.weighted.code_sums import (
    INT32_BUDGET,
    estimate,
    fit_operands,
    middle_and_reach,
    thin_out,
    with_bias,
)
from graph_validate.layers.weighted.draws import drawn, filters_or_file, live_share, mean_square, widest_integer
from graph_validate.layers.weighted.scales import SCALED_ROLES, scales_are_fixed, with_multiplier
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.reference.weighted.sums import multipliers
from graph_validate.verify.draw import Draw, Drawn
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
EXACT_SIGMAS = 4  # the exact pass's sums have this many standard deviations of room before a clamp


def _random(draw: Draw) -> Drawn:
    draw = with_offsets(draw, SCALED_ROLES)
    x, w = draw.codes("input"), filters_or_file(draw, partial(draw.codes, "weights"))
    sums, wanted = estimate(draw, x, w), middle_and_reach(draw.layer)[1] * RANDOM_FILL
    if not scales_are_fixed(draw.layer):
        draw = with_multiplier(draw, wanted / float(sums.noise.mean()))
    elif (excess := sums.noise * multipliers(draw.layer) / wanted).max() > 1:
        x, w = fit_operands(draw, x, w, excess)
        sums = estimate(draw, x, w)
    return with_bias(draw, x, w, sums.mean, wanted / multipliers(draw.layer))


def _far_offsets(draw: Draw, sign: int) -> Draw:
    """Put the offsets that the user left out at the far end of their range, where 8-bit products are largest."""
    for role in ("input", "weights"):
        spec = draw.layer.inputs[role]
        if spec.offset is None and (spec.type == "qasymm8" or (role, spec.type) == ("input", "qasymm8_signed")):
            low, high = draw.code_range(role)
            draw = draw.with_quant(role, offset=low + 1 if sign > 0 else high - 1)
    return draw


def _constant_input(draw: Draw, sign: int) -> Drawn:
    """Set every input to the highest code, or with `sign` -1 the lowest, so that the products pile up one way."""
    draw = with_offsets(_far_offsets(draw, sign), SCALED_ROLES)
    layer, geometry = draw.layer, geometry_of(draw.layer)
    highest = draw.coin(geometry.filters_shape)
    # Of every three filters, one has the input's sign in all its weights, one has the other sign, and one is mixed.
    # The one with the input's sign leads, so that a layer with one filter gets a positive sum, which relu lets through.
    first = draw.repeat // len(EXTREMES) % 3
    highest[first::3], highest[(first + 1) % 3 :: 3] = sign > 0, sign < 0
    low, high = draw.code_range("input")
    x = np.full(layer.input.shape, high if sign > 0 else low, layer.input.dtype)
    w, narrow = draw.ends("weights", highest), layer.type != "qsymm16"
    if narrow:
        thin_out(draw, w, INT32_BUDGET / (geometry.depth * 255**2))
    mean, reach = estimate(draw, x, w).mean, middle_and_reach(layer)[1]
    if not scales_are_fixed(layer):
        largest = max(float(np.abs(mean).max()) / live_share(layer), 1)
        multiplier = LARGEST_SUM_FILL * reach / largest
        if not (narrow and "bias" in layer.inputs and multiplier < LEAST_8_BIT_MULTIPLIER):
            return with_bias(with_multiplier(draw, multiplier), x, w, 0, largest / 8)
        draw = with_multiplier(draw, LEAST_8_BIT_MULTIPLIER)
    return with_bias(draw, x, w, mean, reach / 2 / multipliers(draw.layer))


def _mixed_input(draw: Draw, fill: float) -> Drawn:
    """Put every input and weight at one end of its range or the other."""
    draw = with_offsets(draw, SCALED_ROLES)
    layer = draw.layer
    x = draw.ends("input", draw.coin(layer.input.shape))
    w = draw.ends("weights", draw.coin(geometry_of(layer).filters_shape))
    sums, reach = estimate(draw, x, w), middle_and_reach(layer)[1]
    if scales_are_fixed(layer):  # they may leave the sums small, so the bias carries channels past the ends
        return with_bias(draw, x, w, sums.mean, min(fill, LARGEST_BIAS_FILL) * reach / multipliers(layer))
    draw = with_multiplier(draw, min(reach * fill / float(sums.noise.mean()), BELOW_ONE))
    return with_bias(draw, x, w, sums.mean, sums.noise / 2)


EXTREMES = (
    partial(_mixed_input, fill=SATURATING_FILL),
    partial(_constant_input, sign=1),
    partial(_constant_input, sign=-1),
    partial(_mixed_input, fill=FAR_PAST_FILL),
)


def _extremes(draw: Draw) -> Drawn:
    return EXTREMES[draw.repeat % len(EXTREMES)](draw)


def _roomy_offset(draw: Draw, role: str, below: float, above: float) -> int:
    """Choose an offset. Keep the user's if the codes around it have room, since their kernel may know no other."""
    given, (low, high) = draw.layer.spec(role).offset, draw.code_range(role)
    return given if given is not None and low + below <= given <= high - above else choose_offset(draw, role)


def _cancel_in_pairs(draw: Draw, x: Array, w: Array, depth_left: float) -> None:
    """Give random pairs of channels equal inputs and opposite weights.

    Even sums of ones can outgrow 8 bits, and a clamp would hide a lost tap. With such pairs every product still counts,
    but only `depth_left` of them add to the spread.
    """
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
    """Draw small integers under multiplier 1, or for a target that declines that, even inputs under 1/2."""
    layer, geometry, step = draw.layer, geometry_of(draw.layer), 2 if draw.refusals else 1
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
    # The scales are powers of two, so the multiplier is exact, and so small that relu6's limit is past the codes.
    unit, weights = 2.0 ** -(7 if layer.type == "qsymm16" else 3), layer.inputs["weights"]
    layer = layer.with_quant("input", scale=unit, offset=offsets["input"])
    layer = layer.with_quant(
        "weights", scale=(unit,) * len(w) if weights.per_channel else unit, offset=offsets["weights"]
    )
    layer = layer.with_quant("output", scale=step * unit**2, offset=output_offset)
    return drawn(layer, x.astype(layer.input.dtype), w.astype(weights.dtype), bias.astype(bias_type(layer.type)))


PASSES = (
    Pass("random", _random, CODE_TYPES, proves=True),
    Pass("exact", _exact, CODE_TYPES, proves=True, exact=True, mirrored=True, fallbacks=("a multiplier of 1",)),
    Pass("extremes", _extremes, CODE_TYPES, least_runs=lambda layer: len(EXTREMES)),
)
