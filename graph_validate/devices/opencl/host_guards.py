"""Build and load the library that guards this process's buffers."""

import ctypes
import os
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices import cache as disk_cache
from graph_validate.devices.scratch import temporary_folder

_FILES = [Path(__file__).parents[1] / "src" / name for name in ("in_host.c", "guarded.c", "guarded.h")]


def _built() -> bytes:
    from graph_validate.devices.build import WARNINGS, build_step
    from graph_validate.devices.toolchain import host_compiler

    with temporary_folder() as folder:
        sources, path = (str(file) for file in _FILES if file.suffix == ".c"), os.path.join(folder, "guards.so")
        build_step([*host_compiler(), "-O3", *WARNINGS, "-shared", "-fPIC", *sources, "-o", path])
        return Path(path).read_bytes()


@cache
def guards_library() -> ctypes.CDLL:
    system = os.uname().machine, *platform.libc_ver()
    name = "library-" + disk_cache.digest(*system, *(file.read_bytes() for file in _FILES))
    if (content := disk_cache.load(name)) is None:
        disk_cache.store(name, content := _built())
    with temporary_folder() as folder:
        Path(path := os.path.join(folder, "guards.so")).write_bytes(content)
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            raise TargetError(f"{error}. Set TMPDIR to a folder from which programs may be run.") from None


@cache
def guard_function(name: str, argument_count: int) -> Callable[..., int]:
    """Return a function of the library. Each of its arguments is a word: a number, an address or bytes."""
    return ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_void_p] * argument_count)((name, guards_library()))
