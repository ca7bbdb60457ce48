"""The data for a maximum."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.layers.sharing import with_shared_scale
from graph_validate.layers.totals.lines import Lines
from graph_validate.reference.bounds import clamp_limits
from graph_validate.verify.draw import Draw, Drawn, in_pieces
from graph_validate.verify.edges import EDGE_PLACES, all_after_relu, edge_codes
from graph_validate.verify.passes import Pass

FLOAT_OUTPUTS = -3.9, 7.9  # past both limits of relu6
PAST_THE_CLAMPS = 0.15  # of the output's range, on either side
# The peaks pass ends after this many runs or input values, even if a term has not had its turn.
MOST_PEAK_RUNS, MOST_PEAK_VALUES = 512, 2**24


def _unclamped_inputs(draw: Draw) -> tuple[float, float]:
    """Return the range of the inputs that reach the output unclamped, as real values or as codes."""
    layer, (low, high) = draw.layer, clamp_limits(draw.layer)
    if not layer.quantised:
        return max(low, FLOAT_OUTPUTS[0]), min(high, FLOAT_OUTPUTS[1])
    ends = (np.array([low, high]) - layer.output.zero) * layer.output.scale / layer.input.scale + layer.input.zero
    low, high = ends.clip(*draw.code_range("input"))
    return low, high


def _spread(lines: Lines, draw: Draw, shares: Array, low: float, high: float) -> Drawn:
    """Map `shares`, which are the lines as values from 0 to 1, to inputs from `low` to `high`."""
    spec = draw.layer.input

    def spread(part: Array) -> Array:
        values: Array = low + part * np.float32(high - low)
        return np.rint(values).clip(*draw.code_range("input")) if spec.quant else values

    return draw.layer, {"input": lines.to_tensor(draw.layer, in_pieces(spread, shares, spec.dtype))}


def _rarely_large(lines: Lines, draw: Draw) -> Array:
    """Draw shares from 0 to 1 whose maximum is uniform. The maximum of many uniform shares would be near 1."""
    shares: Array = draw.rng.random(lines.shape(draw.layer), np.float32) ** np.float32(lines.terms(draw.layer))
    return shares


def _random(lines: Lines, draw: Draw) -> Drawn:
    draw = with_shared_scale(draw)
    if draw.given("input"):
        return draw.layer, {"input": draw.codes("input") if draw.layer.quantised else draw.floats("input")}
    low, high = _unclamped_inputs(draw)
    beyond = (high - low) * PAST_THE_CLAMPS
    return _spread(lines, draw, _rarely_large(lines, draw), low - beyond, high + beyond)


def _range_floats(draw: Draw) -> Drawn:
    """Draw negative values of all sizes; then values near the type's lowest; then positive ones of all sizes."""
    near_the_end = int(math.log2(FLOATS[draw.layer.type].max)) - 4
    sign, lowest, bits = ((-1, -8, 4), (-1, near_the_end, 2), (1, -8, 4))[draw.repeat % 3]
    sizes = np.abs(draw.full_mantissas(draw.layer.input.shape, lowest, bits))
    return draw.layer, {"input": -sizes if sign < 0 else sizes}


def _range_codes(lines: Lines, draw: Draw) -> Drawn:
    """Draw codes below the offset, down to the lowest; then only the lowest few."""
    draw = with_shared_scale(draw)
    low, high = draw.code_range("input")
    top = low + 3 if draw.repeat % 2 else min(max(draw.layer.input.zero - 1, low + 3), high)
    return _spread(lines, draw, _rarely_large(lines, draw), low, top)


def _edge_floats(draw: Draw) -> Drawn:
    form = FLOATS[draw.layer.type]
    lowest = int(math.log2(form.tiny)) if draw.repeat % 2 else int(math.log2(form.max)) - 4
    return all_after_relu(draw, (draw.layer, {"input": draw.full_mantissas(draw.layer.input.shape, lowest, 2)}))


def _peak_runs(lines: Lines, layer: Layer) -> int:
    runs = math.ceil(lines.terms(layer) / lines.shape(layer)[0])
    return min(runs, MOST_PEAK_RUNS, MOST_PEAK_VALUES // layer.input.size)


def _peaks(lines: Lines, places: Callable[[Layer, Array], Array], draw: Draw) -> Drawn:
    """Give each output one peak among its terms. From line to line, the peak moves to another term."""
    draw, count = with_shared_scale(draw), lines.shape(draw.layer)[0]
    turns = np.arange(count) + draw.repeat * count
    # Walk inward from both ends alternately, since the ends are where a loop loses a term.
    is_peak = places(draw.layer, np.where(turns % 2, turns // 2, -1 - turns // 2) % lines.terms(draw.layer))
    shares = draw.rng.random(is_peak.shape, np.float32) / 3  # the peaks get the top third, and the rest the bottom one
    return _spread(lines, draw, shares + is_peak * np.float32(2 / 3), *_unclamped_inputs(draw))


def max_passes(lines: Lines, places: Callable[[Layer, Array], Array]) -> tuple[Pass, ...]:
    """Return the passes for a maximum. `places` marks the peaks, given the term that is to peak in each line."""
    return (
        Pass("random", partial(_random, lines), proves=True),
        Pass("range", _range_floats, FLOAT_TYPES, least_runs=lambda layer: 3),
        Pass("range", partial(_range_codes, lines), CODE_TYPES, least_runs=lambda layer: 2),
        Pass("peaks", partial(_peaks, lines, places), proves=True, least_runs=partial(_peak_runs, lines)),
        Pass(
            "edges", _edge_floats, FLOAT_TYPES, special=("exact zeros and huge values", "exact zeros and tiny values")
        ),
        edge_codes(partial(_random, lines), *({"output": place} for place in EDGE_PLACES)),
    )
