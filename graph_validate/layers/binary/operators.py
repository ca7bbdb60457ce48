"""Functions of two values, applied to each pair of elements. Either operand may be broadcast, as in numpy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES
from graph_validate.core.keys import Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.binary.mistakes import broadcast_wrong, function_wrong, operand_wrong, operands_swapped
from graph_validate.layers.binary.passes import PASSES, POW_PASSES, SELECTING_PASSES
from graph_validate.layers.dice import Dice
from graph_validate.layers.operator import Operator
from graph_validate.layers.other import OTHER_TYPE, other_type, scale_shared, stale_operand, zero_operand
from graph_validate.layers.roles import ACTIVATION, ULPS, unusual
from graph_validate.layers.shaped import broadcast, draw_rank, draw_shape, operand_role, shaped, shaped_input
from graph_validate.layers.sharing import SHARED, following, not_rescaled
from graph_validate.reference.binary import FUNCTIONS, binary
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.mistakes import activation_wrong, reduced_precision

FORMULAS = {
    "add": "input + other",
    "sub": "input - other",
    "mul": "input x other",
    "div": "input / other",
    "pow": "input to the power of other",
    "minimum": "the smaller of input and other",
    "maximum": "the larger of input and other",
    "squared-difference": "(input - other)^2",
    "prelu": "input, or input x other where input is negative",
}
SELECTING, ORDERED = ("minimum", "maximum"), ("sub", "div", "pow", "prelu")
_OTHER = operand_role(
    "other",
    "The second operand",
    "as shape",
    keys=(OTHER_TYPE,),
    implied=lambda keys: keys["other-shape"] == keys["shape"],
    derive=lambda keys, given: {**other_type(keys), "other-shape": keys.get("other-shape", keys["shape"])},
)


def _infer(name: str, keys: Keys) -> dict[str, TensorSpec]:
    shape, other = keys["shape"], keys["other-shape"]
    shapes = {
        "input": shape,
        "other": other,
        "output": broadcast(shape, other, f"shape {shape} and other-shape {other}"),
    }
    specs = {role: shaped(role, keys, sizes) for role, sizes in shapes.items()}
    return following(specs) if name in SELECTING else specs


def _draw(name: str, dice: Dice) -> None:
    data_type = dice.pick_type()
    if name in ("add", "sub", "mul", "div") or dice.chance(0.2):  # runtimes fuse one only into these
        dice.pick_activation()
    if data_type in CODE_TYPES and name not in SELECTING and dice.chance(0.1):
        dice.pick("other-type", CODE_TYPES)
    whole = list(dice.keys.get("shape") or dice.keys.get("other-shape") or draw_shape(dice, draw_rank(dice)))

    def some(share: float) -> list[int]:
        if not dice.chance(share):
            return whole
        return [1 if dice.chance(0.4) else size for size in whole[dice.among(range(len(whole))) :]]

    dice.pick("shape", (some(0.2),))
    dice.pick("other-shape", (some(0.5),))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Shrink or drop an axis in both operands, where both have it."""
    yield change
    if "shape" not in change:
        return
    old, new, other = keys["shape"], change["shape"], list(keys["other-shape"])
    at = next((at for at, size in enumerate(new) if size != old[at]), len(new)) - len(old)  # counted from the end
    if -at <= len(other):
        if len(new) == len(old):
            other[at] = min(other[at], new[at])
        elif len(other) > 1:
            del other[at]
        yield {**change, "other-shape": other}


def _prelu(x: Any, slopes: Any) -> Any:
    """Compute PReLU without a comparison, whose outcome would be uncertain for a rounded x near zero."""
    return np.maximum(x, 0) + slopes * np.minimum(x, 0)


def _operator(name: str) -> Operator:
    exact = FUNCTIONS[name].rounded_once
    definition = (
        "Either operand may be broadcast, as in numpy. Both are fed at each run. Quantised operands may "
        "differ in type; the output has `type`."
    )
    optional = []
    if name in SELECTING:
        definition += f" {SHARED}"
        optional.append(not_rescaled)
    if name in ORDERED:
        optional.append(operands_swapped)
    return Operator(
        name=name,
        summary=f"Validate {FORMULAS[name]}.",
        definition=definition,
        roles=(shaped_input((2, 7, 33)), _OTHER),
        keys=(ACTIVATION,) if exact else (ACTIVATION, ULPS),
        infer=partial(_infer, name),
        outline=lambda keys: unusual(keys, OTHER_TYPE, ACTIVATION, ULPS),
        expected=binary,
        formula=_prelu if name == "prelu" else FUNCTIONS[name].value,
        selects=name in SELECTING,
        monotonic=name in ("add", "sub", "mul", *SELECTING),
        passes=SELECTING_PASSES if name in SELECTING else POW_PASSES if name == "pow" else PASSES,
        weakness=zero_operand,
        mistakes=(
            *(activation_wrong, *optional, operand_wrong, function_wrong, stale_operand, scale_shared),
            *(broadcast_wrong, *CODE_MISTAKES, reduced_precision),
        ),
        hints=(lambda runs, rejudge: ()) if exact else approximate_hints,
        draw=partial(_draw, name),
        simplest={"activation": "none", "shape": 1, "other-shape": 1},
        consistent_changes=_consistent_changes,
    )


OPERATORS = tuple(map(_operator, FUNCTIONS))
