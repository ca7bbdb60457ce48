"""What the layers that slide a window over images share: its keys, its padding, its draws and its mistakes.

`prefix` starts the keys of the window's size, as in weights-height.
"""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import PAD, STEP, Key, Keys, names
from graph_validate.core.limits import MAX_STEP
from graph_validate.core.tensors import Layer
from graph_validate.core.values import choice
from graph_validate.layers.dice import EDGES, LARGE_STRIDES, Dice
from graph_validate.reference.window import Axis, Window, is_transposed
from graph_validate.verify.trial import Trial, Variants, mistake

KERNEL_SIZES = (1, 1, 2, 2, 3, 3, 3, 4, 5, 7)
SAMPLE_TAPS = 2**20  # enough to estimate the share of live taps, in little memory


def _pad_key(side: str, help_text: str) -> Key:
    return Key(
        f"padding-{side}",
        0,
        PAD,
        help_text,
        implied=lambda keys: keys["padding-mode"] != "manual",
        fits=lambda value, own, merged: own.get("padding-mode", "manual") == "manual",
    )


PAD_KEYS = (
    _pad_key("top", "Rows of padding above; any pad implies manual"),
    _pad_key("bottom", "Rows of padding below"),
    _pad_key("left", "Columns of padding on the left"),
    _pad_key("right", "Columns of padding on the right"),
)
PADS = names(PAD_KEYS)
PADDING_AND_STRIDE_KEYS = (
    Key(
        "padding-mode",
        "valid",
        choice("valid", "same", "manual"),
        "How the input is padded",
        fits=lambda value, own, merged: value == "manual" or not any(pad in own for pad in PADS),
    ),
    *PAD_KEYS,
    Key("stride-x", 1, STEP, "Columns between windows"),
    Key("stride-y", 1, STEP, "Rows between windows"),
)
DILATION_KEYS = (Key("dilation-x", 1, STEP, "Columns between taps"), Key("dilation-y", 1, STEP, "Rows between taps"))
SIDES = (("height", "y", PADS[:2]), ("width", "x", PADS[2:]))


def axes_of(prefix: str, keys: Keys) -> list[Axis]:
    """Return the window's vertical and horizontal axes. Their outputs are not counted yet."""
    return [
        Axis(
            keys[side],
            keys[f"{prefix}-{side}"],
            keys[f"stride-{letter}"],
            keys.get(f"dilation-{letter}", 1),
            *(keys[pad] for pad in pads),
        )
        for side, letter, pads in SIDES
    ]


def derive_pads(prefix: str, keys: Keys, given: Keys) -> Keys:
    mode = keys["padding-mode"]
    if mode == "manual" or ("padding-mode" not in given and any(name in given for name in PADS)):
        return {"padding-mode": "manual"}
    sizes = [pad for axis in axes_of(prefix, keys) for pad in (axis.same_pads() if mode == "same" else (0, 0))]
    for name, pad in zip(PADS, sizes, strict=True):
        rule = ", for ceil(size / stride) outputs with the odd pad at the bottom or the right" if mode == "same" else ""
        if given.get(name, pad) != pad:
            raise InputError(
                f"{name} is {given[name]}, but padding-mode {mode} gives {pad}{rule}. "
                "Drop the pads, or use padding-mode manual."
            )
        if pad > MAX_STEP:
            raise InputError(f"padding-mode same needs {name} {pad}; the limit is {MAX_STEP}. Lower the dilation.")
    return dict(zip(PADS, sizes, strict=True))


def output_sizes(prefix: str, keys: Keys) -> dict[str, int]:
    """Return the output's height and width."""
    sizes = {}
    for axis, unit, side in zip(axes_of(prefix, keys), ("rows", "columns"), ("height", "width"), strict=True):
        padded = axis.size + axis.before + axis.after
        sizes[side] = (padded - axis.reach) // axis.stride + 1
        if keys.get("ceil-mode"):  # a last window may hang over the edge, if it starts before the input ends
            rounded_up = math.ceil((padded - axis.reach) / axis.stride) + 1
            sizes[side] = min(rounded_up, math.ceil((axis.before + axis.size) / axis.stride))
        if sizes[side] < 1:
            dilation = f", dilation {axis.dilation}" if "dilation-x" in keys else ""
            raise InputError(
                f"The kernel spans {axis.reach} {unit} ({prefix}-{side} {axis.kernel}{dilation}), "
                f"but the padded input has {padded}. Raise {side}, add padding or shrink the kernel."
            )
    return sizes


def sizes_explained(prefix: str, keys: Keys) -> str:
    """Explain how the output's height and width follow from the keys."""
    steps = []
    for axis, (side, size) in zip(axes_of(prefix, keys), output_sizes(prefix, keys).items(), strict=True):
        if keys["padding-mode"] == "same":
            formula = f"ceil({side} {axis.size} / stride {axis.stride})"
        else:
            span = f"{side} {axis.size} + pads {axis.before + axis.after} - kernel {axis.reach}"
            formula = f"{'ceil' if keys.get('ceil-mode') else 'floor'}(({span}) / stride {axis.stride}) + 1"
        steps.append(f"{formula} = {size}")
    return f"With padding-mode {keys['padding-mode']}, its size is {steps[0]} by {steps[1]}."


