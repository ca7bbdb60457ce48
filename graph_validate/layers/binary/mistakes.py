"""The usual mistakes in a function of two values."""

import numpy as np

from graph_validate.layers.other import OPERANDS
from graph_validate.reference.binary import FUNCTIONS, BinaryFunction
from graph_validate.verify.trial import Trial, Variants, mistake


@mistake("operands-swapped")
def operands_swapped(trial: Trial) -> Variants:
    right = FUNCTIONS[trial.layer.operator]
    swapped = right._replace(value=lambda a, b: right.value(b, a), slopes=lambda a, b, y: right.slopes(b, a, y)[::-1])
    yield "input and other change places", trial.computed_with(function=swapped)


@mistake("operand-wrong")
def operand_wrong(trial: Trial) -> Variants:
    right = FUNCTIONS[trial.layer.operator]
    for wording, function in (
        ("other is left out, and the input passed on", BinaryFunction(lambda a, b: a)),
        ("the input is left out, and other passed on", BinaryFunction(lambda a, b: b)),
        ("other has the wrong sign", right._replace(value=lambda a, b: right.value(a, -b))),
        ("the input has the wrong sign", right._replace(value=lambda a, b: right.value(-a, b))),
        ("the input is taken for other as well", right._replace(value=lambda a, b: right.value(a, a))),
        ("other is taken for the input as well", right._replace(value=lambda a, b: right.value(b, b))),
    ):
        yield wording, trial.computed_with(function=function)


@mistake("function-wrong")
def function_wrong(trial: Trial) -> Variants:
    name = trial.layer.operator
    for other, function in FUNCTIONS.items():
        if other != name:
            yield f"it computes {other} in place of {name}", trial.computed_with(function=function)
    if name == "prelu":
        shortcut = FUNCTIONS[name]._replace(value=lambda a, b: np.maximum(a, a * b), slopes=FUNCTIONS["mul"].slopes)
        yield "it computes max(x, slope x), which needs slopes up to 1", trial.computed_with(function=shortcut)


@mistake("broadcast-wrong")
def broadcast_wrong(trial: Trial) -> Variants:
    output = trial.layer.output
    for role in OPERANDS[::-1]:
        tensor = trial.tensors[role]
        if tensor.size < output.size:
            cycled, stretched = np.resize(tensor, output.shape), tensor.repeat(output.size // tensor.size)
            yield f"{role} is repeated as a whole, whatever its axes", trial.with_tensors(**{role: cycled})
            yield (
                f"{role} is broadcast along the last axes",
                trial.with_tensors(**{role: stretched.reshape(output.shape)}),
            )
        for axis, name in enumerate(output.axes[-tensor.ndim :]):
            if tensor.shape[axis] > 1:
                first = trial.with_tensors(**{role: tensor.take([0], axis)})
                yield f"{role} is taken to have length 1 along axis {name}", first
