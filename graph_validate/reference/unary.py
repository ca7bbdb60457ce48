"""Functions of one value. docs/limits.md explains the bound."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import (
    RELU6_LIMIT,
    as_float32,
    at_least_opencls,
    file_slack,
    finished,
    real_values,
    ulps_unit,
)
from graph_validate.reference.erf import erf
from graph_validate.reference.expected import Expected, Standard, plain_tiles

COMPARING = "relu", "relu6", "clip", "leaky-relu", "hard-sigmoid"
PERIODIC = "sin", "cos"  # an input that is off by more than 1 may take these anywhere in their range
EXP_HEADROOM = 1.42  # just over the root of 2
EXP_FLUSHED_BELOW = 2 * FLOATS["f32"].tiny  # under this, 2^n times a rest below 1 may be subnormal


class UnaryFunction(NamedTuple):
    value: Callable[[Array, Mapping[str, Any]], Array]
    # What its error is measured against. "absolute" adds 1 to the usual size.
    accuracy: Literal["exact", "relative", "absolute"] = "relative"
    ends: tuple[float, float] | None = None  # of its results


def _sigmoid(x: Array) -> Array:
    y: Array = 1 / (1 + np.exp(-x))
    return y


FUNCTIONS = {
    "relu": UnaryFunction(lambda x, attrs: np.maximum(x, 0), "exact"),
    "relu6": UnaryFunction(lambda x, attrs: x.clip(0, RELU6_LIMIT), "exact"),
    "clip": UnaryFunction(lambda x, attrs: x.clip(as_float32(attrs["min"]), as_float32(attrs["max"])), "exact"),
    "leaky-relu": UnaryFunction(lambda x, attrs: np.where(x < 0, x * as_float32(attrs["alpha"]), x)),
    "hard-sigmoid": UnaryFunction(
        lambda x, attrs: (as_float32(attrs["alpha"]) * x + as_float32(attrs["beta"])).clip(0, 1), "absolute", (0, 1)
    ),
    "sigmoid": UnaryFunction(lambda x, attrs: _sigmoid(x), "absolute", (0, 1)),
    "tanh": UnaryFunction(lambda x, attrs: np.tanh(x), "absolute", (-1, 1)),
    "erf": UnaryFunction(lambda x, attrs: erf(x), "absolute", (-1, 1)),
    "exp": UnaryFunction(lambda x, attrs: np.exp(x), ends=(0, np.inf)),
    "log": UnaryFunction(lambda x, attrs: np.log(x)),
    "sqrt": UnaryFunction(lambda x, attrs: np.sqrt(x), ends=(0, np.inf)),
    "rsqrt": UnaryFunction(lambda x, attrs: 1 / np.sqrt(x)),
    "expm1": UnaryFunction(lambda x, attrs: np.expm1(x)),
    "log1p": UnaryFunction(lambda x, attrs: np.log1p(x)),
    "sin": UnaryFunction(lambda x, attrs: np.sin(x), "absolute", (-1, 1)),
    "cos": UnaryFunction(lambda x, attrs: np.cos(x), "absolute", (-1, 1)),
    "atan": UnaryFunction(lambda x, attrs: np.arctan(x)),
    "abs": UnaryFunction(lambda x, attrs: np.abs(x), "exact"),
    "neg": UnaryFunction(lambda x, attrs: -x, "exact"),
}


def _with_bound(layer: Layer, standard: Standard, function: UnaryFunction, x: Array, tile: Expected) -> Expected:
    y, size, form = tile.value, np.abs(x), FLOATS[standard.arithmetic]
    unit = 0 if function.accuracy == "exact" else ulps_unit(layer, standard)
    floor = 1.0 if function.accuracy == "absolute" else 0.0
    # Processors differ on what a comparison with NaN gives, and at an infinite input the usual formula may give NaN.
    is_open = ~np.isfinite(x) if layer.operator in COMPARING else np.isinf(x)
    bound, undefined = unit * (np.abs(y) + floor + form.tiny), is_open & np.isnan(y)
    shift = unit * size + file_slack(standard, "input", size)
    if unit or standard.rounding:  # a rounded input moves the result by x f'(x), as far as f is straight
        bound += np.fmax(np.fmax(*(np.abs(function.value(x + step, layer.attrs) - y) for step in (shift, -shift))), 0)
    bound = np.where(shift > 1, 2, bound) if layer.operator in PERIODIC else bound
    bound = at_least_opencls(layer, standard, y, bound)
    if not layer.quantised:
        if (subnormal := (size < FLOATS[layer.type].tiny) & (size > 0)).any():
            flushed = np.abs(function.value(np.copysign(0, x), layer.attrs) - y)
            bound += np.where(subnormal, flushed, 0)
            undefined |= subnormal & ~np.isfinite(flushed)
        if layer.operator == "exp":  # the usual formula, 2^n exp(rest), has run out of n at both ends
            undefined |= (y > form.max / EXP_HEADROOM) & (y < form.max)
            bound += np.where(y < EXP_FLUSHED_BELOW, y, 0)
        # Far past the range, no error can bring a result back into it.
        y = np.where(np.abs(y) > 4 * FLOATS[layer.type].max, np.copysign(np.inf, y), y)
    return tile._replace(value=y, bound=bound, undefined=undefined)


def unary(layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    function, matrix = FUNCTIONS[layer.operator], layer.input.as_matrix(tensors["input"])
    for rows, columns in plain_tiles(layer.output, sample):
        x = real_values(layer.input, matrix[rows, columns])
        y = function.value(x, layer.attrs)
        yield finished(layer, standard, _with_bound(layer, standard, function, x, Expected(rows, columns, y, y)))
