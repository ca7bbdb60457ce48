"""The largest or the mean value under each window."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import STEP, Key, Keys
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.core.values import SWITCH
from graph_validate.layers import window
from graph_validate.layers.dice import Dice
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ACTIVATION, image, image_role, unusual
from graph_validate.layers.sharing import SHARED, following, not_rescaled
from graph_validate.layers.tensor_wide import for_users_floats, summing_hints
from graph_validate.layers.totals.lines import Lines
from graph_validate.layers.totals.max_passes import max_passes
from graph_validate.layers.totals.mistakes import dropped, starts_at_zero, sum_overflows
from graph_validate.layers.totals.sum_passes import sum_passes
from graph_validate.reference.pools import average_pool, average_terms, max_pool, pool_window
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.mistakes import activation_wrong, first_image_reused, layout_swapped, reduced_precision
from graph_validate.verify.trial import Trial, Variants, mistake

CEIL_MODE = Key("ceil-mode", False, SWITCH, "Round the output's size up, so that a last window may hang over the edge")
COUNT_PADDING = Key("count-padding", False, SWITCH, "Count the padding in an average. It never wins a maximum")


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    x, y = image("input", keys), image("output", keys, **window.output_sizes("pool", keys))
    for side, letter, pad in (("height", "y", "padding-top"), ("width", "x", "padding-left")):
        last_start = (y.length(side[0]) - 1) * keys[f"stride-{letter}"] - keys[pad]
        if keys[pad] >= keys[f"pool-{side}"] or last_start >= keys[side]:
            raise InputError(f"A window would hold only padding. Use pads below pool-{side}.")
    return following({"input": x, "output": y})


def _taps(layer: Layer) -> int:
    return pool_window(layer).taps


def _planes(layer: Layer) -> tuple[int, int]:
    spec = layer.input
    return spec.length("n") * spec.length("c"), spec.length("h") * spec.length("w")


def _from_planes(layer: Layer, planes: Array) -> Array:
    nchw = planes.reshape([layer.input.length(axis) for axis in "nchw"])
    return nchw if layer.input.axes == "nchw" else np.ascontiguousarray(nchw.transpose(0, 2, 3, 1))


def _peak_places(layer: Layer, taps: Array) -> Array:
    """Mark peaks that lie one window apart, so that each window holds one."""
    pool = pool_window(layer)
    tap_y, tap_x = np.divmod(taps[:, None, None], pool.x.kernel)
    y, x = ((np.arange(axis.size) + axis.before) % axis.kernel for axis in (pool.y, pool.x))
    places: Array = ((y[:, None] == tap_y) & (x == tap_x)).reshape(len(taps), -1)
    return places


@mistake("padding-wins", window.is_padded)
def _padding_wins(trial: Trial) -> Variants:
    yield "the padding holds real zero, and can be the maximum", trial.computed_with(padding=trial.layer.input.zero)
    if trial.layer.quantised:
        yield "the padding holds code 0, and can be the maximum", trial.computed_with(padding=0)


@mistake("padding-counted", lambda layer: window.is_padded(layer) or layer.attrs["ceil-mode"])
def _padding_counted(trial: Trial) -> Variants:
    counted, taps = trial.layer.attrs["count-padding"], _taps(trial.layer)
    verb = "is not" if counted else "is"
    yield f"the padding {verb} counted in the average", trial.with_attrs({"count-padding": not counted})
    yield (
        f"every sum is divided by {taps}, even where its window hangs over the edge",
        trial.computed_with(divisor=taps),
    )


@mistake("padding-code-zero", lambda layer: layer.quantised and window.is_padded(layer))
def _padding_code(trial: Trial) -> Variants:
    wording = "the padding is counted, and holds code 0 in place of the input offset"
    yield wording, trial.with_attrs({"count-padding": True}).computed_with(padding=-trial.layer.input.zero)


def _corrections(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    yield from window.padding_corrections(shapes)
    yield {"ceil-mode": True}


def _draw(averages: bool, dice: Dice) -> None:
    data_type = dice.pick_type()
    dice.pick_layout_and_batch()
    dice.pick_activation()
    window.draw_window(dice, "pool", largest_output=17, plain=dice.chance(0.15), dilated=False)
    dice.pick("channels", (dice.width(),))
    if dice.chance(0.25):
        dice.pick("ceil-mode", (True,))
    if averages and dice.chance(0.3):
        dice.pick("count-padding", (True,))
    if data_type in CODE_TYPES and dice.chance(0.15):  # an output with a scale of its own
        dice.pick("scale", (0.03,))
        dice.pick("output-scale", (0.0213, 0.047))


_DEFINITION = (
    "With ceil-mode, a window that would start past the input is dropped. One that would hold only padding is an "
    f"error. {SHARED}"
)
_WINDOW_MISTAKES = (
    *(activation_wrong, window.padding_side, window.window_steps),
    *dropped(lambda layer: (layer.attrs["pool-height"], layer.attrs["pool-width"])),
    *(not_rescaled, *CODE_MISTAKES, layout_swapped, first_image_reused, reduced_precision),
)
_pool = partial(
    Operator,
    roles=(image_role(),),
    keys=(
        Key("pool-height", 3, STEP, "Window rows"),
        Key("pool-width", 3, STEP, "Window columns"),
        *window.PADDING_AND_STRIDE_KEYS,
        *(CEIL_MODE, COUNT_PADDING, ACTIVATION),
    ),
    derive=partial(window.derive_pads, "pool"),
    infer=_infer,
    outline=lambda keys: [*window.window_outline("pool", keys), *unusual(keys, CEIL_MODE, COUNT_PADDING, ACTIVATION)],
    corrections=_corrections,
    sizes_explained=partial(window.sizes_explained, "pool"),
    terms=_taps,
    monotonic=True,
    window=pool_window,
    simplest={
        "batch": 1,
        "activation": "none",
        "channels": 1,
        "ceil-mode": False,
        "count-padding": False,
        **window.simplest_window("pool"),
        "layout": "nhwc",
    },
    consistent_changes=partial(window.consistent_window_changes, "pool"),
)
OPERATORS = (
    _pool(
        name="max-pool",
        summary="Validate max pooling.",
        definition=f"Padding never wins. {_DEFINITION}",
        expected=max_pool,
        selects=True,
        passes=max_passes(Lines(_planes, _from_planes, _taps, max_pool), _peak_places),
        mistakes=(_padding_wins, starts_at_zero, *_WINDOW_MISTAKES),
        draw=partial(_draw, False),
    ),
    _pool(
        name="average-pool",
        summary="Validate average pooling.",
        definition=f"Padding counts only with count-padding, and the overhang of ceil-mode never does. {_DEFINITION}",
        expected=average_pool,
        passes=sum_passes(Lines(_planes, _from_planes, _taps, average_pool), shares_scale=True),
        overall=partial(for_users_floats, average_terms),
        hints=partial(summing_hints, average_terms),
        mistakes=(_padding_counted, _padding_code, *_WINDOW_MISTAKES, sum_overflows(_taps, divides=True)),
        draw=partial(_draw, True),
    ),
)
