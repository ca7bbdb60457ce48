"""Put into words how a kernel ended its process, from the report that src/crash.c writes."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from graph_validate.core.errors import KernelError, TargetError
from graph_validate.devices.build import Program
from graph_validate.devices.child import ending
from graph_validate.devices.scratch import temporary_folder
from graph_validate.devices.symbols import frames_at

NEAR_NULL = 2**16  # Linux maps nothing below this
MOST_SHOWN = 4
_OURS = "gv_trampoline", "gv_serve", "make_call", "play"  # the frames from which a kernel is called
_SANITIZER_REPORT = re.compile(r"(?m)^(={20,}\n==\d+==\s*ERROR: \w+Sanitizer|.*: runtime error: )")


class CrashError(KernelError):
    near_null = False


def _frames(program: Program | None, binary: bytes, lines: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield each stack frame in words, and whether its source line is known."""
    shared = program.shared if program else {}
    theirs = {**shared, **{os.path.basename(path): path for path in shared.values()}}
    with suppress(TargetError), temporary_folder() as folder:  # on a full disk it is still a crash
        Path(runner := os.path.join(folder, "runner")).write_bytes(binary)
        for _, offset, module in (line.split(" ", 2) for line in lines):
            name = os.path.basename(module)
            path = theirs.get(name) if module else runner
            for function, place in (program and path and frames_at(program.toolchain, path, offset)) or [("", "")]:
                if function in _OURS and not place:
                    return
                yield (f"{function} ({place})" if place else function or name or f"0x{offset}"), bool(place)


def crash(program: Program | None, binary: bytes, report: str, faults: Sequence[str], printed: str) -> CrashError:
    """Return the error for a crash. `faults` are what the guards saw before the crash."""
    first, *lines = report.splitlines()
    number, address = first.split()
    frames = list(dict(_frames(program, binary, [line for line in lines if line.startswith("at ")])).items())
    # Of the frames inside a library, such as those under abort, only the one that the kernel called says anything.
    start = max(next((at for at, (_, has_line) in enumerate(frames) if has_line), 0) - 1, 0)
    where = ", called from ".join(words for words, _ in frames[start:][:MOST_SHOWN])
    message = f"The kernel crashed: its process {ending(-int(number))}"
    if address != "-":
        message += f" on address 0x{address}"
    if where:
        message += f", in {where}"
    message += "."
    if int(number) == signal.SIGILL:
        message += " Does this processor lack an instruction that the kernel was built with?"
    error = CrashError("crash", " ".join([message, *faults]) + printed)
    error.near_null = address != "-" and int(address, 16) < NEAR_NULL
    return error


def sanitizer_report(printed: str) -> KernelError | None:
    found = _SANITIZER_REPORT.search(printed)
    return found and KernelError(
        "sanitizer", f"A sanitizer stopped the kernel:\n{printed[found.start() :].strip('=').strip()}"
    )
