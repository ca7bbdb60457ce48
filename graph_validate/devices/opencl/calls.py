"""Call OpenCL's functions in the C runner on a board. src/opencl.c is the other side."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from graph_validate.core.errors import TargetError
from graph_validate.devices.abi import abi_of
from graph_validate.devices.boards import Board, Session
from graph_validate.devices.build import COMMON_FILES, RUNNER_SOURCES, Program, runner_units
from graph_validate.devices.child import SETUP_SECONDS
from graph_validate.devices.connection import DONE, Connection
from graph_validate.devices.launch import Sources, Unit

_WORDS = 16
_REQUEST = struct.Struct(f"<48s{_WORDS + 1}Qd")
_BLOB = struct.Struct("<3Q")
_SENT, _RETURNED, _INDIRECT = 1, 2, 4
_FILE = "opencl.c"


class Wide(int):
    """A cl_bitfield, which has 64 bits on every machine."""


class Out(NamedTuple):
    """A pointer to `size` bytes, which are sent back after the call."""

    size: int


class Indirect(NamedTuple):
    """A pointer to the pointer to these bytes."""

    content: bytes


class Returned(NamedTuple):
    value: int
    outs: list[memoryview]
    problem: str  # why the function could not be called


class _OpenClProgram(Program):
    """The runner for OpenCL. It loads the driver's library, so it cannot be static."""

    dynamic = True

    def _runner_units(self) -> list[Unit]:
        return runner_units(*COMMON_FILES, _FILE)


def _one_file() -> str:
    names = "wire.h", "guarded.h", *COMMON_FILES, _FILE
    lines = (line for name in names for line in (RUNNER_SOURCES / name).read_text().splitlines(keepends=True))
    return "#define _GNU_SOURCE\n" + "".join(line for line in lines if not line.startswith('#include "'))


class Calls(Connection):
    def __init__(self, board: Board) -> None:
        if board.has_compiler:  # what it builds suits its own C library
            super().__init__(board, None, board.started_from_source(_one_file()))
        else:
            super().__init__(board, _OpenClProgram(board.toolchain(Sources(()), dynamic=True), Sources(())))
        assert isinstance(self._child, Session)
        self.session = self._child.folder  # the session's folder, within the board's
        self.word = abi_of(board).word
        self._unanswered: list[list[int]] = []  # for each request on its way, the sizes that come back

    def _request(self, name: str, arguments: Sequence[Any], timeout: float) -> list[Any]:
        words, blobs, outs = list[int](), list[Any](), list[int]()
        for each in arguments:
            if isinstance(each, Wide) and self.word == 4:  # a pair of words, which starts at an even one
                words += [*[0] * (len(words) % 2), each % 2**32, each >> 32]
                continue
            if isinstance(each, Out):
                blobs += [_BLOB.pack(len(words), _RETURNED, each.size), b""]
                outs.append(each.size)
            elif not isinstance(each, int):
                content, flags = (each.content, _SENT | _INDIRECT) if isinstance(each, Indirect) else (each, _SENT)
                blobs += [_BLOB.pack(len(words), flags, len(content)), content]
            words.append(each % 2**64 if isinstance(each, int) else 0)
        self._unanswered.append(outs)
        return [_REQUEST.pack(name.encode(), *words, *[0] * (_WORDS - len(words)), len(blobs) // 2, timeout), *blobs]

    def make(self, calls: Sequence[tuple[Any, ...]], timeout: float | None = None) -> list[Returned]:
        """Make the calls in one round trip, so only the last may return much data. Each is a name and its arguments.

        `timeout` is for calls during which a kernel runs.
        """
        if not self.alive:
            raise TargetError(f"The connection to {self.machine.description} was lost.")
        parts = [part for name, *arguments in calls for part in self._request(name, arguments, timeout or 0)]
        waiting, self._unanswered = self._unanswered, []
        size = sum(map(len, parts)) + sum(map(sum, waiting))
        deadline, results = self._deadline(timeout or SETUP_SECONDS, size), []
        with self._exchange(timeout):
            self._child.send(parts, deadline)
            for sizes in waiting:
                answer, value = self._answer(deadline), int.from_bytes(self._child.receive(8, deadline), "little")
                outs = [self._child.receive(size, deadline) for size in sizes]
                results.append(Returned(value, outs, "" if answer.status == DONE else answer.text))
        if timeout:
            self._child.echo()
        return results
