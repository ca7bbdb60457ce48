"""A product's operands and result in other float types than its input."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, FP8_TYPES, TYPES
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.values import choice
from graph_validate.layers.dice import Dice
from graph_validate.reference.expected import Reference, Standard
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import as_scale

ANY_FLOAT = *FLOAT_TYPES, *FP8_TYPES
FP8_FILL = 0.55, 0.95  # the share of an fp8 tensor's range that its largest value reaches
OUTPUT_TYPE = Key(
    "output-type",
    None,
    choice(*TYPES, *FP8_TYPES),
    "Under float input: another float type for the output  [default: as type]",
    # In stored suites, such a default is meant for `convert` alone.
    fits=lambda value, own, merged: value in FP8_TYPES and merged.get("type", "f32") in FLOAT_TYPES,
)


def output_type(keys: Keys, *more: str) -> Keys:
    """Check and derive the key output-type. `more` are the types that the layer allows beyond the usual ones."""
    data_type = keys["type"]
    allowed = dict.fromkeys((data_type, *(ANY_FLOAT if data_type in FLOAT_TYPES else ()), *more))
    if (chosen := keys.get("output-type", data_type)) not in allowed:
        raise InputError(f"output-type is {chosen}; these operands take {' or '.join(allowed)}.")
    return {"output-type": None if chosen == data_type else chosen}


def is_narrower(name: object, keys: Keys) -> bool:
    """Return whether `name` is a plain float type with fewer bits than the input's."""
    own = keys.get("type", "f32")
    return name in FLOAT_TYPES and own in FLOAT_TYPES and FLOATS[str(name)].precision < FLOATS[own].precision


def draw_mixed_types(dice: Dice, *names: str, among: tuple[str, ...] = ANY_FLOAT) -> None:
    """Sometimes draw other types for these keys. Only our kernels get them: a user who fixes `type` expects it."""
    if dice.own_kernels and dice.keys["type"] in FLOAT_TYPES and not dice.keys.keys() & {"method", "accumulator"}:
        for name in names:
            if dice.chance(0.05):
                dice.pick(name, among)


def _with_output_scale(reference: Reference, chosen: Pass, draw: Draw) -> Drawn:
    layer, tensors = chosen.draw(draw)
    if layer.output.type not in FP8_TYPES or layer.output.scale:
        return layer, tensors
    with np.errstate(all="ignore"):
        tiles = reference(layer.with_spec("output", type="f32", quant=None), tensors, Standard(exact=True), None)
        largest = max(np.abs(tile.value).max(initial=0, where=np.isfinite(tile.value)) for tile in tiles)
    scale = min(max((largest or 1) / FLOATS[layer.output.type].max / draw.rng.uniform(*FP8_FILL), 2.0**-50), 2.0**50)
    return layer.with_quant(
        "output", scale=as_scale(2.0 ** math.ceil(math.log2(scale)) if chosen.exact else scale)
    ), tensors


def with_output_scales(reference: Reference, passes: Iterable[Pass]) -> tuple[Pass, ...]:
    """Wrap the passes so that each gives an fp8 output a scale under which its values fit."""
    return tuple(each._replace(draw=partial(_with_output_scale, reference, each)) for each in passes)
