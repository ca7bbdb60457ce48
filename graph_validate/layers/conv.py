"""A 2-D convolution, in groups or not."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from graph_validate.core.dtypes import FLOAT_TYPES, TYPES, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import SIZE, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.dice import DEEP, Dice
from graph_validate.layers.roles import image, image_role, unusual
from graph_validate.layers.weighted import family, limits
from graph_validate.layers.weighted.mistakes import weighted_mistakes
from graph_validate.layers.weighted.roles import BIAS, operand_specs, weights_axes, weights_role
from graph_validate.layers.window import output_sizes, padding_corrections, sizes_explained, window_outline

METHODS = "gemm", "direct", "winograd"
WEIGHTS_LAYOUTS = "ohwi", "oihw", "hwio"
GROUPS = Key("groups", 1, SIZE, "Channel groups")


def _keys_of_weights(sizes: dict[str, int], keys: Keys) -> Keys:
    channels = sizes["i"] * keys.get("groups", 1)
    return {"ofm": sizes["o"], "weights-height": sizes["h"], "weights-width": sizes["w"], "channels": channels}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    output, groups = image("output", keys, channels=keys["ofm"], **output_sizes("weights", keys)), keys["groups"]
    for name in ("channels", "ofm"):
        if keys[name] % groups:
            raise InputError(f"groups is {groups}, which does not divide {name} ({keys[name]}).")
    sizes = {"o": keys["ofm"], "h": keys["weights-height"], "w": keys["weights-width"], "i": keys["channels"] // groups}
    operands = operand_specs(keys, weights_axes(WEIGHTS_LAYOUTS, keys["layout"]), sizes)
    return {"input": image("input", keys), **operands, "output": output}


def _outline(keys: Keys) -> list[str]:
    own = [f"ofm {keys['ofm']}", *unusual(keys, GROUPS)]
    return [*window_outline("weights", keys), *own, *family.operands_outline(keys)]


def _corrections(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    yield from padding_corrections(shapes)
    pairs = ((whole, part) for whole in shapes.get("input", ()) for part in shapes.get("weights", ()))
    yield from ({"groups": whole // part} for whole, part in pairs if whole % part == 0 and whole > part)


def _draw(dice: Dice) -> None:
    family.draw_operands(dice, FLOAT_TYPES if dice.keys.get("method") == "winograd" else TYPES)
    deep = dice.chance(0.1) and not dice.stretched
    family.draw_method_and_window(dice, METHODS, largest_output=4 if deep else 17)
    divisible = math.gcd(dice.keys.get("channels", 0), dice.keys.get("ofm", 0))
    groups = dice.pick("groups", [count for count in (*[1] * 12, 2, 3, 4) if divisible % count == 0])
    dice.pick("channels", (groups * (dice.among(DEEP) if deep else dice.width()),))
    dice.pick("ofm", (groups * dice.width(),))


CONV = family.weighted_operator(
    name="conv",
    summary="Validate a 2-D convolution.",
    definition=f"Padding holds real zero. The weights are ohwi under nhwc, and oihw under nchw. {family.DEFINITION}",
    roles=(image_role(), weights_role(WEIGHTS_LAYOUTS, _keys_of_weights), BIAS),
    keys=(Key("ofm", 21, SIZE, "Output channels"), GROUPS, *family.window_keys(*METHODS)),
    infer=_infer,
    outline=_outline,
    sizes_explained=partial(sizes_explained, "weights"),
    corrections=_corrections,
    mistakes=weighted_mistakes((*WEIGHTS_LAYOUTS, "ihwo", "iohw")),
    hints=partial(limits.wider_limit_hints, may_be_winograd=True),
    acl_limits=limits.acl_table(
        neon=((0.01, 0.002, 0), (0.2, 0.2, 0.07), (0, 0, 0)), cl=((0.5, 0.0001, 0.07), (0.2, 0, 0.07), (1, 0, 0))
    ),
    draw=_draw,
    simplest=family.SIMPLEST_CONV,
)
OPERATORS = (CONV,)
