"""The kinds of bound that layers share. docs/verdict.md derives them."""

import math

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOAT_TYPES, FLOATS, Array, Rounding
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.reference.expected import Expected, Standard

# Half a step for the rounding itself, and a quarter for a fixed-point kernel that rounds twice.
CODE_STEPS = 0.75
FLOAT32_NOISE = 2.0**-21  # a multiplier and a product in float32: a few roundings of 2^-24
RELU6_LIMIT = 6.0
# Libraries stay within 7.5 of these units in f32. A 16-bit kernel whose sums are in f32 has its functions in f32 too,
# and gets one for a rounding within them. One that is all in f16 rounds each step of its polynomials.
F32_ULPS, MIXED_ULPS, HALF_ULPS = 16, 1, 4
WELFORD_ROUNDINGS = 3  # times the root of the count of terms: 7 deviations of what so many roundings add up to
# From OpenCL C's tables of accuracy, the wider of its two profiles. Its ulp is the gap between two floats, which is up
# to twice the unit roundoff. Every other function that we have gets more than its entry from the units above.
OPENCL_ULP = {("pow", "f32"): 16, ("pow", "f16"): 5, ("exp", "f16"): 3, ("log", "f16"): 3}


def as_float32(scale: object) -> Array:
    """Scales are float32 by definition, whatever digits the user typed."""
    return np.asarray(scale, np.float32).astype(np.float64)


