"""Start the OpenCL host before our own imports: it takes longer than they do, and the two can overlap."""

import atexit
from collections.abc import Mapping, Sequence
from contextlib import suppress

from graph_validate.devices.child import Child, python_command

_HOST = "graph_validate.targets.host"
WARM_UP = "--load-opencl"
_waiting: list[Child] = []


def anticipate(arguments: Sequence[str]) -> None:
    """A guess from the raw arguments. If it is wrong, a process is started in vain, and nothing else changes."""
    if any(word.lower() in ("cl", "--target=cl") for word in arguments) and "://" not in " ".join(arguments):
        with suppress(OSError):
            _waiting.append(Child(python_command(_HOST, WARM_UP)))
            atexit.register(_waiting[0].close)


def start_host(opening: Sequence[object], environment: Mapping[str, str] | None) -> Child:
    """`opening` is the backend's module and its arguments."""
    if _waiting and "graph_validate.targets.cl.backend" in opening and not environment:
        return _waiting.pop()
    return Child(python_command(_HOST), environment)
