"""The data for a norm over rows."""

import math
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.layers.norms.family import row_length, weights_and_bias
from graph_validate.layers.roles import transposed
from graph_validate.reference.bounds import ulps_unit
from graph_validate.reference.expected import Standard
from graph_validate.verify.draw import ORDINARY_SIZE, Draw, Drawn
from graph_validate.verify.edges import after_relu
from graph_validate.verify.passes import Pass
from graph_validate.verify.turns import Stretches, stretches, turns_pass

F16_SQUARES = 2**13  # the most that a row's squares may add up to, so that an f16 sum stays finite
RANGE_TURNS = 5
FAR_MEAN = 100  # in deviations, where the type's precision allows it
FAR_PEAK = 200
CANCELLED = 0.02  # the share of a variance that a kernel which computes it in one pass may lose on such a row
SMALL_DEVIATION = -7  # as a power of two. A wrong epsilon then shows, and the variance is still normal in f16
LIVE_PAIRS = 1, 2, 4, 1, 3
# The pairs that can be live at once, all of one size, while the loss of one term still breaks the limits.
TURN_PAIRS = {"f32": 128, "f16": 8, "bf16": 4}
SPECIAL_DATA = "rows of zeros, and constant rows", "huge values", "tiny values"


def _shape(layer: Layer) -> tuple[int, int]:
    return layer.input.size // row_length(layer), row_length(layer)


def _turns(draw: Draw) -> Array:
    """Number the rows. The count goes on from one run to the next."""
    rows = _shape(draw.layer)[0]
    return np.arange(rows) + draw.repeat * rows


def _drawn(draw: Draw, rows: Array) -> Drawn:
    spec = draw.layer.input
    axes = "nchw" if spec.is_image else spec.axes  # the order in which each row is contiguous
    x = transposed(axes, spec.axes, rows.astype(spec.dtype).reshape(list(map(spec.length, axes))))
    return draw.layer, {"input": x, **weights_and_bias(draw)}


def _accumulator(draw: Draw) -> str:
    """Return the type of the sums. Only a kernel that is said to sum in f32 gets squares past the range of f16."""
    return draw.case.params.accumulator(ours=False)


def _largest(draw: Draw, terms: int) -> float:
    """Return the size up to which `terms` values have a finite sum of squares."""
    most = F16_SQUARES if _accumulator(draw) == "f16" else FLOATS["f32"].max / 8
    return min(math.sqrt(most / terms), FLOATS[draw.layer.type].max / 2)


def _uniform(draw: Draw) -> Array:
    return 2 * draw.rng.random(_shape(draw.layer), np.float32) - 1


def _far_mean(draw: Draw) -> float:
    unit = ulps_unit(draw.layer, Standard(draw.layer.type, draw.layer.type))  # of the coarsest grade
    unit += row_length(draw.layer) * FLOATS[_accumulator(draw)].unit_roundoff
    return min(math.sqrt(CANCELLED / unit / 3), FAR_MEAN)


def _usual(draw: Draw) -> Array:
    """Draw rows that each have a size and a mean of their own."""
    rows, length = _shape(draw.layer)
    sizes = min(ORDINARY_SIZE, _largest(draw, length)) * draw.rng.uniform(0.5, 1.5, (rows, 1))
    means = draw.rng.uniform(-1, 1, (rows, 1)) * min(_far_mean(draw), 0.5)
    return np.asarray((_uniform(draw) + means.astype(np.float32)) * sizes.astype(np.float32))


def _random(draw: Draw) -> Drawn:
    if draw.given("input"):
        return draw.layer, {"input": draw.floats("input"), **weights_and_bias(draw)}
    return _drawn(draw, _usual(draw))


def _range(draw: Draw) -> Drawn:
    """Give the rows in turn a variance near epsilon, a mean far from 0, large values, one peak, and mixed sizes."""
    x, turn, length = _uniform(draw), _turns(draw) % RANGE_TURNS, row_length(draw.layer)
    large = min(2.0**7, _largest(draw, length))
    # In f16, the squares of smaller values would be subnormal.
    x[turn == 0] *= max(math.sqrt(3 * draw.layer.attrs["epsilon"]), 2**-4 if _accumulator(draw) == "f16" else 2**-20)
    x[turn == 1] = (x[turn == 1] + _far_mean(draw)) * min(large / (1 + _far_mean(draw)), 1)
    x[turn == 2] *= large
    x[turn == 3] *= min(large, 1)
    x[turn == 3, -1] = min(FAR_PEAK, _largest(draw, 1))
    x[turn == 4] = draw.full_mantissas(x[turn == 4].shape, -8, 4).astype(np.float32) * np.float32(large / 2**8)
    return _drawn(draw, x)


