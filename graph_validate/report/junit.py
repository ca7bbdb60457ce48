"""The JUnit report, in the form that Jenkins's junit-10.xsd describes."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from xml.etree.ElementTree import Element, SubElement, tostring

from graph_validate.core.results import CaseResult
from graph_validate.core.text import printable
from graph_validate.report.spool import Spool
from graph_validate.report.terminal import plain_text
from graph_validate.report.text import headline, warning_lines


def _tags(results: Spool) -> dict[str, str]:
    """Return the JUnit tag of each outcome. A CI server must show red wherever the exit code does."""
    unsupported = "error" if results.unsupported_counts else "skipped"
    return {
        "fail": "failure",
        "error": "error",
        "inconclusive": "error",
        "unjudged": "error",
        "unsupported": unsupported,
    }


def _testcase(result: CaseResult, tag: str | None) -> Element:
    names = {"name": printable(result.name), "classname": printable(f"graph-validate.{result.case['layer']}")}
    case = Element("testcase", names, time=f"{result.ran.seconds or 0:.3f}")
    if tag:
        problem = SubElement(case, tag, type=result.verdict, message=printable(headline(result)))
        problem.text = plain_text(result)
    if result.warnings:
        SubElement(case, "system-out").text = printable(warning_lines(result), keep="\n")
    return case


def _run_itself(results: Spool) -> Element | None:
    """Return a test case for the whole run, if it ended early or failed with no cases: no other would show that."""
    if not results.stop and (results.outcomes or not results.exit_code):
        return None
    case = Element("testcase", name="the whole run", classname="graph-validate", time="0")
    tag = "skipped" if results.stop and results.stop.exit_code is None else "error"
    SubElement(case, tag, type="ended-early", message=printable(results.ending or "No case ran."))
    return case


def render(results: Spool) -> Iterator[str]:
    tags, itself = _tags(results), _run_itself(results)
    totals = Counter([] if itself is None else [itself[0].tag])
    for outcome, count in results.outcomes.items():
        totals[tags.get(outcome, "")] += count
    counts = f'tests="{totals.total()}" failures="{totals["failure"]}" errors="{totals["error"]}"'
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="graph-validate" {counts}>\n'
    yield f'<testsuite name="graph-validate" {counts} skipped="{totals["skipped"]}">\n'
    guilty = [results.model.guilty] if results.model and results.model.guilty is not None else []
    if results.model:
        properties = Element("properties")
        for name, value in results.model.lines:
            SubElement(properties, "property", name=name, value=printable(value))
        yield tostring(properties, encoding="unicode") + "\n"
    for result in chain(guilty, (each for each in results if not guilty or each.name != guilty[0].name)):
        yield tostring(_testcase(result, tags.get(results.outcome_of(result))), encoding="unicode") + "\n"
    if itself is not None:
        yield tostring(itself, encoding="unicode") + "\n"
    yield "</testsuite>\n</testsuites>\n"
