"""The usual mistakes in a softmax."""

import math
from collections.abc import Callable

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.reference.expected import Expected
from graph_validate.verify.trial import Trial, Variants, mistake
from graph_validate.verify.where import VECTOR_LANES

WILD = 2**10  # an output this large comes from a sum that has all but vanished


@mistake("axis-wrong", lambda layer: len(layer.input.shape) > 1)
def axis_wrong(trial: Trial) -> Variants:
    spec = trial.layer.input
    for axis in range(len(spec.shape)):
        if axis != spec.column_axis:
            yield f"it sums along axis {axis}, not {spec.column_axis}", trial.regroup(along=axis)
    for first in range(len(spec.shape) - 1):  # ONNX did so before opset 13
        flat = (*spec.shape[:first], math.prod(spec.shape[first:]))
        yield f"it sums over axis {first} and all later ones", trial.regroup(shape=flat, along=first)


@mistake("beta-ignored", lambda layer: layer.attrs["beta"] != 1)
def beta_ignored(trial: Trial) -> Variants:
    yield "beta is ignored", trial.with_attrs({"beta": 1})
    yield "the input is divided by beta", trial.with_attrs({"beta": 1 / trial.layer.attrs["beta"]})


@mistake("maximum-not-subtracted", lambda layer: not layer.quantised)
def maximum_not_subtracted(trial: Trial) -> Variants:
    x = trial.layer.input.as_matrix(trial.tensors["input"])

    def finish_in(name: str) -> Callable[[Expected, Array], Expected]:
        least, most = math.log(FLOATS[name].tiny), math.log(FLOATS[name].max)
        digits = -math.log(FLOATS[name].unit_roundoff)  # subnormals reach this far below the least normal power

        def finish(tile: Expected, actual: Array) -> Expected:
            logits = x[tile.rows].astype(np.float64) * trial.layer.attrs["beta"]
            top = logits.max(axis=1, keepdims=True)
            # inf / inf and 0 / 0 are NaN. Between those and the safe rows, kernels differ in too many ways to follow.
            lost = (top > most + 1) & (logits == top) | (top < least - digits - 1)
            unsafe = (top > most - math.log(x.shape[1]) - 1) | (top < least + digits) | (logits < least)
            if trial.layer.operator == "log-softmax":  # as x - log(sum), it is infinite there
                return tile._replace(
                    value=np.where(lost, np.where(np.isfinite(actual), np.nan, actual), tile.value),
                    undefined=unsafe & ~lost,
                )
            return tile._replace(value=np.where(lost, np.nan, tile.value), undefined=unsafe & ~lost)

        return finish

    for name in dict.fromkeys(("f32", trial.layer.type)):
        wording = f"the row's maximum is not subtracted, so that exp overflows or vanishes in {name}"
        yield wording, trial._replace(finish=finish_in(name))


@mistake("terms-dropped", lambda layer: layer.input.matrix_shape[1] > 1)
def dropped(trial: Trial) -> Variants:
    def finish(tile: Expected, actual: Array) -> Expected:
        # Without its peak, a row's sum may vanish, and its outputs be anything.
        wild = math.log(WILD) if trial.layer.operator == "log-softmax" else WILD
        return tile._replace(undefined=np.broadcast_to(~(tile.value.max(axis=1, keepdims=True) < wild), actual.shape))

    length = trial.layer.input.matrix_shape[1]
    trial = trial if trial.layer.quantised else trial._replace(finish=finish)
    yield "the last term is left out of each sum", trial.computed_with(summed=slice(-1))
    yield "the first term is left out of each sum", trial.computed_with(summed=slice(1, None))
    for lanes in VECTOR_LANES:
        if length > lanes:
            wording = f"the terms past the last multiple of {lanes} are left out of each sum"
            yield wording, trial.computed_with(summed=slice(length // lanes * lanes))
