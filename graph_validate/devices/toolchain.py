"""Find the compiler for a machine, and run it and the tools that come with it."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from graph_validate.core.errors import TargetError

BUILD_SECONDS = 600
NDK_VARIABLES = "ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"
ANDROID_LEVEL = 24  # Android 7, the first whose adb passes on an exit status
_CLANG_SUFFIXES = "", *(f"-{version}" for version in range(30, 17, -1))  # as Debian names them


def architecture_name(machine: str) -> str:
    name = {"arm64": "aarch64", "amd64": "x86_64"}.get(machine.lower(), machine.lower())
    return "arm" if name.startswith("arm") else name


def triple(architecture: str) -> str:
    return "arm-linux-gnueabihf" if architecture == "arm" else f"{architecture}-linux-gnu"


def cross_packages(architecture: str, gnu: str = "gcc") -> str:
    """Return Debian's packages for a cross compiler. It only recommends its C library, so that is named too."""
    port = {"aarch64": "arm64", "arm": "armhf", "x86_64": "amd64"}.get(architecture, architecture)
    return f"{gnu}-{triple(architecture).replace('_', '-')} libc6-dev-{port}-cross"


HOST_ARCHITECTURE = architecture_name(platform.machine())


@cache
def processor() -> str:
    """Return this processor's name and features, which decide what -march=native means."""
    try:
        with open("/proc/cpuinfo") as file:
            return " ".join(re.findall(r"(?m)^(?:flags|model name).*", file.read(8192))[:2])
    except OSError:
        return platform.node()


class Toolchain(NamedTuple):
    compiler: tuple[str, ...]
    architecture: str
    for_this_machine: bool  # else the program assumes nothing of the processor, and is static if it can be
    android: bool = False


def run_tool(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL, timeout=BUILD_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TargetError(f"{command[0]} could not be run: {error}") from None


@cache
def is_clang(command: tuple[str, ...]) -> bool:
    return "clang" in run_tool([*command, "--version"]).stdout


@cache
def _retargeted(command: tuple[str, ...], architecture: str) -> tuple[str, ...]:
    """Return the compiler's command, set to build for this architecture, or () if it cannot."""
    builds_for = shutil.which(command[0]) and run_tool([*command, "-dumpmachine"]).stdout.partition("-")[0].strip()
    if not builds_for or architecture_name(builds_for) == architecture:
        return command
    return (*command, f"--target={triple(architecture)}") if is_clang(command) else ()


@cache
def _with_vector_intrinsics(cross: str, architecture: str) -> tuple[str, ...]:
    """Return a compiler with RISC-V's vector intrinsics, or (): GCC from 14 on, or Clang with GCC's libraries."""
    if architecture != "riscv64" or not shutil.which(cross):
        return ()
    name = "clang++" if cross.endswith("++") else "clang"
    clangs = ((f"{name}{suffix}", f"--target={triple(architecture)}") for suffix in _CLANG_SUFFIXES)
    for command in ((cross,), *clangs):
        asking = [*command, "-march=rv64gcv", "-dM", "-E", "-xc", os.devnull]
        if shutil.which(command[0]) and re.search(r"__riscv_v_intrinsic (12000|\d{7})", run_tool(asking).stdout):
            return command
    return ()


def find_toolchain(language: str, architecture: str, for_this_machine: bool) -> Toolchain:
    variables, plain, gnu = (("CC",), "cc", "gcc") if language == "c" else (("CXX", "CC"), "c++", "g++")
    chosen = tuple(shlex.split(next(filter(None, map(os.environ.get, variables)), "")))
    if architecture == HOST_ARCHITECTURE and (for_this_machine or sys.platform == "linux"):
        command, package = chosen or (plain,), f"{gnu} libc6-dev"
    else:
        cross = f"{triple(architecture)}-{gnu}"
        command = (
            (chosen and _retargeted(chosen, architecture)) or _with_vector_intrinsics(cross, architecture) or (cross,)
        )
        package = cross_packages(architecture, gnu)
    path = shutil.which(command[0])
    if path is None:
        raise TargetError(
            f"There is no {language.upper()} compiler for {architecture}: {command[0]} was not found. "
            f"Install one (Debian: apt-get install {package}), or name it in {variables[0]}."
        )
    return Toolchain((path, *command[1:]), architecture, for_this_machine)


def host_compiler() -> tuple[str, ...]:
    """Return a C compiler for this machine, as for a library that this process loads. CC may be meant for a board."""
    chosen = tuple(shlex.split(os.environ.get("CC", "")))
    for command in (chosen and _retargeted(chosen, HOST_ARCHITECTURE), ("cc",), ("clang",)):
        if command and shutil.which(command[0]):
            return command
    raise TargetError(
        "There is no C compiler, which is needed for a small library that watches the OpenCL driver. "
        "Install one (Debian: apt-get install gcc libc6-dev), or name it in CC."
    )


def android_toolchain(language: str, architecture: str, needed: bool) -> Toolchain | None:
    """Find the NDK's toolchain. A static program does not need it, since any Linux compiler's runs on Android."""
    variable, name = ("CC", "clang") if language == "c" else ("CXX", "clang++")
    chosen = shlex.split(os.environ.get(variable, ""))
    if chosen and shutil.which(chosen[0]) and "android" in run_tool([*chosen, "-dumpmachine"]).stdout:
        return Toolchain((str(shutil.which(chosen[0])), *chosen[1:]), architecture, False, True)
    target = "armv7a-linux-androideabi" if architecture == "arm" else f"{architecture}-linux-android"
    for root in filter(None, map(os.environ.get, NDK_VARIABLES)):
        for path in sorted(Path(root).glob(f"toolchains/llvm/prebuilt/*/bin/{name}")):
            return Toolchain((str(path), f"--target={target}{ANDROID_LEVEL}"), architecture, False, True)
    if needed:
        raise TargetError(
            "On Android, a program that loads libraries, such as OpenCL's, must be built with the NDK. "
            f"Set {NDK_VARIABLES[0]} to its folder, or {variable} to its {name} for {target}."
        )
    return None


@cache
def find_binutil(toolchain: Toolchain, name: str) -> str:
    """Find a tool of binutils, such as nm. One for any architecture reads the symbols of every other."""
    own = run_tool([*toolchain.compiler, f"-print-prog-name={name}"]).stdout.strip()
    return next(filter(shutil.which, (own, name, f"llvm-{name}")), name)


def prerequisites(rule: Path) -> list[str]:
    """Return the files in a make rule that -MD wrote."""
    words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(rule.read_bytes()))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words if not word.endswith(":")]
