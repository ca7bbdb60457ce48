"""`python reaper.py COMMAND` runs the command, and then ends every process that it left, in whatever session.

It does so when the command ends, or at SIGTERM. Linux makes it the parent of every orphan below it, and it signals only
its own children, whose ids cannot be reused before it has waited for them. It is a script with few imports, since each
of them delays the command.
"""

import ctypes
import os
import signal
import sys
import time

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 1, 4, 36
GRACE_SECONDS = 0.5  # between SIGTERM and SIGKILL, for a program that has a container or a board to clean up
CANNOT_RUN = 126  # as from a shell
_AWAITED = {signal.SIGCHLD, signal.SIGTERM}


def _is_users_server(pid: int) -> bool:
    """Whether the process is a server that ssh, adb or gpg starts on first use, and other sessions may need."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        program, *words = file.read().replace(b"\0", b" ").split() or [b""]
    servers = {b"ssh:": b"[mux]", b"adb": b"fork-server", b"gpg-agent": b"--daemon"}
    return servers.get(os.path.basename(program)) in words


def _signal_children(number: int, done: set[int]) -> set[int]:
    """Signal our children, except those already `done`. Return all the children that must end."""
    children = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
            if parent == os.getpid() and not _is_users_server(pid):
                os.kill(pid, 0 if pid in done else number)
                children.add(pid)
        except (OSError, IndexError):  # it has ended, or it runs as another user
            continue
    return children


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _end_orphans() -> None:
    """End all our children. This takes rounds, since each one that ends hands its own children to us."""
    deadline, asked = time.monotonic() + GRACE_SECONDS, set[int]()
    while _has_children():
        is_late = time.monotonic() > deadline
        asked = _signal_children(signal.SIGKILL, set()) if is_late else _signal_children(signal.SIGTERM, asked)
        if not asked:
            return
        signal.sigtimedwait([signal.SIGCHLD], 0.05)


def _status_of(command: int) -> int:
    while True:
        if signal.sigwait(_AWAITED) == signal.SIGTERM:
            os.kill(command, signal.SIGKILL)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return os.waitstatus_to_exitcode(ended[1])


def main() -> None:
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    for number in (*_AWAITED, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores the last two
        signal.signal(number, signal.SIG_DFL)
    if not (command := os.fork()):
        os.setpgid(0, 0)  # so that no signal to its group reaches us
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            os.execv(sys.argv[1], sys.argv[1:])
        except OSError as error:
            print(f"{sys.argv[1]} cannot be run: {error.strerror}", file=sys.stderr, flush=True)
            os._exit(CANNOT_RUN)
    os.closerange(0, 2)  # the pipes must close when the command ends
    status = _status_of(command)
    _end_orphans()
    if status < 0:  # we end as it did, but leave no core file
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
