"""Resize an image by interpolating between the four nearest pixels, or by taking the nearest."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from graph_validate.core.dtypes import Shape
from graph_validate.core.keys import OUTPUT_FILES, SIZE, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.core.values import choice, real
from graph_validate.layers.dice import LONG, SMALL, TINY, Dice
from graph_validate.layers.operator import Operator
from graph_validate.layers.resize.passes import BILINEAR_PASSES, NEAREST_PASSES
from graph_validate.layers.roles import ULPS, image, image_role, shown, unusual
from graph_validate.layers.sharing import SHARED, following, not_rescaled
from graph_validate.reference.resize import FACTORS, bilinear, nearest
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.mistakes import first_image_reused, layout_swapped, reduced_precision
from graph_validate.verify.trial import Trial, Variants, mistake

SIDES = "height", "width"
RULES = "half-pixel", "align-corners", "asymmetric"
MODES = "round-prefer-ceil", "round-prefer-floor", "floor", "ceil"
FACTOR_RANGE = 2**-5, 2**20  # each float32 in it is a ratio of numbers that our kernels hold in 32 bits
FACTOR = real(*FACTOR_RANGE)


def _usual_size(keys: Keys, side: str) -> int:
    """Return the default output size. Without a factor, its ratio to the input's is not exact in a few bits."""
    if factor := keys.get(FACTORS[side[0]]):
        return max(int(np.float32(keys[side]) * np.float32(factor)), 1)
    return int(keys[side] * 2 + 1 if side == "height" else keys[side] * 3 // 2 + 1)


def _usual_mode(keys: Keys) -> str:
    return "floor" if keys["coordinates"] == "asymmetric" else MODES[0]


def _output_key(side: str, noun: str, usual: str) -> Key:
    name, help_text = f"output-{side}", f"Output {noun}  [default: {usual}]"
    return Key(name, None, SIZE, help_text, implied=lambda keys: keys[name] == _usual_size(keys, side))


FACTOR_KEYS = tuple(
    Key(name, None, FACTOR, f"A scale factor, as in ONNX and PyTorch. It gives the {noun} and their coordinates")
    for name, noun in zip(FACTORS.values(), ("rows", "columns"), strict=True)
)
KEYS = (
    _output_key("height", "rows", "2 x height + 1"),
    _output_key("width", "columns", "1.5 x width + 1"),
    *FACTOR_KEYS,
    Key("coordinates", RULES[0], choice(*RULES), "Where an output pixel lies in the input"),
)
MODE = Key(
    "nearest-mode",
    None,
    choice(*MODES),
    "How a coordinate is rounded  [default: as in LiteRT: floor if asymmetric, else round-prefer-ceil]",
    implied=lambda keys: keys["nearest-mode"] == _usual_mode(keys),
)


def _derive(keys: Keys, given: Keys) -> Keys:
    return {f"output-{side}": keys.get(f"output-{side}") or _usual_size(keys, side) for side in SIDES}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    output = image("output", keys, **{side: keys[f"output-{side}"] for side in SIDES})
    return following({"input": image("input", keys), "output": output})


def _corrections(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    for shape in (shapes[name] for name in OUTPUT_FILES if name in shapes):
        yield from ({"output-height": height, "output-width": width} for height, width in pairwise(shape))


@mistake("coordinates-wrong")
def _coordinates_wrong(trial: Trial) -> Variants:
    attrs = trial.layer.attrs
    if any(map(attrs.get, FACTORS.values())):
        by_sizes = trial.with_attrs(dict.fromkeys(FACTORS.values()))
        yield "the coordinates follow the ratio of the sizes, not the factor", by_sizes
    if own := attrs.get("nearest-mode"):
        for mode in MODES:
            yield f"the coordinates are rounded by {mode}, not {own}", trial.with_attrs({"nearest-mode": mode})
    for rule in RULES:
        for mode in MODES if own else ("",):
            taken = f"{rule} with {mode}" if mode else rule
            wording = f"the coordinates are {taken}, not {attrs['coordinates']}"
            yield wording, trial.with_attrs({"coordinates": rule, "nearest-mode": mode})
    if not own:
        yield (
            "the coordinates are not held inside the input, so that its edges run on",
            trial.computed_with(clamped=False),
        )


def _draw(dice: Dice) -> None:
    dice.pick_type()
    dice.pick_layout_and_batch()
    dice.pick("coordinates", RULES)
    long = dice.among(SIDES) if dice.stretched else None
    for side in SIDES:
        size = dice.pick(side, LONG if side == long and dice.chance(0.6) else TINY[:3] if long else SMALL)
        if FACTORS[side[0]] in dice.keys or (
            dice.own_kernels and f"output-{side}" not in dice.keys and dice.chance(0.2)
        ):
            dice.pick(FACTORS[side[0]], (1.05, 1.5, 1.7, 2.5, *([0.6, 0.75] if size > 1 else [])))
            continue
        usual = (size * 2, size * 2, size * 3, max(size // 2, 1), dice.among(SMALL), dice.among(SMALL))
        dice.pick(f"output-{side}", (*LONG, size * 2, 7) if side == long else TINY[:3] if long else usual)
    dice.pick("channels", (dice.width(),))


def _draw_nearest(dice: Dice) -> None:
    _draw(dice)
    if dice.chance(0.4):
        dice.pick("nearest-mode", MODES)


_resize = partial(
    Operator,
    definition="Output i lies at (i + 0.5) x input / output - 0.5 under half-pixel, at i x (input - 1) / (output - 1) "
    "under align-corners, and at i x input / output under asymmetric. A factor takes the place of output / input. "
    f"Coordinates are held inside the input. {SHARED}",
    roles=(image_role(),),
    infer=_infer,
    outline=lambda keys: [
        f"output {keys['output-height']}x{keys['output-width']}",
        *shown(keys, "coordinates"),
        *unusual(keys, *FACTOR_KEYS, MODE, ULPS),
    ],
    corrections=_corrections,
    monotonic=True,
    mistakes=(_coordinates_wrong, not_rescaled, *CODE_MISTAKES, layout_swapped, first_image_reused, reduced_precision),
    cost=lambda layer: 4 * (layer.input.size + layer.output.size),
    simplest={**dict.fromkeys(("batch", "channels", "output-height", "output-width", *SIDES), 1), "layout": "nhwc"},
)
OPERATORS = (
    _resize(
        name="resize-bilinear",
        summary="Validate a bilinear resize.",
        keys=(*KEYS, ULPS),
        derive=_derive,
        expected=bilinear,
        passes=BILINEAR_PASSES,
        hints=approximate_hints,
        draw=_draw,
    ),
    _resize(
        name="resize-nearest",
        summary="Validate a resize to the nearest pixel.",
        keys=(*KEYS, MODE),
        derive=lambda keys, given: {
            **_derive(keys, given),
            "nearest-mode": keys.get("nearest-mode") or _usual_mode(keys),
        },
        expected=nearest,
        passes=NEAREST_PASSES,
        draw=_draw_nearest,
    ),
)
