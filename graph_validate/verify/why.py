"""Look for the cause of a failure. A mistake is named only when making it reproduces the outputs."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, bits
from graph_validate.core.params import Case
from graph_validate.core.results import Finding
from graph_validate.core.tensors import Layer
from graph_validate.reference.expected import Standard, rounded_output
from graph_validate.verify.checks import Checks, Judgement
from graph_validate.verify.compare import errors_of
from graph_validate.verify.effort import Effort, ExhaustedError
from graph_validate.verify.fits import fitted
from graph_validate.verify.judge import judge, standard_for
from graph_validate.verify.memory_mistakes import looks_swapped, pitches, reorderings, shifts, swapped_bytes
from graph_validate.verify.mistakes import input_ignored
from graph_validate.verify.passes import pass_named
from graph_validate.verify.trial import Evidence, Mistake, Trial

# With fewer wrong values, one of so many mistakes could match by chance. A code holds far fewer bits than a float.
LEAST_WRONG_FLOATS, LEAST_WRONG_CODES = 2, 6
SAMPLE_TERMS = 2**27  # a fraction of a second for each mistake that gets this far
LEAST_SAMPLE_ROWS, FEW_ROWS = 8, 4
LARGEST_TENSOR = 2**24  # the mistakes copy whole tensors
LEAST_MISPLACED_SHARE = 0.25  # of the outputs. A misplaced tensor spoils more, even behind an activation
_CUT_SHORT = Finding(
    "diagnosis-skipped", "The case has too many values or steps to try all the usual mistakes; try --shrink."
)


class _Run(NamedTuple):
    trial: Trial
    few: Array  # wrong rows, which rule out most mistakes at once
    many: Array  # all rows, or as many as the budget allows
    wrong: "Array | None"


def _as_trial(checks: Checks, case: Case, run: Judgement) -> _Run:
    layer, tensors = run.data.params.layer, run.data.tensors
    standard = standard_for(checks, case, run.data, run.report.subject)

    @cache
    def usual() -> tuple[Array, Array, Array]:
        values, errors = np.empty((2, *run.output.shape), np.float32)
        for tile in checks.expected(layer, tensors, standard, None):
            tile = tile.nearest_to(actual := run.output[place := (tile.rows, tile.columns)].astype(np.float64))
            values[place], own = tile.value, errors_of(layer, tile, actual)[0]
            errors[place] = own if tile.undefined is None else np.where(tile.undefined, np.nan, own)
        return values, errors, np.zeros(values.shape, bool) if run.wrong is None else run.wrong

    trial = Trial(layer, tensors, run.output, standard, checks.expected, usual, earlier=run.earlier)
    rows, columns = run.output.shape
    wrong = np.flatnonzero(run.wrong.any(axis=1)) if run.wrong is not None else np.arange(1)
    most = max(SAMPLE_TERMS // (checks.terms(run.data.params.layer) * columns), LEAST_SAMPLE_ROWS)
    spread = np.random.default_rng(0).permutation(rows)[:most]
    return _Run(
        trial, wrong[:: len(wrong) // FEW_ROWS + 1], np.union1d(spread, wrong[:: len(wrong) // most + 1]), run.wrong
    )


def _with_f32_sums(trial: Trial) -> Trial:
    return trial._replace(standard=trial.standard._replace(accumulator="f32"))


class _Search:
    def __init__(self, checks: Checks, runs: Sequence[_Run], share: float, of_file: bool) -> None:
        """`share` is the part of the diagnosis's budget that this search may spend."""
        self._runs, self._of_file, self._effort = runs, of_file, Effort(checks, runs[0].trial, share)
        self.is_exhausted = False

    def _spend(self, trial: Trial, rows: Array) -> None:
        self._effort.spend(1 if trial.regrouped else len(rows) / len(trial.output), 1 + 2 * len(trial.fills))

    def _same(self, mistake: Mistake, wording: str, run: _Run) -> Trial:
        """Return the variant with this wording for another run, or its right computation if its scales allow none."""
        for own, trial in mistake.variants(run.trial):
            self._effort.skip()
            if own == wording:
                return trial
        return run.trial

    def _in_each_run(self, first: Trial, same: Callable[[_Run], Trial], runs: Sequence[_Run]) -> list[Trial]:
        """Return the variant's trial for each run, or an empty list unless it reproduces them all."""
        self._spend(first, runs[0].few)
        if not first.matches(runs[0].few):
            return []
        variants, found = [], [Evidence()]
        for run in runs:
            variants.append(trial := first if run is runs[0] else same(run))
            self._spend(trial, run.many)
            if (weighed := trial.weighed(run.many)) is None or weighed.refutes:
                return []
            found += [weighed] if weighed.counts else []
        # A variant that reads unknown memory, or leaves its function's domain, must not match by saying little.
        total, is_partial = reduce(Evidence.plus, found), bool(first.fills) or first.unknown is not None
        least = LEAST_WRONG_CODES if is_partial or first.layer.quantised else LEAST_WRONG_FLOATS
        return variants if total.explained >= least and total.convinces else []

    def _needs_f16_sums(self, variants: Sequence[Trial], runs: Sequence[_Run]) -> bool:
        return runs[0].trial.standard.grade == "half" and not all(
            _with_f32_sums(each).matches(run.many) for each, run in zip(variants, runs, strict=True)
        )

    def _findings(self, code: str, wording: str, trial: Trial) -> list[Finding]:
        cause = Finding(code, f"The output is reproduced if {wording.rstrip(chr(0))}.")
        if self._of_file and code == "byte-order" and looks_swapped(self._runs[0].trial.tensors, trial.tensors):
            advice = "An operand's file seems to be big-endian, and the output's file is right for it."
            return [Finding("operand-off", f"{advice} Save the operand as .npy, which keeps its byte order."), cause]
        return [cause]

    def first_of(self, mistakes: Iterable[Mistake], count: int | None = None) -> list[Finding]:
        """Name the first mistake that reproduces the first `count` runs, or by default all.

        A mistake that needs the limits for f16 sums is named only if no other fits without them.
        """
        runs, loose = self._runs[:count], list[Finding]()
        try:
            for mistake in (each for each in mistakes if each.applies(runs[0].trial.layer)):
                for wording, trial in mistake.variants(runs[0].trial):
                    if variants := self._in_each_run(trial, partial(self._same, mistake, wording), runs):
                        if not self._needs_f16_sums(variants, runs):
                            return self._findings(mistake.code, wording, trial)
                        loose = loose or self._findings(mistake.code, wording, trial)
        except ExhaustedError:
            self.is_exhausted, loose = True, []
        return loose


