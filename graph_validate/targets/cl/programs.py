"""Where the OpenCL sources are, and how our kernels are called."""

import shlex
from functools import cache
from pathlib import Path

from graph_validate.devices.launch import Call, Sources, Unit
from graph_validate.targets.layer_struct import LAYER_HEADER

SOURCES = Path(__file__).with_name("src")


@cache
def our_sources(
    files: tuple[str, ...], defines: tuple[str, ...], build_options: str | None, needs: tuple[str, ...] = ()
) -> Sources:
    """Return the Sources of one of our programs. `files` are names in src/, or whole paths."""
    paths = LAYER_HEADER, *(SOURCES / name for name in files)
    return Sources(tuple(Unit(str(path)) for path in paths), (*defines, *shlex.split(build_options or "")), needs=needs)


def over(items: int, kernel: str, *buffers: str) -> Call:
    """Return a call of one of our kernels, whose last argument is the number of work-items that have work."""
    return Call(kernel, (*buffers, items), items)
