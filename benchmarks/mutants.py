"""Make the small mistakes that kernel authors make, one at a time, in our own kernel sources."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_OPERATORS = {
    " < ": " <= ",
    " <= ": " < ",
    " > ": " >= ",
    " >= ": " > ",
    " == ": " != ",
    " + ": " - ",
    " - ": " + ",
    " * ": " + ",
    " / ": " % ",
    " % ": " / ",
    " && ": " || ",
    " || ": " && ",
    " += ": " -= ",
    " -= ": " += ",
    " << ": " >> ",
    " >> ": " << ",
    " = 0; ": " = 1; ",
    "ALL(0)": "ALL(1)",
    "-INFINITY": "0",
}
_CONFUSED = (
    ("stride_x", "stride_y"),
    ("dilation_x", "dilation_y"),
    ("width", "height"),
    ("out_width", "out_height"),
    ("weights_width", "weights_height"),
    ("staged_width", "staged_height"),
    ("padding_left", "padding_top"),
    ("channels", "out_channels"),
    ("group_inputs", "group_outputs"),
    ("offset", "output_offset"),
    ("output_min", "output_max"),
    ("kx", "ky"),
    ("dx", "dy"),
    ("low", "high"),
    ("min", "max"),
    ("least", "most"),
    ("fmin", "fmax"),
    ("at_least", "at_most"),
    ("first_steps", "second_steps"),
    ("rows", "columns"),
    ("row_step", "pixel_step"),
    ("before", "after"),
    ("size", "value_size"),
    ("alpha", "beta"),
    ("vaddq_f32", "vsubq_f32"),
    ("vaddq_s32", "vsubq_s32"),
    ("vminq_s32", "vmaxq_s32"),
)
_SWAPS = dict(_CONFUSED) | {second: first for first, second in _CONFUSED}
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
# A call or an assignment that is a whole line, or the body of a one-line loop or `if`.
_STATEMENT = re.compile(
    r"^ +(?:(?:UNROLLED )?(?:for|if) \(.*?\) )?(?P<body>\*?[\w>.-]+(?:\[.*\])?(?:\(| [-+]?= ).*;) *$"
)


class Mutant(NamedTuple):
    file: str  # from the package's folder
    line: int
    before: str
    after: str

    @property
    def label(self) -> str:
        """Without the line number, so that it survives edits elsewhere in the file."""
        change = f"dropped {self.before.strip()}" if self.after.strip() == ";" else self.after.strip()
        return f"{Path(self.file).name}: {change}"

    def applied_to(self, source: str) -> str:
        lines = _without_comments(source).splitlines()
        lines[self.line - 1] = self.after
        return "\n".join(lines) + "\n"


def _without_comments(source: str) -> str:
    return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), source)


def _variants(line: str) -> Iterator[str]:
    for operator, other in _OPERATORS.items():
        for match in re.finditer(re.escape(operator), line):
            yield line[: match.start()] + other + line[match.end() :]
    for match in re.finditer(r"\w+", line):
        if match[0] in _SWAPS:
            yield line[: match.start()] + _SWAPS[match[0]] + line[match.end() :]
    if statement := _STATEMENT.match(line):
        yield line[: statement.start("body")] + ";"


def mutants_of(package: Path, file: str) -> Iterator[Mutant]:
    for number, line in enumerate(_without_comments((package / file).read_text()).splitlines(), 1):
        if not line.lstrip().startswith(("#if", "#elif", "#include", "typedef")):
            yield from (Mutant(file, number, line, after) for after in _variants(line))
