"""ONNX Runtime's mixture of experts. Where a rounding decides between experts, either passes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.layers.unary.formulas import gelu_tanh
from graph_validate.model.onnx.attention import softmax
from graph_validate.model.recipes import by_names, has_values, sigmoid
from graph_validate.model.steps import Call
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, known
from graph_validate.targets.base import refuse_if

INPUTS = "x", "logits", "first", "first bias", "last", "last bias", "gated", "gated bias"
SCORE_ROUNDINGS = 8  # of two logits, and of their powers
APART, INTERLEAVED = 0, 1  # values of swiglu_fusion
ACTIVATIONS: dict[str, Any] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": gelu_tanh,
    "silu": lambda x: x * sigmoid(x),
}


def _routing_weights(call: Call, logits: Any, routes: "Array | None") -> Any:
    """Return the routing weights as [token, expert], with zero for the experts that a token does not go to."""
    likely, others = softmax(logits), ~np.eye(logits.shape[1], dtype=bool)
    if routes is None:
        routes = np.where(others, likely[:, None, :] > likely[:, :, None], False).sum(-1) < call.attr("k")
    shares = np.where(routes, likely, 0)
    return shares / shares.sum(-1, keepdims=True) if call.attr("normalize_routing_weights") else shares


def _swiglu(call: Call, gates: Any, values: Any) -> Any:
    if (limit := call.attr("swiglu_limit")) is not None:
        gates, values = np.minimum(gates, limit), np.clip(values, -limit, limit)
    return gates * sigmoid(call.attr("activation_alpha") * gates) * (values + call.attr("activation_beta"))


def _expert_outputs(call: Call, given: Mapping[str, Any]) -> Any:
    """Return every expert's output for every token, as [expert, token, channel]."""

    def product(x: Any, name: str) -> Any:
        """Apply the named weights and any bias. Older models store the same bytes under another shape."""
        y = x @ given[name].reshape(len(given[name]), -1, x.shape[-1]).mT
        return y + given[f"{name} bias"][:, None] if f"{name} bias" in given else y

    x, fusion = given["x"].reshape(-1, given["x"].shape[-1]), call.attr("swiglu_fusion")
    first, half = product(x, "first"), given["first"].size // len(given["first"]) // x.shape[-1] // 2
    if call.attr("activation_type") != "swiglu":
        inner = ACTIVATIONS[call.attr("activation_type")](first)
        inner = inner * product(x, "gated") if "gated" in given else inner
    elif fusion == APART:
        inner = _swiglu(call, first, product(x, "gated"))
    elif fusion == INTERLEAVED:
        inner = _swiglu(call, first[..., ::2], first[..., 1::2])
    else:
        inner = _swiglu(call, first[..., :half], first[..., half:])
    return product(inner, "last")


def _mixture(call: Call, routes: "Array | None", given: Mapping[str, Any]) -> Any:
    shares = _routing_weights(call, given["logits"], routes)
    return (shares.T[..., None] * _expert_outputs(call, given)).sum(0).reshape(given["x"].shape)


def _routes(call: Call, tensors: Mapping[str, Tensor]) -> "Array | None":
    """Return which experts each token goes to, or None if we cannot tell. The dumped output settles a tie."""
    x, logits, count = tensors["x"], tensors["logits"], call.attr("k")
    if not (logits.certain and has_values(*tensors.values())) or x.dtype.name not in FLOAT_NAMES:
        return None
    scores, unit = logits.value.astype(np.float64), FLOATS[FLOAT_NAMES[x.dtype.name]].unit_roundoff
    last, slack = np.sort(scores)[:, -count, None], SCORE_ROUNDINGS * unit * (np.abs(scores).max(1, keepdims=True) + 1)
    routes, lacking = scores >= last - slack, known(0, x.dtype).spread_to(*x.shape)
    if not (tied := np.flatnonzero(routes.sum(1) != count)).size:
        return np.asarray(routes)
    if (theirs := call.dumped(0, lacking)) is lacking or not np.isfinite(theirs.value.sum() + scores.sum()):
        return None
    given = {name: each.value.astype(np.float64) for name, each in tensors.items()}
    parts = _expert_outputs(call, given | {"x": given["x"].reshape(len(scores), -1)[tied]})
    for own, token in zip(np.nan_to_num(parts).swapaxes(0, 1), tied, strict=True):
        rivals, y = np.flatnonzero(routes[token]), theirs.value.reshape(len(scores), -1)[token].astype(np.float64)
        fits = np.where(
            scores[token, rivals] > last[token] + slack[token], np.inf, np.linalg.lstsq(own[rivals].T, y, None)[0]
        )
        routes[token, rivals[np.argsort(fits)[:-count]]] = False
    return np.asarray(routes)


def mixture(call: Call) -> Tensor:
    is_apart = call.attr("activation_type") == "swiglu" and call.attr("swiglu_fusion") == APART
    refuse_if(
        is_apart and INPUTS.index("gated") not in call.operands, "Its swiglu has neither fused weights nor an fc3."
    )
    tensors = {name: call[at] for at, name in enumerate(INPUTS) if at in call.operands}
    return by_names(partial(_mixture, call, _routes(call, tensors)), tensors)
