"""The passes of the float types."""

import math

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Shape, Tensors, numpy_dtype
from graph_validate.verify.passes.draw import (
    WIDEST_INTEGER,
    Draw,
    Drawn,
    live_shares,
    mean_square,
    sample,
    widest_integer,
)

SUM_SIGMA = 3.5  # sums of this size cross both limits of relu6
LIKELY_SIGMAS = 8  # one more than a running sum ever strays (1 in 10^11), for the bias


def _uniform(draw: Draw, low: float, high: float, shape: Shape) -> Array:
    form = FLOATS[draw.params.type]
    values = draw.rng.random(shape, np.float32)
    values -= 0.5
    values *= high / 2 - low / 2  # in halves, since the width of a range can overflow float32
    values += high / 4 + low / 4
    values *= 2
    values.clip(max(low, -form.max), min(high, form.max), out=values)
    if high > 2**10 * form.tiny > 0 > low:
        values[(values < form.tiny) & (values > -form.tiny)] = form.tiny  # a subnormal would widen the bound
    return values.astype(numpy_dtype(draw.params.type), copy=False)


def _rms(array: Array) -> float:
    values = sample(array)
    return math.sqrt(values @ values / values.size) or 1.0


def _operand(draw: Draw, role: str, shape: Shape, size: float) -> Array:
    file = draw.file(role)
    return _uniform(draw, *(draw.real_range(role) or (-size, size)), shape) if file is None else file


def random(draw: Draw) -> Drawn:
    params = draw.params
    form, growth = FLOATS[params.type], math.sqrt(params.geometry.depth * draw.live_share)
    x = _operand(draw, "input", params.shapes.input, 1.9)
    x_rms = _rms(x)
    size = min(max(SUM_SIGMA * math.sqrt(3) / (growth * x_rms), form.tiny * 2**6), form.max)
    w = _operand(draw, "weights", draw.filters_shape, size)
    bias = draw.file("bias")
    if bias is None:
        bias = draw.biases(min(growth * x_rms * _rms(w), form.max / 4)).astype(x.dtype)
    return params, Tensors(x, w, bias)


def exact(draw: Draw) -> Drawn:
    params = draw.params
    depth, dtype = params.geometry.depth, numpy_dtype(params.type)
    whole_numbers = 2 ** FLOATS[params.type].precision  # all up to here are exact
    # No order of the sum can pass the range with `safe`. The 16-bit types have too few bits to insist on that.
    safe = min(math.isqrt(whole_numbers // (2 * depth)), WIDEST_INTEGER)
    top = safe if params.type == "f32" else max(safe, widest_integer(depth, whole_numbers / LIKELY_SIGMAS))
    x = draw.nonzero_integers(top, params.shapes.input)
    w = draw.nonzero_integers(top, draw.filters_shape)
    deepest = (whole_numbers // LIKELY_SIGMAS) ** 2
    if params.type == "f16" and depth > deepest:
        w *= draw.rng.random(w.shape, np.float32) < deepest / depth  # even ones would outgrow an f16 sum
        depth = deepest
    sigma = mean_square(top) * math.sqrt(depth)
    bias = draw.nonzero_integers(max(int(sigma), 1), (len(w),))
    # A power of two changes no mantissa. It keeps the sums under relu6's limit, and Winograd's transforms in range.
    shift = math.ceil(math.log2(sigma / 1.5)) if params.activation == "relu6" or params.method == "winograd" else 2
    x_unit, w_unit = np.float32(2.0 ** -(shift // 2)), np.float32(2.0 ** (shift // 2 - shift))
    scaled = x * (draw.sign * x_unit), w * w_unit, bias * (draw.sign * x_unit * w_unit)
    return params, Tensors(*(tensor.astype(dtype, copy=False) for tensor in scaled))


def _full_mantissas(draw: Draw, shape: Shape, lowest_exponent: int, exponent_bits: int) -> Array:
    """Random sign and mantissa bits, under one of 2^exponent_bits exponents."""
    values = draw.rng.integers(0, 2**32, shape, np.uint32)
    values &= np.uint32(2**31 | (2 ** (23 + exponent_bits) - 1))
    values += np.uint32((127 + lowest_exponent) << 23)
    return values.view(np.float32).astype(numpy_dtype(draw.params.type), copy=False)


def precision(draw: Draw) -> Drawn:
    params = draw.params
    outputs, taps, channels = draw.filters_shape
    x = _full_mantissas(draw, params.shapes.input, -1, 1)
    live = np.flatnonzero(live_shares(params.geometry)) if params.geometry.padded else np.arange(taps)
    live = live if live.size else np.arange(taps)
    # A loop's head and tail are often other code than its body, so one filter in four tries each.
    turn, places = (
        (np.arange(outputs) + draw.repeat * outputs) % 4,
        draw.rng.integers(live.size * channels, size=outputs),
    )
    tap, channel = np.divmod(np.choose(turn, [live.size * channels - 1, 0, places, places]), channels)
    w = np.zeros(draw.filters_shape, x.dtype)
    w[np.arange(outputs), live[tap], channel] = _full_mantissas(draw, (outputs,), -1, 1)
    return params, Tensors(x, w, np.zeros(outputs, x.dtype))


def moved(draw: Draw) -> Drawn:
    shape, given = draw.params.shapes.input, draw.real_range("input")
    return draw.params, Tensors(_uniform(draw, *given, shape) if given else _full_mantissas(draw, shape, -8, 4))


PASSES = {"random": random, "user": random, "exact": exact, "precision": precision, "moved": moved}
