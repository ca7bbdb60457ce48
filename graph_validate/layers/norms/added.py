"""A residual connection and the RMS norm behind it, with both results."""

from dataclasses import replace
from functools import partial

import numpy as np

from graph_validate.core.keys import Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.norms.family import constant_role
from graph_validate.layers.norms.rows import row_norm
from graph_validate.layers.other import OPERANDS, stale_operand
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import Pass
from graph_validate.verify.trial import Trial, Variants, mistake

SHARES = -0.5, 1.5  # the residual's share of the total. Past 0 and 1, the two terms partly cancel
_NORM = row_norm("add-rms-norm", "Validate total = input + other, and the rms-norm of that total.")


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    specs = _NORM.infer(keys)
    return {"input": specs["input"], "other": specs["input"], **specs, "total": specs["output"]}


def _in_two_terms(chosen: Pass, draw: Draw) -> Drawn:
    """Draw the data of a plain norm as the total, and split it into the input and the residual."""
    layer, tensors = chosen.draw(draw)
    if any(map(draw.given, OPERANDS)):
        return layer, {**tensors, "other": draw.floats("other")}
    total, dtype = tensors["input"].astype(np.float32), layer.input.dtype
    other = (total * draw.uniform(*SHARES, total.shape)).astype(dtype)
    return layer, {**tensors, "input": (total - other).astype(dtype), "other": other}


@mistake("residual-wrong")
def _residual_wrong(trial: Trial) -> Variants:
    x, other = (trial.tensors[role] for role in OPERANDS)
    yield "other is not added", trial.with_tensors(other=np.zeros_like(other))
    yield "the input is not added", trial.with_tensors(input=np.zeros_like(x))
    yield "other is added twice", trial.with_tensors(other=2 * other.astype(np.float64))


OPERATORS = (
    replace(
        _NORM,
        definition=f"Its outputs are `output`, the norm, and `total`. {_NORM.definition}",
        roles=(_NORM.roles[0], constant_role("other", "The residual, in the shape of the input"), *_NORM.roles[1:]),
        outputs=("output", "total"),
        infer=_infer,
        passes=tuple(each._replace(draw=partial(_in_two_terms, each)) for each in _NORM.passes),
        mistakes=(_residual_wrong, *_NORM.mistakes, stale_operand),
    ),
)
