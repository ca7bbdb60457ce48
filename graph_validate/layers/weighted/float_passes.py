"""The passes of the float types."""

import math
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array
from graph_validate.layers.weighted.draws import (
    WIDEST_INTEGER,
    biases,
    drawn,
    filters_or_file,
    live_share,
    mean_square,
    widest_integer,
)
from graph_validate.layers.window import live_shares
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.reference.weighted.winograd import is_winograd
from graph_validate.verify.draw import Draw, Drawn, sample
from graph_validate.verify.passes import Pass

SUM_SIGMA = 3.5  # sums of this size cross both limits of relu6
SMALL_SIGMA = 1.5  # sums of this size stay under relu6's limit, nearly all
LIKELY_SIGMAS = 8  # a running sum strays past 7 sigmas once in 10^11, and the bias adds one more
ABOVE_SUBNORMAL = 2**6  # weights up to this many times the smallest normal are nearly all normal


def _rms(array: Array) -> float:
    values = sample(array)
    return math.sqrt(values @ values / values.size) or 1.0


def _random(draw: Draw) -> Drawn:
    layer = draw.layer
    form, growth = FLOATS[layer.type], math.sqrt(geometry_of(layer).depth * live_share(layer))
    x = draw.floats("input")
    x_rms = _rms(x)
    # Values that are uniform up to a size have an RMS of size / sqrt(3).
    size = min(max(SUM_SIGMA * math.sqrt(3) / (growth * x_rms), form.tiny * ABOVE_SUBNORMAL), form.max)
    w = filters_or_file(draw, partial(draw.floats, "weights", size))
    bias = draw.case.files.get("bias")
    if bias is None:
        bias = biases(draw, min(growth * x_rms * _rms(w), form.max / 4)).astype(x.dtype)
    return drawn(layer, x, w, bias)


def _exact(draw: Draw) -> Drawn:
    """Small integers, whose sums need no rounding in any order."""
    layer, geometry = draw.layer, geometry_of(draw.layer)
    depth, whole_numbers = geometry.depth, 2 ** FLOATS[layer.type].precision  # the type holds every integer up to here
    # With operands up to `safe`, no order of the sum can pass that. The 16-bit types have too few bits to insist on it.
    safe = min(math.isqrt(whole_numbers // (2 * depth)), WIDEST_INTEGER)
    top = safe if layer.type == "f32" else max(safe, widest_integer(depth, whole_numbers / LIKELY_SIGMAS))
    x = draw.nonzero_integers(top, layer.input.shape)
    w = draw.nonzero_integers(top, geometry.filters_shape)
    deepest = (whole_numbers // LIKELY_SIGMAS) ** 2
    if layer.type == "f16" and depth > deepest:
        # Even products of 1 and -1 would outgrow an f16 sum, so some weights become zero.
        w *= draw.rng.random(w.shape, np.float32) < deepest / depth
        depth = deepest
    sigma = mean_square(top) * math.sqrt(depth)
    bias = draw.nonzero_integers(max(int(sigma), 1), (len(w),))
    # A power of two changes no mantissa. It keeps the sums under relu6's limit, and Winograd's transforms in range.
    shift = math.ceil(math.log2(sigma / SMALL_SIGMA)) if layer.activation == "relu6" or is_winograd(layer) else 2
    x_unit, w_unit = np.float32(2.0 ** -(shift // 2)), np.float32(2.0 ** (shift // 2 - shift))
    scaled = x * (draw.sign * x_unit), w * w_unit, bias * (draw.sign * x_unit * w_unit)
    return drawn(layer, *(tensor.astype(layer.input.dtype, copy=False) for tensor in scaled))


def _precision(draw: Draw) -> Drawn:
    """One weight in each filter, so that each output is one product, and a lost bit of an operand shows."""
    geometry = geometry_of(draw.layer)
    outputs, taps, channels = geometry.filters_shape
    near_one = partial(draw.full_mantissas, lowest_exponent=-1, exponent_bits=1)
    x = near_one(draw.layer.input.shape)
    live = np.flatnonzero(live_shares(geometry.window)) if geometry.window.padded else np.arange(taps)
    live = live if live.size else np.arange(taps)
    # A loop's head and tail are often other code than its body, so one filter in four tries each.
    turn = (np.arange(outputs) + draw.repeat * outputs) % 4
    places = draw.rng.integers(live.size * channels, size=outputs)
    tap, channel = np.divmod(np.choose(turn, [live.size * channels - 1, 0, places, places]), channels)
    w = np.zeros(geometry.filters_shape, x.dtype)
    w[np.arange(outputs), live[tap], channel] = near_one((outputs,))
    return drawn(draw.layer, x, w, np.zeros(outputs, x.dtype))


PASSES = (
    Pass("random", _random, FLOAT_TYPES, proves=True),
    Pass("exact", _exact, FLOAT_TYPES, proves=True, exact=True, mirrored=True),
    Pass("precision", _precision, FLOAT_TYPES),
)
