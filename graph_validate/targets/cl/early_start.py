"""Start a target's host process. OpenCL's host takes longer than our own imports, so it starts before them."""

import atexit
from collections.abc import Mapping, Sequence
from contextlib import suppress

from graph_validate.core.errors import TargetError
from graph_validate.devices.child import Child, python_command, reaped
from graph_validate.devices.opencl import oclgrind

_HOST, _OPENCL = "graph_validate.targets.host", "graph_validate.targets.cl.backend"
WARM_UP = "--load-opencl"
_waiting: list[Child] = []


def anticipate(arguments: Sequence[str]) -> None:
    """Start OpenCL's host if the raw arguments suggest that it is needed. A wrong guess only wastes a process."""
    oclgrind.empty_the_users_log()
    line = " ".join(arguments).lower()
    is_plain = not any(word in line for word in ("://", "--adapter", oclgrind.NAME))
    if is_plain and {"cl", "--target=cl"} & set(line.split()):
        with suppress(OSError, TargetError):
            _waiting.append(Child(python_command(_HOST, WARM_UP)))
            atexit.register(_waiting[0].close)


def start_host(opening: Sequence[object], environment: Mapping[str, str] | None) -> Child:
    """Return a host process. `opening` is the backend's module and its arguments.

    In `opening`, OpenCL's module is followed by the device, and perhaps by an adapter.
    """
    device, *adapter = opening[opening.index(_OPENCL) + 1 :] if _OPENCL in opening else (None,)
    launcher = oclgrind.launcher(str(device))
    command = [*launcher, *python_command(_HOST)]
    if _OPENCL not in opening or any(adapter):  # an OpenCL kernel cannot start a process, but any other code can
        return Child(reaped(command), environment, graceful=True)
    return _waiting.pop() if _waiting and not environment and not launcher else Child(command, environment)
