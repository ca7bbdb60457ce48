"""Size the operands and the bias of a quantised layer, so that its sums fit the output."""

from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, bias_type
from graph_validate.core.tensors import Layer
from graph_validate.layers.weighted.draws import biases, drawn, live_share
from graph_validate.layers.window import is_padded
from graph_validate.reference.bounds import clamp_limits
from graph_validate.reference.weighted.expected import SCAN_ELEMENTS
from graph_validate.reference.weighted.sums import multipliers
from graph_validate.verify.draw import Draw, Drawn, sample

INT32_BUDGET = 2**30  # for the sum and for the bias: 8-bit kernels are entitled to a 32-bit accumulator
INT48_BUDGET = 2**46  # the same for LiteRT's 16-bit kernels, which allow 48 bits
NEARLY_DENSE = 0.99  # above this density, weights are not worth thinning out


class Sums(NamedTuple):
    """An estimate of each output channel's sums."""

    mean: Array
    noise: Array  # the spread that no bias can take away


def estimate(draw: Draw, x: Array, w: Array) -> Sums:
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
    return Sums(mean, np.sqrt(np.maximum(variance, 1)))


def middle_and_reach(layer: Layer) -> tuple[float, float]:
    """Return the middle of the unclamped codes, in steps from the output offset, and how far outputs may stray."""
    low, high = (limit - layer.output.zero for limit in clamp_limits(layer))
    return ((low + high) / 2, max((high - low) / 2, 1)) if "bias" in layer.inputs else (0, max(-low, high, 1))


def with_bias(draw: Draw, x: Array, w: Array, mean: "Array | float", size: "Array | float") -> Drawn:
    """Add a bias that cancels each channel's `mean`, and moves its sums to mid-range, give or take `size`."""
    layer, bias = draw.layer, draw.case.files.get("bias")
    if bias is None:
        limit = INT48_BUDGET if layer.type == "qsymm16" else INT32_BUDGET
        bias = middle_and_reach(layer)[0] / multipliers(layer) - mean + biases(draw, np.maximum(size, 2))
        bias = bias.clip(-limit, limit).round().astype(bias_type(layer.type))
    return drawn(layer, x, w, bias)


def _narrowed(draw: Draw, role: str, like: Array, factor: Any) -> tuple[Array, Any]:
    """Redraw the operand closer to its offset, keeping at least three codes. Return it and the factor reached."""
    low, high = draw.code_range(role)
    centre = min(max(draw.layer.inputs[role].zero, low), high)
    reach = max(centre - low, high - centre)
    factor = np.clip(factor, 1 / reach, 1)
    return draw.codes_between(role, centre - reach * factor, centre + reach * factor, like.shape), factor


def fit_operands(draw: Draw, x: Array, w: Array, excess: Array) -> tuple[Array, Array]:
    """Narrow the operands, where the scales leave each channel's sums `excess` times too wide."""
    free = [role for role in ("input", "weights") if role not in draw.case.files and not draw.real_range(role)]
    if "input" in free:
        x, factor = _narrowed(draw, "input", x, float(np.median(excess)) ** (-1 / len(free)))
        excess = excess * factor
    if "weights" in free:
        w, factor = _narrowed(draw, "weights", w, 1 / excess)
        density = np.maximum((excess * factor) ** -2.0, 2 / w[0].size)
        thin_out(draw, w, density[:, None, None])
    return x, w


def thin_out(draw: Draw, w: Array, density: Any) -> None:
    """Set all but the share `density` of the weights to real zero, in place."""
    if np.min(density) < NEARLY_DENSE:
        zero = np.clip(draw.layer.inputs["weights"].zero, *draw.code_range("weights"))
        step, shares = max(SCAN_ELEMENTS // w[0].size, 1), np.broadcast_to(density, (len(w), 1, 1))
        for start in range(0, len(w), step):
            filters = w[start : start + step]
            filters[draw.rng.random(filters.shape, np.float32) > shares[start : start + step]] = zero
