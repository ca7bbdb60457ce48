"""Compare one output with the expected tiles, element by element."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, bits
from graph_validate.core.results import Element, PassReport
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import clamp_limits
from graph_validate.reference.expected import Expected, row_indices
from graph_validate.verify import gross
from graph_validate.verify.maps import MapBuilder
from graph_validate.verify.together import Together

WORST_SHOWN = 5


def errors_of(layer: Layer, tile: Expected, actual: Array) -> tuple[Array, int]:
    """Return the absolute errors, never NaN, and how many values may be an overflow of the accumulator."""
    error = np.abs(actual - tile.value)
    overflows = 0
    if not error.max() < np.inf:
        agrees = (actual == tile.value) | (~np.isfinite(actual) & np.isnan(tile.value))
        if layer.activation != "none":  # the maximum of NaN and 0 is NaN on some processors, and 0 on others
            agrees |= np.isnan(tile.value) & np.isin(actual, clamp_limits(layer))
        if layer.output.type in FLOATS:
            # Libraries clamp even where there is no activation, at inf or at the largest value.
            agrees |= np.isnan(tile.value) & (np.abs(actual) == FLOATS[layer.output.type].max)
            beyond_range = np.abs(tile.value) + tile.bound > FLOATS[layer.output.type].max
            agrees |= beyond_range & np.isinf(actual) & (np.sign(actual) == np.sign(tile.value))
        agrees &= ~np.isnan(tile.bound)
        error[np.isnan(error)] = np.inf
        error[agrees] = 0
    if tile.may_overflow is not None:
        # An activation turns the inf or NaN of an overflow into one of its limits.
        overflowed = ~np.isfinite(actual) | np.isin(actual, clamp_limits(layer))
        excused = tile.may_overflow & overflowed & (error > tile.bound)
        overflows, error[excused] = int(excused.sum()), 0
    if tile.undefined is not None:
        error[tile.undefined] = 0
    return error, overflows


@dataclass
class Comparison:
    report: PassReport
    wrong: "Array | None" = None  # a mask of the output's matrix, or None while no value is wrong
    finite: int = 0  # counts the finite expected values. inf and NaN follow from almost any way of computing
    beyond_type: int = 0  # expected values that overflow only the output's type. `finite` leaves them out
    free: int = 0  # expected values that are finite, and on no clamp
    overflows: int = 0
    off_by: float = 0  # the errors within their limits, as a share of the outputs' size, in the worst tile
    grossly_off: float = 0  # that share for the worst row, column or value. Only with `look_closely`
    unjudged: "Array | None" = None  # a mask of the values that are not judged, if any. Only with `look_closely`
    together: Together = field(default_factory=Together)
    # The constant outputs (zero, and the code of real zero) that would have passed so far.
    unseen_constants: dict[float, int] = field(default_factory=dict)


def compare(
    layer: Layer,
    tiles: Iterable[Expected],
    output: Array,
    report: PassReport,
    share: float = 0,
    maps: MapBuilder | None = None,
    stop_early: bool = False,
    look_closely: bool = False,
) -> Comparison:
    """Fill in `report`. `output` is a matrix; `share` of its values may miss their bound.

    With `stop_early`, it returns as soon as the output fails. `look_closely` also seeks what wide limits let through.
    """
    zero = layer.output.zero
    result = Comparison(report, unseen_constants={0: 0, zero: 0})
    allowed, signal, noise = int(share * output.size), 0.0, 0.0
    for tile in tiles:
        actual = output[tile.rows, tile.columns].astype(np.float64)
        error, overflows = errors_of(layer, tile := tile.nearest_to(actual), actual)
        result.overflows += overflows
        wrong = ~(error <= tile.bound)
        if tile.stored is not None:  # equal values can still differ in the sign of a zero, or the payload of a NaN
            differs = bits(tile.stored) != bits(output[tile.rows, tile.columns])
            # A file may have been through a format that keeps no payload.
            wrong |= differs if report.subject == "target" else differs & ~np.isnan(actual)
        report.compared += error.size - (0 if tile.undefined is None else int(tile.undefined.sum()))
        if any_wrong := wrong.any():
            _note_mismatches(layer, result, tile, actual, error, wrong)
            if stop_early and report.mismatches > allowed:
                break
        if error.any():
            size = np.abs(tile.value - zero if zero else tile.value)
            _note_errors(layer, report, tile, error, size, wrong)
            result.off_by = max(
                result.off_by, gross.off_by(layer, np.where(wrong, 0, error) if any_wrong else error, size)
            )
        if look_closely:
            _look_closely(layer, result, tile, actual, (error > 0) & ~wrong)
        if tile.deviation is not None:
            result.together.add(tile, error, zero)
        if maps:
            maps.add(tile, _ratios(error, tile.bound))
        finite = np.isfinite(tile.value) if tile.undefined is None else np.isfinite(tile.value) & ~tile.undefined
        if not layer.quantised and (saturated := finite & np.isinf(actual) & ~wrong).any():
            result.beyond_type, finite = result.beyond_type + int(saturated.sum()), finite & ~saturated
        if report.subject == "actual":
            signal += float(np.square(tile.value - zero).sum(where=finite))
            noise += float(np.vdot(error, error))
        result.finite += int(np.count_nonzero(finite))
        result.free += int(np.count_nonzero(finite if tile.clamped is None else finite & ~tile.clamped))
        for constant in list(result.unseen_constants):
            seen = ~(np.abs(tile.value - constant) <= tile.bound)
            result.unseen_constants[constant] += int(np.count_nonzero(seen & finite))
            if result.unseen_constants[constant] > allowed:
                del result.unseen_constants[constant]
    report.failed = report.mismatches > allowed
    if noise:
        report.snr_db = 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf
    return result


def _look_closely(layer: Layer, result: Comparison, tile: Expected, actual: Array, excused: Array) -> None:
    if tile.undefined is not None:
        result.unjudged = np.zeros(layer.output.matrix_shape, bool) if result.unjudged is None else result.unjudged
        result.unjudged[tile.rows, tile.columns] = tile.undefined
    tiny, value = FLOATS[layer.output.type].tiny, np.where(np.isfinite(tile.value), tile.value, 0)
    error = np.where(excused & ((actual != 0) | (np.abs(value) > tiny)), actual - value, 0)  # a flush is no error
    one = gross.one_off_by(value, error, tiny) if result.report.grade == "half" else 0
    result.grossly_off = max(result.grossly_off, gross.scaled_by(value, error), one)


def _ratios(error: Array, bound: Array) -> Array:
    """Return each error over its limit: 0 for no error, and inf for an error where none is allowed."""
    ratios: Array = np.where(error == 0, 0, np.fmin(error / bound, np.inf))
    return ratios


def _note_errors(layer: Layer, report: PassReport, tile: Expected, error: Array, size: Array, wrong: Array) -> None:
    largest = error.argmax()
    if error.flat[largest] > report.max_abs_error:
        report.max_abs_error, report.abs_limit = float(error.flat[largest]), float(tile.bound.flat[largest])
    # A value that is within its limit of zero has no relative error to speak of, unless it is wrong.
    least = FLOATS[layer.output.type].tiny if layer.output.type in FLOATS else 0
    size = np.where((size > tile.bound) | (wrong & (size > least)), size, np.inf)
    relative = np.fmax(error / size, 0)
    largest = relative.argmax()
    if relative.flat[largest] > report.max_rel_error:
        report.max_rel_error = float(relative.flat[largest])
        report.rel_limit = float(tile.bound.flat[largest] / size.flat[largest])
    ratio = float(np.fmax.reduce(error / tile.bound, axis=None, initial=0))
    report.max_error_to_limit = max(report.max_error_to_limit, ratio)


def severity(element: Element) -> tuple[float, float]:
    error = abs(element.actual - element.expected)
    if error != error:
        return np.inf, np.inf
    return error / element.limit if element.limit else np.inf, error


def _note_mismatches(
    layer: Layer, result: Comparison, tile: Expected, actual: Array, error: Array, wrong: Array
) -> None:
    report = result.report
    if result.wrong is None:
        result.wrong = np.zeros(layer.output.matrix_shape, bool)
    result.wrong[tile.rows, tile.columns] = wrong
    rows, columns = np.nonzero(wrong)
    report.mismatches += len(rows)
    for index in np.lexsort((-error[wrong], -_ratios(error[wrong], tile.bound[wrong])))[:WORST_SHOWN]:
        row, column = int(rows[index]), int(columns[index])
        at = layer.output.matrix_place(row_indices(tile.rows)[row], tile.columns.start + column)
        report.worst.append(Element(at, *(float(values[row, column]) for values in (actual, tile.value, tile.bound))))
    report.worst = sorted(report.worst, key=severity, reverse=True)[:WORST_SHOWN]


def merge(total: PassReport, repeat: PassReport) -> None:
    """Add one more run of a pass to its report."""
    total.runs += repeat.runs
    total.grade = "half" if repeat.grade == "half" else total.grade
    total.compared += repeat.compared
    total.mismatches += repeat.mismatches
    if repeat.failed and not total.failed:
        total.failed, total.scales, total.worst = True, repeat.scales, repeat.worst
    if repeat.max_abs_error > total.max_abs_error:
        total.max_abs_error, total.abs_limit = repeat.max_abs_error, repeat.abs_limit
    if repeat.max_rel_error > total.max_rel_error:
        total.max_rel_error, total.rel_limit = repeat.max_rel_error, repeat.rel_limit
    total.max_error_to_limit = max(total.max_error_to_limit, repeat.max_error_to_limit)
    if repeat.rms_error_to_limit is not None:
        total.rms_error_to_limit = max(total.rms_error_to_limit or 0, repeat.rms_error_to_limit)
