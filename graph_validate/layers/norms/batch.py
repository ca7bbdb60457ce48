"""Batch normalisation at inference: the mean and the variance are constants."""

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.dice import Dice
from graph_validate.layers.formulas.built_in import reference_of
from graph_validate.layers.norms import family
from graph_validate.layers.norms.formulas import batch_norm
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ULPS
from graph_validate.layers.shaped import (
    AXIS,
    axis_of,
    consistent_shape_changes,
    draw_shape_and_axis,
    shaped,
    shaped_input,
)
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import after_relu, dead
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.passes import Pass
from graph_validate.verify.trial import Trial, Variants, mistake

CONSTANTS = "weights", "bias", "mean", "variance"
DEVIATIONS = 0.4, 2.5
FAR_MEAN = 20  # in deviations
RANGE_TURNS = 4


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    axis = axis_of(keys, keys["axis"])
    x, y = (shaped(role, keys, keys["shape"], along=axis) for role in ("input", "output"))
    return {"input": x, **family.constants(keys, (keys["shape"][axis],), *CONSTANTS), "output": y}


def _drawn(draw: Draw, mean: Array, deviation: Array) -> Drawn:
    """Draw an input that has about this mean and this deviation in each channel."""
    spec = draw.layer.input
    even = 2 * draw.rng.random(spec.matrix_shape, np.float32) - 1
    x = spec.from_matrix((even * (2 * deviation).astype(np.float32) + mean.astype(np.float32)).astype(spec.dtype))
    own = {"input": x, "mean": mean.astype(spec.dtype), "variance": np.square(deviation).astype(spec.dtype)}
    tensors = {role: draw.floats(role) if draw.given(role) else own[role] for role in own}
    return draw.layer, tensors | family.weights_and_bias(draw)


def _usual(draw: Draw) -> tuple[Array, Array]:
    count = draw.layer.input.matrix_shape[1]
    return draw.rng.uniform(-1.5, 1.5, count), draw.rng.uniform(*DEVIATIONS, count)


def _range(draw: Draw) -> Drawn:
    """Give the channels in turn a variance near epsilon, a mean far from zero, large values, and small ones."""
    (mean, deviation), form = _usual(draw), FLOATS[draw.layer.type]
    turn = (np.arange(len(mean)) + draw.repeat) % RANGE_TURNS
    least = 2**4 * form.tiny**0.5  # the variance stays well above the subnormals
    sizes = np.choose(turn, [max(draw.layer.attrs["epsilon"] ** 0.5, least), 1, form.max**0.5 / 4, max(2**-8, least)])
    return _drawn(draw, np.where(turn == 1, FAR_MEAN, sizes) * mean, sizes * deviation)


def _edges(draw: Draw) -> Drawn:
    layer, tensors = _drawn(draw, *_usual(draw))
    pruned = {
        role: np.where(dead(draw, len(tensors[role])), 0, tensors[role]).astype(layer.input.dtype)
        for role in CONSTANTS
        if role in tensors
    }
    if layer.type == "f16":  # the input over the root of epsilon alone may be out of range
        pruned["variance"] = tensors["variance"]
    return layer, {"input": after_relu(draw, layer.input, tensors["input"]), **pruned}


@mistake("axis-wrong", lambda layer: len(layer.input.shape) > 1)
def _axis_wrong(trial: Trial) -> Variants:
    spec, second = trial.layer.input, trial.with_attrs({"axis": 1})
    rows, count = spec.matrix_shape
    for axis, size in enumerate(spec.shape):
        if size == count and axis != spec.column_axis:
            yield (
                f"the channels are taken to be axis {axis}, not {spec.column_axis}",
                trial.regroup(along=axis).with_attrs({"axis": axis}),
            )
    yield "the channels are taken to lie last, as in NHWC", second.regroup(shape=(rows, count), along=1)
    if spec.column_axis:
        nchw = spec.shape[0], count, rows // spec.shape[0]
        yield "the channels are taken to lie second, as in NCHW", second.regroup(shape=nchw, along=1)


def _draw(dice: Dice) -> None:
    dice.pick_type(FLOAT_TYPES)
    draw_shape_and_axis(dice, last_share=0.4)
    family.draw_epsilon_and_bias(dice)


OPERATORS = (
    Operator(
        name="batch-norm",
        summary="Validate (x - mean) / sqrt(variance + epsilon) * weights + bias, with constants for each channel.",
        definition="The channels are the last axis, as in NHWC. For ONNX and NCHW, give axis 1.",
        roles=(
            *(shaped_input((2, 7, 33)), family.WEIGHTS, family.BIAS),
            *(family.constant_role(name, f"The {name} of each channel") for name in ("mean", "variance")),
        ),
        keys=(Key("axis", -1, AXIS, "The axis of the channels"), family.EPSILON, ULPS),
        infer=_infer,
        outline=lambda keys: family.outline(keys, "axis"),
        corrections=lambda shapes: ({"axis": axis} for axis in range(len(shapes.get("input", ())))),
        formula=batch_norm,
        expected=reference_of(batch_norm),
        passes=(
            Pass("random", lambda draw: _drawn(draw, *_usual(draw)), FLOAT_TYPES, proves=True),
            Pass("range", _range, FLOAT_TYPES, least_runs=lambda layer: RANGE_TURNS),
            Pass("edges", _edges, FLOAT_TYPES, special=("exact zeros, also among the weights and the variances",)),
        ),
        mistakes=(*family.MISTAKES, _axis_wrong, reduced_precision),
        hints=approximate_hints,
        draw=_draw,
        simplest={"no-bias": True, "shape": 1, "axis": -1},
        consistent_changes=consistent_shape_changes,
    ),
)
