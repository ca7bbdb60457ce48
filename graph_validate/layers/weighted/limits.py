"""The limits on a tensor as a whole, which see errors that are small in each element but too large together."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding
from graph_validate.reference.weighted.expected import expected
from graph_validate.reference.weighted.operands import geometry_of, operands
from graph_validate.reference.weighted.spread import Order, sample_outputs, worst_order
from graph_validate.reference.weighted.winograd import (
    WINOGRAD_LIMIT,
    WINOGRAD_RMS_LIMIT,
    is_winograd,
    winograd_magnitudes,
)
from graph_validate.verify.checks import FixedLimits, Judgement, Overall, Rejudge

SAMPLE_SIGMAS = 4  # the RMS of n errors strays by about 1 / sqrt(n); the limit allows this many times that
# Winograd's limits are so wide in f16 that "zeros would fail" is not enough: half the right output must fail too.
WINOGRAD_MARGIN = 2
FAR_BELOW_LIMIT = 1 / 32  # real Winograd kernels stay under this share of the f16 limit, and real faults do not
ACL_NEON_WINOGRAD = 0.05  # the relative limit that its f32 kernel gets
TRUNCATED_RMS = 0.6  # of `one_way`. Truncation loses 0.7 units of a running sum, which is on average half its largest
INWARD_SHARE = 0.65  # of the errors. The sign of a running sum is not always that of the result


class Rms(NamedTuple):
    """Each is a multiple of the limit."""

    of_output: float
    of_zeros: float


def _rms(values: Array) -> float:
    return math.sqrt(np.square(values).mean())


def _tensor_wide(run: Judgement, order: Order | None = None) -> Rms:
    """Values that are marked wrong are left out: they are within the share that the user allows."""
    layer = run.data.params.layer
    sample = sample_outputs(layer, operands(layer, run.data.tensors), run.standard, order)
    actual = run.output[sample.pixels, sample.channels].astype(np.float64)
    usable = np.isfinite(actual)
    if run.wrong is not None:
        usable &= ~run.wrong[sample.pixels, sample.channels]
    if not usable.any():
        return Rms(0, 0)
    limit = 1 + SAMPLE_SIGMAS / math.sqrt(usable.sum())
    value, sigma = sample.value[usable], sample.sigma[usable]
    return Rms(_rms((actual[usable] - value) / sigma) / limit, _rms(value / sigma) / limit)


def _winograd_wide(run: Judgement) -> Rms:
    layer, tensors = run.data.params.layer, run.data.tensors
    units = FLOATS[run.standard.accumulator].unit_roundoff * winograd_magnitudes(operands(layer, tensors))
    squares, count = np.zeros(2), 0
    for tile in expected(layer, tensors, run.standard, None):
        actual, unit = run.output[tile.rows, tile.columns].astype(np.float64), units[tile.columns]
        usable = np.isfinite(actual) & np.isfinite(tile.value) & (unit > 0)
        for excluded in (tile.undefined, None if run.wrong is None else run.wrong[tile.rows, tile.columns]):
            usable &= True if excluded is None else ~excluded
        # What the bound allows beyond Winograd's own error: the output's rounding, and that of the files.
        rounding = np.maximum(tile.bound - WINOGRAD_LIMIT * unit, 0)
        for index, error in enumerate((actual - tile.value, tile.value)):
            squares[index] += np.square((np.maximum(np.abs(error) - rounding, 0) / unit)[usable]).sum()
        count += int(usable.sum())
    of_output, of_zeros = np.sqrt(squares / max(count, 1)) / WINOGRAD_RMS_LIMIT
    return Rms(float(of_output), float(of_zeros))


def _is_f16_winograd(run: Judgement) -> bool:
    return is_winograd(run.data.params.layer) and run.standard.accumulator == "f16"


def overall(run: Judgement) -> Overall | None:
    layer, rms = run.data.params.layer, None
    if is_winograd(layer):
        rms = _winograd_wide(run) if run.data.name in ("random", "user") else None
    elif run.data.name == "user" and not layer.quantised:
        rms = _tensor_wide(run)
        if rms.of_output > 1:  # the search is slow, and few kernels and data need it
            rms = _tensor_wide(run, worst_order(layer, operands(layer, run.data.tensors), run.standard))
    if not _is_f16_winograd(run):
        return Overall(rms.of_output, catches_zeros=rms.of_zeros > 1) if rms else None
    if rms and rms.of_zeros > WINOGRAD_MARGIN:
        return Overall(rms.of_output, catches_zeros=True)
    blind = "Winograd's limit for f16 sums is as large as the outputs (use fewer channels, or --accumulator f32)"
    return Overall(rms.of_output if rms else None, blind=blind)


def caveat(run: Judgement) -> str | None:
    name, params, tensors, _ = run.data
    if _is_f16_winograd(run) and not params.limits.fixed:
        return "Winograd's limit for f16 sums is so wide that a lost tap can pass"
    for role in ("input", "weights") if name == "user" else ():
        if (tensors[role] == params.layer.inputs[role].zero).all():
            return f"the {role} tensor is all zero, so only the bias was checked"
    return None


def _passing_under(runs: Sequence[Judgement], rejudge: Rejudge, accumulator: str, method: str) -> list[Judgement]:
    """The runs judged again under wider limits, or nothing if one of them still fails."""
    again = []
    for run in runs:
        layer = run.data.params.layer
        exact = run.standard.exact and layer.type == "f16"  # only f16 data is drawn so that f16 sums are exact
        standard = run.standard._replace(accumulator=accumulator, exact=exact)
        again.append(rejudge(run, layer.with_attrs({"method": method}), standard))
        if again[-1].report.failed:
            return []
    return again


def _lean_toward_zero(runs: Sequence[Judgement]) -> bool:
    """Whether the errors have the size and the sign that additions which never round up would leave."""
    parts = []
    for run in runs:
        layer = run.data.params.layer
        sample = sample_outputs(layer, operands(layer, run.data.tensors), run.standard)
        parts.append([run.output[sample.pixels, sample.channels] - sample.value, sample.value, sample.one_way])
    error, value, one_way = np.concatenate(parts, axis=1)
    if not error.any() or not _rms(error / one_way) <= TRUNCATED_RMS:
        return False
    unexplained = _rms(error - value * (error @ value) / (value @ value))
    if value.min() < 0 < value.max() and unexplained < _rms(error) / 10:
        return False  # it is one factor, and no rounding
    inward, count = np.count_nonzero(error * value < 0), np.count_nonzero(error)
    return bool(inward > max(INWARD_SHARE * count, (count + SAMPLE_SIGMAS * math.sqrt(count)) / 2))


def wider_limit_hints(runs: Sequence[Judgement], rejudge: Rejudge, may_be_winograd: bool = False) -> Iterator[Finding]:
    """Errors that lie all over the output, and have the size that another way of summing leaves."""
    params, accumulator = runs[0].data.params, runs[0].standard.accumulator
    layer, failing = params.layer, [run for run in runs if run.report.failed]
    widespread = any(run.wrong is None or run.wrong.any(axis=1).mean() > 0.5 for run in failing)
    if layer.quantised or is_winograd(layer):
        return
    if _lean_toward_zero(failing):
        advice = "The limits assume rounding to nearest. If the device cannot do that, give a fixed tolerance."
        message = "The errors fit sums, or a store, that round toward zero, as those of some GPUs do."
        yield Finding("rounds-toward-zero", f"{message} {advice}")
        return
    if not widespread:
        return
    if layer.type == "f16" and accumulator == "f32" and _passing_under(runs, rejudge, "f16", "default"):
        message = "The errors are those of reduced precision: they fit sums in f16. If so, use --accumulator f16."
        yield Finding("f16-sums", message)
        return
    window, foreign = geometry_of(layer).window, runs[0].report.subject != "target" or not params.habits.ours
    if may_be_winograd and foreign and window.taps > 1 and window.y.stride == window.x.stride == 1:
        again = _passing_under(runs, rejudge, accumulator, "winograd")
        far_below = len(runs) > 1 and all(run.report.max_error_to_limit < FAR_BELOW_LIMIT for run in again)
        if again and (accumulator == "f32" or far_below):
            message = "The errors are no larger than Winograd's. If the kernel uses that method, add --method winograd."
            yield Finding("winograd-sized", message)


AclRow: TypeAlias = tuple[tuple[float, float, float], ...]  # FixedLimits for f32, for 16-bit floats and for codes


def acl_table(neon: AclRow, cl: AclRow) -> Callable[[ExampleParams], FixedLimits]:
    """The tolerances of one of Arm Compute Library's validate programs."""

    def limits(params: ExampleParams) -> FixedLimits:
        layer, opencl = params.layer, params.habits.opencl
        usual = FixedLimits(*(cl if opencl else neon)[2 if layer.quantised else layer.type != "f32"])
        wider = is_winograd(layer) and layer.type == "f32" and not opencl
        return usual._replace(relative=ACL_NEON_WINOGRAD) if wider else usual

    return limits
