"""Play a Launch in the C runner. src/launch.c is the other side of the protocol."""

import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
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


@lru_cache(maxsize=16)
def _packed_calls(
    kernels: tuple[str, ...], slots: tuple[str, ...], prepare: tuple[Call, ...], run: tuple[Call, ...]
) -> list[bytes]:
    def packed(call: Call, when: int) -> bytes:
        pairs = [(1, slots.index(item)) if isinstance(item, str) else (0, item) for item in call.arguments]
        numbers = [number for pair in pairs for number in pair] + [0, 0] * (_MOST_ARGUMENTS - len(pairs))
        return _CALL.pack(kernels.index(call.kernel), when, len(pairs), *numbers)

    return [
        *(packed(call, _WHEN_LOADED) for call in prepare),
        *(packed(call, _TIMED if call.timed else _UNTIMED) for call in run),
    ]


def _input_names(launch: Launch) -> list[str]:
    return [buffer.name for buffer in launch.buffers if buffer.kind == "input"]


def _play_request(
    names: Sequence[str], inputs: Mapping[str, Array] | None, poison: Poison, timeout: float
) -> list[Any]:
    contents = [as_bytes(inputs[name]) for name in names] if inputs else []
    return [_REQUEST.pack(_PLAY, 0, 0, bool(inputs), poison.fill, poison.guard_front, timeout), *contents]


class Runner(Connection):
    """One running program, which holds our kernels of one set of sources."""

    def __init__(self, machine: Machine, program: Program) -> None:
        super().__init__(machine, program)
        self._kernels = tuple(program.kernels)

    def _load_request(self, launch: Launch, guard_front: bool) -> list[Any]:
        calls = _packed_calls(
            self._kernels, tuple(buffer.name for buffer in launch.buffers), launch.prepare, launch.run
        )
        assert len(launch.buffers) <= _MOST_BUFFERS
        assert len(calls) <= _MOST_CALLS
        parts: list[Any] = [_REQUEST.pack(_LOAD, len(launch.buffers), len(calls), 0, 0, guard_front, 0)]
        for name, kind, size, content in launch.buffers:
            parts += [_BUFFER.pack(name.encode(), _KINDS[kind], size), b"" if content is None else content]
        return [*parts, *calls]

    def _loaded(self, launch: Launch, request: Sequence[Any]) -> None:
        deadline = time.monotonic() + SETUP_SECONDS
        with self._exchange(None):
            self._child.send(request, deadline)
            answer = self._answer(deadline)
        if answer.status != DONE:
            raise UnsupportedError(answer.text)
        self._inputs = _input_names(launch)
        self._output_size = next(buffer.size for buffer in launch.buffers if buffer.kind == "output")
        self._size = sum(buffer.size for buffer in launch.buffers)

    def _played(self, request: Sequence[Any], timeout: float) -> Run:
        deadline = self._deadline(timeout, self._size)
        with self._exchange(timeout):
            self._child.send(request, deadline)
            status, text, seconds = self._answer(deadline)
            output = self._child.receive(self._output_size if status == DONE else 0, deadline)
        if status != DONE:
            raise UnsupportedError(text)
        return Run({"output": np.frombuffer(output, np.uint8)}, seconds, tuple(self._faults(text)) if text else ())

    def load(self, launch: Launch, guard_front: bool) -> None:
        self._loaded(launch, self._load_request(launch, guard_front))

    def play(self, inputs: Mapping[str, Array] | None, poison: Poison, timeout: float) -> Run:
        """`inputs` has the content of every input buffer; None keeps those of the last run."""
        return self._played(_play_request(self._inputs, inputs, poison, timeout), timeout)

    def play_each(
        self, turns: Sequence[tuple[Launch, Sequence[Mapping[str, Array]]]], poison: Poison, timeout: float
    ) -> Iterator[list[Run]]:
        """Load each launch, and play it on each of its inputs. All requests go at once, if the pipe has room."""
        requests: list[list[Any]] = []
        for launch, feeds in turns:
            requests.append(self._load_request(launch, poison.guard_front))
            requests += (_play_request(_input_names(launch), feed, poison, timeout) for feed in feeds)
        joined = [part for request in requests for part in request]
        # Small writes may leave the pipe's pages half full.
        unsent = iter([joined] if sum(map(len, joined)) <= self._child.pipe_bytes // 2 else requests)
        try:
            for launch, feeds in turns:
                self._loaded(launch, next(unsent, ()))
                yield [self._played(next(unsent, ()), timeout) for _ in feeds]
        except BaseException:  # the replies that are left would answer the wrong requests
            self.close()
            raise


def build_identity(machine: Machine, sources: Sources) -> tuple[object, ...]:
    # Options may hold relative paths.
    return machine.description, sources, sources.build_options and os.getcwd(), *map(os.environ.get, ("CC", "CXX"))


def runner_for(machine: Machine, sources: Sources) -> Runner:
    return warm(build_identity(machine, sources), lambda: Runner(machine, Program(machine.toolchain(sources), sources)))
