"""A convolution in which each input channel has filters of its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.keys import SIZE, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.dice import Dice
from graph_validate.layers.roles import image, image_role
from graph_validate.layers.weighted import family, limits
from graph_validate.layers.weighted.mistakes import ohwi, weighted_mistakes, with_filters
from graph_validate.layers.weighted.roles import BIAS, operand_specs, weights_axes, weights_role
from graph_validate.layers.window import (
    output_sizes,
    padding_corrections,
    simplest_window,
    sizes_explained,
    window_outline,
)
from graph_validate.verify.trial import Trial, Variants, mistake

METHODS = "gemv", "optimized3x3"
WEIGHTS_LAYOUTS = "1hwo", "o1hw", "hwim"


def _keys_of_weights(sizes: dict[str, int], keys: Keys) -> Keys:
    if "m" in sizes:
        channels, multiplier = sizes["i"], sizes["m"]
    else:
        channels = keys.get("channels", max(sizes["o"] // keys.get("depth-multiplier", 1), 1))
        multiplier = max(sizes["o"] // channels, 1)
    window = {"weights-height": sizes["h"], "weights-width": sizes["w"]}
    return {**window, "channels": channels, "depth-multiplier": multiplier}


_WEIGHTS = weights_role(WEIGHTS_LAYOUTS, _keys_of_weights)


def _weights_readings(shape: Shape, keys: Keys) -> Iterator[Keys]:
    """Also accept JAX's grouped shape (H, W, 1, O), which lies in memory as 1hwo and hwim do."""
    yield from _WEIGHTS.readings(shape, keys)
    order = keys.get("weights-layout") or weights_axes(WEIGHTS_LAYOUTS, keys.get("layout"))
    if len(shape) == 4 and shape[2] == 1 and order != "o1hw":
        yield _keys_of_weights({"h": shape[0], "w": shape[1], "o": shape[3]}, keys)


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    sizes = {"o": keys["channels"] * keys["depth-multiplier"], "h": keys["weights-height"], "w": keys["weights-width"]}
    output = image("output", keys, channels=sizes["o"], **output_sizes("weights", keys))
    operands = operand_specs(keys, weights_axes(WEIGHTS_LAYOUTS, keys["layout"]), sizes)
    return {"input": image("input", keys), **operands, "output": output}


def _outline(keys: Keys) -> list[str]:
    multiplier = f"depth-multiplier {keys['depth-multiplier']}"
    return [*window_outline("weights", keys), multiplier, *family.operands_outline(keys)]


def _draw(dice: Dice) -> None:
    family.draw_operands(dice)
    family.draw_method_and_window(dice, METHODS, largest_output=17)
    dice.pick("channels", (dice.width(),))
    dice.pick("depth-multiplier", (1, 1, 1, 2, 3, 4, 5, 8))


@mistake("depth-multiplier-order", lambda layer: layer.attrs["depth-multiplier"] > 1)
def _multiplier_order(trial: Trial) -> Variants:
    def reordered(array: Array, axis: int, first: int) -> Array:
        return array.take(np.arange(array.shape[axis]).reshape(first, -1).T.reshape(-1), axis)

    layer, wording = trial.layer, "as m * channels + c, not c * multiplier + m"
    multiplier = layer.attrs["depth-multiplier"]
    for suffix, first in (("", multiplier), (" (the inverse order)", layer.input.length("c"))):
        yield f"the filters are indexed {wording}{suffix}", with_filters(trial, reordered(ohwi(trial), 0, first))
        yield f"the outputs are stored {wording}{suffix}", trial._replace(output=reordered(trial.output, 1, first))
    tiled = np.concatenate([trial.tensors["input"]] * multiplier, layer.input.column_axis)
    one_each = trial.with_tensors(input=tiled)._replace(layer=layer.with_spec("input", shape=tiled.shape))
    yield f"the input channels are assigned {wording}", one_each


DEPTHWISE = family.weighted_operator(
    name="depthwise",
    summary="Validate a depthwise convolution.",
    definition="Output channel = input channel x multiplier + m. The weights are 1hwo under nhwc, and o1hw under nchw; "
    f"a file of shape (H, W, 1, O) is read as either. {family.DEFINITION}",
    roles=(image_role(), replace(_WEIGHTS, readings=_weights_readings), BIAS),
    keys=(Key("depth-multiplier", 1, SIZE, "Output channels for each input channel"), *family.window_keys(*METHODS)),
    infer=_infer,
    outline=_outline,
    sizes_explained=partial(sizes_explained, "weights"),
    corrections=padding_corrections,
    mistakes=weighted_mistakes(WEIGHTS_LAYOUTS[:2], _multiplier_order),
    acl_limits=limits.acl_table(
        neon=((0.01, 0.002, 0), (0.01, 0.2, 0.05), (1, 0, 0)), cl=((0.01, 0, 0), (0.01, 0, 0.05), (0, 0, 0))
    ),
    draw=_draw,
    simplest={
        "batch": 1,
        "activation": "none",
        "channels": 1,
        "depth-multiplier": 1,
        **simplest_window("weights"),
        **family.SIMPLEST_OPERANDS,
    },
)
OPERATORS = (DEPTHWISE,)
