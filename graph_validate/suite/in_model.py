"""What is different for a case that is a layer of a model: the user chose neither its shape nor its data."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from graph_validate.case.describe import command
from graph_validate.case.generated import with_generated_data
from graph_validate.core.dtypes import FLOATS, Rounding
from graph_validate.core.keys import Keys
from graph_validate.core.params import ARRAY, Case
from graph_validate.core.results import Finding, Place
from graph_validate.graph import Graph
from graph_validate.layers.table import find_operator
from graph_validate.report.result import Result
from graph_validate.suite.shrink import shrink
from graph_validate.verify.doubts import Doubt

PRINTED_DECIMALS = 3, 4, 5
CHANCE_OF_DECIMALS = 0.01  # the highest chance that a value has so few decimals without being rounded
SURELY_RIGHT = 2**-6  # as a share of the largest output: a few roundings in bf16
# A report's case has this in place of a tensor that is in no file, and these keys to say where it comes from.
FROM_MODEL, MODEL_KEYS = "<from model>", ("model", "model-case")
ModelInputs = Literal["seeded", "varied", "uniform"]  # the last two are the user's


class InModel(NamedTuple):
    place: Place
    name: str
    words: tuple[str, ...]  # after `graph-validate model`
    inputs: ModelInputs
    if_wrong: tuple[Finding, ...] = ()  # what else is known of a failure
    overflow: Finding | None = None  # an overflow that arises here, and reaches an output of the model


def placed(result: Result, origin: InModel) -> Result:
    case = {name: FROM_MODEL if value == ARRAY else value for name, value in result.case.items()}
    if FROM_MODEL in case.values() or "type" not in case:  # or it is none of our layers
        case |= zip(MODEL_KEYS, (list(origin.words), origin.name), strict=True)
    result = replace(result, case=case, place=origin.place)
    if result.verdict == "fail":
        return replace(result, findings=[*result.findings, *origin.if_wrong])
    if origin.overflow and result.verdict != "error":
        return replace(result, verdict="inconclusive", findings=[origin.overflow])
    return result


def dead_branch(doubt: Doubt, inputs: ModelInputs) -> tuple[str, Finding]:
    """Return the verdict and the finding for a tensor that is surely right, on data that would hide most faults."""
    if inputs == "uniform":
        return "inconclusive", doubt._replace(advice="Give the model an input whose values differ.").finding
    return "pass", Finding("dead-branch", f"Warning: it is right, but with this data {doubt.reason}.")


def second_look(graph: Graph, inputs: ModelInputs, diagnose: bool = True) -> Result:
    case, result = graph.case, graph.result(diagnose)
    if result.verdict == "fail" and "actual" in case.files:
        if decimals := _decimals_that_explain(case, result):
            reason = f"the dumped values were rounded to {decimals} decimals, and are off only in the last"
            doubt = Doubt("few-digits", "error", reason, "Dump all digits.")
            return replace(result, verdict="inconclusive", findings=[doubt.finding])
        return _with_wider_operands(case, result, inputs)
    if result.verdict != "inconclusive" or graph.tally.doubt is None:
        return result
    if "actual" in case.files:
        return _if_surely_right(case, result, graph.tally.doubt, inputs)
    # Other data cannot make up for an error on this data, nor for an input of the user's that leaves only NaN.
    cause = graph.tally.doubt.cause
    is_our_nan = cause == "not-finite" and inputs == "seeded"
    return graph.on_generated_data(result) if cause == "data" or is_our_nan else result


def _with_wider_operands(case: Case, result: Result, inputs: ModelInputs) -> Result:
    """Judge a failed 16-bit dump again, as if the runtime had its operands with more digits than it dumped.

    ONNX Runtime, for one, passes f32 between the operators of an f16 model, and rounds only what it dumps.
    """
    layer = case.params.layer
    narrow = {
        role: Rounding(FLOATS[spec.type].unit_roundoff, FLOATS[spec.type].tiny * FLOATS[spec.type].unit_roundoff)
        for role, spec in layer.inputs.items()
        if spec.type in ("f16", "bf16") and role not in ("weights", "bias") and case.rounding[role].lossless
    }
    if not narrow or find_operator(layer.operator).is_exact(layer) or layer.formula or case.params.limits.fixed:
        return result
    graph = Graph(case._replace(rounding={**case.rounding, **narrow})).run()
    if graph.tally.verdict == "fail":
        return result
    again = second_look(graph, inputs)
    message = "Warning: it is right only if the runtime had its operands with more digits than the dump shows."
    return replace(again, findings=[*again.findings, Finding("wider-operands", message)])


def _decimals_that_explain(case: Case, result: Result) -> int | None:
    """Return the decimals that the output was rounded to, if that explains its errors.

    No kernel rounds to decimals, so such a tensor was printed and read back, or typed in.
    """
    actual = case.files["actual"]
    if actual.dtype != np.float32 or case.params.limits.fixed or len(np.unique(actual)) < 2:
        return None
    for decimals in PRINTED_DECIMALS:
        if (actual.astype(np.float64).round(decimals).astype(np.float32) == actual).all():
            telling = np.spacing(np.abs(actual).max() / 2).item() * 2 * 10**decimals < CHANCE_OF_DECIMALS
            explained = all(each.max_abs_error <= 10**-decimals + each.abs_limit for each in result.passes)
            return decimals if telling and explained else None
    return None


def _has_wide_limits(case: Case) -> bool:
    """Whether the limits are wide. Under narrow ones, zeros pass only if the right values are next to nothing."""
    params, keys = case.params, case.params.keys
    coarse = not params.layer.quantised and params.arithmetic(ours=False) != "f32"
    by_user = params.limits.fixed or params.limits.share or keys.get("ulps")
    return bool(coarse or by_user or keys.get("dynamic") or keys.get("method") == "winograd")


def _if_surely_right(case: Case, result: Result, doubt: Doubt, inputs: ModelInputs) -> Result:
    """Pass a dumped layer that is surely right, though its data proves nothing, as for a mask or a dead branch."""
    if doubt.cause != "data" or (
        doubt.code == "weak-tolerance" and (case.files["actual"] != case.params.layer.output.zero).any()
    ):
        return result
    if doubt.code != "weak-evidence" and _has_wide_limits(case):  # then being within them says nothing
        sizes = np.abs(case.files["actual"].astype(np.float32) - case.params.layer.output.zero)
        if result.passes[0].max_abs_error > SURELY_RIGHT * sizes.max(initial=0, where=np.isfinite(sizes)):
            return result
    verdict, finding = dead_branch(doubt, inputs)
    others = [each for each in result.findings if each != doubt.finding]
    return replace(result, verdict=verdict, findings=[*others, finding])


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
