"""The kinds of bound that layers share. docs/verdict.md derives them."""

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOATS, Array, Rounding
from graph_validate.core.tensors import Layer
from graph_validate.reference.expected import Expected, Standard

# Half a step for the rounding itself, and a quarter for a fixed-point kernel that rounds twice.
CODE_STEPS = 0.75
FLOAT32_NOISE = 2.0**-21  # a multiplier and a product in float32: a few roundings of 2^-24
RELU6_LIMIT = 6.0


def as_float32(scale: object) -> Array:
    """Scales are float32 by definition, whatever digits the user typed."""
    return np.asarray(scale, np.float32).astype(np.float64)


def clamp_limits(layer: Layer) -> tuple[float, float]:
    """What the activation and the type leave of the output, as real values or as codes.

    Where 6 / scale is a tie, libraries round it either way, and the upper limit is given as the tie itself.
    """
    output, activation = layer.output, layer.activation
    if not layer.quantised:
        return {"none": (-np.inf, np.inf), "relu": (0.0, np.inf), "relu6": (0.0, RELU6_LIMIT)}[activation]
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
    """For a layer whose kernels may apply relu6 to real values. Its limit is then rounded as any result is."""
    (low, high), output = clamp_limits(layer), layer.output
    six = output.zero + RELU6_LIMIT / float(as_float32(output.scale or 1))
    if not layer.quantised or layer.activation != "relu6" or not low < six < CODE_RANGES[output.type][1]:
        return clamped(tile, (low, high))
    result = clamped(tile, (low, six))
    return result._replace(bound=np.where(tile.value > six, np.maximum(result.bound, CODE_STEPS), result.bound))


def file_slack(standard: Standard, role: str, magnitude: Array) -> Array:
    """How far a value that was read from a file may lie from the one that the file's author had."""
    rounding = standard.rounding.get(role, Rounding())
    return rounding.relative * magnitude + rounding.absolute


def operand_slack(layer: Layer, standard: Standard, role: str, magnitude: Array) -> Array:
    """How far each float operand may lie from its value here: a subnormal may be flushed, and a file was rounded."""
    slack: Array = np.where(magnitude < FLOATS[layer.type].tiny, magnitude, 0) + file_slack(standard, role, magnitude)
    return slack


def with_output_rounding(layer: Layer, standard: Standard, magnitude: Array, bound: Array) -> Array:
    """The bound on a float output, given that on the result before it is stored. inf and NaN get none."""
    form, stored = FLOATS[layer.output.type], standard.rounding.get("output", Rounding())
    allowance: Array = (form.unit_roundoff + stored.relative) * (magnitude + bound) + stored.absolute
    # Only a result that may be subnormal can be flushed to zero.
    allowance[magnitude - bound < form.tiny] += form.tiny
    allowance += bound
    if not np.isfinite(allowance.max()):
        allowance[~np.isfinite(allowance)] = 0
    return allowance
