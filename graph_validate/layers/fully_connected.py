"""Each output is a weighted sum of a whole image, flattened in the order of its layout."""

import math
from collections.abc import Iterator
from dataclasses import replace

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import Shape
from graph_validate.core.keys import SIZE, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.core.values import SWITCH
from graph_validate.layers.dice import DEEP, SMALL, TINY, Dice
from graph_validate.layers.roles import Stored, image_readings, image_role, tensor, unusual
from graph_validate.layers.weighted import family, limits
from graph_validate.layers.weighted.block_mistakes import BLOCK_MISTAKES
from graph_validate.layers.weighted.block_weights import whole_blocks, with_blocks
from graph_validate.layers.weighted.mistakes import weighted_mistakes
from graph_validate.layers.weighted.roles import (
    BIAS,
    OPERAND_KEYS,
    SCALED,
    has_quantised_weights,
    operand_specs,
    weights_role,
)
from graph_validate.targets.layer_struct import OUR_BLOCK_FORMATS
from graph_validate.verify.trial import Trial, Variants, mistake

BLOCK_COUNTS = 1, 2, 3, 3, 4, 5, 5, 7, 8, 9, 15, 16, 17, 33  # blocks in a row, around kernels' unroll counts
_NOT_WITH_BLOCKS = "width", "height", "channels", "accumulator", "weights-block"
AS_INPUTS = Key("weights-as-inputs", False, SWITCH, "Weights and bias change between two runs of one prepared graph")


def _sizes_for(inputs: int, keys: Keys) -> Keys:
    """Return a height, width and channels that flatten to `inputs`. The width takes what the given sizes leave."""
    height, channels = keys.get("height", 1), keys.get("channels", 1)
    if inputs % (height * channels):
        height = channels = 1
    return {"height": height, "width": inputs // (height * channels), "channels": channels}


def _input_readings(shape: Shape, keys: Keys) -> Iterator[Keys]:
    if len(shape) == 4:
        yield from image_readings(shape, keys)
    batch = shape[0] if len(shape) > 1 else 1
    yield {"batch": batch, **_sizes_for(math.prod(shape) // batch, keys)}
    if len(shape) > 2 and batch == 1:  # an extra axis in front of the batch
        yield from _input_readings(shape[1:], keys)


def _keys_of_weights(sizes: dict[str, int], keys: Keys) -> Keys:
    return {"num-outputs": sizes["o"], **_sizes_for(sizes["i"], keys)}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    batch, inputs, outputs = keys["batch"], keys["height"] * keys["width"] * keys["channels"], keys["num-outputs"]
    return {
        "input": tensor("input", keys, (batch, inputs), "nc"),
        **operand_specs(keys, "oi", {"o": outputs, "i": inputs}),
        "output": tensor("output", keys, (batch, outputs), "nc"),
    }


def _outline(keys: Keys) -> list[str]:
    return [f"num-outputs {keys['num-outputs']}", *family.operands_outline(keys), *unusual(keys, AS_INPUTS)]


def _draw(dice: Dice) -> None:
    if dice.own_kernels and not dice.keys.keys() & set(_NOT_WITH_BLOCKS) and dice.chance(0.08):
        dice.pick("weights-type", OUR_BLOCK_FORMATS)
    form = BLOCK_FORMATS.get(dice.keys.get("weights-type", ""))
    dice.stretch("batch", "num-outputs", *(["width"] if not form else []))
    dice.pick("batch", (1,) if (form or "weights-block" in dice.keys) and dice.chance(0.4) else SMALL)
    family.draw_operands(dice)
    if block := form.values if form else dice.chance(0.7) and dice.keys.get("weights-block"):
        dice.pick("width", [block * count for count in (BLOCK_COUNTS[:3] if dice.stretched else BLOCK_COUNTS)])
    elif dice.chance(0.25):
        for name in ("height", "width", "channels"):
            dice.pick(name, TINY)
    dice.pick("width", (*DEEP, 2049, 4099, 8193) if dice.chance(0.25) else (dice.width(),))
    dice.pick("num-outputs", (dice.width(),))
    if dice.chance(0.2) and not has_quantised_weights(dice.keys) and not family.draws_mixed(dice):
        dice.pick("weights-as-inputs", (True,))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Shrink the width by whole blocks."""
    if (form := BLOCK_FORMATS.get(keys.get("weights-type", ""))) and "width" in change:
        change = {**change, "width": max(change["width"] // form.values, 1) * form.values}
    if any(keys.get(name) != value for name, value in change.items()):
        yield from family.consistent_changes(keys, change)


@mistake("flatten-order")
def _flatten_order(trial: Trial) -> Variants:
    attrs, x = trial.layer.attrs, trial.tensors["input"]
    stored = (attrs["height"] * attrs["width"], attrs["channels"])[:: 1 if attrs["layout"] == "nhwc" else -1]
    other = "CHW" if attrs["layout"] == "nhwc" else "HWC"
    for wording, sizes in (
        (f"the input is flattened in the other order, {other}", stored),
        (f"the input is taken to be {other}, and flattened in the other order", stored[::-1]),
    ):
        yield wording, trial.with_tensors(input=x.reshape(len(x), *sizes).swapaxes(1, 2).reshape(x.shape))


@mistake("stale-weights", lambda layer: layer.attrs["weights-as-inputs"])
def _stale(trial: Trial) -> Variants:
    yield "the weights and bias of the previous run are still in use", trial.with_earlier("weights", "bias")
    yield "the weights of the previous run are still in use", trial.with_earlier("weights")
    yield "the bias of the previous run is still in use", trial.with_earlier("bias")


_INPUT = replace(
    image_role(height=1, width=37, channels=1),
    readings=_input_readings,
    stored=lambda spec, keys: Stored(spec.axes, spec.shape, any_shape=True),
)
FULLY_CONNECTED = family.weighted_operator(
    name="fully-connected",
    summary="Validate a fully connected layer.",
    definition="Axis 0 of an input file is the batch, and the rest is flattened in stored order. The weights are oi. "
    "With weights-as-inputs, a run with other weights comes first, so that stale ones show. "
    "Weights in a block format of GGUF are its bytes, as [outputs, bytes of a row]. "
    f"{family.DEFINITION}",
    roles=(_INPUT, with_blocks(weights_role(("oi", "oi", "io"), _keys_of_weights, (*SCALED, *BLOCK_FORMATS))), BIAS),
    keys=(Key("num-outputs", 13, SIZE, "Outputs for each row of the batch"), AS_INPUTS, *OPERAND_KEYS),
    derive=whole_blocks,
    infer=_infer,
    outline=_outline,
    formula=lambda x, weights, bias: x @ weights.T if bias is None else x @ weights.T + bias,
    mistakes=weighted_mistakes(("io",), *BLOCK_MISTAKES, _flatten_order, _stale, window=False),
    acl_limits=limits.acl_table(
        neon=((0.01, 0.1, 0), (0.2, 0.3, 0.07), (1, 1, 0)), cl=((0.05, 0.0001, 0.07), (0.2, 0, 0.07), (1, 1, 0))
    ),
    draw=_draw,
    consistent_changes=_consistent_changes,
    simplest={
        "batch": 1,
        "activation": "none",
        "channels": 1,
        "num-outputs": 1,
        "height": 1,
        "width": 1,
        **family.SIMPLEST_OPERANDS,
    },
)
OPERATORS = (FULLY_CONNECTED,)
