"""Quantise, dequantise, requantise or cast."""

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, TYPES, Array, numpy_dtype
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Layer
from graph_validate.core.values import choice
from graph_validate.layers.dice import Dice
from graph_validate.layers.fitting import codes_near_zero, fitted
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ULPS, shown, unusual
from graph_validate.layers.shaped import draw_rank, draw_shape, shaped, shaped_input
from graph_validate.layers.sharing import not_rescaled
from graph_validate.layers.unary.operators import USUAL_OUTPUTS, USUAL_SHAPE
from graph_validate.layers.unary.passes import all_sizes, every_float, every_index, every_runs
from graph_validate.reference.convert import convert
from graph_validate.reference.expected import Expected
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import EDGE_OFFSETS, EDGE_PLACES, all_after_relu, with_edge_offsets
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import USUAL_SPANS, with_offsets, with_scale
from graph_validate.verify.trial import Trial, Variants, mistake

PAST_THE_ENDS = 1.1  # of the output's range, so that some values saturate
# The output's range as a share of the input's. With 1, only the offset and the type change.
RANGE_RATIOS = 1 / 3, 1, 7, 1 / 100


def _derive(keys: Keys, given: Keys) -> Keys:
    output_type = keys.get("output-type") or ("qasymm8_signed" if keys["type"] in FLOATS else "f32")
    if "ulps" in keys and (keys["type"] in FLOATS or output_type not in FLOATS):
        raise InputError("ulps counts only from codes to floats. Every other conversion is rounded once.")
    return {"output-type": output_type}


def _with_scales(draw: Draw, ratio: float = 1 / PAST_THE_ENDS) -> Draw:
    coded = [role for role, spec in draw.layer.specs.items() if spec.quant]
    draw, span = with_offsets(draw, coded), draw.rng.uniform(*USUAL_SPANS)
    if real := draw.real_range("input"):
        span = 2 * max(map(abs, real)) or span
    for role in coded:  # a scale that is known sets the other
        if scale := draw.layer.spec(role).scale:
            span = scale * float(np.ptp(draw.code_range(role))) / (ratio if role == "output" else 1)
    for role in coded:
        draw = with_scale(draw, role, span * (ratio if role == "output" else 1))
    return draw


def _as_floats(draw: Draw, values: Array) -> Drawn:
    with np.errstate(over="ignore"):
        return draw.layer, {"input": values.astype(draw.layer.input.dtype).reshape(draw.layer.input.shape)}


def _random(draw: Draw) -> Drawn:
    draw = _with_scales(draw)
    layer = draw.layer
    if layer.input.quant and layer.quantised:
        return fitted(draw, convert, lambda draw, reach: {"input": codes_near_zero(draw, "input", reach)})
    if layer.input.quant:
        return layer, {"input": draw.codes("input")}
    if draw.given("input"):
        return layer, {"input": draw.floats("input")}
    if not layer.quantised:
        return layer, {"input": draw.full_mantissas(layer.input.shape, -8, 4)}
    low, high = ((code - layer.output.zero) * layer.output.scale for code in draw.code_range("output"))
    margin = (high - low) * (PAST_THE_ENDS - 1) / 2
    return layer, {"input": draw.uniform(low - margin, high + margin, layer.input.shape)}


def _every(draw: Draw) -> Drawn:
    draw = draw._replace(layer=_with_scales(draw.steady()).layer)
    if not draw.layer.input.quant:
        return every_float(draw)
    (low, high), spec = draw.code_range("input"), draw.layer.input
    return draw.layer, {"input": (every_index(draw, high - low + 1) + low).astype(spec.dtype).reshape(spec.shape)}


def _range_floats(draw: Draw) -> Drawn:
    """Draw all the sizes that the type has; then the sizes at which a narrower type ends; then inf and zeros."""
    draw, shape, turn = _with_scales(draw), draw.layer.input.shape, draw.repeat % 3
    if turn == 0:
        return _as_floats(draw, all_sizes(draw))
    form, narrow = FLOATS[draw.layer.type], FLOATS.get(draw.layer.output.type, FLOATS["f16"])
    ends = (
        np.minimum([narrow.tiny / 2, narrow.tiny, narrow.max / 2, narrow.max], form.max / 2)
        if turn == 1
        else [0, np.inf]
    )
    return _as_floats(
        draw, draw.full_mantissas(shape, 0, 0).astype(np.float32) * draw.rng.choice(np.asarray(ends, np.float32), shape)
    )


