"""What leads the report on a model: the coverage, the guilty operator, and the errors along the graph."""

import math
import re
from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from graph_validate.core.keys import Keys
from graph_validate.report.result import Result
from graph_validate.report.text import tensor_names

RANKED_FROM = 4  # with this many wrong operators in a dump, the order of the graph says little, so they are ranked
MOST_NAMED = 8


class Ranked(NamedTuple):
    snr_db: float
    name: str


class Divergence(NamedTuple):
    """Where a dump first differs from the first one."""

    dump: int
    operator: int | None
    tensor: str | None
    message: str


class Subject(NamedTuple):
    """What is known of the model before any case runs."""

    path: str
    target: str
    inputs: Mapping[str, tuple[int, ...]]
    computing: Mapping[int, str]  # the kind of each operator that coverage counts
    notes: list[str]
    divergences: list[Divergence]
    run_keys: Keys  # these name the library that made the outputs, on which a layer can be tried alone
    seconds: float = 0  # the time that it took to make the cases
    cases: int = 0  # the count, before a filter or a shard picks some
    every_result: Callable[[], Iterable[Result]] = tuple  # runs all the cases, picked or not


class Point(NamedTuple):
    """One operator in the plot."""

    operator: int
    name: str
    verdict: str
    ratio: float  # its largest error over the limit


def _point(result: Result) -> Point:
    assert result.place is not None
    ratios = (max(each.max_error_to_limit, each.rms_error_to_limit or 0) for each in result.passes)
    ratio = max(ratios, default=0)
    # A crash has no error, and neither has a zero of the wrong sign.
    return Point(
        result.place.operator,
        result.name,
        result.verdict,
        math.inf if result.verdict == "fail" and ratio <= 1 else ratio,
    )


class Overview:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.device: str | None = None
        self._first: Result | None = None
        self._noisiest: Result | None = None
        self._noisy: list[Ranked] = []
        self._points: dict[int, Point] = {}
        self._judged: set[int] = set()
        self._gaps: set[int] = set()
        self._dead: set[int] = set()
        self._shown: set[object] = set()
        self.repeats: set[str] = set()  # the cases that repeat the verdict of an earlier one of their group
        self.reasons = Counter[tuple[str, str]]()  # unsupported cases, by operator kind and reason
        self._wordings: dict[str, str] = {}  # the first of the reasons that differ only in names and numbers

    def add(self, result: Result) -> None:
        if (place := result.place) is None:
            return
        self.device = self.device or (result.ran.device if result.ran.kernel else None)
        if result.verdict == "fail" and self._first is None:
            self._first = result
        if result.verdict == "pass" and result.has("dead-branch"):
            self._dead.add(place.operator)
        elif result.verdict in ("pass", "fail"):
            self._judged.update(place.members if result.verdict == "fail" else [place.operator])
        elif result.verdict != "inconclusive":
            self._gaps.add(place.operator)
        if result.verdict == "unsupported":
            reason = result.findings[-1].message.partition("\n")[0]
            self.reasons[place.kind, self._wordings.setdefault(re.sub(r"'.*?'|\d+", "", reason), reason)] += 1
        if place.group:
            group = place.group, place.dump, result.verdict, result.case.get("actual")
            if group in self._shown:
                self.repeats.add(result.name)
            self._shown.add(group)
        ratios = [each.snr_db for each in result.passes if each.failed and each.snr_db is not None]
        if result.verdict == "fail" and ratios and result.name not in self.repeats:
            if not self._noisy or min(ratios) < self._noisy[0].snr_db:
                self._noisiest = result
            insort(self._noisy, Ranked(min(ratios), result.name), key=lambda each: each.snr_db)
        point = _point(result)
        self._points[place.operator] = max(
            self._points.get(place.operator, point), point, key=lambda each: (each.verdict == "fail", each.ratio)
        )

    @property
    def ranking(self) -> list[Ranked]:
        """The failing cases, the noisiest first, if there are at least RANKED_FROM."""
        return self._noisy if len(self._noisy) >= RANKED_FROM else []

    @property
    def guilty(self) -> Result | None:
        """The first wrong case, which is the one that gets shrunk, or else the noisiest of many."""
        is_shrunk = self._first is not None and self._first.shrunk
        return self._noisiest if self.ranking and not is_shrunk else self._first

    def is_guilty(self, result: Result) -> bool:
        return self.guilty is not None and self.guilty.name == result.name

    @property
    def points(self) -> list[Point]:
        return sorted(self._points.values())

    @property
    def dead(self) -> int:
        """The number of operators that are right, but on data that would hide most faults."""
        return len((self._dead - self._judged - self._gaps).intersection(self.subject.computing))

    @property
    def unchecked(self) -> Counter[str]:
        right = (self._judged | self._dead) - self._gaps
        return Counter(kind for index, kind in self.subject.computing.items() if index not in right)

    @property
    def checked(self) -> int:
        return len(self.subject.computing) - self.dead - self.unchecked.total()

    @property
    def coverage(self) -> str:
        parts = [f"{self.checked} of {len(self.subject.computing)} computing operators checked"]
        if self.dead:
            parts.append(f"{self.dead} right on data that proves little")
        if self.unchecked:
            parts.append("not " + ", ".join(f"{count} {kind}" for kind, count in self.unchecked.most_common()))
        return "; ".join(parts)

    @property
    def model(self) -> str:
        shapes = (f"{name} {'x'.join(map(str, shape)) or 'scalar'}" for name, shape in self.subject.inputs.items())
        more = len(self.subject.inputs) - MOST_NAMED
        return ", ".join((self.subject.path, *islice(shapes, MOST_NAMED), *([f"{more} more"] if more > 0 else [])))

    @property
    def target(self) -> str:
        return self.subject.target + (f": {self.device}" if self.device else "")

    @property
    def answer(self) -> str:
        if self.guilty is None or self.guilty.place is None:
            return "none among those that were checked" if self.unchecked or self.dead else "none"
        place = self.guilty.place
        if place.group:
            return f"the group of operators {place.group}, from {self.guilty.name} ({place.kind}) on"
        return f"{self.guilty.name}: {place.kind}, which writes {tensor_names(place.outputs)}"

    @property
    def lines(self) -> Iterable[tuple[str, str]]:
        """The lines that lead the report, each with its label."""
        yield from (
            ("model", self.model),
            ("target", self.target),
            ("coverage", self.coverage),
            ("guilty", self.answer),
        )
        if ranking := self.ranking:
            worst = ", ".join(f"{each.name} {each.snr_db:.1f} dB" for each in ranking[:MOST_NAMED])
            more = ", ..." if len(ranking) > MOST_NAMED else ""
            yield (
                "noisiest",
                f"of {len(ranking)} that fail, by signal-to-noise ratio on their own inputs: {worst}{more}",
            )
        yield from (("dumps", each.message) for each in self.subject.divergences)
        yield from (("note", note) for note in self.subject.notes)

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that a model adds to the JSON report."""
        total, subject = len(self.subject.computing), self.subject
        model = {"path": subject.path, "target": self.target, "inputs": dict(subject.inputs), "notes": subject.notes}
        return {
            "guilty": self.guilty.name if self.guilty is not None else None,
            "ranking": [each.name for each in self.ranking],
            "coverage": {
                "computing": total,
                "checked": self.checked,
                "dead": self.dead,
                "unchecked": dict(self.unchecked),
            },
            "model": model | {"partings": [each._asdict() for each in subject.divergences]},
        }
