"""A graph of ggml's, as it is built. Shapes are in numpy's order, which is the reverse of ggml's."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.tensors import TensorSpec
from graph_validate.targets.base import refuse_if

if TYPE_CHECKING:
    from graph_validate.targets.ggml.library import Library

RANK = 4
TYPES = {"f32": 0, "f16": 1, "bf16": 30, "int32": 26} | {name: form.number for name, form in BLOCK_FORMATS.items()}
TENSORS_OF_A_STEP = 48  # at most
Tensor = ctypes.c_void_p


class _Settings(ctypes.Structure):
    _fields_ = ("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool)


def four_axes(shape: Sequence[int]) -> Shape:
    refuse_if(np.prod(shape[:-RANK]) > 1, f"ggml's tensors have {RANK} axes, and not the shape {tuple(shape)}.")
    return tuple(map(int, (*[1] * RANK, *shape)[-RANK:]))


def type_number(name: str) -> int:
    refuse_if(name not in TYPES, f"ggml has no {name}.")
    return TYPES[name]


class Graph:
    def __init__(self, library: "Library", steps: int) -> None:
        self._library, room = library, steps * TENSORS_OF_A_STEP
        self.size = library.call("tensor_overhead", returns=ctypes.c_size_t) * room
        self.size += library.call("graph_overhead_custom", room, False, returns=ctypes.c_size_t)
        self.context = library.call("init", _Settings(self.size, None, True))
        self._names = {self.context.value: "context"}
        self.lines: list[str] = []  # the calls that build the graph, as Python for a stand-alone script
        self.handle = self("new_graph_custom", room, False)
        self.constants: list[tuple[Tensor, Array]] = []

    def name(self, argument: Any) -> str:
        """Return an argument as the lines write it."""
        return self._names[argument.value] if isinstance(argument, Tensor) else repr(argument)

    def call(self, function: str, *arguments: Any) -> Tensor:
        self.lines.append(f"ggml({', '.join(map(self.name, (function, *arguments)))})")
        result: Tensor = self._library.call(function, *arguments)
        return result

    def __call__(self, operator: str, *arguments: Any) -> Tensor:
        tensor = self.call(operator, self.context, *arguments)
        name = self._names.setdefault(tensor.value, f"t{len(self._names)}")
        self.lines[-1] = f"{name} = {self.lines[-1]}"
        return tensor

    def new(self, spec: TensorSpec) -> Tensor:
        """Return a new tensor: flat, or a matrix if its type is a block format."""
        shape = (spec.length("o"), spec.length("i")) if spec.type in BLOCK_FORMATS else (spec.size,)
        return self("new_tensor_4d", type_number(spec.type), *four_axes(shape)[::-1])

    def constant(self, values: Array, data_type: str) -> Tensor:
        spec = TensorSpec(values.shape, "", data_type)
        self.constants.append((tensor := self.new(spec), values.astype(spec.dtype)))
        return self.shaped(tensor, values.shape)

    def shaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return self("reshape_4d", tensor, *four_axes(shape)[::-1])

    def repeated(self, tensor: Tensor, shape: Shape, whole: Shape) -> Tensor:
        tensor = self.shaped(tensor, shape)
        return tensor if four_axes(shape) == four_axes(whole) else self("repeat_4d", tensor, *four_axes(whole)[::-1])

    def transposed(self, tensor: Tensor, perm: Sequence[int], copied: bool = True) -> Tensor:
        """Permute the tensor's last axes. `perm` has the same meaning as in numpy."""
        whole = [*range(RANK - len(perm)), *(axis % len(perm) + RANK - len(perm) for axis in perm)]
        view = self("permute", tensor, *(RANK - 1 - whole.index(axis) for axis in reversed(range(RANK))))
        return self("cont", view) if copied else view

    def summing_in_f32(self, operator: str, *arguments: Any) -> Tensor:
        """Add an operator that sums in f32. A back end for a GPU sums in f16 unless it is told otherwise."""
        precision_f32 = 10
        self.call(f"{operator}_set_prec", tensor := self(operator, *arguments), precision_f32)
        return tensor
