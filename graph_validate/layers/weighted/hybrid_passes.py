"""The passes of weights that have scales under float input: whole codes, and fp8."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, FP8_TYPES, Array, Shape, numpy_dtype
from graph_validate.core.tensors import Layer, Table
from graph_validate.layers.weighted import hybrid_inputs as inputs
from graph_validate.layers.weighted.draws import drawn, filters_or_file, in_rows
from graph_validate.layers.weighted.float_passes import SUM_SIGMA, common_range, integers, usual_shift
from graph_validate.layers.weighted.hybrid_inputs import (
    FAR_APART,
    MOST_SPARSE_RUNS,
    SCALE_SPREAD,
    live_inputs,
    sparse_turns,
)
from graph_validate.reference.weighted.hybrid import by_weight
from graph_validate.reference.weighted.operands import as_filters, geometry_of
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import after_relu, dead
from graph_validate.verify.passes import Pass

WIDEST_CODE = 7  # in the exact pass, as steps from the offset
MOST_EXACT_RUNS = 32
SPECIAL_DATA = (
    "exact zeros, pruned filters, and offsets at the ends of the type",
    "scales, and rows and blocks of the input, of very unlike sizes",
    "an input that is all zero",
)


@cache
def fp8_values(name: str) -> Array:
    """Return all finite values of the fp8 type."""
    values = np.arange(256, dtype=np.uint8).view(numpy_dtype(name))
    return values[np.isfinite(values.astype(np.float32))]


def _is_fp8(draw: Draw) -> bool:
    return draw.layer.inputs["weights"].type in FP8_TYPES


def _code_range(draw: Draw) -> tuple[int, int]:
    if not _is_fp8(draw):
        return draw.code_range("weights")
    largest = int(FLOATS[draw.layer.inputs["weights"].type].max)
    return -largest, largest


def _code_size(draw: Draw) -> float:
    """Return the standard deviation of uniformly drawn codes."""
    low, high = _code_range(draw)
    if _is_fp8(draw):
        return float(fp8_values(draw.layer.inputs["weights"].type).astype(np.float64).std())
    return (high - low) / math.sqrt(12)


def _table_shape(layer: Layer) -> Shape:
    spec = layer.inputs["weights"]
    return spec.length("o") if spec.per_channel else 1, spec.blocks


def _listed(layer: Layer, table: Array) -> object:
    return Table(table) if layer.inputs["weights"].per_channel else table.item()


def _between(draw: Draw, low: int, high: int) -> Callable[[Shape], Array]:
    return lambda shape: draw.rng.integers(low, high + 1, shape)


def _with_offsets(draw: Draw, unsigned: Callable[[Shape], Array] | None = None) -> Draw:
    """Choose the offsets that the user left out: 0 for signed codes, else one for each block, around the middle."""
    if draw.layer.inputs["weights"].offset is not None or _is_fp8(draw):
        return draw
    (low, high), shape = _code_range(draw), _table_shape(draw.layer)
    usual = _between(draw, high // 4, 3 * high // 4)
    offsets = np.zeros(shape, int) if low < 0 else (unsigned or usual)(shape)
    return draw.with_quant("weights", offset=_listed(draw.layer, offsets.astype(np.int16)))


def _with_scales(draw: Draw, scales: Array) -> Draw:
    """Round the scales and set them. Block formats store theirs in f16 or bf16, so those must fit both."""
    layer = draw.layer
    narrowest = "bf16" if layer.inputs["weights"].blocks > 1 or layer.attrs.get("weights-block") else layer.type
    form = common_range(layer)
    scales = scales.clip(form.tiny, form.max / 2 / max(2**8, _code_range(draw)[1])).astype(numpy_dtype(narrowest))
    return draw.with_quant("weights", scale=_listed(layer, scales.astype(np.float32)))


def _codes(draw: Draw, steps: Callable[[slice, Shape], Array]) -> Array:
    """Return the filters whose codes lie `steps` from their offsets."""
    spec = draw.layer.inputs["weights"]

    def make(rows: slice, shape: Shape) -> Array:
        return np.asarray((steps(rows, shape) + by_weight(spec, spec.zero, rows)).clip(*_code_range(draw)))

    return in_rows(geometry_of(draw.layer).filters_shape, spec.dtype, make)


def _any_codes(draw: Draw, shape: Shape) -> Array:
    spec, real = draw.layer.inputs["weights"], draw.real_range("weights")
    if real:
        rounded = np.asarray if _is_fp8(draw) else np.rint
        return _codes(
            draw, lambda rows, part: rounded(draw.rng.uniform(*real, part) / by_weight(spec, spec.scale, rows))
        )
    if _is_fp8(draw):
        return in_rows(shape, spec.dtype, lambda rows, part: draw.rng.choice(fp8_values(spec.type), part))
    return draw.codes_between("weights", *_code_range(draw), shape)


def _weights_for(draw: Draw, x: Array, live: float, spread: "Array | None" = None) -> Drawn:
    """Draw any codes, under scales that give sums of the usual size when `live` inputs of each sum are not zero."""
    draw = _with_offsets(draw)
    (low, high), real = _code_range(draw), draw.real_range("weights")
    growth = inputs.growth(x, live) * _code_size(draw)
    if draw.layer.inputs["weights"].scale is None:
        usual = 4 * max(map(abs, real)) / (high - low) if real and any(real) else SUM_SIGMA / growth
        spread = draw.rng.uniform(*SCALE_SPREAD, _table_shape(draw.layer)) if spread is None else spread
        draw = _with_scales(draw, usual * spread)
    bias = inputs.bias_for(draw, growth * float(np.median(draw.layer.inputs["weights"].scale)))
    return drawn(draw.layer, x, filters_or_file(draw, partial(_any_codes, draw)), bias)


def _random(draw: Draw) -> Drawn:
    return _weights_for(draw, draw.floats("input"), live_inputs(draw.layer))


def _exact(draw: Draw) -> Drawn:
    """Draw small integers, under scales that are powers of two."""
    layer, high, shape = draw.layer, _code_range(draw)[1], _table_shape(draw.layer)
    own, in_f16 = integers(layer, WIDEST_CODE), layer.type == "f16"
    x = draw.nonzero_integers(own.top, layer.input.shape)
    # A kernel may sum the codes as they are, and f16 has no room for a large offset.
    draw = _with_offsets(draw, _between(draw, WIDEST_CODE, WIDEST_CODE + 1 if in_f16 else high - WIDEST_CODE))
    unit = 2.0 ** -usual_shift(layer, 2 * own.sigma)
    factors = 1 + draw.coin(shape)
    draw = _with_scales(draw, np.full(shape, unit) if in_f16 else unit * factors)
    bias = draw.sign * unit * draw.nonzero_integers(max(int(own.sigma), 1), (layer.output.length("c"),))
    codes, dtype = _codes(draw, lambda rows, part: own.filters(draw, part)), layer.input.dtype
    return drawn(draw.layer, (draw.sign * x).astype(dtype), codes, bias.astype(dtype))


def _few_inputs(draw: Draw) -> Drawn:
    turns = sparse_turns(draw.layer)
    return _weights_for(draw, inputs.few_inputs(draw, turns), live_inputs(draw.layer) / turns)


def _precision(draw: Draw) -> Drawn:
    """Make each output one product for each tap, so that a lost bit of an input or of a scale shows."""
    layer, tensors = _weights_for(draw, inputs.lone_inputs(draw), geometry_of(draw.layer).window.taps)
    return layer, {**tensors, "bias": np.zeros_like(tensors["bias"])}


def _range(draw: Draw) -> Drawn:
    layer, turn, live = draw.layer, draw.repeat % len(SPECIAL_DATA), live_inputs(draw.layer)
    if turn == 1:
        return _weights_for(
            draw, inputs.unlike_inputs(draw), live, 2.0 ** draw.rng.uniform(*FAR_APART, _table_shape(layer))
        )
    if turn == 2:
        return _weights_for(draw, np.zeros(layer.input.shape, layer.input.dtype), live)
    draw = _with_offsets(draw, lambda shape: draw.coin(shape) * _code_range(draw)[1])
    layer, tensors = _weights_for(draw, after_relu(draw, layer.input, draw.floats("input")), live / 2)
    spec = layer.inputs["weights"]
    filters, gone = as_filters(spec, tensors["weights"]), dead(draw, spec.length("o"))[:, None, None]

    def pruned(rows: slice, shape: Shape) -> Array:
        zeros = by_weight(spec, spec.zero, rows).astype(spec.dtype)
        return np.where(draw.coin(shape).view(bool) | gone[rows], zeros, filters[rows])

    return drawn(layer, tensors["input"], in_rows(filters.shape, spec.dtype, pruned), tensors["bias"])


def _has_scales(layer: Layer, dynamic: bool | None = None) -> bool:
    is_own = layer.is_hybrid and layer.inputs["weights"].quant is not None
    return is_own and dynamic in (None, bool(layer.attrs.get("dynamic")))


def _runs(most: int, layer: Layer) -> int:
    return min(sparse_turns(layer), most)


_pass = partial(Pass, types=FLOAT_TYPES, applies=_has_scales)
_is_static, _is_dynamic = (partial(_has_scales, dynamic=dynamic) for dynamic in (False, True))
PASSES = (
    _pass("random", _random, proves=True),
    _pass("exact", _exact, proves=True, exact=True, mirrored=True, applies=_is_static),
    _pass("exact", _few_inputs, proves=True, least_runs=partial(_runs, MOST_EXACT_RUNS), applies=_is_dynamic),
    _pass("precision", _precision),
    _pass("sparse", _few_inputs, least_runs=partial(_runs, MOST_SPARSE_RUNS), applies=_is_static),
    _pass("range", _range, special=SPECIAL_DATA),
)
