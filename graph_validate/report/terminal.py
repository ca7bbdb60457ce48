"""One case in the terminal. All text goes in as rich's Text, never as markup."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from graph_validate.core.results import CaseResult, Element, ErrorMaps
from graph_validate.core.text import printable
from graph_validate.report.text import number, operator_line, place, ran_line

STYLES = {"pass": "green", "fail": "red", "error": "magenta", "unsupported": "yellow", "inconclusive": "yellow"}
_GRADES = {
    "half": "half: it needs the limits for arithmetic in f16",
    "mixed": "mixed: it meets the limits for sums in f32",
}
_INDENT = " " * 12


def make_console(stderr: bool = False) -> Console:
    # Soft wrapping keeps a command on one line, so that it can be copied.
    return Console(stderr=stderr, soft_wrap=True, markup=False, highlight=False, emoji=False)


def labelled(label: str, text: str, style: str = "") -> Text:
    body = printable(text, keep="\n").replace("\n", f"\n{_INDENT}")
    return Text.assemble((f"  {label:<10}", "dim"), (body, style))


def title(result: CaseResult) -> Text:
    expected = {"pass": " (expected to fail)", "fail": " (as expected)"}.get(result.verdict, "")
    suffix = expected if result.case.get("expect") == "fail" else ""
    return Text.assemble(
        (result.verdict.upper(), f"bold {STYLES[result.outcome]}"), " ", printable(result.name), suffix
    )


def _against(error: float, limit: float) -> str:
    return f"{number(error)} (limit {number(limit)})" if error else "0"


def _pass_table(result: CaseResult) -> Iterator[Text]:
    two_subjects = len({report.subject for report in result.passes}) > 1
    rows = [("pass", "values", "mismatches", "max abs error", "max rel error", "")]
    for report in result.passes:
        share = f" ({report.mismatches / max(report.compared, 1):.1%})" if report.mismatches else ""
        rms = "" if report.rms_error_to_limit is None else f"RMS {number(report.rms_error_to_limit, 2)} of its limit"
        errors = _against(report.max_abs_error, report.abs_limit), _against(report.max_rel_error, report.rel_limit)
        name = report.subject if two_subjects else report.name
        if report.output != "output":
            name += f" {report.output}"
        rows.append((name, str(report.compared), f"{report.mismatches}{share}", *errors, rms))
    widths = [max(9, *(len(row[column]) + 1 for row in rows)) for column in range(len(rows[0]))]
    styles = ["dim", *("red" if report.failed else "" for report in result.passes)]
    for row, style in zip(rows, styles, strict=True):
        yield Text("  " + " ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(), style)


def _element(element: Element) -> str:
    given = "" if element.input is None else f"for {number(element.input, 9)}, "
    values = f"got {number(element.actual, 9)}, expected {number(element.expected, 9)}"
    return f"{place(element.at)}: {given}{values}, limit {number(element.limit)}"


def _map(maps: ErrorMaps) -> Iterator[Text]:
    def cells(ratios: list[float]) -> str:
        return "".join("." if ratio <= 1 else "#" for ratio in ratios)

    if max(maps.by_channel) <= 1:
        return
    if len(maps.by_position) * len(maps.by_position[0]) > 1:
        yield labelled(
            "positions" if maps.position_axes == "hw" else f"by {', '.join(maps.position_axes)}",
            "\n".join(map(cells, maps.by_position)),
        )
    yield labelled("channels" if maps.channel_axis == "c" else f"by {maps.channel_axis}", cells(maps.by_channel))


def case_lines(result: CaseResult) -> Iterator[Text]:
    yield title(result)
    yield labelled("layer", result.outline)
    if result.place:
        yield labelled("operator", printable(operator_line(result.place)))
    if note := result.case.get("note"):
        yield labelled("note", printable(note))
    yield labelled("ran", ran_line(result))
    if result.passes:
        yield from _pass_table(result)
    grades = {report.grade for report in result.passes if report.max_abs_error}
    if result.verdict == "pass" and (grade := next((each for each in _GRADES if each in grades), None)):
        yield labelled("grade", _GRADES[grade])
    if report := next((report for report in result.passes if report.failed and report.worst), None):
        yield labelled("worst", "\n".join(map(_element, report.worst[:3])))
    if result.maps:
        yield from _map(result.maps)
    for finding in result.findings:
        label = "finding" if result.verdict == "fail" else "note" if result.verdict == "pass" else "cause"
        yield labelled(label, finding.message, "" if result.verdict == "pass" else "bold")
    yield labelled("repeat", result.reproduce)
    if result.shrunk:
        yield labelled("smallest", result.shrunk.reproduce)
        yield labelled("passes", result.shrunk.nearest_pass or "no smaller case passes")


def print_case(console: Console, result: CaseResult) -> None:
    console.print(Text("\n").join(case_lines(result)))


def plain_text(result: CaseResult) -> str:
    return "\n".join(line.plain for line in case_lines(result))
