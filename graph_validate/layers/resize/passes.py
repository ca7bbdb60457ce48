"""The data for a resize."""

import math
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS
from graph_validate.layers.fitting import codes_near_zero, fitted
from graph_validate.layers.sharing import rescaled, with_shared_scale
from graph_validate.reference.expected import Reference
from graph_validate.reference.resize import bilinear, nearest
from graph_validate.verify.draw import ORDINARY_SIZE, Draw, Drawn
from graph_validate.verify.edges import EDGE_PLACES, all_after_relu, edge_codes
from graph_validate.verify.passes import Pass

RADIANS = 4  # of a wave, along one side
GENTLE_RADIANS = 0.2  # from code to code, so that a coordinate of 10 fraction bits moves a result by very little


def _random(reference: Reference, draw: Draw) -> Drawn:
    if not draw.layer.quantised:
        return draw.layer, {"input": draw.floats("input")}
    return fitted(
        with_shared_scale(draw), reference, lambda draw, reach: {"input": codes_near_zero(draw, "input", reach)}
    )


def _smooth(draw: Draw) -> Drawn:
    """Draw slow waves. The limits follow the slopes, so here they are tight even where a coordinate is large."""
    draw = with_shared_scale(draw)
    spec, planes = draw.layer.input, (draw.layer.input.length("n"), 1, 1, draw.layer.input.length("c"))
    low, high = draw.code_range("input") if spec.quant else (-ORDINARY_SIZE, ORDINARY_SIZE)
    waves = np.zeros(planes, np.float32)
    for side, shape in (("h", (-1, 1, 1)), ("w", (-1, 1))):
        step = min(RADIANS / spec.length(side), GENTLE_RADIANS if spec.quant else 1) * draw.rng.uniform(0.5, 1, planes)
        angles = np.arange(spec.length(side)).reshape(shape) * step + draw.rng.uniform(0, 2 * math.pi, planes)
        waves = waves + np.sin(angles).astype(np.float32)
    values = (waves * ((high - low) / 4) + (high + low) / 2).reshape(spec.matrix_shape)
    return draw.layer, {"input": spec.from_matrix((np.rint(values) if spec.quant else values).astype(spec.dtype))}


def _range_floats(draw: Draw) -> Drawn:
    form = FLOATS[draw.layer.type]
    lowest = int(math.log2(form.tiny)) + 8 if draw.repeat % 2 else int(math.log2(form.max)) - 6
    return all_after_relu(draw, (draw.layer, {"input": draw.full_mantissas(draw.layer.input.shape, lowest, 2)}))


def _passes(reference: Reference, *more: Pass) -> tuple[Pass, ...]:
    return (
        Pass("random", partial(_random, reference), proves=True, least_runs=lambda layer: 2 if layer.quantised else 1),
        *more,
        Pass(
            "range", _range_floats, FLOAT_TYPES, special=("exact zeros and huge values", "exact zeros and tiny values")
        ),
        edge_codes(partial(_random, reference), *({"output": place} for place in EDGE_PLACES)),
    )


BILINEAR_PASSES = _passes(bilinear, Pass("smooth", _smooth, proves=True), rescaled(partial(_random, bilinear)))
NEAREST_PASSES = _passes(nearest)
