"""A child process that we talk to through pipes, with deadlines, and that cannot outlive us."""

import fcntl
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from graph_validate.core.text import printable
from graph_validate.devices.scratch import SCRATCH_VARIABLE, scratch_folder

SETUP_SECONDS = 600  # imports and builds, which are no part of a kernel's time
TRANSFER_SECONDS = 1.0
TRANSFER_BYTES_PER_SECOND = 5e6  # far below any pipe, so that a busy machine is not taken for a hung kernel
# The runner ends itself at the timeout. These factors are for a runner that cannot, and for a slow line to a board.
LOCAL_GRACE_FACTOR, REMOTE_GRACE_FACTOR = 5, 60
PIPE_BYTES = 2**20  # the most that Linux grants without privileges
JOINED_BYTES = 2**13  # for parts of this mean size, one write of a copy is faster than a write for each part
KEPT_OUTPUT_BYTES = 2**16
OUTPUT_TAIL, OUTPUT_TAIL_BYTES = " Its last output was:", 2000
REUSED_BYTES = 2**24
ENDING_SECONDS = 5  # for a child that has closed its pipe, or has been told to end


class ChildEndedError(Exception):
    """The pipe closed: the child has exited, or is about to."""


def transfer_allowance(size: int) -> float:
    """Return the seconds that a run may take beyond its timeout, to move this many bytes."""
    return TRANSFER_SECONDS + size / TRANSFER_BYTES_PER_SECOND


def reuse_freed_memory() -> None:
    """Free one large block, so that glibc keeps smaller ones for reuse: it is slow to get them from the system."""
    bytes(REUSED_BYTES)


def reaped(command: Sequence[str]) -> list[str]:
    """Wrap a command that runs a user's code, which may start processes outside its group, in reaper.py.

    The command's Child must be `graceful`.
    """
    reaper = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "reaper.py")]
    return [*reaper, *command] if sys.platform == "linux" else list(command)


def python_command(module: str, *arguments: str) -> list[str]:
    """Run `module.main()` with our own import path, which `-m` would prefix with the working directory."""
    path = [os.path.abspath(entry) for entry in sys.path]
    return [sys.executable, "-c", f"import sys; sys.path[:] = {path!a}; from {module} import main; main()", *arguments]


def ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    return f"was killed by signal {-status}"


def output_tail(printed: str) -> str:
    text = printed[-OUTPUT_TAIL_BYTES:].strip()
    return f"{OUTPUT_TAIL}\n{text}" if text else ""


