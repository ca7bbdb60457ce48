"""The results of a run, and the exit code that they add up to."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from graph_validate.core.results import UNTRIED, Finding
from graph_validate.files.shelf import Shelf
from graph_validate.report.model import Overview, Subject
from graph_validate.report.result import Result

INTERRUPTED = 130
JUDGED = "pass", "fail"
MOSTLY_DEAD = Finding("weak-evidence", "Nothing was proved, since most operators are such. Use another input.")


class Stop(NamedTuple):
    """Why a run ended before its last case, or without all its files."""

    reason: str
    exit_code: int | None  # None leaves it to the cases that ran


class AllowedGaps(NamedTuple):
    """Which gaps in coverage a run may have, and still exit with 0."""

    declined: bool  # cases that the target does not take
    unjudged: bool  # what a runtime computed, and we could not judge
    untried: bool  # data that a passing case did not get, and a run of no cases


class Spool:
    def __init__(self, planned: int, allowed: AllowedGaps, model: Subject | None = None) -> None:
        self.model = model and Overview(model)
        self._planned, self._allowed = planned, allowed
        self._on_disk, self._in_memory = Shelf(), list[Result]()
        self._verdicts, self._outcomes = Counter[str](), Counter[str]()
        self._warned = self._dead = 0
        self.stop: Stop | None = None

    def add(self, result: Result) -> None:
        try:
            if self._in_memory:
                self._in_memory.append(result)
            else:
                self._on_disk.put(result)
        except OSError:  # a full temporary disk must not cost the reports
            self._in_memory.append(result)
        self._verdicts[result.verdict] += 1
        self._outcomes[outcome := self.outcome_of(result)] += 1
        self._warned += bool(result.warnings)
        self._dead += self._is_dead(result, outcome)
        if self.model:
            self.model.add(result)

    def outcome_of(self, result: Result) -> str:
        """Return the result's outcome as the exit code counts it."""
        if not self._allowed.untried and result.verdict == result.outcome == "pass" and any(map(result.has, UNTRIED)):
            return "inconclusive"
        is_a_gap = result.has("unjudged") and self._allowed.declined and not self._allowed.unjudged
        return "unjudged" if is_a_gap else result.outcome

    @staticmethod
    def _is_dead(result: Result, outcome: str) -> bool:
        return result.verdict == outcome == "pass" and result.has("dead-branch")

    @cached_property
    def _is_whole_model_dead(self) -> bool:
        """Whether most of the whole model is dead branches. A shard or a filter may have picked only such cases."""
        if self.model is None or self.model.subject.cases == self._planned:
            return True
        judged = [each.has("dead-branch") for each in self.model.subject.every_result() if each.verdict in JUDGED]
        return 2 * sum(judged) > len(judged)

    @property
    def _unproved(self) -> int:
        """The number of dead-branch passes that count as inconclusive: all of them, if they are most of a model."""
        are_most = 2 * self._dead > sum(self._verdicts[verdict] for verdict in JUDGED)
        return self._dead if are_most and self._is_whole_model_dead else 0

    def _with_unproved(self, counts: Counter[str]) -> Counter[str]:
        return counts - Counter({"pass": self._unproved}) + Counter(inconclusive=self._unproved)

    @property
    def verdicts(self) -> Counter[str]:
        return self._with_unproved(self._verdicts)

    @property
    def outcomes(self) -> Counter[str]:
        return self._with_unproved(self._outcomes)

    @property
    def warned(self) -> int:
        return self._warned - self._unproved

    def __iter__(self) -> Iterator[Result]:
        for result in chain(self._on_disk, self._in_memory):
            if self._unproved and self._is_dead(result, self.outcome_of(result)):
                result = replace(result, verdict="inconclusive", findings=[*result.findings, MOSTLY_DEAD])
            yield result

    @property
    def unsupported_counts(self) -> bool:
        """Whether unsupported cases fail the run. They do even where allowed, if none passed: nothing was validated."""
        return not (self._allowed.declined and self._outcomes["pass"])

    @property
    def exit_code(self) -> int:
        outcomes = self.outcomes
        if self.stop and self.stop.exit_code:
            return self.stop.exit_code
        if outcomes["fail"]:
            return 1
        if outcomes["error"] or (outcomes["unsupported"] and self.unsupported_counts):
            return 3
        return 4 if outcomes["inconclusive"] or outcomes["unjudged"] or not (self._allowed.untried or outcomes) else 0

    @property
    def not_run(self) -> int:
        return self._planned - self._outcomes.total()

    @property
    def ending(self) -> str:
        """The sentence on why the run ended early, or "" if it went to its end."""
        left = f", with {self.not_run} of {self._planned} cases not run" if self.not_run else ""
        return f"The run ended early{left}: {self.stop.reason}" if self.stop else ""

    def summary(self) -> str:
        words = {"pass": "passed", "fail": "failed", "error": "with an error", "unjudged": "not judged"}
        parts = [f"{count} {words.get(name, name)}" for name, count in self.outcomes.most_common()]
        total, warned = self._outcomes.total(), f"; {self.warned} with a warning" if self.warned else ""
        return f"{total} case{'' if total == 1 else 's'}: {', '.join(parts) or 'none ran'}{warned}"
