"""Measure our blind spots: mutate our own kernels, and count the mutants that the built-in suites catch.

A survivor either computes the same thing, and is listed with the reason in equivalent_mutants.toml, or is a miss.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import tomllib
from collections import Counter, defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import simde_py
from mutants import Mutant, mutants_of

import graph_validate
from graph_validate import validate
from graph_validate.core.errors import UnsupportedError
from graph_validate.devices.build import RUNNER_SOURCES
from graph_validate.devices.launch import Launch
from graph_validate.devices.opencl.driver import VNNI, Traits
from graph_validate.devices.toolchain import HOST_ARCHITECTURE
from graph_validate.layers.table import BUILT_IN_SUITES, find_operator
from graph_validate.suite.reader import read_suites
from graph_validate.targets.cl.lowerings import lower as lower_for_cl
from graph_validate.targets.neon.backend import NeonBackend
from graph_validate.targets.neon.programs import HEADER_FOLDERS
from graph_validate.verify.passes import pass_data, passes_for

PACKAGE = Path(graph_validate.__file__).parent
EQUIVALENT = Path(__file__).with_name("equivalent_mutants.toml")
_SOURCES = "targets/neon/src/*.[ch]", "targets/cl/src/*.cl", "targets/include/indices.h"
# One C program holds all the convolution kernels, and a case runs one of them.
_METHODS = {
    "gemm": ("gemm",),
    "direct": ("direct",),
    "winograd": ("winograd",),
    "depthwise": ("gemv", "optimized3x3"),
    "requantise_64": ("wide", "qsymm16"),
    "arithmetic_i32": ("wide", "qsymm16"),
    "requantise_32": ("qasymm8",),
    "values_code": ("qasymm8", "qsymm16"),
    "values_float": ("f32", "f16"),
}
# These hold lines that only some Arm processors run, with f16 sums or with their own way to multiply 8-bit codes.
_ALSO_UNDER_QEMU = ("gemm.h", "stage.h", "values_code.h", "integer_steps.h", "arithmetic_f16.h", "arithmetic_i8_*.h")
_QEMU_DEVICES = "qemu", "qemu:neoverse-n1", "qemu:cortex-a72"
_QEMU_CASES = ("conv-gemm-qasymm8*", "conv-offsets-gemm*", "conv-groups-quantised-gemm*", "depthwise-f16-sums*")
# The kernels of a formula's steps are built from these.
_IN_STEPS = (
    "values",
    "stretch",
    "functions",
    "indices",
    "unary",
    "binary",
    "cumsum",
    "rearrange",
    "reduce",
    "totals",
    "matmul",
)
_WITH_DOTS = "dots.cl", "common.cl", "gemm.cl"  # these hold lines that only a device with integer dot products builds
# No other trait changes which files a kernel is built from.
_ANY_DEVICE = Traits._make([0] * len(Traits._fields))._replace(extensions=VNNI)


def _suite(folder: Path, names: Collection[str], *flags: str) -> list[dict[str, Any]]:
    """Run these cases of the built-in suites on the package in `folder`."""
    command = [
        sys.executable,
        "-m",
        "graph_validate",
        "suite",
        "conformance",
        "steps",
        "--timeout=5",
        "--json=-",
        *flags,
    ]
    command += (f"--filter={name}" for name in names)
    environment = os.environ | {"GRAPH_VALIDATE_CACHE": str(folder / "cache"), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if "A bug in graph-validate" in done.stderr:  # its case is in no report, and would seem to have passed
        raise SystemExit(done.stderr)
    cases: list[dict[str, Any]] = json.loads(done.stdout)["cases"]
    return cases


@cache
def _with_includes(path: Path) -> frozenset[str]:
    """The names of a source file and of all that it may include."""
    names = re.findall(r'#include "(.*)"', path.read_text())
    names += [file.name for file in path.parent.glob("arithmetic_*.h") if "#include ARITHMETIC" in path.read_text()]
    included = (file for name in names for folder in HEADER_FOLDERS if (file := Path(folder, name)).exists())
    return frozenset({path.name}).union(*map(_with_includes, included))


def _launches(target: str) -> dict[str, Launch]:
    """Of each conformance case that the target has a kernel for."""
    launches, neon = {}, NeonBackend(None)
    for entry in read_suites([BUILT_IN_SUITES / "conformance.toml"], {}):
        case = entry.load()
        passes = find_operator(case.params.layer.operator).passes
        _, params, tensors, _ = pass_data(case, passes_for(passes, case)[0], 0)
        with suppress(UnsupportedError):
            launch = lower_for_cl(params, tensors, _ANY_DEVICE) if target == "cl" else neon.lower(params, tensors)
            launches[entry.name] = launch._replace(buffers=())
    return launches


def _device_with_dots() -> int:
    """Return the first OpenCL device on which our 8-bit GEMM uses dot products."""
    for device in count():
        if not (result := validate("conv", type="qasymm8", target="cl", device=str(device))):
            raise SystemExit("No OpenCL device has integer dot products. Install one, such as Intel's CPU runtime.")
        if str(result.ran.kernel).endswith("_dot"):
            break
    return device


def _copy_package(folder: Path) -> None:
    shutil.copytree(PACKAGE, folder / PACKAGE.name)


def _fast_build_options(folder: Path) -> str:
    """Reading SIMDe takes most of a build, so it is precompiled once."""
    if HOST_ARCHITECTURE != "aarch64":
        header = [str(RUNNER_SOURCES / "simde_shim/arm_neon.h"), "-isystem", simde_py.get_include()]
        options = ["-O1", "-march=native", "-fwrapv", "-std=gnu11", "-Wno-psabi"]
        subprocess.run(["cc", *options, "-x", "c-header", *header, "-o", folder / "arm_neon.h.gch"], check=True)
    return f"-O1 -I{folder}"


class Trials:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._build_options = scratch, _fast_build_options(scratch)
        self._launches = {target: _launches(target) for target in ("neon", "cl")}
        self._steps = [entry.name for entry in read_suites([BUILT_IN_SUITES / "steps.toml"], {})]
        self._dots_device = _device_with_dots()
        self._copies = threading.local()
        self._catchers: dict[tuple[str, ...], set[str]] = defaultdict(set)  # by the flags that they ran with

    def _built_from(self, path: Path, target: str) -> list[str]:
        """Only these cases can show a mutant in this file."""
        layers = [
            name
            for name, launch in self._launches[target].items()
            if any(path.name in _with_includes(Path(unit.path)) for unit in launch.sources.units)
            and any(part in launch.name for part in _METHODS.get(path.stem, ("",)))
            and "halves" not in launch.sources.needs
        ]
        is_in_steps = path.stem in _IN_STEPS and {target, "include"}.intersection(path.parts[-3:])
        return [*layers, *(self._steps if is_in_steps else [])]

    def _stages(self, path: Path) -> dict[tuple[str, ...], Collection[str]]:
        """The cases to run, by their flags."""
        stages: dict[tuple[str, ...], Collection[str]] = {
            (f"--build-options={self._build_options}",): self._built_from(path, "neon"),
            ("--target=cl",): self._built_from(path, "cl"),
        }
        if self._dots_device and path.name in _WITH_DOTS:
            names = [name for name, launch in self._launches["cl"].items() if launch.name.endswith("_dot")]
            stages["--target=cl", f"--device={self._dots_device}"] = names
        if any(map(path.match, _ALSO_UNDER_QEMU)):
            stages |= {(f"--device={device}", "--build-options=-O1"): _QEMU_CASES for device in _QEMU_DEVICES}
        return {flags: names for flags, names in stages.items() if names}

    def check_the_catchers(self) -> None:
        """A case that fails on the kernels as they are would catch every mutant."""
        _copy_package(original := self._scratch / "original")
        for flags, names in self._catchers.items():
            if failing := [case["name"] for case in _suite(original, names, *flags) if case["verdict"] != "pass"]:
                raise SystemExit(f"These do not pass on the kernels as they are: {', '.join(failing)}")

    def fate(self, mutant: Mutant) -> str:
        """The first finding of the failing case, or survived, or unbuildable."""
        if not hasattr(self._copies, "folder"):  # one for each thread, whose caches then stay warm
            self._copies.folder = Path(tempfile.mkdtemp(dir=self._scratch))
            _copy_package(self._copies.folder)
        path = self._copies.folder / PACKAGE.name / mutant.file
        original = path.read_text()
        path.write_text(mutant.applied_to(original))
        try:
            for flags, names in self._stages(path).items():
                for case in _suite(self._copies.folder, names, "--fail-fast", *flags):
                    if case["verdict"] in ("fail", "error"):
                        self._catchers[flags].add(case["name"])
                        finding = case["findings"][0]
                        return "unbuildable" if "build failed" in finding["message"] else f"caught: {finding['code']}"
        finally:
            path.write_text(original)
        return "survived"


def _drawn(seed: int) -> list[Mutant]:
    files = sorted(str(path.relative_to(PACKAGE)) for pattern in _SOURCES for path in PACKAGE.glob(pattern))
    mutants = {mutant.label: mutant for file in files for mutant in mutants_of(PACKAGE, file)}
    # Ordered by a hash of each one's own text, so that an edit to one kernel does not change the whole draw.
    return sorted(mutants.values(), key=lambda mutant: random.Random(f"{seed} {mutant.label}").random())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="mutants that build")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="keep each fate here, and try again only the unexplained survivors")
    options = parser.parse_args()
    reasons = tomllib.loads(EQUIVALENT.read_text())
    equivalent = {label for group in reasons["group"] for label in group["mutants"]}
    known: dict[str, str] = json.loads(options.log.read_text()) if options.log and options.log.exists() else {}
    known = {label: fate for label, fate in known.items() if fate != "survived" or label in equivalent}
    waiting, fates = _drawn(options.seed), dict[str, str]()
    print(f"{len(waiting)} mutants to draw from")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        trials = Trials(Path(scratch))
        while waiting and (missing := options.count - sum(fate != "unbuildable" for fate in fates.values())):
            batch, waiting = waiting[:missing], waiting[missing:]
            for mutant, fate in zip(
                batch, pool.map(lambda m: known.get(m.label) or trials.fate(m), batch), strict=True
            ):
                fates[mutant.label] = fate
                if fate == "survived" and mutant.label not in equivalent:
                    print(f"MISSED line {mutant.line} of {mutant.label}\n    was {mutant.before.strip()}", flush=True)
                if options.log:
                    options.log.write_text(json.dumps(known | fates, indent=0))
        trials.check_the_catchers()
    counts = Counter(
        "equivalent" if fate == "survived" and label in equivalent else fate.partition(":")[0]
        for label, fate in fates.items()
    )
    differing = counts["caught"] + counts["survived"]
    print(f"{differing + counts['equivalent']} built, {counts['unbuildable']} more did not")
    print(f"{counts['equivalent']} compute the same as the original")
    print(f"caught {counts['caught']} of the {differing} that differ: {counts['caught'] / max(differing, 1):.1%}")


if __name__ == "__main__":
    main()
