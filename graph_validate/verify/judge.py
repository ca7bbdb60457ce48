"""Judge one output of one run: hold it to every limit that applies, and tell whether passing proves anything."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array, bits
from graph_validate.core.params import Case
from graph_validate.core.results import ErrorMaps, PassReport
from graph_validate.reference.expected import Expected, Standard
from graph_validate.verify.checks import Checks, Judgement, Overall
from graph_validate.verify.compare import Comparison, compare
from graph_validate.verify.fixed_limits import fixed_limits, fixed_tiles
from graph_validate.verify.maps import MapBuilder
from graph_validate.verify.passes import PassData, pass_named

NOTHING_FINITE = "inf or NaN in the data leaves no finite output to check"
LEAST_FINITE_SHARE = 0.5
LEAST_FREE_SHARE = 0.01  # the sparsest layers of real networks have several times as many


def standard_for(checks: Checks, case: Case, name: str, subject: str) -> Standard:
    params, rounding = case.params, {}
    if subject != "target":
        files = {**{role: role for role in params.layer.inputs}, "output": subject}
        rounding = {role: case.rounding[file] for role, file in files.items() if file in case.rounding}
    ours = subject == "target" and params.habits.ours
    return Standard(
        arithmetic=params.arithmetic(ours),
        accumulator=params.accumulator(ours),
        pass_name=name,
        exact=pass_named(checks.passes, params.layer, name).exact,
        rounding={role: value for role, value in rounding.items() if not value.lossless},
    )


def _tiles(checks: Checks, case: Case, data: PassData, standard: Standard, output: Array) -> Iterator[Expected]:
    if not data.params.limits.fixed:
        return checks.expected(data.params.layer, data.tensors, standard, None)
    return fixed_tiles(checks, data, output, case.files.get("reference"))


def judge(
    checks: Checks, case: Case, data: PassData, subject: str, tensor: Array, standard: Standard | None = None
) -> Judgement:
    """`subject` is whose output `tensor` is: the target's, or the `actual` or `reference` file."""
    params, layer = data.params, data.params.layer
    output, standard = layer.output.as_matrix(tensor), standard or standard_for(checks, case, data.name, subject)
    report, share = PassReport(data.name, subject, scales=layer.scale_keys()), fixed_limits(checks, params).share
    with np.errstate(all="ignore"):
        comparison = compare(layer, _tiles(checks, case, data, standard, output), output, report, share)
        run = Judgement(data, standard, output, report, comparison.wrong)
        if not comparison.finite:
            return run._replace(blind=NOTHING_FINITE)
        run = run._replace(caveat=checks.caveat(run) or _weakness(comparison, data))
        if params.limits.fixed:
            return run._replace(blind="an all-zero output would have passed") if comparison.unseen_constants else run
        overall = (None if report.failed else checks.overall(run)) or Overall(None)
    if overall.error_to_limit is not None:
        report.rms_error_to_limit, report.failed = overall.error_to_limit, overall.error_to_limit > 1
    return run._replace(blind=_blindness(comparison, standard, overall))


def _blindness(comparison: Comparison, standard: Standard, overall: Overall) -> str | None:
    if comparison.overflows:
        return (
            f"{comparison.overflows} outputs look overflowed, where a sum can overflow an {standard.accumulator} "
            "accumulator (scale the data down, or for f16 give --accumulator f32 if the kernel claims that)"
        )
    if not comparison.free:
        return "every expected value sits on a clamp (check the scales, the offsets and the activation)"
    if not overall.blind and comparison.unseen_constants and not overall.catches_zeros:
        return "an all-zero output would have passed (use data with larger outputs, or generated data)"
    return overall.blind


def _weakness(comparison: Comparison, data: PassData) -> str | None:
    """Generated data has none of these."""
    x, size = data.tensors["input"], data.params.layer.output.size
    if data.name != "user":
        return None
    if comparison.finite < size * LEAST_FINITE_SHARE:
        return f"inf or NaN in the data leaves only {comparison.finite} of {size} outputs to check"
    if comparison.free < size * LEAST_FREE_SHARE:
        return f"all but {comparison.free} of {size} expected values sit on a clamp"
    if x.size > 1 and (bits(x) == bits(x).flat[0]).all():
        return "all values of the input are the same, so a kernel that reads the wrong ones would pass"
    return None


def error_maps(checks: Checks, case: Case, run: Judgement) -> ErrorMaps:
    """A second look at a failing run. Passing runs, which are most, do not pay for the maps."""
    layer = run.data.params.layer
    maps = MapBuilder(layer.output)
    with np.errstate(all="ignore"):
        compare(
            layer, _tiles(checks, case, run.data, run.standard, run.output), run.output, PassReport("", ""), maps=maps
        )
    return maps.build()
