"""Run a user's kernel: flat, with one call, or through their adapter."""

import os
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from graph_validate.core.dtypes import FLOATS
from graph_validate.core.errors import InputError, KernelError, SignatureError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Poison, Run
from graph_validate.devices.warm import recheck
from graph_validate.targets.base import Backend, refuse_if
from graph_validate.targets.python import UsersFunction, checked_outputs, target_case
from graph_validate.targets.table import kernel_form
from graph_validate.targets.user.device import Device
from graph_validate.targets.user.flat import Items
from graph_validate.targets.user.numbers import launch_sizes
from graph_validate.targets.user.values import Memory


class UsersBackend(Backend):
    poisons = True
    _device: Device

    def __init__(self, module: str, device: str | None) -> None:
        """`module` is the backend module of the target whose device runs the kernel."""
        self._module, self._device_name = module, device
        self._target: Any = None

    def _open(self, params: ExampleParams, operands: Tensors, names: frozenset[str], only: bool) -> str:
        self._params, self._tensors = params, operands
        if self._target is None:
            self._target = import_module(self._module).open_backend(self._device_name)
        self._device = self._target.users_device(params, names, only)
        self.first_run_seconds, self._is_first = self._device.first_run_seconds, True
        first_file = os.path.basename(params.run.kernels[0]) if params.run.kernels else ""
        return f"{first_file}+..." if len(params.run.kernels) > 1 else first_file

    def _ran(self, kernel: str) -> Ran:
        return Ran(self._params.run.target, self._device.description, kernel, vector_bits=self._device.vector_bits)

    def _compute(self, tensors: Tensors, poison: Poison) -> Tensors:
        raise NotImplementedError

    @property
    def alive(self) -> bool:
        return self._target is None or bool(self._target.alive)

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        self._tensors, is_first, self._is_first = {**self._tensors, **(feed or {})}, self._is_first, False
        run = self._once(poison)
        if self._device.compiled_late or (
            is_first and self.first_run_seconds and run.seconds > self._params.run.timeout
        ):
            again = self._once(poison)  # a driver's compiler is no part of the kernel's time
            return run._replace(seconds=again.seconds, faults=(*run.faults, *again.faults))
        return run

    def _once(self, poison: Poison) -> Run:
        device = self._device
        try:
            outputs = self._compute(self._tensors, poison)
            device.finish()
        except (UnsupportedError, TargetError):
            if device.faults:  # declining, or giving up, does not undo the faults
                raise KernelError(*device.faults[0]) from None
            raise
        return Run(outputs, device.seconds or 0, tuple(device.faults), device.gaps.turns, device.gaps.finding)


class FlatBackend(UsersBackend):
    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._settings: dict[str, Any] = {}
        try:  # an expression that was checked earlier may still fail on this pass's scales
            self._items = Items(params)
            if kernel_form(params.run).is_launched:
                self._settings["global_size"], self._settings["local_size"] = launch_sizes(params)
            if self._items.constants:
                self._settings["constants"] = self._items.constants
        except InputError as error:
            raise TargetError(str(error)) from None
        files = self._open(params, operands, frozenset({params.run.kernel_name or Device.usual_function}), only=True)
        self._function = params.run.kernel_name or self._device.usual_function
        self._is_checked, result = False, self._device.result_of(self._function)
        self._status = self._items.status.completed(self._function, result, self._items.is_usual)
        return self._ran(f"{files}:{self._function}")

    def _check(self, values: Sequence[Any], labels: Sequence[str]) -> None:
        try:
            parameters = self._device.check(self._function, values, labels, **self._settings)
        except SignatureError as error:
            refuse_if(self._items.is_usual, f"The kernel lacks this layer's usual signature. {error}")
            raise
        for role in (role for role in self._tensors if role not in self._items.roles):
            advice = "Add it, or give --no-bias." if "no-bias" in self._params.keys and role == "bias" else "Add it."
            raise UnsupportedError(f"The layer has a {role} tensor, which kernel-args does not pass. {advice}")
        # A kernel that gets the gv_layer may cast its pointers by the type, so its pointer types are not checked.
        for parameter, value in zip(parameters, values, strict=True) if "layer" not in labels else ():
            target, spec = parameter.target, self._params.layer.specs.get(getattr(value, "name", ""))
            if (
                target
                and spec
                and target.kind == "real"
                and (spec.type not in FLOATS or spec.dtype.itemsize != target.size)
            ):
                raise UnsupportedError(
                    f"The kernel takes {parameter.spelled} {parameter.name}; the {value.name} is {spec.type}."
                )

    def _compute(self, tensors: Tensors, poison: Poison) -> Tensors:
        device, items = self._device, self._items
        device.begin(tensors, poison)
        values, labels = items.values(device), [item.text for item in items.items]
        if not self._is_checked:
            self._check(values, labels)
            self._is_checked = True
        self._status.check(device.invoke(self._function, values, labels, **self._settings))
        return items.read_outputs(device)


class AdapterBackend(UsersBackend):
    def __init__(self, module: str, device: str | None, source: str) -> None:
        super().__init__(module, device)
        self._function = UsersFunction("adapter", source)
        self.find, self.layers = self._function.find, self._function.layers

    def outdated(self) -> bool:
        recheck()  # `outdated` is called once for each case
        return self._function.outdated()

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self.find(adapter := str(params.run.adapter))
        words = frozenset(re.findall(r"[A-Za-z_]\w*", Path(self._function.path).read_text(errors="replace")))
        files = self._open(params, operands, words, only=False)
        return self._ran(" on ".join(filter(None, (os.path.basename(adapter), files))))

    def _compute(self, tensors: Tensors, poison: Poison) -> Tensors:
        device, copies = self._device, {role: tensors[role].copy() for role in self._params.layer.inputs}
        device.begin(copies, poison)
        try:
            output = self._function(target_case(self._params), copies, device)
        except (KernelError, UnsupportedError) as error:
            raise device.stopped or error from None
        if device.stopped:
            raise device.stopped
        return checked_outputs(_read(output), self._params.layer, "adapter")


def _read(returned: object) -> object:
    if isinstance(returned, tuple):
        return tuple(map(_read, returned))
    return returned.read() if isinstance(returned, Memory) else returned


def open_backend(module: str, device: str | None, adapter_source: str | None) -> UsersBackend:
    return AdapterBackend(module, device, adapter_source) if adapter_source else FlatBackend(module, device)
