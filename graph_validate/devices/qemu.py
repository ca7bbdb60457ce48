"""qemu's user mode: its processors, and the lengths of their vectors."""

import os
import re
import shutil
from collections.abc import Mapping
from functools import cache

from graph_validate.core.errors import TargetError
from graph_validate.core.results import VectorBits
from graph_validate.devices.machines import ARCHITECTURE_NAMES, Machine
from graph_validate.devices.toolchain import cross_packages, run_tool, triple

_GENERIC = "max", "rv64"
_CORES_OF_32_BITS = re.compile(r"cortex-a([5789]|1[57])\b")
_CORES_WITHOUT_NEON = re.compile(r"cortex-[mr]|arm\d|pxa|sa11|ti925")
# The first run has qemu's usual lengths, which lie between the ends. Then come the shortest and the longest, and after
# a failure the others. SME's length differs from SVE's, as it does on phones, so that one is not taken for the other.
USUAL_RVV_BITS = 256
_EXTREME_BITS = {"sve": (128, 2048), "sme": (2048, 128), "rvv": (128, 1024)}
_OTHER_BITS = {"sve": (256, 1024), "sme": (512, 1024), "rvv": (512,)}
_WITH_SME, _WITH_RISCV_MAX = (7, 1), (8, 2)  # the first versions of qemu with SME, and with RISC-V's max cpu
_NAMES_A_LENGTH = {"sve": r",sve(\d|-)", "sme": r",sme(\d|-)", "rvv": r",vlen="}


def refusal(device: str) -> str | None:
    """Return why this qemu device cannot run the runner, or None if it can or is not qemu's."""
    kind, _, cpu = device.lower().partition(":")
    if not (kind in ("qemu", "qemu-arm") and _CORES_WITHOUT_NEON.match(cpu)):
        return None
    return (
        f"{cpu.partition(',')[0]} cannot run our runner, which is a Linux program for a Cortex-A or later. Start your "
        "own simulator with --target exec:COMMAND, or put the case into your firmware: --export DIR --export-format c."
    )


def _parts(device: str) -> tuple[str, str]:
    kind, _, cpu = device.lower().partition(":")
    return kind, cpu or ("max" if kind == "qemu-riscv64" else os.environ.get("QEMU_CPU", "max"))


def other_lengths(device: str, first: VectorBits, after_failure: bool) -> list[str]:
    """Return the devices for the other vector lengths. A real core such as a64fx, or a named length, has none."""
    kind, cpu = _parts(device)
    if not kind.startswith("qemu") or cpu.partition(",")[0] not in _GENERIC:
        return []
    table = _OTHER_BITS if after_failure else _EXTREME_BITS
    options = (
        [f",vlen={bits}" if name == "rvv" else f",{name}-default-vector-length={bits // 8}" for bits in table[name]]
        for name in first
        if not re.search(_NAMES_A_LENGTH[name], cpu)
    )
    return [f"{kind}:{cpu}{''.join(each)}" for each in zip(*options, strict=True)]


@cache
def _version(path: str) -> tuple[int, ...]:
    found = re.search(r"version (\d+)\.(\d+)", run_tool([path, "--version"]).stdout)
    return tuple(map(int, found.groups())) if found else ()


def _arm_options(path: str, cpu: str) -> Mapping[str, str]:
    if cpu.partition(",")[0] != "max":
        return {}
    # qemu would stay at its usual length below a longer one that is named.
    longest = {f"{name}-default-vector-length": "-1" for name in ("sve", "sme") if re.search(rf",{name}(\d|-max)", cpu)}
    # Real processors trap most NEON instructions in streaming mode.
    return longest | ({"sme_fa64": "off"} if _version(path) >= _WITH_SME else {})


def _riscv_cpu(path: str, cpu: str) -> tuple[str, Mapping[str, str]]:
    # Real processors may fill the lanes that an instruction leaves open with ones, and qemu would keep them.
    options = {"v": "true", "vlen": str(USUAL_RVV_BITS), "rvv_ta_all_1s": "true", "rvv_ma_all_1s": "true"}
    model, comma, named = cpu.partition(",")
    if model not in _GENERIC:
        return cpu, {}
    if _version(path) < _WITH_RISCV_MAX:
        return f"rv64{comma}{named}", options | {"vext_spec": "v1.0", "Zfh": "true"}
    return cpu, options


class Qemu(Machine):
    native = False

    def __init__(self, device: str) -> None:
        kind, cpu = _parts(device)
        self.architecture = kind.partition("-")[2] or ("arm" if _CORES_OF_32_BITS.match(cpu) else "aarch64")
        self.description = f"qemu (real {ARCHITECTURE_NAMES[self.architecture]} code, cpu {cpu})"
        program = f"qemu-{self.architecture}"
        if (path := shutil.which(program) or shutil.which(f"{program}-static")) is None:
            raise TargetError(
                f"{program} was not found. Install it, and a compiler for it "
                f"(Debian: apt-get install qemu-user {cross_packages(self.architecture)})."
            )
        usual = _arm_options(path, cpu) if self.architecture == "aarch64" else {}
        if self.architecture == "riscv64":
            cpu, usual = _riscv_cpu(path, cpu)
        self._path = path
        self._cpu = cpu + "".join(f",{name}={value}" for name, value in usual.items() if f",{name}=" not in cpu)

    def _launcher(self) -> list[str]:
        # Where Debian's cross compiler keeps the C library, for a program that is not static.
        libraries = os.environ.get("QEMU_LD_PREFIX", f"/usr/{triple(self.architecture)}")
        return [self._path, "-cpu", self._cpu, "-L", libraries]
