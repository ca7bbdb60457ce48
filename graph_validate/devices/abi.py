"""Where a C function finds its arguments, and which registers it must preserve. src/calls.c relies on both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graph_validate.core.errors import TargetError
from graph_validate.devices.machines import Machine

FLOAT_BYTES, WORDS = 64, 64  # the sizes of the two argument areas in calls.c


class Abi(NamedTuple):
    word: int  # in bytes
    word_registers: int
    saved: Sequence[str] = ()  # in the order of trampoline.S
    float_registers: bool = True  # else floats travel as words do
    is_riscv: bool = False  # RISC-V has its own rules for narrow numbers, and for floats that find no register


_SAVED_FLOATS = tuple(f"d{n}" for n in range(8, 16))
_SME_STATE = "SME's state (ZA or streaming mode is still on)"
_ABIS = {
    "x86_64": Abi(8, 6, ("rbx", "rbp", "r12", "r13", "r14", "r15")),
    "aarch64": Abi(8, 8, (*(f"x{n}" for n in range(19, 29)), *_SAVED_FLOATS, "x29", "sp", _SME_STATE)),
    "arm": Abi(4, 4, (*(f"r{n}" for n in range(4, 12)), *_SAVED_FLOATS, "sp")),
    "riscv64": Abi(8, 8, (*(f"{kind}{n}" for kind in ("s", "fs") for n in range(12)), "sp", "gp", "tp"), is_riscv=True),
}


def abi_of(machine: Machine) -> Abi:
    if machine.architecture not in _ABIS:
        raise TargetError(
            f"We know how functions are called on {', '.join(_ABIS)}, and not on {machine.architecture}. "
            "Use --device qemu, or run your kernel in a program of its own with --target exec:COMMAND."
        )
    return _ABIS[machine.architecture]


def _bytes_of(abi: Abi, number: np.generic) -> bytes:
    """Return the number as one word, or as two if it has 64 bits on a 32-bit machine."""
    size = max(abi.word, number.itemsize)
    if isinstance(number, np.floating):
        # RISC-V reads a narrow float as NaN unless the bits above it are ones.
        return number.tobytes().ljust(size, b"\xff" if abi.is_riscv else b"\0")
    if abi.is_riscv and number.itemsize == 4:  # RISC-V sign-extends even an unsigned 32-bit integer
        number = number.view(np.int32)
    return int(int(number.item()) % 256**size).to_bytes(size, "little")


def placed(abi: Abi, arguments: Sequence[np.generic]) -> bytes:
    """Lay the arguments out for calls.c: the float registers, then the integer registers, then the stack."""
    floats, words, stack, room = bytearray(FLOAT_BYTES), b"", b"", abi.word_registers * abi.word
    free = set(range(0, FLOAT_BYTES, abi.word))  # on 32-bit Arm, a float fills the gap that a double left before it
    for each in arguments:
        content = _bytes_of(abi, each)
        size = len(content)
        if isinstance(each, np.floating) and abi.float_registers and (free or not abi.is_riscv):
            at = min((at for at in free if at % size == 0 and at + size - abi.word in free), default=None)
            free = set() if at is None else free - {at, at + size - abi.word}
            if at is not None:
                floats[at : at + size] = content
                continue
        elif len(words := words + bytes(-len(words) % size)) < room:
            words += content
            continue
        stack += bytes(-len(stack) % size) + content
    if room + len(stack) > WORDS * abi.word:
        raise TargetError(
            f"A function can take {WORDS} words of arguments, and this one has {len(arguments)} arguments."
        )
    return bytes(floats) + (words.ljust(room, b"\0") + stack).ljust(WORDS * abi.word, b"\0")
