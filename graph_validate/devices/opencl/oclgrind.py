"""Start Oclgrind, and read its complaints."""

import os
import re
import resource
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress

from graph_validate.core.errors import TargetError
from graph_validate.devices.scratch import MachineError, lack_of_room

NAME = "oclgrind"
LOG_VARIABLE, _OPTIONS_VARIABLE = "OCLGRIND_LOG", "OCLGRIND_BUILD_OPTIONS"
_USERS_OPTIONS = os.environ.get(_OPTIONS_VARIABLE, "")
# Each finding's code, by how the complaint starts. An index past a private or local array is a load's or a store's.
_CODES = {
    "race": r"\S+ data race",
    "input-modified": "Invalid write to read-only",
    "out-of-bounds-write": r"Invalid write of size|Index \(.*\n\s*store ",
    "out-of-bounds-read": r"Invalid read of size|Index \(",
    "barrier-divergence": "Work-group divergence",
    "unaligned-access": "Invalid memory (load|store)|Unaligned address",
    "uninitialised-value": r"[^\n]*[Uu]ninitialized",
    "undefined-behaviour": "",
}
_COMPLAINT = re.compile(r"(?m)^\S.*(?:\n(?:\t.*)?$)*")  # a headline, and the lines that are indented under it
_FATAL = re.compile(r"OCLGRIND FATAL ERROR.*\n\s*(.*)")


def launcher(device: str) -> list[str]:
    """Return the words that go before the command of this device's host process."""
    if NAME not in device.lower() or "://" in device or "liboclgrind" in os.environ.get("LD_PRELOAD", ""):
        return []
    if not (path := shutil.which(NAME)):
        raise MachineError("oclgrind was not found. Install it (Debian: apt-get install oclgrind).")
    return [path]


def empty_the_users_log() -> None:
    """Empty the user's log, as `oclgrind --log` does for any command. Each of our hosts then adds to it."""
    if path := os.environ.get(LOG_VARIABLE):
        with suppress(OSError), open(path, "wb"):
            pass


def keep_every_access(options: Sequence[str]) -> None:
    """Turn the optimiser off for later builds, an adapter's too, unless there is an -O option.

    The optimiser drops or narrows stray accesses.
    """
    is_asked_for = any(word.startswith("-O") for word in (*options, *_USERS_OPTIONS.split()))
    os.environ[_OPTIONS_VARIABLE] = _USERS_OPTIONS if is_asked_for else f"{_USERS_OPTIONS} -cl-opt-disable"


def _in_words(complaint: str) -> str:
    headline = re.sub(r" address 0x\w+", "", complaint.partition("\n")[0])
    kernel, items = re.search(r"Kernel:\s+(\S+)", complaint), re.findall(r"Global(\([\d,]+\))", complaint)
    places = re.findall(r"At line (\d+) \(column (\d+)\) of (.*):", complaint)
    spots = dict.fromkeys(f"{os.path.basename(file)}:{line}:{column}" for line, column, file in places)
    parts = (
        f"Oclgrind: {headline}",
        kernel and f"in {kernel[1]}",
        spots and f"at {' and '.join(spots)}",
        items and f"by work-item{'s' if len(items) > 1 else ''} {' and '.join(items)}",
    )
    return ", ".join(part for part in parts if part) + "."


class Log:
    def __init__(self) -> None:
        """Call this before making the context, which reads the settings.

        The log is in memory, safe from a full disk.
        """
        self._file, self._users, self.is_cut = os.memfd_create(NAME), os.environ.get(LOG_VARIABLE), False
        os.environ[LOG_VARIABLE] = f"/proc/self/fd/{self._file}"
        # Oclgrind counts the complaints of the whole process, and after 1,000 would be silent about later cases.
        os.environ.update(OCLGRIND_DATA_RACES="1", OCLGRIND_MAX_ERRORS=str(2**31 - 1))

    def take(self) -> str:
        """Return the log's new text.

        Oclgrind goes on writing at its old offset, so what we have taken becomes a hole.
        """
        size, limit = os.fstat(self._file).st_size, resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if self.is_cut or limit == 0:
            raise TargetError(f"Oclgrind's log is full.{lack_of_room('File too large')}")
        if not size:
            return ""
        self.is_cut = 0 <= limit <= size
        with open(self._file, "rb", closefd=False, buffering=0) as file:
            file.seek(0, os.SEEK_DATA)
            text = file.readall().lstrip(b"\0")
        os.ftruncate(self._file, 0)
        if self._users:
            with suppress(OSError), open(self._users, "ab") as copy:
                copy.write(text)
        return text.decode(errors="replace")


def findings_in(log: str) -> Iterator[tuple[str, str]]:
    """Yield the code and the message of the first complaint of each kind."""
    if fatal := _FATAL.search(log):
        raise TargetError(f"Oclgrind cannot run this kernel: {fatal[1]}")
    seen = set()
    for complaint in (match[0] for match in _COMPLAINT.finditer(log)):
        if (code := next(code for code, start in _CODES.items() if re.match(start, complaint, re.DOTALL))) not in seen:
            seen.add(code)
            yield code, _in_words(complaint)
