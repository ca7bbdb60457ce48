"""A layer norm over each group of an image's channels, with weights and a bias for each channel."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES
from graph_validate.core.errors import InputError
from graph_validate.core.keys import SIZE, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.dice import TINY, Dice
from graph_validate.layers.formulas.built_in import reference_of
from graph_validate.layers.norms import family
from graph_validate.layers.norms.formulas import group_norm
from graph_validate.layers.norms.passes import PASSES
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ULPS, image, image_role
from graph_validate.layers.shaped import check_depth
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.mistakes import first_image_reused, layout_swapped, reduced_precision
from graph_validate.verify.mutants import SUM_CODES, mutants
from graph_validate.verify.trial import Trial, Variants, mistake

MOST_USUAL_GROUPS = 32
GROUPS = Key(
    "groups",
    None,
    SIZE,
    f"Channel groups  [default: the most that there can be up to {MOST_USUAL_GROUPS}, of two channels or more]",
)


def _divisors(count: int, most: int) -> list[int]:
    return [each for each in range(1, min(count, most) + 1) if count % each == 0]


def _derive(keys: Keys, given: Keys) -> Keys:
    return {
        "groups": keys.get("groups")
        or _divisors(keys["channels"], min(MOST_USUAL_GROUPS, max(keys["channels"] // 2, 1)))[-1]
    }


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    channels, groups = keys["channels"], keys["groups"]
    if channels % groups:
        raise InputError(f"groups is {groups}, which does not divide channels ({channels}).")
    check_depth(keys["height"] * keys["width"] * channels // groups)
    constants = family.constants(keys, (channels,), "weights", "bias")
    return {"input": image("input", keys), **constants, "output": image("output", keys)}


@mistake("groups-wrong")
def _groups_wrong(trial: Trial) -> Variants:
    channels, groups = trial.layer.attrs["channels"], trial.layer.attrs["groups"]
    for count in (1, channels, channels // groups):
        yield f"groups is taken to be {count}", trial.with_attrs({"groups": count})
    own = {role: x for role, x in trial.tensors.items() if role != "input"}
    for wording, taken in (
        ("group", np.arange(channels) * groups // channels),
        ("place in the group", np.arange(channels) % (channels // groups)),
    ):
        yield (
            f"a channel's weight and bias are looked up by its {wording}",
            trial.with_tensors(**{role: x[taken] for role, x in own.items()}),
        )


def _draw(dice: Dice) -> None:
    dice.pick_type(FLOAT_TYPES)
    dice.stretch("height", "width")
    dice.pick_layout_and_batch()
    groups = dice.pick("groups", _divisors(dice.keys.get("channels", 2 if dice.stretched else 24), MOST_USUAL_GROUPS))
    dice.pick("channels", (groups * dice.among((1, 2, dice.width())),))
    for name in ("height", "width"):
        dice.pick(name, TINY[:2] if dice.stretched else TINY)
    family.draw_epsilon_and_bias(dice)


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """With fewer groups, also try fewer channels, so that each group keeps its size."""
    yield change
    if "groups" in change:
        yield {**change, "channels": keys["channels"] // keys["groups"] * change["groups"]}


_REFERENCE = reference_of(group_norm)
OPERATORS = (
    Operator(
        name="group-norm",
        summary="Validate a layer norm over each group of an image's channels.",
        definition="A group is neighbouring channels, with all their pixels. Each channel has a weight and a bias.",
        roles=(image_role(height=5, width=7, channels=15), family.WEIGHTS, family.BIAS),
        keys=(GROUPS, family.EPSILON, ULPS),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: family.outline(keys, "groups"),
        formula=group_norm,
        expected=_REFERENCE,
        passes=PASSES,
        shared_terms=family.row_length,
        mistakes=(
            *(*family.MISTAKES, _groups_wrong, *mutants(_REFERENCE, *SUM_CODES)),
            *(layout_swapped, first_image_reused, reduced_precision),
        ),
        hints=approximate_hints,
        draw=_draw,
        is_trivial=lambda layer: family.row_length(layer) == 1,
        simplest={"no-bias": True, "batch": 1, "groups": 1, "channels": 1, "height": 1, "width": 1, "layout": "nhwc"},
        consistent_changes=_consistent_changes,
    ),
)
