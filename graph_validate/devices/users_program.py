"""Build the runner around a user's files. It is never cached, since they may include any other."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from graph_validate.core.errors import TargetError, did_you_mean
from graph_validate.devices.build import COMMON_FILES, Program, kernels_macro, runner_units
from graph_validate.devices.debug_info import signatures_in, soname
from graph_validate.devices.launch import RENAMED_MAIN, Sources, is_shared
from graph_validate.devices.scratch import temporary_folder
from graph_validate.devices.signature import Signature
from graph_validate.devices.symbols import Symbol, symbols_in
from graph_validate.devices.toolchain import Toolchain, prerequisites

MOST_NAMED = 12
_CPP_RUNTIME = "_Z", "__cxa_", "__gxx_"


class UsersProgram(Program):
    is_ours = False

    def __init__(self, toolchain: Toolchain, sources: Sources, names: Collection[str], only: bool) -> None:
        """With `only`, `names` holds the one function to call.

        Else it holds words that may name an archive's functions.
        """
        super().__init__(toolchain, sources)
        self._names, self._only = {name.replace(" ", "") for name in names}, only
        self._symbols: list[Symbol] = []
        self._spelled: dict[str, dict[str, Symbol]] = defaultdict(dict)  # the functions that a name may stand for
        self.signatures: dict[str, Signature] = {}
        self.shared = {soname(path) or os.path.basename(path): path for path in sources.libraries if is_shared(path)}

    def function(self, name: str) -> str:
        """Return the linker's name for a function. Raises TargetError if there is none, or several."""
        found = self._spelled.get(name := name.replace(" ", ""), {})
        if len(found) > 1 and name not in found:
            choices = "; ".join(f"{each.name} for {each.shown}" for each in list(found.values())[:MOST_NAMED])
            raise TargetError(f"Several functions are named {name}. Name one as the linker does: {choices}.")
        symbol = next(iter(found)) if found and name not in found else name
        if (self.kernels and symbol not in self.kernels) or not symbol.isidentifier():
            raise self._missing(name)
        return symbol

    def _missing(self, name: str) -> TargetError:
        if name in self._spelled:
            return TargetError(f"{name} is in an archive, which gives only the functions that the adapter spells out.")
        if any(name in each.spellings for each in self._symbols if each.kind == "t"):
            return TargetError(f"{name} is static, so it cannot be called from another file.")
        functions = {each.whole_name for each in self._symbols if each.is_function}
        names = sorted(
            (each for each in functions if not each.startswith(RENAMED_MAIN)), key=lambda each: ("::" in each, each)
        )
        listed = ", ".join(names[:MOST_NAMED])
        if len(names) > MOST_NAMED:
            listed += f" and {len(names) - MOST_NAMED} more"
        advice = " Set --kernel-name." if self._only else ""
        return TargetError(
            f"The kernel's files have no function {name} that is not static; they have {listed or 'none'}."
            f"{advice}{did_you_mean(name, names)}"
        )

    def _is_named(self, symbol: Symbol) -> bool:
        return not symbol.spellings.isdisjoint(self._names)

    def _choose_kernels(self, files: Sequence[str]) -> None:
        self._symbols = [symbol for path in files for symbol in symbols_in(self.toolchain, path)]
        functions = [each for each in self._symbols if each.is_function and re.fullmatch(r"\w+", each.name)]
        for each in functions:
            for spelling in each.spellings:
                self._spelled[spelling].setdefault(each.name, each)
        if self._only:  # a function that is in none of the files may come from a library in the build options
            self.kernels = list(map(self.function, self._names))
            return
        # Only the named functions of an archive are taken: to link all of it would need all that any member needs.
        taken = (each for each in functions if not each.path.endswith(".a") or self._is_named(each))
        self.kernels = list(dict.fromkeys(each.name for each in taken if each.name not in ("_init", "_fini")))

    def _libraries(self) -> list[str]:
        """Return the linker's arguments for the libraries.

        At run time a shared library is looked for in its own folder and then beside the runner, before any other of its
        name.
        """

        def is_safe(folder: str) -> bool:
            others = ((os.path.join(folder, name), path) for name, path in self.shared.items())
            return all(os.path.samefile(*pair) for pair in others if os.path.exists(pair[0]))

        words = [path for path in self.sources.libraries if not is_shared(path)]
        for path in self.shared.values():  # a library without a soname would be loaded by its path on this machine
            words += [path] if soname(path) else [f"-L{os.path.dirname(path)}", f"-l:{os.path.basename(path)}"]
        folders = [*filter(is_safe, dict.fromkeys(map(os.path.dirname, self.shared.values()))), "$ORIGIN"]
        places = [word for folder in folders for word in ("-Xlinker", "-rpath", "-Xlinker", folder)]
        if not self.toolchain.android:
            places.append("-Wl,--disable-new-dtags")  # so that LD_LIBRARY_PATH comes later
        group = ["-Wl,--start-group", *words, "-Wl,--end-group"]
        return [*group, *places] if self.shared else group

    @cached_property
    def binary(self) -> bytes:
        self._watch([*(unit.path for unit in self._units), *self._foreign_files()])
        with temporary_folder() as folder:
            # The user's options are for their own files, and might not suit ours.
            objects = self._compiled([*self._units, *runner_units(*COMMON_FILES, "calls.c", "trampoline.S")], folder)
            theirs = objects[: len(self._units)]
            self._watch(path for each in theirs for path in prerequisites(Path(each).with_suffix(".d")))
            self._choose_kernels([*theirs, *self.sources.libraries])
            listing = os.path.join(folder, "kernels.h")  # a library's functions may be too many for a command line
            Path(listing).write_text(f"#define KERNELS {kernels_macro(self.kernels)}\n")
            objects += self._compiled(
                runner_units("functions.c", options=("-fno-builtin", "-include", listing)), folder
            )
            runner = self._link(objects, folder)
            used = {each.name: each.path for each in self._symbols if each.is_function and self._is_named(each)}
            for path in set(used.values()):
                # The types of an archive, or of an object for link-time optimisation, are in the program.
                own = {} if path.endswith(".a") else signatures_in(path, used)
                self.signatures |= own if own or is_shared(path) else signatures_in(str(runner), used)
            return runner.read_bytes()

    def _link(self, objects: Sequence[str], folder: str) -> Path:
        is_cpp = self._is_cpp or any(each.kind == "U" and each.name.startswith(_CPP_RUNTIME) for each in self._symbols)
        try:
            runner, listed = self._linked([*objects, *self._libraries()], folder, is_cpp)
        except TargetError as error:
            unknown = (name for name in self.kernels if name not in self._spelled and name in str(error))
            raise next(map(self._missing, unknown), error) from None
        self._watch(path for path in re.findall(r"(?m)^\(?([^()\n]+)", listed) if not path.startswith(folder))
        return runner
