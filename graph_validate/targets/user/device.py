"""What an adapter works with: guarded memory, and calls of the user's kernels. docs/kernels.md has each method."""

import ctypes
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding, VectorBits
from graph_validate.core.tensors import Tensors, TensorSpec
from graph_validate.devices.launch import STRAY_FILLS, Poison, as_bytes, out_of_bounds
from graph_validate.devices.signature import Parameter
from graph_validate.targets.layer_struct import LayerStruct
from graph_validate.targets.user import described
from graph_validate.targets.user.orders import Order
from graph_validate.targets.user.values import Address, Memory
from graph_validate.targets.user.views import START, Gaps, View

SCRATCH_ALIGNMENT, LARGEST_ALIGNMENT = 16, 4096  # malloc's alignment, and a page
# The axes whose strides a kernel takes, perhaps each with the count of elements that its gaps are multiples of.
Strided: TypeAlias = int | Sequence[int] | Mapping[int, int]


def _from_ctypes(value: Any) -> Any:
    if isinstance(value, ctypes.c_void_p):
        return Address(value.value or 0)
    return np.asarray(value)[()] if isinstance(value, ctypes._SimpleCData | ctypes.Array) else value


class Device:
    description: str
    usual_function = "layer"  # the function to call if there is no kernel-name
    first_run_seconds = 0.0  # beyond the timeout
    vector_bits: tuple[VectorBits, ...] = ()  # for the Ran of the report
    q31 = staticmethod(described.q31)

    def __init__(self, params: ExampleParams) -> None:
        self._params = params

    @cached_property
    def layer(self) -> LayerStruct:
        if self._params.layer.formula:
            raise TargetError("A formula has no gv_layer. Its sizes and keywords are in the adapter's `case`.")
        return LayerStruct.from_buffer_copy(described.described(self._params)[1])

    def __getattr__(self, name: str) -> Array:
        if name not in described.ARRAYS:
            raise AttributeError(f"This device has no {name}.")
        return described.array_of(self._params.layer, name)

    def begin(self, tensors: Tensors, poison: Poison) -> None:
        """Start a run. The memory of the last run is gone."""
        self.tensors, self._poison, self._stray_fill = tensors, poison, STRAY_FILLS[poison.guard_front]
        self._roles = {id(tensor): role for role, tensor in tensors.items()}
        self.gaps = Gaps(poison.gaps)
        # The writable buffers that have gaps or extra bytes, which hold a fill and must not be written.
        self._watched: list[tuple[str, View, int, Callable[[], Array]]] = []
        self._kept: list[Array] = []  # kept alive, so that no id in `_roles` is used again
        self.seconds: float | None = None  # the calls' total time, or None before the first call
        self.compiled_late = False  # if so, `seconds` may include a compiler's time
        self.faults: list[Finding] = []
        self.stopped: Exception | None = None  # the error that ended the run, even if the adapter caught it

    def finish(self) -> None:
        """End a run after its last call, and record a fault for each buffer whose gaps or extra bytes were written."""
        for name, view, fill, fetch in self._watched:
            view.within(unused := fetch().copy())[...] = fill
            if not (changed := unused != fill).any():
                continue
            if (first := int(changed.argmax())) >= view.end:
                self.faults.append(out_of_bounds("wrote", name, "after", first - view.end))
            else:
                held = f"{name} starts at byte {view.start} and has strides of {view.strides} bytes"
                message = f"The kernel wrote into a gap, at byte {first} of the buffer, in which {held}."
                self.faults.append(Finding("out-of-bounds-write", message))
        if self.seconds is None:
            raise TargetError("The adapter called no kernel. For a function that computes, use --target FILE.py:NAME.")

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        if self.stopped:
            raise self.stopped
        try:
            yield
        except (KernelError, TargetError, UnsupportedError) as error:
            self.stopped = error
            raise

    def _allocate(
        self, name: str, size: int, content: "Array | None", fill: int, sealed: bool, align: int
    ) -> tuple[Callable[[], Array], Any]:
        """Allocate a buffer. Return a function that reads its bytes, and one that returns its handle."""
        raise NotImplementedError

    def _allocated(self, *request: Any) -> tuple[Callable[[], Array], Any]:
        """Call `_allocate`, so that a connection lost while an adapter reads a buffer is not blamed on the adapter."""
        with self._stopping():
            fetch, locate = self._allocate(*request)
        return self._stopping()(fetch), self._stopping()(locate)

    def _view(self, name: str, shape: Shape, itemsize: int, strided: Strided = (), start: int = 0) -> View:
        axes = strided if isinstance(strided, Mapping) else dict.fromkeys(np.atleast_1d(strided).tolist(), 1)
        for axis, multiple in axes.items():
            if not -len(shape) <= axis < len(shape) or multiple < 1:
                raise ValueError(f"{name} has shape {shape}, and no axis {axis} for gaps of {multiple}.")
        multiples = {axis % len(shape): multiple for axis, multiple in axes.items()} | ({START: start} if start else {})
        spec = self._params.layer.inputs.get(name)
        block = spec.block_bytes if spec and itemsize == 1 else 1  # no gap cuts through a block
        return self.gaps.view(name, shape, itemsize, {axis: math.lcm(each, block) for axis, each in multiples.items()})

    def _memory(self, name: str, shape: Any, dtype: Any, fill: int, align: int, *gaps: Any) -> Memory:
        shape = tuple(map(int, shape if isinstance(shape, tuple | list) else [shape]))
        if min(shape, default=0) < 0 or not 1 <= align <= LARGEST_ALIGNMENT:
            raise ValueError(f"{name} cannot have the size {shape} and the alignment {align}.")
        view = self._view(name, shape, np.dtype(dtype).itemsize, *gaps)
        fetch, locate = self._allocated(name, view.end, None, fill, False, align)
        if view.has_gaps:
            self._watched.append((name, view, fill, fetch))
        return Memory(name, view, dtype, fetch, locate)

    def buffer(
        self,
        content: Any,
        name: str = "",
        writable: bool = False,
        extra: int = 0,
        align: int = 1,
        strided: Strided = (),
        start: int = 0,
    ) -> Memory:
        array = np.frombuffer(bytes(content), np.uint8) if isinstance(content, bytes | ctypes.Structure) else content
        name, array = name or self._roles.get(id(content), "adapter's"), np.asarray(array)
        view = self._view(name, array.shape, array.itemsize, strided, start)
        fill, data = self._stray_fill, as_bytes(array)
        if is_larger := bool(extra or view.has_gaps):
            values, data = data, np.full(view.end + extra, fill, np.uint8)
            view.within(data)[...] = values.reshape(*array.shape, array.itemsize)
        align = max(align, ctypes.alignment(content) if isinstance(content, ctypes.Structure) else array.itemsize)
        fetch, locate = self._allocated(name, data.size, data, fill, not writable, min(align, LARGEST_ALIGNMENT))
        if writable and is_larger:
            self._watched.append((name, view, fill, fetch))
        return Memory(name, view, array.dtype, fetch, locate)

    def scratch(
        self, shape: int | Shape, dtype: Any = np.uint8, name: str = "scratch", align: int = SCRATCH_ALIGNMENT
    ) -> Memory:
        return self._memory(name, shape, dtype, self._stray_fill, align)

    def _output_spec(self, name: str) -> TensorSpec:
        """Return the spec of the output with this name. If the layer has only one output, any name will do."""
        outputs = self._params.layer.outputs
        if len(outputs) > 1 and name not in outputs:
            raise ValueError(f"The outputs are {', '.join(outputs)}. Give one of them as the name.")
        return outputs.get(name, self._params.layer.output)

    def output(
        self,
        shape: int | Shape | None = None,
        dtype: Any = None,
        name: str = "output",
        align: int = 1,
        strided: Strided = (),
        start: int = 0,
    ) -> Memory:
        spec = self._output_spec(name)
        dtype = spec.dtype if dtype is None else dtype
        return self._memory(
            name, spec.shape if shape is None else shape, dtype, self._poison.fill, align, strided, start
        )

    def arranged(self, role: str, order: str) -> Array:
        array = Order(self._params.layer.inputs[role], order).arranged(self.tensors[role])
        self._roles[id(array)] = role
        self._kept.append(array)
        return array

    def restored(self, output: "Memory | Array", order: str, name: str = "output") -> Array:
        name, stored = (output.name, output.read()) if isinstance(output, Memory) else (name, output)
        return Order(self._output_spec(name), order).restored(stored)

    def _label(self, value: Any) -> str:
        named = value.name if isinstance(value, Memory) else self._roles.get(id(value))
        return named or (str(value) if isinstance(value, int | float | np.generic | None) else type(value).__name__)

    def _as_memory(self, value: Any, name: str) -> Memory:
        """Return the value as device memory. A new buffer is named for its tensor, or else for the parameter."""
        return value if isinstance(value, Memory) else self.buffer(value, self._roles.get(id(value), name))

    def check(
        self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any
    ) -> Sequence[Parameter]:
        """Return the function's parameters. Raises TargetError if the values, which `labels` name, do not fit them."""
        raise NotImplementedError

    def result_of(self, function: str) -> Parameter | None:
        """Return the function's result type, or None if its file does not say."""
        return Parameter("", "void")

    def invoke(self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any) -> int | None:
        raise NotImplementedError

    def call(self, function: str, *arguments: Any, **settings: Any) -> int | None:
        values = [_from_ctypes(each) for each in arguments]
        with self._stopping():
            return self.invoke(function, values, list(map(self._label, values)), **settings)
