"""The same real values in another type."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import as_float32, finished, finite_or_zero, input_slack, real_values, ulps_unit
from graph_validate.reference.expected import Expected, Standard, plain_tiles


def convert(layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    spec, matrix = layer.input, layer.input.as_matrix(tensors["input"])
    for rows, columns in plain_tiles(layer.output, sample):
        stored = matrix[rows, columns]
        x = real_values(spec, stored)
        bound = finite_or_zero(input_slack(layer, standard, "input", x))
        if spec.quant and not layer.quantised:  # a kernel may scale the code and the offset apart
            scale = max(float(as_float32(spec.scale)), FLOATS[standard.arithmetic].tiny)
            bound += ulps_unit(layer, standard) * (np.abs(stored.astype(np.float64)) + abs(spec.zero)) * scale
        yield finished(layer, standard, Expected(rows, columns, x, bound))
