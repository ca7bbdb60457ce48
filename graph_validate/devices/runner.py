"""Play a Launch in the C runner. src/launch.c is the other side of the protocol."""

import os
import struct
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.devices.build import Program
from graph_validate.devices.child import SETUP_SECONDS
from graph_validate.devices.connection import DONE, Connection
from graph_validate.devices.launch import Call, Launch, Poison, Run, Sources, as_bytes
from graph_validate.devices.machines import Machine
from graph_validate.devices.warm import warm

_MOST_BUFFERS, _MOST_CALLS, _MOST_ARGUMENTS = 16, 8, 16
_REQUEST = struct.Struct("<6id")
_BUFFER = struct.Struct("<31sx2q")
_CALL = struct.Struct(f"<{3 + 2 * _MOST_ARGUMENTS}i")
_LOAD, _PLAY = range(2)
_WHEN_LOADED, _TIMED, _UNTIMED = range(3)
_KINDS = {"input": 0, "constant": 1, "settings": 1, "scratch": 2, "output": 3}


class Runner(Connection):
    """One running program, which holds our kernels of one set of sources."""

    def __init__(self, machine: Machine, program: Program) -> None:
        super().__init__(machine, program)
        self._kernels = program.kernels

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
            answer = self._answer(deadline)
        if answer.status != DONE:
            raise UnsupportedError(answer.text)

    def play(self, inputs: Mapping[str, Array] | None, poison: Poison, timeout: float) -> Run:
        """`inputs` has the content of every input buffer; None keeps those of the last run."""
        buffers = self._launch.buffers
        contents = [as_bytes(inputs[buffer.name]) for buffer in buffers if inputs and buffer.kind == "input"]
        deadline = self._deadline(timeout, sum(buffer.size for buffer in buffers))
        with self._exchange(timeout):
            self._child.send([_REQUEST.pack(_PLAY, 0, 0, bool(inputs), *poison, timeout), *contents], deadline)
            status, text, seconds = self._answer(deadline)
            size = next(buffer.size for buffer in buffers if buffer.kind == "output") if status == DONE else 0
            output = self._child.receive(size, deadline)
        if status != DONE:
            raise UnsupportedError(text)
        return Run(np.frombuffer(output, np.uint8), seconds, tuple(self._faults(text)))


def build_identity(machine: Machine, sources: Sources) -> tuple[object, ...]:
    # Options may hold relative paths.
    return machine.description, sources, sources.build_options and os.getcwd(), *map(os.environ.get, ("CC", "CXX"))


def runner_for(machine: Machine, sources: Sources) -> Runner:
    return warm(build_identity(machine, sources), lambda: Runner(machine, Program(machine.toolchain(sources), sources)))
