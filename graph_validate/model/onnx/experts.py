"""ONNX Runtime's mixture of experts. Its choice is made of comparisons, so where rounding decides, either passes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from graph_validate.layers.unary.formulas import gelu_tanh
from graph_validate.model.onnx.attention import softmax
from graph_validate.model.recipes import by_names, sigmoid
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor
from graph_validate.targets.base import refuse_if

INPUTS = "x", "logits", "first", "first bias", "last", "last bias", "gated", "gated bias"
APART, INTERLEAVED = 0, 1  # as a swiglu_fusion
ACTIVATIONS: dict[str, Any] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": gelu_tanh,
    "silu": lambda x: x * sigmoid(x),
}


def _shares(call: Call, logits: Any) -> Any:
    """[token, expert]: the weight of each expert that a token goes to, and else zero."""
    likely, others = softmax(logits), ~np.eye(logits.shape[1], dtype=bool)
    ranks = np.where(others, likely[:, None, :] > likely[:, :, None], False).sum(-1)
    shares = np.where(ranks < call.attr("k"), likely, 0)
    return shares / shares.sum(-1, keepdims=True) if call.attr("normalize_routing_weights") else shares


def _swiglu(call: Call, gates: Any, values: Any) -> Any:
    if (limit := call.attr("swiglu_limit")) is not None:
        gates, values = np.minimum(gates, limit), np.clip(values, -limit, limit)
    return gates * sigmoid(call.attr("activation_alpha") * gates) * (values + call.attr("activation_beta"))


def _mixture(call: Call, given: Mapping[str, Any]) -> Any:
    def product(x: Any, name: str) -> Any:
        """Older models have the same bytes under another shape."""
        y = x @ given[name].reshape(len(given[name]), -1, x.shape[-1]).mT
        return y + given[f"{name} bias"][:, None] if f"{name} bias" in given else y

    x, fusion = given["x"].reshape(-1, given["x"].shape[-1]), call.attr("swiglu_fusion")
    first, half = product(x, "first"), given["first"].size // len(given["first"]) // x.shape[-1] // 2
    if call.attr("activation_type") != "swiglu":
        inner = ACTIVATIONS[call.attr("activation_type")](first)
        inner = inner * product(x, "gated") if "gated" in given else inner
    elif fusion == APART:
        inner = _swiglu(call, first, product(x, "gated"))
    else:
        halves = (
            (first[..., ::2], first[..., 1::2]) if fusion == INTERLEAVED else (first[..., :half], first[..., half:])
        )
        inner = _swiglu(call, *halves)
    return (_shares(call, given["logits"]).T[..., None] * product(inner, "last")).sum(0).reshape(given["x"].shape)


def mixture(call: Call) -> Tensor:
    is_apart = call.attr("activation_type") == "swiglu" and call.attr("swiglu_fusion") == APART
    refuse_if(
        is_apart and INPUTS.index("gated") not in call.operands, "Its swiglu has neither fused weights nor an fc3."
    )
    return by_names(partial(_mixture, call), {name: call.operands.get(at) for at, name in enumerate(INPUTS)})
