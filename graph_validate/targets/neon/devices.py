"""Where a runner can run: on this machine, under qemu, or on a board through ssh."""

import os
import shutil

from graph_validate.core.errors import TargetError
from graph_validate.devices.child import Child, scratch_folder
from graph_validate.targets.neon.build import HOST_ARCHITECTURE, Toolchain, find_toolchain
from graph_validate.targets.table import SSH_DEVICE


def how_neon_runs(architecture: str) -> str:
    return "AArch64" if architecture == "aarch64" else f"{architecture.replace('_', '-')}, NEON through SIMDe"


class Device:
    """This machine's own processor."""

    architecture = HOST_ARCHITECTURE
    description = f"native ({how_neon_runs(HOST_ARCHITECTURE)})"
    remote = False

    def __init__(self) -> None:
        self._folder: str | None = None

    def toolchain(self, language: str) -> Toolchain:
        return find_toolchain(language, self.architecture, for_this_machine=True)

    def _launcher(self) -> list[str]:
        return []

    def start(self, binary: bytes) -> Child:
        self._folder = scratch_folder()
        path = os.path.join(self._folder, "graph-validate-runner")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
            file.write(binary)
        try:
            return Child([*self._launcher(), path])
        except OSError as error:
            raise TargetError(
                f"{path} cannot be run ({error.strerror}). Set TMPDIR to a folder that allows it."
            ) from None

    def clean_up(self) -> None:
        """The runner's file is not needed once it runs."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def runner_status(self, status: int) -> int | None:
        """How the runner ended, as Popen's returncode, or None if it is the way to it that failed."""
        return status


class Qemu(Device):
    architecture = "aarch64"

    def __init__(self, cpu: str) -> None:
        super().__init__()
        self._cpu = cpu or os.environ.get("QEMU_CPU", "max")
        self.description = f"qemu (real AArch64 code, cpu {self._cpu})"
        path = shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")
        if path is None:
            raise TargetError("qemu-aarch64 was not found. Install it (Debian: apt-get install qemu-user).")
        self._path = path

    def toolchain(self, language: str) -> Toolchain:
        return find_toolchain(language, self.architecture, for_this_machine=False)

    def _launcher(self) -> list[str]:
        return [self._path, "-cpu", self._cpu]


def find_device(name: str | None) -> Device:
    if name and (address := SSH_DEVICE.fullmatch(name)):
        from graph_validate.targets.neon.ssh import Board

        return Board(address)
    kind, _, cpu = (name or "native").lower().partition(":")
    return Qemu(cpu) if kind == "qemu" else Device()
