"""A board or a phone, on which we run a shell through the user's own ssh or adb."""

import hashlib
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices.cache import digest
from graph_validate.devices.child import Child, ChildEndedError
from graph_validate.devices.machines import ARCHITECTURE_NAMES, Machine, how_neon_runs
from graph_validate.devices.toolchain import architecture_name

COMMAND_SECONDS = 300
MOST_RUNNERS = 64  # this many of ours stay on a board: more than all layers and types need
# A transport's own status proves nothing: adb 29 exits with 0 when it loses the device. So scripts end with a mark.
_FINISHED, _ENDED = "gv-finished", re.compile(r"gv-status=(\d+)\r?\n")
_LINE_CLOSED = 74  # the runner's exit status in wire.c when its connection closes
_SIGNALS_OF_A_LOST_LINE = signal.SIGHUP, signal.SIGPIPE, signal.SIGTERM
# A prompt would hang a CI job, and a silent line must end as an error.
_SSH_OPTIONS = "-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=10", "-oServerAliveCountMax=3"
_HOME, _TEMPORARY = '"${XDG_CACHE_HOME:-$HOME/.cache}/graph-validate"', '"${TMPDIR:-/tmp}/graph-validate-$(id -u)"'
# Android's folder is no use on a Linux board that has adb, and must not be made there.
_ANDROID_FOLDER = "$([ -d /data/local/tmp ] && echo /data/local/tmp/graph-validate)"
# Each answer has a mark, to find it among whatever a login script prints. The fifth byte of a program gives its width.
_QUESTIONS = """echo "gv-machine=$(uname -m)"; echo "gv-width=$(od -An -tu1 -j4 -N1 /proc/$$/exe 2>/dev/null)"
[ -e /system/bin/getprop ] && echo gv-android=1
command -v cc >/dev/null && echo gv-compiler=1
for d in FOLDERS; do
    mkdir -p -m 700 "$d" 2>/dev/null && [ -O "$d" ] && { true >"$d/try.$$"; } 2>/dev/null || continue
    chmod 700 "$d/try.$$"; "$d/try.$$" 2>/dev/null; s=$?; rm -f "$d/try.$$"
    [ $s = 0 ] && echo "gv-folder=$d" && cd "$d" && { TIDYING; break; }
done; true"""
# This removes the folders of sessions whose shell is gone. Boards may share a home, so a folder's name has the board's.
# It also removes what older releases left: runners that may hold a user's code, with libraries and sources.
_TIDYING = """chmod 700 .; rm -rf runner-???????????????? libraries-???????????????? sources-????????????????
for r in "session-$(uname -n)"@*.*; do p=${r##*@}; kill -0 "${p%.*}" 2>/dev/null || rm -rf "$r"; done
for r in part.[0-9]*; do p=${r#part.}; kill -0 "${p%.c}" 2>/dev/null || rm -f "$r"; done"""
# One shell owns a folder from before the first file is put there until the runner has ended, however that comes about.
# Whatever the runner started has the session's token in its environment, by which it is found and ended.
_SESSION = """t=TOKEN; d="session-$(uname -n)@$$.$t"; trap 'rm -rf "$d"' EXIT; trap 'exit 1' HUP INT PIPE TERM
mkdir "$d" || exit 1; echo "gv-session=$d"; read -r runner || exit 1
trap : HUP INT PIPE TERM; GRAPH_VALIDATE_SESSION=$t "./$runner"; s=$?
for turn in 1 2 3 4 5; do
    found=$(grep -ls GRAPH_VALIDATE_SESSION=$t /proc/[0-9]*/environ 2>/dev/null); [ "$found" ] || break
    for p in $found; do p=${p#/proc/}; kill -9 "${p%/*}" 2>/dev/null; done
done; rm -rf "$d"; echo "gv-status=$s" >&2"""


def _mark_used_script(runner: str) -> str:
    """Return a script that marks one of our runners as used, and removes the least recently used ones."""
    return f"""touch -c {runner} 2>/dev/null; n=0; for r in $(ls -t runner-*.ours 2>/dev/null); do
    [ "$r" = {runner} ] || [ $((n += 1)) -lt {MOST_RUNNERS} ] || rm -f "$r"; done"""


def architecture_of(machine: str, is_32_bit: bool) -> str:
    """Return the system's architecture. `machine` is Linux's own, which may have 64 bits under a 32-bit system."""
    name = architecture_name(machine)
    return {"aarch64": "arm", "x86_64": "i686", "riscv64": "riscv32"}.get(name, name) if is_32_bit else name


class Session(Child):
    """The shell on a board that runs _SESSION, and later the runner that this shell starts."""

    def read_folder_name(self) -> None:
        heard, deadline = b"", time.monotonic() + COMMAND_SECONDS
        while not (named := re.search(rb"gv-session=(.*)\n", heard)):
            heard += self.receive(1, deadline)
        self.folder = os.fsdecode(named[1])

    def start(self, runner: str) -> None:
        self.send([os.fsencode(f"{runner}\n")], time.monotonic() + COMMAND_SECONDS)

    def close(self) -> None:
        """Close the shell's input and wait for it. If the line were cut first, it would clean up after we exit."""
        if self.alive:
            self._requests.close()
            self.status()
        super().close()


