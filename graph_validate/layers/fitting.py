"""Fit the scales of a layer without weights to its results, or the codes to the scales that the user has fixed."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Tensors
from graph_validate.reference.bounds import as_float32, clamp_limits
from graph_validate.reference.expected import Reference, Standard
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.scales import as_scale, covering

SAMPLE_ROWS = 64
FEW_RESULTS = 32  # fewer distinct results than this do not tell the range, so they get room to spare
FITTING_SHARE = 0.97  # the rest of the results saturate
RESCALINGS = 5  # each applies the root of the missing factor, which converges for functions of up to third degree
NEAR_ENOUGH = 1.2
LEAST_FREE, NARROWINGS = 0.5, 12
# Draws the operands, given how far their codes may reach from the offset, as a share of the whole range.
Codes: TypeAlias = Callable[[Draw, float], Tensors]


def results(draw: Draw, reference: Reference, tensors: Tensors) -> Array:
    """Return a sample of the real results, before any activation."""
    probe = draw.layer.with_quant("output", scale=1.0, offset=0).with_attrs({"activation": "none"})
    rows = probe.output.matrix_shape[0]
    sample = np.arange(0, rows, rows // SAMPLE_ROWS + 1) if rows > SAMPLE_ROWS else None
    with np.errstate(all="ignore"):
        tile = next(reference(probe, tensors, Standard(), sample))
    values = (tile.value if tile.unclamped is None else tile.unclamped).reshape(-1)
    finite: Array = values[np.isfinite(values)]
    return finite


def _covering(draw: Draw, values: Array, share: float) -> float | None:
    values = values if draw.layer.activation == "none" else np.maximum(values, 0)
    low, high = draw.code_range("output")
    # With the offset at an end of the type, results on that side saturate under any scale.
    values = values.clip(0 if draw.layer.output.zero <= low else None, 0 if draw.layer.output.zero >= high else np.inf)
    if not (ordered := np.sort(values[values != 0])).size:
        return None
    left_out = int(ordered.size * (1 - share) / 2)
    room = draw.rng.uniform(1, 2) if np.unique(values).size < FEW_RESULTS else 1
    return room * covering(draw, "output", (ordered[left_out], ordered[-1 - left_out]))[0]


def _free_share(draw: Draw, values: Array) -> float:
    output, (low, high) = draw.layer.output, clamp_limits(draw.layer)
    codes = values / as_float32(output.scale) + output.zero
    # What a relu cuts off stays so however small it gets.
    cut_off = (values <= 0) & (low >= output.zero) | (values >= 0) & (high <= output.zero)
    return float((cut_off | (codes > low) & (codes < high)).mean()) if values.size else 1


def fitted(
    draw: Draw,
    reference: Reference,
    codes: Codes,
    free: Iterable[str] = (),
    share: float = FITTING_SHARE,
    fill: float = 1,
) -> Drawn:
    """Draw codes, and fit the scales so that `share` of the results take `fill` of the output's range.

    `draw` must have all offsets, and the inputs' scales. If the output's scale is fixed, the scales of the `free` roles
    follow it. If there are none to follow it, the codes narrow.
    """
    tensors, wanted = codes(draw, 1), draw.layer.output.scale
    if wanted is None:
        scale = _covering(draw, results(draw, reference, tensors), share) or draw.layer.input.scale or 1
        return draw.layer.with_quant("output", scale=as_scale(scale / fill)), tensors
    free = [role for role in free if draw.case.params.layer.inputs[role].scale is None and not draw.given(role)]
    for _ in range(RESCALINGS if free else 0):
        factor = (wanted * fill / (_covering(draw, results(draw, reference, tensors), share) or wanted * fill)) ** 0.5
        if 1 / NEAR_ENOUGH < factor < NEAR_ENOUGH:
            break
        for role in free:
            draw = draw.with_quant(role, scale=as_scale(draw.layer.inputs[role].scale * factor))
    for step in range(NARROWINGS if fill <= 1 and not free else 0):
        narrower = codes(draw, 2.0**-step) if step else tensors
        if _free_share(draw, results(draw, reference, narrower)) >= LEAST_FREE:
            return draw.layer, narrower
    return draw.layer, tensors


def codes_near_zero(draw: Draw, role: str, reach: float, lowest: int | None = None) -> Array:
    """Draw codes up to `reach` of the whole range from the offset, and at least `lowest` steps above it."""
    if draw.given(role):
        return draw.codes(role)
    (low, high), zero = draw.code_range(role), draw.layer.inputs[role].zero
    centre, steps = min(max(zero, low), high), max(reach * (high - low), 2)
    return draw.codes_between(role, centre - steps if lowest is None else centre + lowest, centre + steps)
