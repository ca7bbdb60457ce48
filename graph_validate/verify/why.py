"""Look for the cause of a failure. A mistake is named only when making it reproduces the outputs."""

import time
from collections.abc import Sequence

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.params import Case
from graph_validate.core.results import Finding
from graph_validate.core.tensors import Layer
from graph_validate.reference.expected import Standard
from graph_validate.verify.checks import Checks, Judgement
from graph_validate.verify.judge import judge
from graph_validate.verify.trial import Mistake, Trial

BUDGET_SECONDS = 5.0
# With fewer wrong values, one of so many mistakes could match by chance. A code holds far fewer bits than a float.
LEAST_WRONG_FLOATS, LEAST_WRONG_CODES = 2, 6
SAMPLE_TERMS = 2**27  # a fraction of a second for each mistake that gets this far
LEAST_SAMPLE_ROWS = 8
LARGEST_TENSOR = 2**24  # the mistakes copy whole tensors


def _rows_to_try(checks: Checks, run: Judgement) -> tuple[Array, Array]:
    """A few wrong rows, which rule out most mistakes at once; then all rows, or as many as the budget allows."""
    rows, columns = run.output.shape
    wrong = np.flatnonzero(run.wrong.any(axis=1)) if run.wrong is not None else np.arange(1)
    most = max(SAMPLE_TERMS // (checks.terms(run.data.params.layer) * columns), LEAST_SAMPLE_ROWS)
    spread = np.random.default_rng(0).permutation(rows)[:most]
    return wrong[:: len(wrong) // 2 + 1], np.union1d(spread, wrong[:: len(wrong) // most + 1])


def _reproduces(mistake: Mistake, runs: Sequence[tuple[Trial, Array, Array]], deadline: float) -> str | None:
    (first, few, many), *others = runs
    for wording, trial in mistake.variants(first):
        if time.monotonic() > deadline:
            raise TimeoutError
        if not (trial.matches(few) and trial.matches(many)):
            continue
        variants = ((dict(mistake.variants(other))[wording], rows) for other, _, rows in others)
        if all(variant.matches(rows) for variant, rows in variants):
            return wording
    return None


def explain(checks: Checks, case: Case, runs: Sequence[Judgement]) -> list[Finding]:
    """`runs` are of one output, a failing one first. The passing ones rule out mistakes that would have shown there."""
    layer = case.params.layer
    if max(spec.size for spec in layer.specs.values()) > LARGEST_TENSOR:
        return [Finding("diagnosis-skipped", "The tensors are too large to try the usual mistakes on; try --shrink.")]
    enough = sum(run.report.mismatches for run in runs) >= (
        LEAST_WRONG_CODES if layer.quantised else LEAST_WRONG_FLOATS
    )
    if any(note.code == "few-digits" for note in case.notes):
        return []  # the printing would be taken for reduced precision
    deadline = time.monotonic() + BUDGET_SECONDS
    trials = [
        (
            Trial(run.data.params.layer, run.data.tensors, run.output, run.standard, checks.expected),
            *_rows_to_try(checks, run),
        )
        for run in runs
    ]
    with np.errstate(all="ignore"):
        # Where only the tensor-wide limit failed, the right computation "reproduces" every element too.
        if enough and not all(trial.matches(rows) for trial, _, rows in trials):
            try:
                for mistake in checks.mistakes:
                    if mistake.applies(layer) and (wording := _reproduces(mistake, trials, deadline)):
                        return [Finding(mistake.code, f"The output is reproduced if {wording}.")]
            except TimeoutError:
                return [
                    Finding("diagnosis-skipped", "Time ran out before all usual mistakes were tried; try --shrink.")
                ]

    def rejudge(run: Judgement, other: Layer, standard: Standard) -> Judgement:
        data = run.data._replace(params=run.data.params._replace(layer=other))
        return judge(checks, case, data, run.report.subject, other.output.from_matrix(run.output), standard)

    return [] if case.params.limits.fixed else list(checks.hints(runs, rejudge))
