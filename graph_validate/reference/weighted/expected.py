"""The bounds on a sum of products. docs/verdict.md derives them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, FP8_TYPES, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import (
    CODE_STEPS,
    FLOAT32_NOISE,
    as_float32,
    clamp_limits,
    clamped,
    finite_or_zero,
    operand_slack,
    with_output_rounding,
)
from graph_validate.reference.expected import Expected, Standard
from graph_validate.reference.weighted.hybrid import narrowing_terms
from graph_validate.reference.weighted.narrowing import narrowing
from graph_validate.reference.weighted.operands import Operands, operands
from graph_validate.reference.weighted.sums import Tile, multipliers, sums, tiles
from graph_validate.reference.weighted.winograd import WINOGRAD_LIMIT, is_winograd, near_non_finite, winograd_magnitudes
from graph_validate.reference.window import PADDING

F32_UNIT = FLOATS["f32"].unit_roundoff
FLOAT32_SUM_NOISE = 16 * F32_UNIT  # real f32 sums stay within 13 u S
SHORT_MULTIPLIER = 2.0**-15  # LiteRT's 16-bit kernels keep 15 bits of the multiplier
DEEPEST_FLOAT32_SUM = 2**12  # terms of a sum of magnitudes. Rounding it up widens a bound by 0.05% at most
SCAN_ELEMENTS = 2**20  # at a time, so that a scan of a tensor needs no copy of it


def expected(
    layer: Layer,
    tensors: Tensors,
    standard: Standard,
    sample: "Array | None",
    padding: int = 0,
    contract: Callable[[Array, Array], Array] = sums,
    taps: Callable[[Array], Array] | None = None,
) -> Iterator[Expected]:
    """The options let the diagnosis go wrong on purpose. `taps` picks among the taps that are not on the padding."""
    if layer.output.type in FP8_TYPES:
        real = layer.with_spec("output", type="f32", quant=None)
        unscaled = standard._replace(
            rounding={role: each for role, each in standard.rounding.items() if role != "output"}
        )
        yield from (
            _in_fp8(layer, standard, tile)
            for tile in expected(real, tensors, unscaled, sample, padding, contract, taps)
        )
        return
    data, limits = operands(layer, tensors), clamp_limits(layer)
    bounds = _QuantisedBounds(layer, standard) if layer.quantised else _FloatBounds(layer, data, standard)
    for tile in tiles(layer, data, standard, sample, padding, bounds.is_exact):
        patches = tile.patches * taps(tile.windows != PADDING)[:, :, None] if taps else tile.patches
        yield clamped(bounds.of(tile, contract(patches, tile.weights)), limits)


def _in_fp8(layer: Layer, standard: Standard, tile: Expected) -> Expected:
    """Scale and round a tile for an fp8 output. Past the type's range a kernel may saturate or give NaN."""
    scale, largest = as_float32(layer.output.scale), FLOATS[layer.output.type].max
    value, bound = tile.value / scale, tile.bound / scale
    is_exact = standard.exact and np.frexp(scale)[0] == 1 / 2 and not bound.any()
    bound = bound + FLOAT32_NOISE * finite_or_zero(np.abs(value))
    beyond, value = np.abs(value) + bound > largest, value.clip(-largest, largest)
    bound = with_output_rounding(layer, standard, np.abs(value), bound)
    if is_exact:
        is_normal = np.abs(value) >= FLOATS[layer.output.type].tiny
        value, bound = np.where(is_normal, value.astype(layer.output.dtype), value), np.where(is_normal, 0, bound)
    unclamped = None if tile.unclamped is None else tile.unclamped / scale
    on_a_clamp = beyond if tile.clamped is None else beyond | tile.clamped
    return tile._replace(value=value, bound=bound, may_overflow=beyond, clamped=on_a_clamp, unclamped=unclamped)


