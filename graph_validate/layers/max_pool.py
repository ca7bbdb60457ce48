"""The largest value under each window. Padding never wins."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import STEP, Key, Keys
from graph_validate.core.tensors import Layer, Quant, TensorSpec
from graph_validate.core.values import SWITCH
from graph_validate.layers import window
from graph_validate.layers.dice import Dice
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ACTIVATION, image, image_role, unusual
from graph_validate.reference.bounds import clamp_limits
from graph_validate.reference.max_pool import max_pool, pool_window
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import all_after_relu, edge_codes
from graph_validate.verify.mistakes import activation_wrong, first_image_reused, layout_swapped, reduced_precision
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import USUAL_SPANS, with_offsets, with_scale
from graph_validate.verify.trial import Trial, Variants, mistake

CEIL_MODE = Key("ceil-mode", False, SWITCH, "Round the output's size up, so that a last window may hang over the edge")
COUNT_PADDING = Key("count-padding", False, SWITCH, "Makes no difference here, since padding never wins")
FLOAT_OUTPUTS = -3.9, 7.9  # past both limits of relu6
PAST_THE_CLAMPS = 0.15  # of the output's range, on either side
# The peaks pass ends after this many runs or input values, even if a tap has not had its turn.
MOST_PEAK_RUNS, MOST_PEAK_VALUES = 512, 2**24


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    x, y = image("input", keys), image("output", keys, **window.output_sizes("pool", keys))
    for side, letter, pad in (("height", "y", "padding-top"), ("width", "x", "padding-left")):
        last_start = (y.length(side[0]) - 1) * keys[f"stride-{letter}"] - keys[pad]
        if keys[pad] >= keys[f"pool-{side}"] or last_start >= keys[side]:
            raise InputError(f"A window would hold only padding, and so have no maximum. Use pads below pool-{side}.")
    if x.quant:  # what is given for one alone holds for both
        x, y = (
            own._replace(quant=Quant(own.scale or other.scale, other.offset if own.offset is None else own.offset))
            for own, other in ((x, y), (y, x))
        )
    return {"input": x, "output": y}


def _scaled(draw: Draw) -> Draw:
    """What the user left out is the same for the input and the output, as runtimes want it."""
    if not draw.layer.quantised:
        return draw
    leader, follower = ("input", "output") if draw.real_range("input") else ("output", "input")
    draw = with_scale(with_offsets(draw, [leader]), leader, draw.rng.uniform(*USUAL_SPANS))
    led, own = draw.layer.spec(leader), draw.layer.spec(follower)
    return draw.with_quant(
        follower, scale=own.scale or led.scale, offset=led.offset if own.offset is None else own.offset
    )


def _unclamped_inputs(draw: Draw) -> tuple[float, float]:
    """The ends of the inputs that reach the output as they are, as real values or as codes."""
    layer, (low, high) = draw.layer, clamp_limits(draw.layer)
    if not layer.quantised:
        return max(low, FLOAT_OUTPUTS[0]), min(high, FLOAT_OUTPUTS[1])
    ends = (np.array([low, high]) - layer.output.zero) * layer.output.scale / layer.input.scale + layer.input.zero
    low, high = ends.clip(*draw.code_range("input"))
    return low, high


def _spread(draw: Draw, shares: Array, low: float, high: float) -> Drawn:
    """`shares` is a matrix of values from 0 to 1."""
    spec, values = draw.layer.input, low + shares * np.float32(high - low)
    values = np.rint(values).clip(*draw.code_range("input")) if spec.quant else values
    return draw.layer, {"input": spec.from_matrix(values.astype(spec.dtype))}


def _rarely_large(draw: Draw) -> Array:
    """Shares whose maximum under a window is evenly spread. Of even shares, a large window's would all be near 1."""
    shares: Array = draw.rng.random(draw.layer.input.matrix_shape, np.float32) ** np.float32(
        pool_window(draw.layer).taps
    )
    return shares


def _random(draw: Draw) -> Drawn:
    draw = _scaled(draw)
    if "input" in draw.case.files or draw.real_range("input"):
        return draw.layer, {"input": draw.codes("input") if draw.layer.quantised else draw.floats("input")}
    low, high = _unclamped_inputs(draw)
    beyond = (high - low) * PAST_THE_CLAMPS
    return _spread(draw, _rarely_large(draw), low - beyond, high + beyond)


def _range_floats(draw: Draw) -> Drawn:
    """Negative values of all sizes; then near the lowest that the type has; then positive ones of all sizes."""
    near_the_end = int(math.log2(FLOATS[draw.layer.type].max)) - 4
    sign, lowest, bits = ((-1, -8, 4), (-1, near_the_end, 2), (1, -8, 4))[draw.repeat % 3]
    sizes = np.abs(draw.full_mantissas(draw.layer.input.shape, lowest, bits))
    return draw.layer, {"input": -sizes if sign < 0 else sizes}


def _range_codes(draw: Draw) -> Drawn:
    """Codes below the offset, down to the lowest; then the lowest few alone."""
    draw = _scaled(draw)
    low, high = draw.code_range("input")
    top = low + 3 if draw.repeat % 2 else min(max(draw.layer.input.zero - 1, low + 3), high)
    return _spread(draw, _rarely_large(draw), low, top)


