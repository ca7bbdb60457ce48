"""How far `dynamic` may move an input on its way into a product with quantised weights."""

import math
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, FP8_TYPES, Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.expected import PATCH_ELEMENTS

STEPS = 127, 128, 255  # from zero to the largest input, in the 8-bit schemes. The first is the coarsest
F16 = FLOATS["f16"]


class Narrowing(NamedTuple):
    half_step: float = 0  # inf if the input has inf or NaN, which spoils the scale of all
    of_value: float = 0  # an fp8 code is rounded by this share of its size
    of_scale: float = 0  # a scale in f16 is off by this share
    of_tiny_scale: float = 0  # a subnormal scale moves an input by up to this much

    def by_codes(self, sizes: Array) -> Array:
        errors: Array = np.maximum(np.minimum(sizes, self.half_step), self.of_value * sizes)
        return errors

    def by_scales(self, sizes: Array) -> Array:
        rounded = sizes + self.by_codes(sizes)
        errors: Array = self.of_scale * rounded + np.minimum(rounded, self.of_tiny_scale)
        return errors


def _ends(x: Array) -> tuple[float, float]:
    """Return the least and the largest of the values that are not zero, or NaN for both if any value is not finite."""
    flat, low, high = x.reshape(-1), math.inf, -math.inf
    for start in range(0, flat.size, PATCH_ELEMENTS):
        piece = flat[start : start + PATCH_ELEMENTS].astype(np.float32)
        if not np.isfinite(piece).all():
            return math.nan, math.nan
        low, high = piece.min(where=piece != 0, initial=low), piece.max(where=piece != 0, initial=high)
    return float(low), float(high)


def narrowing(layer: Layer, x: Array) -> Narrowing | None:
    if not (layer.attrs.get("dynamic") and layer.is_hybrid):
        return None
    (low, high), weights = _ends(x), layer.inputs["weights"].type
    if math.isnan(low):
        return Narrowing(math.inf)
    if low >= high:  # the input has only zero and one other value, and every scheme has a code for both
        scales = (abs(low) if low == high else 1) / np.array(STEPS)
        return Narrowing(of_scale=float(np.abs(scales.clip(0, F16.max).astype(np.float16) / scales - 1).max()))
    of_value = FLOATS[weights].unit_roundoff if weights in FP8_TYPES else 0
    half_step, of_tiny_scale = max(-low, high) / (2 * STEPS[0]), max(STEPS) * F16.tiny * F16.unit_roundoff
    return Narrowing(half_step, of_value, F16.unit_roundoff, of_tiny_scale)
