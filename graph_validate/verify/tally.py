"""Gather the judgements of all a case's runs into one Result."""

import math
from dataclasses import replace

from graph_validate.case.describe import case_keys, command
from graph_validate.case.load import Case
from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding, PassReport, Ran, Result
from graph_validate.files.debug_record import DebugRecord
from graph_validate.verify.compare import merge
from graph_validate.verify.judge import Judgement, error_maps
from graph_validate.verify.passes import PassData

KEPT_BYTES = 64 * 2**20  # of runs that are kept for the diagnosis, beyond the first failing one
KEPT_PER_PASS = 4
KEPT_MISMATCHES = 16  # a tiny output takes many failing runs to give enough evidence
# The other passes try one tap, or one pattern: they find faults, but cannot vouch for a kernel.
PROVING_PASSES = ("random", "exact", "user")
_SUBJECTS = {"target": "The target's output", "actual": "The actual file", "reference": "The reference file"}


def _caveat(judgement: Judgement) -> str | None:
    """Where a run proves something, but much less than usual."""
    (name, params, tensors), standard = judgement.data, judgement.standard
    if standard.winograd and standard.accumulator == "f16" and not params.fixed_tolerance:
        return "Winograd's limit for f16 sums is so wide that a lost tap can pass"
    if name == "user" and tensors.weights is not None:
        for role, tensor, zero in (
            ("input", tensors.input, params.offset),
            ("weights", tensors.weights, params.weights_offset),
        ):
            if (tensor == (zero or 0)).all():
                return f"the {role} tensor is all zero, so only the bias was checked"
    return None


class Tally:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.ran = Ran("none", "the actual file") if "actual" in case.files else Ran(case.params.target)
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
        size = sum(tensor.nbytes for tensor in judgement.data.tensors.by_role().values()) + judgement.output.nbytes
        kept = self._kept.setdefault(subject, [])
        telling = (
            first_failure or total.runs <= KEPT_PER_PASS or (report.failed and total.mismatches <= KEPT_MISMATCHES)
        )
        fits = telling and self._kept_bytes + size <= KEPT_BYTES
        if fits or (report.failed and not any(run.report.failed for run in kept)):
            kept.append(judgement)
            self._kept_bytes += size
        if subject != "reference" and (report.name in PROVING_PASSES or self.case.params.pass_):
            self._proved |= judgement.blind is None
            self._blind = self._blind or judgement.blind
            if judgement.blind is None and not report.failed and (caveat := _caveat(judgement)):
                self.note(Finding("weak-evidence", f"Warning: {caveat}."))

    def result(self, diagnose: bool = True) -> Result:
        params = self.case.params
        result = Result(params.name, self._verdict(), case_keys(params), self.ran, command(params))
        result.passes, result.records = list(self._reports.values()), self.records
        result.findings = [note for note in self._findings.values() if note.code != "few-digits" or self.failing_data]
        if result.verdict == "fail" and diagnose:
            self._diagnose(result)
        elif result.verdict == "inconclusive":
            result.findings.append(Finding("inconclusive", f"Nothing was proved: {self._blind}."))
        elif result.verdict == "pass" and not self._proved:
            if params.fixed_tolerance:
                result.findings.append(Finding("weak-tolerance", f"Warning: under these limits {self._blind}."))
            else:
                message = f"This pass proves little alone; it counts together with {params.backed_by}."
                result.findings.append(Finding("backed-by", message))
        if self.ran.seconds and params.weighted:
            operations = 2 * math.prod(params.shapes.output) * params.geometry.depth
            result.ran = self.ran._replace(gflops=operations / self.ran.seconds / 1e9)
        return result

    def _verdict(self) -> str:
        params = self.case.params
        if self.failing_data:
            return "fail"
        if self._stopped:
            return self._stopped
        return (
            "pass" if self._proved or params.fixed_tolerance or (params.pass_ and params.backed_by) else "inconclusive"
        )

    def _diagnose(self, result: Result) -> None:
        failing = [subject for subject, runs in self._kept.items() if any(run.report.failed for run in runs)]
        if not failing:
            return
        # Imported here: a passing run should not wait for the table of mistakes.
        from graph_validate.verify.where import locate
        from graph_validate.verify.why import explain

        if "reference" in self._kept:
            for subject in failing:
                right = [f" {_SUBJECTS[other]} agrees with ours." for other in self._kept if other not in failing]
                message = f"{_SUBJECTS[subject]} is off from our own reference.{''.join(right)}"
                result.findings.append(Finding(f"{subject}-off", message))
        subject = failing[0]
        runs = sorted(self._kept[subject], key=lambda run: not run.report.failed)
        if subject in self._wrong:
            result.findings += locate(self.case.params, self._wrong[subject])
        else:
            message = (
                f"Each value is within its worst-case bound, but together the errors are "
                f"{runs[0].report.rms_error_to_limit:.3g} times what rounding can explain."
            )
            result.findings.append(Finding("tensor-wide", message))
        result.findings += explain(self.case, runs)
        result.maps = error_maps(self.case, runs[0])