def _edge_floats(draw: Draw) -> Drawn:
    form = FLOATS[draw.layer.type]
    lowest = int(math.log2(form.tiny)) if draw.repeat % 2 else int(math.log2(form.max)) - 4
    return all_after_relu(draw, (draw.layer, {"input": draw.full_mantissas(draw.layer.input.shape, lowest, 2)}))


def _planes(layer: Layer) -> int:
    return layer.input.length("n") * layer.input.length("c")


def _peak_runs(layer: Layer) -> int:
    return min(
        math.ceil(pool_window(layer).taps / _planes(layer)), MOST_PEAK_RUNS, MOST_PEAK_VALUES // layer.input.size
    )


def _peaks(draw: Draw) -> Drawn:
    """Peaks one window apart, so that each window holds one. From channel to channel they move to the next tap."""
    draw, pool = _scaled(draw), pool_window(draw.layer)
    turns = np.arange(_planes(draw.layer)).reshape(pool.batch, 1, 1, -1) + draw.repeat * _planes(draw.layer)
    # From both ends by turns, since that is where a loop loses a tap.
    tap_y, tap_x = np.divmod(np.where(turns % 2, turns // 2, -1 - turns // 2) % pool.taps, pool.x.kernel)
    y, x = ((np.arange(axis.size) + axis.before) % axis.kernel for axis in (pool.y, pool.x))
    is_peak = ((y[:, None, None] == tap_y) & (x[:, None] == tap_x)).reshape(draw.layer.input.matrix_shape)
    shares = draw.rng.random(is_peak.shape, np.float32) / 3  # the peaks get the top third, and the rest the bottom one
    return _spread(draw, shares + is_peak * np.float32(2 / 3), *_unclamped_inputs(draw))


@mistake("padding-wins", window.is_padded)
def _padding_wins(trial: Trial) -> Variants:
    yield "the padding holds real zero, and can be the maximum", trial.computed_with(padding=trial.layer.input.zero)
    if trial.layer.quantised:
        yield "the padding holds code 0, and can be the maximum", trial.computed_with(padding=0)


@mistake("maximum-starts-at-zero")
def _starts_at_zero(trial: Trial) -> Variants:
    yield (
        "the search for the maximum starts from real zero, or a relu follows it",
        trial.computed_with(start=trial.layer.input.zero),
    )
    if trial.layer.quantised:
        yield "the search for the maximum starts from code 0", trial.computed_with(start=0)


@mistake("terms-dropped", lambda layer: pool_window(layer).taps > 1)
def _dropped(trial: Trial) -> Variants:
    pool = pool_window(trial.layer)
    taps = np.arange(pool.taps).reshape(pool.y.kernel, pool.x.kernel)
    kept = {"last tap": taps.flat[:-1], "first tap": taps.flat[1:], "last row": taps[:-1], "last column": taps[:, :-1]}
    for name, rest in kept.items():
        if rest.size:
            yield f"the {name} of each window is left out", trial.computed_with(taps=rest.reshape(-1))


def _slips(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    yield from window.padding_slips(shapes)
    yield {"ceil-mode": True}


def _draw(dice: Dice) -> None:
    data_type = dice.pick_type()
    dice.pick_layout_and_batch()
    dice.pick_activation()
    window.draw_window(dice, "pool", largest_output=17, plain=dice.chance(0.15), dilated=False)
    dice.pick("channels", (dice.width(),))
    if dice.chance(0.25):
        dice.pick("ceil-mode", (True,))
    if data_type in CODE_TYPES and dice.chance(0.15):  # an output with a scale of its own
        dice.pick("scale", (0.03,))
        dice.pick("output-scale", (0.0213, 0.047))


OPERATOR = Operator(
    name="max-pool",
    summary="Validate max pooling.",
    roles=(image_role(),),
    keys=(
        Key("pool-height", 3, STEP, "Window rows"),
        Key("pool-width", 3, STEP, "Window columns"),
        *window.PADDING_AND_STRIDE_KEYS,
        *(CEIL_MODE, COUNT_PADDING, ACTIVATION),
    ),
    derive=partial(window.derive_pads, "pool"),
    infer=_infer,
    outline=lambda keys: [*window.window_outline("pool", keys), *unusual(keys, CEIL_MODE, ACTIVATION)],
    slips=_slips,
    sizes_explained=partial(window.sizes_explained, "pool"),
    expected=max_pool,
    terms=lambda layer: pool_window(layer).taps,
    border=lambda layer: window.border_of(pool_window(layer)),
    passes=(
        Pass("random", _random, proves=True),
        Pass("range", _range_floats, FLOAT_TYPES, least_runs=lambda layer: 3),
        Pass("range", _range_codes, CODE_TYPES, least_runs=lambda layer: 2),
        Pass("peaks", _peaks, proves=True, least_runs=_peak_runs),
        Pass("edges", _edge_floats, FLOAT_TYPES, rude=("exact zeros and huge values", "exact zeros and tiny values")),
        edge_codes(_random, {"output": "lowest"}, {"output": "highest"}, {"output": "zero"}),
    ),
    mistakes=(
        *(_padding_wins, _starts_at_zero, activation_wrong, window.padding_side, window.window_steps, _dropped),
        *(*CODE_MISTAKES, layout_swapped, first_image_reused, reduced_precision),
    ),
    draw=_draw,
    simplest={
        "batch": 1,
        "activation": "none",
        "channels": 1,
        "ceil-mode": False,
        **window.simplest_window("pool"),
        "layout": "nhwc",
    },
    in_step=partial(window.window_in_step, "pool"),
)
