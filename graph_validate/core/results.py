"""The one result type. The terminal, JSON, JUnit and HTML reports are views of it."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from graph_validate.files.debug_record import DebugRecord

VERDICTS = ("pass", "fail", "error", "unsupported", "inconclusive")


class Finding(NamedTuple):
    """One thing that was noticed. `code` is stable; docs/verdict.md lists the codes."""

    code: str
    message: str


class Ran(NamedTuple):
    """What really produced the output."""

    target: str
    device: str | None = None
    kernel: str | None = None
    seconds: float | None = None
    gflops: float | None = None


class Element(NamedTuple):
    at: dict[str, int]
    actual: float
    expected: float
    limit: float


class ErrorMaps(NamedTuple):
    """The largest error, as a multiple of its limit, in each cell. A cell of a large output covers several places."""

    by_position: list[list[float]]
    by_channel: list[float]
    histogram: list[int]  # counts between HISTOGRAM_EDGES


HISTOGRAM_EDGES = (0.0, 0.001, 0.01, 0.1, 0.5, 1.0, 2.0, 10.0, 100.0, 1000.0, math.inf)


@dataclass
class PassReport:
    """One pass, over all its repeats, for one of the outputs that were judged."""

    name: str
    subject: str  # target, actual or reference
    runs: int = 1
    compared: int = 0
    mismatches: int = 0
    failed: bool = False
    max_abs_error: float = 0.0
    abs_limit: float = 0.0  # the limit of the element with the largest error
    max_rel_error: float = 0.0
    rel_limit: float = 0.0
    max_error_to_limit: float = 0.0
    rms_error_to_limit: float | None = None  # for the tensor-wide and Winograd limits
    scales: dict[str, Any] = field(default_factory=dict)
    worst: list[Element] = field(default_factory=list)


class Shrunk(NamedTuple):
    case: dict[str, Any]
    reproduce: str
    nearest_pass: str | None


@dataclass
class Result:
    """The verdict on one case, with what supports it."""

    name: str
    verdict: str
    case: dict[str, Any]
    ran: Ran
    reproduce: str
    findings: list[Finding] = field(default_factory=list)
    passes: list[PassReport] = field(default_factory=list, repr=False)
    maps: ErrorMaps | None = field(default=None, repr=False)
    shrunk: Shrunk | None = None
    records: list[DebugRecord] = field(default_factory=list, repr=False)

    def __bool__(self) -> bool:
        """So that `assert validate(...)` can fail."""
        return self.verdict == "pass"

    def __str__(self) -> str:
        from graph_validate.report.terminal import plain_text

        return plain_text(self)

    @property
    def outcome(self) -> str:
        """The verdict as the exit code counts it, given what the case expects."""
        if self.case.get("expect") == "fail":
            return {"fail": "pass", "pass": "fail"}.get(self.verdict, self.verdict)
        return self.verdict

    def to_dict(self) -> dict[str, Any]:
        """This case's entry in the JSON report."""
        entry = {
            "name": self.name,
            "verdict": self.verdict,
            "case": self.case,
            "ran": self.ran,
            "findings": self.findings,
            "passes": [{item.name: getattr(report, item.name) for item in fields(report)} for report in self.passes],
            "reproduce": self.reproduce,
        }
        if self.shrunk:
            entry["shrunk"] = self.shrunk
        return {name: _strict(value) for name, value in entry.items()}


def _strict(value: Any) -> Any:
    """Plain JSON values. JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return value
