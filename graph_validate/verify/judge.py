"""Judge one output of one run: hold it to every limit that applies, and tell whether passing proves anything."""

from collections.abc import Iterable, Iterator

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.params import Case
from graph_validate.core.results import ErrorMaps, PassReport
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.expected import Expected, Standard
from graph_validate.verify import doubts
from graph_validate.verify.checks import Checks, Judgement, Overall
from graph_validate.verify.compare import Comparison, compare
from graph_validate.verify.doubts import Doubt
from graph_validate.verify.fixed_limits import fixed_limits
from graph_validate.verify.limits import expected_tiles
from graph_validate.verify.maps import MapBuilder
from graph_validate.verify.passes import PassData, pass_named

MOST_SCALES = 2**20  # in a report. Those of a language model's output layer would outgrow its weights
MOST_KEPT = 2**20  # of a formula's outputs, whose limits are kept for the faults that are tried next


def standard_for(checks: Checks, case: Case, data: PassData, subject: str) -> Standard:
    params, name, rounding = case.params, data.name, {}
    if subject != "target":
        files = {role: role for role in params.layer.inputs}
        files["output"] = params.layer.output_key(subject, data.params.layer.part)
        rounding = {role: case.rounding[file] for role, file in files.items() if file in case.rounding}
    ours = subject == "target" and params.conventions.ours
    return Standard(
        arithmetic=params.arithmetic(ours),
        accumulator=params.accumulator(ours),
        pass_name=name,
        exact=pass_named(checks.passes, params.layer, name).exact,
        rounding={role: value for role, value in rounding.items() if not value.lossless},
    )


def _held_to(checks: Checks, run: Judgement, tiles: Iterable[Expected], stop_early: bool = False) -> Judgement:
    """Hold the run's output to the tiles. Only its data, standard, output and the names in its report are read."""
    params, layer, named = run.data.params, run.data.params.layer, run.report
    grade = None if params.limits.fixed else run.standard.grade
    scales = {
        name: each
        for name, each in layer.scale_keys().items()
        if not isinstance(each, tuple) or len(each) <= MOST_SCALES
    }
    report = PassReport(named.name, named.subject, named.output, grade=grade, scales=scales)
    share = fixed_limits(checks, params).share
    look_closely = bool(grade and run.standard.users_data and layer.output.type in FLOATS)
    comparison = compare(layer, tiles, run.output, report, share, stop_early=stop_early, look_closely=look_closely)
    run = Judgement(*run[:3], report, comparison.wrong, off_by=comparison.off_by, unjudged=comparison.unjudged)
    if report.failed:
        return run
    overall = None if params.limits.fixed or not comparison.finite else _overall(checks, run, comparison)
    if overall and overall.error_to_limit is not None:
        report.rms_error_to_limit, report.failed = overall.error_to_limit, overall.error_to_limit > 1
    # A tensor-wide limit leaves out the values that the user's share forgives, so it needs most of them.
    catches_zeros = bool(overall and overall.catches_zeros and share < 1 / 2)
    return run if report.failed else run._replace(doubt=_doubt(checks, run, comparison, catches_zeros))


def _excuse_of_f16(checks: Checks, case: Case, run: Judgement) -> str | None:
    """Return why meeting the limits for f16 sums proves nothing for this output, or None if it does prove."""
    if run.unjudged is not None:
        mixed = run._replace(standard=run.standard._replace(accumulator="f32"))
        with np.errstate(all="ignore"):
            wrong = _held_to(checks, mixed, expected_tiles(checks, case, run.data, mixed.standard, run.output)).wrong
        if wrong is not None and (count := np.count_nonzero(wrong & run.unjudged)):
            return f"for {count} values, only a step that overflows or vanishes in f16 could excuse that"
    return checks.wide_in_f16(run)


