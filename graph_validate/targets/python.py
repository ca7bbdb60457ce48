"""A Python function as the target: NAME(case, tensors) returns an array, or a tuple of them."""

import importlib.machinery
import importlib.util
import os
import sys
import time
import traceback
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError, KernelError, UnsupportedError, did_you_mean
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets.base import Backend
from graph_validate.targets.python_files import LoadedFiles
from graph_validate.targets.table import IMPORTING_VARIABLE

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
LONGEST_MESSAGE = 2000  # characters of an exception's message, which may quote a whole tensor


def _described(error: BaseException) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(("<", _OURS))
    ]
    place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:LONGEST_MESSAGE]}{place}"


def _load(source: str) -> ModuleType:
    if not source.lower().endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(source)
    sys.path.insert(0, os.path.dirname(source))  # as for a script: its neighbours can be imported
    name = os.path.basename(source)[:-3]
    name = f"_target_{name}" if name in sys.modules or name in sys.stdlib_module_names else name
    loader = importlib.machinery.SourceFileLoader(name, source)
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def target_case(params: ExampleParams) -> dict[str, Any]:
    """Return the keys for a user's function. Layouts and types are those of the tensors it gets, not of their files."""
    case, layer = params.case_keys(with_scales=True), params.layer
    if layer.formula:
        return case | {"accumulator": params.accumulator(ours=False), "layer": layer.formula, **layer.settings}
    case.pop("input-layout", None)
    case |= {f"{role}-type": spec.type for role, spec in layer.inputs.items() if role not in ("input", "bias")}
    if "weights" in layer.inputs and "o" in layer.inputs["weights"].axes:
        case["weights-layout"] = layer.inputs["weights"].axes
        case.setdefault("dynamic", False)
    return case if layer.quantised else case | {"accumulator": params.accumulator(ours=False)}


class UsersFunction:
    """A user's Python function, in a process of its own. `key` is the key that names it: target or adapter."""

    def __init__(self, key: str, source: str) -> None:
        self._key, self.outdated = key, LoadedFiles().outdated
        importing = os.environ.get(IMPORTING_VARIABLE, "")
        os.environ[IMPORTING_VARIABLE] = f"{importing}\n{source}"
        try:
            self._module = _load(source)
        except (Exception, SystemExit) as error:
            raise InputError(f"{key} {source} cannot be imported: {_described(error)}") from None
        os.environ[IMPORTING_VARIABLE] = importing
        self.path = self._module.__file__ or os.devnull

    def find(self, spec: str) -> None:
        source, _, name = spec.rpartition(":")
        try:
            self._function: Any = reduce(getattr, name.split("."), self._module)
        except AttributeError:
            raise InputError(f"{self._key} {source} has no {name}.{did_you_mean(name, dir(self._module))}") from None
        if not callable(self._function):
            takes = "case, tensors, device" if self._key == "adapter" else "case, tensors"
            raise InputError(f"{self._key} {spec} is {type(self._function).__name__}, not a function of ({takes}).")

    def layers(self, spec: str) -> list[str] | None:
        """Return the layers that the function declares for the built-in suites, or None if it declares none."""
        self.find(spec)
        declared = getattr(self._function, "layers", None)
        if declared is None:
            return None
        return [declared] if isinstance(declared, str) else list(map(str, declared))

    def __call__(self, *arguments: object) -> object:
        who = "adapter" if self._key == "adapter" else "kernel"
        try:
            return self._function(*arguments)
        except NotImplementedError as error:
            raise UnsupportedError(str(error) or f"The {self._key} raised NotImplementedError.") from None
        except SystemExit as error:
            raise KernelError("crash", f"The {who} exited with status {error.code or 0}.") from None
        except BaseException as error:
            raise KernelError("exception", f"The {who} raised {_described(error)}") from None


def _checked(output: object, name: str, spec: TensorSpec, who: str) -> Array:
    shape, dtype = spec.shape, spec.dtype
    returned = f"The {who} returned" if name == "output" else f"The {who} returned, as {name},"
    if shape == (1,) and isinstance(output, np.ndarray | np.generic) and not output.ndim:  # a scalar will do
        output = np.reshape(output, shape)
    if not isinstance(output, np.ndarray):
        raise KernelError("wrong-type", f"{returned} {type(output).__name__}, not a numpy array.")
    if output.shape != shape:
        raise KernelError("wrong-shape", f"{returned} shape {output.shape}; the output has shape {shape}.")
    if output.dtype != dtype:
        raise KernelError("wrong-type", f"{returned} dtype {output.dtype}; {spec.type} needs {dtype}.")
    return np.array(output, order="C")


def checked_outputs(returned: object, layer: Layer, who: str) -> Tensors:
    """Check what a user's function returned, an array or a tuple with one for each output, and name the outputs."""
    arrays, names = returned if isinstance(returned, tuple) else (returned,), list(layer.outputs)
    if len(arrays) != len(names):
        found = f"{len(arrays)} values" if isinstance(returned, tuple) else type(returned).__name__
        wanted = f"a tuple of {', '.join(names)}" if len(names) > 1 else "a numpy array"
        raise KernelError("wrong-type", f"The {who} returned {found}, not {wanted}.")
    return {name: _checked(array, name, layer.outputs[name], who) for name, array in zip(names, arrays, strict=True)}


class PythonBackend(Backend):
    def __init__(self, source: str) -> None:
        self._function = function = UsersFunction("target", source)
        self.find, self.layers, self.outdated = function.find, function.layers, function.outdated

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self.find(params.run.target)
        self._params, self._tensors = params, operands
        return Ran(params.run.target, f"Python {sys.version.split()[0]}", params.run.target.rpartition(":")[2])

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        if feed is not None:
            self._tensors = {**self._tensors, **feed}
        params = self._params
        # The function gets copies, so that it sees the same data each time even if it works in place.
        case, tensors = target_case(params), {role: self._tensors[role].copy() for role in params.layer.inputs}
        start = time.perf_counter()
        output = self._function(case, tensors)
        seconds = time.perf_counter() - start
        return Run(checked_outputs(output, params.layer, "kernel"), seconds)


open_backend = PythonBackend
