"""Temporary folders, and how to tell that something failed for lack of room in them."""

import os
import re
import resource
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graph_validate.core.errors import TargetError

SCRATCH_VARIABLE = "GRAPH_VALIDATE_SCRATCH"
USERS_CODE_VARIABLE = "GRAPH_VALIDATE_USERS_CODE"  # set for a host whose builds must not be kept anywhere
_PREFIX = "graph-validate-"
BUILD_BYTES = 2**25  # more than the largest file that one of our builds writes, which is ACL's runner
# As the C library words ENOSPC and EDQUOT, and then EFBIG and SIGXFSZ.
_FULL = re.compile("No space left on device|Disk quota exceeded")
_TOO_LARGE = re.compile("File too large|File size limit exceeded")


class MachineError(TargetError):
    """This machine lacks something, whatever the user's code is like."""


def tells_of_no_room(said: str) -> bool:
    return bool(_FULL.search(said) or _TOO_LARGE.search(said))


def lack_of_room(said: str = "") -> str:
    """Return the cause and the fix if a full disk or a file size limit may be to blame, else "".

    `said` is the output of what failed. The disk is checked too, since many compilers do not say why they failed.
    """
    limit, folder, is_full = resource.getrlimit(resource.RLIMIT_FSIZE)[0], "", bool(_FULL.search(said))
    with suppress(OSError):
        # A child's own choice would pass over a folder that has filled up since its parent chose it.
        folder = os.environ.get(SCRATCH_VARIABLE, "").partition(f"/{_PREFIX}")[0] or tempfile.gettempdir()
        is_full |= shutil.disk_usage(folder).free < BUILD_BYTES
    if not is_full and (0 <= limit < BUILD_BYTES or _TOO_LARGE.search(said)):
        size = f": {limit:,} bytes" if limit >= 0 else ""
        return f" The file size limit (ulimit -f) is too low{size}. Raise it."
    return f" The disk of the temporary folder {folder} is full. Free some space, or set TMPDIR." if is_full else ""


@contextmanager
def writing_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = lack_of_room(str(error)) or " Set TMPDIR to a folder that can be written."
        raise MachineError(f"A temporary file could not be written: {error.strerror or error}.{advice}") from None


def scratch_folder() -> str:
    """Make a temporary folder, inside our parent process's if it has one, so that it can clean up if we are killed."""
    with writing_temporary_files():
        return tempfile.mkdtemp(prefix=_PREFIX, dir=os.environ.get(SCRATCH_VARIABLE))


@contextmanager
def temporary_folder() -> Iterator[str]:
    folder = scratch_folder()
    try:
        with writing_temporary_files():
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
