"""A running runner, and what it means when it stops. src/wire.c is the other side."""

import re
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import NamedTuple

from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.core.results import Finding, VectorBits
from graph_validate.devices.build import Program
from graph_validate.devices.child import (
    KEPT_OUTPUT_BYTES,
    LOCAL_GRACE_FACTOR,
    REMOTE_GRACE_FACTOR,
    SETUP_SECONDS,
    Child,
    ChildEndedError,
    ending,
    output_tail,
    transfer_allowance,
)
from graph_validate.devices.launch import faults_in
from graph_validate.devices.machines import Machine
from graph_validate.devices.scratch import lack_of_room

DONE, UNSUPPORTED, FAILED, CRASHED = range(4)
_GREETING = b"graph-validate runner\n"
_REPLY = struct.Struct("<2id")
_OUT_OF_MEMORY = 71  # the runner's exit status in guarded.c
_OLD_GLIBC = (
    "Set CC to a compiler for that system, such as that of its SDK. For OpenCL it is enough to install cc there."
)


class Answer(NamedTuple):
    status: int
    text: str
    seconds: float


class Connection:
    def __init__(
        self, machine: Machine, program: Program | None, starting: AbstractContextManager[Child] | None = None
    ) -> None:
        """A runner that the board builds has no `program`, and `starting` starts it."""
        self.machine, self._program, self._binary = machine, program, program.binary if program else b""
        with ExitStack() as files:
            if starting is None:
                assert program is not None
                starting = machine.started(self._binary, program.shared, program.is_ours)
            self._child = files.enter_context(starting)
            self._files = ExitStack()
            with self._exchange(None):
                deadline, heard = time.monotonic() + SETUP_SECONDS, b""
                while heard != _GREETING:  # a board's login script may print first
                    heard = (heard + self._child.receive(1, deadline))[-len(_GREETING) :]
                self.features = self._answer(deadline).text.split()
            if program and program.sources.asks_for_asan:  # ASan reads the program's file for its report
                self._files = files.pop_all()

    @cached_property
    def vector_bits(self) -> VectorBits:
        """The vector length of each scalable extension that the processor has and the program uses."""
        lengths = (word.split("=") for word in self.features if "=" in word)
        there = {name: int(bits) for name, bits in lengths if int(bits)}
        return {name: bits for name, bits in there.items() if self._program and name in self._program.extensions}

    @contextmanager
    def _exchange(self, timeout: float | None) -> Iterator[None]:
        """Close the connection on any error, and explain why a runner stopped.

        `timeout` is None unless a kernel runs.
        """
        try:
            yield
        except BaseException as error:
            try:
                if isinstance(error, ChildEndedError | TimeoutError):
                    raise self._why_it_stopped(timeout, silent=isinstance(error, TimeoutError)) from None
                raise
            finally:
                self.close()

    def _why_it_stopped(self, timeout: float | None, silent: bool) -> Exception:
        from graph_validate.devices.crashes import sanitizer_report

        place = self.machine.description
        if silent and (self.machine.remote or timeout is None):
            return TargetError(f"{place} stopped answering.")
        ended = -signal.SIGALRM if silent else self._child.status()
        status, printed = self.machine.runner_status(ended, self._child.new_output(KEPT_OUTPUT_BYTES))
        if status is None:
            return TargetError(f"The connection to {place} was lost.{output_tail(printed)}")
        if status == _OUT_OF_MEMORY:
            return TargetError(f"The runner on {place} ran out of memory, or of guarded buffers. Use smaller sizes.")
        if status == -signal.SIGXFSZ:
            advice = "" if self.machine.remote else lack_of_room()
            return TargetError(f"The runner on {place} {ending(status)}.{advice}")
        if timeout is None and (versions := re.findall(r"version .GLIBC_([\d.]+)' not found", printed)):
            return TargetError(
                f"The runner was built for glibc {max(versions)}, and {place} has an older one. {_OLD_GLIBC}"
                + output_tail(printed)
            )
        if timeout is None:
            return TargetError(f"Before any kernel ran, the runner on {place} {ending(status)}.{output_tail(printed)}")
        if status == -signal.SIGALRM:
            return KernelError("timeout", f"The kernel was still running at the timeout of {timeout:g} s.")
        crash = KernelError("crash", f"The kernel crashed: its process {ending(status)}.{output_tail(printed)}")
        return sanitizer_report(printed) or crash

    def _deadline(self, timeout: float, size: int) -> float:
        """Return the deadline for a kernel's run that moves `size` bytes."""
        factor = REMOTE_GRACE_FACTOR if self.machine.remote else LOCAL_GRACE_FACTOR
        return time.monotonic() + timeout + factor * transfer_allowance(size)

    def _answer(self, deadline: float) -> Answer:
        status, size, seconds = _REPLY.unpack(self._child.receive(_REPLY.size, deadline))
        text = bytes(self._child.receive(size, deadline)).decode(errors="replace") if size else ""
        if status == CRASHED:
            from graph_validate.devices.crashes import crash

            ended = self._child.status()  # by then all that it printed has come
            _, printed = self.machine.runner_status(ended, self._child.new_output())
            if text.startswith(f"{signal.SIGILL:d} ") and self._lacks_sme2():
                raise UnsupportedError(
                    f"The kernel has SME2 instructions, and {self.machine.description} lacks them. "
                    "qemu has them from version 10.1 on; docs/targets.md says where to get it."
                )
            seen = [fault.message for fault in self._faults(text)]
            raise crash(self._program, self._binary, text, seen, output_tail(printed))
        return Answer(status, text, seconds)

    def _lacks_sme2(self) -> bool:
        """Whether the program needs SME2 and the processor lacks it, as Debian's qemu does.

        Most SME kernels need it.
        """
        is_aarch64 = self.machine.architecture == "aarch64" and "sme2" not in self.features
        return is_aarch64 and self._program is not None and "sme2" in self._program.extensions

    def _buffer_name(self, name: str) -> str:
        return name

    def _faults(self, report: str) -> list[Finding]:
        return faults_in(report, self._buffer_name)

    @property
    def alive(self) -> bool:
        return self._child.alive

    def outdated(self) -> bool:
        return self._program is not None and self._program.outdated()

    def close(self) -> None:
        self._child.close()
        self._files.close()
