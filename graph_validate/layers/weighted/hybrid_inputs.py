"""The inputs that meet quantised weights, whatever form those have."""

import math

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer
from graph_validate.layers.weighted.draws import biases, live_share
from graph_validate.layers.weighted.float_passes import common_range, rms_of
from graph_validate.reference.weighted.operands import geometry_of
from graph_validate.verify.draw import Draw
from graph_validate.verify.turns import live_terms, turns_for

SCALE_SPREAD = 0.4, 1.6  # so that a neighbour's scale gives another result
LIVE_INPUTS = {"f32": 256, "f16": 12, "bf16": 12}  # in a sum of so few, rounding hides no term
LEAST_TURNS, MOST_SPARSE_RUNS = 3, 8
# A run's only non-zero input is one of these. Divided by 127, each is a power of two, which an f16 scale holds exactly.
LIVE_VALUES = 127 / 64, -127 / 128
FAR_APART = -7, 3  # powers of two: of scales, and of the sizes of rows
INPUT_BLOCKS = 32, 256  # the values that share a scale in ggml's 8-bit inputs


def live_inputs(layer: Layer) -> float:
    """Return the mean number of inputs in one sum, not counting the padding."""
    return geometry_of(layer).depth * live_share(layer)


def narrowest_type(layer: Layer) -> str:
    return next((name for name in ("bf16", "f16") if name in (layer.type, layer.output.type)), "f32")


def sparse_turns(layer: Layer) -> int:
    return max(turns_for(geometry_of(layer).depth, LIVE_INPUTS[narrowest_type(layer)]), LEAST_TURNS)


def two_valued(draw: Draw, live: Array) -> Array:
    """Return an input of zero and one other value, which every 8-bit scheme holds. `live` is the input's matrix."""
    spec = draw.layer.input
    return spec.from_matrix(np.where(live, np.float32(LIVE_VALUES[draw.repeat % 2]), 0)).astype(spec.dtype)


def few_inputs(draw: Draw, turns: int) -> Array:
    """Draw an input in which few values are not zero. Each position gets its turn."""
    return two_valued(draw, live_terms(draw, draw.layer.input.matrix_shape, turns, MOST_SPARSE_RUNS))


def lone_inputs(draw: Draw) -> Array:
    """Draw one non-zero input in each pixel, with all its mantissa bits.

    A loop's head and tail are often other code than its body, so each gets one pixel in four.
    """
    spec = draw.layer.input
    (rows, length), x = spec.matrix_shape, np.zeros(spec.matrix_shape, spec.dtype)
    anywhere = draw.rng.integers(length, size=rows)
    places = np.choose((np.arange(rows) + draw.repeat * rows) % 4, [length - 1, 0, anywhere, anywhere])
    x[np.arange(rows), places] = draw.full_mantissas((rows,), lowest_exponent=-1, exponent_bits=1)
    return spec.from_matrix(x)


def unlike_inputs(draw: Draw) -> Array:
    """Draw rows of very different sizes, and blocks of different sizes in each, so that no scale suits another."""
    x = draw.floats("input")
    rows = x.reshape(len(x), -1).astype(np.float32) * np.exp2(draw.rng.uniform(*FAR_APART, (len(x), 1)), dtype="f4")
    for block in INPUT_BLOCKS:
        sizes = draw.rng.uniform(SCALE_SPREAD[0], 1, (len(x), -(-rows.shape[1] // block))).astype(np.float32)
        rows *= sizes.repeat(block, axis=1)[:, : rows.shape[1]]
    return rows.reshape(x.shape).astype(x.dtype)


def growth(x: Array, live: float) -> float:
    """Return the usual size of a sum for weights of size 1, when `live` inputs of each sum are not zero."""
    return math.sqrt(max(live, 1)) * rms_of(x[x != 0] if x.any() else x)


def bias_for(draw: Draw, size: float) -> Array:
    own = draw.case.files.get("bias")
    return (biases(draw, min(size, common_range(draw.layer).max / 4)) if own is None else own).astype(
        draw.layer.input.dtype
    )
