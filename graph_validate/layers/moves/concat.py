"""Two to four tensors, one behind the other along an axis."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.layers.dice import Dice
from graph_validate.layers.moves.family import move
from graph_validate.layers.other import stale_operand
from graph_validate.layers.roles import shown
from graph_validate.layers.shaped import (
    AXIS,
    axis_of,
    consistent_shape_changes,
    draw_shape_and_axis,
    operand_role,
    shaped,
    shaped_input,
)
from graph_validate.layers.sharing import SHARED, following, not_rescaled
from graph_validate.reference.moves import concat, moving
from graph_validate.verify.trial import Trial, Variants, mistake

FURTHER = "other", "third", "fourth"
SHAPES = tuple(f"{role}-shape" for role in FURTHER)
USUAL_LENGTH = 6


def _with_length(keys: Keys, length: int) -> Shape:
    shape, axis = keys["shape"], axis_of(keys, keys["axis"])
    return (*shape[:axis], length, *shape[axis + 1 :])


def _derive(keys: Keys, given: Keys) -> Keys:
    """Give each operand its shape. A third or a fourth operand exists if any of its keys is given."""
    named = [role for role in FURTHER if role == "other" or any(name.split("-")[0] == role for name in keys)]
    if "fourth" in named and "third" not in named:
        raise InputError("There is a fourth operand, but no third. Give it as third.")
    return {f"{role}-shape": keys.get(f"{role}-shape") or _with_length(keys, USUAL_LENGTH) for role in named}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    axis, shapes = axis_of(keys, keys["axis"]), {"input": keys["shape"]}
    shapes |= {role: keys[name] for role, name in zip(FURTHER, SHAPES, strict=True) if name in keys}
    for role, shape in shapes.items():
        if len(shape) != len(keys["shape"]) or shape != _with_length(keys, shape[axis]):
            raise InputError(
                f"shape {keys['shape']} and {role}-shape {shape} may differ only along axis {keys['axis']}."
            )
    shapes["output"] = _with_length(keys, sum(shape[axis] for shape in shapes.values()))
    return following({role: shaped(role, keys, shape) for role, shape in shapes.items()})


@mistake("operands-swapped")
def _swapped(trial: Trial) -> Variants:
    backwards = dict(reversed(list(trial.layer.inputs.items())))
    yield "the operands are joined in the opposite order", trial._replace(layer=trial.layer._replace(inputs=backwards))


@mistake("axis-wrong", lambda layer: len(layer.input.shape) > 1)
def _axis_wrong(trial: Trial) -> Variants:
    def along(axis: int, layer: Layer, tensors: Tensors) -> Array:
        parts = [tensors[role].reshape(math.prod(layer.input.shape[:axis]), -1) for role in layer.inputs]
        return np.concatenate(parts, 1).reshape(layer.output.shape)

    own = trial.layer.attrs["axis"] % len(trial.layer.input.shape)
    for axis in range(own):
        yield (
            f"the operands are joined along axis {axis}, not {own}",
            trial._replace(reference=moving(partial(along, axis))),
        )


def _draw(dice: Dice) -> None:
    data_type = dice.pick_type()
    draw_shape_and_axis(dice, last_share=0.4)
    if -len(dice.keys["shape"]) <= dice.keys["axis"] < len(dice.keys["shape"]):
        for name in SHAPES[: dice.among((1, 1, 2, 3))]:
            dice.pick(name, (_with_length(dice.keys, dice.width()),))
    if data_type in CODE_TYPES and dice.chance(0.2):  # an operand with a scale of its own
        dice.pick("scale", (0.03,))
        dice.pick("other-scale", (0.0213, 0.047))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Shrink the operands together, along all axes but the joined one."""
    for step in consistent_shape_changes(keys, change, SHAPES) if "shape" in change else ():
        new = {**keys, **step}
        if len(new["shape"]) == len(new["other-shape"]) and -len(new["shape"]) <= new["axis"] < len(new["shape"]):
            yield {**step, **{name: _with_length(new, new[name][new["axis"]]) for name in SHAPES if name in new}}
    yield change


OPERATORS = (
    move(
        name="concat",
        summary="Validate a concatenation, bit for bit.",
        definition="There is a third or a fourth operand only if you give one of its keys. "
        f"{SHARED} An operand with others than the output is requantised.",
        roles=(
            shaped_input((2, 7, 33)),
            *(
                operand_role(role, f"Operand {at}", f"as shape, with {USUAL_LENGTH} along the axis")
                for at, role in enumerate(FURTHER, 2)
            ),
        ),
        keys=(Key("axis", -1, AXIS, "The axis along which they are joined"),),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: shown(keys, "axis"),
        corrections=lambda shapes: ({"axis": axis} for axis in range(len(shapes.get("input", ())))),
        formula=lambda *parts, axis: np.concatenate([part for part in parts if part is not None], axis),
        expected=concat,
        mistakes=(_swapped, _axis_wrong, stale_operand, not_rescaled),
        draw=_draw,
        simplest={"shape": 1, **dict.fromkeys(SHAPES, 1)},
        consistent_changes=_consistent_changes,
    ),
)
