"""Wording and numbers that all the reports share."""

from collections.abc import Sequence

from graph_validate.core.results import CaseResult, Place

LONGEST_NAME = 70


def number(value: float, digits: int = 3) -> str:
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def place(at: dict[str, int]) -> str:
    return " ".join(f"{axis}={index}" for axis, index in at.items())


def tensor_names(names: Sequence[str]) -> str:
    """List the names, shortened: converters join the names of all that they fuse. The JSON report has them whole."""
    return ", ".join(
        name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 23]}...{name[-20:]}" for name in names
    )


def operator_line(at: Place) -> str:
    together = f"; judged together with the operators {at.group}" if at.group else ""
    return f"{at.kind}: {tensor_names(at.inputs) or 'constants'} -> {tensor_names(at.outputs)}{together}"


def ran_line(result: CaseResult) -> str:
    ran = result.ran
    if "actual" in result.case:
        return f"nothing; judged {result.case['actual']}"
    if ran.kernel is None:
        return f"nothing on {ran.target}"
    line = f"{ran.kernel} on {ran.target}: {ran.device}"
    if ran.seconds is not None and result.case["iterations"] > 1:
        line += f"; {duration(ran.seconds)}" + (f", {ran.gflops:.3g} GFLOP/s" if ran.gflops else "")
        line += f" (median of {result.case['iterations']})"
    return line


def warning_lines(result: CaseResult) -> str:
    return "\n".join(warning.message for warning in result.warnings)


def headline(result: CaseResult) -> str:
    """Return why a case did not succeed, or its warnings, in one line."""
    if result.verdict == "pass":
        return (
            "It passed, but was expected to fail."
            if result.outcome == "fail"
            else warning_lines(result).replace("\n", " ")
        )
    causes = [finding.message.partition("\n")[0] for finding in result.findings if finding.code != "default-scales"]
    return " ".join(causes) or "The output is wrong."
