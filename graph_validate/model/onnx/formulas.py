"""Operators that no layer of ours takes, in numpy that can be traced. Their limits follow from their steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_validate.model.onnx import moves, shapes
from graph_validate.model.recipes import by_formula
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor
from graph_validate.targets.base import refuse_if


def softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x)))


def elu(alpha: float, x: Any, width: float = 1) -> Any:
    return np.maximum(x, 0) + alpha * (np.exp(np.minimum(x, 0) / width) - 1)


def _cumulative(function: Callable[..., Any], empty: int, call: Call, x: Any, _: Any) -> Any:
    """Compute a cumulative sum or product. `empty` is the result for no values."""
    axis, step = call[1].numbers[0], -1 if call.attr("reverse") else 1
    totals = function(np.moveaxis(x, axis, 0)[::step], 0)
    totals = np.concatenate([np.full_like(totals[:1], empty), totals[:-1]]) if call.attr("exclusive") else totals
    return np.moveaxis(totals[::step], 0, axis)


def _product(call: Call, x: Any, *_: Any) -> Any:
    return np.prod(x, tuple(moves.reduced_axes(call)), keepdims=bool(call.attr("keepdims")))


def _arg_extreme(function: Callable[..., Any], call: Call, x: Any) -> Any:
    axis = call.attr("axis")
    return x.shape[axis] - 1 - function(np.flip(x, axis), axis) if call.attr("select_last_index") else function(x, axis)


def _gather_elements(call: Call, x: Any, indices: Any) -> Any:
    axis = call.attr("axis") % x.ndim
    reached = tuple(slice(None if at == axis else size) for at, size in enumerate(indices.shape))
    return np.take_along_axis(x[reached], indices, axis)


def _triangle(call: Call, x: Any, *diagonal: Any) -> Any:
    return (np.triu if call.attr("upper") else np.tril)(x, call[1].numbers[0] if diagonal else 0)


# A function that a runtime may compute from its definition, with cancellation near zero, is written that way here.
_SMOOTH: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Cosh", "Log1p", "Expm1")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh")},
    "Sinh": lambda x: (np.exp(x) - np.exp(-x)) / 2,
    "Atanh": lambda x: np.log((1 + x) / (1 - x)) / 2,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Mish": lambda x: x * np.tanh(softplus(x)),
}
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Where", "Less", "Greater", "Equal", "Floor", "Ceil", "Sign")},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Round": np.rint,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
}
_OF_A_CALL: dict[str, Callable[..., Any]] = {
    "Elu": lambda call, x: elu(call.attr("alpha"), x),
    "Selu": lambda call, x: call.attr("gamma") * elu(call.attr("alpha"), x),
    "Celu": lambda call, x: elu(call.attr("alpha"), x, call.attr("alpha")),
    "Einsum": lambda call, *operands: np.einsum(call.attr("equation"), *operands),
    "CumSum": partial(_cumulative, np.cumsum, 0),
    "CumProd": partial(_cumulative, np.cumprod, 1),
    "ReduceProd": _product,
    "ArgMax": partial(_arg_extreme, np.argmax),
    "ArgMin": partial(_arg_extreme, np.argmin),
    "GatherElements": _gather_elements,
    "Trilu": _triangle,
    "ThresholdedRelu": lambda call, x: np.where(x > call.attr("alpha"), x, 0),
}
INEXACT = *_SMOOTH, "Elu", "Selu", "Celu", "Einsum", "CumSum", "CumProd", "ReduceProd"


def formula_of(call: Call) -> Callable[..., Any] | None:
    """Return the operator's formula, of all its inputs. Its result may lack axes of length 1, and have another type."""
    kind = call.node.kind
    if kind in ("Cast", "CastLike"):
        return lambda x, *_: x
    return partial(_OF_A_CALL[kind], call) if kind in _OF_A_CALL else _SMOOTH.get(kind) or _EXACT.get(kind)


def inexact(call: Call) -> Tensor:
    shapes.within_limits(call)
    refuse_if(not call[0].size, "Its input is empty.")
    formula = formula_of(call)
    assert formula is not None
    return by_formula(formula, *call.operands.values())
