"""Each output's exact value, with the bound that a correct kernel stays within. docs/verdict.md derives the bounds."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Rounding, Tensors, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.reference import weighted
from graph_validate.reference.patches import OUTPUT_ELEMENTS, PADDING, Operands, as_pixels, from_pixels, operands
from graph_validate.reference.space_to_depth import space_to_depth
from graph_validate.reference.weighted import Contraction, Tile, sums
from graph_validate.reference.winograd import WINOGRAD_LIMIT, near_non_finite, winograd_magnitudes

ROUNDING_STEPS = 0.5
DOUBLE_ROUNDING_STEPS = 0.25
FLOAT32_NOISE = 2.0**-21  # a multiplier and a product in float32: a few roundings of 2^-24
FLOAT32_SUM_NOISE = 16 * 2.0**-24  # real f32 sums stay within 13 u S
SHORT_MULTIPLIER = 2.0**-15  # LiteRT's 16-bit kernels keep 15 bits of the multiplier


class Standard(NamedTuple):
    """What an output is held to."""

    accumulator: str = "f32"
    exact: bool = False  # the data makes every partial sum representable
    winograd: bool = False
    pass_name: str = "user"
    # For a file that was computed before the tensors were rounded on their way in: by role, and "output".
    rounding: Mapping[str, Rounding] = {}


class Expected(NamedTuple):
    """A tile of the output as [pixel, channel], in real values or, for a quantised type, in unrounded codes."""

    pixels: "slice | Array"
    outputs: slice
    value: Array
    bound: Array
    clamped: "Array | None" = None
    undefined: "Array | None" = None  # inf or NaN in the data leaves these to the kernel
    may_overflow: "Array | None" = None  # some order of the sum passes the accumulator's range
    unclamped: "Array | None" = None


def expected_tiles(params: ExampleParams, tensors: Tensors, standard: Standard) -> Iterator[Expected]:
    if params.weighted:
        return weighted_tiles(params, operands(params, tensors), standard)
    return _moved_tiles(moved(params, tensors.input), standard)


def rounded_output(params: ExampleParams, tensors: Tensors) -> Array:
    """The output tensor of a kernel that rounds only once."""
    output = np.empty((params.geometry.out_pixels, params.geometry.out_channels), numpy_dtype(params.type))
    with np.errstate(all="ignore"):
        for tile in expected_tiles(params, tensors, Standard()):
            output[tile.pixels, tile.outputs] = np.rint(tile.value) if params.quantised else tile.value
    return from_pixels(params, output)


def moved(params: ExampleParams, tensor: Array) -> Array:
    """The output of a layer that only moves values, as [pixel, channel] in the input's dtype."""
    pixels, geometry = as_pixels(params, tensor), params.geometry
    if params.layer == "space-to-depth":
        pixels = space_to_depth(pixels.reshape(params.batch, params.height, params.width, -1), params.block_size)
    return pixels.reshape(geometry.out_pixels, geometry.out_channels)


