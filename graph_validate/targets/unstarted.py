"""Tell a program that never got as far as its kernel from one that ran and failed."""

import os
import re
import shlex
import shutil
from contextlib import suppress

from graph_validate.targets.table import EXEC

HEAD_BYTES = 2**16
_SHELL = re.compile(r"(ba|da|a|k|z)?sh")
_NOT_FOUND = re.compile(r"(?i)no such file|not found|(cannot|can't|could not|unable to) (open|find|access)")
_RUN_FILE = re.compile(r"\{\}|\.bin$|layer\.json$")
# How the loader, qemu, Python and Node.js say that some of the program is missing, whoever started them.
_INCOMPLETE = re.compile(
    r"(?m)version .\S+' not found \(required by|^qemu-\w+: Could not open '|: can't open file '|: No module named "
    r"|^(ModuleNotFoundError|ImportError): .*\Z|^Error: Cannot find module "
)


def _has_crlf(path: str, before: str, refused: bool) -> bool:
    """Return whether the file has harmful CRLF line ends: in a shell script, or in a `#!` line that failed to start."""
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
        first = os.fsdecode(head.partition(b"\n")[0])
        interpreters = re.split(r"[\s/]+", first) if first.startswith("#!") else []
        is_for_a_shell = path.endswith(".sh") or any(map(_SHELL.fullmatch, (os.path.basename(before), *interpreters)))
        is_refused = refused and bool(interpreters) and first.endswith("\r")
        return is_refused or (is_for_a_shell and b"\r\n" in head and b"\0" not in head)
    return False


def why_unstarted(target: str, said: str, refused: bool) -> str | None:
    """Return why a failed program never started, or None if no reason is found.

    `said` is its last output. `refused` means that it is known not to have started.
    """
    words = shlex.split(target.removeprefix(EXEC))
    for before, word in zip(("", *words), words, strict=False):
        if os.path.isfile(path := word if before else shutil.which(word) or word) and _has_crlf(path, before, refused):
            return f"{word} has Windows line ends (CRLF), with which it cannot run. Convert it, as dos2unix does."
    complaints = "\n".join(filter(_NOT_FOUND.search, said.splitlines()))
    # A word may be a shell's whole command. The files of the run's folder are data, and no part of the program.
    for word in (part for each in words[1:] for part in each.split() if not _RUN_FILE.search(part)):
        is_named = re.search(rf"[\s/'\"]{re.escape(os.path.normpath(word))}(['\":]|$)", complaints, re.MULTILINE)
        if is_named and not os.path.exists(word):
            return f"The command names {word}, which does not exist."
    return "The program could not be started." if not refused and _INCOMPLETE.search(said) else None
