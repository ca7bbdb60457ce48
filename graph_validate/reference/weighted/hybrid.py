"""Quantised weights under float input, which runtimes call hybrid. docs/limits.md explains the bound."""

import math
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.reference.bounds import as_float32
from graph_validate.reference.expected import PATCH_ELEMENTS, Rows, Standard

INPUT_STEPS = 127  # from zero to the largest input, in the coarsest 8-bit scheme
ROUNDINGS = 2  # of a weight: its scale, and the product with its code
DYNAMIC_ROUNDINGS = 4  # the input's scale, its reciprocal, and the products with both
SAMPLE_SIGMAS = 2  # the RMS of n even errors strays by 0.45 / sqrt(n); this is over four times that


class Weights(NamedTuple):
    """Some filters, as [output, tap, channel]."""

    values: Array
    sizes: Array  # (abs(code) + abs(offset)) * scale: a kernel may sum the codes and the offset apart
    slack: Array  # for the roundings of a kernel's own dequantisation


def is_hybrid(layer: Layer) -> bool:
    return layer.input.quant is None and layer.inputs["weights"].quant is not None


def blocks_of(spec: TensorSpec) -> Array:
    """[tap, channel]: the block of each weight in a filter."""
    inputs, depth = spec.length("i"), spec.size // spec.length("o")
    blocks = np.arange(depth) // ((spec.quant and spec.quant.block) or depth)
    return blocks.reshape(inputs, -1).T if spec.axes.startswith("oi") else blocks.reshape(-1, inputs)


def by_weight(spec: TensorSpec, values: object, outputs: Rows = slice(None)) -> Array:
    """Scales or offsets, in a shape that broadcasts to these filters."""
    table = np.broadcast_to(spec.by_block(values), (spec.length("o"), spec.blocks))[outputs]
    return table[:, :, None] if spec.blocks == 1 else table[:, blocks_of(spec)]


def dequantised(layer: Layer, standard: Standard, filters: Array, outputs: Rows) -> Weights:
    spec, form = layer.inputs["weights"], FLOATS[standard.arithmetic]
    scales, offsets = by_weight(spec, as_float32(spec.scale), outputs), by_weight(spec, spec.zero, outputs)
    codes = filters[outputs].astype(np.float64)
    values, sizes = (codes - offsets) * scales, (np.abs(codes) + np.abs(offsets)) * scales
    roundings = ROUNDINGS + DYNAMIC_ROUNDINGS * bool(layer.attrs.get("dynamic"))
    # A subnormal scale has fewer bits, and a subnormal weight may be flushed.
    slack = sizes * (roundings * form.unit_roundoff * np.maximum(form.tiny / scales, 1))
    if scales.min() < form.tiny:
        slack += np.where(np.abs(values) < form.tiny, np.abs(values), 0)
    return Weights(values, sizes, slack)


def half_input_step(layer: Layer, x: Array) -> float:
    """How far `dynamic` may move an input. Of only zero and one other value, every scheme keeps both."""
    if not layer.attrs.get("dynamic"):
        return 0
    flat, low, high = x.reshape(-1), math.inf, -math.inf
    for start in range(0, flat.size, PATCH_ELEMENTS):
        piece = flat[start : start + PATCH_ELEMENTS].astype(np.float32)
        if not np.isfinite(piece).all():
            return math.inf
        low, high = piece.min(where=piece != 0, initial=low), piece.max(where=piece != 0, initial=high)
    return float(max(-low, high)) / (2 * INPUT_STEPS) if low < high else 0


def typical_noise(standard: Standard, x: Array, weights: Weights, half_step: float) -> Array:
    """Of each output, beyond the rounding of its sum. `x` has the shape of the weights."""
    x, (w, sizes, slack) = x.reshape(len(x), -1), (part.reshape(len(x), -1) for part in weights)
    terms = np.count_nonzero(x * sizes, axis=1)
    of_offsets = FLOATS[standard.accumulator].unit_roundoff * np.sqrt(terms) * (np.abs(x) * (sizes - np.abs(w))).sum(1)
    of_weights = np.maximum(np.linalg.norm(x * slack, axis=1), np.abs((x * np.sign(w) * slack).sum(axis=1)))
    noise: Array = of_offsets + of_weights
    if half_step:
        w = np.where(x != 0, w, 0)
        norm = np.linalg.norm(w, axis=1)
        # All outputs of a row share the errors of its inputs. Where few of those count, they need not average out.
        distinct = 1 + np.count_nonzero(np.diff(np.sort(x, axis=1), axis=1), axis=1)
        count = np.fmin(norm**4 / (w**4).sum(axis=1), distinct)
        share = np.minimum((1 + SAMPLE_SIGMAS / np.sqrt(count)) / math.sqrt(3), 1)
        # Equal inputs have equal errors, which add up under weights of one sign.
        noise += half_step * share * np.maximum(norm, np.abs(w.sum(axis=1)) * np.sqrt(1 / distinct))
    return noise
