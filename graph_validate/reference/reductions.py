"""The sum, the mean or the largest value along some axes. The last arguments let the diagnosis go wrong on purpose."""

import math
from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.expected import Expected, Standard, plain_tiles
from graph_validate.reference.spread import Products, Terms
from graph_validate.reference.totals import largest, summed


def reduced_axes(layer: Layer) -> list[int]:
    return sorted(axis % len(layer.input.shape) for axis in layer.attrs["axes"])


def count_of(layer: Layer) -> int:
    return math.prod(layer.input.shape[axis] for axis in reduced_axes(layer))


def _order(layer: Layer) -> list[int]:
    axes = reduced_axes(layer)
    return [*(axis for axis in range(len(layer.input.shape)) if axis not in axes), *axes]


def as_lines(layer: Layer, x: Array) -> Array:
    """Return the input as [output, term]."""
    return x.transpose(_order(layer)).reshape(-1, count_of(layer))


def from_lines(layer: Layer, lines: Array) -> Array:
    order = _order(layer)
    return np.ascontiguousarray(lines.reshape([layer.input.shape[axis] for axis in order]).transpose(np.argsort(order)))


def reduction(
    layer: Layer,
    tensors: Tensors,
    standard: Standard,
    sample: "Array | None",
    start: float = -np.inf,
    divisor: int | None = None,
    kept: "slice | Array" = slice(None),
) -> Iterator[Expected]:
    count = count_of(layer)
    lines = as_lines(layer, tensors["input"]).reshape(*layer.output.matrix_shape, count)
    divisor = divisor or (count if layer.operator == "mean" else None)
    for place in plain_tiles(layer.output, sample, count):
        terms = lines[place][..., kept].swapaxes(1, 2)
        if layer.operator == "reduce-max":
            yield largest(layer, standard, place, terms.astype(np.float32), start)
        else:
            yield summed(layer, standard, place, terms.astype(np.float64) - layer.input.zero, divisor)


def reduction_terms(layer: Layer, tensors: Tensors, standard: Standard) -> Terms:
    lines, mean = as_lines(layer, tensors["input"]), layer.operator == "mean"

    def products(chosen: Array) -> Products:
        x = lines[chosen].astype(np.float64).reshape(len(chosen), -1, layer.input.shape[reduced_axes(layer)[-1]])
        dividing = FLOATS[standard.arithmetic].unit_roundoff * np.abs(x.mean(axis=(1, 2))) * mean
        return Products(x, np.broadcast_to(1 / lines.shape[1] if mean else 1.0, x.shape), np.zeros(len(x)), dividing)

    return Terms(lines.shape[1], products)
