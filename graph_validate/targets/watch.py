"""Run one draw of data on a target, and watch for what the values alone do not show."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array, bits
from graph_validate.core.errors import KernelError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding, Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets import session

# Every 8-bit code is valid, so one fill cannot tell "never written" from "written with this value". Two can.
CODE_FILLS = (0xA5, 0x5A)
FLOAT_FILLS = (0xFF, 0x7F)  # NaN, then NaN or a huge number


def _holds_fill(output: Array, fill: int) -> Array:
    holds: Array = bits(output) == int.from_bytes(bytes([fill]) * output.itemsize)
    return holds


def _median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


class Watch:
    def __init__(self, params: ExampleParams, guard_front: bool) -> None:
        self._params, self._guard_front = params, guard_front
        self.ran: Ran | None = None
        self.faults: list[Finding] = []  # each fails the case, whatever the values are
        self.notes: list[Finding] = []

    def outputs(self, tensors: Tensors, earlier: Tensors, iterations: int) -> Iterator[Array]:
        """The first run's output, then that of each later run that differs from it.

        `earlier` has other values for some operands. They get a run first, so that a kernel which keeps them fails.
        """
        layer, before = self._params.layer, {**tensors, **earlier}
        fills = CODE_FILLS if layer.quantised else FLOAT_FILLS
        self._backend = session.backend_for(self._params.run)
        self.ran = self._backend.prepare(self._params, {role: before[role] for role in before if role != "input"})
        feed = {role: tensors[role] for role, spec in layer.inputs.items() if not spec.constant}
        if earlier:
            self._run({role: before[role] for role in feed}, fills[1])

        first = self._run(feed, fills[0])
        seconds = [first.seconds]
        yield first.output
        suspects = _holds_fill(first.output, fills[0]) if self._backend.poisons else np.False_
        for index in range(1, max(iterations, 2 if suspects.any() else 1)):
            later = self._run(feed if earlier else None, fills[index % 2])
            seconds.append(later.seconds)
            differs = bits(later.output) != bits(first.output)
            if not differs.any():
                continue
            unwritten = suspects & _holds_fill(later.output, fills[index % 2]) & differs
            if unwritten.any():
                self.faults.append(self._unwritten(unwritten))
            if count := int((differs & ~unwritten).sum()):
                message = f"{count} of {differs.size} values differ between two runs on the same data."
                self.notes.append(Finding("nondeterministic", message))
                yield later.output
        self.ran = self.ran._replace(seconds=_median(seconds[:iterations]))

    def _run(self, feed: Tensors | None, fill: int) -> Run:
        run, timeout = self._backend.run(feed, Poison(fill, self._guard_front)), self._params.run.timeout
        if run.seconds > timeout:
            raise KernelError("timeout", f"The kernel took {run.seconds:.3g} s; the timeout is {timeout:g} s.")
        self.faults += run.faults
        return run

    def _unwritten(self, places: Array) -> Finding:
        at = self._params.layer.output.place(int(places.argmax()))
        first = ", ".join(f"{axis}={index}" for axis, index in at.items())
        return Finding(
            "never-written", f"{int(places.sum())} of {places.size} outputs were never written; the first is {first}."
        )
