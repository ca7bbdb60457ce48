"""Passes that any layer in floats gets: its usual data with some NaN in it, or so small that the results underflow."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import NAN_PASS, Pass, pass_named

SPOILT_SHARE = 1 / 4  # of the outputs, so that the others show a NaN that spreads
PLACES = 3  # in a row: the first and the last, which a neighbouring row may read by mistake, and any
# As powers of two, for the first operand and for the others. f16 is subnormal below -14, and has nothing below -24.
VANISHING = (-9, -9), (-15, -15), (-15, 0)
Spoil: TypeAlias = Callable[[Draw, str, Array], Array]


def _free(bounded: Collection[str], layer: Layer) -> list[str]:
    return [role for role, spec in layer.inputs.items() if spec.type in FLOATS and role not in bounded]


def _fed(bounded: Collection[str], layer: Layer) -> list[str]:
    return [role for role in _free(bounded, layer) if not layer.inputs[role].constant]


def _spoilt_rows(terms: Callable[[Layer], int], layer: Layer, role: str) -> int:
    spec = layer.inputs[role]
    return max(int(SPOILT_SHARE * min(spec.matrix_shape[0], spec.size / terms(layer))), 1)


def _nan_runs(terms: Callable[[Layer], int], bounded: Collection[str], layer: Layer) -> int:
    roles = _fed(bounded, layer)
    return len(roles) * (1 if all(_spoilt_rows(terms, layer, role) >= PLACES for role in roles) else PLACES)


def _at_ends_and_within(terms: Callable[[Layer], int], draw: Draw, role: str, x: Array) -> Array:
    spec, count = draw.layer.inputs[role], _spoilt_rows(terms, draw.layer, role)
    matrix, places = spec.as_matrix(x).copy(), (np.arange(count) + draw.repeat) % PLACES
    columns = np.choose(places, [0, -1, draw.rng.integers(matrix.shape[1], size=count)])
    matrix[draw.rng.choice(len(matrix), count, replace=False), columns] = np.nan
    return spec.from_matrix(matrix)


def _with_nan(usual: Sequence[Pass], bounded: Collection[str], spoil: Spoil, draw: Draw) -> Drawn:
    """Draw the random pass's data, with NaN in one operand. The operands take turns."""
    layer, tensors = pass_named(usual, draw.layer, "random").draw(draw)
    turn, at = divmod(draw.repeat, len(roles := _fed(bounded, layer)))
    return layer, {**tensors, roles[at]: spoil(draw._replace(repeat=turn), roles[at], tensors[roles[at]])}


def _vanishing(usual: Sequence[Pass], bounded: Collection[str], draw: Draw) -> Drawn:
    layer, tensors = pass_named(usual, draw.layer, "random").draw(draw)
    (of_first, of_others), small = VANISHING[draw.repeat % len(VANISHING)], dict(tensors)
    for role in (role for role in _free(bounded, layer) if layer.inputs[role].type == "f16"):
        factor = 0 if role == "bias" else 2.0 ** (of_first if role == layer.first_role else of_others)
        small[role] = (tensors[role].astype(np.float32) * np.float32(factor)).astype(np.float16)
    return layer, small


def special_passes(
    usual: Sequence[Pass], terms: Callable[[Layer], int], bounded: Collection[str] = (), spoil: Spoil | None = None
) -> list[Pass]:
    """`bounded` operands must stay in their domain. `spoil` puts NaN into an operand in another way."""

    def applies(layer: Layer) -> bool:
        # An input that is quantised on the way has one scale, which a NaN or a tiny value spoils for all.
        return bool(_fed(bounded, layer)) and not (layer.attrs.get("dynamic") and layer.is_hybrid)

    types = tuple(name for name in FLOAT_TYPES if any(name in each.types for each in usual))
    runs = partial(_nan_runs, terms, bounded)
    with_nan = partial(_with_nan, usual, bounded, spoil or partial(_at_ends_and_within, terms))
    nan = Pass(NAN_PASS, with_nan, types, special=("NaN in an operand",), applies=applies)
    tiny = Pass("underflow", partial(_vanishing, usual, bounded), tuple({"f16"}.intersection(types)), applies=applies)
    return [
        tiny._replace(special=("values so small that results underflow",) * len(VANISHING), fills=False),
        nan._replace(least_runs=(lambda layer: len(_fed(bounded, layer))) if spoil else runs, fills=False),
    ]
