"""Quantised weights under float input, which runtimes call hybrid. docs/limits.md explains the bound."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import CODE_RANGES, FLOATS, Array
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.reference.bounds import as_float32
from graph_validate.reference.expected import Rows, Standard
from graph_validate.reference.weighted.blocks import block_offsets, block_values
from graph_validate.reference.weighted.narrowing import F16, Narrowing

ROUNDINGS = 2  # of a weight: its scale, and the product with its code
BLOCK_ROUNDINGS = 3  # a sub-block's scale, the product with its code, and the sum with its minimum
LARGEST_BLOCK_CODE = 128
SUMMED_INPUTS = 32  # ggml keeps the sum of so many inputs in f16, to multiply it by an offset
DYNAMIC_ROUNDINGS = 4  # the input's scale, its reciprocal, and the products with both
SAMPLE_SIGMAS = 2  # the RMS of n even errors strays by 0.45 / sqrt(n); this is over four times that


class Weights(NamedTuple):
    """Some filters, as [output, tap, channel]."""

    values: Array
    sizes: Array  # (abs(code) + abs(offset)) * scale: a kernel may sum the codes and the offset apart
    slack: Array  # for the roundings of a kernel's own dequantisation
    offsets: "Array | None" = None  # of a block format: what a code of zero stands for

    @property
    def reach(self) -> Array:
        """What the error of a quantised input is multiplied by. The offsets may meet the input as it was."""
        sizes: Array = np.abs(self.values)
        return sizes if self.offsets is None else np.maximum(sizes, np.abs(self.values - self.offsets))


def blocks_of(spec: TensorSpec) -> Array:
    """Return the block of each weight in a filter, as [tap, channel]."""
    inputs, depth = spec.length("i"), spec.size // spec.length("o")
    blocks = np.arange(depth) // ((spec.quant and spec.quant.block) or depth)
    return blocks.reshape(inputs, -1).T if spec.axes.startswith("oi") else blocks.reshape(-1, inputs)


def by_weight(spec: TensorSpec, values: object, outputs: Rows = slice(None)) -> Array:
    """Return scales or offsets in a shape that broadcasts to these filters."""
    table = np.broadcast_to(spec.by_block(values), (spec.length("o"), spec.blocks))[outputs]
    return table[:, :, None] if spec.blocks == 1 else table.take(blocks_of(spec), axis=1)


def _of_blocks(name: str, standard: Standard, rows: Array, roundings: int) -> Weights:
    """Dequantise rows of a block format. A mistake may give real values in place of the bytes."""
    form, are_bytes = FLOATS[standard.arithmetic], rows.dtype == np.uint8
    values, offsets = (block_values(name, rows), block_offsets(name, rows)) if are_bytes else (rows, None)
    sizes = np.abs(values) if offsets is None else np.abs(values - offsets) + np.abs(offsets)
    slack = sizes * np.float32(roundings * form.unit_roundoff)
    if standard.arithmetic == "f16":  # a subnormal weight may be flushed, and a sub-block's scale may be subnormal
        slack += np.where(np.abs(values) < form.tiny, np.abs(values), 0)
        slack += np.minimum(sizes, np.float32(LARGEST_BLOCK_CODE * form.tiny * form.unit_roundoff))
    return Weights(values.astype(np.float64), sizes.astype(np.float64), slack, offsets)


def dequantised(layer: Layer, standard: Standard, filters: Array, outputs: Rows) -> Weights:
    spec, form = layer.inputs["weights"], FLOATS[standard.arithmetic]
    of_input = DYNAMIC_ROUNDINGS if layer.attrs.get("dynamic") else 0
    if spec.type in BLOCK_FORMATS:
        return _of_blocks(spec.type, standard, filters[outputs], BLOCK_ROUNDINGS + of_input)
    scales, offsets = as_float32(by_weight(spec, spec.scale, outputs)), by_weight(spec, spec.zero, outputs)
    codes = filters[outputs].astype(np.float64)
    shift = -CODE_RANGES["int4"][0] if spec.type == "int4" else 0  # most kernels store such codes from 0 to 15
    values, sizes = (codes - offsets) * scales, (np.abs(codes + shift) + np.abs(offsets + np.int16(shift))) * scales
    # A subnormal scale has fewer bits, and a subnormal weight may be flushed.
    slack = sizes * ((ROUNDINGS + of_input) * form.unit_roundoff * np.maximum(form.tiny / scales, 1))
    if scales.min() * (1 if spec.type in CODE_RANGES else FLOATS[spec.type].tiny / 8) < form.tiny:
        slack += np.where(np.abs(values) < form.tiny, np.abs(values), 0)
    return Weights(values, sizes, slack)


def narrowing_terms(narrowing: Narrowing, sizes: Array, weights: Weights) -> Iterator[tuple[Array, Array]]:
    """Yield the errors that `dynamic` allows inputs of these sizes, each with what it is multiplied by."""
    if narrowing.half_step:
        yield narrowing.by_codes(sizes), weights.reach
    yield narrowing.by_scales(sizes), weights.reach
    if weights.offsets is not None:
        sums = narrowing._replace(of_scale=F16.unit_roundoff)
        yield sums.by_scales(sizes), np.abs(weights.offsets)


def typical_noise(standard: Standard, x: Array, weights: Weights, narrowing: Narrowing | None) -> Array:
    """Return each output's typical error, beyond the rounding of its sum. `x` has the shape of the weights."""
    x, w, sizes, slack = (part.reshape(len(x), -1) for part in (x, *weights[:3]))
    terms = np.count_nonzero(x * sizes, axis=1)
    of_offsets = FLOATS[standard.accumulator].unit_roundoff * np.sqrt(terms) * (np.abs(x) * (sizes - np.abs(w))).sum(1)
    noise: Array = of_offsets + _adding_up(x * slack, np.sign(w))
    if not narrowing:
        return noise
    noise += _adding_up(narrowing.by_scales(np.abs(x)) * np.copysign(weights.reach.reshape(x.shape), w), np.sign(x))
    if weights.offsets is not None:
        of_sums = (x * weights.offsets.reshape(x.shape)).reshape(len(x), -1, SUMMED_INPUTS).sum(axis=2)
        noise += F16.unit_roundoff * np.linalg.norm(of_sums, axis=1)
    if narrowing.half_step:
        errors = np.where(x != 0, np.maximum(narrowing.half_step, narrowing.of_value * np.abs(x)), 0)
        w, reach = errors * w, errors * weights.reach.reshape(x.shape)
        norm = np.linalg.norm(reach, axis=1)
        # All outputs of a row share the errors of its inputs. Where few of those count, they need not average out.
        distinct = 1 + np.count_nonzero(np.diff(np.sort(x, axis=1), axis=1), axis=1)
        count = np.fmin(norm**4 / (reach**4).sum(axis=1), distinct)
        share = np.minimum((1 + SAMPLE_SIGMAS / np.sqrt(count)) / math.sqrt(3), 1)
        # Equal inputs have equal errors, which add up under weights of one sign.
        of_codes = share * np.maximum(norm, np.abs(w.sum(axis=1)) * np.sqrt(1 / distinct))
        noise = np.hypot(noise, of_codes)  # the rounding to codes is independent of all the others
    return noise


def _adding_up(errors: Array, signs: Array) -> Array:
    """Independent errors add in squares, and those that follow their terms' signs add up as the terms do."""
    total: Array = np.maximum(np.linalg.norm(errors, axis=1), np.abs((errors * signs).sum(axis=1)))
    return total