def _range_codes(draw: Draw) -> Drawn:
    draw = _with_scales(draw, RANGE_RATIOS[draw.repeat % len(RANGE_RATIOS)])
    return draw.layer, {"input": draw.codes("input")}


def _edges(draw: Draw) -> Drawn:
    places = {
        role: EDGE_PLACES[draw.repeat % len(EDGE_PLACES)] for role, spec in draw.layer.specs.items() if spec.quant
    }
    return all_after_relu(draw, _random(draw if draw.refusals else with_edge_offsets(draw, places)))


def _is_cast(layer: Layer) -> bool:
    return not (layer.input.quant or layer.quantised)


@mistake("truncation", _is_cast)
def _cast_truncates(trial: Trial) -> Variants:
    form, dtype = FLOATS[trial.layer.output.type], numpy_dtype(trial.layer.output.type)

    def finish(tile: Expected, actual: Array) -> Expected:
        mantissa, exponent = np.frexp(tile.value)
        cut = np.ldexp(np.trunc(np.ldexp(mantissa, form.precision)), exponent - form.precision)
        outside = (np.abs(cut) < form.tiny) | (np.abs(cut) > form.max)
        return tile._replace(value=cut.astype(dtype).astype(np.float64), bound=np.zeros(cut.shape), undefined=outside)

    yield "the low bits are cut off in place of rounding", trial._replace(finish=finish)


@mistake("offset-ignored", lambda layer: layer.input.quant and not layer.quantised)
def _offset_ignored(trial: Trial) -> Variants:
    yield "the input offset is ignored", trial.with_quant("input", offset=0)


@mistake("offset-negated", lambda layer: layer.input.quant and not layer.quantised)
def _offset_negated(trial: Trial) -> Variants:
    yield "the input offset is negated", trial.with_quant("input", offset=-trial.layer.input.zero)


def _draw(dice: Dice) -> None:
    quantises = dice.keys.keys() & {"output-scale", "output-offset"}
    dice.pick("type", CODE_TYPES if dice.keys.keys() & {"scale", "offset"} else TYPES)
    dice.pick("output-type", CODE_TYPES if quantises else TYPES)
    dice.pick("shape", (draw_shape(dice, draw_rank(dice)),))


OPERATORS = (
    Operator(
        name="convert",
        summary="Validate a conversion: quantise, dequantise, requantise or cast.",
        definition="Codes saturate, and floats overflow to inf. A tie may round either way.",
        roles=(shaped_input(USUAL_SHAPE),),
        keys=(
            Key(
                "output-type",
                None,
                choice(*TYPES),
                "Element type of the output  [default: qasymm8_signed, or f32 from codes]",
            ),
            ULPS,
        ),
        derive=_derive,
        infer=lambda keys: {role: shaped(role, keys, keys["shape"]) for role in ("input", "output")},
        outline=lambda keys: [*shown(keys, "output-type"), *unusual(keys, ULPS)],
        expected=convert,
        formula=lambda x: x,
        monotonic=True,
        of_one_value=lambda layer: True,
        passes=(
            Pass("random", _random, proves=True),
            Pass("every", _every, proves=True, least_runs=every_runs),
            Pass(
                "range",
                _range_floats,
                FLOAT_TYPES,
                special=("huge and tiny values", "values at the ends of a type", "inf and -0"),
            ),
            Pass(
                "range", _range_codes, CODE_TYPES, special=("scales that are equal, or far apart",) * len(RANGE_RATIOS)
            ),
            Pass("edges", _edges, special=("exact zeros",) * len(EDGE_PLACES), fallbacks=(EDGE_OFFSETS,)),
        ),
        mistakes=(
            *(*CODE_MISTAKES, _cast_truncates, _offset_ignored, _offset_negated),
            not_rescaled._replace(applies=lambda layer: layer.input.quant and layer.quantised),
            reduced_precision,
        ),
        draw=_draw,
        usual_outputs=USUAL_OUTPUTS,
        simplest={"shape": 1},
    ),
)