class _QuantisedBounds:
    def __init__(self, layer: Layer, standard: Standard) -> None:
        self._multipliers = multipliers(layer)
        self._offset = layer.output.zero
        self.is_exact, self._extremes = standard.exact, standard.pass_name == "extremes"
        self._relative = FLOAT32_NOISE + (SHORT_MULTIPLIER if layer.type == "qsymm16" else 0)

    def of(self, tile: Tile, products: Array) -> Expected:
        quotient = (products.astype(np.int64) + tile.bias) * self._multipliers[tile.outputs]
        bound = np.zeros(quotient.shape) if self.is_exact else CODE_STEPS + self._relative * np.abs(quotient)
        if self._extremes:
            bound += self._float32_sum_noise(tile, products) * self._multipliers[tile.outputs]
        return Expected(tile.pixels, tile.outputs, quotient + self._offset, bound)

    def _float32_sum_noise(self, tile: Tile, products: Array) -> Array:
        """Return the error of a kernel that dequantises and sums in float32, as Arm NN's reference does.

        It matters only where the extremes pass, under the user's scales, builds sums of millions of steps and takes
        them back with the bias.
        """
        cancelled = np.abs(products) + np.abs(tile.bias) - np.abs(products + tile.bias)
        total = sums(np.abs(tile.patches), np.abs(tile.weights))
        noise: Array = FLOAT32_SUM_NOISE * total + tile.weights[0].size * F32_UNIT / 2 * cancelled
        return noise


class _Traits(NamedTuple):
    finite: bool
    zeros: bool
    subnormals: bool
    largest: float = np.inf  # the largest finite magnitude, or inf if that is not known


def _traits(array: Array, tiny: float) -> _Traits:
    finite, zeros, subnormals, largest = True, False, False, 0.0
    flat = array.reshape(-1)
    for start in range(0, flat.size, SCAN_ELEMENTS):
        magnitude = np.abs(flat[start : start + SCAN_ELEMENTS].astype(np.float32, copy=False))
        finite &= (top := float(magnitude.max())) < np.inf
        largest = max(largest, top if top < np.inf else float(finite_or_zero(magnitude).max()))
        if not magnitude.min() >= tiny:
            zeros |= not magnitude.all()
            subnormals |= bool(((magnitude < tiny) & (magnitude > 0)).any())
    return _Traits(finite, zeros, subnormals, largest)


