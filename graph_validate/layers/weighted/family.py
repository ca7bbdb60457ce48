"""The parts of an Operator that every weighted layer has."""

import math
from collections.abc import Iterator
from functools import partial

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, TYPES
from graph_validate.core.keys import STEP, Key, Keys
from graph_validate.core.tensors import Layer
from graph_validate.core.values import choice
from graph_validate.layers.dice import Dice
from graph_validate.layers.mixed import ANY_FLOAT, OUTPUT_TYPE, draw_mixed_types, with_output_scales
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ACTIVATION, unusual
from graph_validate.layers.weighted import block_passes, code_passes, float_passes, hybrid_passes, limits
from graph_validate.layers.weighted.edge_pass import EDGES
from graph_validate.layers.weighted.roles import (
    BLOCK,
    DYNAMIC,
    NARROW,
    NO_BIAS,
    OPERAND_KEYS,
    PER_CHANNEL,
    UNDER_FLOATS,
    WEIGHTS_TYPE,
    has_quantised_weights,
)
from graph_validate.layers.window import (
    DILATION_KEYS,
    PADDING_AND_STRIDE_KEYS,
    consistent_window_changes,
    derive_pads,
    draw_window,
    live_shares,
    simplest_window,
)
from graph_validate.reference.weighted.expected import expected
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.reference.weighted.winograd import is_winograd

DEFINITION = (
    "Under codes, the bias has the scale `scale` x `weights-scale`, and is int32, or int64 for qsymm16. "
    "Under floats, the weights and the output may have another float type, and the bias has the input's. The weights "
    "may also be codes, with a scale and an offset for each output or each block, or fp8 with such scales. "
    "Quantised relu6 stops at offset + round(6 / scale)."
)
BLOCKS = (16, 16, 32, 32, 32, 64, 128, 3, 8)
SIMPLEST_OPERANDS: Keys = {"no-bias": True, "per-channel": False, "weights-as-inputs": False, "layout": "nhwc"}
SIMPLEST_CONV: Keys = {
    "batch": 1,
    "activation": "none",
    "groups": 1,
    "channels": 1,
    "ofm": 1,
    **simplest_window("weights"),
    **SIMPLEST_OPERANDS,
}


def window_keys(*methods: str) -> tuple[Key, ...]:
    return (
        Key("weights-height", 3, STEP, "Kernel rows"),
        Key("weights-width", 3, STEP, "Kernel columns"),
        *PADDING_AND_STRIDE_KEYS,
        *DILATION_KEYS,
        *([Key("method", "default", choice("default", *methods), "Which kernel runs")] if methods else []),
        *OPERAND_KEYS,
    )


def operands_outline(keys: Keys) -> list[str]:
    return unusual(keys, ACTIVATION, WEIGHTS_TYPE, OUTPUT_TYPE, NO_BIAS, PER_CHANNEL, BLOCK, DYNAMIC, NARROW)


def _draw_narrow_weights(dice: Dice, hybrid: bool) -> None:
    """Sometimes draw quantised weights. Unasked, only our kernels get them: a user who fixes `type` expects it."""
    asked = dice.keys.get("weights-block") or dice.keys.get("dynamic")
    if asked or (dice.own_kernels and "method" not in dice.keys and dice.chance(0.06)):
        floats = dice.keys["type"] in FLOATS
        if hybrid or not floats:
            dice.pick("weights-type", UNDER_FLOATS if floats else ("int4",))
    if has_quantised_weights(dice.keys):
        if dice.chance(0.7) and BLOCK.fits(True, {}, dice.keys):
            dice.pick("weights-block", BLOCKS)
        if dice.chance(0.4):
            dice.pick("dynamic", (True,))


def draw_operands(dice: Dice, types: tuple[str, ...] = TYPES, hybrid: bool = True) -> None:
    data_type = dice.pick_type(FLOAT_TYPES if dice.keys.get("weights-type") == "uint4" else types)
    if not dice.keys.keys() & {"weights-block", "dynamic"}:
        draw_mixed_types(dice, "weights-type", "output-type", among=ANY_FLOAT if hybrid else FLOAT_TYPES)
    _draw_narrow_weights(dice, hybrid)
    dice.pick_layout_and_batch()
    dice.pick_activation()
    if dice.chance(0.15):
        dice.pick("no-bias", (True,))
    if data_type not in FLOATS:
        if dice.chance(0.4):
            dice.pick("per-channel", (True,))
        if data_type != "qasymm8_signed" and dice.chance(0.6 if data_type == "qsymm16" else 0.25):
            dice.pick("weights-type", ("qasymm8_signed",))


def draws_mixed(dice: Dice) -> bool:
    types = {dice.keys.get(name, dice.keys["type"]) for name in ("type", "weights-type", "output-type")}
    return dice.keys["type"] in FLOATS and len(types) > 1


def draw_method_and_window(dice: Dice, methods: tuple[str, ...], largest_output: int) -> None:
    # Only our own kernels have methods to choose from; to any other target the key would widen the limits.
    if dice.own_kernels and not has_quantised_weights(dice.keys) and not draws_mixed(dice):
        dice.pick("method", ("default", *methods))
    method = dice.keys.get("method")
    plain = method in ("winograd", "optimized3x3") or dice.chance(0.15)
    draw_window(dice, "weights", largest_output, plain, strided=method != "winograd")


def _all_padding(layer: Layer) -> bool:
    window = geometry_of(layer).window
    return window.padded and not live_shares(window).any()


def consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Shrink the window with the input, and cut a list of scales to the outputs that are left."""
    for step in consistent_window_changes("weights", keys, change):
        new = {**keys, **step}
        if isinstance(scales := new.get("weights-scale"), list) and "weights-block" not in new:
            outputs = new.get("ofm") or new.get("num-outputs") or new["channels"] * new["depth-multiplier"]
            step = {**step, "weights-scale": scales[: outputs if new["per-channel"] else 1]}
        yield step


def _stack_axes(layer: Layer) -> dict[str, int]:
    """Return the axes along which runs are stacked, so that each run becomes one group of a grouped layer.

    Scales, and Winograd's limit on all errors, hold for a single run, so such layers are not stacked.
    """
    if is_winograd(layer) or any(spec.quant for spec in layer.specs.values()):
        return {}
    return {role: spec.axes.index("c" if "c" in spec.axes else "o") for role, spec in layer.specs.items()}


_FLOAT_PASSES = tuple(each._replace(stack_axes=_stack_axes) for each in float_passes.PASSES)
weighted_operator = partial(
    Operator,
    derive=partial(derive_pads, "weights"),
    expected=expected,
    passes=with_output_scales(
        expected, (*_FLOAT_PASSES, *code_passes.PASSES, EDGES, *hybrid_passes.PASSES, *block_passes.PASSES)
    ),
    terms=lambda layer: math.prod(map(layer.inputs["weights"].length, "hwi")),
    multiplies=True,
    window=lambda layer: geometry_of(layer).window,
    overall=limits.overall,
    weakness=limits.weakness,
    wide_in_f16=limits.wide_in_f16,
    hints=limits.wider_limit_hints,
    is_trivial=_all_padding,
    usual_outputs=0,
    consistent_changes=consistent_changes,
)
