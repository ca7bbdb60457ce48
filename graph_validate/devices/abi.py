"""Where a C function finds its arguments, and which registers it must preserve. src/calls.c relies on both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graph_validate.core.errors import TargetError

FLOAT_BYTES, WORDS = 64, 64  # that calls.c takes


class Abi(NamedTuple):
    word: int  # its bytes
    word_registers: int
    saved: Sequence[str] = ()  # in the order of trampoline.S


ABIS = {
    "x86_64": Abi(8, 6, ("rbx", "rbp", "r12", "r13", "r14", "r15")),
    "aarch64": Abi(8, 8, (*(f"x{n}" for n in range(19, 29)), *(f"d{n}" for n in range(8, 16)), "x29", "sp")),
}
OTHER_ABI = Abi(8, 8)


def placed(abi: Abi, arguments: Sequence[np.generic]) -> bytes:
    """The float registers, and then the words: those of the registers, and those of the stack."""
    floats, words, stack = list[bytes](), list[bytes](), list[bytes]()
    for each in arguments:
        if isinstance(each, np.floating):
            (floats if len(floats) < FLOAT_BYTES // 8 else stack).append(each.tobytes().ljust(8, b"\0"))
        else:
            (words if len(words) < abi.word_registers else stack).append(
                (int(each.item()) % 2**64).to_bytes(8, "little")
            )
    if abi.word_registers + len(stack) > WORDS:
        raise TargetError(f"A function can take {WORDS} arguments, not {len(arguments)}.")
    all_words = b"".join(words).ljust(abi.word_registers * abi.word, b"\0") + b"".join(stack)
    return b"".join(floats).ljust(FLOAT_BYTES, b"\0") + all_words.ljust(WORDS * abi.word, b"\0")
