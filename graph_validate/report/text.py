"""Wording and numbers that all the reports share."""

from typing import Any

from graph_validate.core.results import Result


def number(value: float, digits: int = 3) -> str:
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def place(at: dict[str, int]) -> str:
    return " ".join(f"{axis}={index}" for axis, index in at.items())


def ran_line(result: Result) -> str:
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


def parameters(case: dict[str, Any]) -> str:
    """The layer in one line."""
    layer = case["layer"]
    if "type" not in case:  # an operator of a model that is none of our layers
        return str(layer)
    parts = [f"{layer} {case['type']} {case['layout']}"]
    sizes = {"n": "batch", "h": "height", "w": "width", "c": "channels"}
    parts.append("input " + "x".join(str(case[sizes[axis]]) for axis in case["layout"]))
    if "weights-height" in case:
        parts.append(f"kernel {case['weights-height']}x{case['weights-width']}")
        pads = ",".join(str(case[f"padding-{side}"]) for side in ("top", "bottom", "left", "right"))
        parts.append(f"padding {case['padding-mode']}" + ("" if case["padding-mode"] == "valid" else f" {pads}"))
        for name in ("stride", "dilation"):
            if (case[f"{name}-y"], case[f"{name}-x"]) != (1, 1):
                parts.append(f"{name} {case[f'{name}-y']}x{case[f'{name}-x']}")
    usual = {"groups": 1, "activation": "none", "weights-type": case["type"], "accumulator": None, "tolerance": "auto"}
    shown = (
        "ofm",
        "depth-multiplier",
        "num-outputs",
        "block-size",
        *usual,
        "rel-tolerance",
        "abs-tolerance",
        "tolerance-num",
    )
    parts += [f"{name} {case[name]}" for name in shown if name in case and case[name] != usual.get(name)]
    parts += [name for name in ("no-bias", "per-channel", "weights-as-inputs") if case.get(name)]
    return ", ".join([*parts, f"seed {case['seed']}"])


def headline(result: Result) -> str:
    """Why a case did not succeed, in one line."""
    if result.verdict == "pass":
        return "It passed, but was expected to fail." if result.outcome == "fail" else ""
    causes = [finding.message.partition("\n")[0] for finding in result.findings if finding.code != "default-scales"]
    return " ".join(causes) or "The output is wrong."
