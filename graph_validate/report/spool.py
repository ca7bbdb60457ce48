"""The results of a run, kept on disk so that memory does not grow with the number of cases."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from graph_validate.core.results import WEAK_EVIDENCE
from graph_validate.report.model import Overview, Subject
from graph_validate.report.result import Result

INTERRUPTED = 130


class Stop(NamedTuple):
    """Why a run ended before its last case, or without all its files."""

    reason: str
    exit_code: int | None  # None leaves it to the cases that ran


class Spool:
    def __init__(self, planned: int, allow_unsupported: bool, strict: bool, model: Subject | None = None) -> None:
        self.model = model and Overview(model)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (lives as long as the run)
        self._end = 0
        self.verdicts: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        self.warned = 0
        self.stop: Stop | None = None
        self._planned, self._allow_unsupported, self._strict = planned, allow_unsupported and not strict, strict

    def add(self, result: Result) -> None:
        data = pickle.dumps(result)
        self._end += os.pwrite(self._file.fileno(), len(data).to_bytes(8) + data, self._end)
        self.verdicts[result.verdict] += 1
        self.outcomes[self.outcome_of(result)] += 1
        self.warned += bool(result.warnings)
        if self.model:
            self.model.add(result)

    def outcome_of(self, result: Result) -> str:
        """As the exit code counts it."""
        weak = self._strict and any(warning.code in WEAK_EVIDENCE for warning in result.warnings)
        return "inconclusive" if weak and result.outcome == "pass" else result.outcome

    def __iter__(self) -> Iterator[Result]:
        at = 0
        while at < self._end:
            size = int.from_bytes(os.pread(self._file.fileno(), 8, at))
            yield pickle.loads(os.pread(self._file.fileno(), size, at + 8))
            at += 8 + size

    def close(self) -> None:
        self._file.close()

    @property
    def unsupported_counts(self) -> bool:
        """Even where unsupported cases are allowed, a run in which none passed has validated nothing."""
        return not (self._allow_unsupported and self.outcomes["pass"])

    @property
    def exit_code(self) -> int:
        if self.stop and self.stop.exit_code:
            return self.stop.exit_code
        if self.outcomes["fail"]:
            return 1
        if self.outcomes["error"] or (self.outcomes["unsupported"] and self.unsupported_counts):
            return 3
        return 4 if self.outcomes["inconclusive"] or (self._strict and not self.outcomes) else 0

    @property
    def not_run(self) -> int:
        return self._planned - self.outcomes.total()

    @property
    def ending(self) -> str:
        """Empty for a run that went to its end."""
        left = f", with {self.not_run} of {self._planned} cases not run" * bool(self.not_run)
        return f"The run ended early{left}: {self.stop.reason}" if self.stop else ""

    def summary(self) -> str:
        words = {"pass": "passed", "fail": "failed", "error": "with an error"}
        parts = [f"{count} {words.get(name, name)}" for name, count in self.outcomes.most_common()]
        total, warned = self.outcomes.total(), f"; {self.warned} with a warning" * bool(self.warned)
        return f"{total} case{'s' * (total != 1)}: {', '.join(parts) or 'none ran'}{warned}"
