"""Build the runner around a user's files. It is never cached, since they may include any other."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from graph_validate.core.errors import TargetError, did_you_mean
from graph_validate.devices.build import COMMON_FILES, Program, kernels_macro, runner_units
from graph_validate.devices.child import scratch_folder
from graph_validate.devices.debug_info import signatures_in, soname
from graph_validate.devices.launch import Sources, is_shared
from graph_validate.devices.signature import Signature
from graph_validate.devices.symbols import Symbol, symbols_in
from graph_validate.devices.toolchain import Toolchain

MOST_NAMED = 12
RENAMED_MAIN = "gv_users_main"  # by the preamble of the user's files
_CPP_RUNTIME = "_Z", "__cxa_", "__gxx_"


class UsersProgram(Program):
    def __init__(self, toolchain: Toolchain, sources: Sources, names: Collection[str], only: bool) -> None:
        """With `only`, `names` is the one function to call. Else it has the words that may name those of an archive."""
        super().__init__(toolchain, sources)
        self._names, self._only = names, only
        self._symbols: list[Symbol] = []
        self._spelled: dict[str, dict[str, Symbol]] = defaultdict(dict)  # the functions that a name may stand for
        self.signatures: dict[str, Signature] = {}
        self.shared = {soname(path) or os.path.basename(path): path for path in sources.libraries if is_shared(path)}

    def function(self, name: str) -> str:
        """The linker's name for it. Raises TargetError."""
        found = self._spelled.get(name, {})
        if len(found) > 1 and name not in found:
            choices = "; ".join(f"{each.name} for {each.shown}" for each in list(found.values())[:MOST_NAMED])
            raise TargetError(f"Several functions are named {name}. Name one as the linker does: {choices}.")
        symbol = next(iter(found)) if found and name not in found else name
        if self.kernels and symbol not in self.kernels:
            raise self._missing(name)
        return symbol

    def _missing(self, name: str) -> TargetError:
        if name in self._spelled:
            return TargetError(f"{name} is in an archive, which gives only the functions that the adapter spells out.")
        if any(name in each.spellings for each in self._symbols if each.kind == "t"):
            return TargetError(f"{name} is static, so it cannot be called from another file.")
        functions = [each.shown.partition("(")[0] for each in self._symbols if each.is_function]
        names = sorted(set(functions) - {RENAMED_MAIN}, key=lambda each: ("::" in each, each))
        listed = ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
        return TargetError(
            f"The kernel's files have no function {name} that is not static; they have {listed or 'none'}."
            f"{' Set --kernel-name.' * self._only}{did_you_mean(name, names)}"
        )

    def _choose_kernels(self, files: Sequence[str]) -> None:
        self._symbols = [symbol for path in files for symbol in symbols_in(self.toolchain, path)]
        functions = [each for each in self._symbols if each.is_function and re.fullmatch(r"\w+", each.name)]
        for each in functions:
            for spelling in each.spellings:
                self._spelled[spelling].setdefault(each.name, each)
        if self._only:  # one that is in none of the files may come from a library in the build options
            self.kernels = list(map(self.function, self._names))
            return
        # All of an archive would need whatever any of its members does.
        taken = (each for each in functions if not each.path.endswith(".a") or each.spellings & set(self._names))
        self.kernels = list(dict.fromkeys(each.name for each in taken if each.name not in ("_init", "_fini")))

    def _libraries(self) -> list[str]:
        """A shared one is looked for where it is, and else beside the runner."""
        words = [path for path in self.sources.libraries if not is_shared(path)]
        for folder, name in map(os.path.split, self.shared.values()):
            words += [f"-L{folder}", f"-l:{name}", "-Xlinker", "-rpath", "-Xlinker", folder]
        return ["-Wl,--start-group", *words, "-Wl,--end-group", *["-Wl,-rpath,$ORIGIN"] * bool(self.shared)]

    def binary(self) -> bytes:
        self._watch([*(unit.path for unit in self._units), *self._foreign_files()])
        folder = scratch_folder()
        try:
            # The user's options are for their own files, and might not suit ours.
            objects = self._compiled([*self._units, *runner_units(*COMMON_FILES, "calls.c", "trampoline.S")], folder)
            theirs = objects[: len(self._units)]
            self._watch(path for each in theirs for path in _prerequisites(Path(each).with_suffix(".d")))
            self._choose_kernels([*theirs, *self.sources.libraries])
            listing = os.path.join(folder, "kernels.h")  # a library's may be too many for a command line
            Path(listing).write_text(f"#define KERNELS {kernels_macro(self.kernels)}\n")
            objects += self._compiled(
                runner_units("functions.c", options=("-fno-builtin", "-include", listing)), folder
            )
            runner = self._link(objects, folder)
            used = {each.path for each in self._symbols if each.is_function and each.spellings & set(self._names)}
            for path in {str(runner) if path.endswith(".a") else path for path in used}:
                self.signatures |= signatures_in(path)
            return runner.read_bytes()
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _link(self, objects: Sequence[str], folder: str) -> Path:
        is_cpp = self._is_cpp or any(each.kind == "U" and each.name.startswith(_CPP_RUNTIME) for each in self._symbols)
        try:
            runner, listed = self._linked([*objects, *self._libraries()], folder, is_cpp)
        except TargetError as error:
            unknown = (name for name in self.kernels if name not in self._spelled and name in str(error))
            raise next(map(self._missing, unknown), error) from None
        self._watch(path for path in re.findall(r"(?m)^\(?([^()\n]+)", listed) if not path.startswith(folder))
        return runner


def _prerequisites(rule: Path) -> list[str]:
    """The files in a make rule, as -MD writes one."""
    words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(rule.read_bytes()))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words if not word.endswith(":")]
