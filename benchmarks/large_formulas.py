"""For memory.py: formulas whose steps cannot simply be cut along the rows of their output."""

from typing import Any

import numpy as np

from graph_validate import formula, ops


@formula(x="m n")
def centred(x: Any) -> Any:
    return x - np.tanh(x).mean()


@formula(x="b s n", gamma="n")
def flattened(x: Any, gamma: Any) -> Any:
    rows = np.tanh(x).reshape(-1, len(gamma))
    return rows / np.sqrt((rows**2).mean(-1, keepdims=True) + 1e-5) * gamma


@formula(x="1 c size size", first="c c 3 3", second="c c 1 1")
def two_convs(x: Any, first: Any, second: Any) -> Any:
    return x + ops.conv(np.maximum(ops.conv(x, first, layout="nchw", padding_mode="same"), 0), second, layout="nchw")
