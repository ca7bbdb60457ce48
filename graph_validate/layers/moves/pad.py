"""A tensor with a border."""

from functools import partial

from graph_validate.core.dtypes import CODE_TYPES, FLOATS
from graph_validate.core.errors import InputError
from graph_validate.core.keys import PAD, VALUE, Key, Keys
from graph_validate.core.limits import MAX_STEP
from graph_validate.core.tensors import MAX_RANK, TensorSpec
from graph_validate.core.values import choice, whole_list
from graph_validate.layers.dice import Dice
from graph_validate.layers.moves.family import move, moved_to, per_axis
from graph_validate.layers.roles import shown, unusual
from graph_validate.layers.shaped import consistent_shape_changes, draw_rank, draw_shape, shaped_input
from graph_validate.reference.moves import moving, padded
from graph_validate.verify.trial import Trial, Variants, mistake

SIDES = "pad-before", "pad-after"
USUAL_PADS = (0, 0, 0, 0, 1, 2), (0, 0, 0, 0, 2, 1)  # counted from the last axis
MODES = "constant", "reflect", "symmetric", "edge"
MODE = Key("pad-mode", "constant", choice(*MODES), "What the border holds")
VALUE_KEY = Key(
    "pad-value",
    0.0,
    VALUE,
    "The constant, as a real value",
    fits=lambda value, own, merged: merged.get("pad-mode", "constant") == "constant",
)


def _largest_pad(mode: str, size: int) -> int:
    """Return the largest pad that the mode allows. A mirror image ends where the tensor does."""
    return {"reflect": size - 1, "symmetric": size}.get(mode, MAX_STEP)


def _derive(keys: Keys, given: Keys) -> Keys:
    most = [_largest_pad(keys["pad-mode"], size) for size in keys["shape"]]
    if any(side in keys for side in SIDES):
        return {side: keys.get(side, (0,) * len(most)) for side in SIDES}
    return {side: tuple(map(min, pads[-len(most) :], most)) for side, pads in zip(SIDES, USUAL_PADS, strict=True)}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape, mode, value = keys["shape"], keys["pad-mode"], keys["pad-value"]
    per_axis(keys, len(shape), f"shape {shape}", *SIDES)
    if mode != "constant" and value:
        raise InputError(f"pad-value is for pad-mode constant, not {mode}.")
    if keys["type"] in FLOATS and abs(value) > FLOATS[keys["type"]].max:
        raise InputError(f"pad-value is {value:g}; {keys['type']} ends at {FLOATS[keys['type']].max:g}.")
    for axis, (size, *pads) in enumerate(zip(shape, *(keys[side] for side in SIDES), strict=True)):
        if max(pads) > (most := _largest_pad(mode, size)):
            raise InputError(f"Axis {axis} has length {size}, so pad-mode {mode} can add {most}, not {max(pads)}.")
    return moved_to("pad", keys, tuple(map(sum, zip(shape, *(keys[side] for side in SIDES), strict=True))))


@mistake("padding-side")
def _side(trial: Trial) -> Variants:
    swapped = dict(zip(SIDES, (trial.layer.attrs[side] for side in reversed(SIDES)), strict=True))
    yield "pad-before and pad-after change places", trial.with_attrs(swapped)


@mistake("padding-code-zero", lambda layer: layer.quantised and layer.attrs["pad-mode"] == "constant")
def _code_zero(trial: Trial) -> Variants:
    yield "the border holds code 0", trial.with_quant("input", offset=0).with_attrs({"pad-value": 0})


@mistake("pad-mode-wrong")
def _mode_wrong(trial: Trial) -> Variants:
    own = trial.layer.attrs["pad-mode"]
    yield "pad-value is ignored", trial.with_attrs({"pad-value": 0})
    for mode in MODES:
        yield f"it pads by {mode}, not {own}", trial.with_attrs({"pad-mode": mode})


def _draw(dice: Dice) -> None:
    data_type = dice.pick_type()
    rank = len(next((dice.keys[name] for name in ("shape", *SIDES) if name in dice.keys), ())) or draw_rank(dice)
    shape = dice.pick("shape", (draw_shape(dice, rank),))
    mode = dice.pick("pad-mode", ("constant",) if "pad-value" in dice.keys else ("constant", *MODES))
    for side in SIDES:
        pads = (0, 0, 0, 1) if rank > 4 else (0, 0, 1, 1, 2, 3, 5)
        dice.pick(side, ([min(dice.among(pads), _largest_pad(mode, size)) for size in shape],))
    if mode == "constant" and dice.chance(0.4):
        dice.pick("pad-value", (1.3, -0.7) if data_type in CODE_TYPES else (1.3, -0.7, -1e4))


OPERATORS = (
    move(
        name="pad",
        summary="Validate padding, bit for bit.",
        definition="`reflect` mirrors the tensor without its edge, and `symmetric` with it. With neither pad key, the "
        "last two axes get 1 and 2 before, and 2 and 1 after. Under codes, pad-value becomes the nearest code.",
        roles=(shaped_input((2, 7, 33)),),
        keys=(
            *(
                Key(side, None, whole_list(PAD, MAX_RANK), f"Values that each axis gets {side[4:]} its own")
                for side in SIDES
            ),
            *(MODE, VALUE_KEY),
        ),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: [*shown(keys, *SIDES), *unusual(keys, MODE, VALUE_KEY)],
        expected=moving(padded),
        mistakes=(_side, _code_zero, _mode_wrong),
        draw=_draw,
        simplest={"shape": 1, **dict.fromkeys(SIDES, 0)},
        consistent_changes=partial(consistent_shape_changes, per_axis=SIDES),
    ),
)
