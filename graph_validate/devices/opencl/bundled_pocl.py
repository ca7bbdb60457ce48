"""Make the PoCL that comes with the package work on a processor that is newer than its LLVM, such as Zen 5.

LLVM calls such a processor "generic", a name that its own compiler then refuses. That PoCL has no setting for the
name, so we replace it in the device's struct. It is the last release of its wheel, so the struct will not change.
"""

import ctypes
import os
import struct
from contextlib import suppress
from pathlib import Path

VERSION = "3.0-rc2"
UNKNOWN = b"generic\0"
STRUCT_BYTES = 1024  # the name's pointer lies within these
# PoCL picks its built-in functions by the first of these features. Kernels must pass vectors to them as they expect.
PROCESSORS = {"avx512f": b"skylake-avx512", "avx2": b"haswell"}


def name_the_processor(device_address: int) -> None:
    features = Path("/proc/cpuinfo").read_text().split()
    name = next((name for feature, name in PROCESSORS.items() if feature in features), b"x86-64")
    # Through this file, a field that is no pointer gives an error, and not a crash.
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        for index, (field,) in enumerate(struct.iter_unpack("P", ctypes.string_at(device_address, STRUCT_BYTES))):
            with suppress(OSError, OverflowError):
                if os.pread(memory.fileno(), len(UNKNOWN), field) == UNKNOWN:
                    copy = ctypes.CDLL(None).strdup  # PoCL frees the name
                    copy.restype = ctypes.c_void_p
                    ctypes.c_void_p.from_address(device_address + index * struct.calcsize("P")).value = copy(name)
