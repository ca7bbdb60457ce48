"""The limits that an output is held to: its reference's or the user's, and the rules that hold for every layer."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.params import Case
from graph_validate.reference.expected import Expected, Standard
from graph_validate.verify.checks import Checks
from graph_validate.verify.fixed_limits import fixed_tiles
from graph_validate.verify.passes import PassData

OVERSHOOT = 2**-21  # past a function's range. ONNX Runtime's tanh reaches the float32 after 1, by its last rounding
SUBNORMAL_SHARE = 1 / 16  # of the smallest normal number: many roundings of subnormal values


def _within(ends: tuple[float, float], output: Array, tile: Expected) -> Expected:
    low, high = np.float32(ends[0] - OVERSHOOT), np.float32(ends[1] + OVERSHOOT)
    actual = output[tile.rows, tile.columns]
    if not (outside := (actual < low) | (actual > high)).any():
        return tile
    room = np.where(actual < low, tile.value - low, high - tile.value)
    return tile._replace(bound=np.where(outside, np.fmin(tile.bound, room), tile.bound))


def _unless_flushed(output: Array, tile: Expected) -> Expected:
    """Narrow a bound that spans zero, where the output is not zero: a flush gives no other subnormal value."""
    if not (spans := np.abs(tile.value) < tile.bound).any():
        return tile
    tiny, is_kept = FLOATS["f16"].tiny, spans & (output[tile.rows, tile.columns] != 0)
    narrower = np.minimum(np.maximum(tile.bound - tiny, 0) + SUBNORMAL_SHARE * tiny, tile.bound)
    return tile._replace(bound=np.where(is_kept, narrower, tile.bound))


def _open_if_nan(tile: Expected) -> Expected:
    return tile._replace(undefined=np.isnan(tile.value) | (False if tile.undefined is None else tile.undefined))


def expected_tiles(checks: Checks, case: Case, data: PassData, standard: Standard, output: Array) -> Iterator[Expected]:
    layer, tensors = data.params.layer, data.tensors
    if finite_math := data.params.limits.finite_math:  # all that follows from an infinity is then marked as NaN is
        floats = {role: x for role, x in tensors.items() if layer.inputs[role].type in FLOATS}
        tensors = {**tensors, **{role: np.where(np.isinf(x), x * 0, x) for role, x in floats.items()}}
    if data.params.limits.fixed:
        reference = case.files.get(case.params.layer.output_key("reference", layer.part))
        tiles = fixed_tiles(checks, data._replace(tensors=tensors), output, reference)
    else:
        tiles = checks.expected(layer, tensors, standard, None)
        if layer.output.type in FLOATS and (ends := checks.ends(layer)):
            tiles = map(partial(_within, ends, output), tiles)
        if layer.output.type == "f16":  # whose subnormal values are large enough to matter, as in a long softmax
            tiles = map(partial(_unless_flushed, output), tiles)
    return map(_open_if_nan, tiles) if finite_math else tiles
