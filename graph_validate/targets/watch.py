"""Run one draw of data on a target, and watch for what the values alone do not show."""

from collections.abc import Iterator
from typing import NamedTuple

from graph_validate.core.dtypes import Array, bits
from graph_validate.core.errors import KernelError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding, Ran
from graph_validate.core.tensors import NO_TENSORS, Tensors
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets import session

# Every 8-bit code is valid, so one fill cannot tell "never written" from "written with this value". Two can.
CODE_FILLS = (0xA5, 0x5A)
FLOAT_FILLS = (0xFF, 0x7F)  # NaN, then NaN or a huge number
ORDINARY_FILL = 0x3F  # about 1 in each float type. Adding to the two above leaves them as they are
_MOVED = " The buffers lay elsewhere, and any scratch held other bytes. Is some read before it is written?"


class Output(NamedTuple):
    tensor: Array
    earlier: Tensors = NO_TENSORS  # the other operands that the run before it got, on the same prepared layer
    unmoved: bool = False  # that run gave the very same output


def _holds_fill(output: Array, fill: int) -> Array:
    holds: Array = bits(output) == int.from_bytes(bytes([fill]) * output.itemsize)
    return holds


def _differs(one: Array, other: Array) -> Array:
    differs: Array = bits(one) != bits(other)
    return differs


def _median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


class Watch:
    def __init__(self, params: ExampleParams, tensors: Tensors) -> None:
        self._params, self._tensors = params, tensors
        self._feed = {role: tensors[role] for role, spec in params.layer.inputs.items() if not spec.constant}
        self._fills = CODE_FILLS if params.layer.quantised else FLOAT_FILLS
        self.ran: Ran | None = None
        self.faults: list[Finding] = []  # each fails the case, whatever the values are
        self.notes: list[Finding] = []

    def outputs(self, earlier: Tensors, iterations: int, guard_front: bool, afresh: bool) -> Iterator[Output]:
        """The first run's output, then that of each later run that differs from it.

        `earlier` has other values for some operands. They get a run first, so that a kernel which keeps them fails.
        With `afresh`, the layer is then prepared again and runs once, with its guards at the other end.
        """
        self.ran = self._prepare({**self._tensors, **earlier}, guard_front)
        before = self._run({**self._feed, **earlier}, self._fills[0]).output if earlier else None
        first = self._run(self._feed, self._fills[0])
        unmoved, seconds = before is not None and not _differs(before, first.output).any(), [first.seconds]
        del before
        yield Output(first.output, earlier, unmoved)
        suspect = self._backend.poisons and not afresh and _holds_fill(first.output, self._fills[0]).any()
        for index in range(1, max(iterations, 2 if suspect else 1)):
            later = self._run(self._feed if earlier else None, self._fills[index % 2])
            seconds.append(later.seconds)
            yield from self._if_it_differs(first.output, later.output)
        self.ran = self.ran._replace(seconds=_median(seconds[:iterations]))
        if afresh:
            self._prepare(self._tensors, not guard_front)
            users = bool(self._params.run.kernel or self._params.run.adapter)
            yield from self._if_it_differs(first.output, self._run(self._feed, self._fills[1]).output, _MOVED * users)

    def _prepare(self, tensors: Tensors, guard_front: bool) -> Ran:
        self._backend, self._guard_front = session.backend_for(self._params.run), guard_front
        operands = {role: tensor for role, tensor in tensors.items() if role != "input"}
        return self._backend.prepare(self._params, operands, guard_front)

    def _run(self, feed: Tensors | None, fill: int) -> Run:
        run, timeout = self._backend.run(feed, Poison(fill, self._guard_front)), self._params.run.timeout
        if run.seconds > timeout:
            raise KernelError("timeout", f"The kernel took {run.seconds:.3g} s; the timeout is {timeout:g} s.")
        self.faults += run.faults
        return run

    def _if_it_differs(self, first: Array, later: Array, advice: str = "") -> Iterator[Output]:
        differs = _differs(first, later)
        if differs.any() and self._backend.poisons:
            differs &= ~self._following_the_fill()
        if count := int(differs.sum()):
            message = f"{count} of {differs.size} values differ between two runs on the same data.{advice}"
            self.notes.append(Finding("nondeterministic", message))
            yield Output(later)

    def _following_the_fill(self) -> Array:
        """The outputs that depend on what their buffer held. Each fill runs twice, to tell that from a race."""
        (one, other), outputs = self._fills, []
        for fill in (one, other, other, one, ORDINARY_FILL):
            outputs.append(self._run(None, fill).output)
        holding = [_holds_fill(outputs[at], fill) for at, fill in ((0, one), (1, other), (4, ORDINARY_FILL))]
        unwritten = holding[0] & holding[1] & holding[2]
        steady = not (_differs(outputs[0], outputs[3]).any() or _differs(outputs[1], outputs[2]).any())
        read = _differs(outputs[0], outputs[1]) & ~unwritten & steady
        if read.any():  # where it adds zero, such a kernel seems to write nothing
            advice = "Does the kernel add to its output, or scale it by zero, in place of setting it?"
            self._fault("output-read", read, "depend on what the output buffer held before", f" {advice}")
        elif unwritten.any():
            self._fault("never-written", unwritten, "were never written")
        following: Array = unwritten | read
        return following

    def _fault(self, code: str, places: Array, wording: str, advice: str = "") -> None:
        at = self._params.layer.output.place(int(places.argmax()))
        first = ", ".join(f"{axis}={index}" for axis, index in at.items())
        self.faults.append(
            Finding(code, f"{int(places.sum())} of {places.size} outputs {wording}; the first is {first}.{advice}")
        )
