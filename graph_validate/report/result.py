"""The Result that the Python API returns."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from graph_validate.core.results import CaseResult
from graph_validate.files.debug_record import DebugRecord


@dataclass
class Result(CaseResult):
    """The verdict on one case, with what supports it."""

    records: list[DebugRecord] = field(default_factory=list, repr=False)

    def __bool__(self) -> bool:
        """Whether the case passed, so that `assert validate(...)` can fail."""
        return self.verdict == "pass"

    def __str__(self) -> str:
        from graph_validate.report.terminal import plain_text  # rich is slow to import, and most results are not shown

        return plain_text(self)

    def to_dict(self) -> dict[str, Any]:
        """Return this case's entry in the JSON report."""
        entry: dict[str, Any] = {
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
        if self.place:
            entry["place"] = self.place
        return {name: _strict(value) for name, value in entry.items()}


def _strict(value: Any) -> Any:
    """Convert to plain JSON values. JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return value
