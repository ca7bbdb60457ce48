"""Kernels for any layer, which no fault of a library may excuse."""

import numpy as np

from graph_validate.case.load import load_case
from graph_validate.layers.table import find_operator
from graph_validate.reference.expected import rounded_output


def _layer(case):
    # A kernel is told more than the keys that its layer takes, such as the type of each operand.
    taken = find_operator(case["layer"]).all_keys
    return load_case(case["layer"], {key: value for key, value in case.items() if key in taken}).params.layer


def zeros(case, tensors):
    return tuple(np.zeros(output.shape, output.dtype) for output in _layer(case).outputs.values())


def shuffled(case, tensors):
    """The right values in the wrong places, which are harder to tell from a fault than noise is."""
    right = rounded_output(find_operator(case["layer"]).expected, _layer(case), tensors)
    return np.random.default_rng(0).permutation(right.ravel()).reshape(right.shape)
