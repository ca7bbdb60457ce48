"""Each function of one value as a formula. For the gated ones, which are made of several, it is also the reference."""

import math
from typing import Any

import numpy as np

from graph_validate.layers.formulas.built_in import LayerFormula, primitive, reference_of
from graph_validate.reference.bounds import RELU6_LIMIT
from graph_validate.reference.expected import Reference
from graph_validate.reference.unary import FUNCTIONS, PERIODIC, unary

sigmoid, erf = primitive("sigmoid"), primitive("erf")
hard_sigmoid = primitive("hard-sigmoid", alpha=0.5, beta=0.5)  # libraries bound only its absolute error


def hard_swish(x: Any) -> Any:
    relu6 = RELU6_LIMIT * hard_sigmoid(x / 3)  # this is relu6(x + 3)
    return x * relu6 / RELU6_LIMIT


def swish(x: Any, *, alpha: float = 1) -> Any:
    return x * sigmoid(alpha * x)


def gelu(x: Any) -> Any:
    return x * (1 + erf(x / math.sqrt(2))) / 2


def gelu_tanh(x: Any) -> Any:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


FORMULAS: dict[str, LayerFormula] = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, RELU6_LIMIT),
    "clip": lambda x, *, min, max: np.clip(x, min, max),
    "leaky-relu": lambda x, *, alpha: np.maximum(x, 0) + alpha * np.minimum(x, 0),
    "hard-sigmoid": lambda x, *, alpha, beta: primitive("hard-sigmoid", alpha=alpha, beta=beta)(x),
    "hard-swish": hard_swish,
    "swish": swish,
    "gelu": gelu,
    "gelu-tanh": gelu_tanh,
    **{name: primitive(name) for name in ("sigmoid", "tanh", "erf", "exp", "log", "sqrt", "rsqrt", "abs", "neg")},
    **{name: primitive(name) for name in PERIODIC},
}
REFERENCES: dict[str, Reference] = {
    name: unary if name in FUNCTIONS else reference_of(formula) for name, formula in FORMULAS.items()
}
