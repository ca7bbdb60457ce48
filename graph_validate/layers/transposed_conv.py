"""Each input pixel adds a weighted copy of the kernel to the output."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import PAD, SIZE, Key, Keys
from graph_validate.core.tensors import Layer, TensorSpec, permutation
from graph_validate.layers import window
from graph_validate.layers.conv import GROUPS
from graph_validate.layers.dice import LARGE_STRIDES, TINY, Dice
from graph_validate.layers.roles import Stored, image, image_role, unusual
from graph_validate.layers.weighted import family
from graph_validate.layers.weighted.hybrid_mistakes import block_wrong
from graph_validate.layers.weighted.mistakes import weighted_mistakes
from graph_validate.layers.weighted.roles import BIAS, operand_specs, weights_axes, weights_role
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.verify.trial import Trial, Variants, mistake

WEIGHTS_LAYOUTS = "ohwi", "oihw", "iohw", "hwoi", "hwio"
OUTPUT_PADDING = tuple(
    Key(f"output-padding-{letter}", 0, PAD, f"{noun} that are added behind the output")
    for letter, noun in (("y", "Rows"), ("x", "Columns"))
)


def _keys_of_weights(sizes: dict[str, int], keys: Keys) -> Keys:
    groups, by_input = keys.get("groups", 1), keys.get("weights-layout") == "iohw"
    channels = {"ofm": sizes["o"] * (groups if by_input else 1), "channels": sizes["i"] * (1 if by_input else groups)}
    return {**channels, "weights-height": sizes["h"], "weights-width": sizes["w"]}


_WEIGHTS = weights_role(WEIGHTS_LAYOUTS, _keys_of_weights, coded=())


def _stored(spec: TensorSpec, keys: Keys) -> Stored:
    """Describe the weights file. In iohw, the order of ONNX and PyTorch, groups divide the outputs, not the inputs."""
    usual, groups = _WEIGHTS.stored(spec, keys), keys["groups"]
    if usual.axes != "iohw":
        return usual
    inputs, outputs, *kernel = usual.shape

    def arrange(array: Array) -> Array:
        oihw = array.reshape(groups, inputs, -1, *kernel).swapaxes(1, 2).reshape(outputs, inputs, *kernel)
        return oihw.transpose(permutation("oihw", spec.axes))

    return usual._replace(shape=(inputs * groups, outputs // groups, *kernel), arrange=arrange)


def _derive(keys: Keys, given: Keys) -> Keys:
    mode, derived = keys["padding-mode"], dict[str, int]()
    if mode == "manual" or ("padding-mode" not in given and any(name in given for name in window.PADS)):
        return {"padding-mode": "manual"}
    for axis, (_, letter, pads) in zip(window.axes_of("weights", keys), window.SIDES, strict=True):
        more, crop = keys[f"output-padding-{letter}"], 0
        if mode == "same":
            # Under a stride that is longer than the kernel, `same` needs more output, and no crop.
            more = max(more, axis.stride - axis.reach)
            crop = axis.reach + more - axis.stride
        derived |= {pads[0]: crop // 2, pads[1]: crop - crop // 2, f"output-padding-{letter}": more}
    for name in window.PADS:
        if given.get(name, derived[name]) != derived[name]:
            raise InputError(
                f"{name} is {given[name]}, but padding-mode {mode} gives {derived[name]}. "
                "Drop the pads, or use padding-mode manual."
            )
    return derived


def _full_sizes(keys: Keys) -> Iterator[tuple[str, int, str]]:
    """Yield for each side its name, the output's size, and the formula for that size."""
    for axis, (side, letter, _) in zip(window.axes_of("weights", keys), window.SIDES, strict=True):
        more, crop = keys[f"output-padding-{letter}"], axis.before + axis.after
        formula = f"({side} {axis.size} - 1) x stride {axis.stride} + kernel {axis.reach} + output padding {more}"
        yield side, (axis.size - 1) * axis.stride + axis.reach + more - crop, f"{formula} - pads {crop}"


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    groups, sides = keys["groups"], {side: size for side, size, _ in _full_sizes(keys)}
    for side, size, formula in _full_sizes(keys):
        if size < 1:
            raise InputError(f"The pads crop the whole output: its {side} is {formula} = {size}. Use smaller ones.")
    for name in ("channels", "ofm"):
        if keys[name] % groups:
            raise InputError(f"groups is {groups}, which does not divide {name} ({keys[name]}).")
    sizes = {"o": keys["ofm"], "h": keys["weights-height"], "w": keys["weights-width"], "i": keys["channels"] // groups}
    operands = operand_specs(keys, weights_axes(WEIGHTS_LAYOUTS, keys["layout"]), sizes)
    return {"input": image("input", keys), **operands, "output": image("output", keys, channels=keys["ofm"], **sides)}


def _outline(keys: Keys) -> list[str]:
    own = [f"ofm {keys['ofm']}", *unusual(keys, *OUTPUT_PADDING, GROUPS)]
    return [*window.window_outline("weights", keys), *own, *family.operands_outline(keys)]


def _corrections(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    yield from window.padding_corrections(shapes)
    yield {key.name: 1 for key in OUTPUT_PADDING}


def _terms(layer: Layer) -> int:
    """Return the terms of one output. Only one tap in each stride meets an input."""
    _, y, x = geometry_of(layer).window
    return -(-y.kernel // y.stride) * -(-x.kernel // x.stride) * layer.inputs["weights"].length("i")


@mistake("overlaps-overwritten")
def _overwritten(trial: Trial) -> Variants:
    def one_tap(last: bool, live: Array) -> Array:
        tap = live.shape[1] - 1 - live[:, ::-1].argmax(axis=1) if last else live.argmax(axis=1)
        return np.asarray(np.arange(live.shape[1]) == tap[:, None])

    for last, noun in ((True, "tap"), (False, "input pixel")):
        wording = f"where copies of the kernel overlap, the last {noun} overwrites the others"
        yield wording, trial.computed_with(taps=partial(one_tap, last))


def _draw(dice: Dice) -> None:
    family.draw_operands(dice, hybrid=False)
    manual = any(name in dice.keys for name in window.PADS)
    mode = dice.pick("padding-mode", ("manual",) if manual else ("valid", "same", "same", "manual"))
    if dice.stretched and dice.chance(0.4):
        dice.pick(dice.among(("stride-y", "stride-x")), LARGE_STRIDES)
    else:
        dice.stretch("height", "width", "channels")
    for side, letter, pads in window.SIDES:
        kernel = dice.pick(f"weights-{side}", window.KERNEL_SIZES[: 7 if dice.stretched else None])
        stride = dice.pick(f"stride-{letter}", (1, 2, 2, 2, 3, 4))
        dice.pick(f"dilation-{letter}", (2, 3) if dice.chance(0.1) else (1,))
        if mode == "manual":
            for name in pads:
                dice.pick(name, (0, 1, 1, kernel - 1))
            dice.pick(f"output-padding-{letter}", (0, stride - 1))
        dice.pick(side, TINY[:2] if dice.stretched else TINY)
    groups = dice.pick("groups", (2, 3) if dice.chance(0.1) else (1,))
    for name in ("channels", "ofm"):
        dice.pick(name, (groups * dice.width(),))


OPERATORS = (
    family.weighted_operator(
        name="transposed-conv",
        summary="Validate a transposed 2-D convolution.",
        definition="The full output is (input - 1) x stride + the kernel's reach + output padding, and the pads crop "
        "it. `same` gives input x stride. The weights are ohwi under nhwc and oihw under nchw, with o the output "
        "channel, and are not flipped. The bias is as for conv.",
        roles=(image_role(height=5, width=6), replace(_WEIGHTS, stored=_stored), BIAS),
        keys=(Key("ofm", 21, SIZE, "Output channels"), GROUPS, *family.window_keys(), *OUTPUT_PADDING),
        derive=_derive,
        infer=_infer,
        outline=_outline,
        corrections=_corrections,
        sizes_explained=lambda keys: (
            "Its size is " + " by ".join(f"{how} = {n}" for _, n, how in _full_sizes(keys)) + "."
        ),
        terms=_terms,
        mistakes=tuple(m for m in weighted_mistakes(WEIGHTS_LAYOUTS, _overwritten) if m is not block_wrong),
        draw=_draw,
        usual_outputs=64,
        cost=lambda layer: layer.output.size * geometry_of(layer).depth // 4,
        simplest={**dict.fromkeys((key.name for key in OUTPUT_PADDING), 0), **family.SIMPLEST_CONV},
    ),
)
