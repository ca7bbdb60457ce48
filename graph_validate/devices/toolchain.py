"""Find the compiler for a machine, and run it and the tools that come with it."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from graph_validate.core.errors import TargetError

BUILD_SECONDS = 600


def architecture_name(machine: str) -> str:
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(machine.lower(), machine.lower())


HOST_ARCHITECTURE = architecture_name(platform.machine())


class Toolchain(NamedTuple):
    compiler: tuple[str, ...]
    architecture: str
    for_this_machine: bool  # else the program assumes nothing of the processor, and is static if it can be


def run_tool(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL, timeout=BUILD_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TargetError(f"{command[0]} could not be run: {error}") from None


@cache
def _aimed(command: tuple[str, ...], architecture: str) -> tuple[str, ...]:
    """The user's compiler, set to build for this architecture. Empty if it can only build for another."""
    builds_for = shutil.which(command[0]) and run_tool([*command, "-dumpmachine"]).stdout.partition("-")[0].strip()
    if not builds_for or architecture_name(builds_for) == architecture:
        return command
    is_clang = "clang" in run_tool([*command, "--version"]).stdout
    return (*command, f"--target={architecture}-linux-gnu") if is_clang else ()


def find_toolchain(language: str, architecture: str, for_this_machine: bool) -> Toolchain:
    variables, plain, gnu = (("CC",), "cc", "gcc") if language == "c" else (("CXX", "CC"), "c++", "g++")
    chosen = tuple(shlex.split(next(filter(None, map(os.environ.get, variables)), "")))
    if architecture == HOST_ARCHITECTURE and (for_this_machine or sys.platform == "linux"):
        command, package = chosen or (plain,), gnu
    else:
        command = (chosen and _aimed(chosen, architecture)) or (f"{architecture}-linux-gnu-{gnu}",)
        package = f"{gnu}-{architecture.replace('_', '-')}-linux-gnu"
    path = shutil.which(command[0])
    if path is None:
        raise TargetError(
            f"There is no {language.upper()} compiler for {architecture}: {command[0]} was not found. "
            f"Install one (Debian: apt-get install {package}), or name it in {variables[0]}."
        )
    return Toolchain((path, *command[1:]), architecture, for_this_machine)


@cache
def companion(toolchain: Toolchain, name: str) -> str:
    """One of binutils. Those of any architecture read the symbols of every other."""
    own = run_tool([*toolchain.compiler, f"-print-prog-name={name}"]).stdout.strip()
    return next(filter(shutil.which, (own, name, f"llvm-{name}")), name)
