"""Gather the judgements of all a case's runs into one verdict."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from graph_validate.core.dtypes import Array
from graph_validate.core.keys import OUTPUT_FILES
from graph_validate.core.params import Case
from graph_validate.core.results import CaseResult, Finding, PassReport, Ran
from graph_validate.core.tensors import NO_TENSORS
from graph_validate.files.debug_record import DebugRecord
from graph_validate.formulas.graph import Node
from graph_validate.verify.checks import Checks, Judgement
from graph_validate.verify.compare import merge
from graph_validate.verify.doubts import WEAK_TOLERANCE, Doubt, lost_at
from graph_validate.verify.input_range import InputRange
from graph_validate.verify.judge import error_maps
from graph_validate.verify.passes import PassData, pass_named
from graph_validate.verify.sensitivity import Sensitivity
from graph_validate.verify.where import locate
from graph_validate.verify.why import explain

KEPT_BYTES = 64 * 2**20  # of runs that are kept for the diagnosis, beyond the first failing one
KEPT_PER_PASS = 4
KEPT_MISMATCHES = 16  # a tiny output takes many failing runs to give enough evidence
# Values that a kernel never wrote, or took from its buffer or from a gap, follow from no way of computing.
_NOT_COMPUTED = {"never-written", "output-read", "row-pitch", "view-offset"}
_SUBJECTS = {"target": "The target's output", "actual": "The actual file", "reference": "The reference file"}


class Judged(NamedTuple):
    subject: str
    output: str


class Tally:
    def __init__(self, checks: Checks, case: Case) -> None:
        self._checks, self.case = checks, case
        self.ran = Ran("none", "the actual file") if "actual" in case.files else Ran(case.params.run.target)
        self.records: list[DebugRecord] = []
        self.failing_data: PassData | None = None
        self.failing_outputs = NO_TENSORS
        self._findings = {finding.code: finding for finding in case.notes}
        self._stopped: str | None = None
        self._reports: dict[tuple[str, Judged], PassReport] = {}
        self._kept: dict[Judged, list[Judgement]] = {}
        self._kept_bytes = 0
        self._wrong: dict[Judged, Array] = {}
        self._ranges: dict[Judged, InputRange] = {}
        self._not_tried: dict[str, str] = {}
        self._unproved: dict[str, Judgement | None] = dict.fromkeys(
            case.params.layer.outputs
        )  # with the first run in doubt
        self._lost: dict[str, Node | None] = {}
        self._error: Doubt | None = None
        self._sensitivity = {name: Sensitivity(checks, case) for name in case.params.layer.outputs}
        self.last: Judgement | None = None  # the last run of a formula on the user's data

    def note(self, finding: Finding) -> None:
        self._findings.setdefault(finding.code, finding)

    def fault(self, finding: Finding, data: PassData) -> None:
        """Record a finding that fails the case, whatever the values are."""
        self.note(finding)
        self.failing_data = self.failing_data or data

    def not_tried(self, data: str, reason: str) -> None:
        self._not_tried.setdefault(data, reason)
        listing, reasons = "; ".join(self._not_tried), " ".join(dict.fromkeys(self._not_tried.values()))
        message = f"Warning: not tried, since the target declined it: {listing}. It said: {reasons}"
        self._findings["not-tried"] = Finding("not-tried", message)

    def stop(self, verdict: str, message: str) -> None:
        self._stopped = verdict
        self.note(Finding(verdict, message))

    @property
    def reason(self) -> str:
        """The message that says why the case was stopped."""
        return self._findings[str(self._stopped)].message

    def add(self, judgement: Judgement, runs: Iterable[Judgement] = ()) -> None:
        """Count one judgement. If it is of a stack that has passed, `runs` are the single runs in that stack."""
        report = judgement.report
        if judgement.standard.users_data and judgement.data.params.layer.formula:
            self.last = judgement
        subject, output = judged = Judged(report.subject, report.output)
        if total := self._reports.get((report.name, judged)):
            first_failure = report.failed and not total.failed
            merge(total, report)
        else:
            total, first_failure = self._reports.setdefault((report.name, judged), replace(report)), report.failed
        if report.failed and judgement.wrong is not None:
            self._wrong[judged] = self._wrong.get(judged, False) | judgement.wrong
            if self._checks.of_one_value(judgement.data.params.layer):
                self._ranges.setdefault(judged, InputRange()).add(judgement)
        is_evidence = first_failure or (report.failed and total.mismatches <= KEPT_MISMATCHES)
        room = max(KEPT_PER_PASS - total.runs + report.runs, 1 if is_evidence else 0)
        kept = self._kept.setdefault(judged, [])
        for run in islice(runs if report.runs > 1 else [judgement], room):
            size = sum(tensor.nbytes for tensor in run.data.tensors.values()) + run.output.nbytes
            if self._kept_bytes + size <= KEPT_BYTES or (
                report.failed and not any(each.report.failed for each in kept)
            ):
                kept.append(run._replace(tiles=(), unjudged=None))
                self._kept_bytes += size
        params = self.case.params
        # A saved run is replayed to see whether that one failure is gone.
        replay = params.labels.pass_name and subject == "target"
        proves, doubt = replay or pass_named(self._checks.passes, params.layer, report.name).proves, judgement.doubt
        if not self.failing_data and not report.failed and subject != "reference":
            self._sensitivity[output].add(judgement)
        if doubt and doubt.cause == "error":  # no other run makes up for that
            self._error = doubt
        elif subject != "reference" and proves and output in self._unproved:
            self._unproved[output] = self._unproved[output] or judgement
            if doubt is None:
                del self._unproved[output]

    @property
    def doubt(self) -> Doubt | None:
        """Why the runs that did not fail prove too little."""
        labels = self.case.params.labels
        insensitive = next(filter(None, (each.doubt for each in self._sensitivity.values())), None)
        if self._error or insensitive or not self._unproved or (labels.pass_name and labels.backed_by):
            return insensitive or self._error
        output, run = next(iter(self._unproved.items()))
        doubt = (run and run.doubt) or Doubt("inconclusive", "data", f"the {labels.pass_name} pass only finds faults")
        if run and doubt is not WEAK_TOLERANCE and (step := self._lost_at(output, run)):
            doubt = lost_at(doubt, step.line, run.standard.accumulator)
        if len(self.case.params.layer.outputs) > 1:
            doubt = doubt._replace(reason=f"for {output}, {doubt.reason}")
        return (
            doubt._replace(advice="Run it together with the other passes of its case.") if labels.pass_name else doubt
        )

    def _lost_at(self, output: str, run: Judgement) -> Node | None:
        """Return the step at which the limits are lost. It is cached, since it works out the whole formula again."""
        if output not in self._lost:
            self._lost[output] = self._checks.lost_at(run)
        return self._lost[output]

    def fill(self, result: CaseResult, diagnose: bool) -> None:
        """Give the result its passes, findings and maps."""
        params = self.case.params
        result.passes = list(self._reports.values())
        result.findings = [note for note in self._findings.values() if note.code != "few-digits" or self.failing_data]
        if result.verdict == "fail" and diagnose:
            self._diagnose(result)
        elif result.verdict == "inconclusive" and (doubt := self.doubt):
            result.findings.append(doubt.finding)
        elif result.verdict == "pass" and self._unproved:
            message = f"This pass proves little alone; it counts together with {params.labels.backed_by}."
            result.findings.append(Finding("backed-by", message))
        if result.verdict == "pass":
            result.findings += self._files_differ()

    @property
    def verdict(self) -> str:
        if self.failing_data:
            return "fail"
        return self._stopped or ("inconclusive" if self.doubt else "pass")

    def _special_data(self) -> list[Finding]:
        """Report a failure that only special data shows. Special passes come last, so all ordinary data has passed."""
        assert self.failing_data is not None
        name, params, _, repeat = self.failing_data
        special = pass_named(self._checks.passes, params.layer, name).special
        if not special or self.case.files:
            return []
        offsets = ", ".join(f"{key} {value}" for key, value in params.layer.scale_keys().items() if "offset" in key)
        held = special[repeat % len(special)] + (f"; {offsets}" if offsets else "")
        return [Finding("special-data", f"Only special data shows it. The first run that fails has {held}.")]

    def _diagnose(self, result: CaseResult) -> None:
        failing = {
            judged: sorted(runs, key=lambda run: not run.report.failed)
            for judged, runs in self._kept.items()
            if any(run.report.failed for run in runs)
        }
        if not failing:
            result.findings += self._special_data()
            return
        # A formula's later outputs often follow from its first wrong one, so only that is looked into.
        output = next(iter(failing)).output
        runs = {subject: own for (subject, name), own in failing.items() if name == output}
        computed = not self._findings.keys() & _NOT_COMPUTED
        causes = {subject: explain(self._checks, self.case, runs[subject]) if computed else [] for subject in runs}
        for subject in runs if ("reference", output) in self._kept else ():
            if not any(cause.code == "operand-off" for cause in causes[subject]):
                others = {each.subject for each in self._kept} - {each.subject for each in failing}
                right = [f" {_SUBJECTS[other]} agrees with ours." for other in others]
                message = f"{_SUBJECTS[subject]} is off from our own reference.{''.join(right)}"
                result.findings.append(Finding(f"{subject}-off", message))
        first, *later = runs
        places = [
            finding for (subject, _), own in failing.items() if subject == first for finding in self._where(own[0])
        ]
        result.findings += [*places, *self._special_data(), *causes[first]]
        for subject in later:
            new = (cause for cause in causes[subject] if cause not in causes[first])
            result.findings += [cause._replace(message=f"{_SUBJECTS[subject]}: {cause.message}") for cause in new]
        result.maps = error_maps(self._checks, self.case, runs[first][0])

    def _where(self, run: Judgement) -> list[Finding]:
        layer, judged = run.data.params.layer, Judged(run.report.subject, run.report.output)
        if (wrong := self._wrong.get(judged)) is not None:
            window = self._checks.window(layer)
            findings = locate(layer.output, layer.output.from_matrix(wrong), window.border if window else None)
            if judged in self._ranges and (ranges := self._ranges[judged].findings(self._kept[judged])):
                findings = [each for each in findings if each.code not in ("everywhere", "scattered")] + ranges
        else:
            excess = f"the errors are {run.report.rms_error_to_limit:.3g} times what rounding can explain"
            findings = [Finding("tensor-wide", f"Each value is within its worst-case bound, but together {excess}.")]
        prefix = f"Output {layer.part}: " if layer.part else ""
        return [each._replace(message=prefix + each.message) for each in findings]

    def _files_differ(self) -> list[Finding]:
        files = self.case.files
        if "actual" not in files or "reference" not in files:
            return []
        pairs = list(zip(*(self.case.outputs(subject).values() for subject in OUTPUT_FILES), strict=True))
        count = sum(int(((one != other) & ((one == one) | (other == other))).sum()) for one, other in pairs)
        size = sum(one.size for one, _ in pairs)
        message = f"The actual and the reference file are both right, and differ in {count} of {size} values."
        return [Finding("files-differ", message)] if count and not self.case.params.limits.fixed else []
