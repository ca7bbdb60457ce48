"""Make guarded buffers in the C runner, and call a user's functions there. src/calls.c is the other side."""

import struct
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding
from graph_validate.devices.abi import abi_of, placed
from graph_validate.devices.connection import Connection
from graph_validate.devices.launch import Sources
from graph_validate.devices.machines import Machine
from graph_validate.devices.runner import build_identity
from graph_validate.devices.users_program import UsersProgram
from graph_validate.devices.warm import warm

_REQUEST = struct.Struct("<6i2Qd")
_OUTCOME = struct.Struct("<2Q")
_BEGIN, _ALLOCATE, _CALL, _READ = range(4)
_POISONED, _SEALED, _WRITABLE = range(3)
_HELD_BYTES, _MOST_HELD = 2**16, 64  # requests are held back only while their answers fit in the pipe
_ROUNDING_MODE = 63  # a bit in the mask of changed registers


class Outcome(NamedTuple):
    returned: int  # the bits of the register
    seconds: float
    faults: list[Finding]
    status: int  # DONE, or as gv_fail or gv_decline set it; see connection.py
    reason: str


class Caller(Connection):
    def __init__(self, machine: Machine, program: UsersProgram) -> None:
        self.program, self.abi = program, abi_of(machine)
        super().__init__(machine, program)
        if program.toolchain.android and machine.architecture == "arm":
            self.abi = self.abi._replace(float_registers=False)
        self._names: list[str] = []
        self._addresses: list[int] = []
        self._unsent: list[bytes | Array] = []
        self._size = 0  # the bytes in all buffers, which the guards read after each call

    def _buffer_name(self, name: str) -> str:
        return self._names[int(name)] if name.isdigit() else f"{name} scratch"

    def _ask(self, request: bytes, more: "bytes | Array", deadline: float) -> None:
        """Send the request after those that were held back, and read the answers to those."""
        self._child.send([*self._unsent, request, more], deadline)
        self._unsent = []
        while len(self._addresses) < len(self._names):
            self._answer(deadline)
            self._addresses.append(int.from_bytes(self._child.receive(8, deadline), "little"))

    def begin(self, scratch_fill: int, guard_front: bool) -> None:
        """Start a new run, which frees the buffers of the last one."""
        self._names, self._addresses, self._size = [], [], 0
        self._unsent = [_REQUEST.pack(_BEGIN, scratch_fill, guard_front, 0, 0, 0, 0, 0, 0)]

    def allocate(self, name: str, size: int, content: "Array | None", fill: int, sealed: bool, alignment: int) -> int:
        """Return the new buffer's number. A small buffer's request is held back until another needs an answer."""
        kind, number = _POISONED if content is None else _SEALED if sealed else _WRITABLE, len(self._names)
        self._unsent.append(_REQUEST.pack(_ALLOCATE, fill, 0, alignment, kind, number, 0, size, 0))
        if content is not None:
            self._unsent.append(content if size > _HELD_BYTES else content.tobytes())
        self._names.append(name)
        self._size += size
        if size > _HELD_BYTES or len(self._unsent) > _MOST_HELD:
            self.address(number)
        return number

    def address(self, number: int) -> int:
        if number >= len(self._addresses):
            with self._exchange(None):
                self._ask(b"", b"", self._deadline(0, self._size))
        return self._addresses[number]

    def read(self, number: int, size: int) -> Array:
        request = _REQUEST.pack(_READ, 0, 0, 0, 0, 0, self.address(number), size, 0)
        deadline = self._deadline(0, self._size)
        with self._exchange(None):
            self._ask(request, b"", deadline)
            self._answer(deadline)
            return np.frombuffer(self._child.receive(size, deadline), np.uint8)

    def call(self, symbol: str, arguments: Sequence[np.generic], timeout: float) -> Outcome:
        request = _REQUEST.pack(_CALL, 0, 0, 0, 0, self.program.kernels.index(symbol), 0, 0, timeout)
        content, deadline = placed(self.abi, arguments), self._deadline(timeout, self._size)
        with self._exchange(timeout):
            self._ask(request, content, deadline)
            guards, own = self._answer(deadline), self._answer(deadline)
            returned, changed = _OUTCOME.unpack(self._child.receive(_OUTCOME.size, deadline))
        self._child.echo()
        faults = self._faults(guards.text)
        saved = {**dict(enumerate(self.abi.saved)), _ROUNDING_MODE: "the rounding mode"}
        if registers := [name for place, name in saved.items() if changed >> place & 1]:
            message = f"The kernel changed {', '.join(registers)}, which a function must preserve for its caller."
            faults.append(Finding("registers-changed", message))
        return Outcome(returned, guards.seconds, faults, own.status, own.text)


def caller_for(machine: Machine, sources: Sources, names: Collection[str], only: bool) -> Caller:
    """Return a running Caller. `names` and `only` go to UsersProgram.

    A failed build is tried again at once, since the user may have mended a header.
    """

    identity = *build_identity(machine, sources), names

    def start() -> Caller:
        # The build outlasts a crash, and serves at every vector length.
        build = partial(UsersProgram, toolchain := machine.toolchain(sources), sources, names, only)
        return Caller(machine, warm((toolchain, *identity[1:]), build, remember_failure=False))

    return warm(identity, start, remember_failure=False)