def _is_constant(output: Array) -> bool:
    return bool((bits(output) == bits(output).flat[0]).all())


def _one_value(checks: Checks, runs: Sequence[Judgement]) -> list[Finding]:
    """Report an output that is constant in every run. One run is not enough, since sparse data can cause that."""
    first = runs[0]
    if first.output.size < LEAST_WRONG_CODES or not all(
        _is_constant(run.output) or not run.output[run.output == run.output].any() for run in runs
    ):
        return []
    if _is_constant(rounded_output(checks.expected, first.data.params.layer, first.data.tensors)):
        return []
    held = f"every value is {first.output.flat[0]}" if first.output.any() else "it is all zero"
    return [Finding("input-ignored", f"The output does not follow the input: {held}.")]


def _unmoved(checks: Checks, runs: Sequence[Judgement]) -> list[Finding]:
    for run in (run for run in runs if run.report.failed):
        layer, tensors = run.data.params.layer, run.data.tensors
        if run.same_as_earlier and layer.first_role in run.earlier:
            one, other = (rounded_output(checks.expected, layer, {**tensors, **more}) for more in ({}, run.earlier))
            if np.count_nonzero(bits(one) != bits(other)) > one.size / 4:
                message = "The output does not follow the input: two different inputs gave the very same output."
                return [Finding("input-ignored", message)]
    return []


