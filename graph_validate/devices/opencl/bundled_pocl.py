"""Give the PoCL that comes with the package the name of the processor that its built-in functions were made for.

Under a name that lacks one of their features, as AMD's do, LLVM does not inline them, and each `vload16` is a call.
A processor that is newer than its LLVM is called "generic", a name that its own compiler then refuses. That PoCL has no
setting for the name, so we replace it in the device's struct. It is the last release of its wheel, so the struct will
not change.
"""

import ctypes
import os
import struct
from contextlib import suppress

from graph_validate.devices.toolchain import processor

VERSION = "3.0-rc2"
STRUCT_BYTES = 1024  # the name's pointer lies within these
# PoCL picks its built-in functions by the first of these features. Kernels must pass vectors to them as they expect.
PROCESSORS = {"avx512f": "skylake-avx512", "avx2": "haswell"}


def name_the_processor(device_address: int, device_version: str) -> None:
    """Rename the processor if need be. `device_version` ends with the name that LLVM gave it."""
    features, given = processor().split(), device_version.rpartition("-gnu-")[2]
    otherwise = "x86-64" if given == "generic" else given
    name = next((name for feature, name in PROCESSORS.items() if feature in features), otherwise)
    if name != given:
        rename(device_address, given, name)


def rename(device_address: int, old: str, new: str) -> None:
    wanted = old.encode() + b"\0"
    # Through this file, a field that is no pointer gives an error, and not a crash.
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        for index, (field,) in enumerate(struct.iter_unpack("P", ctypes.string_at(device_address, STRUCT_BYTES))):
            with suppress(OSError, OverflowError):
                if os.pread(memory.fileno(), len(wanted), field) == wanted:
                    copy = ctypes.CDLL(None).strdup  # PoCL frees the name
                    copy.restype = ctypes.c_void_p
                    place = device_address + index * struct.calcsize("P")
                    ctypes.c_void_p.from_address(place).value = copy(new.encode())
