"""Choose the scales and offsets that the user left out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.values import SCALE_RANGE
from graph_validate.reference.bounds import RELU6_LIMIT
from graph_validate.verify.draw import Draw

# Chosen offsets, in 256ths of the range. They lie at least so far from its middle, and at most so much farther.
LEAST_AWAY, MORE_AWAY, MORE_AWAY_FOR_WEIGHTS = 3, 32, 12
# Under an activation the outputs lie above the offset, which so lies near the lowest code. It stays off it, so that a
# missing clamp shows.
LEAST_ABOVE, MORE_ABOVE = 4, 24
RELU6_SHARES = 0.6, 0.9  # of the codes above the offset that lie below 6, so that a missing upper clamp shows
USUAL_SPANS = 3, 9  # of the real values that a tensor's codes cover, as after a typical activation


def as_scale(value: "float | Array") -> Any:
    """Round a scale to float32, so that every reader of the case gets the same number."""
    scales = np.clip(value, *SCALE_RANGE).astype(np.float32)
    return float(scales) if scales.ndim == 0 else tuple(scales.tolist())


def offset_must_be_zero(draw: Draw, role: str) -> bool:
    data_type = draw.layer.spec(role).type
    if role == "weights":
        return data_type != "qasymm8"
    return data_type == "qsymm16" and draw.case.params.conventions.no_16_bit_offsets


def choose_offset(draw: Draw, role: str) -> int:
    """Draw an offset off the middle of the range, so that a lost offset or a flipped sign shows."""
    if offset_must_be_zero(draw, role):
        return 0
    low, high = draw.code_range(role)
    step, away = (high - low + 1) // 256, draw.rng.uniform(-1, 1)
    if role == "output" and draw.layer.activation != "none":
        return low + step * int(LEAST_ABOVE + MORE_ABOVE * abs(away))
    reach = MORE_AWAY_FOR_WEIGHTS if role == "weights" else MORE_AWAY
    return (low + high + 1) // 2 + int(np.copysign(step * (LEAST_AWAY + reach * abs(away)), away))


def covering(draw: Draw, role: str, real: tuple[float, float]) -> tuple[float, int]:
    """Return the scale and offset under which a range of real values fills the codes. An offset that is known stays."""
    (low, high), offset = draw.code_range(role), draw.layer.spec(role).offset
    least, most = min(real[0], 0), max(real[1], 0)
    if offset is None and not offset_must_be_zero(draw, role):
        scale = (most - least) / (high - low) or 1.0
        return scale, low - round(least / scale)
    offset = offset or 0
    return max(most / max(high - offset, 1), least / min(low - offset, -1)) or 1.0, offset


def with_offsets(draw: Draw, roles: Iterable[str]) -> Draw:
    """Give these roles an offset, and a scale too where a range or relu6 implies one."""
    for role in roles:
        spec, real = draw.layer.spec(role), draw.real_range(role)
        scale, offset = spec.scale, spec.offset
        channels = spec.shape[spec.quant.axis] if spec.quant and spec.quant.axis is not None else 0
        if real and scale is None:
            least, offset = covering(draw, role, real)
            scale = as_scale(least * draw.rng.uniform(1, 2, channels) if channels else least)
        offset = choose_offset(draw, role) if offset is None else offset
        if role == "output" and draw.layer.activation == "relu6" and scale is None:
            room = max(draw.code_range(role)[1] - offset, 1)
            scale = as_scale(RELU6_LIMIT / (room * draw.rng.uniform(*RELU6_SHARES)))
        if channels and isinstance(scale, float):
            scale = (scale,) * channels
        draw = draw.with_quant(role, scale=scale, offset=offset)
    return draw


def with_scale(draw: Draw, role: str, span: float) -> Draw:
    """Unless the role has a scale, give it one under which its codes cover `span` of the real values."""
    low, high = draw.code_range(role)
    return draw.with_quant(role, scale=draw.layer.spec(role).scale or as_scale(span / (high - low)))
