"""What is different for a case that is a layer of a model: the user chose neither its shape nor its data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graph_validate.case.describe import command
from graph_validate.case.load import load_case
from graph_validate.core.dtypes import FLOATS, Array, Rounding
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.params import Case, ExampleParams
from graph_validate.core.results import Finding
from graph_validate.graph import Graph
from graph_validate.layers.table import EXACT_IN_FLOATS, find_operator
from graph_validate.report.result import Result
from graph_validate.suite.shrink import shrink
from graph_validate.verify.judge import NOTHING_FINITE

NOTICEABLE = 1e-3  # of a value, in f32
PRINTED_DECIMALS = 3, 4, 5
CHANCE_OF_DECIMALS = 0.01  # that a value which was not rounded has so few


def with_generated_data(case: Case, run_keys: Keys) -> Iterator[Case]:
    """The same shape: first with scales of our choice, which keeps its command short, and then with the model's."""
    operator, layer = find_operator(case.params.layer.operator), case.params.layer
    keys = {name: value for name, value in case.params.keys.items() if name not in operator.file_keys} | dict(run_keys)
    scales = {} if layer.output.type == "int32" else layer.scale_keys()
    for left_out in (scales, {}) if scales else ({},):
        try:
            yield load_case(operator.name, {name: value for name, value in keys.items() if name not in left_out})
        except InputError:
            continue


def is_a_long_sum(params: ExampleParams) -> bool:
    layer, operator = params.layer, find_operator(params.layer.operator)
    terms = max(operator.terms(layer), operator.shared_terms(layer))
    return layer.output.type == "f32" and terms * FLOATS["f32"].unit_roundoff > NOTICEABLE


def long_sum_warning(error: float, values: Array) -> list[Finding]:
    """A kernel that adds one term after another may lose this much, but few do."""
    largest = np.abs(values).max(initial=0, where=np.isfinite(values))
    if not error > NOTICEABLE * largest > 0:
        return []
    message = f"Warning: it is off by {error / largest:.1%} of its largest value, which only so long a sum can excuse."
    return [Finding("weak-evidence", message)]


def second_look(case: Case, result: Result) -> Result:
    if result.verdict == "pass" and "actual" in case.files and is_a_long_sum(case.params):
        result.findings += long_sum_warning(result.passes[0].max_abs_error, case.files["actual"])
    if result.verdict != "fail" or "actual" not in case.files:
        return _with_more_evidence(case, result) if result.verdict == "inconclusive" else result
    if decimals := _decimals_that_explain(case, result):
        message = (
            f"Nothing was proved: the dumped values were rounded to {decimals} decimals, and are off only in the last."
        )
        return replace(result, verdict="inconclusive", findings=[Finding("few-digits", f"{message} Dump all digits.")])
    return _with_wider_operands(case, result)


def _with_wider_operands(case: Case, result: Result) -> Result:
    """ONNX Runtime, for one, passes f32 between the operators of an f16 model, and rounds only what it dumps."""
    layer = case.params.layer
    narrow = {
        role: Rounding(FLOATS[spec.type].unit_roundoff, FLOATS[spec.type].tiny * FLOATS[spec.type].unit_roundoff)
        for role, spec in layer.inputs.items()
        if spec.type in ("f16", "bf16") and role not in ("weights", "bias") and case.rounding[role].lossless
    }
    if not narrow or layer.operator in EXACT_IN_FLOATS or case.params.limits.fixed:
        return result
    again = Graph(case._replace(rounding={**case.rounding, **narrow})).run().result(diagnose=False)
    message = "Warning: it is right only if the runtime had its operands with more digits than the dump shows."
    again.findings.append(Finding("weak-evidence", message))
    return again if again.verdict == "pass" else result


def _decimals_that_explain(case: Case, result: Result) -> int | None:
    """No kernel rounds to decimals, so such a tensor was printed and read back, or typed in."""
    actual = case.files["actual"]
    if actual.dtype != np.float32 or case.params.limits.fixed or len(np.unique(actual)) < 2:
        return None
    for decimals in PRINTED_DECIMALS:
        if (actual.astype(np.float64).round(decimals).astype(np.float32) == actual).all():
            telling = np.spacing(np.abs(actual).max()) * 10**decimals < CHANCE_OF_DECIMALS
            explained = all(each.max_abs_error <= 10**-decimals + each.abs_limit for each in result.passes)
            return decimals if telling and explained else None
    return None


def _has_wide_limits(case: Case) -> bool:
    """Under any others, zeros would pass only because the right values are next to nothing."""
    params = case.params
    coarse = not params.layer.quantised and params.arithmetic(ours=False) != "f32"
    sums = find_operator(params.layer.operator).terms(params.layer) > 1
    return (coarse and sums) or bool(params.keys.get("dynamic")) or params.keys.get("method") == "winograd"


def _with_more_evidence(case: Case, result: Result) -> Result:
    """For a layer whose real data proves nothing, such as that of a mask or of a dead branch."""
    message = next(each.message for each in result.findings if each.code == "inconclusive")
    reason = message.removeprefix("Nothing was proved: ").partition(" (")[0].rstrip(".")
    others = [each for each in result.findings if each.code != "inconclusive"]
    if "actual" in case.files:
        if (
            NOTHING_FINITE in reason
            or "overflow" in reason
            or (_has_wide_limits(case) and any(each.max_abs_error for each in result.passes))
        ):
            return result
        warning = Finding("weak-evidence", f"Warning: it is right, but with this data {reason}.")
        return replace(result, verdict="pass", findings=[*others, warning])
    for generated in with_generated_data(case, {}):
        again = Graph(generated).run().result()
        if again.verdict in ("pass", "fail"):
            note = Finding("generated-data", f"This is its shape with generated data, since with the model's {reason}.")
            return replace(again, findings=[note, *again.findings])
    return result


def shrink_in_model(case: Case, result: Result, run_keys: Keys) -> None:
    candidates = list(with_generated_data(case, run_keys))
    if "actual" in case.files and not run_keys:
        advice = (
            f" To try this shape on one, or with --export elsewhere: {command(candidates[0].params)}"
            if candidates
            else ""
        )
        result.findings.insert(0, Finding("not-shrunk", f"A dump has no target to shrink on.{advice}"))
        return
    verdict = "cannot run"
    for generated in candidates:
        again = Graph(generated).run().result(diagnose=False)
        if again.verdict == "fail":
            result.shrunk = shrink(generated.params, again)
            return
        verdict = "passes, so the fault needs the model's values" if again.verdict == "pass" else f"is {again.verdict}"
    result.findings.insert(0, Finding("not-shrunk", f"With generated data this shape {verdict}. Use --save."))
