"""Write files whole or not at all, and never over an input."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError


def _is_stream(path: str) -> bool:
    """Whether the path is a pipe or a device such as /dev/null, which must be written to and not replaced."""
    if path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):  # even if a regular file is behind it
        return True
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def unwritable(path: str, error: OSError) -> InputError:
    cause = error.strerror or ("the disk is full" if "written" in str(error) else error)  # numpy only counts the bytes
    return InputError(f"{path} cannot be written: {cause}. Choose another path.")


def _temporary_beside(path: str) -> str:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.part")


@contextmanager
def atomic_file(path: str, mode: int = 0o666) -> Iterator[IO[bytes]]:
    temporary = None
    try:
        if _is_stream(path):
            with suppress(BrokenPipeError), open(path, "ab") as stream:  # its reader has read enough
                yield stream
            return
        real = os.path.realpath(path)
        temporary = _temporary_beside(real)
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        os.replace(temporary, real)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        if temporary:
            with suppress(OSError):
                os.unlink(temporary)


def check_writable(path: str) -> None:
    """Write a trial file beside the path: permission bits say little about a read-only mount."""
    if _is_stream(path):
        return
    try:
        if os.path.isdir(path) or path.endswith("/"):
            raise IsADirectoryError("it is a folder")
        temporary = _temporary_beside(os.path.realpath(path))
        open(temporary, "xb").close()
        os.unlink(temporary)
        with suppress(FileNotFoundError):
            os.stat(path)  # a name that is too long fails here
    except OSError as error:
        raise unwritable(path, error) from None


def identity(path: str) -> object:
    """Return a value that is equal for two paths to one file, through any links."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def portable(array: Array) -> Array:
    """Return bf16 and fp8 values as float32, which any numpy can load, and other arrays as they are."""
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array
