"""The sum of two tensors, broadcast as in numpy."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.reference.bounds import (
    CODE_STEPS,
    FLOAT32_NOISE,
    as_float32,
    clamped_then_rounded,
    operand_slack,
    with_output_rounding,
)
from graph_validate.reference.expected import Expected, Rows, Standard, plain_tiles, row_indices


def _tile_of(tensor: Array, output: TensorSpec, rows: Rows, columns: slice) -> Array:
    if tensor.shape == output.shape:
        return output.as_matrix(tensor)[rows, columns].astype(np.float64)
    index = np.unravel_index(row_indices(rows), (1, *output.row_shape))
    return np.broadcast_to(tensor, (1, *output.shape))[..., columns][index].astype(np.float64)


def add(layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    output = layer.output
    for rows, columns in plain_tiles(output, sample):
        terms = {role: _tile_of(tensors[role], output, rows, columns) for role in layer.inputs}
        if layer.quantised:
            a, b = (
                (terms[role] - spec.zero) * (as_float32(spec.scale) / as_float32(output.scale))
                for role, spec in layer.inputs.items()
            )
            value, bound = a + b + output.zero, CODE_STEPS + FLOAT32_NOISE * (np.abs(a) + np.abs(b))
        else:
            value = terms["input"] + terms["other"]
            a, b = (operand_slack(layer, standard, role, np.abs(term)) for role, term in terms.items())
            bound = with_output_rounding(layer, standard, np.abs(value), a + b)
        yield clamped_then_rounded(Expected(rows, columns, value, bound), layer)