def clamp_limits(layer: Layer) -> tuple[float, float]:
    """Return the limits that the activation and the type put on the output, as real values or as codes.

    Where 6 / scale is a tie, libraries round it either way, and the upper limit is given as the tie itself.
    """
    output, activation = layer.output, layer.activation
    if not layer.quantised:
        six = RELU6_LIMIT / (output.scale or 1)
        return {"none": (-np.inf, np.inf), "relu": (0.0, np.inf), "relu6": (0.0, six)}[activation]
    lowest, highest = CODE_RANGES[output.type]
    low = lowest if activation == "none" else output.zero
    high: float = highest
    if activation == "relu6":
        steps = RELU6_LIMIT / float(as_float32(output.scale))
        tie = abs(steps % 1 - 0.5) <= steps * 2 * FLOATS["f32"].unit_roundoff
        high = output.zero + (steps // 1 + 0.5 if tie else round(steps))
    return min(max(low, lowest), highest), min(max(high, lowest), highest)


def clamped(tile: Expected, limits: tuple[float, float]) -> Expected:
    low, high = limits
    if low == -np.inf:
        return tile
    value = tile.value.clip(low, high)
    # An exact value that lies past the clamp has used up that much of its bound.
    bound = np.fmax(tile.bound - np.abs(tile.value - value), 0)
    if high % 1 == 0.5:
        bound[value == high] = np.maximum(bound[value == high], 0.5)
    return tile._replace(value=value, bound=bound, clamped=(value <= low) | (value >= high), unclamped=tile.value)


def clamped_then_rounded(tile: Expected, layer: Layer) -> Expected:
    """Clamp for a layer whose kernels may apply relu6 to real values. Its limit is then rounded as any result is."""
    (low, high), output = clamp_limits(layer), layer.output
    six = output.zero + RELU6_LIMIT / float(as_float32(output.scale or 1))
    if not layer.quantised or layer.activation != "relu6" or not low < six < CODE_RANGES[output.type][1]:
        return clamped(tile, (low, high))
    result = clamped(tile, (low, six))
    return result._replace(bound=np.where(tile.value > six, np.maximum(result.bound, CODE_STEPS), result.bound))


def file_slack(standard: Standard, role: str, magnitude: Array) -> Array:
    """Return how far a value that was read from a file may lie from the one that the file's author had."""
    rounding = standard.rounding.get(role, Rounding())
    return rounding.relative * magnitude + rounding.absolute


def operand_slack(layer: Layer, standard: Standard, role: str, magnitude: Array) -> Array:
    """Return how far each float operand may lie from its value here: subnormals may be flushed, and files rounded."""
    own = layer.inputs.get(role, layer.input).type
    tiny = FLOATS[own if own in FLOAT_TYPES and not layer.formula else layer.type].tiny
    slack: Array = np.where(magnitude < tiny, magnitude, 0) + file_slack(standard, role, magnitude)
    if role == "input" and layer.attrs.get("dynamic") and not layer.is_hybrid:  # it is rounded to the weights' type
        form = FLOATS[list(layer.inputs.values())[1].type]
        slack = np.where(magnitude < form.tiny, magnitude, form.unit_roundoff * magnitude) + slack
    return slack


def with_output_rounding(layer: Layer, standard: Standard, magnitude: Array, bound: Array) -> Array:
    """Return the bound on a float output, given that on the result before it is stored. inf and NaN get none."""
    form, stored = FLOATS[layer.output.type], standard.rounding.get("output", Rounding())
    allowance: Array = (form.unit_roundoff + stored.relative) * (magnitude + bound) + stored.absolute
    # Only a result that may be subnormal can be flushed to zero.
    allowance[magnitude - bound < form.tiny] += form.tiny
    allowance += bound
    if not np.isfinite(allowance.max()):
        allowance[~np.isfinite(allowance)] = 0
    return allowance


def finite_or_zero(sizes: Array) -> Array:
    return np.where(sizes < np.inf, sizes, 0)


def usual_ulps(data_type: str, accumulator: str) -> int:
    return F32_ULPS if data_type == "f32" else MIXED_ULPS if accumulator == "f32" else HALF_ULPS


def _default_ulps(standard: Standard) -> int:
    return usual_ulps(standard.arithmetic, standard.accumulator)


def running_mean_error(terms: int) -> float:
    """Return the error of a running mean, as a share of the terms' mean size.

    Welford's update rounds the mean at each term, even at one that is zero.
    """
    return min(terms, WELFORD_ROUNDINGS * math.sqrt(terms)) * FLOATS["f32"].unit_roundoff


def ulps_unit(layer: Layer, standard: Standard) -> float:
    """Return the error that is allowed for each unit of size, in a layer that computes more than sums."""
    ulps: float = layer.attrs.get("ulps", _default_ulps(standard))
    return ulps * FLOATS[standard.arithmetic].unit_roundoff


def at_least_opencls(layer: Layer, standard: Standard, value: Array, bound: Array) -> Array:
    """Widen the bound to what OpenCL allows its built-in function, unless the user asks for fewer `ulps` than usual."""
    gaps, roundoff = OPENCL_ULP.get((layer.operator, standard.arithmetic)), FLOATS[standard.arithmetic].unit_roundoff
    if gaps is None or layer.quantised or layer.attrs.get("ulps", np.inf) < _default_ulps(standard):
        return bound
    size = finite_or_zero(np.abs(value))
    gap = np.where(size > 0, np.ldexp(roundoff, np.frexp(size)[1]), 0)
    # OpenCL's figure includes the rounding of the output, which is added to the bound later.
    return np.asarray(np.maximum(bound, gaps * gap - FLOATS[layer.output.type].unit_roundoff * size))


def real_values(spec: TensorSpec, stored: Array) -> Array:
    values = stored.astype(np.float64)
    return (values - spec.zero) * as_float32(spec.scale) if spec.quant else values


def input_slack(layer: Layer, standard: Standard, role: str, values: Array) -> Array:
    """Return operand_slack for real values of any type. Codes are exact."""
    return np.zeros(values.shape) if layer.inputs[role].quant else operand_slack(layer, standard, role, np.abs(values))


def finished(layer: Layer, standard: Standard, tile: Expected) -> Expected:
    """Turn a tile of real values, with their bound before they are stored, into what the output must hold."""
    undefined = tile.undefined
    if layer.quantised:
        scale = as_float32(layer.output.scale)
        steps, undefined = tile.value / scale, np.isnan(tile.value) | (False if undefined is None else undefined)
        bound = CODE_STEPS + finite_or_zero(tile.bound / scale + FLOAT32_NOISE * np.abs(steps))
        tile = tile._replace(value=steps + layer.output.zero, bound=bound)
    else:
        tile = tile._replace(bound=with_output_rounding(layer, standard, np.abs(tile.value), tile.bound))
    undefined = np.broadcast_to(undefined, tile.value.shape) if undefined is not None and undefined.any() else None
    return clamped_then_rounded(tile._replace(undefined=undefined), layer)
