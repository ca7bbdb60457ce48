"""The data for a function of two values. Divisors stay off zero, and a power's base is positive."""

import math
from collections.abc import Mapping

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.layers.fitting import codes_near_zero, fitted
from graph_validate.layers.other import OPERANDS
from graph_validate.layers.sharing import rescaled, with_shared_scale
from graph_validate.reference.binary import binary
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import EDGE_OFFSETS, Place, after_relu, edge_codes, with_edge_offsets, zero_of
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import USUAL_SPANS, as_scale, with_offsets, with_scale

USUAL_SIZES = 4.9, 3.1  # the operands differ in size, and their sum passes relu6's limit
SIZES = {"pow": (3.9, 2.9), "prelu": (4.9, 1.4)}  # a slope above 1, or below 0, rules out max(x, slope x)
LEAST_SHARE = 1 / 16  # the smallest divisor or base, as a share of its usual size
UNLIKE_RATIOS = 0.35, 0.7  # of one operand's scale to the other's
# For each run of the quantised range pass: other's span as a share of the input's, and how far the results outgrow
# the output's range. At 300, quotients pass 16 bits under multipliers that stay below XNNPACK's limit of 256.
RANGE_CODES = {
    "many outputs that saturate": (0.6, 2.5),
    "operands whose scales lie far apart": (1 / 29, 1),
    "results far past the output's range": (1.1, 300),
    "one scale for both operands": (1, 1),
}
EDGE_RATIOS = 1 / 8, 1, 2, 1 / 2  # of the operands' scales, so that all multipliers are powers of two
EDGE_PLACES: tuple[Mapping[str, Place], ...] = (
    {"input": "lowest", "other": "lowest", "output": "lowest"},
    {"input": "highest", "other": "highest", "output": "highest"},
    {"input": "highest", "other": "lowest", "output": "middle"},
    {"input": "zero", "other": "zero", "output": "zero"},
)
# The operands whose scale can follow a fixed output scale.
FOLLOWERS = {"div": ("input",), "prelu": ("input",), "pow": ()}


def _nonzero_role(layer: Layer) -> str | None:
    return {"div": "other", "pow": "input"}.get(layer.operator)


def _sizes(layer: Layer) -> dict[str, float]:
    return dict(zip(OPERANDS, SIZES.get(layer.operator, USUAL_SIZES), strict=True))


def _random_floats(draw: Draw) -> Drawn:
    tensors = {role: draw.floats(role, size) for role, size in _sizes(draw.layer).items()}
    if (role := _nonzero_role(draw.layer)) and not draw.given(role):
        x = tensors[role].astype(np.float32)
        sizes = np.abs(x) + np.float32(LEAST_SHARE * _sizes(draw.layer)[role])
        tensors[role] = (np.copysign(sizes, x) if role == "other" else sizes).astype(tensors[role].dtype)
    return draw.layer, tensors


