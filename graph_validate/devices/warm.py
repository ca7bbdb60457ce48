"""Keep processes warm between cases, and end them when we end."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Protocol, TypeVar, cast

from graph_validate.core.errors import TargetError

MOST_OPEN = 16  # for each thread: enough for a suite that mixes every family of layers
# What failed to open is not tried again for each case of a suite, but a user may fix it in a notebook.
FAILURE_MEMORY_SECONDS = 10


class Resource(Protocol):
    @property
    def alive(self) -> bool: ...
    def outdated(self) -> bool: ...  # a file that it was made from has changed since
    def close(self) -> None: ...


R = TypeVar("R", bound=Resource)
_Key = tuple[int, int, Hashable]  # process, thread, identity
_open: dict[_Key, Resource] = {}
_failed: dict[_Key, tuple[float, str]] = {}
_checked = threading.local()


def fingerprint(path: str) -> Hashable:
    """Return a value that changes when the file is edited. It includes ctime, since tools can set mtime back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def any_edited(fingerprints: Mapping[str, Hashable]) -> bool:
    return any(fingerprint(path) != known for path, known in fingerprints.items())


def recheck() -> None:
    """Make `warm` look for edits again. Call this before each case: looking before each run would cost too much."""
    _checked.keys = set()


def warm(identity: Hashable, start: Callable[[], R], remember_failure: bool = True) -> R:
    """Return the resource of this identity if it is still alive and up to date, or else start a new one."""
    key, checked = (os.getpid(), threading.get_ident(), identity), vars(_checked).setdefault("keys", set())
    resource = _open.pop(key, None)
    if resource is None or not resource.alive or (key not in checked and resource.outdated()):
        if resource:
            resource.close()
        if key in _failed and time.monotonic() < _failed[key][0]:
            raise TargetError(_failed[key][1])
        try:
            resource = start()
        except (TargetError, OSError) as error:
            if remember_failure:
                _failed[key] = time.monotonic() + FAILURE_MEMORY_SECONDS, str(error)
            raise error if isinstance(error, TargetError) else TargetError(str(error)) from None
        ours = [other for other in list(_open) if other[:2] == key[:2]]
        if len(ours) >= MOST_OPEN:
            _open.pop(ours[0]).close()
    checked.add(key)
    _open[key] = resource  # last in the dict is the most recently used
    return cast(R, resource)


@atexit.register
def close_all() -> None:
    _failed.clear()
    for key in list(_open):
        resource = _open.pop(key)
        if key[0] == os.getpid():  # a forked copy of us does not own them
            resource.close()
