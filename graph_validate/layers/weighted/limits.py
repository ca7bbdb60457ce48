"""The limits of a weighted layer beyond those on each element, and the hints at wider ones."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import FLOATS
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding
from graph_validate.layers.tensor_wide import (
    Rms,
    for_users_floats,
    passing_under,
    summing_hints,
    tensor_wide,
    widespread,
)
from graph_validate.reference.weighted.expected import expected
from graph_validate.reference.weighted.operands import geometry_of, operands
from graph_validate.reference.weighted.terms import weighted_terms
from graph_validate.reference.weighted.winograd import (
    WINOGRAD_LIMIT,
    WINOGRAD_RMS_LIMIT,
    is_winograd,
    winograd_magnitudes,
)
from graph_validate.verify.checks import FixedLimits, Judgement, Overall, Rejudge

FAR_BELOW_LIMIT = 1 / 32  # real Winograd kernels stay under this share of the f16 limit, and real faults do not
ACL_NEON_WINOGRAD = 0.05  # the relative limit that Arm Compute Library gives its f32 Winograd kernel on NEON


def _winograd_wide(run: Judgement) -> Rms:
    layer, tensors = run.data.params.layer, run.data.tensors
    units = FLOATS[run.standard.accumulator].unit_roundoff * winograd_magnitudes(operands(layer, tensors))
    squares, count = np.zeros(2), 0
    for tile in expected(layer, tensors, run.standard, None):
        actual, unit = run.output[tile.rows, tile.columns].astype(np.float64), units[tile.columns]
        usable = np.isfinite(actual) & np.isfinite(tile.value) & (unit > 0)
        for excluded in (tile.undefined, None if run.wrong is None else run.wrong[tile.rows, tile.columns]):
            if excluded is not None:
                usable &= ~excluded
        # What the bound allows beyond Winograd's own error: the output's rounding, and that of the files.
        rounding = np.maximum(tile.bound - WINOGRAD_LIMIT * unit, 0)
        for index, error in enumerate((actual - tile.value, tile.value)):
            squares[index] += np.square((np.maximum(np.abs(error) - rounding, 0) / unit)[usable]).sum()
        count += int(usable.sum())
    of_output, of_zeros = np.sqrt(squares / max(count, 1)) / WINOGRAD_RMS_LIMIT
    return Rms(float(of_output), float(of_zeros))


def overall(run: Judgement) -> Overall | None:
    layer, name = run.data.params.layer, run.data.name
    if layer.attrs.get("dynamic") and layer.is_hybrid and name == "random":
        # Each element's limit allows half a step on every product, which is far more than is likely.
        return tensor_wide(weighted_terms, run)
    if not is_winograd(layer):
        return for_users_floats(weighted_terms, run)
    rms = _winograd_wide(run) if name in ("random", "user") else None
    return Overall(rms.of_output, catches_zeros=rms.of_zeros > 1) if rms else None


def wide_in_f16(run: Judgement) -> str | None:
    return "Winograd's limit for f16 sums would pass a lost tap" if is_winograd(run.data.params.layer) else None


def weakness(run: Judgement) -> str | None:
    _, params, tensors, _ = run.data
    for role in ("input", "weights"):
        spec = params.layer.inputs[role]
        if (tensors[role] == (spec.zeros() if np.ptp(spec.zero) else np.min(spec.zero))).all():
            return f"the {role} tensor is all zero, so only the bias was checked"
    return None


def wider_limit_hints(runs: Sequence[Judgement], rejudge: Rejudge, may_be_winograd: bool = False) -> Iterator[Finding]:
    """Yield a hint if the errors lie all over the output, and have the size that another way of summing leaves."""
    params, accumulator = runs[0].data.params, runs[0].standard.accumulator
    layer = params.layer
    if layer.quantised or is_winograd(layer):
        return
    if (hints := list(summing_hints(weighted_terms, runs, rejudge))) or not widespread(runs):
        yield from hints
        return
    if layer.is_hybrid:
        if not layer.attrs.get("dynamic") and passing_under(runs, rejudge, accumulator, dynamic=True):
            message = "The errors fit an input that is quantised to 8 bits on the way. If so, add --dynamic."
            yield Finding("input-quantised", message)
        return
    window, foreign = geometry_of(layer).window, runs[0].report.subject != "target" or not params.conventions.ours
    if may_be_winograd and foreign and window.taps > 1 and window.y.stride == window.x.stride == 1:
        again = passing_under(runs, rejudge, accumulator, method="winograd")
        far_below = len(runs) > 1 and all(run.report.max_error_to_limit < FAR_BELOW_LIMIT for run in again)
        if again and (accumulator == "f32" or far_below):
            message = "The errors are no larger than Winograd's. If the kernel uses that method, add --method winograd."
            yield Finding("winograd-sized", message)


AclRow: TypeAlias = tuple[tuple[float, float, float], ...]  # FixedLimits for f32, for 16-bit floats and for codes


def acl_table(neon: AclRow, cl: AclRow) -> Callable[[ExampleParams], FixedLimits]:
    """Return a function that looks up the tolerances of one of Arm Compute Library's validate programs."""

    def limits(params: ExampleParams) -> FixedLimits:
        layer, opencl = params.layer, params.conventions.acl_column == "cl"
        for_f32, for_16_bits, for_codes = cl if opencl else neon
        for_floats = for_f32 if layer.type == "f32" else for_16_bits
        usual = FixedLimits(*(for_codes if layer.quantised else for_floats))
        wider = is_winograd(layer) and layer.type == "f32" and not opencl
        return usual._replace(relative=ACL_NEON_WINOGRAD) if wider else usual

    return limits
