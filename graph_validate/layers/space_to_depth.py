"""Each square of pixels becomes one pixel, with the channels of them all."""

import math
from collections.abc import Iterator

from graph_validate.core.errors import InputError
from graph_validate.core.keys import STEP, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.dice import TINY, Dice
from graph_validate.layers.moved import PASSES, SIMPLEST_IMAGE, sharing_codes, sweep_cost
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import image, image_role
from graph_validate.reference import moves
from graph_validate.verify.checks import FixedLimits
from graph_validate.verify.mistakes import first_image_reused, layout_swapped
from graph_validate.verify.trial import Trial, Variants, mistake

SIDES = "height", "width"


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    block = keys["block-size"]
    for side in SIDES:
        if keys[side] % block:
            raise InputError(f"block-size is {block}, which does not divide {side} ({keys[side]}).")
    output = image(
        "output", keys, channels=keys["channels"] * block**2, **{side: keys[side] // block for side in SIDES}
    )
    return sharing_codes("space-to-depth", image("input", keys), output)


def _draw(dice: Dice) -> None:
    dice.pick_type()
    dice.pick_layout_and_batch()
    divisible = math.gcd(*(dice.keys.get(side, 0) for side in SIDES))
    block = dice.pick("block-size", [size for size in (1, 2, 2, 2, 3, 4, 5, 8) if divisible % size == 0])
    for side in SIDES:
        dice.pick(side, [block * size for size in TINY])
    dice.pick("channels", (dice.width(),))


def _in_step(keys: Keys, change: Keys) -> Iterator[Keys]:
    yield change
    if "block-size" in change:
        yield {**change, **{side: keys[side] // keys["block-size"] * change["block-size"] for side in SIDES}}


@mistake("space-to-depth-order")
def _block_order(trial: Trial) -> Variants:
    block, shape = trial.layer.attrs["block-size"], trial.output.shape
    by_channel = trial.output.reshape(shape[0], -1, block * block).swapaxes(1, 2).reshape(shape)
    wording = "the channels are in PyTorch's order (pixel_unshuffle): c first, then dy and dx"
    yield wording, trial._replace(output=by_channel)
    by_column = trial.output.reshape(shape[0], block, block, -1).swapaxes(1, 2).reshape(shape)
    yield "dy and dx are swapped within each block", trial._replace(output=by_column)


OPERATOR = Operator(
    name="space-to-depth",
    summary="Validate a space-to-depth layer, bit for bit.",
    roles=(image_role(height=12, width=24),),
    keys=(Key("block-size", 2, STEP, "Side of the square that moves into the channels"),),
    infer=_infer,
    outline=lambda keys: [f"block-size {keys['block-size']}"],
    expected=moves.space_to_depth,
    passes=PASSES,
    mistakes=(_block_order, layout_swapped, first_image_reused),
    acl_limits=lambda params: FixedLimits(),
    draw=_draw,
    cost=sweep_cost,
    simplest={**SIMPLEST_IMAGE, "block-size": 1, "layout": "nhwc"},
    in_step=_in_step,
)
