"""What the outside can do to a run: send it signals, and close its pipes. Neither may lose a report."""

import errno
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graph_validate.core.errors import InputError, TargetError

_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def handle_signals(handler: Any) -> None:
    """Set the handler of the signals that end a run. A signal that is ignored stays so, as under nohup."""
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a Ctrl-C back until a result is wholly recorded."""
    caught: list[int] = []
    handle_signals(lambda number, _: caught.append(number))
    try:
        yield
    finally:
        handle_signals(signal.default_int_handler)
    if caught:
        raise KeyboardInterrupt


class _DroppableOutput(io.FileIO):
    """Output whose reader may go away, as `head` does, or a terminal that hangs up."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(data)


def outlive_readers() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # the shell has closed it
            setattr(sys, name, io.StringIO())
        elif stream is getattr(sys, f"__{name}__"):
            raw = io.BufferedWriter(_DroppableOutput(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True))


def complaint(error: Exception) -> tuple[str, int]:
    """Return an error's message and exit code. The code is never 1, which blames the kernel."""
    if isinstance(error, InputError | TargetError):
        return str(error), 2 if isinstance(error, InputError) else 3
    if isinstance(error, OSError | MemoryError):
        return f"The run could not go on: {str(error) or 'this machine ran out of memory'}", 3
    if os.environ.get("GRAPH_VALIDATE_TRACEBACK"):
        raise error
    return f"A bug in graph-validate: {error!r}. Set GRAPH_VALIDATE_TRACEBACK=1 to see where.", 3
