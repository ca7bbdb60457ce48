"""Softmax and log-softmax as formulas."""

from typing import Any

import numpy as np

from graph_validate.layers.formulas.built_in import certain

# Each exp's share of the layer's ulps. An output has its own exp and those of the sum; the rest is for the division.
ULPS_SHARE = 7 / 16


def _shifted(x: Any, axis: int, beta: float) -> Any:
    logits = x if beta == 1 else beta * x
    return logits - certain(logits.max(axis, keepdims=True))


def softmax(x: Any, *, axis: int = -1, beta: float = 1) -> Any:
    powers = np.exp(_shifted(x, axis, beta))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(x: Any, *, axis: int = -1, beta: float = 1) -> Any:
    shifted = _shifted(x, axis, beta)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
