"""The passes of quantised weights under float input."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array, Shape, numpy_dtype
from graph_validate.core.tensors import Layer
from graph_validate.layers.weighted.draws import biases, drawn, filters_or_file, live_share
from graph_validate.layers.weighted.float_passes import SUM_SIGMA, integers, one_product, rms_of, usual_shift
from graph_validate.reference.weighted.hybrid import by_weight, is_hybrid
from graph_validate.reference.weighted.operands import as_filters, geometry_of
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import after_relu, dead
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import as_scale
from graph_validate.verify.turns import live_terms, turns_for

SCALE_SPREAD = 0.4, 1.6  # so that a neighbour's scale gives another result
WIDEST_CODE = 7  # of the exact pass, as steps from the offset
LIVE_INPUTS = {"f32": 256, "f16": 12, "bf16": 12}  # in a sum of so few, rounding hides no term
LEAST_TURNS, MOST_SPARSE_RUNS, MOST_EXACT_RUNS = 3, 8, 32
FAR_APART = -7, 3  # powers of two: of scales, and of the sizes of rows
RUDE = (
    "exact zeros, pruned filters, and offsets at the ends of the type",
    "scales, and rows of the input, of very unlike sizes",
    "an input that is all zero",
)


def _table_shape(layer: Layer) -> Shape:
    spec = layer.inputs["weights"]
    return spec.length("o") if spec.per_channel else 1, spec.blocks


def _listed(layer: Layer, table: Array) -> object:
    return tuple(table.reshape(-1).tolist()) if layer.inputs["weights"].per_channel else table.item()


def _between(draw: Draw, low: int, high: int) -> Callable[[Shape], Array]:
    return lambda shape: draw.rng.integers(low, high + 1, shape)


def _with_offsets(draw: Draw, unsigned: Callable[[Shape], Array] | None = None) -> Draw:
    """Unless the user has chosen them: 0 for signed codes, and for others one for each block, around the middle."""
    if draw.layer.inputs["weights"].offset is not None:
        return draw
    (low, high), shape = draw.code_range("weights"), _table_shape(draw.layer)
    usual = _between(draw, high // 4, 3 * high // 4)
    offsets = np.zeros(shape, int) if low < 0 else (unsigned or usual)(shape)
    return draw.with_quant("weights", offset=_listed(draw.layer, offsets))


def _with_scales(draw: Draw, scales: Array) -> Draw:
    """Formats with blocks store their scales in f16 or bf16, so those get no more bits than both have."""
    layer = draw.layer
    narrowest = "bf16" if layer.inputs["weights"].blocks > 1 or layer.attrs.get("weights-block") else layer.type
    form = FLOATS[layer.type]
    scales = scales.clip(form.tiny, form.max / 2**9).astype(numpy_dtype(narrowest)).astype(np.float64)
    return draw.with_quant("weights", scale=_listed(layer, np.asarray(as_scale(scales.reshape(-1)))))


def _offsets(draw: Draw) -> Array:
    spec = draw.layer.inputs["weights"]
    return by_weight(spec, spec.zero).astype(np.int16)


def _as_codes(draw: Draw, steps: Array) -> Array:
    codes: Array = (steps + _offsets(draw)).clip(*draw.code_range("weights"))
    return codes.astype(draw.layer.inputs["weights"].dtype)


def _weights_for(draw: Draw, x: Array, live: float, spread: "Array | None" = None) -> Drawn:
    """Any codes, under scales that give the usual sums where `live` inputs of each are not zero."""
    draw = _with_offsets(draw)
    (low, high), real = draw.code_range("weights"), draw.real_range("weights")
    growth = math.sqrt(max(live, 1)) * rms_of(x[x != 0] if x.any() else x) * (high - low) / math.sqrt(12)
    if draw.layer.inputs["weights"].scale is None:
        usual = 4 * max(map(abs, real)) / (high - low) if real and any(real) else SUM_SIGMA / growth
        spread = draw.rng.uniform(*SCALE_SPREAD, _table_shape(draw.layer)) if spread is None else spread
        draw = _with_scales(draw, usual * spread)
    spec = draw.layer.inputs["weights"]

    def codes(shape: Shape) -> Array:
        if real:
            return _as_codes(draw, np.rint(draw.rng.uniform(*real, shape) / by_weight(spec, spec.scale)))
        return draw.codes_between("weights", low, high, shape)

    bias = draw.case.files.get("bias")
    if bias is None:
        bias = biases(draw, min(growth * float(np.median(spec.scale)), FLOATS[draw.layer.type].max / 4))
    return drawn(draw.layer, x, filters_or_file(draw, codes), bias.astype(x.dtype))


def _live(layer: Layer) -> float:
    return geometry_of(layer).depth * live_share(layer)


def _random(draw: Draw) -> Drawn:
    return _weights_for(draw, draw.floats("input"), _live(draw.layer))


def _exact(draw: Draw) -> Drawn:
    """Small integers, under scales that are powers of two."""
    layer, high, shape = draw.layer, draw.code_range("weights")[1], _table_shape(draw.layer)
    x, steps, sigma = integers(draw, WIDEST_CODE)
    # A kernel may sum the codes as they are, and f16 has no room for a large offset.
    draw = _with_offsets(
        draw, _between(draw, WIDEST_CODE, WIDEST_CODE + 1 if layer.type == "f16" else high - WIDEST_CODE)
    )
    unit = 2.0 ** -usual_shift(layer, 2 * sigma)
    draw = _with_scales(draw, unit * (1 + draw.coin(shape) * (layer.type != "f16")))
    bias = draw.sign * unit * draw.nonzero_integers(max(int(sigma), 1), (len(steps),))
    dtype = layer.input.dtype
    return drawn(draw.layer, (draw.sign * x).astype(dtype), _as_codes(draw, steps), bias.astype(dtype))


def _turns(layer: Layer) -> int:
    return max(turns_for(geometry_of(layer).depth, LIVE_INPUTS[layer.type]), LEAST_TURNS)


def _few_inputs(draw: Draw) -> Drawn:
    """Inputs of zero and one other value, which every scheme quantises exactly. Each input gets its turn."""
    spec, turns = draw.layer.input, _turns(draw.layer)
    live = live_terms(draw, spec.matrix_shape, turns, MOST_SPARSE_RUNS)
    x = spec.from_matrix(live * np.float32(-1 if draw.repeat % 2 else 2)).astype(spec.dtype)
    return _weights_for(draw, x + spec.dtype.type(0), _live(draw.layer) / turns)  # adding 0 turns -0 into 0


def _one_product(draw: Draw) -> Drawn:
    """One weight of each filter is off its offset, so that a lost bit of an input or of a scale shows."""
    layer = draw.layer
    _, tensors = one_product(draw)
    draw = _with_offsets(draw, lambda shape: np.zeros(shape, int))
    low, high = draw.code_range("weights")
    if layer.inputs["weights"].scale is None:
        draw = _with_scales(draw, draw.rng.uniform(*SCALE_SPREAD, _table_shape(layer)) / (high - low))
    live = as_filters(layer.inputs["weights"], tensors["weights"]) != 0
    steps = np.where(live, draw.codes_between("weights", low, high, live.shape) - _offsets(draw), 0)
    return drawn(draw.layer, tensors["input"], _as_codes(draw, steps), tensors["bias"])


def _range(draw: Draw) -> Drawn:
    layer, turn, x = draw.layer, draw.repeat % len(RUDE), draw.floats("input")
    if turn == 1:
        spread, sizes = (2.0 ** draw.rng.uniform(*FAR_APART, n) for n in (_table_shape(layer), (len(x),)))
        return _weights_for(draw, (x * sizes.reshape(-1, *[1] * (x.ndim - 1))).astype(x.dtype), _live(layer), spread)
    if turn == 2:
        return _weights_for(draw, np.zeros_like(x), _live(layer))
    draw = _with_offsets(draw, lambda shape: draw.coin(shape) * draw.code_range("weights")[1])
    layer, tensors = _weights_for(draw, after_relu(draw, layer.input, x), _live(layer) / 2)
    filters = as_filters(layer.inputs["weights"], tensors["weights"])
    gone = draw.coin(filters.shape).view(bool) | dead(draw, len(filters))[:, None, None]
    return drawn(
        layer, tensors["input"], np.where(gone, _offsets(draw).astype(filters.dtype), filters), tensors["bias"]
    )


def _is_dynamic(layer: Layer) -> bool:
    return bool(layer.attrs.get("dynamic"))


def _is_static(layer: Layer) -> bool:
    return is_hybrid(layer) and not _is_dynamic(layer)


_pass = partial(Pass, types=FLOAT_TYPES, applies=is_hybrid)
PASSES = (
    _pass("random", _random, proves=True),
    _pass("exact", _exact, proves=True, exact=True, mirrored=True, applies=_is_static),
    _pass(
        "exact",
        _few_inputs,
        proves=True,
        least_runs=lambda layer: min(_turns(layer), MOST_EXACT_RUNS),
        applies=_is_dynamic,
    ),
    _pass("precision", _one_product),
    _pass("sparse", _few_inputs, least_runs=lambda layer: min(_turns(layer), MOST_SPARSE_RUNS), applies=_is_static),
    _pass("range", _range, rude=RUDE),
)
