"""Choose the scales and offsets that the user left out."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.params import ExampleParams
from graph_validate.targets.table import is_symmetric
from graph_validate.verify.passes.draw import Draw

LARGEST_MULTIPLIER = 128  # LiteRT refuses 256 and more, and per-channel scales vary around this one
PREFIXES = {"input": "", "weights": "weights_", "output": "output_"}


def code_range(params: ExampleParams, role: str) -> tuple[int, int]:
    if role == "weights" and params.weights_type == "qasymm8_signed" and is_symmetric(params):
        return -127, 127
    return CODE_RANGES[params.weights_type if role == "weights" else params.type]


def as_scale(value: "float | Array") -> Any:
    """Rounded to float32, so that every reader of the case gets the same number."""
    scales = np.clip(value, 1.2e-38, 3.4e38).astype(np.float32)
    return float(scales) if scales.ndim == 0 else tuple(scales.tolist())


def _must_be_zero(params: ExampleParams, role: str) -> bool:
    if role == "weights":
        return params.weights_type != "qasymm8"
    return params.type == "qsymm16" and is_symmetric(params)


def choose_offset(draw: Draw, role: str) -> int:
    """Off the middle of the range, so that a lost offset or a flipped sign shows."""
    params = draw.params
    if _must_be_zero(params, role):
        return 0
    low, high = code_range(params, role)
    step, away = (high - low + 1) // 256, draw.rng.uniform(-1, 1)
    if role == "output" and params.activation != "none":
        return low + step * int(4 + 24 * abs(away))
    reach = 12 if role == "weights" else 32
    return (low + high + 1) // 2 + int(np.copysign(step * (3 + reach * abs(away)), away))


def _cover(draw: Draw, role: str, offset: int | None, real: tuple[float, float]) -> tuple[float, int]:
    """The scale and offset under which a range of real values fills the codes."""
    low, high = code_range(draw.params, role)
    least, most = min(real[0], 0), max(real[1], 0)
    if offset is None and not _must_be_zero(draw.params, role):
        scale = (most - least) / (high - low) or 1.0
        return scale, low - round(least / scale)
    offset = offset or 0
    return max(most / max(high - offset, 1), least / min(low - offset, -1)) or 1.0, offset


def with_offsets(draw: Draw) -> ExampleParams:
    """Every offset is filled in, and the scale of each operand that has a range."""
    params, changes = draw.params, dict[str, Any]()
    for role in PREFIXES if params.weighted else ("input",):
        scale_name, offset_name = f"{PREFIXES[role]}scale", f"{PREFIXES[role]}offset"
        offset, real = getattr(params, offset_name), None if role == "output" else draw.real_range(role)
        if real and getattr(params, scale_name) is None:
            scale, offset = _cover(draw, role, offset, real)
            changes[scale_name] = as_scale(scale)
            if role == "weights" and params.per_channel:
                changes[scale_name] = as_scale(scale * draw.rng.uniform(1, 2, params.geometry.out_channels))
        changes[offset_name] = choose_offset(draw, role) if offset is None else offset
    if params.activation == "relu6" and params.output_scale is None:
        room = max(code_range(params, "output")[1] - changes["output_offset"], 1)
        changes["output_scale"] = as_scale(6 / (room * draw.rng.uniform(0.6, 0.9)))
    if params.per_channel and isinstance(params.weights_scale, float):
        changes["weights_scale"] = (params.weights_scale,) * params.geometry.out_channels
    return params.changed(changes)


def scales_are_fixed(params: ExampleParams) -> bool:
    return None not in (params.scale, params.weights_scale, params.output_scale)


def with_multiplier(draw: Draw, params: ExampleParams, multiplier: float) -> ExampleParams:
    """Fill in the missing scales so that the typical channel has this multiplier."""
    multiplier = min(multiplier, LARGEST_MULTIPLIER)
    low, high = code_range(params, "input")
    usual_input, usual_output = draw.rng.uniform(3, 9, 2) / (high - low)
    scale, output_scale = params.scale or usual_input, params.output_scale or usual_output
    weights_scale: Any = params.weights_scale
    if weights_scale is None:
        weights_scale = multiplier * output_scale / scale
        if params.per_channel:  # wide enough that the channels differ in their shifts too
            weights_scale = weights_scale * draw.rng.uniform(0.4, 1.2, params.geometry.out_channels)
    elif params.output_scale is None:
        output_scale = scale * float(np.median(weights_scale)) / multiplier
    else:
        scale = multiplier * output_scale / float(np.median(weights_scale))
    chosen = {"scale": scale, "weights_scale": weights_scale, "output_scale": output_scale}
    return params.changed({name: as_scale(value) for name, value in chosen.items() if getattr(params, name) is None})
