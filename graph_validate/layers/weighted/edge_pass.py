"""The pass of the quantised types that has the offsets, multipliers and zeros of real networks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, Array
from graph_validate.layers.weighted.code_passes import RANDOM_FILL
from graph_validate.layers.weighted.code_sums import estimate, fit_operands, middle_and_reach, with_bias
from graph_validate.layers.weighted.draws import pruned
from graph_validate.layers.weighted.scales import SCALED_ROLES, scales_are_fixed, with_multiplier, with_multipliers
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.reference.weighted.sums import multipliers
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import EDGE_OFFSETS, Place, after_relu, with_edge_offsets, zero_of
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import with_offsets

# Exponents of two. A smaller multiplier would leave nothing of a usual sum, and a larger one nothing but clamps.
LEAST_EXPONENT, MOST_EXPONENT = -16, 1
SPARSE_GAIN = 2  # with half of each operand zero, sums are this much smaller
EDGE_MULTIPLIERS = "some multipliers that are powers of two, above 1 or far apart"
NO_MULTIPLIERS, NO_OFFSETS = 1, 2  # the bits of `Draw.refusals`


def _spread(draw: Draw) -> Array:
    return draw.rng.permutation(np.linspace(LEAST_EXPONENT, MOST_EXPONENT, draw.layer.output.length("c")))


def _between(draw: Draw, low: float, high: float) -> Array:
    return draw.rng.uniform(low, high, draw.layer.output.length("c"))


class Turn(NamedTuple):
    wording: str
    offsets: tuple[Place, Place, Place]  # of SCALED_ROLES. Sums have the sign for which the output has room
    exponent: Callable[[Draw, float], float]  # of the multiplier, given the one that suits full-range operands
    exponents: Callable[[Draw], Array]  # the same for each channel


TURNS = (
    Turn(
        "a multiplier that is a power of two",
        ("lowest", "middle", "highest"),
        lambda draw, usual: max(round(usual), LEAST_EXPONENT),
        lambda draw: np.rint(_spread(draw)),
    ),
    Turn(
        "a multiplier above 1",
        ("middle", "lowest", "lowest"),
        lambda draw, usual: draw.rng.uniform(1.1, 2.9),
        lambda draw: _between(draw, 0.1, 2.9),
    ),
    Turn(
        "a multiplier from 1/2 to 1, or one for each channel, far apart",
        ("highest", "highest", "middle"),
        lambda draw, usual: draw.rng.uniform(-0.9, -0.1),
        lambda draw: _spread(draw) + _between(draw, -0.5, 0.5),
    ),
    Turn(
        "a multiplier that is a power of two, 1 or more",
        ("zero", "zero", "zero"),
        lambda draw, usual: 1,
        lambda draw: np.rint(_between(draw, 0, 2)),
    ),
)


def _edges(draw: Draw) -> Drawn:
    turn = TURNS[draw.repeat % len(TURNS)]
    if not draw.refusals & NO_OFFSETS:
        draw = with_edge_offsets(draw, dict(zip(SCALED_ROLES, turn.offsets, strict=True)))
    draw = with_offsets(draw, SCALED_ROLES)
    x, w = draw.codes("input"), draw.codes("weights", geometry_of(draw.layer).filters_shape)
    noise, wanted = estimate(draw, x, w).noise, middle_and_reach(draw.layer)[1] * RANDOM_FILL
    usual = wanted / float(noise.mean())
    if not scales_are_fixed(draw.layer):
        if draw.refusals & NO_MULTIPLIERS:
            draw = with_multiplier(draw, usual)
        elif draw.layer.inputs["weights"].per_channel:
            draw = with_multipliers(draw, 2.0 ** turn.exponents(draw))
        else:
            draw = with_multipliers(draw, 2.0 ** turn.exponent(draw, float(np.log2(usual))))
    if (excess := noise * multipliers(draw.layer) / (SPARSE_GAIN * wanted)).max() > 1:
        x, w = fit_operands(draw, x, w, excess)
    x, w = after_relu(draw, draw.layer.input, x, zero_of(draw, "input")), pruned(draw, w, zero_of(draw, "weights"))
    return with_bias(draw, x, w, estimate(draw, x, w).mean, wanted / multipliers(draw.layer))


EDGES = Pass(
    "edges",
    _edges,
    CODE_TYPES,
    special=tuple(f"exact zeros, pruned filters and {turn.wording}" for turn in TURNS),
    fallbacks=(EDGE_MULTIPLIERS, EDGE_OFFSETS, f"{EDGE_MULTIPLIERS}, and {EDGE_OFFSETS}"),
)
