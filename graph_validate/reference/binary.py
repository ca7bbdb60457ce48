"""Functions of two values, broadcast as in numpy. docs/limits.md explains the bound."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.reference.bounds import (
    FLOAT32_NOISE,
    at_least_opencls,
    finished,
    finite_or_zero,
    input_slack,
    real_values,
    ulps_unit,
)
from graph_validate.reference.expected import Expected, Rows, Standard, plain_tiles, row_indices


class BinaryFunction(NamedTuple):
    value: Callable[[Array, Array], Array]
    # Given both operands and the result: how fast it changes with each operand, without the sign.
    slopes: Callable[[Array, Array, Array], tuple["Array | int", "Array | int"]] = lambda a, b, y: (1, 1)
    rounded_once: bool = True
    selects: bool = False  # by a comparison, on which processors differ where NaN takes part


def _pow_slopes(a: Array, b: Array, y: Array) -> tuple[Array, Array]:
    return np.where(a == 0, 0, np.abs(b * y / a)), np.where(a == 0, 0, np.abs(y * np.log(np.abs(a))))


FUNCTIONS = {
    "add": BinaryFunction(np.add),
    "sub": BinaryFunction(np.subtract),
    "mul": BinaryFunction(np.multiply, lambda a, b, y: (np.abs(b), np.abs(a))),
    "div": BinaryFunction(np.divide, lambda a, b, y: (1 / np.abs(b), np.abs(y / b)), rounded_once=False),
    "pow": BinaryFunction(np.power, _pow_slopes, rounded_once=False),
    "minimum": BinaryFunction(np.minimum, selects=True),
    "maximum": BinaryFunction(np.maximum, selects=True),
    "squared-difference": BinaryFunction(
        lambda a, b: (a - b) ** 2, lambda a, b, y: (2 * np.abs(a - b),) * 2, rounded_once=False
    ),
    "prelu": BinaryFunction(
        lambda a, b: np.where(a < 0, a * b, a),
        lambda a, b, y: (np.where(a < 0, np.abs(b), 1), -np.minimum(a, 0)),
        selects=True,
    ),
}


def _tile_of(tensor: Array, output: TensorSpec, rows: Rows, columns: slice) -> Array:
    if tensor.shape == output.shape:
        return output.as_matrix(tensor)[rows, columns]
    index = np.unravel_index(row_indices(rows), (1, *output.row_shape))
    return np.broadcast_to(tensor, (1, *output.shape))[..., columns][index]


def _undefined(layer: Layer, function: BinaryFunction, a: Array, b: Array, y: Array) -> "Array | None":
    if layer.quantised:
        return np.asarray(~np.isfinite(y))
    if function.selects:  # prelu may be computed as max(a, 0) + b min(a, 0)
        return np.asarray(np.isnan(a) | np.isnan(b) | (np.isinf(b) & (layer.operator == "prelu")))
    if not function.rounded_once:  # at zero these have no slope that would bound what flushing an operand does
        tiny = FLOATS[layer.type].tiny
        steep = b if layer.operator == "div" else a
        is_flushed = (np.abs(steep) < tiny) & (steep != 0) & (layer.operator != "squared-difference")
        return np.asarray(is_flushed | (np.isnan(a + b) & (y == 1)))  # 1 to the power of NaN, and NaN to that of 0
    return None


def binary(
    layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None", function: BinaryFunction | None = None
) -> Iterator[Expected]:
    """`function` lets the diagnosis compute another."""
    function, form = function or FUNCTIONS[layer.operator], FLOATS[standard.arithmetic]
    unit = ulps_unit(layer, standard) if not function.rounded_once else FLOAT32_NOISE if layer.quantised else 0
    for rows, columns in plain_tiles(layer.output, sample):
        a, b = (
            real_values(spec, _tile_of(tensors[role], layer.output, rows, columns))
            for role, spec in layer.inputs.items()
        )
        y = function.value(a, b)
        bound = np.zeros(y.shape) if function.rounded_once else unit * np.abs(y)
        for role, operand, slope in zip(layer.inputs, (a, b), function.slopes(a, b, y), strict=True):
            if (moved := input_slack(layer, standard, role, operand) + unit * np.abs(operand)).any():
                bound += finite_or_zero(slope * moved)
        if layer.operator == "div":  # a kernel may multiply by a reciprocal that is flushed
            bound += np.where(np.abs(b) * form.tiny > 1, np.abs(y), 0)
        bound = at_least_opencls(layer, standard, y, bound)
        yield finished(
            layer, standard, Expected(rows, columns, y, bound, undefined=_undefined(layer, function, a, b, y))
        )