class Child:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None, graceful: bool = False
    ) -> None:
        """A `graceful` child is ended by SIGTERM, with time to clean up. Raises OSError if it cannot be started."""
        self.scratch, self._signal = scratch_folder(), signal.SIGTERM if graceful else signal.SIGKILL
        # Only the last of the output is kept, since a kernel that hangs may print without end.
        self._log, log_end = os.pipe()
        self._printed, self._log_open = b"", True
        lifeline, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_end,
                bufsize=0,
                env={**os.environ, SCRATCH_VARIABLE: self.scratch, **(environment or {})},
                pass_fds=[lifeline],
                start_new_session=True,  # its own group: Ctrl-C reaches us alone, and one signal ends all in the group
            )
            if sys.platform == "linux":
                # When our end of the pipe closes, even because we were killed, Linux signals the child's group.
                fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self._process.pid)
                fcntl.fcntl(lifeline, fcntl.F_SETSIG, self._signal)
                fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        except OSError:
            self._release()
            raise
        finally:
            os.close(lifeline)
            os.close(log_end)
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._requests, self._replies = self._process.stdin, self._process.stdout
        for pipe in (self._requests.fileno(), self._replies.fileno(), self._log):
            os.set_blocking(pipe, False)
            if sys.platform == "linux":
                with suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._closed = False

    @property
    def pipe_bytes(self) -> int:
        """The bytes that can be sent without waiting for the child. Linux gives small pipes to a user with many."""
        return fcntl.fcntl(self._requests, fcntl.F_GETPIPE_SZ) if sys.platform == "linux" else select.PIPE_BUF

    @property
    def alive(self) -> bool:
        return not self._closed and self._process.poll() is None

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            printed = os.read(self._log, PIPE_BYTES)
            self._printed, self._log_open = (self._printed + printed)[-KEPT_OUTPUT_BYTES:], bool(printed)

    def _wait(self, descriptor: int, event: int, deadline: float) -> None:
        while True:
            poller, ended = select.poll(), self._process.poll() is not None
            poller.register(descriptor, event)
            if self._log_open:
                poller.register(self._log, select.POLLIN)
            ready = dict(poller.poll(0 if ended else min(max(deadline - time.monotonic(), 0), 0.5) * 1000))
            if self._log in ready:
                self._drain()
            if descriptor in ready:
                return
            if ended:  # a process that the child forked can hold the pipe open after the child has died
                raise ChildEndedError
            if time.monotonic() >= deadline:
                raise TimeoutError

    def send(self, parts: Sequence[Any], deadline: float) -> None:
        """`parts` are bytes or flat byte arrays."""
        for part in [b"".join(parts)] if sum(map(len, parts)) < JOINED_BYTES * len(parts) else parts:
            view = memoryview(part)
            while view:
                try:
                    view = view[os.write(self._requests.fileno(), view) :]
                except BlockingIOError:
                    self._wait(self._requests.fileno(), select.POLLOUT, deadline)
                except BrokenPipeError:
                    raise ChildEndedError from None

    def receive(self, size: int, deadline: float) -> memoryview:
        whole = view = memoryview(bytearray(size))
        while view:
            try:
                count = os.readv(self._replies.fileno(), [view])
            except BlockingIOError:
                self._wait(self._replies.fileno(), select.POLLIN, deadline)
                continue
            if not count:
                raise ChildEndedError
            view = view[count:]
        return whole

    def call(self, message: object, seconds: float) -> Any:
        """Send a request to a Python child that runs `serving.serve`, and return its reply."""
        deadline = time.monotonic() + seconds
        request = pickle.dumps(message, 5)
        self.send([len(request).to_bytes(8), request], deadline)
        del request
        return self.reply(deadline - time.monotonic())

    def reply(self, seconds: float) -> Any:
        """Return the child's next reply. A request may have several."""
        deadline = time.monotonic() + seconds
        return pickle.loads(self.receive(int.from_bytes(self.receive(8, deadline)), deadline))

    def new_output(self, most: int = OUTPUT_TAIL_BYTES) -> str:
        """Return the end of what the child printed since the last call."""
        self._drain()
        printed, self._printed = self._printed[-most:], b""
        return printed.decode(errors="replace")

    def echo(self) -> None:
        """Pass on what a user's kernel printed."""
        if text := self.new_output(KEPT_OUTPUT_BYTES):
            sys.stderr.write(printable(text, keep="\n\t"))

    def output_tail(self) -> str:
        return output_tail(self.new_output())

    def status(self) -> int:
        """Return the exit status of a child that has closed its pipe."""
        try:
            return self._process.wait(ENDING_SECONDS)
        except subprocess.TimeoutExpired:
            return -signal.SIGKILL

    def kill(self) -> None:
        """Signal the child's group. This is safe in another thread than the one that talks to the child."""
        if not self._closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, self._signal)

    def close(self) -> None:
        if self._closed:
            return
        self.kill()
        self._closed = True
        if self._signal == signal.SIGTERM:
            self.status()
            self._process.kill()  # if it has not ended in that time
        self._process.wait()
        self._requests.close()
        self._replies.close()
        self._release()

    def _release(self) -> None:
        os.close(self._lifeline)
        os.close(self._log)
        shutil.rmtree(self.scratch, ignore_errors=True)
