"""The spread of likely errors, from a few copies of the computation that each get some.

After two or three products in a row the worst case is useless, since it has every rounding go the same way.
"""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOATS, Array, Shape
from graph_validate.reference.formulas.estimate import Estimate

SAMPLES = 8
DEVIATIONS = 8  # each is estimated from a few samples, and is itself off by a quarter
COMMON_SHARE = 0.5  # of an error, which many values have alike, so that an average does not remove it
POOLED_SHARE = 0.5  # of the tensor's usual deviation, which a value gets even where its own samples happen to agree
PEER_RATIO, FEWEST_PEERS = 32, 32
LEAST_CODE_DEVIATION = 0.25
SHORTEST_TABLE, LONGEST_TABLE = 2**14, 2**21
WIDE_SHARE = 0.1  # of the outputs' usual size. Limits past it let gross faults through


def rms(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return math.sqrt(np.square(finite).mean()) if finite.size else 0.0


@cache
def _normals(count: int) -> Array:
    return np.random.default_rng(count).standard_normal(count, np.float32)


def _normal(rng: np.random.Generator, shape: Shape) -> Array:
    """Return normal values from a random place in a table, since drawing each would cost more than the arithmetic."""
    if (size := math.prod(shape)) > LONGEST_TABLE // 4:
        return rng.standard_normal(shape, np.float32)
    table = _normals(max(SHORTEST_TABLE, 4 << size.bit_length()))
    return table[(start := rng.integers(len(table) - size)) : start + size].reshape(shape)


def noise(rng: np.random.Generator, value: Array) -> Array:
    """Draw noise for each sample. A part is common to the tensor, as from a function or a constant that is off."""
    common = np.multiply.outer(np.copysign(COMMON_SHARE, rng.random(SAMPLES) - 0.5), np.copysign(1, value))
    return np.asarray(_normal(rng, (SAMPLES, *value.shape)) + common)


def noise_by_channel(rng: np.random.Generator, shape: Shape, axis: int | None) -> Array:
    """Draw noise for one sample. A part of it is common to each channel."""
    own, channels = _normal(rng, shape), [size if at == axis else 1 for at, size in enumerate(shape)]
    return np.asarray(own if axis is None else own + COMMON_SHARE * rng.standard_normal(channels, np.float32))


def at_both_ends(value: Array, bound: Array) -> Array:
    """Return samples at both ends of the bound, for a step that jumps. So few random ones would mostly miss a jump."""
    return np.asarray(value + np.multiply.outer((-1) ** np.arange(SAMPLES), bound))


def _among_its_peers(own: Array, sizes: Array) -> "Array | float":
    """Return the usual deviation of the values that are not far larger. That of a mask's -1e9 would hide any fault."""
    counted = (sizes > 0) & np.isfinite(sizes) & np.isfinite(own)
    if not counted.any():
        return np.inf
    order = np.argsort(sizes[counted])
    ranked, totals = sizes[counted][order], np.cumsum(np.square(own[counted][order]))
    smallest = ranked[min(FEWEST_PEERS, ranked.size // (2 * FEWEST_PEERS))]
    peers = np.searchsorted(ranked, PEER_RATIO * np.fmax(sizes, smallest), "right")
    return np.asarray(np.sqrt(totals[peers - 1] / peers))


def deviation(estimate: Estimate, data_type: str) -> Array:
    """Return the deviation of each value's likely errors. It is NaN where the data leaves a value to the kernel."""
    own = estimate.spread
    if data_type not in FLOATS:
        of_codes = LEAST_CODE_DEVIATION if data_type in CODE_TYPES else 0.0
        return np.asarray(np.maximum(own, max(POOLED_SHARE * rms(own), of_codes)))
    least = FLOATS[data_type].unit_roundoff * estimate.size + FLOATS[data_type].tiny
    usual = np.minimum(rms(own), _among_its_peers(own, estimate.size))
    return np.asarray(np.maximum(np.maximum(own, POOLED_SHARE * usual), least))


def narrowed(estimate: Estimate, data_type: str, spread: "Array | None" = None) -> Estimate:
    """Give the estimate the narrower of its worst-case and sampled limits. `spread` is its deviation, if known."""
    if estimate.samples is None or estimate.bound is None:
        return estimate
    spread = deviation(estimate, data_type) if spread is None else spread
    return replace(estimate, bound=np.minimum(estimate.bound, DEVIATIONS * spread))
