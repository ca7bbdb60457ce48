"""What compiled files tell of their functions: their names, and the source line at an address."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from graph_validate.core.errors import TargetError
from graph_validate.devices.launch import is_shared
from graph_validate.devices.toolchain import Toolchain, find_binutil, run_tool

_ENTRY = re.compile(r"(?m)^[\da-f ]{8,16} (\w) (.+)$")


class Symbol(NamedTuple):
    name: str  # for the linker
    shown: str  # as in the source; in C++, with its namespace and its parameters
    kind: str  # nm's letter
    path: str

    @property
    def is_function(self) -> bool:
        return self.kind in "TWi"

    @property
    def whole_name(self) -> str:
        """The qualified name, without the parameters, and without the return type that a template's name has."""
        plain, *arguments = re.sub(r"\[abi:\w+\]", "", self.shown).partition("(")[0].partition("<")
        return plain.rpartition(" ")[2] + "".join(arguments).replace(" ", "")

    @property
    def spellings(self) -> set[str]:
        """The names that a user may call it by: in C++, also without the namespace or the template arguments."""
        plain, *arguments = self.whole_name.partition("<")
        names = plain, plain.rpartition("::")[2]
        return {self.name, *names, *(name + "".join(arguments) for name in names)}


def symbols_in(toolchain: Toolchain, path: str) -> list[Symbol]:
    command = [find_binutil(toolchain, "nm"), "-p", *(["-D"] if is_shared(path) else []), path]
    if (done := run_tool(command)).returncode:
        raise TargetError(f"{path} is no object file or library: {done.stderr.strip()[:1000]}")
    entries = _ENTRY.findall(done.stdout)
    demangled = _ENTRY.findall(run_tool([*command, "-C"]).stdout) if " _Z" in done.stdout else entries
    return [
        Symbol(name.partition("@")[0], shown.partition("@")[0], kind, path)
        for (kind, name), (_, shown) in zip(entries, demangled, strict=True)
    ]


def frames_at(toolchain: Toolchain, path: str, offset: str) -> Sequence[tuple[str, str]]:
    """Return the function and FILE:LINE at an offset, then those that it was inlined into. Unknown parts are ""."""
    try:
        lines = run_tool([find_binutil(toolchain, "addr2line"), "-fiCe", path, offset]).stdout.splitlines()
    except TargetError:
        return []
    places = (re.match(r".*:[1-9]\d*", line) for line in lines[1::2])
    return [
        (function.partition("(")[0].strip("?"), os.path.basename(place[0]) if place else "")
        for function, place in zip(lines[::2], places, strict=False)
    ]
