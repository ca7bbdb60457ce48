"""What came of a case. The terminal, JSON, JUnit and HTML reports are views of it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

VERDICTS = ("pass", "fail", "error", "unsupported", "inconclusive")
UNTRIED = "dead-branch", "not-tried", "target-unused"  # under --strict, a pass with one of these is inconclusive
WARNINGS = *UNTRIED, "wider-operands", "nondeterministic"


class Finding(NamedTuple):
    """One thing that was noticed. `code` is stable; docs/verdict.md lists the codes."""

    code: str
    message: str


VectorBits: TypeAlias = dict[str, int]  # the length of the vectors of each scalable extension: sve, sme or rvv


class Ran(NamedTuple):
    """What really produced the output."""

    target: str
    device: str | None = None
    kernel: str | None = None
    seconds: float | None = None
    gflops: float | None = None
    vector_bits: tuple[VectorBits, ...] = ()  # one for each time that the case ran, if its code is scalable


class Element(NamedTuple):
    at: dict[str, int]
    actual: float
    expected: float
    limit: float
    input: float | None = None  # the argument, if the layer is a function of one value


class ErrorMaps(NamedTuple):
    """The largest error, as a multiple of its limit, in each cell. A cell of a large output covers several places."""

    by_position: list[list[float]]
    by_channel: list[float]
    histogram: list[int]  # counts between HISTOGRAM_EDGES
    position_axes: str = "hw"
    channel_axis: str = "c"


HISTOGRAM_EDGES = (0.0, 0.001, 0.01, 0.1, 0.5, 1.0, 2.0, 10.0, 100.0, 1000.0, math.inf)


@dataclass
class PassReport:
    """One pass, over all its repeats, for one of the outputs that were judged."""

    name: str
    subject: str  # target, actual or reference
    output: str = "output"  # the output's name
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
    snr_db: float | None = None  # the signal-to-noise ratio of a user's file that is not exact
    grade: str | None = None  # in 16 bits: "mixed", or "half" if a run needed the limits for f16 arithmetic
    scales: dict[str, Any] = field(default_factory=dict)
    worst: list[Element] = field(default_factory=list)


class Shrunk(NamedTuple):
    case: dict[str, Any]
    reproduce: str
    nearest_pass: str | None


class Place(NamedTuple):
    """Where a case lies in its model."""

    operator: int
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    group: str | None  # the operators that are judged together, such as 3-5,8
    dump: int

    @property
    def members(self) -> list[int]:
        runs = (part.split("-") for part in (self.group or str(self.operator)).split(","))
        return [index for ends in runs for index in range(int(ends[0]), int(ends[-1]) + 1)]


@dataclass
class CaseResult:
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
    outline: str = field(default="", repr=False)  # the layer in one line
    place: Place | None = field(default=None, repr=False)

    @property
    def outcome(self) -> str:
        """The verdict as the exit code counts it, given what the case expects."""
        if self.case.get("expect") == "fail":
            return {"fail": "pass", "pass": "fail"}.get(self.verdict, self.verdict)
        return self.verdict

    def has(self, code: str) -> bool:
        return any(finding.code == code for finding in self.findings)

    @property
    def warnings(self) -> list[Finding]:
        """The findings that a reader of a pass must not miss. Any other verdict shows all its findings anyway."""
        return [finding for finding in self.findings if finding.code in WARNINGS] if self.verdict == "pass" else []
