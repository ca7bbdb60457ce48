"""Look for the cause of a failure. A mistake is named only when making it reproduces the outputs."""

import time
from collections.abc import Sequence

import numpy as np

from graph_validate.case.load import Case
from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding
from graph_validate.reference.patches import Operands, as_pixels, from_pixels, operands
from graph_validate.verify.judge import Judgement, judge
from graph_validate.verify.mistakes import MISTAKES, Mistake
from graph_validate.verify.trial import Trial

BUDGET_SECONDS = 5.0
# With fewer wrong values, one of so many mistakes could match by chance. A code holds far fewer bits than a float.
LEAST_WRONG_FLOATS, LEAST_WRONG_CODES = 2, 6
SAMPLE_PRODUCTS = 2**27
LARGEST_TENSOR = 2**24  # the mistakes copy whole tensors


def _trial(run: Judgement) -> Trial:
    params, tensors = run.data.params, run.data.tensors
    data = (
        operands(params, tensors) if params.weighted else Operands(as_pixels(params, tensors.input), np.zeros(0), None)
    )
    return Trial(params, data, run.output, run.standard)


def _pixels_to_try(run: Judgement) -> tuple[Array, Array]:
    """A few wrong pixels, which rule out most mistakes at once; then all pixels, or as many as the budget allows."""
    geometry = run.data.params.geometry
    wrong = np.flatnonzero(run.wrong.any(axis=1)) if run.wrong is not None else np.arange(1)
    most = max(SAMPLE_PRODUCTS // (geometry.depth * geometry.out_channels), 8)
    spread = np.random.default_rng(0).permutation(geometry.out_pixels)[:most]
    return wrong[:: len(wrong) // 2 + 1], np.union1d(spread, wrong[:: len(wrong) // most + 1])


def _reproduces(mistake: Mistake, runs: Sequence[tuple[Trial, Array, Array]], deadline: float) -> str | None:
    (first, few, many), *others = runs
    for wording, trial in mistake.variants(first):
        if time.monotonic() > deadline:
            raise TimeoutError
        if not (trial.matches(few) and trial.matches(many)):
            continue
        variants = ((dict(mistake.variants(other))[wording], pixels) for other, _, pixels in others)
        if all(variant.matches(pixels) for variant, pixels in variants):
            return wording
    return None


def explain(case: Case, runs: Sequence[Judgement]) -> list[Finding]:
    """`runs` are of one output, a failing one first. The passing ones rule out mistakes that would have shown there."""
    params = case.params
    sizes = [tensor.size for tensor in (*runs[0].data.tensors.by_role().values(), runs[0].output)]
    if max(sizes) > LARGEST_TENSOR:
        return [Finding("diagnosis-skipped", "The tensors are too large to try the usual mistakes on; try --shrink.")]
    enough = sum(run.report.mismatches for run in runs) >= (
        LEAST_WRONG_CODES if params.quantised else LEAST_WRONG_FLOATS
    )
    if any(note.code == "few-digits" for note in case.notes):
        return []  # the printing would be taken for reduced precision
    deadline = time.monotonic() + BUDGET_SECONDS
    trials = [(_trial(run), *_pixels_to_try(run)) for run in runs]
    with np.errstate(all="ignore"):
        # Where only the tensor-wide limit failed, the right computation "reproduces" every element too.
        if enough and not all(trial.matches(pixels) for trial, _, pixels in trials):
            try:
                for mistake in MISTAKES:
                    if mistake.applies(params) and (wording := _reproduces(mistake, trials, deadline)):
                        return [Finding(mistake.code, f"The output is reproduced if {wording}.")]
            except TimeoutError:
                return [
                    Finding("diagnosis-skipped", "Time ran out before all usual mistakes were tried; try --shrink.")
                ]
    return _wider_limit_hints(case, runs)


def _passes_under(case: Case, runs: Sequence[Judgement], *, accumulator: str, winograd: bool) -> list[Judgement]:
    """The runs judged again under wider limits, or nothing if one of them still fails."""
    again = []
    for run in runs:
        # Only f16 data is drawn so that f16 sums are exact.
        exact = run.standard.exact and case.params.type == "f16"
        standard = run.standard._replace(accumulator=accumulator, winograd=winograd, exact=exact)
        again.append(judge(case, run.data, run.report.subject, from_pixels(run.data.params, run.output), standard))
        if again[-1].report.failed:
            return []
    return again


def _wider_limit_hints(case: Case, runs: Sequence[Judgement]) -> list[Finding]:
    """Errors that lie all over the output, and have the size that another way of summing leaves."""
    params, standard = case.params, runs[0].standard
    if params.quantised or not params.weighted or standard.winograd or params.fixed_tolerance:
        return []
    failing = [run for run in runs if run.report.failed]
    if not any(run.wrong is None or run.wrong.any(axis=1).mean() > 0.5 for run in failing):
        return []
    claims_f32_sums = params.type == "f16" and standard.accumulator == "f32"
    if claims_f32_sums and _passes_under(case, runs, accumulator="f16", winograd=False):
        message = "The errors are those of reduced precision: they fit sums in f16. If so, use --accumulator f16."
        return [Finding("f16-sums", message)]
    geometry, foreign = params.geometry, runs[0].report.subject != "target" or not params.own_kernels
    if foreign and params.layer == "conv" and geometry.taps > 1 and geometry.y.stride == geometry.x.stride == 1:
        again = _passes_under(case, runs, accumulator=standard.accumulator, winograd=True)
        # In f16 the limit is so wide that real faults fit it too, so there the errors must be far below it.
        far_below = len(runs) > 1 and all(run.report.max_error_to_limit < 1 / 32 for run in again)
        if again and (standard.accumulator == "f32" or far_below):
            message = "The errors are no larger than Winograd's. If the kernel uses that method, add --method winograd."
            return [Finding("winograd-sized", message)]
    return []
