"""The device of an adapter for OpenCL kernels."""

import ctypes
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import TargetError, did_you_mean
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Buffer, Poison
from graph_validate.devices.opencl.buffers import Block, allocate
from graph_validate.devices.opencl.drivers import cl, describe
from graph_validate.devices.opencl.images import make_image, read_image
from graph_validate.devices.opencl.programs import built_kernels, parameters_of
from graph_validate.devices.signature import Parameter
from graph_validate.targets.user.device import Device
from graph_validate.targets.user.sources import cl_sources
from graph_validate.targets.user.values import Image, Local, as_number, check_signature, kind_of, own_number, packed

SIZE_BYTES = 8  # a kernel cannot take a size_t, so it is a ulong


class ClDevice(Device):
    local = Local

    def __init__(
        self, params: ExampleParams, queue: cl.CommandQueue, translating: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`translating` turns the driver's errors into ours."""
        super().__init__(params)
        self._queue, self._translating, self.description = queue, translating, describe(queue.device)
        self._kernels = built_kernels(queue.context, cl_sources(params)) if params.run.kernel else {}

    def begin(self, tensors: Tensors, poison: Poison) -> None:
        super().begin(tensors, poison)
        self._blocks: list[Block] = []
        self._queue_taken: float | None = None

    @property
    def queue(self) -> cl.CommandQueue:
        self._queue_taken = self._queue_taken or time.perf_counter()
        return self._queue

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        with super()._stopping(), self._translating():
            yield

    def _check_guards(self) -> None:
        self.faults = list(
            dict.fromkeys((*self.faults, *(fault for block in self._blocks for fault in block.faults())))
        )

    def finish(self) -> None:
        if self._queue_taken:  # a library has launched kernels of its own
            with self._stopping():
                self._queue.finish()
                self.seconds = time.perf_counter() - self._queue_taken
                self._check_guards()
        super().finish()

    def _allocate(
        self, name: str, size: int, content: "Array | None", fill: int, sealed: bool, align: int
    ) -> tuple[Callable[[], Array], Any]:
        if not size:  # OpenCL has no empty buffer
            return partial(np.zeros, 0, np.uint8), None
        self._blocks += allocate(self._queue, [Buffer(name, "scratch", size, content)])
        block = self._blocks[-1]
        if content is None:
            block.poison(name, fill)
        elif not sealed:
            block.unseal(name)
        return partial(self._read, partial(block.read, name, fresh=True)), block.views[name]

    def _read(self, fetch: Callable[[], Array]) -> Array:
        with self._stopping():
            return fetch()

    def image(self, content: Array, name: str = "image") -> Image:
        content = np.ascontiguousarray(content)
        with self._stopping():
            image = make_image(self._queue.context, content)
        return Image(
            name,
            content.shape,
            content.dtype,
            partial(self._read, partial(read_image, self._queue, image, content)),
            image,
        )

    def output_image(self, shape: Shape, dtype: Any = None, name: str = "output") -> Image:
        dtype = np.dtype(self._params.layer.output.dtype if dtype is None else dtype)
        poison = np.full(math.prod(shape) * dtype.itemsize, self._poison.fill, np.uint8)
        return self.image(poison.view(dtype).reshape(shape), name)

    def _argument(self, value: Any, parameter: Parameter) -> Any:
        kind = kind_of(value)
        if parameter.lanes > 1:  # one of three lanes takes the room of four
            lanes = b"".join(as_number(each, parameter).tobytes() for each in value)
            return lanes.ljust((parameter.lanes + (parameter.lanes == 3)) * parameter.size, b"\0")
        if parameter.kind in ("whole", "real"):
            return as_number(value, parameter)
        if kind == "local":
            return cl.LocalMemory(max(value.size, 1))
        if kind == "struct":
            name = "layer" if value is self.layer else parameter.name
            value = bytes(value) if isinstance(value, ctypes.Structure) else packed(value, self._member)[0]
            return self.buffer(value, name).handle if parameter.kind == "pointer" else value
        if kind in ("buffer", "image"):
            return self._as_memory(value, parameter.name).handle
        return None if value is None or parameter.kind == "pointer" else self._member(value)

    def _member(self, value: Any) -> np.generic:
        if kind_of(value) not in ("whole", "real"):
            raise TargetError("A struct for an OpenCL kernel can hold only numbers.")
        return own_number(value, SIZE_BYTES)

    def _kernel(self, name: str) -> cl.Kernel:
        if name not in self._kernels:
            raise TargetError(
                f"{', '.join(self._params.run.kernels) or 'The case'} has no kernel {name}; it has "
                f"{', '.join(self._kernels) or 'none'}.{' Set --kernel-name.' * (not self._params.run.adapter)}"
                + did_you_mean(name, self._kernels)
            )
        return self._kernels[name]

    def check(self, function: str, values: Sequence[Any], labels: Sequence[str]) -> Sequence[Parameter]:
        parameters = parameters_of(self._kernel(function))
        check_signature(function, parameters, values, labels, by_value=True)
        return parameters

    def invoke(self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any) -> None:
        total, local = (settings.pop(name, None) for name in ("global_size", "local_size"))
        if total is None or settings:
            raise TypeError("An OpenCL kernel takes a global_size, and may take a local_size.")
        total, local = (sizes and tuple(map(int, np.atleast_1d(sizes))) for sizes in (total, local))
        kernel, parameters = self._kernel(function), self.check(function, values, labels)
        with self._stopping():
            arguments = list(map(self._argument, values, parameters))
            for place, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
                with _refusing(f"to pass {labels[place]} as argument {place + 1} of {function}, {parameter.spelled}"):
                    kernel.set_arg(place, argument)
            with _refusing(f"to launch {function} with global size {total} and local size {local}"):
                event = cl.enqueue_nd_range_kernel(self._queue, kernel, total, local)
            event.wait()
            self.seconds = (self.seconds or 0) + (event.profile.end - event.profile.start) * 1e-9
            self._check_guards()


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise TargetError(f"The device refused {what}: {error}. Check the sizes, and the kernel's signature.") from None
