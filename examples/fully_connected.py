"""A Python target: graph-validate fc --target examples/fully_connected.py:dense"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def dense(case: Mapping[str, Any], tensors: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    if (case["layer"], case["type"]) != ("fully-connected", "f32"):
        raise NotImplementedError("dense is an f32 fully connected layer")
    sums: NDArray[Any] = tensors["input"] @ tensors["weights"].T + tensors.get("bias", 0)
    low, high = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}[case["activation"]]
    return sums.clip(low, high)
