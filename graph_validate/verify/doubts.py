"""The reasons why an output that is within its limits may still prove too little. Each makes a case inconclusive."""

from typing import Literal, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding
from graph_validate.core.tensors import TensorSpec
from graph_validate.verify.compare import Comparison
from graph_validate.verify.gross import NOTICEABLE_SHARES

LEAST_FINITE_SHARE = 0.5
LEAST_FREE_SHARE = 0.01  # the sparsest layers of real networks have several times as many
NOTICEABLE = NOTICEABLE_SHARES[0]
UNIFORM_INPUT = "all values of the input are the same, so a kernel that reads the wrong ones would pass"
_F32_SUMS = "If the sums are in f32, the output is wrong: add --accumulator f32."
_IN_PARTS = "Try generated data, or validate it in smaller parts."
_OTHER_DATA = "Use other data, or generated data."


class Doubt(NamedTuple):
    code: str
    # The data hides faults; or it leaves no number to check; or the limits are wide; or only they excuse an error.
    cause: Literal["data", "not-finite", "overflow", "limits", "error"]
    reason: str
    advice: str = ""

    @property
    def finding(self) -> Finding:
        return Finding(self.code, f"Nothing was proved: {self.reason}. {self.advice}".strip())


NOTHING_FINITE = Doubt("inconclusive", "not-finite", "inf or NaN in the data leaves no finite output to check")
ALL_CLAMPED = Doubt(
    "inconclusive", "data", "every expected value sits on a clamp", "Check the scales, the offsets and the activation."
)
ZEROS_PASS = Doubt(
    "inconclusive", "data", "an all-zero output would have passed", "Use data with larger outputs, or generated data."
)
WEAK_TOLERANCE = ZEROS_PASS._replace(code="weak-tolerance", advice="Narrow your tolerance, or leave it out.")


def weak(reason: str | None) -> Doubt | None:
    return Doubt("weak-evidence", "data", reason, _OTHER_DATA) if reason else None


def wide_limits(share: float) -> Doubt:
    return Doubt("weak-evidence", "limits", f"the limits are {share:.0%} of the outputs' size")


def lost_at(doubt: Doubt, line: object, accumulator: str) -> Doubt:
    """Reword the doubt for a formula whose step at `line` has made the limits useless."""
    advice = "Give the operands a domain, write that step in a more accurate way, or validate the formula in parts."
    if accumulator == "f16":
        advice = f"If the kernel sums in f32, add --accumulator f32. {advice}"
    cause = "limits" if doubt.cause == "data" else doubt.cause
    reason = doubt.reason.replace("inf or NaN in the data", "inf or NaN, in the data or from a step that may overflow,")
    return Doubt(doubt.code, cause, reason + (f". The limits are lost at {line}" if line else ""), advice)


def sums_overflow(count: int, accumulator: str) -> Doubt:
    reason = f"{count} outputs look overflowed, where a sum can overflow an {accumulator} accumulator"
    advice = "Scale the data down, or for f16 give --accumulator f32 if the kernel claims that."
    return Doubt("overflow", "overflow", reason, advice)


def needs_f16_sums(reason: str) -> Doubt:
    return Doubt("weak-evidence", "error", f"the output is off by more than f32 sums explain, and {reason}", _F32_SUMS)


def grossly_off(share: float, accumulator: str) -> Doubt:
    reason = f"some outputs are off by {share:.0%} of their size, which only wide limits excuse"
    return Doubt("weak-evidence", "error", reason, _F32_SUMS if accumulator == "f16" else _IN_PARTS)


def gross_fault_passes(fault: str, off_by: float, accumulator: str) -> Doubt:
    reason = f"the output is off by {off_by:.1%} of its size, under limits that would also have passed {fault}"
    if accumulator == "f16":
        return Doubt("weak-evidence", "error", f"{reason}. They are those for sums in f16", _F32_SUMS)
    return Doubt("weak-evidence", "error", reason, _IN_PARTS)


def of_outputs(comparison: Comparison, output: TensorSpec) -> Doubt | None:
    """Doubt an output with nothing but inf, NaN or clamped values, which follow from almost any way of computing."""
    if comparison.beyond_type and not comparison.finite:
        reason = f"{comparison.beyond_type} of {output.size} outputs overflow {output.type}"
        return Doubt("overflow", "overflow", reason, "Scale the data down.")
    return NOTHING_FINITE if not comparison.finite else None if comparison.free else ALL_CLAMPED


def few_outputs(comparison: Comparison, size: int) -> str | None:
    if comparison.finite < size * LEAST_FINITE_SHARE:
        return f"inf or NaN in the data leaves only {comparison.finite} of {size} outputs to check"
    if comparison.free < size * LEAST_FREE_SHARE:
        return f"all but {comparison.free} of {size} expected values sit on a clamp"
    return None


def is_uniform(x: Array) -> bool:
    return x.size > 1 and bool((x == x.flat[0]).all())


def uniform_input(spec: TensorSpec, x: Array) -> str | None:
    if is_uniform(x):
        return UNIFORM_INPUT
    if spec.is_image and spec.length("h") * spec.length("w") > 1:
        first_pixel = x[tuple(slice(1 if axis in "hw" else None) for axis in spec.axes)]
        if (x == first_pixel).all():
            return UNIFORM_INPUT.replace("values", "pixels")
    return None


def of_a_long_sum(error: float, values: Array) -> Doubt | None:
    """Doubt an error that only a long sum excuses. A kernel that adds term by term may lose this much, but few do."""
    largest = np.abs(values).max(initial=0, where=np.isfinite(values))
    if not error > NOTICEABLE * largest > 0:
        return None
    reason = f"the output is off by {error / largest:.1%} of its largest value, which only so long a sum can excuse"
    return Doubt("weak-evidence", "error", reason, "Try this shape with generated data, which shows one lost term.")
