"""A part of a tensor."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import MAX_RANK, Layer, Tensors, TensorSpec
from graph_validate.core.values import whole, whole_list
from graph_validate.layers.dice import LARGE_STRIDES, Dice
from graph_validate.layers.moves.family import move, moved_to, per_axis
from graph_validate.layers.roles import shown
from graph_validate.layers.shaped import AXES, axes_of, consistent_shape_changes, draw_rank, draw_shape, shaped_input
from graph_validate.reference.moves import moving, sliced
from graph_validate.verify.trial import Trial, Variants, mistake

PLACES = whole_list(whole(-(2**63), 2**63 - 1), MAX_RANK)  # ONNX models write the largest int64 for "to the end"
NAMES = "axes", "starts", "ends", "steps"


def _derive(keys: Keys, given: Keys) -> Keys:
    shape, named = keys["shape"], [keys[name] for name in NAMES if name in keys]
    if not named:
        starts, steps = tuple(int(size > 1) for size in shape), (*[1] * (len(shape) - 1), 2)
        return {"axes": tuple(range(len(shape))), "starts": starts, "ends": shape, "steps": steps}
    keys = {"axes": tuple(range(len(named[0]))), "steps": (1,) * len(named[0]), **keys}
    per_axis(keys, len(keys["axes"]), "the slice", *(name for name in NAMES if name in keys))
    lengths = [(shape[axis], step > 0) for axis, step in zip(axes_of(keys, "axes"), keys["steps"], strict=True)]
    starts, ends = zip(*((0, size) if forward else (size - 1, -size - 1) for size, forward in lengths), strict=True)
    return {"starts": starts, "ends": ends, **{name: keys[name] for name in NAMES if name in keys}}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape = list(keys["shape"])
    if 0 in keys["steps"]:
        raise InputError(f"steps {keys['steps']} holds 0.")
    for axis, start, end, step in zip(axes_of(keys, "axes"), *(keys[name] for name in NAMES[1:]), strict=True):
        if not (taken := len(range(shape[axis])[start:end:step])):
            raise InputError(f"The slice {start}:{end}:{step} takes nothing of axis {axis}, of length {shape[axis]}.")
        shape[axis] = taken
    return moved_to("slice", keys, tuple(shape))


@mistake("slice-wrong")
def _slice_wrong(trial: Trial) -> Variants:
    def taken(starts: bool, steps: bool, layer: Layer, tensors: Tensors) -> Array:
        x = tensors["input"]
        for axis, *ends in zip(*(layer.attrs[name] for name in NAMES), strict=True):
            right = range(x.shape[axis])[slice(*ends)]
            start, step = right.start if starts else 0, right.step if steps else 1
            x = x.take(start + np.arange(len(right)) * step, axis, mode="clip")
        return x

    for wording, starts, steps in (("starts", False, True), ("steps", True, False)):
        yield f"the {wording} are ignored", trial._replace(reference=moving(partial(taken, starts, steps)))


def _draw_part(dice: Dice, size: int) -> tuple[int, int, int]:
    first, last = sorted(dice.among(range(size)) if dice.chance(0.6) else end for end in (0, size - 1))
    step = dice.among(LARGE_STRIDES if dice.stretched and size > 256 and dice.chance(0.5) else (1, 1, 1, 2, 3))
    if dice.chance(0.15):
        return last, first - 1 - size, -step
    start = first - size if dice.chance(0.2) else first
    return start, last + 1, step


def _draw(dice: Dice) -> None:
    dice.pick_type()
    shape = dice.pick("shape", (draw_shape(dice, draw_rank(dice)),))
    if not dice.keys.keys() & set(NAMES):
        axes = [axis for axis in range(len(shape)) if dice.chance(0.7)] or [-1]
        parts = zip(*[_draw_part(dice, shape[axis]) for axis in axes], strict=True)
        dice.keys |= dict(zip(NAMES, (axes, *map(list, parts)), strict=True))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """When an axis is dropped, drop its start, end and step too."""
    for step in consistent_shape_changes(keys, change):
        if len(step.get("axes", keys["axes"])) < len(keys["axes"]):
            for gone in range(len(keys["axes"])):
                yield {**step, **{name: keys[name][:gone] + keys[name][gone + 1 :] for name in NAMES[1:]}}
        yield step


def _formula(x: Any, *, axes: Shape, starts: Shape, ends: Shape, steps: Shape) -> Any:
    for axis, *limits in zip(axes, starts, ends, steps, strict=True):
        x = x[(*[slice(None)] * (axis % x.ndim), slice(*limits))]
    return x


OPERATORS = (
    move(
        name="slice",
        summary="Validate a strided slice, bit for bit.",
        definition="Each axis is cut as start:end:step in Python and ONNX, so that negative values count from its end. "
        "With none of the four keys, it leaves out the first index of each axis, and every other index of the last.",
        roles=(shaped_input((3, 7, 46)),),
        keys=(
            Key("axes", None, AXES, "The axes that are cut  [default: the first ones]"),
            Key("starts", None, PLACES, "The first index of each  [default: its start]"),
            Key("ends", None, PLACES, "The index before which each stops  [default: its end]"),
            Key("steps", None, PLACES, "From one index to the next  [default: 1]"),
        ),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: shown(keys, *NAMES),
        formula=_formula,
        expected=moving(sliced),
        mistakes=(_slice_wrong,),
        draw=_draw,
        simplest={"shape": 1},
        consistent_changes=_consistent_changes,
    ),
)
