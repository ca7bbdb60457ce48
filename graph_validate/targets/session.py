"""Keep the processes of the targets warm between cases, and end them when we end."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Hashable
from importlib import import_module

from graph_validate.core.errors import InputError, TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.targets.base import Backend
from graph_validate.targets.hosted import HostedBackend

MOST_BACKENDS = 6
# A target that failed to open is not tried again for each case of a suite, but a user may fix it in a notebook.
FAILURE_MEMORY_SECONDS = 10
_POCL_ADVICE = (
    "If this is the PoCL that came with the package, it may not know this processor: "
    "install a system driver (Debian: apt-get install pocl-opencl-icd) and pick it with --device."
)

_open: dict[Hashable, Backend] = {}
_failed: dict[Hashable, tuple[float, str]] = {}


def _version(path: str | None) -> object:
    """Changes when the user edits the file."""
    try:
        status = os.stat(path or "")
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _recipe(params: ExampleParams) -> tuple[Hashable, Callable[[], Backend]]:
    """What tells one backend from another, and how to open it."""
    target, device = params.target, params.device
    if target in ("neon", "acl"):
        user = (params.kernel, _version(params.kernel), params.kernel_name, params.type, params.weights_type)
        identity = device, params.build_options, user if params.kernel else None
        return identity, lambda: import_module(f"graph_validate.targets.{target}.backend").open_backend(params)
    if target == "cl":
        environment = {"POCL_MAX_PTHREAD_COUNT": str(params.threads)} if params.threads else {}
        return (device, params.threads), lambda: HostedBackend(
            "graph_validate.targets.cl.backend", device, environment=environment, advice=_POCL_ADVICE
        )
    if ":" in target:
        source = target.rpartition(":")[0]
        return (source, _version(source)), lambda: HostedBackend("graph_validate.targets.python", source)
    return device, lambda: HostedBackend(f"graph_validate.targets.{target}", device)


def backend_for(params: ExampleParams) -> Backend:
    identity, open_backend = _recipe(params)
    key = os.getpid(), threading.get_ident(), params.target.partition(":")[0], identity
    backend = _open.pop(key, None)
    if backend is None or not backend.alive:
        if backend:
            backend.close()
        if key in _failed and time.monotonic() < _failed[key][0]:
            raise TargetError(_failed[key][1])
        try:
            backend = open_backend()
        except (TargetError, OSError) as error:
            _failed[key] = time.monotonic() + FAILURE_MEMORY_SECONDS, str(error)
            raise TargetError(str(error)) from None
        ours = [other for other in list(_open) if isinstance(other, tuple) and other[:2] == key[:2]]
        if len(ours) >= MOST_BACKENDS:
            _open.pop(ours[0]).close()
    _open[key] = backend  # last in the dict is the most recently used
    return backend


def check_importable(params: ExampleParams) -> None:
    """A Python target that cannot be imported is bad input, to be found before anything runs."""
    if ":" in params.target and params.actual is None:
        try:
            backend = backend_for(params)
            assert isinstance(backend, HostedBackend)
            backend.set_up("find", params.target)
        except TargetError as error:
            raise InputError(f"target {params.target} cannot be imported. {error}") from None


@atexit.register
def close_all() -> None:
    _failed.clear()
    for key in list(_open):
        backend = _open.pop(key)
        if isinstance(key, tuple) and key[0] == os.getpid():  # a forked copy of us does not own them
            backend.close()