def _in_pairs(draw: Draw, live: Array, lone: "Array | bool" = False, small: "Array | bool" = False) -> Drawn:
    """Draw pairs of neighbours that sum to zero, so that a running mean stays small. `live` is [row, pair]."""
    (rows, length), most = _shape(draw.layer), int(live.sum(axis=1).max())
    unit = 2.0 ** math.floor(math.log2(min(math.sqrt(length), _largest(draw, 2 * most + 4)) / 4))
    units = np.where(small, 2.0 ** round(math.log2(length) / 2 + SMALL_DEVIATION), unit)
    sizes = (draw.rng.integers(2, 5, rows) * units).astype(np.float32)[:, None]
    values, x = sizes * live * (1 - 2 * draw.coin(live.shape).astype(np.float32)), np.zeros((rows, length), np.float32)
    whole = length // 2
    x[:, 0 : 2 * whole : 2], x[:, 1::2] = values[:, :whole], -values[:, :whole]
    if length % 2:  # the last pair of an odd row reaches back
        x[:, -2:] += (values[:, -1:] * [1, -1])[:, :length]
    x[:, -1] += np.copysign(sizes[:, 0], x[:, -1]) * lone
    layer, tensors = _drawn(draw, x)
    if "bias" in tensors:  # its rounding would hide an error of the mean, which is tiny here
        tensors["bias"].reshape(-1)[1::2] = 0
    return layer, tensors


def _sparse(draw: Draw) -> Drawn:
    """Draw a few live pairs in each row, one near an end. Every other row ends in one more term, so it has a mean."""
    (rows, length), turn = _shape(draw.layer), _turns(draw)
    live = np.zeros((rows, pairs := (length + 1) // 2), bool)
    # Walk inward from both ends alternately, since the ends are where a loop loses a term.
    live[np.arange(rows), np.where(turn % 2, turn // 2, -1 - turn // 2) % pairs] = True
    for more in range(1, max(LIVE_PAIRS)):
        own = np.flatnonzero(more < np.take(LIVE_PAIRS, turn, mode="wrap"))
        live[own, draw.rng.integers(pairs, size=len(own))] = True
    return _in_pairs(draw, live, lone=turn % 2 == 1, small=turn % 3 == 2)


def _stretches(layer: Layer) -> Stretches:
    rows, length = _shape(layer)
    return stretches(rows, (length + 1) // 2, TURN_PAIRS[layer.type], layer.input.size)


def _runs_for(turns: int, layer: Layer) -> int:
    return math.ceil(turns / _shape(layer)[0])


def _edges(draw: Draw) -> Drawn:
    turn, length = draw.repeat % len(SPECIAL_DATA), row_length(draw.layer)
    if turn:
        size = _largest(draw, length) if turn == 1 else 2**6 * FLOATS[draw.layer.type].tiny
        return _drawn(draw, _uniform(draw) * np.float32(size))
    layer = draw.layer
    x = after_relu(draw, layer.input, _usual(draw).reshape(layer.input.shape)).reshape(_shape(layer))
    x[_turns(draw) % 4 == 0], x[_turns(draw) % 4 == 1] = 0, 2**-4
    return _drawn(draw, x)


PASSES = (
    Pass("random", _random, FLOAT_TYPES, proves=True),
    Pass("range", _range, FLOAT_TYPES, least_runs=partial(_runs_for, 2 * RANGE_TURNS)),
    Pass("sparse", _sparse, FLOAT_TYPES, proves=True, least_runs=partial(_runs_for, 2 * len(LIVE_PAIRS))),
    turns_pass(lambda draw: _in_pairs(draw, _stretches(draw.layer).live(_turns(draw))), _stretches),
    Pass("edges", _edges, FLOAT_TYPES, special=SPECIAL_DATA),
)
