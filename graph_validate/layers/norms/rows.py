"""Each row is divided by its deviation. A row is all values along `axis` and the later axes."""

import math

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.dice import Dice
from graph_validate.layers.formulas.built_in import reference_of
from graph_validate.layers.norms import family
from graph_validate.layers.norms.family import row_length
from graph_validate.layers.norms.formulas import FORMULAS
from graph_validate.layers.norms.passes import PASSES
from graph_validate.layers.operator import Operator
from graph_validate.layers.other import OPERANDS
from graph_validate.layers.roles import ULPS
from graph_validate.layers.shaped import (
    AXIS,
    axis_of,
    check_depth,
    consistent_shape_changes,
    draw_shape_and_axis,
    shaped,
    shaped_input,
)
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.mutants import SUM_CODES, mutants
from graph_validate.verify.trial import Trial, Variants, mistake

DEFINITION = "A row is all values along `axis` and the later axes. The weights and the bias have the shape of one."


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    row = keys["shape"][axis_of(keys, keys["axis"]) :]
    check_depth(math.prod(row))
    x, y = (shaped(role, keys, keys["shape"]) for role in ("input", "output"))
    return {"input": x, **family.constants(keys, row, "weights", "bias"), "output": y}


@mistake("axis-wrong", lambda layer: len(layer.input.shape) > 1)
def _axis_wrong(trial: Trial) -> Variants:
    shape, own = trial.layer.input.shape, trial.layer.attrs["axis"] % len(trial.layer.input.shape)
    for axis in range(len(shape)):
        if axis != own:
            whole = {role: np.broadcast_to(x, shape) for role, x in trial.tensors.items() if role not in OPERANDS}
            changed = trial.with_tensors(**{role: x[(0,) * axis] for role, x in whole.items()})
            yield f"a row starts at axis {axis}, not {own}", changed.with_attrs({"axis": axis})


def _draw(dice: Dice) -> None:
    dice.pick_type(FLOAT_TYPES)
    draw_shape_and_axis(dice, last_share=0.8)
    family.draw_epsilon_and_bias(dice)


def row_norm(name: str, summary: str) -> Operator:
    reference = reference_of(FORMULAS[name])
    return Operator(
        name=name,
        summary=summary,
        definition=DEFINITION,
        roles=(shaped_input((2, 7, 33)), family.WEIGHTS, family.BIAS),
        keys=(Key("axis", -1, AXIS, "It and all later axes are normalised together"), family.EPSILON, ULPS),
        infer=_infer,
        outline=lambda keys: family.outline(keys, "axis"),
        corrections=lambda shapes: ({"axis": -count} for count in range(1, len(shapes.get("input", ())) + 1)),
        formula=FORMULAS[name],
        expected=reference,
        passes=PASSES,
        shared_terms=row_length,
        mistakes=(
            *family.MISTAKES,
            *mutants(reference, *SUM_CODES),
            _axis_wrong,
            reduced_precision,
        ),
        hints=approximate_hints,
        draw=_draw,
        is_trivial=lambda layer: row_length(layer) == 1,
        simplest={"no-bias": True, "shape": 1, "axis": -1},
        consistent_changes=consistent_shape_changes,
    )


OPERATORS = (
    row_norm("layer-norm", "Validate (x - mean) / sqrt(variance + epsilon) * weights + bias, over each row."),
    row_norm("rms-norm", "Validate x / sqrt(mean of x^2 + epsilon) * weights + bias, over each row."),
)
