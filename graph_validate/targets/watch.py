"""Run one draw of data on a target, and watch for what the values alone do not show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, bits
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding, Ran
from graph_validate.core.tensors import NO_TENSORS, Tensors
from graph_validate.devices.launch import EVERY_GAP, STRAY_FILLS, Poison, Run
from graph_validate.targets import session
from graph_validate.targets.base import Turn

# Every 8-bit code is valid, so one fill cannot tell "never written" from "written with this value". Two can.
CODE_FILLS = (0xA5, 0x5A)
ORDINARY_FILL = 0x3F  # about 1 in each float type. Unlike a NaN or a huge number, it changes when added to
_STRAY_ADVICE = " Unused memory held other bytes. Is scratch read before it is written, or a buffer beyond its ends?"


class Outputs(NamedTuple):
    tensors: Tensors
    earlier: Tensors = NO_TENSORS  # the other operands that the run before it got, on the same prepared layer
    same_as_earlier: bool = False  # that earlier run gave exactly the same outputs
    gaps: Finding | None = None  # the cause, if the outputs are wrong only with the gaps of this run
    has_passed: bool = False  # they were judged already, stacked with the outputs of other runs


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
    def __init__(self, params: ExampleParams, tensors: Tensors, earlier: Tensors, guard_front: bool) -> None:
        """`earlier` has other values for some operands. They run first, so that a kernel which keeps them fails."""
        self._params, self._tensors, self._earlier, self._guard_front = params, tensors, earlier, guard_front
        self._feed = {role: tensors[role] for role, spec in params.layer.inputs.items() if not spec.constant}
        self._fills = CODE_FILLS if params.layer.quantised else STRAY_FILLS
        self._done_ahead: list[Run | KernelError | TargetError] = []
        self.ran: Ran | None = None
        self.faults: list[Finding] = []  # each fails the case, whatever the values are
        self.notes: list[Finding] = []
        self.first_has_passed = False

    @staticmethod
    def run_ahead(watches: Sequence["Watch"]) -> None:
        """Make the first runs of all these watches in one batch, which saves a round trip for each."""
        first, waiting = watches[0], iter(watches)
        backend, poison = session.backend_for(first._params.run), Poison(first._fills[0], first._guard_front)
        try:
            for runs in backend.run_each([watch._first_turn() for watch in watches], poison):
                watch = next(waiting)
                watch._backend, watch._done_ahead = backend, [*runs]
        except (KernelError, TargetError) as error:
            next(waiting)._done_ahead = [error]
        except UnsupportedError:
            pass  # the watches that are left make their own runs, and one of them meets the error again

    @property
    def outputs_ahead(self) -> Tensors | None:
        """The first run's outputs, if `run_ahead` has made that run."""
        last = self._done_ahead[-1] if self._done_ahead else None
        return last.outputs if isinstance(last, Run) else None

    def _operands(self, tensors: Tensors) -> Tensors:
        return {role: tensor for role, tensor in tensors.items() if role != self._params.layer.first_role}

    def _first_turn(self) -> Turn:
        feeds = [{**self._feed, **self._earlier}, self._feed] if self._earlier else [self._feed]
        return Turn(self._params, self._operands({**self._tensors, **self._earlier}), feeds)

    def outputs(self, iterations: int, afresh: bool) -> Iterator[Outputs]:
        """Yield the first run's outputs, then those of each later run that differs from it.

        With `afresh`, the layer is then prepared again and runs once, with its guards at the other end.
        """
        earlier = self._earlier
        before = self._run({**self._feed, **earlier}, self._fills[0]).outputs if earlier else NO_TENSORS
        first = self._run(self._feed, self._fills[0])
        same_as_earlier = bool(before) and not any(_differs(before[name], first.outputs[name]).any() for name in before)
        del before
        yield Outputs(first.outputs, earlier, same_as_earlier, has_passed=self.first_has_passed)
        seconds, holding = [first.seconds], (_holds_fill(each, self._fills[0]) for each in first.outputs.values())
        suspect = self._backend.poisons and not afresh and any(places.any() for places in holding)
        for index in range(1, max(iterations, 2 if suspect else 1)):
            if afresh:  # a kernel that remembers its results must not seem fast, so it is timed on new operands
                unseen = {role: np.roll(tensor, index) for role, tensor in earlier.items()}
                seconds.append(self._run({**self._feed, **unseen}, self._fills[0]).seconds)
            later = self._run(self._feed if earlier else None, self._fills[index % 2])
            yield from self._if_it_differs(first.outputs, later.outputs)
        self.ran = self.ran and self.ran._replace(seconds=_median(seconds))
        yield from self._with_gaps(first, each_alone=afresh)
        if afresh:
            self._guard_front = not self._guard_front
            self._prepare(self._tensors)
            advice = _STRAY_ADVICE if self._params.run.kernel or self._params.run.adapter else ""
            later = self._run(self._feed, self._fills[1])
            yield from self._if_it_differs(first.outputs, later.outputs, advice)

    def _with_gaps(self, dense: Run, each_alone: bool) -> Iterator[Outputs]:
        """Run with gaps in the tensors, and yield the outputs that differ from those of the dense run.

        A kernel may take another path where it finds gaps, so different bits are no fault by themselves.
        """

        def differing(turn: int) -> list[Outputs]:
            run = self._run(self._feed, self._fills[turn % 2], turn)
            same = not any(_differs(dense.outputs[name], run.outputs[name]).any() for name in run.outputs)
            return [] if same else [Outputs(run.outputs, gaps=run.gaps)]

        with_all = differing(EVERY_GAP) if dense.gap_turns else []
        # A run with one gap alone names the cause, and catches a kernel that checks only one tensor for gaps.
        for turn in range(EVERY_GAP + 1, dense.gap_turns + 1) if each_alone or with_all else ():
            yield from differing(turn)
        yield from with_all

    def _prepare(self, tensors: Tensors) -> Ran:
        self._backend = session.backend_for(self._params.run)
        return self._backend.prepare(self._params, self._operands(tensors), self._guard_front)

    def _next_run(self, feed: Tensors | None, fill: int, gaps: int) -> Run:
        if self._done_ahead:
            if isinstance(run := self._done_ahead.pop(0), Exception):
                raise run
            return run
        if self.ran is None:
            self.ran, feed = self._prepare({**self._tensors, **self._earlier}), feed or self._feed
        return self._backend.run(feed, Poison(fill, self._guard_front, gaps))

    def _run(self, feed: Tensors | None, fill: int, gaps: int = 0) -> Run:
        run, timeout = self._next_run(feed, fill, gaps), self._params.run.timeout
        if run.seconds > timeout:
            raise KernelError("timeout", f"The kernel took {run.seconds:.3g} s; the timeout is {timeout:g} s.")
        self.faults += run.faults
        return run

    def _if_it_differs(self, first: Tensors, later: Tensors, advice: str = "") -> Iterator[Outputs]:
        count, size = 0, sum(each.size for each in first.values())
        for name in first:
            differs = _differs(first[name], later[name])
            if differs.any() and self._backend.poisons:
                differs &= ~self._following_the_fill(name)
            count += int(differs.sum())
        if count:
            message = f"{count} of {size} values differ between two runs on the same data.{advice}"
            self.notes.append(Finding("nondeterministic", message))
            yield Outputs(later)

    def _following_the_fill(self, name: str) -> Array:
        """Return which outputs depend on what their buffer held. Each fill runs twice, to tell that from a race."""
        one, other = self._fills
        outputs = [self._run(None, fill).outputs[name] for fill in (one, other, other, one, ORDINARY_FILL)]
        holding = [_holds_fill(outputs[at], fill) for at, fill in ((0, one), (1, other), (4, ORDINARY_FILL))]
        unwritten = holding[0] & holding[1] & holding[2]
        steady = not (_differs(outputs[0], outputs[3]).any() or _differs(outputs[1], outputs[2]).any())
        read = _differs(outputs[0], outputs[1]) & ~unwritten & steady
        if read.any():  # where it adds zero, such a kernel seems to write nothing
            advice = "Does the kernel add to its output, or scale it by zero, in place of setting it?"
            self._fault("output-read", name, read, "depend on what the output buffer held before", f" {advice}")
        elif unwritten.any():
            self._fault("never-written", name, unwritten, "were never written")
        following: Array = unwritten | read
        return following

    def _fault(self, code: str, name: str, places: Array, wording: str, advice: str = "") -> None:
        at = self._params.layer.outputs[name].place(int(places.argmax()))
        first = ", ".join(f"{axis}={index}" for axis, index in at.items())
        counted = f"{int(places.sum())} of {places.size} outputs" + (f" in {name}" if name != "output" else "")
        self.faults.append(Finding(code, f"{counted} {wording}; the first is {first}.{advice}"))
