"""Run one pass's data on a target, and watch for what the values alone do not show."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array, Tensors, bits
from graph_validate.core.errors import KernelError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding
from graph_validate.devices.launch import Poison, Run
from graph_validate.reference.patches import as_pixels
from graph_validate.targets import session
from graph_validate.targets.base import Backend
from graph_validate.verify.compare import coordinates
from graph_validate.verify.passes import PassData, earlier_weights
from graph_validate.verify.tally import Tally

# Every 8-bit code is valid, so one fill cannot tell "never written" from "written with this value". Two can.
CODE_FILLS = (0xA5, 0x5A)
FLOAT_FILLS = (0xFF, 0x7F)  # NaN, then NaN or a huge number


def _fills(params: ExampleParams) -> tuple[int, int]:
    return CODE_FILLS if params.quantised else FLOAT_FILLS


def _holds_fill(output: Array, fill: int) -> Array:
    holds: Array = bits(output) == int.from_bytes(bytes([fill]) * output.itemsize)
    return holds


def outputs(data: PassData, tally: Tally, iterations: int) -> Iterator[Array]:
    """The first run's output, then that of each later run that differs from it. Faults go to `tally`."""
    params, tensors = data.params, data.tensors
    backend = session.backend_for(params)
    fills = _fills(params)
    if params.weights_as_inputs:
        assert tensors.weights is not None
        earlier = Tensors(tensors.input, *earlier_weights(tensors.weights, tensors.bias))
        ran = backend.prepare(params, earlier.weights, earlier.bias)
        feed = tensors
    else:
        ran = backend.prepare(params, tensors.weights, tensors.bias)
        feed = Tensors(tensors.input)
    timed = tally.ran.seconds is None
    if timed:
        tally.ran = ran
    if params.weights_as_inputs:
        _run(backend, earlier, fills[1], data, tally)

    first = _run(backend, feed, fills[0], data, tally)
    seconds = [first.seconds]
    yield first.output
    suspects = _holds_fill(first.output, fills[0]) if backend.poisons else np.False_
    for index in range(1, max(iterations, 2 if suspects.any() else 1)):
        later = _run(backend, feed if params.weights_as_inputs else None, fills[index % 2], data, tally)
        seconds.append(later.seconds)
        differs = bits(later.output) != bits(first.output)
        if not differs.any():
            continue
        unwritten = suspects & _holds_fill(later.output, fills[index % 2]) & differs
        if unwritten.any():
            tally.fault(_unwritten(params, unwritten), data)
        if count := int((differs & ~unwritten).sum()):
            message = f"{count} of {differs.size} values differ between two runs on the same data."
            tally.note(Finding("nondeterministic", message))
            yield later.output
    if timed:
        tally.ran = ran._replace(seconds=_median(seconds[:iterations]))


def _run(backend: Backend, feed: Tensors | None, fill: int, data: PassData, tally: Tally) -> Run:
    run = backend.run(feed, Poison(fill, guard_front=data.name == "exact"))
    if run.seconds > data.params.timeout:
        raise KernelError("timeout", f"The kernel took {run.seconds:.3g} s; the timeout is {data.params.timeout:g} s.")
    for finding in run.faults:
        tally.fault(finding, data)
    return run


def _unwritten(params: ExampleParams, unwritten: Array) -> Finding:
    places = as_pixels(params, unwritten)
    at = coordinates(params, *divmod(int(places.argmax()), places.shape[1]))
    first = ", ".join(f"{axis}={index}" for axis, index in at.items())
    return Finding(
        "never-written", f"{int(places.sum())} of {places.size} outputs were never written; the first is {first}."
    )


def _median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
