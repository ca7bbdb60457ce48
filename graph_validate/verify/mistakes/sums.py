"""Mistakes in what goes into a sum: stale, missing or imprecise terms."""

from collections.abc import Callable

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.reference.expected import Expected
from graph_validate.reference.patches import as_filters, from_filters
from graph_validate.verify.mistakes.table import Variants, mistake, weighted
from graph_validate.verify.passes import earlier_weights
from graph_validate.verify.trial import Trial


@mistake("stale-weights", lambda params: params.weights_as_inputs)
def _stale(trial: Trial) -> Variants:
    earlier = earlier_weights(from_filters(trial.params, trial.data.weights), trial.data.bias)
    weights = as_filters(trial.params, earlier[0])
    yield "the weights and bias of the previous run are still in use", trial.with_data(weights=weights, bias=earlier[1])
    yield "the weights of the previous run are still in use", trial.with_data(weights=weights)
    yield "the bias of the previous run is still in use", trial.with_data(bias=earlier[1])


@mistake("terms-dropped", weighted)
def _dropped(trial: Trial) -> Variants:
    def without(taps: slice, channels: slice) -> Trial:
        weights = trial.data.weights.astype(np.float32)
        weights[:, taps, channels] = trial.params.weights_offset or 0
        return trial.with_data(weights=weights)

    _, taps, channels = trial.data.weights.shape
    everything, last = slice(None), slice(-1, None)
    for multiple in (4, 8, 16):
        if channels % multiple and channels > multiple:
            wording = f"the input channels past the last multiple of {multiple} are left out of each sum"
            yield wording, without(everything, slice(channels // multiple * multiple, None))
    yield "the last product is left out of each sum", without(last, last)
    yield "the first product is left out of each sum", without(slice(1), slice(1))
    if taps > 1 < channels:
        yield "the last tap is left out of each sum", without(last, everything)
        yield "the last input channel is left out of each sum", without(everything, last)


@mistake("first-image-reused", lambda params: params.batch > 1)
def _first_image(trial: Trial) -> Variants:
    x, batch = trial.data.input, trial.params.batch
    yield "every image gets the first image's output", trial.with_data(input=np.tile(x[: len(x) // batch], (batch, 1)))


def _keep_bits(values: Array, precision: int, rule: Callable[[Array], Array] = np.rint) -> Array:
    mantissa, exponent = np.frexp(values.astype(np.float32))
    kept: Array = np.ldexp(rule(np.ldexp(mantissa, precision)), exponent - precision)
    return kept


def _in_narrower_type(trial: Trial, name: str, accumulator: str) -> Trial:
    def finish(tile: Expected, actual: Array) -> Expected:
        # A wider bound alone would fit any small fault. The proof is that no output has more bits.
        more_bits = np.abs(_keep_bits(actual, FLOATS[name].precision) - actual) > 0
        return tile._replace(bound=np.where(more_bits, -1, tile.bound))

    standard = trial.standard._replace(
        accumulator=accumulator, exact=trial.standard.exact and accumulator != name, pass_name=""
    )
    return trial.with_params(type=name)._replace(standard=standard, finish=finish)


@mistake("reduced-precision", lambda params: params.weighted and not params.quantised)
def _reduced_precision(trial: Trial) -> Variants:
    data = trial.data
    for name, wording in (("f16", "TF32 or f16"), ("bf16", "bf16")):
        precision = FLOATS[name].precision
        if precision >= FLOATS[trial.params.type].precision:
            continue
        for verb, rule in (("rounded", np.rint), ("truncated", np.trunc)):
            narrow = {
                role: _keep_bits(array, precision, rule) for role, array in data._asdict().items() if array is not None
            }
            for roles in (("input", "weights"), ("weights",), ("input",), ("bias",), ("input", "weights", "bias")):
                if set(roles) <= set(narrow):
                    ending = f"{verb} to {precision} significant bits ({wording})"
                    changed = trial.with_data(**{role: narrow[role] for role in roles})
                    yield f"it has reduced precision, with {' and '.join(roles)} {ending}", changed
        yield (
            f"it has reduced precision, with the output rounded to {name}",
            _in_narrower_type(trial, name, trial.standard.accumulator),
        )
        yield f"it has reduced precision, and runs wholly in {name}", _in_narrower_type(trial, name, name)
