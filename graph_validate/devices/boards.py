"""A board or a phone, on which we run a shell through the user's own ssh or adb."""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices.cache import digest
from graph_validate.devices.child import Child
from graph_validate.devices.machines import Machine, how_neon_runs
from graph_validate.devices.toolchain import architecture_name

COMMAND_SECONDS = 300
# ssh and adb keep 1 and 255 for their own failures, so the runner's are passed on as these.
_STAND_INS = {1: 253, 255: 254}
# A prompt would hang a CI job, and a silent line must end as an error.
_SSH_OPTIONS = "-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=10", "-oServerAliveCountMax=3"
_HOME, _TEMPORARY = '"${XDG_CACHE_HOME:-$HOME/.cache}/graph-validate"', '"${TMPDIR:-/tmp}/graph-validate-$(id -u)"'
# Android's is no use on a Linux board that has adb, and must not be made there.
_ANDROID_FOLDER = "$([ -d /data/local/tmp ] && echo /data/local/tmp/graph-validate)"
# Each answer has a mark, to find it among whatever a login script prints. The fifth byte of a program gives its width.
_QUESTIONS = """echo "gv-machine=$(uname -m)"; echo "gv-width=$(od -An -tu1 -j4 -N1 /proc/$$/exe 2>/dev/null)"
[ -e /system/bin/getprop ] && echo gv-android=1
command -v cc >/dev/null && echo gv-compiler=1
for d in FOLDERS; do
    mkdir -p -m 700 "$d" 2>/dev/null && [ -O "$d" ] && { true >"$d/try.$$"; } 2>/dev/null || continue
    chmod 700 "$d/try.$$"; "$d/try.$$" 2>/dev/null; s=$?; rm -f "$d/try.$$"
    [ $s = 0 ] && echo "gv-folder=$d" && break
done; true"""


def architecture_of(machine: str, is_32_bit: bool) -> str:
    """`machine` is that of the kernel, which may have 64 bits under a system of 32."""
    name = architecture_name(machine)
    return {"aarch64": "arm", "x86_64": "i686"}.get(name, name) if is_32_bit else name


class Board(Machine):
    native = False
    remote = True

    def __init__(self, name: str, shell: Sequence[str], folders: Sequence[str], advice: str) -> None:
        """`shell` is the command that runs one more word there. We take the first of `folders` that runs programs."""
        self.name, self._shell, self._advice, self.folder = name, shell, advice, "/"
        said = self._ask(_QUESTIONS.replace("FOLDERS", " ".join(folders)))
        answers = {key: value.strip() for key, value in re.findall(r"gv-(\w+)=(.*)", said)}
        self.architecture = architecture_of(answers.get("machine", "unknown"), answers.get("width") == "1")
        if self.architecture not in ("aarch64", "arm", "x86_64"):
            raise TargetError(f"{name} is a {self.architecture} machine; the runner needs Arm or x86_64.")
        if "folder" not in answers:
            raise TargetError(f"{name} has no folder in which we may write and run a program. Set TMPDIR there to one.")
        self.folder, self.android, self.has_compiler = answers["folder"], "android" in answers, "compiler" in answers
        self.description = f"{name} ({how_neon_runs(self.architecture)})"

    def _command(self, script: str) -> list[str]:
        # The login shell may not be a POSIX one, and some take no line break within quotes.
        lines = f"cd {shlex.quote(self.folder)} || exit 1\n{script}".replace("do\n", "do ").replace("\n", "; ")
        return [*self._shell, f"sh -c {shlex.quote(lines)}"]

    def _ask(self, script: str, content: bytes = b"") -> str:
        try:
            done = subprocess.run(self._command(script), input=content, capture_output=True, timeout=COMMAND_SECONDS)
        except OSError as error:
            package = "openssh-client" if self._shell[0] == "ssh" else self._shell[0]
            raise TargetError(
                f"{self._shell[0]} cannot be run ({error.strerror}). Debian: apt-get install {package}."
            ) from None
        except subprocess.TimeoutExpired:
            raise TargetError(f"{self.name} did not answer within {COMMAND_SECONDS} s.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-1000:] or "a file could not be written there."
            raise TargetError(f"{self.name} cannot be used: {said}\n{self._advice}")
        return done.stdout.decode(errors="replace")

    def _upload(self, name: str, content: bytes) -> None:
        """Unless it is there already."""
        path, checksum = shlex.quote(name), hashlib.sha256(content).hexdigest()
        if checksum not in self._ask(f"sha256sum {path} 2>/dev/null; true"):
            whole = f'[ "$(wc -c < part.$$)" -eq {len(content)} ]'
            place = f"chmod 700 part.$$ && mkdir -p {shlex.quote(os.path.dirname(name) or '.')} && mv part.$$ {path}"
            self._ask(f"cat > part.$$ && {whole} && {place}", content)

    def _running(self, name: str) -> Child:
        renamed = "".join(f"[ $s = {status} ] && s={other}; " for status, other in _STAND_INS.items())
        return Child(self._command(f"./{name}; s=$?; {renamed}exit $s"))

    @contextmanager
    def started(self, binary: bytes, libraries: Mapping[str, str]) -> Iterator[Child]:
        files = {os.path.basename(name): Path(path).read_bytes() for name, path in libraries.items()}
        name = f"runner-{hashlib.sha256(binary).hexdigest()[:16]}"
        folder = f"libraries-{digest(*files.values())[:16]}/" * bool(files)
        for file, content in {**files, name: binary}.items():
            self._upload(folder + file, content)
        yield self._running(folder + name)

    @contextmanager
    def started_from_source(self, source: str) -> Iterator[Child]:
        """Built by the board's own compiler, unless it is there and greets."""
        name = f"runner-{digest(source, self.architecture)[:16]}"
        build = f"cc -O2 -funwind-tables part.$$.c -o part.$$ -pthread -ldl && mv part.$$ {name}"
        greets = f"./{name} </dev/null 2>/dev/null | grep -q runner"
        self._ask(f"cat > part.$$.c; {greets} || {{ {build}; }}; s=$?; rm part.$$.c; exit $s", source.encode())
        yield self._running(name)

    def runner_status(self, status: int) -> int | None:
        if status in _STAND_INS or status < 0:
            return None
        own = next((own for own, other in _STAND_INS.items() if other == status), status)
        return 128 - own if 128 < own < 160 else own


def open_board(address: re.Match[str]) -> Board:
    if address["adb"]:
        # Without a terminal, adb passes bytes and the exit status unchanged, from Android 7 on.
        adb = ["adb", *["-s", address["serial"]] * bool(address["serial"]), "shell", "-T"]
        return Board(address["board"], adb, (_ANDROID_FOLDER, _TEMPORARY), "Check that `adb devices` lists it.")
    user, port = address["user"], address["port"]
    ssh = [
        "ssh",
        *_SSH_OPTIONS,
        *["-l", user] * bool(user),
        *["-p", port] * bool(port),
        "--",
        address["host"] or address["address"],
    ]
    folders = _HOME, _TEMPORARY, '"/var/tmp/graph-validate-$(id -u)"'
    return Board(address["board"], ssh, folders, "Check that ssh reaches it without a prompt.")
