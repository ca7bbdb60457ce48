"""Measure our blind spots: mutate our own kernels, and count the mutants that the conformance suite catches.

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
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import simde_py
from mutants import Mutant, mutants_of

import graph_validate
from graph_validate.devices.build import RUNNER_SOURCES
from graph_validate.devices.toolchain import HOST_ARCHITECTURE

PACKAGE = Path(graph_validate.__file__).parent
EQUIVALENT = Path(__file__).with_name("equivalent_mutants.toml")
# The kernels of convolution and space-to-depth, and what they include.
_STEMS = "arithmetic_.*|requantise_.*|values_.*|common|plan|stage|weighted|gemm|direct|winograd|depthwise|move"
_METHODS = {
    "gemm": ("gemm",),
    "direct": ("direct",),
    "winograd": ("winograd",),
    "depthwise": ("gemv", "optimized3x3"),
    "move": ("space_to_depth", "copy"),
}
# These hold lines that only the dot-product and f16 kernels run, and those need real AArch64 code.
_ALSO_UNDER_QEMU = ("gemm.h", "stage.h", "values_code.h", "requantise_32.h", "arithmetic_f16.h", "arithmetic_i8_dot.h")
_QEMU_CASES = ("conv-gemm-qasymm8*", "conv-offsets-gemm*", "conv-groups-quantised-gemm*", "depthwise-f16-sums*")


def _suite(folder: Path, *flags: str) -> list[dict[str, Any]]:
    """Run the conformance suite on the package in `folder`."""
    command = [sys.executable, "-m", "graph_validate", "suite", "conformance", "--timeout=10", "--json=-", *flags]
    environment = os.environ | {"GRAPH_VALIDATE_CACHE": str(folder / "cache"), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    cases: list[dict[str, Any]] = json.loads(done.stdout)["cases"]
    return cases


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
        _copy_package(scratch / "original")
        cases = _suite(scratch / "original")
        if any(case["verdict"] not in ("pass", "unsupported") for case in cases):
            raise SystemExit("The conformance suite does not pass on the kernels as they are.")
        self._kernels = {case["name"]: case["ran"]["kernel"] or "" for case in cases}

    def _stages(self, path: Path) -> list[list[str]]:
        # Only the cases whose kernel is built from this file can show the mutant.
        methods = _METHODS.get(path.stem)
        names = [name for name, kernel in self._kernels.items() if methods and kernel.startswith(methods)]
        chosen = [f"--filter={name}" for name in names]
        if path.suffix == ".cl":
            return [["--target=cl", *chosen]]
        qemu = ["--device=qemu", "--build-options=-O1", *(f"--filter={pattern}" for pattern in _QEMU_CASES)]
        return [[f"--build-options={self._build_options}", *chosen], *([qemu] if path.name in _ALSO_UNDER_QEMU else [])]

    def fate(self, mutant: Mutant) -> str:
        """The first finding of the failing case, or survived, or unbuildable."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as name:
            folder = Path(name)
            _copy_package(folder)
            path = folder / PACKAGE.name / mutant.file
            path.write_text(mutant.applied_to(path.read_text()))
            for flags in self._stages(path):
                for case in _suite(folder, "--fail-fast", *flags):
                    if case["verdict"] in ("fail", "error"):
                        finding = case["findings"][0]
                        return "unbuildable" if "build failed" in finding["message"] else f"caught: {finding['code']}"
        return "survived"


def _drawn(seed: int) -> list[Mutant]:
    sources = [*PACKAGE.glob("targets/neon/src/*.[ch]"), *PACKAGE.glob("targets/cl/src/*.cl")]
    files = sorted(str(path.relative_to(PACKAGE)) for path in sources if re.fullmatch(_STEMS, path.stem))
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