def judge(
    checks: Checks, case: Case, data: PassData, subject: str, tensor: Array, standard: Standard | None = None
) -> Judgement:
    """`subject` is whose output `tensor` is: the target's, or the `actual` or `reference` file.

    Where sums may be in f16, the limits for sums in f32 are tried first, unless a `standard` is given.
    """
    layer, widest = data.params.layer, standard or standard_for(checks, case, data, subject)
    named = PassReport(data.name, subject, layer.part or next(iter(case.params.layer.outputs)))
    run = Judgement(data, widest, layer.output.as_matrix(tensor), named, None)
    has_grades = widest.grade == "half" and not standard and not data.params.limits.fixed
    standards = [widest._replace(accumulator="f32"), widest] if has_grades else [widest]
    for each in standards:
        with np.errstate(all="ignore"):
            tiles: Iterable[Expected] = expected_tiles(checks, case, data, each, run.output)
            kept = list(tiles) if layer.formula and each.users_data and layer.output.size <= MOST_KEPT else []
            run = _held_to(checks, run._replace(standard=each), kept or tiles, each is not widest)._replace(tiles=kept)
        if not run.report.failed:
            reason = _excuse_of_f16(checks, case, run) if run.report.grade == "half" else None
            return run._replace(doubt=doubts.needs_f16_sums(reason)) if reason else run
    if checks.of_one_value(layer):
        x = data.tensors[layer.first_role].reshape(layer.output.shape)
        run.report.worst = [each._replace(input=float(x[tuple(each.at.values())])) for each in run.report.worst]
    return run


def judge_again(checks: Checks, case: Case, run: Judgement, output: Array) -> Judgement:
    """Judge another output, given as a matrix, under the run's limits. A failure is not looked into."""
    tiles = run.tiles or expected_tiles(checks, case, run.data, run.standard, output)
    return _held_to(checks, run._replace(output=output), tiles, stop_early=True)


def _overall(checks: Checks, run: Judgement, comparison: Comparison) -> Overall | None:
    if not (together := comparison.together).count:
        return checks.overall(run)
    return Overall(together.to_limit(together.errors), catches_zeros=together.to_limit(together.values) > 1)


def judge_each(checks: Checks, case: Case, data: PassData, subject: str, outputs: Tensors) -> Iterator[Judgement]:
    return (judge(checks, case, data.only(name), subject, outputs[name]) for name in data.params.layer.outputs)


def _is_a_long_sum(checks: Checks, layer: Layer) -> bool:
    """Whether the worst case of the layer's f32 sums is a noticeable error, and nothing else in its limits is one."""
    terms = max(checks.terms(layer), checks.shared_terms(layer))
    is_plain = layer.output.type == "f32" and not layer.attrs.get("dynamic")
    return is_plain and terms * FLOATS["f32"].unit_roundoff > doubts.NOTICEABLE


def _doubt(checks: Checks, run: Judgement, comparison: Comparison, catches_zeros: bool) -> Doubt | None:
    name, params, tensors, _ = run.data
    layer = params.layer
    if comparison.overflows:
        return doubts.sums_overflow(comparison.overflows, run.standard.accumulator)
    if comparison.grossly_off:
        return doubts.grossly_off(comparison.grossly_off, run.standard.accumulator)
    doubt = doubts.of_outputs(comparison, layer.output)
    if not doubt and comparison.unseen_constants and not catches_zeros and not run.is_close:
        doubt = doubts.WEAK_TOLERANCE if params.limits.fixed or params.limits.share else doubts.ZEROS_PASS
    if not doubt and 2 * comparison.together.wide > comparison.finite and not run.is_close:
        doubt = doubts.wide_limits(comparison.together.width)
    if not doubt and layer.formula:
        doubt = doubts.weak(doubts.few_outputs(comparison, layer.output.size))
    if doubt or name != "user":  # generated data has none of the weaknesses below
        return doubt
    if _is_a_long_sum(checks, layer) and not params.limits.fixed and not params.limits.share:
        doubt = doubts.of_a_long_sum(run.report.max_abs_error, run.output)
    reason = checks.weakness(run) or doubts.few_outputs(comparison, layer.output.size)
    if not (doubt or reason or layer.formula):
        reason = doubts.uniform_input(layer.input, tensors["input"])
    return doubt or doubts.weak(reason)


def error_maps(checks: Checks, case: Case, run: Judgement) -> ErrorMaps:
    """Compare a failing run again, to build its maps. Passing runs, which are most, do not pay for them."""
    layer = run.data.params.layer
    maps = MapBuilder(layer.output)
    with np.errstate(all="ignore"):
        compare(
            layer,
            expected_tiles(checks, case, run.data, run.standard, run.output),
            run.output,
            PassReport("", ""),
            maps=maps,
        )
    return maps.build()
