"""Batched matrix products. Some of the matrices at a time are a convolution in groups, and get its bounds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.reference.expected import TILE_ELEMENTS, Expected, Standard, arrays_of, matrix_runs, sampled
from graph_validate.reference.spread import Products, Terms
from graph_validate.reference.weighted.expected import expected
from graph_validate.reference.weighted.hybrid import dequantised, typical_noise
from graph_validate.reference.weighted.operands import WEIGHT_ELEMENTS
from graph_validate.reference.weighted.sums import sums

MOST_COLUMNS = 512  # so that a tile has many rows to share the conversion of its columns


class Operand(NamedTuple):
    matrices: Array  # [matrix, row or column, depth]
    used: Array  # the matrix that each matrix of the output uses


def depth_of(layer: Layer) -> int:
    return layer.input.shape[-2 if layer.attrs["transpose-input"] else -1]


def depth_last(layer: Layer, role: str, tensor: Array) -> Array:
    """Move the summed axis of an operand to the end. This function is its own inverse."""
    return tensor.swapaxes(-1, -2) if layer.attrs[f"transpose-{role}"] == (role == "input") else tensor


def _operand(layer: Layer, tensors: Tensors, role: str) -> Operand:
    tensor = tensors[role]
    matrices = depth_last(layer, role, tensor.reshape(-1, *tensor.shape[-2:]))
    used = np.broadcast_to(np.arange(len(matrices)).reshape(tensor.shape[:-2]), layer.output.shape[:-2])
    return Operand(matrices, used.reshape(-1))


def as_grouped(layer: Layer, rows: int, groups: int, columns: int) -> Layer:
    """Return the weighted layer whose input is [row, group x depth], and whose weights are [group x column, depth]."""

    def like(role: str, axes: str, *shape: int) -> TensorSpec:
        return layer.spec(role)._replace(shape=shape, axes=axes)

    depth = depth_of(layer)
    inputs = {
        "input": like("input", "nc", rows, groups * depth),
        "weights": like("other", "oi", groups * columns, depth),
    }
    attrs = {"dynamic": True} if layer.attrs.get("dynamic") else {}
    return Layer(layer.operator, attrs, inputs, {"output": like("output", "nc", rows, groups * columns)})


def _joined(tiles: list[Expected], groups: int) -> dict[str, Array]:
    """Join tiles of [row, group x column] into arrays of [group x row, column]."""
    joined = {}
    for name in {name for tile in tiles for name in arrays_of(tile)}:
        whole = np.concatenate([arrays_of(tile).get(name, np.zeros(tile.value.shape, bool)) for tile in tiles])
        joined[name] = whole.reshape(len(whole), groups, -1).swapaxes(0, 1).reshape(groups * len(whole), -1)
    return joined


def matmul(
    layer: Layer,
    tensors: Tensors,
    standard: Standard,
    sample: "Array | None",
    contract: Callable[[Array, Array], Array] = sums,
) -> Iterator[Expected]:
    left, right = (_operand(layer, tensors, role) for role in ("input", "other"))
    (height, width), depth = layer.output.shape[-2:], depth_of(layer)
    standard = standard._replace(rounding={k.replace("other", "weights"): v for k, v in standard.rounding.items()})
    if bare := layer.output.type == "int32":
        standard = Standard(exact=True)
        for role in layer.specs:
            layer = layer.with_quant(role, scale=1.0)
    lines = max(WEIGHT_ELEMENTS // depth, 1)  # of either operand, at a time
    step = min(width, MOST_COLUMNS, lines)
    most_rows = min(TILE_ELEMENTS // step, lines, height * (lines // step))
    for matrices, rows, place in matrix_runs(len(left.used), height, most_rows, sample):
        x = left.matrices[left.used[matrices], rows]
        for start in range(0, width, step):
            w = right.matrices[right.used[matrices], start : start + step]
            part = {"input": x.swapaxes(0, 1).reshape(x.shape[1], -1), "weights": w.reshape(-1, depth)}
            grouped = as_grouped(layer, x.shape[1], len(x), w.shape[1])
            tiles = list(expected(grouped, part, standard, None, contract=contract))
            tile = Expected(place, slice(start, start + w.shape[1]), **_joined(tiles, len(x)))
            # Sums past 32 bits wrap around in some kernels, and saturate in others.
            yield sampled(tile._replace(undefined=tile.clamped) if bare else tile, sample)


def matmul_terms(layer: Layer, tensors: Tensors, standard: Standard) -> Terms:
    left, right = (_operand(layer, tensors, role) for role in ("input", "other"))
    is_scaled = layer.inputs["other"].quant is not None

    def products(chosen: Array) -> Products:
        matrix, row, column = np.unravel_index(chosen, (len(left.used), *layer.output.shape[-2:]))
        x, w = left.matrices[left.used[matrix], row], right.matrices[right.used[matrix], column]
        x, w, bias = x[:, None].astype(np.float64), w[:, None].astype(np.float64), np.zeros(len(chosen))
        if not is_scaled:
            return Products(x, w, bias)
        weights = dequantised(as_grouped(layer, 1, 1, len(w)), standard, w, slice(None))
        return Products(x, weights.values, bias, typical_noise(standard, x, weights, None))

    return Terms(depth_of(layer), products, None if is_scaled else "other")
