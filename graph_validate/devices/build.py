"""Compile a runner on first use, and cache it by content."""

import os
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices import cache as disk_cache
from graph_validate.devices.launch import Sources, Unit, is_shared
from graph_validate.devices.scratch import lack_of_room, temporary_folder
from graph_validate.devices.toolchain import Toolchain, is_clang, processor, run_tool
from graph_validate.devices.warm import any_edited, fingerprint

RUNNER_SOURCES = Path(__file__).with_name("src")
WARNINGS = ("-Wall", "-Wextra", "-Wshadow")
LINK_OPTIONS = ("-pthread", "-lm", "-ldl", "-Wl,-t")  # the last lists each file that is linked
COMMON_FILES = "wire.c", "crash.c", "guarded.c"
_SYSTEM_LIBRARY = re.compile(r"/(ld-linux[^/]*|lib(c|m|mvec|dl|pthread|gcc_s|stdc\+\+|\w*san))\.so[.\d]*$")


def runner_units(*names: str, options: tuple[str, ...] = ()) -> list[Unit]:
    return [Unit(str(RUNNER_SOURCES / name), options) for name in names]


def kernels_macro(names: Iterable[str]) -> str:
    return "".join(map("X({})".format, names))


def _page_options(toolchain: Toolchain) -> list[str]:
    """Return the linker's options for the page size: phones have 16 KiB, and boards up to 64.

    A program loads only where pages are no larger than it was linked for.
    """
    if toolchain.android:
        return ["-Wl,-z,max-page-size=16384", "-Wl,-z,common-page-size=16384"]
    return [] if toolchain.for_this_machine else ["-Wl,-z,max-page-size=65536"]