class Board(Machine):
    native = False
    remote = True

    def __init__(self, name: str, shell: Sequence[str], folders: Sequence[str], advice: str) -> None:
        """`shell` is a command that runs its next argument on the board.

        We work in the first of `folders` from which programs can be run.
        """
        self.name, self._shell, self._advice, self.folder = name, shell, advice, "/"
        said = self._ask(_QUESTIONS.replace("FOLDERS", " ".join(folders)).replace("TIDYING", _TIDYING))
        answers = {key: value.strip() for key, value in re.findall(r"gv-(\w+)=(.*)", said)}
        self.architecture = architecture_of(answers.get("machine", "unknown"), answers.get("width") == "1")
        if self.architecture not in (*ARCHITECTURE_NAMES, "x86_64"):
            raise TargetError(f"{name} is a {self.architecture} machine; the runner needs Arm, RISC-V or x86_64.")
        if "folder" not in answers:
            raise TargetError(f"{name} has no folder in which we may write and run a program. Set TMPDIR there to one.")
        self.folder, self.android, self.has_compiler = answers["folder"], "android" in answers, "compiler" in answers
        self.description = f"{name} ({how_neon_runs(self.architecture)})"

    def _command(self, script: str) -> list[str]:
        # The login shell may not be a POSIX one, and some take no line break within quotes.
        lines = f"umask 077; cd {shlex.quote(self.folder)} || exit 1\n{script}"
        return [*self._shell, "exec sh -c " + shlex.quote(lines.replace("do\n", "do ").replace("\n", "; "))]

    def _ask(self, script: str, content: bytes = b"") -> str:
        command = self._command(f"{{ {script}; }} && echo {_FINISHED}")
        try:
            done = subprocess.run(command, input=content, capture_output=True, timeout=COMMAND_SECONDS)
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
        if _FINISHED.encode() not in done.stdout:
            raise self._lost()
        return done.stdout.decode(errors="replace")

    def _lost(self, said: str = "") -> TargetError:
        return TargetError(f"The connection to {self.name} was lost. {self._advice}{said}")

    def _upload(self, session: str, name: str, content: bytes) -> None:
        part = shlex.quote(f"{session}/.part")
        whole = f'[ "$(wc -c < {part})" -eq {len(content)} ]'
        self._ask(f"cat > {part} && {whole} && chmod 700 {part} && mv {part} {shlex.quote(name)}", content)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        session = Session(self._command(_SESSION.replace("TOKEN", os.urandom(8).hex())), graceful=True)
        try:
            session.read_folder_name()
            yield session
        except BaseException as error:
            said = session.output_tail()
            session.close()
            if isinstance(error, ChildEndedError | TimeoutError):
                raise self._lost(said) from None
            raise

    @contextmanager
    def started(self, binary: bytes, libraries: Mapping[str, str], ours: bool) -> Iterator[Child]:
        """Upload the runner and start it. Only our own runners stay on the board afterwards."""
        checksum = hashlib.sha256(binary).hexdigest()
        with self._session() as session:
            name = f"runner-{checksum[:16]}.ours" if ours else f"{session.folder}/runner"
            for file, path in libraries.items():
                self._upload(session.folder, f"{session.folder}/{os.path.basename(file)}", Path(path).read_bytes())
            if not ours or checksum not in self._ask(f"{_mark_used_script(name)}; sha256sum {name} 2>/dev/null; true"):
                self._upload(session.folder, name, binary)
            session.start(name)
        yield session

    @contextmanager
    def started_from_source(self, source: str) -> Iterator[Child]:
        """Build the runner with the board's compiler, unless a working build is there, and start it."""
        name = f"runner-{digest(source, self.architecture)[:16]}.ours"
        with self._session() as session:
            part = shlex.quote(f"{session.folder}/part")
            build = f"cc -O2 -funwind-tables {part}.c -o {part} -pthread -ldl && mv {part} {name}"
            greets = f"./{name} </dev/null 2>/dev/null | grep -q runner"
            self._ask(f"cat > {part}.c; {_mark_used_script(name)}; {greets} || {{ {build}; }}", source.encode())
            session.start(name)
        yield session

    def runner_status(self, status: int, printed: str) -> tuple[int | None, str]:
        marks, printed = _ENDED.findall(printed), _ENDED.sub("", printed)
        if status or not marks:
            return None, printed
        own = 128 - own if 128 < (own := int(marks[-1])) < 160 else own
        return None if own == _LINE_CLOSED or -own in _SIGNALS_OF_A_LOST_LINE else own, printed


def open_board(address: re.Match[str]) -> Board:
    if address["adb"]:
        # Without a terminal, adb passes bytes and the exit status unchanged, from Android 7 on.
        adb = ["adb", *(["-s", address["serial"]] if address["serial"] else []), "shell", "-T"]
        return Board(address["board"], adb, (_ANDROID_FOLDER, _TEMPORARY), "Check that `adb devices` lists it.")
    user, port = address["user"], address["port"]
    ssh = [
        "ssh",
        *_SSH_OPTIONS,
        *(["-l", user] if user else []),
        *(["-p", port] if port else []),
        "--",
        address["host"] or address["address"],
    ]
    folders = _HOME, _TEMPORARY, '"/var/tmp/graph-validate-$(id -u)"'
    return Board(address["board"], ssh, folders, "Check that ssh reaches it without a prompt.")
