"""A Launch: all that a device needs to compute a layer, as plain data. The C runner and an OpenCL driver play one."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding

# The byte in memory that a kernel must not use, by `guard_front`. The first makes a NaN in every float type. But NaN
# hides in a maximum, and as an integer it is a harmless -1. So the second makes a large number in every signed type.
STRAY_FILLS = 0xFF, 0x7B
EVERY_GAP = 1
RENAMED_MAIN = "gv_main_"  # a user's main gets this name and its file's number, since the runner has its own
LANGUAGES = {"c": "c", "cc": "c++", "cpp": "c++", "cxx": "c++", "s": "assembler-with-cpp"}  # by a file's suffix


def is_shared(path: str) -> bool:
    return bool(re.search(r"\.so(\.\d+)*$", path))


class Unit(NamedTuple):
    """One source file. C compiles each with its own options; OpenCL joins them into one program."""

    path: str
    options: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()  # the C functions in it that a Call can name
    ours: bool = True

    @property
    def language(self) -> str:
        return LANGUAGES[self.path.rpartition(".")[2].lower()]


class Sources(NamedTuple):
    units: tuple[Unit, ...]
    build_options: tuple[str, ...] = ()  # for the whole program: in C, the runner's own files and the linker
    header_folders: tuple[str, ...] = ()  # for our own C files
    libraries: tuple[str, ...] = ()  # for C: objects, archives and shared libraries
    needs: tuple[str, ...] = ()  # the features that an OpenCL device must have, as opencl/needs.py names them

    @property
    def ours(self) -> bool:
        return all(unit.ours for unit in self.units)

    @property
    def loads_libraries(self) -> bool:
        return self.asks_for_asan or any(map(is_shared, self.libraries))

    @property
    def asks_for_asan(self) -> bool:
        return any(option.startswith("-fsanitize=") and "address" in option for option in self.build_options)


class Buffer(NamedTuple):
    """An input comes with each run. A constant comes with the launch, as do settings, which are a small C struct."""

    name: str
    kind: Literal["input", "constant", "settings", "scratch", "output"]
    size: int  # in bytes; with 0 the kernel must not use it
    content: "Array | None" = None


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def constant(name: str, array: "Array | None") -> Buffer:
    return Buffer(name, "constant", 0) if array is None else Buffer(name, "constant", array.nbytes, as_bytes(array))


def settings(name: str, content: bytes) -> Buffer:
    return Buffer(name, "settings", len(content), np.frombuffer(content, np.uint8))


class Call(NamedTuple):
    kernel: str
    arguments: tuple[str | int, ...]  # names of buffers, and 32-bit integers
    items: int = 0  # OpenCL's work-items. The kernel skips any beyond, so a device may round up to whole groups
    timed: bool = True


class Launch(NamedTuple):
    name: str  # the kernel's name in the report
    sources: Sources
    buffers: tuple[Buffer, ...]  # one of them is the output
    prepare: tuple[Call, ...]
    run: tuple[Call, ...]
    any_operands: bool = False  # the operands' values went only into the constants named for their roles

    def with_operands(self, operands: Mapping[str, Array]) -> "Launch":
        buffers = (
            constant(buffer.name, operands[buffer.name])
            if buffer.kind == "constant" and buffer.name in operands
            else buffer
            for buffer in self.buffers
        )
        return self._replace(buffers=tuple(buffers))


class Poison(NamedTuple):
    fill: int  # the byte that the output holds before the kernel runs
    # A guard page can touch only one end of a buffer: the first byte's, or else the last's. It also picks a stray fill.
    guard_front: bool
    # Which gaps open in the tensors whose strides or starts a kernel takes: none, EVERY_GAP, or after that each alone.
    gaps: int = 0


class Run(NamedTuple):
    outputs: Mapping[str, Array]  # by name. A device gives bytes, and a target the tensors
    seconds: float
    faults: tuple[Finding, ...] = ()
    gap_turns: int = 0  # the highest `gaps` of a Poison that means something to this kernel
    gaps: Finding | None = None  # the cause, if the outputs are wrong only with the gaps of this run


def out_of_bounds(verb: str, buffer: str, side: str, distance: int) -> Finding:
    """Return the finding for a stray access. `verb` is "read" or "wrote".

    `side` is "before" or "after", or "inside" for a write to a buffer that the kernel may only read.
    """
    if side == "inside":
        return Finding("input-modified", f"The kernel wrote into its {buffer}, which it may only read.")
    place = f"{distance} bytes before the start" if side == "before" else f"{distance} bytes past the end"
    code = "out-of-bounds-write" if verb == "wrote" else "out-of-bounds-read"
    return Finding(code, f"The kernel {verb} out of bounds: at {place} of the {buffer} buffer.")


def faults_in(report: str, name_of: Callable[[str], str]) -> list[Finding]:
    """Return the findings in a report from src/guarded.c."""
    lines = (line.split() for line in report.splitlines() if line.startswith(("wrote ", "read ")))
    return [out_of_bounds(verb, name_of(name), side, int(far)) for verb, name, side, far in lines]
