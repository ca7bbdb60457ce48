"""Play a Launch in the C runner. src/runner.c is the other side of the protocol."""

import os
import signal
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.devices.build import Program
from graph_validate.devices.child import SETUP_SECONDS, ChildEndedError, ending, transfer_allowance
from graph_validate.devices.launch import Call, Launch, Poison, Run, Sources, as_bytes, out_of_bounds
from graph_validate.devices.machines import Machine
from graph_validate.devices.warm import any_edited, warm

_GREETING = b"graph-validate runner\n"
_MOST_BUFFERS, _MOST_CALLS, _MOST_ARGUMENTS = 16, 8, 16
_REQUEST = struct.Struct("<6id")
_BUFFER = struct.Struct("<31sx2q")
_CALL = struct.Struct(f"<{3 + 2 * _MOST_ARGUMENTS}i")
_REPLY = struct.Struct("<2id")
_LOAD, _PLAY = range(2)
_WHEN_LOADED, _TIMED, _UNTIMED = range(3)
_KINDS = {"input": 0, "constant": 1, "settings": 1, "scratch": 2, "output": 3}
_OUT_OF_MEMORY = 71  # the exit status that guarded.c gives it
# The runner ends itself at the timeout. This is for one that cannot, and for a slow line to a board.
_LOCAL_GRACE_FACTOR, _REMOTE_GRACE_FACTOR = 5, 60


class Runner:
    """One running program, which holds the kernels of one set of sources."""

    def __init__(self, machine: Machine, sources: Sources) -> None:
        self.machine = machine
        program = Program(machine.toolchain(sources), sources)
        self._kernels = program.kernels
        binary, self._editions = program.binary(), program.editions
        with machine.started(binary) as self._child, self._exchange(None):
            deadline, heard = time.monotonic() + SETUP_SECONDS, b""
            while heard != _GREETING:  # a board's login script may print first
                heard = (heard + self._child.receive(1, deadline))[-len(_GREETING) :]
            self.features = self._reply(deadline)[0].split()

    @contextmanager
    def _exchange(self, timeout: float | None) -> Iterator[None]:
        """`timeout` is None until the kernel itself has the turn."""
        try:
            yield
        except UnsupportedError:
            raise
        except BaseException as error:
            try:
                if isinstance(error, ChildEndedError | TimeoutError):
                    raise self._why_it_stopped(timeout, silent=isinstance(error, TimeoutError)) from None
                raise
            finally:
                self.close()

    def _why_it_stopped(self, timeout: float | None, silent: bool) -> Exception:
        place = self.machine.description
        if silent and (self.machine.remote or timeout is None):
            return TargetError(f"{place} stopped answering.")
        status = -signal.SIGALRM if silent else self.machine.runner_status(self._child.status())
        if status is None:
            return TargetError(f"The connection to {place} was lost.{self._child.last_words()}")
        if status == _OUT_OF_MEMORY:
            return TargetError(f"The runner on {place} ran out of memory. Use smaller sizes.")
        if timeout is None:
            return TargetError(
                f"Before any kernel ran, the runner on {place} {ending(status)}.{self._child.last_words()}"
            )
        if status == -signal.SIGALRM:
            return KernelError("timeout", f"The kernel was still running at the timeout of {timeout:g} s.")
        return KernelError("crash", f"The kernel crashed: its process {ending(status)}.{self._child.last_words()}")

    def _reply(self, deadline: float) -> tuple[str, float]:
        unsupported, size, seconds = _REPLY.unpack(self._child.receive(_REPLY.size, deadline))
        text = bytes(self._child.receive(size, deadline)).decode(errors="replace") if size else ""
        if unsupported:
            raise UnsupportedError(text)
        return text, seconds

    def _packed(self, call: Call, when: int) -> bytes:
        slots = [buffer.name for buffer in self._launch.buffers]
        pairs = [(1, slots.index(item)) if isinstance(item, str) else (0, item) for item in call.arguments]
        numbers = [number for pair in pairs for number in pair] + [0, 0] * (_MOST_ARGUMENTS - len(pairs))
        return _CALL.pack(self._kernels.index(call.kernel), when, len(pairs), *numbers)

    def load(self, launch: Launch, guard_front: bool) -> None:
        self._launch = launch._replace(buffers=tuple(buffer._replace(content=None) for buffer in launch.buffers))
        calls = [self._packed(call, _WHEN_LOADED) for call in launch.prepare]
        calls += [self._packed(call, _TIMED if call.timed else _UNTIMED) for call in launch.run]
        assert len(launch.buffers) <= _MOST_BUFFERS
        assert len(calls) <= _MOST_CALLS
        parts: list[Any] = [_REQUEST.pack(_LOAD, len(launch.buffers), len(calls), 0, 0, guard_front, 0)]
        for name, kind, size, content in launch.buffers:
            parts += [_BUFFER.pack(name.encode(), _KINDS[kind], size), b"" if content is None else content]
        deadline = time.monotonic() + SETUP_SECONDS
        with self._exchange(None):
            self._child.send([*parts, *calls], deadline)
            self._reply(deadline)

    def play(self, inputs: Mapping[str, Array] | None, poison: Poison, timeout: float) -> Run:
        """`inputs` has the content of every input buffer; None keeps those of the last run."""
        buffers = self._launch.buffers
        contents = [as_bytes(inputs[buffer.name]) for buffer in buffers if inputs and buffer.kind == "input"]
        grace = transfer_allowance(sum(buffer.size for buffer in buffers))
        grace *= _REMOTE_GRACE_FACTOR if self.machine.remote else _LOCAL_GRACE_FACTOR
        deadline = time.monotonic() + timeout + grace
        with self._exchange(timeout):
            self._child.send([_REQUEST.pack(_PLAY, 0, 0, bool(inputs), *poison, timeout), *contents], deadline)
            violations, seconds = self._reply(deadline)
            output = self._child.receive(next(buffer.size for buffer in buffers if buffer.kind == "output"), deadline)
        if not self._launch.sources.ours:
            self._child.echo()
        faults = (
            out_of_bounds(verb, name, side, int(far))
            for verb, name, side, far in map(str.split, violations.splitlines())
        )
        return Run(np.frombuffer(output, np.uint8), seconds, tuple(faults))

    @property
    def alive(self) -> bool:
        return self._child.alive

    def outdated(self) -> bool:
        return any_edited(self._editions)

    def close(self) -> None:
        self._child.close()


def runner_for(machine: Machine, sources: Sources) -> Runner:
    # Options may hold relative paths. A build that failed is tried again, since any header may have been mended.
    identity = machine.description, sources, sources.build_options and os.getcwd(), os.environ.get("CC")
    return warm(identity, lambda: Runner(machine, sources), remember_failure=sources.ours)
