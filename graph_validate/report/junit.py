"""The JUnit report, in the form that Jenkins's junit-10.xsd describes."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from graph_validate.core.results import CaseResult
from graph_validate.core.text import printable
from graph_validate.report.spool import Spool
from graph_validate.report.terminal import plain_text
from graph_validate.report.text import headline


def _tags(results: Spool) -> dict[str, str]:
    """A CI server must show red wherever the exit code does."""
    unsupported = "error" if results.unsupported_counts else "skipped"
    return {"fail": "failure", "error": "error", "inconclusive": "error", "unsupported": unsupported}


def _testcase(result: CaseResult, tag: str | None) -> Element:
    names = {"name": printable(result.name), "classname": printable(f"graph-validate.{result.case['layer']}")}
    case = Element("testcase", names, time=f"{result.ran.seconds or 0:.3f}")
    if tag:
        problem = SubElement(case, tag, type=result.verdict, message=printable(headline(result)))
        problem.text = plain_text(result)
    return case


def render(results: Spool) -> Iterator[str]:
    tags = _tags(results)
    failures, errors, skipped = (
        sum(results.outcomes[outcome] for outcome, tag in tags.items() if tag == wanted)
        for wanted in ("failure", "error", "skipped")
    )
    counts = f'tests="{results.outcomes.total()}" failures="{failures}" errors="{errors}"'
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="graph-validate" {counts}>\n'
    yield f'<testsuite name="graph-validate" {counts} skipped="{skipped}">\n'
    for result in results:
        yield tostring(_testcase(result, tags.get(result.outcome)), encoding="unicode") + "\n"
    yield "</testsuite>\n</testsuites>\n"
