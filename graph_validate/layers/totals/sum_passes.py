"""The data for a sum or a mean."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.layers.fitting import fitted
from graph_validate.layers.sharing import OWN_SCALES, rescaled, with_shared_scale
from graph_validate.layers.totals.lines import Lines
from graph_validate.verify.draw import ORDINARY_SIZE, Draw, Drawn
from graph_validate.verify.edges import EDGE_PLACES, edge_codes
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import USUAL_SPANS, as_scale, with_offsets, with_scale
from graph_validate.verify.turns import live_terms, turns_for

LEVEL = 7.0  # the largest level that is added to a whole line. Means then cross both limits of relu6
F16_SUM = 2**14  # the most that the levels may add up to, so that an f16 sum stays finite
# The terms of an exact sum that are not zero. So many of random sign stay far below what the type holds exactly.
LIVE_TERMS = {"f32": 2**18, "f16": 2**10, "bf16": 2**10}
LIVE_CODES = 64  # the same for codes. Each term is then worth two steps, and their sum fits 8 bits
STEPS_PER_TERM = 2
UNSATURATED_SHARES = 0.97, 0.8  # they alternate. With few sums, the first share may leave none to saturate
MOST_RUNS = 32
LIKELY_SIGMAS = 8
FEW_TERMS = 2  # in each sum of the precision pass


def _as_input(lines: Lines, draw: Draw, values: Array) -> Tensors:
    spec = draw.layer.input
    values = np.rint(values).clip(*draw.code_range("input")) if spec.quant else values
    return {"input": lines.to_tensor(draw.layer, values.astype(spec.dtype))}


def _uniform(draw: Draw, shape: tuple[int, int]) -> Array:
    return 2 * draw.rng.random(shape, np.float32) - 1


def _random_floats(lines: Lines, draw: Draw) -> Drawn:
    """Add a level of its own to each line, or long means would all be near zero."""
    layer, shape = draw.layer, lines.shape(draw.layer)
    if draw.given("input"):
        return layer, {"input": draw.floats("input")}
    level = min(LEVEL, F16_SUM / lines.terms(layer)) if layer.type == "f16" else LEVEL
    return layer, _as_input(lines, draw, ORDINARY_SIZE * _uniform(draw, shape) + level * _uniform(draw, (shape[0], 1)))


def _turns(lines: Lines, layer: Layer) -> int:
    return turns_for(lines.terms(layer), LIVE_TERMS.get(layer.type, LIVE_CODES))


def _signs(lines: Lines, draw: Draw, widest: int = 1) -> Array:
    """Draw non-zero integers for the terms whose turn it is, and zeros for the rest."""
    shape, turns = lines.shape(draw.layer), _turns(lines, draw.layer)
    values = draw.nonzero_integers(widest, shape)
    return values * live_terms(draw, shape, turns, MOST_RUNS) if turns > 1 else values


def _least_unit(lines: Lines, layer: Layer) -> float:
    """Return a power of two whose share of a mean is well above the smallest normal number."""
    return float(4 * FLOATS[layer.type].tiny * 2 ** math.ceil(math.log2(lines.terms(layer) if lines.divides else 1)))


def _exact_floats(lines: Lines, draw: Draw) -> Drawn:
    layer = draw.layer
    widest = 3 if lines.terms(layer) <= LIVE_TERMS[layer.type] // 16 else 1
    unit = min(max(_least_unit(lines, layer), 1), 2.0**7)
    return layer, _as_input(lines, draw, _signs(lines, draw, widest) * np.float32(unit))


def _range_floats(lines: Lines, draw: Draw) -> Drawn:
    """Draw exact data with zeros, moved by powers of two to the ends of the type."""
    layer, signs = draw.layer, _signs(lines, draw)
    signs *= draw.coin(signs.shape)
    largest = min(LIKELY_SIGMAS * math.sqrt(min(lines.terms(layer), LIVE_TERMS[layer.type])), lines.terms(layer))
    if layer.type == "f16" and lines.divides and draw.case.params.limits.accumulator == "f32":
        largest = 1  # only such a kernel is promised sums past the range of f16
    huge = 2.0 ** math.floor(math.log2(FLOATS[layer.type].max / 2 / largest))
    unit = min(_least_unit(lines, layer), huge) if draw.repeat % 2 else huge
    return layer, _as_input(lines, draw, signs * np.float32(unit))


def _precision(lines: Lines, draw: Draw) -> Drawn:
    """Draw so few non-zero terms that a lost bit of one shows."""
    shape = lines.shape(draw.layer)
    live = draw.rng.random(shape, np.float32) < FEW_TERMS / lines.terms(draw.layer)
    live[draw.repeat % 3 :: 3, -1] = True
    return draw.layer, _as_input(lines, draw, draw.full_mantissas(shape, -1, 1).astype(np.float32) * live)


def _levelled_codes(lines: Lines, draw: Draw, reach: float) -> Tensors:
    if draw.given("input"):
        return {"input": draw.codes("input")}
    (low, high), shape = draw.code_range("input"), lines.shape(draw.layer)
    centre = (low + high) / 2 if reach == 1 else draw.layer.input.zero
    # A short sum needs no level, and has all its codes spread.
    noise = max(1 / math.sqrt(lines.terms(draw.layer)), 0.3)
    shares = noise * _uniform(draw, shape) + (1.1 - noise) * _uniform(draw, (shape[0], 1))
    return _as_input(lines, draw, centre + shares * np.float32(max(reach * (high - low) / 2, 1)))


def _end_codes(lines: Lines, draw: Draw, reach: float) -> Tensors:
    """Draw lines that are all at the highest code, all at the lowest, and mixed of both."""
    (low, high), (count, length) = draw.code_range("input"), lines.shape(draw.layer)
    turn = (np.arange(count)[:, None] + draw.repeat) % 3
    return _as_input(
        lines,
        draw,
        np.where((turn == 0) | (turn == 2) & (draw.coin((count, length)) > 0), np.float32(high), np.float32(low)),
    )


def _with_input_scale(draw: Draw) -> Draw:
    return with_scale(with_offsets(draw, draw.layer.specs), "input", draw.rng.uniform(*USUAL_SPANS))


def _exact_codes(lines: Lines, draw: Draw) -> Drawn:
    """Draw few terms, all of one size. Where the scales leave a choice, each is worth two steps of the output."""
    layer, (low, high) = draw.layer, draw.code_range("input")
    draw = with_offsets(draw, layer.specs)
    count, room = (
        lines.terms(layer) if lines.divides else 1,
        max(high - draw.layer.input.zero, draw.layer.input.zero - low),
    )
    if layer.input.scale is None or draw.layer.output.scale is None:
        size = min(STEPS_PER_TERM * count, (high - low) // 4)
        scale = layer.input.scale or (draw.layer.output.scale or 2.0**-6) * STEPS_PER_TERM * count / size
        output_scale = draw.layer.output.scale or scale * size / count / STEPS_PER_TERM
        draw = draw.with_quant("input", scale=as_scale(scale)).with_quant("output", scale=as_scale(output_scale))
    else:
        size = min(math.ceil(STEPS_PER_TERM * count * layer.output.scale / layer.input.scale), room)
    return draw.layer, _as_input(lines, draw, _signs(lines, draw) * np.float32(size) + draw.layer.input.zero)


def _with_fallback(usual: Callable[[Draw], Drawn], draw: Draw) -> Drawn:
    return usual(with_shared_scale(draw) if draw.refusals else draw)


def sum_passes(lines: Lines, shares_scale: bool = False) -> tuple[Pass, ...]:
    choose = with_shared_scale if shares_scale else _with_input_scale

    def codes(kind: Callable[[Lines, Draw, float], Tensors], draw: Draw, share: float | None = None) -> Drawn:
        share = share or UNSATURATED_SHARES[draw.repeat % 2]
        free = () if shares_scale or draw.layer.input.scale else ["input"]
        return fitted(choose(draw), lines.reference, partial(kind, lines), free, share)

    def exact_runs(layer: Layer) -> int:
        return min(_turns(lines, layer), MOST_RUNS)

    usual = partial(codes, _levelled_codes)
    fallbacks = ("an output scale that is fine enough to show one lost term",)
    exact = partial(_with_fallback, partial(_exact_codes, lines))
    return (
        Pass("random", partial(_random_floats, lines), FLOAT_TYPES, proves=True),
        Pass("exact", partial(_exact_floats, lines), FLOAT_TYPES, proves=True, exact=True, least_runs=exact_runs),
        Pass("precision", partial(_precision, lines), FLOAT_TYPES),
        Pass(
            "range",
            partial(_range_floats, lines),
            FLOAT_TYPES,
            exact=True,
            special=("zeros and huge values", "zeros and tiny values"),
        ),
        Pass(
            "random",
            partial(_with_fallback, usual),
            CODE_TYPES,
            proves=True,
            least_runs=lambda layer: 2,
            fallbacks=(OWN_SCALES,),
        ),
        *([rescaled(usual)] if shares_scale else []),
        Pass("exact", exact, CODE_TYPES, proves=True, least_runs=exact_runs, fallbacks=fallbacks),
        Pass(
            "extremes", partial(codes, _end_codes, share=1), CODE_TYPES, special=("codes at the ends of the type",) * 3
        ),
        edge_codes(usual, *({"input": place, "output": place} for place in EDGE_PLACES)),
    )
