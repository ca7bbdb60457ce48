"""The passes of the float types."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array, FloatFormat, Shape
from graph_validate.core.tensors import Layer
from graph_validate.layers.weighted.draws import (
    WIDEST_INTEGER,
    biases,
    drawn,
    filters_or_file,
    live_share,
    mean_square,
    pruned,
    widest_integer,
)
from graph_validate.layers.window import live_shares
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.reference.weighted.winograd import is_winograd
from graph_validate.verify.draw import Draw, Drawn, sample
from graph_validate.verify.edges import after_relu
from graph_validate.verify.passes import Pass

SUM_SIGMA = 3.5  # sums of this size cross both limits of relu6
SMALL_SIGMA = 1.5  # sums of this size stay under relu6's limit, nearly all
LIKELY_SIGMAS = 8  # a running sum strays past 7 sigmas once in 10^11, and the bias adds one more
ABOVE_SUBNORMAL = 2**6  # weights up to this many times the smallest normal are nearly all normal
RANGE_BITS = 3  # with so few in an operand, the smallest outputs lie near the smallest normal number
WINOGRAD_HEADROOM = 24  # powers of two at each end. The transforms of F(6,3) stay within 2^18 of the data


def rms_of(array: Array) -> float:
    values = sample(array)
    return math.sqrt(values @ values / values.size) or 1.0


def common_range(layer: Layer) -> FloatFormat:
    """Return the precision and the range that all of the layer's plain float types can hold."""
    precisions, tinies, largest = zip(
        *(FLOATS[spec.type] for spec in layer.specs.values() if spec.type in FLOAT_TYPES), strict=True
    )
    return FloatFormat(min(precisions), max(tinies), min(largest))


def _sums_type(layer: Layer) -> str:
    """Return the type that must hold the sums. An fp8 output is rounded from f32."""
    return layer.output.type if layer.output.type in FLOAT_TYPES else "f32"


def _random(draw: Draw) -> Drawn:
    layer = draw.layer
    form, growth = common_range(layer), math.sqrt(geometry_of(layer).depth * live_share(layer))
    x = draw.floats("input")
    x_rms = rms_of(x)
    # Values that are uniform up to a size have an RMS of size / sqrt(3).
    size = min(max(SUM_SIGMA * math.sqrt(3) / (growth * x_rms), form.tiny * ABOVE_SUBNORMAL), form.max)
    w = filters_or_file(draw, partial(draw.floats, "weights", size))
    bias = draw.case.files.get("bias")
    if bias is None:
        bias = biases(draw, min(growth * x_rms * rms_of(w), form.max / 4)).astype(x.dtype)
    return drawn(layer, x, w, bias)


class Integers(NamedTuple):
    """Operands whose sums need no rounding in any order."""

    top: int
    live_share: float  # of the weights
    sigma: float  # of the sums

    def filters(self, draw: Draw, shape: Shape) -> Array:
        w = draw.nonzero_integers(self.top, shape)
        return w if self.live_share == 1 else w * (draw.rng.random(shape, np.float32) < self.live_share)


