"""Keep the processes of the targets warm between cases, and end them when we end."""

import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from graph_validate.core.errors import InputError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams, RunKeys
from graph_validate.devices.scratch import MachineError
from graph_validate.devices.warm import recheck, warm
from graph_validate.targets.base import Backend
from graph_validate.targets.hosted import HostedBackend
from graph_validate.targets.table import IMPORTING_VARIABLE, PROGRAM, PYTHON, check_runnable, find_target

USERS_MODULE = "graph_validate.targets.user.backend"


class _PythonHost(HostedBackend):
    def outdated(self) -> bool:
        try:
            return bool(self.set_up("outdated"))
        except TargetError:
            return True


def _python_backend(run: RunKeys) -> HostedBackend:
    """Return the host process of a Python target or of an adapter."""
    source, target = (run.adapter or run.target).rpartition(":")[0], find_target(run.target)
    if source in os.environ.get(IMPORTING_VARIABLE, "").split("\n"):
        raise InputError(
            "It validates its own function while it is being imported, and would start itself without end. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    # Which module a name stands for depends on where we are.
    place, environment = None if os.path.isabs(source) else (os.getcwd(), *sys.path), target.environment(run)
    opening: tuple[Any, ...] = (
        (USERS_MODULE, target.module, run.device, source) if run.adapter else (target.module, source)
    )
    compilers = map(os.environ.get, ("CC", "CXX") if run.adapter else ())
    return warm(
        (*opening, place, *compilers, *environment.items()),
        lambda: _PythonHost(*opening, environment=environment),
        remember_failure=False,
    )


def _function_of(run: RunKeys) -> str | None:
    return run.adapter or (run.target if find_target(run.target) is PYTHON else None)


def backend_for(run: RunKeys) -> Backend:
    target = find_target(run.target)
    if _function_of(run):
        return _python_backend(run)
    module, *arguments = (USERS_MODULE, target.module, run.device, None) if run.kernel else (target.module, run.device)
    if not target.hosted:
        backend: Backend = import_module(module).open_backend(*arguments)
        return backend
    environment = target.environment(run)
    return warm(
        (module, *arguments, *environment.items()),
        lambda: HostedBackend(module, *arguments, environment=environment, advice=target.advice),
    )


def _may_lack_debug_information(run: RunKeys) -> bool:
    """Return whether the kernel may come from a binary, or from a library in the build options.

    What we build from C and C++ always has debug information.
    """
    built = all(re.search(r"(?i)\.(c|cc|cpp|cxx|cl|wgsl|comp|glsl|spv)$", path) for path in run.kernels)
    return not built or bool(re.search(r"(^|\s)-l|\.(a|o|so)\b", run.build_options or ""))


def check_code(params: ExampleParams) -> None:
    """Raise InputError for bad input in the user's code, before anything runs.

    That is a function that cannot be imported, a missing program, or a kernel whose result may or may not be a status.
    """
    run = params.run
    if "actual" in params.keys:
        return
    if find_target(run.target).knows_its_devices and run.device:
        with suppress(TargetError):  # the case reports it
            backend_for(run)
    elif find_target(run.target) is PROGRAM:
        check_runnable(run.target)
    elif function := _function_of(run):
        recheck()
        try:
            _python_backend(run).set_up("find", function)
        except MachineError:
            pass  # the case reports it
        except TargetError as error:
            raise InputError(
                f"{'adapter' if run.adapter else 'target'} {function} cannot be imported. {error}"
            ) from None
    elif run.kernel_args and _may_lack_debug_information(run):
        recheck()
        with suppress(TargetError, UnsupportedError):  # the case reports these
            backend_for(run).prepare(params, {})


def declared_layers(run: RunKeys) -> list[str] | None:
    """Return the `layers` attribute of a Python target or an adapter. None means that it may have any layer."""
    function = _function_of(run)
    listed: list[str] | None = _python_backend(run).set_up("layers", function) if function else None
    return listed
