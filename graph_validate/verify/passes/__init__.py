"""Which passes a case gets, and the data of each. Every pass is blind to something that another shows."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.case.load import Case
from graph_validate.core.dtypes import Array, Tensors
from graph_validate.core.params import PASSES, RANGE_KEYS, ExampleParams
from graph_validate.reference.patches import from_filters
from graph_validate.verify.passes import floats, quantised
from graph_validate.verify.passes.draw import Draw

LEAST_VALUES = 256  # with fewer, a fault that shows in one value of ten can slip through
_LEAST_REPEATS = {"extremes": len(quantised.EXTREMES)}


class PassData(NamedTuple):
    """One run's worth of data. `params` has this run's scales and offsets filled in."""

    name: str
    params: ExampleParams
    tensors: Tensors


def pass_names(case: Case) -> tuple[str, ...]:
    params = case.params
    if params.pass_:
        return (params.pass_,)
    if case.files or any(params.value(name) is not None for name in RANGE_KEYS):
        return ("user",)
    if params.fixed_tolerance or not params.weighted:
        return ("random",)
    return "random", "exact", "extremes" if params.quantised else "precision"


def repeats(case: Case, name: str) -> int:
    params = case.params
    if "input" in case.files:
        return 1
    count = math.ceil(LEAST_VALUES / math.prod(params.shapes.output))
    if params.activation != "none":
        # Half the values sit on the clamp. The exact pass runs each draw with both signs, so none stays hidden.
        count = 2 * count if name == "exact" else math.ceil(2 * LEAST_VALUES / math.prod(params.shapes.output))
    if params.quantised and not params.weighted:
        return max(count, 2)  # one misplaced code in 256 equals the right one
    return max(count, _LEAST_REPEATS.get(name, 1))


def pass_data(case: Case, name: str, repeat: int, halved: bool = False) -> PassData:
    params = case.params
    if "input" in case.files and (not params.weighted or "weights" in case.files):
        files = case.files
        return PassData(name, params, Tensors(files["input"], files.get("weights"), files.get("bias")))
    mirrored = name == "exact" and params.activation != "none"
    rng = np.random.default_rng([params.seed, PASSES.index(name), repeat // 2 if mirrored else repeat])
    draw = Draw(case, rng, repeat, -1 if mirrored and repeat % 2 else 1, halved)
    params, tensors = (quantised if params.quantised else floats).PASSES[name if params.weighted else "moved"](draw)
    weights = None if tensors.weights is None else from_filters(params, tensors.weights)
    return PassData(name, params, Tensors(tensors.input, weights, None if params.no_bias else tensors.bias))


def all_repeats(case: Case, name: str) -> Iterator[PassData]:
    return (pass_data(case, name, repeat) for repeat in range(repeats(case, name)))


def earlier_weights(weights: Array, bias: "Array | None") -> "tuple[Array, Array | None]":
    """Other valid weights and bias, for the run before the judged one when they are graph inputs."""
    if weights.dtype.kind in "iu":
        return ~weights, None if bias is None else -bias
    return -weights, None if bias is None else -bias