class Program:
    """The runner, with our own kernels."""

    dynamic = False
    is_ours = True
    alive = True

    def __init__(self, toolchain: Toolchain, sources: Sources) -> None:
        self.toolchain, self.sources = toolchain, sources
        self._units = sources.units
        self.kernels = [kernel for unit in self._units for kernel in unit.kernels]
        self._header_folders = [RUNNER_SOURCES, *map(Path, sources.header_folders)]
        self.fingerprints: dict[str, Hashable] = {}  # by path, for each file that the binary was made from
        self.shared: Mapping[str, str] = {}  # the paths of the libraries that it loads, by the names it asks for

    def _target_options(self, unit: Unit) -> list[str]:
        if self.toolchain.architecture == "aarch64":
            return []
        if self.toolchain.architecture == "riscv64":
            # Binutils before 2.41 cannot link what Clang writes for DWARF 5.
            return ["-march=rv64gc" if unit.ours else "-march=rv64gcv", "-funwind-tables", "-gdwarf-4"]
        if self.toolchain.architecture == "arm":
            halves = [] if is_clang(self.toolchain.compiler) else ["-mfp16-format=ieee"]
            return ["-march=armv7-a", "-mfpu=neon-vfpv4", "-funwind-tables", *halves]
        import simde_py

        simde = ["-isystem", str(RUNNER_SOURCES / "simde_shim"), "-isystem", simde_py.get_include()]
        native = self.toolchain.for_this_machine and self.toolchain.architecture == "x86_64"
        return [*simde, "-Wno-psabi", *(["-march=native"] if native else [])]

    def _compile_command(self, unit: Unit) -> list[str]:
        dialect = {"c": ["-std=gnu11"], "c++": ["-std=c++14" if unit.ours else "-std=gnu++17"]}.get(unit.language, [])
        # Integer sums may wrap on the way to a result that fits, as they do in NEON's registers.
        ours = ["-O3", "-fwrapv", *(f"-I{folder}" for folder in self._header_folders), *WARNINGS]
        options = [*self._target_options(unit), *dialect, *(ours if unit.ours else ["-O2", "-g"]), *unit.options]
        return [*self.toolchain.compiler, *options, "-x", unit.language, "-c", unit.path]

    def _foreign_files(self) -> list[str]:
        named = filter(os.path.isfile, self.sources.build_options)
        return [self.toolchain.compiler[0], *self.sources.libraries, *named]

    def _watch(self, paths: Iterable[str]) -> None:
        self.fingerprints = {path: fingerprint(path) for path in map(os.path.abspath, paths)} | self.fingerprints

    def _cache_name(self, units: Sequence[Unit]) -> str:
        headers = (path for folder in self._header_folders for path in folder.glob("*.h"))
        files = sorted({*headers, *(Path(unit.path) for unit in units)})
        versions = str([fingerprint(path) for path in self._foreign_files()])
        recipe = str((list(map(self._compile_command, units)), self.sources, self.toolchain))
        return "runner-" + disk_cache.digest(recipe, versions, processor(), *(path.read_bytes() for path in files))

    def _runner_units(self) -> list[Unit]:
        options, kernels = self.sources.build_options, f"-DKERNELS={kernels_macro(self.kernels)}"
        common = runner_units(*COMMON_FILES, "threads.c", options=options)
        return [*common, *runner_units("launch.c", options=(*options, kernels))]

    @cached_property
    def binary(self) -> bytes:
        units = [*self._units, *self._runner_units()]
        self._watch([*(unit.path for unit in units), *self._foreign_files()])
        if (content := disk_cache.load(name := self._cache_name(units))) is None:
            with temporary_folder() as folder:
                objects = self._compiled(units, folder)
                content = self._linked([*objects, *self.sources.libraries], folder, self._is_cpp)[0].read_bytes()
            disk_cache.store(name, content)
        return content

    @cached_property
    def extensions(self) -> set[str]:
        """The scalable vector extensions that the program uses."""
        from graph_validate.devices.scalable import extensions_in

        linked = (path for path in self.fingerprints if is_shared(path) and not _SYSTEM_LIBRARY.search(path))
        return extensions_in(self.binary).union(*(extensions_in(Path(path).read_bytes()) for path in linked))

    def outdated(self) -> bool:
        return any_edited(self.fingerprints)

    def close(self) -> None:
        pass

    @property
    def _is_cpp(self) -> bool:
        return any(unit.language == "c++" for unit in self._units)

    def _compiled(self, units: Sequence[Unit], folder: str) -> list[str]:
        """Compile the units, and return the objects' paths. Each kernel's object has its make rule beside it."""
        from concurrent.futures import ThreadPoolExecutor

        first = len(os.listdir(folder))
        objects = [os.path.join(folder, f"{first + index}.o") for index in range(len(units))]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(self._compile, units, objects))
        return objects

    def _compile(self, unit: Unit, to: str) -> None:
        command, path = self._compile_command(unit), Path(unit.path)
        if path.parent != RUNNER_SOURCES or unit.options:
            build_step([*command, "-MD", "-o", to])
            return
        # The runner's own files are the same in every program, and take longer to compile than most kernels.
        texts = (file.read_bytes() for file in (path, *sorted(RUNNER_SOURCES.glob("*.h"))))
        name = "object-" + disk_cache.digest(str((command, fingerprint(command[0]))), processor(), *texts)
        if (content := disk_cache.load(name)) is None:
            build_step([*command, "-o", to])
            disk_cache.store(name, Path(to).read_bytes())
        else:
            Path(to).write_bytes(content)

    def _linked(self, inputs: Sequence[str], folder: str, is_cpp: bool) -> tuple[Path, str]:
        """Link the runner. Return its path, and the linker's list of the files that it read."""
        runner, options = Path(folder, "runner"), [*self.sources.build_options, *(["-lstdc++"] if is_cpp else [])]
        if self.sources.asks_for_asan:
            options.append("-no-pie")  # older ASans collide with a program that Linux places at random
            if not is_clang(self.toolchain.compiler):  # a board has no ASan of its own
                options += ["-static-libasan", "-static-libubsan"]
        elif self.toolchain.android:
            if is_cpp:
                options.append("-static-libstdc++")
        elif not (self.toolchain.for_this_machine or self.dynamic or self.sources.loads_libraries):
            options.append("-static")
        options = [*_page_options(self.toolchain), *options]
        return runner, build_step([*self.toolchain.compiler, *inputs, *options, *LINK_OPTIONS, "-o", str(runner)])


def build_step(command: list[str]) -> str:
    done = run_tool(command)
    if done.returncode or not os.path.exists(command[-1]):
        log = (done.stderr or done.stdout).strip()[:4000] or f"(nothing; its exit status was {done.returncode})"
        advice = "Fix the source or the options, or set CC to another compiler."
        if re.search(r"error: .*(_Float16|__fp16|float16_t)", log):
            advice = "For f16 values on x86-64, set CC to GCC 12 or Clang 15, or to a later one."
        if re.search(r"error: .*(arm_sme\.h|\+sme|\bsme2?\b|riscv_vector\.h|__riscv_v)", log):
            advice = "For SME, or RISC-V's vector intrinsics, set CC to Clang 18 or GCC 14, or to a later one."
        if re.search(r"fatal error: '?(bits/[\w-]+|std(def|int|io|lib))\.h", log):
            advice = "The compiler lacks its C library (Debian: libc6-dev, or libc6-dev-arm64-cross and the like)."
        advice = lack_of_room(log).strip() or advice
        raise TargetError(f"The build failed. {advice} {command[0]} said:\n{log}")
    return done.stdout
