"""Each square of pixels becomes one pixel, with the channels of them all; and back."""

import math
from collections.abc import Iterator

from graph_validate.core.errors import InputError
from graph_validate.core.keys import STEP, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.core.values import choice
from graph_validate.layers.dice import LONG, TINY, Dice
from graph_validate.layers.moves.family import SIMPLEST_IMAGE, move, sharing_codes, sweep_cost
from graph_validate.layers.roles import image, image_role, shown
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
    long = dice.among(SIDES) if dice.stretched else None
    for side in SIDES:
        dice.pick(side, [block * size for size in (LONG if side == long else TINY[:2] if long else TINY)])
    dice.pick("channels", (dice.width(),))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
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


SPACE_TO_DEPTH = move(
    name="space-to-depth",
    summary="Validate a space-to-depth layer, bit for bit.",
    definition="Output channel = (dy x block + dx) x channels + c, in both layouts.",
    roles=(image_role(height=12, width=24),),
    keys=(Key("block-size", 2, STEP, "Side of the square that moves into the channels"),),
    infer=_infer,
    outline=lambda keys: [f"block-size {keys['block-size']}"],
    expected=moves.moving(moves.space_to_depth),
    mistakes=(_block_order, layout_swapped, first_image_reused),
    acl_limits=lambda params: FixedLimits(),
    draw=_draw,
    usual_outputs=0,
    cost=sweep_cost,
    simplest={**SIMPLEST_IMAGE, "block-size": 1, "layout": "nhwc"},
    consistent_changes=_consistent_changes,
)


def _infer_inverse(keys: Keys) -> dict[str, TensorSpec]:
    block = keys["block-size"]
    if keys["channels"] % block**2:
        raise InputError(f"block-size is {block}, whose square does not divide channels ({keys['channels']}).")
    output = image(
        "output", keys, channels=keys["channels"] // block**2, **{side: keys[side] * block for side in SIDES}
    )
    return sharing_codes("depth-to-space", image("input", keys), output)


def _draw_inverse(dice: Dice) -> None:
    dice.pick_type()
    dice.pick_layout_and_batch()
    dice.stretch(*SIDES)
    block = dice.pick("block-size", [n for n in (1, 2, 2, 2, 3, 4, 5) if dice.keys.get("channels", 0) % n**2 == 0])
    for side in SIDES:
        dice.pick(side, TINY[:2] if dice.stretched else TINY)
    dice.pick("channels", (block**2 * dice.width(),))
    dice.pick("block-order", ("dcr", "dcr", "crd"))


def _consistent_inverse_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    yield change
    if "block-size" in change:
        yield {**change, "channels": keys["channels"] // keys["block-size"] ** 2 * change["block-size"] ** 2}


@mistake("depth-to-space-order")
def _block_order_inverse(trial: Trial) -> Variants:
    attrs, spec = trial.layer.attrs, trial.layer.input
    other, block = "crd" if attrs["block-order"] == "dcr" else "dcr", attrs["block-size"]
    yield f"the channels are read in the order {other}", trial.with_attrs({"block-order": other})
    squares = trial.output.reshape(-1, block, spec.length("w"), block, trial.output.shape[1]).swapaxes(1, 3)
    yield "dy and dx are swapped within each block", trial._replace(output=squares.reshape(trial.output.shape))


DEPTH_TO_SPACE = move(
    name="depth-to-space",
    summary="Validate a depth-to-space layer, bit for bit.",
    definition="Under dcr, as in LiteRT, input channel = (dy x block + dx) x output channels + c. "
    "Under crd, as in PyTorch's pixel_shuffle, it is (c x block + dy) x block + dx.",
    roles=(image_role(height=5, width=7, channels=36),),
    keys=(
        Key("block-size", 2, STEP, "Side of the square that one pixel's channels fill"),
        Key("block-order", "dcr", choice("dcr", "crd"), "Order of the input's channels, as ONNX's mode"),
    ),
    infer=_infer_inverse,
    outline=lambda keys: shown(keys, "block-size", "block-order"),
    expected=moves.moving(moves.depth_to_space),
    mistakes=(_block_order_inverse, layout_swapped, first_image_reused),
    draw=_draw_inverse,
    simplest={**SIMPLEST_IMAGE, "block-size": 1, "layout": "nhwc"},
    consistent_changes=_consistent_inverse_changes,
)
OPERATORS = SPACE_TO_DEPTH, DEPTH_TO_SPACE
