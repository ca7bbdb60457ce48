"""The results of a run, kept on disk so that memory does not grow with the number of cases."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator

from graph_validate.report.result import Result


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (lives as long as the run)
        self._end = 0
        self.verdicts: Counter[str] = Counter()
        self.outcomes: Counter[str] = Counter()
        self.interrupted = False
        self.broken = False  # by a file that could not be read or written after all
        self.allow_unsupported = False

    def add(self, result: Result) -> None:
        data = pickle.dumps(result)
        self._end += os.pwrite(self._file.fileno(), len(data).to_bytes(8) + data, self._end)
        self.verdicts[result.verdict] += 1
        self.outcomes[result.outcome] += 1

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
        return not (self.allow_unsupported and self.outcomes["pass"])

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if self.broken:
            return 2
        if self.outcomes["fail"]:
            return 1
        if self.outcomes["error"] or (self.outcomes["unsupported"] and self.unsupported_counts):
            return 3
        return 4 if self.outcomes["inconclusive"] else 0

    def summary(self) -> str:
        words = {"pass": "passed", "fail": "failed", "error": "with an error"}
        parts = [f"{count} {words.get(name, name)}" for name, count in self.outcomes.most_common()]
        total = self.outcomes.total()
        return f"{total} case{'s' * (total != 1)}: {', '.join(parts) or 'none ran'}"