def _moved_tiles(output: Array, standard: Standard) -> Iterator[Expected]:
    step = max(OUTPUT_ELEMENTS // output.shape[1], 1)
    for start in range(0, len(output), step):
        for first in range(0, output.shape[1], OUTPUT_ELEMENTS):
            pixels, outputs = slice(start, start + step), slice(first, first + OUTPUT_ELEMENTS)
            value = output[pixels, outputs].astype(np.float64)
            bound = np.zeros(value.shape)
            for rounding in standard.rounding.values():
                bound += _uncertainty(np.nan_to_num(np.abs(value), posinf=0), rounding)
            yield Expected(pixels, outputs, value, bound)


def weighted_tiles(
    params: ExampleParams,
    data: Operands,
    standard: Standard,
    sample: "Array | None" = None,
    padding: int = 0,
    contract: Contraction = sums,
) -> Iterator[Expected]:
    """`padding` and `contract` let the diagnosis compute the layer wrongly on purpose."""
    low, high = weighted.clamp_limits(params)
    bounds = _QuantisedBounds(params, standard) if params.quantised else _FloatBounds(params, data, standard)
    for tile in weighted.tiles(params, data, sample, padding):
        unclamped = bounds.of(tile, contract(tile.patches, tile.weights))
        if low == -np.inf:
            yield unclamped
            continue
        value = unclamped.value.clip(low, high)
        # An exact value that lies past the clamp has used up that much of its bound.
        bound = np.fmax(unclamped.bound - np.abs(unclamped.value - value), 0)
        if high % 1 == 0.5:
            bound[value == high] = np.maximum(bound[value == high], 0.5)
        clamped = (value <= low) | (value >= high)
        yield unclamped._replace(value=value, bound=bound, clamped=clamped, unclamped=unclamped.value)


class _QuantisedBounds:
    def __init__(self, params: ExampleParams, standard: Standard) -> None:
        self._multipliers = weighted.multipliers(params)
        self._offset = params.output_offset or 0
        self._exact, self._extremes = standard.exact, standard.pass_name == "extremes"
        self._relative = FLOAT32_NOISE + (SHORT_MULTIPLIER if params.type == "qsymm16" else 0)

    def of(self, tile: Tile, products: Array) -> Expected:
        quotient = (products.astype(np.int64) + tile.bias) * self._multipliers[tile.outputs]
        if self._exact:
            bound = np.zeros(quotient.shape)
        else:
            bound = ROUNDING_STEPS + DOUBLE_ROUNDING_STEPS + self._relative * np.abs(quotient)
        if self._extremes:
            bound += self._float32_sum_noise(tile, products) * self._multipliers[tile.outputs]
        return Expected(tile.pixels, tile.outputs, quotient + self._offset, bound)

    def _float32_sum_noise(self, tile: Tile, products: Array) -> Array:
        """For a kernel that dequantises and sums in float32, as Arm NN's reference does. It matters only where the
        extremes pass, under the user's scales, builds sums of millions of steps and takes them back with the bias."""
        cancelled = np.abs(products) + np.abs(tile.bias) - np.abs(products + tile.bias)
        total = sums(np.abs(tile.patches), np.abs(tile.weights))
        noise: Array = FLOAT32_SUM_NOISE * total + tile.weights[0].size * 2.0**-25 * cancelled
        return noise


def _uncertainty(magnitude: Array, rounding: Rounding) -> Array:
    return rounding.relative * magnitude + rounding.absolute


class _Traits(NamedTuple):
    finite: bool
    zeros: bool
    subnormals: bool


def _traits(array: Array, tiny: float) -> _Traits:
    finite, zeros, subnormals = True, False, False
    flat = array.reshape(-1)
    for start in range(0, flat.size, 2**20):
        magnitude = np.abs(flat[start : start + 2**20].astype(np.float32, copy=False))
        finite &= bool(magnitude.max() < np.inf)
        if not magnitude.min() >= tiny:
            zeros |= not magnitude.all()
            subnormals |= bool(((magnitude < tiny) & (magnitude > 0)).any())
    return _Traits(finite, zeros, subnormals)


def operand_slack(params: ExampleParams, standard: Standard, role: str, magnitude: Array) -> Array:
    """How far each operand may lie from its value here: a subnormal may be flushed, and a file was rounded."""
    flushed = np.where(magnitude < FLOATS[params.type].tiny, magnitude, 0)
    return flushed + _uncertainty(magnitude, standard.rounding.get(role, Rounding()))


class _FloatBounds:
    def __init__(self, params: ExampleParams, data: Operands, standard: Standard) -> None:
        self._params, self._standard = params, standard
        self._output, self._accumulator = FLOATS[params.type], FLOATS[standard.accumulator]
        self._exact = standard.exact and not standard.winograd
        if self._exact:
            return
        self._input, self._weights = _traits(data.input, self._output.tiny), _traits(data.weights, self._output.tiny)
        self._slack = bool(standard.rounding) or self._input.subnormals or self._weights.subnormals
        self._magnitudes = winograd_magnitudes(params, data) if standard.winograd else None
        self._spread = near_non_finite(params, data) if standard.winograd and not self._input.finite else None
        self._block: Array | None = None
        # A lone product that is rounded to an f16 sum is not rounded again to the output, so truncation shows.
        self._one_rounding = standard.pass_name == "precision" and params.type == "f16" and not standard.winograd

    def of(self, tile: Tile, products: Array) -> Expected:
        value = products + tile.bias
        if self._exact:
            value = value.astype(np.float32).astype(numpy_dtype(self._params.type)).astype(np.float64)
            return Expected(tile.pixels, tile.outputs, value, np.zeros(value.shape))
        if tile.weights is not self._block:
            self._block, self._abs_weights = tile.weights, np.abs(tile.weights)
            self._live_weights = (tile.weights != 0).astype(np.float32)
            self._live_taps = self._live_weights.sum(axis=2, dtype=np.float64).T
        abs_patches, abs_bias = np.abs(tile.patches), np.abs(tile.bias)
        total = sums(abs_patches, self._abs_weights) + abs_bias
        u, terms = self._accumulator.unit_roundoff, self._terms(tile)
        if self._one_rounding:
            bound = np.zeros(value.shape)
        elif self._magnitudes is None:
            bound = (terms + 1) * (u * total + self._accumulator.tiny)
        else:
            bound = WINOGRAD_LIMIT * u * self._magnitudes[tile.outputs] + (terms + 1) * self._accumulator.tiny
        if self._slack:
            bound += self._slack_of(tile, abs_patches)
        if not isinstance(tile.bias, int):
            bound += operand_slack(self._params, self._standard, "bias", abs_bias)
        magnitude = np.abs(value)
        may_overflow = None
        if not total.max() < self._accumulator.max:
            may_overflow = np.isfinite(total) & ((total + magnitude) / 2 + bound > self._accumulator.max)
        bound += self._output_rounding(magnitude, bound)
        if not np.isfinite(bound.max()):
            bound[~np.isfinite(bound)] = 0
        return Expected(tile.pixels, tile.outputs, value, bound, None, self._undefined(tile), may_overflow)

    def _terms(self, tile: Tile) -> Array:
        """The non-zero terms of each sum. Adding zero rounds nothing."""
        if self._input.zeros:
            counts = sums((tile.patches != 0).astype(np.float32), self._live_weights).astype(np.float64)
        else:
            counts = (tile.windows != PADDING) @ self._live_taps
        terms: Array = counts + (tile.bias != 0)
        return terms

    def _slack_of(self, tile: Tile, abs_patches: Array) -> Array:
        of_input = operand_slack(self._params, self._standard, "input", abs_patches)
        of_input[tile.windows == PADDING] = 0
        of_weights = operand_slack(self._params, self._standard, "weights", self._abs_weights)
        slack: Array = sums(of_input, self._abs_weights + of_weights) + sums(abs_patches, of_weights)
        return slack

    def _output_rounding(self, magnitude: Array, bound: Array) -> Array:
        stored = self._standard.rounding.get("output", Rounding())
        allowance: Array = (self._output.unit_roundoff + stored.relative) * (magnitude + bound) + stored.absolute
        # Only a result that may be subnormal can be flushed to zero.
        allowance[magnitude - bound < self._output.tiny] += self._output.tiny
        return allowance

    def _undefined(self, tile: Tile) -> "Array | None":
        undefined = None
        if not self._weights.finite:
            # A kernel may skip the padding, or multiply its zeros by inf. Winograd mixes all taps.
            meets = (tile.windows == PADDING) | self._standard.winograd
            undefined = meets @ (~np.isfinite(tile.weights)).any(axis=2).T
        if not self._input.finite and self._weights.subnormals:  # flushed, the weight turns inf into NaN
            flushed = (self._abs_weights < self._output.tiny) & (tile.weights != 0)
            meets = sums(np.isinf(tile.patches).astype(np.float32), flushed.astype(np.float32)) > 0
            undefined = meets if undefined is None else undefined | meets
        if self._spread is not None:
            near = np.broadcast_to(self._spread[tile.pixels, None], (len(tile.windows), len(tile.weights)))
            undefined = near if undefined is None else undefined | near
        return undefined
