"""exp(beta * x), divided by its sum along one axis; and the logarithm of that."""

from functools import partial
from typing import Any

from graph_validate.core.dtypes import CODE_RANGES
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Quant, TensorSpec
from graph_validate.core.values import real
from graph_validate.layers.dice import Dice
from graph_validate.layers.formulas.built_in import LayerFormula, reference_of
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ULPS, unusual
from graph_validate.layers.shaped import (
    AXIS,
    axis_of,
    check_depth,
    consistent_shape_changes,
    draw_shape_and_axis,
    shaped,
    shaped_input,
)
from graph_validate.layers.softmax.formulas import ULPS_SHARE, log_softmax, softmax
from graph_validate.layers.softmax.mistakes import axis_wrong, beta_ignored
from graph_validate.layers.softmax.passes import PASSES
from graph_validate.layers.unary.operators import with_range_filled
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.mutants import SOFTMAX_CODES, mutants

BETA = Key("beta", 1.0, real(1e-6, 1e6), "Multiplies the input")
LOG_SPAN = 16  # of the real values that LiteRT's quantised logarithms cover


def _with_logarithms(output: TensorSpec) -> TensorSpec:
    if not output.quant:
        return output
    low, high = CODE_RANGES[output.type]
    zero, steps = (0, -low) if output.type == "qsymm16" else (high, high - low + 1)
    scale = LOG_SPAN / steps
    return output._replace(quant=Quant(output.scale or scale, zero if output.offset is None else output.offset))


def _infer(logarithm: bool, keys: Keys) -> dict[str, TensorSpec]:
    axis = axis_of(keys, keys["axis"])
    check_depth(keys["shape"][axis])
    x, y = (shaped(role, keys, keys["shape"], along=axis) for role in ("input", "output"))
    return {"input": x, "output": _with_logarithms(y) if logarithm else with_range_filled(y, signed=False)}


def _draw(dice: Dice) -> None:
    dice.pick_type()
    draw_shape_and_axis(dice, last_share=0.6)
    dice.pick("beta", (1, 1, 1, 1, 0.5, 2, 0.3, 1.7))


def _operator(formula: LayerFormula, **own: Any) -> Operator:
    reference = reference_of(formula, ULPS_SHARE if formula is softmax else 1)
    return Operator(
        roles=(shaped_input((2, 7, 33)),),
        keys=(Key("axis", -1, AXIS, "The axis that sums to one"), BETA, ULPS),
        outline=lambda keys: [f"axis {keys['axis']}", *unusual(keys, BETA, ULPS)],
        formula=formula,
        expected=reference,
        passes=PASSES,
        mistakes=(axis_wrong, beta_ignored, *mutants(reference, *SOFTMAX_CODES), *CODE_MISTAKES, reduced_precision),
        hints=partial(approximate_hints, least_share=0),  # most values of a long row are too small to be wrong
        draw=_draw,
        is_trivial=lambda layer: layer.input.matrix_shape[1] == 1,
        simplest={"beta": 1.0, "shape": 1, "axis": -1},
        consistent_changes=consistent_shape_changes,
        **own,
    )


OPERATORS = (
    _operator(
        softmax,
        name="softmax",
        summary="Validate a softmax along one axis.",
        definition="Unless you give others, a quantised output has scale 1/256 and its lowest code as offset; "
        "for qsymm16, scale 1/32768 and offset 0.",
        infer=partial(_infer, False),
    ),
    _operator(
        log_softmax,
        name="log-softmax",
        summary="Validate the logarithm of a softmax along one axis.",
        definition="Unless you give others, a quantised output has scale 1/16 and its highest code as offset; "
        "for qsymm16, scale 1/2048 and offset 0.",
        infer=partial(_infer, True),
    ),
)