def integers(layer: Layer, widest: int) -> Integers:
    depth, name = geometry_of(layer).depth, _sums_type(layer)
    whole_numbers = 2 ** FLOATS[name].precision  # the type holds every integer up to here
    # With operands up to `safe`, no order of the sum can pass that. The 16-bit types have too few bits to insist on it.
    safe = math.isqrt(whole_numbers // (2 * depth))
    top = min(safe if name == "f32" else max(safe, widest_integer(depth, whole_numbers / LIKELY_SIGMAS)), widest)
    # Even products of 1 and -1 would outgrow a deeper f16 sum, so some weights become zero.
    live = min(depth, (whole_numbers // LIKELY_SIGMAS) ** 2) if name == "f16" else depth
    return Integers(top, live / depth, mean_square(top) * math.sqrt(live))


def _whole_operands(draw: Draw, widest: int) -> tuple[Array, Array, float]:
    own = integers(draw.layer, widest)
    x = draw.nonzero_integers(own.top, draw.layer.input.shape)
    return x, own.filters(draw, geometry_of(draw.layer).filters_shape), own.sigma


def usual_shift(layer: Layer, sigma: float) -> int:
    """Return the power of two that scales the sums down, which changes no mantissa.

    It keeps the sums under relu6's limit, and Winograd's transforms in range.
    """
    return math.ceil(math.log2(sigma / SMALL_SIGMA)) if layer.activation == "relu6" or is_winograd(layer) else 2


def _scaled(draw: Draw, x: Array, w: Array, bias: Array, x_exponent: int, w_exponents: "Array | int") -> Drawn:
    x_unit, w_units = np.float32(draw.sign * 2.0**x_exponent), np.float32(2.0**w_exponents)
    scaled = x * x_unit, w * np.reshape(w_units, (-1, 1, 1)), bias * (x_unit * w_units)
    dtypes = (draw.layer.inputs[role].dtype for role in ("input", "weights", "input"))
    return drawn(draw.layer, *(tensor.astype(dtype, copy=False) for tensor, dtype in zip(scaled, dtypes, strict=True)))


def _exact(draw: Draw) -> Drawn:
    x, w, sigma = _whole_operands(draw, WIDEST_INTEGER)
    bias, shift = draw.nonzero_integers(max(int(sigma), 1), (len(w),)), usual_shift(draw.layer, sigma)
    return _scaled(draw, x, w, bias, -(shift // 2), shift // 2 - shift)


def _range(draw: Draw) -> Drawn:
    """Draw exact data with zeros, moved by powers of two to the type's ends. No step can overflow or be subnormal."""
    layer, form = draw.layer, common_range(draw.layer)
    x, w, sigma = _whole_operands(draw, 2**RANGE_BITS - 1)
    x, w, shift = after_relu(draw, layer.input, x), pruned(draw, w), usual_shift(layer, sigma)
    bias, turn = draw.nonzero_integers(max(int(sigma / 2), 1), (len(w),)), draw.turns(len(w), lambda run: run // 2)
    if is_winograd(layer) and layer.type == "f16":  # its transforms need all the range that there is
        return _scaled(draw, x, w, bias, -(shift // 2), shift // 2 - shift)
    headroom = WINOGRAD_HEADROOM if is_winograd(layer) else 0
    least, past = int(math.log2(form.tiny)) + headroom, math.ceil(math.log2(form.max)) - headroom
    large = min(past - RANGE_BITS, -shift - least)  # times the least, it gives outputs of the usual size
    if draw.repeat % 2:
        return _scaled(draw, x, w, bias, least, np.where(turn % 2, large, 0))
    # The sums get half of the range, and the bias of one filter in four most of the other half.
    sum_bits = 2 * RANGE_BITS + math.ceil(math.log2(w[0].size))
    sum_bits = min(sum_bits, FLOATS["f16"].precision - 1) if form.max == FLOATS["f16"].max else sum_bits
    bias = np.where(turn % 4, bias, np.sign(bias) * 0.75 * 2**sum_bits)
    return _scaled(draw, x, w, bias, large, np.where(turn % 2, least, past - 1 - sum_bits - large))


def _one_product(draw: Draw) -> Drawn:
    """Give each filter one weight, so that each output is one product, and a lost bit of an operand shows."""
    geometry = geometry_of(draw.layer)
    outputs, taps, channels = geometry.filters_shape
    near_one = partial(draw.full_mantissas, lowest_exponent=-1, exponent_bits=1)
    x = near_one(draw.layer.input.shape)
    live = np.flatnonzero(live_shares(geometry.window)) if geometry.window.padded else np.arange(taps)
    live = live if live.size else np.arange(taps)
    # A loop's head and tail are often other code than its body, so one filter in four tries each.
    turn = draw.turns(outputs, lambda run: run * outputs // len(draw.repeats)) % 4
    places = draw.rng.integers(live.size * channels, size=outputs)
    tap, channel = np.divmod(np.choose(turn, [live.size * channels - 1, 0, places, places]), channels)
    w = np.zeros(geometry.filters_shape, draw.layer.inputs["weights"].dtype)
    w[np.arange(outputs), live[tap], channel] = near_one((outputs,), role="weights")
    return drawn(draw.layer, x, w, np.zeros(outputs, x.dtype))


_PASSES = (
    Pass("random", _random, FLOAT_TYPES, proves=True),
    Pass("exact", _exact, FLOAT_TYPES, proves=True, exact=True, mirrored=True),
    Pass("precision", _one_product, FLOAT_TYPES),
    Pass(
        "range",
        _range,
        FLOAT_TYPES,
        exact=True,
        special=tuple(
            f"exact zeros, pruned filters, {size} inputs, and {other} weights or {size} outputs"
            for size, other in (("huge", "tiny"), ("tiny", "huge"))
        ),
    ),
)
PASSES = tuple(entry._replace(applies=lambda layer: not layer.is_hybrid) for entry in _PASSES)
