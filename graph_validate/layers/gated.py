"""Gated linear units: a function of the gate, times a second value."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, Array
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.core.values import SWITCH, TENSOR
from graph_validate.layers.dice import Dice
from graph_validate.layers.formulas.built_in import LayerFormula, general_passes, reference_of, summed
from graph_validate.layers.operator import Operator
from graph_validate.layers.other import stale_operand
from graph_validate.layers.roles import ULPS, Role, range_keys, unusual
from graph_validate.layers.shaped import draw_rank, draw_shape, shaped, shaped_input
from graph_validate.layers.unary.formulas import gelu, gelu_tanh, sigmoid, swish
from graph_validate.layers.unary.mistakes import QUICK_GELU
from graph_validate.layers.unary.passes import EVERY_SIZE, all_sizes
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.mutants import mutants
from graph_validate.verify.passes import Pass
from graph_validate.verify.trial import Trial, Variants, mistake

BENT_UP_TO, BEND_GATES, MOST_BEND_RUNS = 3.5, 8192, 32
SPLIT = Key("split", False, SWITCH, "The input is the gates alone, and other has the values")
SWAPPED = Key("swapped", False, SWITCH, "The gates are the second half of each row")
EXACT_GELU = Key("exact-gelu", False, SWITCH, "GELU through erf, and not through tanh")
GATES: dict[str, LayerFormula] = {
    "swish": swish,
    "GELU through tanh": gelu_tanh,
    "GELU through erf": gelu,
    f"x * sigmoid({QUICK_GELU} x)": partial(swish, alpha=QUICK_GELU),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": sigmoid,
}


def _gated(function: LayerFormula, x: Any, other: Any, *, swapped: bool) -> Any:
    gates, values = (x, other) if other is not None else np.split(x, 2, -1)[:: -1 if swapped else 1]
    return summed(function(gates)) * values


def swiglu(x: Any, other: Any, *, swapped: bool) -> Any:
    return _gated(swish, x, other, swapped=swapped)


def geglu(x: Any, other: Any, *, swapped: bool, exact_gelu: bool) -> Any:
    return _gated(gelu if exact_gelu else gelu_tanh, x, other, swapped=swapped)


def _derive(keys: Keys, given: Keys) -> Keys:
    split = keys["split"] or any(name.split("-")[0] == "other" for name in keys)
    if split and keys["swapped"]:
        raise InputError("swapped is for an input with two halves. With split, give the gates as the input.")
    return {"split": split}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    *rows, length = shape = keys["shape"]
    if keys["split"]:
        return {role: shaped(role, keys, shape) for role in ("input", "other", "output")}
    if length % 2:
        raise InputError(f"A row of {length} has no two halves. Make it {length + 1}, or use split.")
    return {"input": shaped("input", keys, shape), "output": shaped("output", keys, (*rows, length // 2))}


def _paired(layer: Layer, gates: Array, values: Array) -> Drawn:
    pair = [each.astype(layer.input.dtype) for each in (gates, values)][:: -1 if layer.attrs["swapped"] else 1]
    return layer, dict(zip(layer.inputs, pair if "other" in layer.inputs else [np.concatenate(pair, -1)], strict=True))


def _bends(draw: Draw) -> Drawn:
    """Draw gates where the function bends, since in 16 bits a wrong term of it shows only at a few of those."""
    shape = draw.layer.output.shape
    return _paired(draw.layer, draw.uniform(-BENT_UP_TO, BENT_UP_TO, shape), draw.uniform(-1, 1, shape))


def _bend_runs(layer: Layer) -> int:
    return min(math.ceil(BEND_GATES / layer.output.size), MOST_BEND_RUNS)


def _every_size(draw: Draw) -> Drawn:
    """Draw pairs of which one has any exponent, and the other is so small that their product stays in range."""
    layer, shape = draw.layer, draw.layer.output.shape
    wide, small = all_sizes(draw._replace(layer=layer.with_spec("input", shape=shape))), draw.uniform(-1, 1, shape)
    in_gates = draw.coin(shape)
    return _paired(layer, np.where(in_gates, wide, small), np.where(in_gates, small, wide))


@mistake("operands-swapped")
def _halves_wrong(trial: Trial) -> Variants:
    x, wording = trial.tensors["input"], "the gates and the values change places"
    if "other" in trial.tensors:
        yield wording, trial.with_tensors(input=trial.tensors["other"], other=x)
        return
    yield wording, trial.with_attrs({"swapped": not trial.layer.attrs["swapped"]})
    neighbours = np.concatenate([x[..., ::2], x[..., 1::2]], -1)
    yield (
        "each gate and its value are taken as neighbours, and not from two halves",
        trial.with_tensors(input=neighbours),
    )


@mistake("function-wrong")
def _gate_wrong(trial: Trial) -> Variants:
    for name, function in GATES.items():
        yield f"the gates go through {name}", trial._replace(reference=reference_of(partial(_gated, function)))


def _draw(own: tuple[Key, ...], dice: Dice) -> None:
    dice.pick_type(FLOAT_TYPES)
    split = dice.pick("split", (False,) if dice.keys.get("swapped") else (False, False, True))
    for key in own if split else (SWAPPED, *own):
        dice.pick(key.name, (False, False, True))
    *rows, length = draw_shape(dice, draw_rank(dice))
    dice.pick("shape", ([*rows, length if split else 2 * length],))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Keep the length of a row even, so that it still has two halves."""
    shape = list(change.get("shape", keys["shape"]))
    if not keys["split"]:
        shape[-1] = max(shape[-1] // 2 * 2, 2)
    yield {**change, "shape": shape}


def _operator(formula: LayerFormula, summary: str, *own: Key) -> Operator:
    reference = reference_of(formula)
    values = Key("other", None, TENSOR, "With split: the values, in the shape of the input")
    return Operator(
        name=formula.__name__,
        summary=summary,
        definition="The first half of each row of the input holds the gates, and the second half the values.",
        roles=(shaped_input((2, 7, 66)), Role(name="other", keys=(values, *range_keys("other", "value of other")))),
        keys=(SPLIT, SWAPPED, *own, ULPS),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: unusual(keys, SPLIT, SWAPPED, *own, ULPS),
        formula=formula,
        expected=reference,
        passes=(
            *general_passes(formula, "input", "other"),
            Pass("bends", _bends, ("f16", "bf16"), least_runs=_bend_runs),
            Pass("extremes", _every_size, FLOAT_TYPES, special=(EVERY_SIZE,)),
        ),
        mistakes=(
            _halves_wrong,
            _gate_wrong,
            *mutants(reference, "exp-overflows", "step-left-out"),
            stale_operand,
            reduced_precision,
        ),
        hints=approximate_hints,
        draw=partial(_draw, own),
        simplest={"shape": 1},
        consistent_changes=_consistent_changes,
    )


OPERATORS = (
    _operator(swiglu, "Validate swish(gate) * value."),
    _operator(geglu, "Validate gelu-tanh(gate) * value.", EXACT_GELU),
)
