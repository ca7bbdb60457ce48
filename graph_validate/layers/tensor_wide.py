"""The limit on a tensor of sums as a whole, which sees errors that are small in each element but too large together."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.results import Finding
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.expected import Standard
from graph_validate.reference.formulas.sampling import rms
from graph_validate.reference.spread import Order, Terms, sample_outputs, worst_order
from graph_validate.verify.checks import Judgement, Overall, Rejudge

SAMPLE_SIGMAS = 4  # the RMS of n errors strays by about 1 / sqrt(n); the limit allows this many times that
TRUNCATED_RMS = 0.6  # a share of `one_way`. Truncation loses 0.7 units of a running sum, on average half its largest
INWARD_SHARE = 0.65  # of the errors point toward zero. Not all do: a running sum may differ in sign from the result
PLAUSIBLE_SHARE = 0.025  # of the outputs' size: half of a gross fault
TermsOf: TypeAlias = Callable[[Layer, Tensors, Standard], Terms]


class Rms(NamedTuple):
    """The RMS error of the output, and that of an output of zeros, each as a multiple of the limit."""

    of_output: float
    of_zeros: float


def _in_order(run: Judgement, terms: Terms, order: Order | None = None) -> Rms:
    """Measure the RMS errors for one order of summing. Values marked wrong are left out: the user allows them."""
    layer = run.data.params.layer
    sample = sample_outputs(layer, terms, run.standard, order)
    actual = run.output[sample.pixels, sample.channels].astype(np.float64)
    usable = np.isfinite(actual)
    if run.wrong is not None:
        usable &= ~run.wrong[sample.pixels, sample.channels]
    if not usable.any():
        return Rms(0, 0)
    limit = 1 + SAMPLE_SIGMAS / math.sqrt(usable.sum())
    value, sigma = sample.value[usable], sample.sigma[usable]
    return Rms(rms((actual[usable] - value) / sigma) / limit, rms(value / sigma) / limit)


def tensor_wide(terms_of: TermsOf, run: Judgement) -> Overall:
    terms = terms_of(run.data.params.layer, run.data.tensors, run.standard)
    found = _in_order(run, terms)
    if found.of_output > 1:  # the search is slow, and few kernels and data need it
        found = _in_order(run, terms, worst_order(run.data.params.layer, terms, run.standard))
    return Overall(found.of_output, catches_zeros=found.of_zeros > 1)


def for_users_floats(terms_of: TermsOf, run: Judgement) -> Overall | None:
    """Apply the tensor-wide limit only to the user's float data. Generated data has an exact pass instead."""
    return tensor_wide(terms_of, run) if run.data.name == "user" and not run.data.params.layer.quantised else None


def passing_under(runs: Sequence[Judgement], rejudge: Rejudge, accumulator: str, **attrs: object) -> list[Judgement]:
    """Return the runs judged again under wider limits, or nothing if one of them still fails or is grossly off."""
    again = []
    for run in runs:
        layer = run.data.params.layer
        exact = run.standard.exact and layer.type == "f16"  # only f16 data is drawn so that f16 sums are exact
        standard = run.standard._replace(accumulator=accumulator, exact=exact)
        again.append(rejudge(run, layer.with_attrs(attrs), standard))
        if again[-1].report.failed or (run.data.name in ("random", "user") and again[-1].off_by > PLAUSIBLE_SHARE):
            return []
    return again


def _lean_toward_zero(terms_of: TermsOf, runs: Sequence[Judgement]) -> bool:
    """Return whether the errors have the size and the sign that additions which never round up would leave."""
    parts = []
    for run in runs:
        layer = run.data.params.layer
        sample = sample_outputs(layer, terms_of(layer, run.data.tensors, run.standard), run.standard)
        parts.append([run.output[sample.pixels, sample.channels] - sample.value, sample.value, sample.one_way])
    error, value, one_way = np.concatenate(parts, axis=1)
    if not error.any() or not rms(error / one_way) <= TRUNCATED_RMS:
        return False
    unexplained = rms(error - value * (error @ value) / (value @ value))
    if value.min() < 0 < value.max() and unexplained < rms(error) / 10:
        return False  # it is one factor, and no rounding
    inward, count = np.count_nonzero(error * value < 0), np.count_nonzero(error)
    return bool(inward > max(INWARD_SHARE * count, (count + SAMPLE_SIGMAS * math.sqrt(count)) / 2))


def widespread(runs: Sequence[Judgement]) -> bool:
    return any(run.wrong is None or run.wrong.any(axis=1).mean() > 0.5 for run in runs if run.report.failed)


def summing_hints(terms_of: TermsOf, runs: Sequence[Judgement], rejudge: Rejudge) -> Iterator[Finding]:
    """Yield a hint if the errors have the size that another way of summing leaves."""
    layer, f32_sums = runs[0].data.params.layer, runs[0].standard.accumulator == "f32"
    if layer.quantised:
        return
    if _lean_toward_zero(terms_of, [run for run in runs if run.report.failed]):
        advice = "The limits assume rounding to nearest. If the device cannot do that, give a fixed tolerance."
        message = "The errors fit sums, or a store, that round toward zero, as those of some GPUs do."
        yield Finding("rounds-toward-zero", f"{message} {advice}")
    elif layer.type == "f16" and f32_sums and widespread(runs) and passing_under(runs, rejudge, "f16"):
        message = "The errors are those of reduced precision: they fit sums in f16. If so, use --accumulator f16."
        yield Finding("f16-sums", message)
