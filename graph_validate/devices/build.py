"""Compile a runner on first use, and cache it by content."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from graph_validate.core.errors import TargetError
from graph_validate.devices import cache as disk_cache
from graph_validate.devices.child import scratch_folder
from graph_validate.devices.launch import Sources, Unit
from graph_validate.devices.warm import edition

RUNNER_SOURCES = Path(__file__).with_name("src")
WARNINGS = ("-Wall", "-Wextra", "-Wshadow")
BUILD_SECONDS = 600
LINK_OPTIONS = ("-pthread", "-lm", "-ldl", "-Wl,-t")  # the last lists each file that is linked


def architecture_name(machine: str) -> str:
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(machine.lower(), machine.lower())


HOST_ARCHITECTURE = architecture_name(platform.machine())


class Toolchain(NamedTuple):
    compiler: tuple[str, ...]
    architecture: str
    for_this_machine: bool  # else the program is static, and assumes nothing of the processor


def find_toolchain(language: str, architecture: str, for_this_machine: bool) -> Toolchain:
    variable, plain, gnu = ("CC", "cc", "gcc") if language == "c" else ("CXX", "c++", "g++")
    if architecture == HOST_ARCHITECTURE and (for_this_machine or sys.platform == "linux"):
        command, package = shlex.split(os.environ.get(variable) or plain), gnu
    else:
        command, package = [f"{architecture}-linux-gnu-{gnu}"], f"{gnu}-{architecture.replace('_', '-')}-linux-gnu"
    path = shutil.which(command[0])
    if path is None:
        raise TargetError(
            f"There is no {language.upper()} compiler for {architecture}: {command[0]} was not found. "
            f"Install one (Debian: apt-get install {package})."
        )
    return Toolchain((path, *command[1:]), architecture, for_this_machine)


@cache
def _processor() -> str:
    """What -march=native stands for, since a home folder may be shared between machines."""
    try:
        with open("/proc/cpuinfo") as file:
            return " ".join(re.findall(r"(?m)^(?:flags|model name).*", file.read(8192))[:2])
    except OSError:
        return platform.node()


class Program:
    """The runner, with the kernels of some sources."""

    def __init__(self, toolchain: Toolchain, sources: Sources) -> None:
        self.toolchain, self._sources = toolchain, sources
        self._units = [unit for unit in sources.units if unit.only_on in (None, toolchain.architecture)]
        self.kernels = [kernel for unit in self._units for kernel in unit.kernels]
        # A user's options are for their kernel, and might not suit the code around it.
        options = (
            *(sources.build_options if sources.ours else ()),
            f"-DKERNELS={''.join(map('X({})'.format, self.kernels))}",
        )
        self._units += [Unit(str(path), options) for path in sorted(RUNNER_SOURCES.glob("*.c"))]
        self._header_folders = [RUNNER_SOURCES, *map(Path, sources.header_folders)]
        self.editions: dict[str, Hashable] = {}  # of the files that the binary was made from

    def _target_options(self) -> list[str]:
        if self.toolchain.architecture == "aarch64":
            return []
        import simde_py

        simde = ["-isystem", str(RUNNER_SOURCES / "simde_shim"), "-isystem", simde_py.get_include()]
        native = self.toolchain.for_this_machine and self.toolchain.architecture == "x86_64"
        return [*simde, "-Wno-psabi", *(["-march=native"] if native else [])]

    def _compile_command(self, unit: Unit) -> list[str]:
        language = ["-x", "c++", "-std=c++14"] if unit.path.endswith(".cpp") else ["-x", "c", "-std=gnu11"]
        # Integer sums may wrap on the way to a result that fits, as they do in NEON's registers.
        ours = ["-O3", "-fwrapv", *(f"-I{folder}" for folder in self._header_folders), *WARNINGS]
        options = [*self._target_options(), *(ours if unit.ours else ["-O2"]), *unit.options]
        return [*self.toolchain.compiler, *options, *language, "-c", unit.path]

    def _foreign_files(self) -> list[str]:
        named = filter(os.path.isfile, self._sources.build_options)
        return [self.toolchain.compiler[0], *self._sources.libraries, *named]

    def _watch(self, paths: Iterable[str]) -> None:
        self.editions = {path: edition(path) for path in map(os.path.abspath, paths)} | self.editions

    def _cache_name(self, commands: Sequence[Sequence[str]]) -> str:
        headers = (path for folder in self._header_folders for path in folder.glob("*.h"))
        files = sorted({*headers, *(Path(unit.path) for unit in self._units)})
        versions = str([edition(path) for path in self._foreign_files()])
        recipe = str((commands, self._sources, self.toolchain))
        return "runner-" + disk_cache.digest(recipe, versions, _processor(), *(path.read_bytes() for path in files))

    def binary(self) -> bytes:
        commands = [self._compile_command(unit) for unit in self._units]
        # A user's kernel may include files that we know nothing of, so it is built every time.
        name = self._cache_name(commands) if self._sources.ours else None
        self._watch([*(unit.path for unit in self._units), *self._foreign_files()])
        content = disk_cache.load(name) if name else None
        if content is None:
            content = self._build(commands)
            if name:
                disk_cache.store(name, content)
        return content

    def _build(self, commands: Sequence[Sequence[str]]) -> bytes:
        from concurrent.futures import ThreadPoolExecutor

        folder = scratch_folder()
        objects = [os.path.join(folder, f"{index}.o") for index in range(len(commands))]
        runner, static = os.path.join(folder, "runner"), [] if self.toolchain.for_this_machine else ["-static"]
        try:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                steps = ([*command, "-MD", "-o", to] for command, to in zip(commands, objects, strict=True))
                list(pool.map(_run_tool, steps))
            inputs = *objects, *self._sources.libraries, *self._sources.build_options
            linked = _run_tool([*self.toolchain.compiler, *inputs, *static, *LINK_OPTIONS, "-o", runner])
            if not self._sources.ours:
                rules = (
                    Path(path).with_suffix(".d")
                    for path, unit in zip(objects, self._units, strict=True)
                    if not unit.ours
                )
                self._watch(path for rule in rules for path in _prerequisites(rule))
                self._watch(path for path in re.findall(r"(?m)^\(?([^()\n]+)", linked) if not path.startswith(folder))
            return Path(runner).read_bytes()
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _prerequisites(rule: Path) -> list[str]:
    """The files in a make rule, as -MD writes one."""
    words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(rule.read_bytes()))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words if not word.endswith(":")]


def _run_tool(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=BUILD_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TargetError(f"The compiler {command[0]} could not be run: {error}") from None
    if done.returncode or not os.path.exists(command[-1]):
        log = (done.stderr or done.stdout).strip()[:4000] or f"(nothing; its exit status was {done.returncode})"
        raise TargetError(
            f"The build failed. Fix the source or the options, or set CC to another compiler. {command[0]} said:\n{log}"
        )
    return done.stdout