def _cause(checks: Checks, case: Case, judgements: Sequence[Judgement]) -> list[Finding]:
    runs, layer = [_as_trial(checks, case, run) for run in judgements], judgements[0].data.params.layer
    # Where only the tensor-wide limit failed, the right computation "reproduces" every element too.
    if all(run.trial.matches(run.many) for run in runs):
        return []
    # Many mistakes leave nothing but zeros in floats. In codes, a multiplier that is flushed is the likely one.
    if not layer.quantised and not judgements[0].output.any() and (found := _one_value(checks, judgements)):
        return found
    search = partial(_Search, checks, of_file=judgements[0].report.subject != "target")
    usual, own = search(runs, 1 / 2), [*checks.mistakes, *checks.more_mistakes(runs[0].trial), *swapped_bytes(layer)]
    # An input that is kept for good is known only in the run that follows it.
    stale = partial(usual.first_of, [input_ignored], 1 if runs[0].trial.earlier else None)
    if found := usual.first_of(each for each in own if not each.is_unlikely) or stale():
        return found
    if (layer.quantised or layer.output.type in FLOATS) and (fit := fitted([(run.trial, run.many) for run in runs])):
        return [fit]
    if found := _one_value(checks, judgements) or _unmoved(checks, judgements):
        return found
    # A large formula has more mutants than the budget allows, so each further kind of mistake has its own.
    if any(run.wrong is not None and run.wrong.mean() >= LEAST_MISPLACED_SHARE for run in runs):
        moves = search(runs, 1 / 4)
        # Both can be true: three channels in a block of four are also rows with a pitch of four.
        found = moves.first_of(shifts(layer)) or moves.first_of(reorderings(layer)) + moves.first_of(pitches(layer))
    # Of so many similar mistakes, the limits for f16 sums would fit a wrong one.
    narrow = [run._replace(trial=_with_f32_sums(run.trial)) for run in runs]
    found = found or search(narrow, 1 / 4).first_of(each for each in own if each.is_unlikely)
    return found or ([_CUT_SHORT] if usual.is_exhausted else [])


def explain(checks: Checks, case: Case, runs: Sequence[Judgement]) -> list[Finding]:
    """Return the findings on the cause of a failure.

    `runs` are of one output, a failing one first. The passing ones rule out mistakes that would have shown there.
    """
    layer = runs[0].data.params.layer
    if max(spec.size for spec in layer.specs.values()) > LARGEST_TENSOR:
        return [Finding("diagnosis-skipped", "The tensors are too large to try the usual mistakes on; try --shrink.")]
    if any(note.code == "few-digits" for note in case.notes):
        return []  # the printing would be taken for reduced precision

    def enough(some: Sequence[Judgement]) -> bool:
        least = LEAST_WRONG_CODES if layer.quantised else LEAST_WRONG_FLOATS
        return sum(run.report.mismatches for run in some) >= least

    def rejudge(run: Judgement, other: Layer, standard: Standard) -> Judgement:
        data = run.data._replace(params=run.data.params._replace(layer=other))
        return judge(checks, case, data, run.report.subject, other.output.from_matrix(run.output), standard)

    # On special data a mistake has side effects, such as an overflow, that only a formula's graph follows.
    ordinary = [
        run for run in runs if not (run.report.failed and pass_named(checks.passes, layer, run.data.name).special)
    ]
    runs = ordinary if enough(ordinary) and not layer.formula else runs
    with np.errstate(all="ignore"):
        found = _cause(checks, case, runs) if enough(runs) else []
        needs_hints = found in ([], [_CUT_SHORT]) and not case.params.limits.fixed
        return [*checks.hints(runs, rejudge), *found] if needs_hints else found
