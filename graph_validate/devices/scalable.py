"""Find out from a built program which scalable vector extensions it uses: sve, sme, sme2 or rvv."""

import io
import re
from collections.abc import Iterator

import numpy as np
from elftools.elf.elffile import ELFFile

from graph_validate.core.dtypes import Array

_EXECUTABLE = 4  # SHF_EXECINSTR
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("at", "<u8"), ("size", "<u8")]
)
# The C library, the unwinder and the runner have such instructions, which no kernel's result depends on.
_RUNTIME = re.compile(
    rb"(__mem(cpy|move|set)_(sve|a64fx|vector)|__(libgcc_|libc_)?arm_\w+|gv_trampoline"
    rb"|_Unwind_\w+|execute_stack_op|uw_(init|update|install)_context(_1)?)(\.|$)"
)
# Each pattern is a mask and a value. After SME's own part of the encoding space come SMSTART and RDSVL.
_AARCH64 = {
    "sve": [(0x1E000000, 0x04000000)],
    "sme": [(0x9E000000, 0x80000000), (0xFFFFF9FF, 0xD503417F), (0xFFFFF800, 0x04BF5800)],
    "sme2": [(0xFF000000, 0xC1000000), (0xFF3FFFF8, 0x25207810)],  # work on several vectors, and their predicate
}
_VSETVL = 0x707F, 0x7057  # the mask covers its immediate forms too. Every RISC-V vector kernel starts with one


def _aarch64(code: bytes) -> Iterator[tuple[str, Array]]:
    words = np.frombuffer(code, "<u4", len(code) // 4)
    for extension, patterns in _AARCH64.items():
        yield extension, 4 * np.flatnonzero(np.any([words & mask == value for mask, value in patterns], 0))


def _riscv(code: bytes) -> Iterator[tuple[str, Array]]:
    """Find each vsetvl. An instruction has two 16-bit halves if its lowest two bits are 11, and else one."""
    halves = np.frombuffer(code, "<u2", len(code) // 2)
    places = np.arange(halves.size)
    # A new instruction starts behind each half that does not end in 11. From there, starts and second halves alternate.
    since = places - np.maximum.accumulate(np.where(halves & 3 != 3, places, -1))
    yield "rvv", 2 * np.flatnonzero((halves & _VSETVL[0] == _VSETVL[1]) & (since % 2 == 1))


def _functions_at(elf: ELFFile, addresses: Array) -> set[bytes]:
    """Return the names of the functions at these addresses, with an empty name where no symbol covers one."""
    if (table := elf.get_section_by_name(".symtab")) is None:
        return {b""}
    symbols, names = np.frombuffer(table.data(), _SYMBOL), elf.get_section(table["sh_link"]).data()
    symbols = np.sort(symbols[symbols["size"] > 0], order="at")
    nearest = symbols[np.searchsorted(symbols["at"], addresses.astype(np.uint64), "right") - 1]
    starts = np.where(addresses - nearest["at"] < nearest["size"], nearest["name"], 0)
    return {names[start : names.index(b"\0", start)] for start in np.unique(starts)}


def extensions_in(binary: bytes) -> set[str]:
    """Return the extensions that an ELF file uses.

    Data among the code may look like a vector instruction. That costs time, and changes no verdict.
    """
    if not binary.startswith(b"\x7fELF"):  # a linker's script may have the name of a library
        return set()
    elf, found = ELFFile(io.BytesIO(binary)), set()
    search = {"EM_AARCH64": _aarch64, "EM_RISCV": _riscv}[elf["e_machine"]]
    for section in (each for each in elf.iter_sections() if each["sh_flags"] & _EXECUTABLE):
        for extension, offsets in search(section.data()):
            if offsets.size and not all(map(_RUNTIME.match, _functions_at(elf, section["sh_addr"] + offsets))):
                found.add(extension)
    return found | {"sve"} if "sme" in found else found  # outside streaming mode, SME's kernels see SVE's length
