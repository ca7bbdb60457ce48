"""A model in the terminal: the answer first, and so nothing until the last case has run."""

import math
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from graph_validate.core.text import printable
from graph_validate.report.model import Overview, Point
from graph_validate.report.spool import Spool
from graph_validate.report.terminal import labelled, print_case, title
from graph_validate.report.text import headline

COLUMNS = 96
ROWS = (("100", 100), ("10", 10), ("limit", 1), ("0.1", 0.1), ("0.01", 0.01), ("0", -1))  # each label and its floor
MOST_LISTED = 12


def plot(points: Sequence[Point]) -> Iterator[Text]:
    """Yield the lines of the plot of error over limit. A column shows the worst of its operators."""
    width = math.ceil(len(points) / COLUMNS)
    cells = [points[start : start + width] for start in range(0, len(points), width)]
    worst = [
        max(cell, key=lambda point: (point.verdict == "fail", point.verdict == "pass", point.ratio)) for cell in cells
    ]
    yield Text("  error over limit, along the graph", "dim")
    for label, floor in ROWS:
        if floor > 1 and not any(point.ratio > floor for point in worst):
            continue
        line = Text(f"  {label:>9} ", "dim")
        for point in worst:
            if point.verdict not in ("pass", "fail"):
                line.append("?" if floor < 0 else "-" if floor == 1 else " ", "yellow" if floor < 0 else "dim")
            elif point.ratio > floor:
                line.append("#" if point.verdict == "fail" else ":", "bold red" if point.verdict == "fail" else "blue")
            else:
                line.append("-" if floor == 1 else " ", "dim")
        line.rstrip()
        yield line
    first, last = str(points[0].operator), str(points[-1].operator)
    axis = f"  {'operator':>9} {first}"
    if first != last:
        axis += " " + last.rjust(len(cells) - len(first) - 1)
    yield Text(axis, "dim")


def print_model(console: Console, results: Spool, overview: Overview) -> None:
    for label, text in overview.lines:
        console.print(
            labelled(label, printable(text), "bold red" if label == "guilty" and overview.guilty is not None else "")
        )
    if overview.guilty is not None:
        print_case(console, overview.guilty)
    if len(points := overview.points) > 1:
        console.print(Text("\n").join(plot(points)))
    told = overview.repeats | {overview.guilty.name if overview.guilty is not None else ""}
    lines: dict[str, list[Text]] = {"fail": [], "error": [], "inconclusive": [], "pass": []}
    for result in results:
        if result.name not in told and result.verdict in lines and (result.verdict != "pass" or result.warnings):
            group = f" (with {result.place.group})" if result.place and result.place.group else ""
            lines[result.verdict].append(title(result) + Text(printable(f"{group}  {headline(result)[:300]}")))
    for some in lines.values():
        for line in some[:MOST_LISTED]:
            console.print(line)
        if len(some) > MOST_LISTED:
            console.print(Text(f"and {len(some) - MOST_LISTED} more such; --json and --html hold them all", "dim"))
    for (kind, reason), count in overview.reasons.most_common(MOST_LISTED):
        console.print(labelled(f"{count} x", printable(f"unsupported {kind}: {reason[:300]}")))
