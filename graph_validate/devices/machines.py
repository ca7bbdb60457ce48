"""Where a runner can run: on this machine, under qemu, or on a board."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from graph_validate.core.errors import TargetError
from graph_validate.devices.child import Child, reaped
from graph_validate.devices.launch import Sources
from graph_validate.devices.scratch import scratch_folder, writing_temporary_files
from graph_validate.devices.toolchain import HOST_ARCHITECTURE, Toolchain, android_toolchain, find_toolchain

ARCHITECTURE_NAMES = {"aarch64": "AArch64", "arm": "32-bit Arm", "riscv64": "RISC-V"}  # where no SIMDe is used


def how_neon_runs(architecture: str) -> str:
    return ARCHITECTURE_NAMES.get(architecture) or f"{architecture.replace('_', '-')}, NEON through SIMDe"


class Machine:
    """This machine's own processor."""

    architecture = HOST_ARCHITECTURE
    description = f"native ({how_neon_runs(HOST_ARCHITECTURE)})"
    native = True  # else the program is static, and assumes nothing of the processor
    remote = False
    android = False
    alive = True

    def toolchain(self, sources: Sources, dynamic: bool = False) -> Toolchain:
        """Find the compiler for these sources. `dynamic` is for a program that loads libraries."""
        language = "c++" if any(unit.language == "c++" for unit in sources.units) else "c"
        if self.android and (
            found := android_toolchain(language, self.architecture, dynamic or sources.loads_libraries)
        ):
            return found
        return find_toolchain(language, self.architecture, self.native)

    def _launcher(self) -> list[str]:
        return []

    @contextmanager
    def started(self, binary: bytes, libraries: Mapping[str, str], ours: bool) -> Iterator[Child]:
        """Start the runner. Its file is deleted when the context ends, so wait in it until the runner answers.

        Each of `libraries` is linked beside the runner, under its key. A runner that is not `ours` holds a user's code.
        """
        folder = scratch_folder()
        try:
            path = os.path.join(folder, "graph-validate-runner")
            with writing_temporary_files():
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                    file.write(binary)
                for name, library in libraries.items():
                    os.symlink(library, os.path.join(folder, os.path.basename(name)))
            if not os.access(path, os.X_OK):
                raise TargetError(f"{path} cannot be run. Set TMPDIR to a folder that allows it.")
            command = [*self._launcher(), path]
            try:
                child = Child(command) if ours else Child(reaped(command), graceful=True)
            except OSError as error:
                raise TargetError(f"The runner cannot be started: {error.strerror}.") from None
            yield child
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def outdated(self) -> bool:
        return False

    def close(self) -> None:
        pass

    def runner_status(self, status: int, printed: str) -> tuple[int | None, str]:
        """Return the runner's status as Popen's returncode, or None if the connection failed; and its own output."""
        return status, printed
