"""A board that is reached with the user's own ssh and its configuration."""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices.cache import digest
from graph_validate.devices.child import Child
from graph_validate.devices.machines import Machine, how_neon_runs
from graph_validate.devices.toolchain import architecture_name

SSH_FAILED = 255
COMMAND_SECONDS = 300
# A prompt would hang a CI job, and a silent line must end as an error.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=10", "-oServerAliveCountMax=3")
_FIND_FOLDER = (
    'for d in "${XDG_CACHE_HOME:-$HOME/.cache}/graph-validate" "${TMPDIR:-/tmp}/graph-validate-$(id -u)"; do '
    'mkdir -p -m 700 "$d" 2>/dev/null && [ -O "$d" ] && [ -w "$d" ] && cd "$d" && break; false; done || exit 1; '
)


class Board(Machine):
    native = False
    remote = True

    def __init__(self, address: re.Match[str]) -> None:
        self._name = address[0]
        user, port = address["user"], address["port"]
        self._ssh = ["ssh", *_OPTIONS, *(["-l", user] if user else []), *(["-p", port] if port else [])]
        self._ssh += ["--", address["host"] or address["address"]]
        # The marker finds the answer among whatever a login script prints.
        machine = re.search(r"machine=(\S+)", self._ask('echo "machine=$(uname -m)"'))
        self.architecture = architecture_name(machine[1] if machine else "unknown")
        if self.architecture not in ("aarch64", "x86_64"):
            raise TargetError(f"{self._name} is a {self.architecture} machine; the runner needs aarch64 or x86_64.")
        self.description = f"{self._name} ({how_neon_runs(self.architecture)})"

    def _command(self, script: str) -> list[str]:
        return [*self._ssh, f"sh -c {shlex.quote(script)}"]  # the login shell may not be a POSIX one

    def _ask(self, script: str, content: bytes = b"") -> str:
        try:
            done = subprocess.run(self._command(script), input=content, capture_output=True, timeout=COMMAND_SECONDS)
        except OSError as error:
            raise TargetError(
                f"ssh cannot be run ({error.strerror}). Debian: apt-get install openssh-client."
            ) from None
        except subprocess.TimeoutExpired:
            raise TargetError(f"{self._name} did not answer within {COMMAND_SECONDS} s.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-1000:] or "it has no folder that we may write to."
            raise TargetError(f"{self._name} cannot be used: {said}\nCheck that ssh reaches it without a prompt.")
        return done.stdout.decode(errors="replace")

    def _upload(self, name: str, content: bytes) -> None:
        """Unless it is there already."""
        path, checksum = shlex.quote(name), hashlib.sha256(content).hexdigest()
        if checksum not in self._ask(f"{_FIND_FOLDER}sha256sum {path} 2>/dev/null; true"):
            whole = f'[ "$(wc -c < part.$$)" -eq {len(content)} ]'
            place = f"chmod 700 part.$$ && mkdir -p {shlex.quote(os.path.dirname(name) or '.')} && mv part.$$ {path}"
            self._ask(f"{_FIND_FOLDER}cat > part.$$ && {whole} && {place}", content)

    @contextmanager
    def started(self, binary: bytes, libraries: Mapping[str, str]) -> Iterator[Child]:
        files = {os.path.basename(name): Path(path).read_bytes() for name, path in libraries.items()}
        name = f"runner-{hashlib.sha256(binary).hexdigest()[:16]}"
        folder = f"libraries-{digest(*files.values())[:16]}/" * bool(files)
        for file, content in {**files, name: binary}.items():
            self._upload(folder + file, content)
        # ssh keeps 255 for its own failures, and would also give it for a runner that a signal killed.
        yield Child(self._command(f"{_FIND_FOLDER}./{folder}{name}; s=$?; [ $s = 255 ] && s=254; exit $s"))

    def runner_status(self, status: int) -> int | None:
        if status == SSH_FAILED or status < 0:
            return None
        return 128 - status if 128 < status < 160 else status
