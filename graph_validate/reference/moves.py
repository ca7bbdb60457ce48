"""The layers that only move values. Every bit must arrive."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import file_slack
from graph_validate.reference.expected import Expected, Standard, plain_tiles


def _tiles(layer: Layer, moved: Array, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    for rows, columns in plain_tiles(layer.output, sample):
        stored = moved[rows, columns]
        value, bound = stored.astype(np.float64), np.zeros(stored.shape)
        for role in standard.rounding:
            bound += file_slack(standard, role, np.nan_to_num(np.abs(value), posinf=0))
        yield Expected(rows, columns, value, bound, stored=None if standard.rounding else stored)


def copy(layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    return _tiles(layer, layer.input.as_matrix(tensors["input"]), standard, sample)


def space_to_depth(layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    """Output channel = (dy * block + dx) * channels + c."""
    block, output = layer.attrs["block-size"], layer.output
    squares = layer.input.as_matrix(tensors["input"]).reshape(
        -1, block, output.length("w"), block * layer.input.length("c")
    )
    return _tiles(layer, squares.swapaxes(1, 2).reshape(output.matrix_shape), standard, sample)
