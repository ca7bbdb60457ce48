"""Gather the judgements of all a case's runs into one verdict."""

from dataclasses import replace

from graph_validate.core.dtypes import Array
from graph_validate.core.params import Case
from graph_validate.core.results import CaseResult, Finding, PassReport, Ran
from graph_validate.files.debug_record import DebugRecord
from graph_validate.verify.checks import Checks, Judgement
from graph_validate.verify.compare import merge
from graph_validate.verify.judge import error_maps
from graph_validate.verify.passes import PassData, pass_named
from graph_validate.verify.where import locate
from graph_validate.verify.why import explain

KEPT_BYTES = 64 * 2**20  # of runs that are kept for the diagnosis, beyond the first failing one
KEPT_PER_PASS = 4
KEPT_MISMATCHES = 16  # a tiny output takes many failing runs to give enough evidence
_SUBJECTS = {"target": "The target's output", "actual": "The actual file", "reference": "The reference file"}


class Tally:
    def __init__(self, checks: Checks, case: Case) -> None:
        self._checks, self.case = checks, case
        self.ran = Ran("none", "the actual file") if "actual" in case.files else Ran(case.params.run.target)
        self.records: list[DebugRecord] = []
        self.failing_data: PassData | None = None
        self.failing_output: Array | None = None
        self._findings = {finding.code: finding for finding in case.notes}
        self._stopped: str | None = None
        self._reports: dict[tuple[str, str], PassReport] = {}
        self._kept: dict[str, list[Judgement]] = {}
        self._kept_bytes = 0
        self._wrong: dict[str, Array] = {}
        self._proved = False
        self._blind: str | None = None

    def note(self, finding: Finding) -> None:
        self._findings.setdefault(finding.code, finding)

    def fault(self, finding: Finding, data: PassData) -> None:
        """Something that fails the case whatever the values are."""
        self.note(finding)
        self.failing_data = self.failing_data or data

    def stop(self, verdict: str, message: str) -> None:
        self._stopped = verdict
        self.note(Finding(verdict, message))

    def add(self, judgement: Judgement) -> None:
        report, subject = judgement.report, judgement.report.subject
        if total := self._reports.get((report.name, subject)):
            first_failure = report.failed and not total.failed
            merge(total, report)
        else:
            total, first_failure = self._reports.setdefault((report.name, subject), replace(report)), report.failed
        if report.failed:
            if judgement.wrong is not None:
                self._wrong[subject] = (
                    self._wrong[subject] | judgement.wrong if subject in self._wrong else judgement.wrong
                )
            if self.failing_data is None:
                self.failing_data, self.failing_output = judgement.data, judgement.output
        size = sum(tensor.nbytes for tensor in judgement.data.tensors.values()) + judgement.output.nbytes
        kept = self._kept.setdefault(subject, [])
        telling = (
            first_failure or total.runs <= KEPT_PER_PASS or (report.failed and total.mismatches <= KEPT_MISMATCHES)
        )
        fits = telling and self._kept_bytes + size <= KEPT_BYTES
        if fits or (report.failed and not any(run.report.failed for run in kept)):
            kept.append(judgement)
            self._kept_bytes += size
        params = self.case.params
        if subject != "reference" and (
            params.labels.pass_name or pass_named(self._checks.passes, params.layer, report.name).proves
        ):
            self._proved |= judgement.blind is None
            self._blind = self._blind or judgement.blind
            if judgement.blind is None and not report.failed and (caveat := self._checks.caveat(judgement)):
                self.note(Finding("weak-evidence", f"Warning: {caveat}."))

    def fill(self, result: CaseResult, diagnose: bool) -> None:
        """Give the result its passes, findings and maps."""
        params = self.case.params
        result.passes = list(self._reports.values())
        result.findings = [note for note in self._findings.values() if note.code != "few-digits" or self.failing_data]
        if self.verdict == "fail" and diagnose:
            self._diagnose(result)
        elif self.verdict == "inconclusive":
            result.findings.append(Finding("inconclusive", f"Nothing was proved: {self._blind}."))
        elif self.verdict == "pass" and not self._proved:
            if params.limits.fixed:
                result.findings.append(Finding("weak-tolerance", f"Warning: under these limits {self._blind}."))
            else:
                message = f"This pass proves little alone; it counts together with {params.labels.backed_by}."
                result.findings.append(Finding("backed-by", message))

    @property
    def verdict(self) -> str:
        params = self.case.params
        if self.failing_data:
            return "fail"
        if self._stopped:
            return self._stopped
        return (
            "pass"
            if self._proved or params.limits.fixed or (params.labels.pass_name and params.labels.backed_by)
            else "inconclusive"
        )

    def _diagnose(self, result: CaseResult) -> None:
        failing = [subject for subject, runs in self._kept.items() if any(run.report.failed for run in runs)]
        if not failing:
            return
        if "reference" in self._kept:
            for subject in failing:
                right = [f" {_SUBJECTS[other]} agrees with ours." for other in self._kept if other not in failing]
                message = f"{_SUBJECTS[subject]} is off from our own reference.{''.join(right)}"
                result.findings.append(Finding(f"{subject}-off", message))
        subject = failing[0]
        runs = sorted(self._kept[subject], key=lambda run: not run.report.failed)
        if subject in self._wrong:
            layer = self.case.params.layer
            wrong = layer.output.from_matrix(self._wrong[subject])
            result.findings += locate(layer.output, wrong, self._checks.border(layer))
        else:
            message = (
                f"Each value is within its worst-case bound, but together the errors are "
                f"{runs[0].report.rms_error_to_limit:.3g} times what rounding can explain."
            )
            result.findings.append(Finding("tensor-wide", message))
        result.findings += explain(self._checks, self.case, runs)
        result.maps = error_maps(self._checks, self.case, runs[0])
