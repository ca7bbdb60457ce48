"""Judge one output of one run: hold it to every limit that applies, and tell whether passing proves anything."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.case.load import Case
from graph_validate.core.dtypes import Array, bits
from graph_validate.core.params import SCALE_KEYS
from graph_validate.core.results import Element, ErrorMaps, PassReport
from graph_validate.reference.expected import Expected, Standard, expected_tiles, moved
from graph_validate.reference.patches import as_pixels
from graph_validate.verify.compare import WORST_SHOWN, Comparison, compare, coordinates
from graph_validate.verify.fixed_limits import fixed_limits, fixed_tiles
from graph_validate.verify.maps import MapBuilder
from graph_validate.verify.passes import PassData
from graph_validate.verify.rms import Rms, tensor_wide, winograd_wide

# Winograd's limits are so wide in f16 that "zeros would fail" is not enough: half the right output must fail too.
WINOGRAD_MARGIN = 2


class Judgement(NamedTuple):
    data: PassData
    standard: Standard
    output: Array  # [pixel, channel]
    report: PassReport
    wrong: "Array | None"  # [pixel, channel]
    blind: str | None  # why a pass would prove nothing


def standard_for(case: Case, name: str, subject: str) -> Standard:
    params = case.params
    rounding = {}
    if subject != "target":
        roles = {"input": "input", "weights": "weights", "bias": "bias", "output": subject}
        rounding = {key: case.rounding[role] for key, role in roles.items() if role in case.rounding}
    return Standard(
        accumulator=params.sum_type(ours=subject == "target" and params.own_kernels),
        exact=name == "exact",
        pass_name=name,
        winograd=params.method == "winograd" and not params.quantised,
        rounding={key: value for key, value in rounding.items() if not value.lossless},
    )


def _tiles(case: Case, data: PassData, standard: Standard, output: Array) -> Iterator[Expected]:
    if not data.params.fixed_tolerance:
        return expected_tiles(data.params, data.tensors, standard)
    reference = case.files.get("reference")
    return fixed_tiles(
        data.params, data.tensors, output, None if reference is None else as_pixels(data.params, reference)
    )


def judge(case: Case, data: PassData, subject: str, tensor: Array, standard: Standard | None = None) -> Judgement:
    """`subject` is whose output `tensor` is: the target's, or the `actual` or `reference` file."""
    params, output = data.params, as_pixels(data.params, tensor)
    standard = standard or standard_for(case, data.name, subject)
    scales = {name: value for name in SCALE_KEYS if (value := params.value(name)) is not None}
    report = PassReport(data.name, subject, scales=scales)
    share = fixed_limits(params)[2]
    with np.errstate(all="ignore"):
        comparison = compare(params, _tiles(case, data, standard, output), output, report, share)
        if params.fixed_tolerance:
            blind = "an all-zero output would have passed" if comparison.unseen_constants else None
            return Judgement(data, standard, output, report, comparison.wrong, blind)
        if not params.weighted and not standard.rounding and not report.mismatches:
            _compare_bits(data, output, comparison, share)
        rms = _whole_tensor(data, standard, output, comparison.wrong) if not report.failed else None
    if rms:
        report.rms_error_to_limit, report.failed = rms.of_output, rms.of_output > 1
    return Judgement(data, standard, output, report, comparison.wrong, _blindness(comparison, standard, rms))


def _compare_bits(data: PassData, output: Array, comparison: Comparison, share: float) -> None:
    """Equal values can still differ in the sign of a zero, or in the payload of a NaN."""
    expected, report = moved(data.params, data.tensors.input), comparison.report
    wrong = bits(expected) != bits(output)
    if report.subject != "target":
        wrong &= ~np.isnan(output)  # a file may have been through a format that keeps no payload
    if wrong.any():
        comparison.wrong, report.mismatches = wrong, int(wrong.sum())
        report.failed = report.mismatches > int(share * wrong.size)
        for pixel, channel in np.argwhere(wrong)[:WORST_SHOWN].tolist():
            at = coordinates(data.params, pixel, channel)
            report.worst.append(Element(at, float(output[pixel, channel]), float(expected[pixel, channel]), 0.0))


def _whole_tensor(data: PassData, standard: Standard, output: Array, skip: "Array | None") -> Rms | None:
    if data.params.quantised or not data.params.weighted:
        return None
    if standard.winograd:
        limit = winograd_wide if data.name in ("random", "user") else None
    else:
        limit = tensor_wide if data.name == "user" else None
    return limit(data.params, data.tensors, standard, output, skip) if limit else None


def _blindness(comparison: Comparison, standard: Standard, rms: Rms | None) -> str | None:
    if comparison.overflows:
        return (
            f"{comparison.overflows} outputs look overflowed, where a sum can overflow an {standard.accumulator} "
            "accumulator (scale the data down, or for f16 give --accumulator f32 if the kernel claims that)"
        )
    if not comparison.report.compared:
        return "inf or NaN in the data leaves every output undefined"
    if comparison.all_clamped:
        return "every expected value sits on a clamp (check the scales, the offsets and the activation)"
    if standard.winograd and standard.accumulator == "f16":
        if rms is None or rms.of_zeros <= WINOGRAD_MARGIN:
            return "Winograd's limit for f16 sums is as large as the outputs (use fewer channels, or --accumulator f32)"
    elif comparison.unseen_constants and (rms is None or rms.of_zeros <= 1):
        return "an all-zero output would have passed (use data with larger outputs, or generated data)"
    return None


def error_maps(case: Case, judgement: Judgement) -> ErrorMaps:
    """A second look at a failing run. Passing runs, which are most, do not pay for the maps."""
    data, maps = judgement.data, MapBuilder(judgement.data.params.geometry)
    with np.errstate(all="ignore"):
        tiles = _tiles(case, data, judgement.standard, judgement.output)
        compare(data.params, tiles, judgement.output, PassReport("", ""), maps=maps)
    return maps.build()
