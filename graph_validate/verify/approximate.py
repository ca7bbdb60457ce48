"""The hint for a kernel that computes a smooth function from a short polynomial or a table."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOATS, Array
from graph_validate.core.results import Finding
from graph_validate.reference.bounds import finite_or_zero
from graph_validate.verify.checks import Judgement, Rejudge

LARGEST_SHARE = 0.05  # of a value, or of the codes. The crudest exp in use, from a float's own bits, is off by 4%
LEAST_ROWS = 0.25  # if a smaller share of the rows has wrong values, the fault is local
FLAT_VALUES = 3
ULPS_STEP = 2**0.5


def _least_ulps(run: Judgement, rejudge: Rejudge, ulps: float) -> float | None:
    layer = run.data.params.layer
    while (again := rejudge(run, layer.with_attrs({"ulps": ulps}), run.standard)).report.failed:
        ulps = math.ceil(ulps * ULPS_STEP)
        if ulps * FLOATS[run.standard.arithmetic].unit_roundoff > LARGEST_SHARE:
            return None
    # Many steps can make so much of a function's error that the limits excuse anything.
    is_small = run.report.max_abs_error <= LARGEST_SHARE * finite_or_zero(np.abs(run.output.astype(np.float64))).max()
    return ulps if not layer.formula or (is_small and not again.doubt) else None


def _all_over(wrong: Array, least_share: float) -> bool:
    in_columns = wrong.any(axis=0).mean() >= LEAST_ROWS and wrong.mean() >= least_share and wrong.sum() > 1
    return bool(wrong.any(axis=1).mean() >= LEAST_ROWS and (in_columns or not least_share))


def _is_cut_off(run: Judgement) -> bool:
    """Whether the wrong outputs are flat. A function that saturates too early is no approximation, however near."""
    values = run.output[run.wrong].astype(np.float32)
    return len(values) > FLAT_VALUES**2 and len(np.unique(values)) <= FLAT_VALUES


def approximate_hints(runs: Sequence[Judgement], rejudge: Rejudge, least_share: float = 0.01) -> Iterator[Finding]:
    """Yield the hint for a layer with an `ulps` key. Under `least_share` of wrong values, a table has one bad entry."""
    layer, failing = runs[0].data.params.layer, [run for run in runs if run.wrong is not None]
    if not any(run.wrong is not None and _all_over(run.wrong, least_share) for run in failing):
        return
    wording = "Every error is small, as from a short polynomial, a table or a narrower type."
    if layer.quantised:
        low, high = CODE_RANGES[layer.output.type]
        steps = math.ceil(max(run.report.max_abs_error for run in failing))
        if steps <= LARGEST_SHARE * (high - low):
            yield Finding("approximate", f"{wording} It is {steps} steps at most: --abs-tolerance {steps} would pass.")
        return
    ulps: float | None = None if _is_cut_off(failing[0]) else 4
    for run in failing:
        ulps = ulps and _least_ulps(run, rejudge, ulps)
    if ulps:  # only a few runs are kept, so they cannot vouch for the rest
        yield Finding("approximate", f"{wording} If that is accurate enough, it needs --ulps {ulps} or more.")
