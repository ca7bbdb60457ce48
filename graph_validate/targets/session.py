"""Keep the processes of the targets warm between cases, and end them when we end."""

import os
import sys
from importlib import import_module

from graph_validate.core.errors import InputError, TargetError
from graph_validate.core.params import ExampleParams, RunKeys
from graph_validate.devices.warm import recheck, warm
from graph_validate.targets.base import Backend
from graph_validate.targets.hosted import HostedBackend
from graph_validate.targets.table import IMPORTING_VARIABLE, PYTHON, find_target


class _PythonHost(HostedBackend):
    def outdated(self) -> bool:
        try:
            return bool(self.set_up("outdated"))
        except TargetError:
            return True


def _python_backend(run: RunKeys) -> HostedBackend:
    source = run.target.rpartition(":")[0]
    if source in os.environ.get(IMPORTING_VARIABLE, "").split("\n"):
        raise InputError(
            "It validates its own function while it is being imported, and would start itself without end. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    # Which module a name stands for depends on where we are.
    place = None if os.path.isabs(source) else (os.getcwd(), *sys.path)
    return warm((source, place), lambda: _PythonHost(PYTHON.module, source), remember_failure=False)


def backend_for(run: RunKeys) -> Backend:
    target = find_target(run.target)
    if target is PYTHON:
        return _python_backend(run)
    if not target.hosted:
        backend: Backend = import_module(target.module).open_backend(run.device)
        return backend
    environment = target.environment(run)
    return warm(
        (run.target, run.device, *environment.items()),
        lambda: HostedBackend(target.module, run.device, environment=environment, advice=target.advice),
    )


def check_importable(params: ExampleParams) -> None:
    """A Python target that cannot be imported is bad input, to be found before anything runs."""
    if find_target(params.run.target) is PYTHON and "actual" not in params.keys:
        recheck()
        try:
            _python_backend(params.run).set_up("find", params.run.target)
        except TargetError as error:
            raise InputError(f"target {params.run.target} cannot be imported. {error}") from None


def is_undeclared(params: ExampleParams) -> bool:
    """Whether the target is a Python function that does not say that it knows this layer."""
    run = params.run
    if find_target(run.target) is not PYTHON:
        return False
    return params.layer.operator not in _python_backend(run).set_up("layers", run.target)


def lists_layers(params: ExampleParams) -> bool:
    return bool(_python_backend(params.run).set_up("lists_layers", params.run.target))
