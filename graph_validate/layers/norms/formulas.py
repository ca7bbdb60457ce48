"""The norms as formulas. A mistake may give one another `deviation`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graph_validate.core.tensors import dashed, permutation
from graph_validate.layers.formulas.built_in import LayerFormula, certain, either

Deviation: TypeAlias = Callable[[Any, float], Any]


def _root(variance: Any, epsilon: float) -> Any:
    return np.sqrt(variance + epsilon)


def _scaled(normal: Any, weights: Any, bias: Any) -> Any:
    scaled = normal if weights is None else normal * weights
    return scaled if bias is None else scaled + bias


def _row_mean(axis: int) -> Callable[[Any], Any]:
    return lambda x: x.mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True)


def layer_norm(x: Any, weights: Any, bias: Any, *, axis: int, epsilon: float, deviation: Deviation = _root) -> Any:
    mean = _row_mean(axis)
    centre = mean(x)
    # An error of the mean all but cancels in the variance. Many kernels use the second, one-pass form.
    # No kernel merges that form's two sums, so abs stands between them and their difference.
    variances = mean((x - certain(centre)) ** 2), abs(mean(x**2)) - abs(centre) ** 2
    return _scaled((x - centre) / either(*(deviation(each, epsilon) for each in variances)), weights, bias)


def rms_norm(x: Any, weights: Any, bias: Any, *, axis: int, epsilon: float, deviation: Deviation = _root) -> Any:
    return _scaled(x / deviation(_row_mean(axis)(x**2), epsilon), weights, bias)


def add_rms_norm(x: Any, other: Any, *constants: Any, axis: int, epsilon: float, deviation: Deviation = _root) -> Any:
    total = x + other
    return {"output": rms_norm(total, *constants, axis=axis, epsilon=epsilon, deviation=deviation), "total": total}


def group_norm(x: Any, *constants: Any, layout: str, groups: int, epsilon: float, deviation: Deviation = _root) -> Any:
    planes = x.transpose(permutation(layout, "nchw"))
    rows = layer_norm(planes.reshape(len(x), groups, -1), None, None, axis=-1, epsilon=epsilon, deviation=deviation)
    weights, bias = (None if each is None else each.reshape(-1, 1, 1) for each in constants)
    return _scaled(rows.reshape(planes.shape), weights, bias).transpose(permutation("nchw", layout))


def batch_norm(x: Any, *constants: Any, axis: int, epsilon: float, deviation: Deviation = _root) -> Any:
    shape = (-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    weights, bias, mean, variance = (None if each is None else each.reshape(shape) for each in constants)
    return _scaled((x if mean is None else x - mean) / deviation(variance, epsilon), weights, bias)


FORMULAS: dict[str, LayerFormula] = {
    dashed(each.__name__): each for each in (layer_norm, rms_norm, add_rms_norm, group_norm, batch_norm)
}
