"""The device of an adapter for C, C++ and assembly, in the runner on any machine."""

import ctypes
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.caller import caller_for
from graph_validate.devices.connection import FAILED, UNSUPPORTED
from graph_validate.devices.crashes import CrashError
from graph_validate.devices.launch import Poison
from graph_validate.devices.machines import Machine
from graph_validate.devices.signature import Parameter, Signature
from graph_validate.targets.base import null_hint
from graph_validate.targets.layer_struct import LayerStruct
from graph_validate.targets.user.device import SCRATCH_ALIGNMENT, Device
from graph_validate.targets.user.sources import c_sources
from graph_validate.targets.user.values import (
    Address,
    as_number,
    check_signature,
    kind_of,
    own_number,
    packed,
    packed_as,
    typed,
)

INT = Parameter("", "whole", 4)


class CDevice(Device):
    def __init__(self, params: ExampleParams, machine: Machine, names: Collection[str], only: bool) -> None:
        """`names` and `only` choose the functions that can be called, as in UsersProgram."""
        super().__init__(params)
        self._caller, self.description = caller_for(machine, c_sources(params), names, only), machine.description
        self.vector_bits = (bits,) if (bits := self._caller.vector_bits) else ()

    def begin(self, tensors: Tensors, poison: Poison) -> None:
        super().begin(tensors, poison)
        self._caller.begin(self._stray_fill, poison.guard_front)

    def _allocate(
        self, name: str, size: int, content: "Array | None", fill: int, sealed: bool, align: int
    ) -> tuple[Callable[[], Array], Any]:
        number = self._caller.allocate(name, size, content, fill, sealed, align)
        return partial(self._caller.read, number, size), lambda: Address(self._caller.address(number))

    def _passed(self, value: Any, name: str) -> np.generic:
        """Return what is passed for a value: a number as it is, and anything else by its address."""
        kind, word = kind_of(value), self._caller.abi.word
        if kind in ("whole", "real"):
            return own_number(value, word)
        if kind in ("image", "local"):
            raise TypeError(f"A C function cannot be given an OpenCL {kind}.")
        if isinstance(value, tuple | list):
            content, alignment = packed(value, partial(self._passed, name=f"{name}'s member"))
            value = self.buffer(content, name, align=alignment)
        elif isinstance(value, ctypes.Structure):
            value = self.buffer(value, "layer" if isinstance(value, LayerStruct) else name)
        return typed(0 if value is None else self._as_memory(value, name).handle, f"u{word}")

    def _argument(self, value: Any, parameter: Parameter) -> np.generic:
        if parameter.kind in ("whole", "real"):
            return as_number(value, parameter)
        if parameter.kind == "unknown" and type(value) is int and value >= 2**31:  # such as a pointer that was returned
            return np.uint64(value)
        if (target := parameter.target) and isinstance(value, tuple | list):
            if target.kind in ("whole", "real"):  # an array of numbers
                members = tuple((at * target.size, target) for at in range(len(value)))
                target = Parameter("", "struct", len(value) * target.size, "the array", members=members)
            if target.members:
                value = self.buffer(packed_as(target, value, self._argument), parameter.name, align=SCRATCH_ALIGNMENT)
        if parameter.kind == "pointer" and kind_of(value) == "whole":
            return typed(value, f"u{self._caller.abi.word}")
        return self._passed(value, parameter.name)

    def _signature(self, function: str) -> Signature:
        program = self._caller.program
        return program.signatures.get(program.function(function), Signature())

    def result_of(self, function: str) -> Parameter | None:
        return self._signature(function).returns

    def check(
        self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any
    ) -> Sequence[Parameter]:
        parameters, returns = self._signature(function)
        if returns and returns.kind == "struct":  # a struct may need a hidden argument, and may hold a status
            raise TargetError(
                f"{function} returns {returns.spelled}, a struct. Wrap it in a function that returns an int."
            )
        if parameters is None:
            parameters = (Parameter("", "unknown"),) * len(values)
        else:
            check_signature(function, parameters, values, labels, by_value=False)
        return [each._replace(name=each.name or f"argument {at}") for at, each in enumerate(parameters, 1)]

    def invoke(self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any) -> int | None:
        if settings:
            raise TypeError(f"A C function is called once, and takes no {next(iter(settings))}.")
        arguments = list(map(self._argument, values, self.check(function, values, labels)))
        try:
            outcome = self._caller.call(self._caller.program.function(function), arguments, self._params.run.timeout)
        except CrashError as error:
            raise self._explained(error, values) if error.near_null else error from None
        self.seconds, self.faults = (self.seconds or 0) + outcome.seconds, self.faults + outcome.faults
        if outcome.status == FAILED:
            raise KernelError("kernel-error", f"The kernel called gv_fail: {outcome.reason or 'no reason was given'}")
        if outcome.status == UNSUPPORTED:
            raise UnsupportedError(f"The kernel declined the case: {outcome.reason or 'no reason was given'}")
        returns = self._signature(function).returns or INT
        if returns.kind not in ("whole", "pointer"):
            return None
        number = int.from_bytes(
            outcome.returned.to_bytes(8, "little")[: returns.size], "little", signed=bool(returns.signed)
        )
        return Address(number) if returns.kind == "pointer" else number

    def _explained(self, error: KernelError, values: Sequence[Any]) -> KernelError:
        first, *output_tail = error.message.partition(" Its last output")
        hint = null_hint(self._params.layer) if any(value is None for value in values) else ""
        return KernelError(error.code, f"{first} That address is near null.{hint}{''.join(output_tail)}")