def _exponents(layer: Layer) -> list[tuple[int, int]]:
    """Return each operand's lowest exponent, of four, for each later run of the range pass. No result overflows."""
    form = FLOATS[layer.type]
    huge, tiny = int(math.log2(form.max)) - 5, int(math.log2(form.tiny)) + 2
    if layer.operator in ("mul", "prelu"):
        return [(huge, tiny), (tiny, huge), (huge // 2, huge // 2 - 2), (tiny // 2, tiny // 2)]
    if layer.operator == "div":
        return [(huge, huge), (tiny, tiny), (huge // 2, 2 - huge // 2), (tiny // 2 + 2, -tiny // 2 - 2)]
    if layer.operator == "pow":
        return [(huge, -4), (tiny, -4), (-2, -2)]
    if layer.operator == "squared-difference":
        return [(huge // 2 - 3, huge // 2 - 3), (tiny // 2, tiny // 2)]
    return [(huge, huge), (tiny, tiny)]


def _range_floats(draw: Draw) -> Drawn:
    """Draw sizes from 2^-8 to 2^8, then the type's largest and smallest.

    In f16 the first run may keep to 2^-4 to 2^4, so that all results fit.
    """
    layer, turns = draw.layer, _exponents(draw.layer)
    turn, near = draw.repeat % (len(turns) + 1), layer.type == "f16" and layer.operator not in ("add", "sub")
    first = (-4, 3) if near or layer.operator == "pow" else (-8, 4)
    if turn:
        spans = [(lowest, 2) for lowest in turns[turn - 1]]
    else:
        spans = [first, (-6, 3) if layer.operator == "pow" else first]
    tensors = {
        role: draw.full_mantissas(layer.inputs[role].shape, *span) for role, span in zip(OPERANDS, spans, strict=True)
    }
    if layer.operator == "pow":
        tensors["input"] = np.abs(tensors["input"])
    return layer, tensors


def _with_zeros(draw: Draw, drawn: Drawn) -> Drawn:
    layer, tensors = drawn
    draw, roles = draw._replace(layer=layer), [role for role in OPERANDS if role != _nonzero_role(layer)]
    return layer, {
        **tensors,
        **{role: after_relu(draw, layer.inputs[role], tensors[role], zero_of(draw, role)) for role in roles},
    }


def _edge_floats(draw: Draw) -> Drawn:
    layer, tensors = _with_zeros(draw, _random_floats(draw))
    if layer.operator != "pow" or draw.repeat % 2 == 0:
        return layer, tensors
    exponents = draw.rng.integers(1, 5, layer.inputs["other"].shape).astype(layer.input.dtype)
    x = draw.floats("input")
    return layer, {"input": np.where(draw.coin(x.shape) & draw.coin(x.shape), x.dtype.type(0), x), "other": exponents}


def _codes(draw: Draw, reach: float) -> Tensors:
    tensors = {role: codes_near_zero(draw, role, reach) for role in OPERANDS}
    if (role := _nonzero_role(draw.layer)) and not draw.given(role):
        (low, high), zero = draw.code_range(role), draw.layer.inputs[role].zero
        least = max(int((high - low) * LEAST_SHARE / 4), 1)
        # For a divisor, narrower codes would give larger results.
        steps = (codes_near_zero(draw, role, 1) if role == "other" else tensors[role]).astype(np.int32) - zero
        upward = (steps >= 0) & (zero + least <= high) | (role == "input") | (zero - least < low)
        codes = zero + np.where(upward, 1, -1) * np.maximum(np.abs(steps), least)
        tensors[role] = codes.clip(low, high).astype(tensors[role].dtype)
    return tensors


def _with_ends(draw: Draw, reach: float) -> Tensors:
    """Draw codes of which one in four is at an end of its type."""
    tensors = dict(_codes(draw, reach))
    for role in (role for role in OPERANDS if role != _nonzero_role(draw.layer)):
        shape = tensors[role].shape
        tensors[role] = np.where(draw.coin(shape) & draw.coin(shape), draw.ends(role, draw.coin(shape)), tensors[role])
    return tensors


def _span(draw: Draw, role: str) -> float | None:
    scale = draw.layer.inputs[role].scale
    return None if scale is None else float(scale * np.ptp(draw.code_range(role)))


def _with_scales(draw: Draw, ratio: float) -> Draw:
    """Choose the operands' missing scales, so that other's span is `ratio` times the input's.

    The functions in SIZES get those sizes instead.
    """
    draw = with_offsets(draw, draw.layer.specs)
    if draw.layer.operator in SIZES:
        spans = [2 * size * draw.rng.uniform(0.8, 1) for size in SIZES[draw.layer.operator]]
    else:
        span = _span(draw, "input") or (_span(draw, "other") or 0) / ratio or draw.rng.uniform(*USUAL_SPANS)
        spans = [span, span * ratio]
    return with_scale(with_scale(draw, "input", spans[0]), "other", spans[1])


def _followers(layer: Layer) -> tuple[str, ...]:
    return FOLLOWERS.get(layer.operator, OPERANDS)


def _random_codes(draw: Draw) -> Drawn:
    ratio = draw.rng.uniform(*UNLIKE_RATIOS) ** (-1 if draw.repeat % 2 else 1)
    return fitted(_with_scales(draw, ratio), binary, _codes, _followers(draw.layer))


def _range_codes(draw: Draw) -> Drawn:
    ratio, fill = list(RANGE_CODES.values())[draw.repeat % len(RANGE_CODES)]
    return fitted(_with_scales(draw, ratio), binary, _with_ends, _followers(draw.layer), fill=fill)


def _edge_codes(draw: Draw) -> Drawn:
    turn, given = draw.repeat % len(EDGE_PLACES), draw.layer
    places = dict(EDGE_PLACES[turn])
    if given.operator == "pow" and places["input"] == "highest":
        places["input"] = "lowest"
    draw = _with_scales(draw if draw.refusals else with_edge_offsets(draw, places), EDGE_RATIOS[turn])
    layer, tensors = fitted(draw, binary, _codes, _followers(given))
    for role, spec in layer.specs.items():
        if given.spec(role).scale is None and not (role == "output" and layer.activation == "relu6"):
            layer = layer.with_quant(role, scale=as_scale(2.0 ** round(math.log2(spec.scale))))
    return _with_zeros(draw, (layer, tensors))


def _shared_codes(draw: Draw) -> Drawn:
    return fitted(with_shared_scale(draw), binary, _codes)


def _float_passes(edges: tuple[str, ...] = ("exact zeros",)) -> tuple[Pass, ...]:
    return (
        Pass("random", _random_floats, FLOAT_TYPES, proves=True),
        Pass("range", _range_floats, FLOAT_TYPES, proves=True, least_runs=lambda layer: len(_exponents(layer)) + 1),
        Pass("edges", _edge_floats, FLOAT_TYPES, special=edges),
    )


_CODE_PASSES = (
    Pass("random", _random_codes, CODE_TYPES, proves=True, least_runs=lambda layer: 2),
    Pass("range", _range_codes, CODE_TYPES, special=tuple(RANGE_CODES)),
    Pass("edges", _edge_codes, CODE_TYPES, special=("exact zeros",) * len(EDGE_PLACES), fallbacks=(EDGE_OFFSETS,)),
)
PASSES = (*_float_passes(), *_CODE_PASSES)
POW_PASSES = (*_float_passes(("exponents of zero", "bases up to zero, under whole exponents")), *_CODE_PASSES)
SELECTING_PASSES = (
    *_float_passes(),
    Pass("random", _shared_codes, CODE_TYPES, proves=True, least_runs=lambda layer: 2),
    edge_codes(_shared_codes, {"output": "lowest"}, {"output": "highest"}, {"output": "zero"}),
    rescaled(_shared_codes),
)