class _FloatBounds:
    def __init__(self, layer: Layer, data: Operands, standard: Standard) -> None:
        self._layer, self._standard, self._winograd = layer, standard, is_winograd(layer)
        self._output, self._accumulator = FLOATS[layer.output.type], FLOATS[standard.accumulator]
        self._narrowing = narrowing(layer, data.input)
        self.is_exact = standard.exact and not self._winograd and not self._narrowing
        if self.is_exact:
            return
        self._input, weights = _traits(data.input, FLOATS[layer.type].tiny), layer.inputs["weights"]
        self._least_weight = 0 if layer.is_hybrid else FLOATS[weights.type].tiny  # hybrid weights have their own slack
        self._weights = (
            _traits(data.weights, self._least_weight) if weights.type in FLOATS else _Traits(True, True, False)
        )
        self._slack = bool(standard.rounding) or self._input.subnormals or self._weights.subnormals
        self._slack |= bool(layer.attrs.get("dynamic")) and not layer.is_hybrid
        self._magnitudes = winograd_magnitudes(data) if self._winograd else None
        self._spread = near_non_finite(data) if self._winograd and not self._input.finite else None
        self._block: Array | None = None
        # The sum of the products' sizes only scales a bound, so float32 will do if it is rounded up and stays in range.
        depth = data.geometry.depth
        in_range = self._input.largest * self._weights.largest * depth < FLOATS["f32"].max / 2
        in_float32 = in_range and depth <= DEEPEST_FLOAT32_SUM and not (self._slack or layer.is_hybrid)
        self._size_dtype: type = np.float32 if in_float32 else np.float64
        self._rounding_up = 1 + (depth + 1) * F32_UNIT if in_float32 else 1
        # A lone product that is rounded to an f16 sum is not rounded again to the output, so truncation shows.
        self._one_rounding = standard.pass_name == "precision" and not self._winograd
        self._one_rounding &= all(spec.type == "f16" for spec in layer.specs.values())

    def of(self, tile: Tile, products: Array) -> Expected:
        value = products.astype(np.float64, copy=False) + tile.bias
        if self.is_exact:
            value, bound = self._stored(value), np.zeros(value.shape)
            if self._standard.grade:  # the sum may be rounded to the type before the bias is added
                bound = finite_or_zero(np.abs(self._stored(self._stored(products) + tile.bias) - value))
            return Expected(tile.pixels, tile.outputs, value, bound)
        if tile.weights is not self._block:
            self._block = tile.weights
            self._abs_weights = tile.hybrid.sizes if tile.hybrid else np.abs(tile.weights, dtype=self._size_dtype)
            self._live_weights = (self._abs_weights != 0).astype(np.float32)
            self._live_taps = self._live_weights.sum(axis=2, dtype=np.float64).T
        abs_patches, abs_bias = np.abs(tile.patches, dtype=self._size_dtype), np.abs(tile.bias)
        total = np.multiply(sums(abs_patches, self._abs_weights), self._rounding_up, dtype=np.float64) + abs_bias
        u, terms = self._accumulator.unit_roundoff, self._terms(tile)
        if self._one_rounding:
            bound = np.zeros(value.shape)
        elif self._magnitudes is None:
            bound = (terms + 1) * (u * total + self._accumulator.tiny)
        else:
            bound = WINOGRAD_LIMIT * u * self._magnitudes[tile.outputs] + (terms + 1) * self._accumulator.tiny
        if self._slack:
            bound += self._slack_of(tile, abs_patches)
        if tile.hybrid:
            bound += sums(abs_patches, tile.hybrid.slack)
        if tile.hybrid and self._narrowing:
            bound += sum(sums(*each) for each in narrowing_terms(self._narrowing, abs_patches, tile.hybrid))
        if not isinstance(tile.bias, int):
            bound += operand_slack(self._layer, self._standard, "bias", abs_bias)
            if self._standard.grade == "mixed":  # the sum may be rounded to the type before the bias is added
                bound += self._output.unit_roundoff * np.abs(products) * (abs_bias > 0)
        magnitude = np.abs(value)
        may_overflow = None
        if not total.max() < self._accumulator.max:
            may_overflow = np.isfinite(total) & ((total + magnitude) / 2 + bound > self._accumulator.max)
        bound = with_output_rounding(self._layer, self._standard, magnitude, bound)
        return Expected(tile.pixels, tile.outputs, value, bound, None, self._undefined(tile), may_overflow, terms=terms)

    def _stored(self, values: Array) -> Array:
        return values.astype(np.float32, copy=False).astype(self._layer.output.dtype, copy=False).astype(np.float64)

    def _terms(self, tile: Tile) -> Array:
        """Count the non-zero terms of each sum. Adding zero rounds nothing."""
        if self._input.zeros:
            counts = sums((tile.patches != 0).astype(np.float32), self._live_weights).astype(np.float64)
        else:
            counts = (tile.windows != PADDING).astype(np.float64) @ self._live_taps
        terms: Array = counts + (tile.bias != 0)
        return terms

    def _slack_of(self, tile: Tile, abs_patches: Array) -> Array:
        of_input = operand_slack(self._layer, self._standard, "input", abs_patches)
        of_input[tile.windows == PADDING] = 0
        of_weights = operand_slack(self._layer, self._standard, "weights", self._abs_weights)
        slack: Array = sums(of_input, self._abs_weights + of_weights) + sums(abs_patches, of_weights)
        return slack

    def _undefined(self, tile: Tile) -> "Array | None":
        undefined = None
        if self._narrowing and self._narrowing.half_step == np.inf:  # one inf or NaN spoils the whole input's scale
            return np.ones((len(tile.windows), len(tile.weights)), bool)
        if not self._weights.finite:
            # A kernel may skip the padding, or multiply its zeros by inf. Winograd mixes all taps.
            meets = (tile.windows == PADDING) | self._winograd
            undefined = meets @ (~np.isfinite(tile.weights)).any(axis=2).T
        if not self._input.finite and self._weights.subnormals:  # flushed, the weight turns inf into NaN
            flushed = (self._abs_weights < self._least_weight) & (tile.weights != 0)
            meets = sums(np.isinf(tile.patches).astype(np.float32), flushed.astype(np.float32)) > 0
            undefined = meets if undefined is None else undefined | meets
        if self._spread is not None:
            near = np.broadcast_to(self._spread[tile.pixels, None], (len(tile.windows), len(tile.weights)))
            undefined = near if undefined is None else undefined | near
        return undefined