def window_outline(prefix: str, keys: Keys) -> Iterator[str]:
    yield f"kernel {keys[f'{prefix}-height']}x{keys[f'{prefix}-width']}"
    pads = "" if keys["padding-mode"] == "valid" else " " + ",".join(str(keys[pad]) for pad in PADS)
    yield f"padding {keys['padding-mode']}{pads}"
    for name in ("stride", "dilation"):
        if (steps := (keys.get(f"{name}-y", 1), keys.get(f"{name}-x", 1))) != (1, 1):
            yield f"{name} {steps[0]}x{steps[1]}"


def padding_corrections(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    return ({"padding-mode": mode} for mode in ("same", "valid"))


@lru_cache(maxsize=4)
def live_shares(window: Window) -> Array:
    """Return for each tap the share of the outputs in which it meets the input and not the padding."""
    shares = []
    for axis in (window.y, window.x):
        count = min(axis.outputs, max(SAMPLE_TAPS // axis.kernel, 2))
        shares.append(axis.taps(np.unique(np.linspace(0, axis.outputs - 1, count).round()))[1].mean(axis=0))
    return np.outer(shares[0], shares[1]).reshape(-1)


def draw_window(
    dice: Dice, prefix: str, largest_output: int, plain: bool, strided: bool = True, dilated: bool = True
) -> None:
    """Draw a window's keys. A `plain` one is 3x3, with stride 1 or 2 and no dilation, as specialised kernels want."""
    if dice.stretched:
        if strided and not plain and dice.chance(0.4):
            dice.pick(dice.among(("stride-y", "stride-x")), LARGE_STRIDES)
        else:
            dice.stretch("height", "width", "height", "width", "channels")
        largest_output = 3
    manual = any(name in dice.keys for name in PADS)
    mode = dice.pick(
        "padding-mode", ("manual" if manual else dice.among(("valid", "same", "same", "manual", "manual")),)
    )
    for side, letter, pads in SIDES:
        kernel = dice.pick(f"{prefix}-{side}", (3,) if plain else (17,) if dice.chance(0.02) else KERNEL_SIZES)
        stride = dice.pick(f"stride-{letter}", (1,) if not strided else (1, 2) if plain else (1, 1, 1, 2, 2, 3, 4))
        dilation = dice.pick(f"dilation-{letter}", (1,) if plain else (1, 1, 1, 1, 2, 3)) if dilated else 1
        reach = (kernel - 1) * dilation + 1
        padding = sum(dice.pick(name, (0, 1, 1, 2, reach - 1, reach)) for name in pads) if mode == "manual" else 0
        outputs = dice.among([size for size in EDGES if size <= largest_output])
        size = (outputs - 1) * stride + (1 if mode == "same" else reach - padding) + dice.among(range(stride))
        dice.pick(side, (max(size, 1),))


def simplest_window(prefix: str) -> Keys:
    ones = (
        "height",
        "width",
        "dilation-y",
        "dilation-x",
        "stride-y",
        "stride-x",
        f"{prefix}-height",
        f"{prefix}-width",
    )
    return {**dict.fromkeys(ones, 1), "padding-mode": "valid", **dict.fromkeys(PADS, 0)}


def consistent_window_changes(prefix: str, keys: Keys, change: Keys) -> Iterator[Keys]:
    """With a smaller window, also try a smaller input, which leaves the output's size as it is."""
    yield change
    for side in ("height", "width"):
        if (name := f"{prefix}-{side}") in change:
            yield {**change, side: keys[side] - keys[name] + change[name]}


def is_padded(layer: Layer) -> bool:
    return is_transposed(layer) or any(layer.attrs.get(pad) for pad in PADS)


@mistake("padding-side", is_padded)
def padding_side(trial: Trial) -> Variants:
    top, bottom, left, right = (trial.layer.attrs[pad] for pad in PADS)
    rows, columns = {"padding-top": bottom, "padding-bottom": top}, {"padding-left": right, "padding-right": left}
    behind = dict(zip(PADS, (0, top + bottom, 0, left + right), strict=True))
    of_rows = f"{bottom} at the top and {top} at the bottom"
    of_columns = f"{right} on the left and {left} on the right"
    if top != bottom and left != right:
        yield f"the pads change sides: {of_rows}, {of_columns}", trial.with_attrs(rows | columns)
    yield f"the pads change sides: {of_rows}", trial.with_attrs(rows)
    yield f"the pads change sides: {of_columns}", trial.with_attrs(columns)
    yield "all the padding is at the bottom and on the right", trial.with_attrs(behind)


@mistake("window-steps")
def window_steps(trial: Trial) -> Variants:
    for name in ("stride", "dilation"):
        of_y, of_x = (trial.layer.attrs.get(f"{name}-{letter}", 1) for letter in "yx")
        for wording, steps in (
            (f"the {name} is ignored", (1, 1)),
            (f"{name}-x and {name}-y are swapped", (of_x, of_y)),
        ):
            if steps != (of_y, of_x):
                yield wording, trial.with_attrs({f"{name}-y": steps[0], f"{name}-x": steps[1]})
