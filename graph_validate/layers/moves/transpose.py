"""A tensor with its axes in another order."""

from functools import partial

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.layers.dice import Dice
from graph_validate.layers.moves.family import move, moved_to, per_axis
from graph_validate.layers.roles import shown
from graph_validate.layers.shaped import AXES, axes_of, consistent_shape_changes, draw_rank, draw_shape, shaped_input
from graph_validate.reference.moves import moving, transposed
from graph_validate.verify.trial import Trial, Variants, mistake


def _usual_perm(keys: Keys) -> tuple[int, ...]:
    return tuple(reversed(range(len(keys["shape"]))))


PERM = Key(
    "perm",
    None,
    AXES,
    "The new order of the axes  [default: reversed]",
    implied=lambda keys: tuple(keys["perm"]) == _usual_perm(keys),
)


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    per_axis(keys, len(keys["shape"]), f"shape {keys['shape']}", "perm")
    return moved_to("transpose", keys, tuple(keys["shape"][axis] for axis in axes_of(keys, "perm")))


@mistake("perm-wrong")
def _perm_wrong(trial: Trial) -> Variants:
    def flat(order: list[int], layer: Layer, tensors: Tensors) -> Array:
        return tensors["input"].transpose(order).reshape(layer.output.shape)

    rank = len(trial.layer.input.shape)
    inverse = np.argsort([axis % rank for axis in trial.layer.attrs["perm"]]).tolist()
    for wording, order in (("the inverse of perm is applied", inverse), ("the values are only copied", [*range(rank)])):
        yield wording, trial._replace(reference=moving(partial(flat, order)))


def _draw(dice: Dice) -> None:
    dice.pick_type()
    rank = len(dice.keys.get("shape") or dice.keys.get("perm") or ()) or max(draw_rank(dice), 2)
    dice.pick("shape", (draw_shape(dice, rank, long_axis=dice.among(range(rank))),))
    axes = list(range(rank))
    dice.pick("perm", ([axes.pop(dice.among(range(len(axes)))) for _ in range(rank)],))


OPERATORS = (
    move(
        name="transpose",
        summary="Validate a transpose, bit for bit.",
        definition="Axis i of the output is axis perm[i] of the input.",
        roles=(shaped_input((3, 7, 33)),),
        keys=(PERM,),
        derive=lambda keys, given: {"perm": keys.get("perm") or _usual_perm(keys)},
        infer=_infer,
        outline=lambda keys: shown(keys, "perm"),
        formula=lambda x, *, perm: x.transpose(perm),
        expected=moving(transposed),
        mistakes=(_perm_wrong,),
        draw=_draw,
        simplest={"shape": 1},
        consistent_changes=consistent_shape_changes,
    ),
)
