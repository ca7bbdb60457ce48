"""The device of an adapter for OpenCL kernels."""

import ctypes
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import TargetError, UnsupportedError, did_you_mean
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Buffer, Poison
from graph_validate.devices.opencl import oclgrind
from graph_validate.devices.opencl.buffers import Block, allocate
from graph_validate.devices.opencl.driver import Driver, DriverError, Handle, Local
from graph_validate.devices.opencl.images import make_image, read_image
from graph_validate.devices.opencl.needs import check_launch, require
from graph_validate.devices.opencl.pages import Pages
from graph_validate.devices.opencl.parameters import parameters_of
from graph_validate.devices.opencl.programs import built_kernels
from graph_validate.devices.signature import Parameter
from graph_validate.targets.layer_struct import LayerStruct
from graph_validate.targets.user.device import Device
from graph_validate.targets.user.sources import cl_sources
from graph_validate.targets.user.values import Image, as_number, check_signature, kind_of, own_number, packed
from graph_validate.targets.user.views import view_of

SIZE_BYTES = 8  # a kernel cannot take a size_t, so it is a ulong
# The time that a first launch gets beyond the timeout. A user's kernel cannot be launched idle just to compile it,
# so a kernel that hangs takes this long too.
COMPILE_SECONDS, LATE_COMPILE_SECONDS = 5, 120
_REFUSALS_OF_NULL = -38, -50  # CL_INVALID_MEM_OBJECT and CL_INVALID_ARG_VALUE
_launched: set[tuple[Driver, Handle]] = set()
_queue_lent: set[Driver] = set()  # an adapter may keep a driver's queue from one run to the next


class ClDevice(Device):
    local = Local

    def __init__(self, params: ExampleParams, driver: Driver) -> None:
        super().__init__(params)
        self._driver, self.description = driver, driver.description
        self.first_run_seconds = LATE_COMPILE_SECONDS if driver.traits.may_compile_late else COMPILE_SECONDS
        require(driver, ["floats"] if not params.layer.quantised else [])
        self._sources = cl_sources(params)
        if driver.traits.is_oclgrind:
            oclgrind.keep_every_access(self._sources.build_options)
        self._kernels = built_kernels(driver, self._sources) if params.run.kernel else {}

    def begin(self, tensors: Tensors, poison: Poison) -> None:
        super().begin(tensors, poison)
        self._blocks: list[Block | Pages] = []
        self._queue_taken: float | None = None
        with self._driver_call("to start a run"):
            self._driver.begin()

    @property
    def queue(self) -> Any:
        with self._stopping():
            if self._driver.place:
                raise UnsupportedError("The adapter asks for pyopencl's queue, which a board does not have.")
        _queue_lent.add(self._driver)
        self._queue_taken = self._queue_taken or time.perf_counter()
        self._watch_guards()
        return vars(self._driver)["queue"]

    def _watch_guards(self) -> None:
        """Install our handler for guard pages again, since an adapter may have compiled kernels of its own."""
        if self._driver in _queue_lent and self._driver.works_in_place:
            self._driver.call("gv_watch_guards")

    def _handle(self, block: Block | Pages, name: str) -> Handle:
        self._watch_guards()
        return block.views[name]

    @contextmanager
    def _driver_call(self, doing: str | None) -> Iterator[None]:
        with self._stopping(), self._driver.translating(doing):
            yield

    def _check_guards(self) -> None:
        found = (fault for block in self._blocks for fault in block.faults())
        self.faults = list(dict.fromkeys((*self.faults, *found, *self._driver.complaints())))

    def finish(self) -> None:
        if self._driver in _queue_lent:  # a library may have launched kernels of its own
            with self._driver_call(None):
                self._driver.finish()
                self._check_guards()
        if self._queue_taken:
            self.seconds = time.perf_counter() - self._queue_taken
        super().finish()

    def _allocate(
        self, name: str, size: int, content: "Array | None", fill: int, sealed: bool, align: int
    ) -> tuple[Callable[[], Array], Any]:
        if not size:  # OpenCL has no empty buffer
            return partial(np.zeros, 0, np.uint8), lambda: None
        with self._driver_call(f"to make the {name} buffer"):
            (block,) = allocate(
                self._driver, [Buffer(name, "scratch", size, content)], self._poison._replace(fill=fill)
            )
        if not sealed:
            block.unseal(name)
        self._blocks.append(block)
        return partial(self._read, partial(block.read, name, fresh=True)), partial(self._handle, block, name)

    def _read(self, fetch: Callable[[], Array]) -> Array:
        with self._driver_call(None):
            return fetch()

    def image(self, content: Array, name: str = "image") -> Image:
        content = np.ascontiguousarray(content)
        with self._driver_call("to make an image"):
            image = make_image(self._driver, content)
        fetch = partial(self._read, partial(read_image, self._driver, image, content))
        return Image(name, view_of(content.shape, content.itemsize, {}), content.dtype, fetch, lambda: image)

    def output_image(self, shape: Shape, dtype: Any = None, name: str = "output") -> Image:
        dtype = np.dtype(self._output_spec(name).dtype if dtype is None else dtype)
        poison = np.full(math.prod(shape) * dtype.itemsize, self._poison.fill, np.uint8)
        return self.image(poison.view(dtype).reshape(shape), name)

    def _argument(self, value: Any, parameter: Parameter) -> Any:
        kind = kind_of(value)
        if parameter.lanes > 1:  # a vector of three lanes takes the room of four
            lanes = b"".join(as_number(each, parameter).tobytes() for each in value)
            return lanes.ljust((4 if parameter.lanes == 3 else parameter.lanes) * parameter.size, b"\0")
        if parameter.kind in ("whole", "real"):
            return as_number(value, parameter)
        if kind == "local":
            return Local(max(value.size, 1))
        if kind == "struct":
            name = "layer" if isinstance(value, LayerStruct) else parameter.name
            value = bytes(value) if isinstance(value, ctypes.Structure) else packed(value, self._member)[0]
            return self.buffer(value, name).handle if parameter.kind == "pointer" else value
        if kind in ("buffer", "image"):
            return self._as_memory(value, parameter.name).handle
        return None if value is None or parameter.kind == "pointer" else self._member(value)

    def _member(self, value: Any) -> np.generic:
        if kind_of(value) not in ("whole", "real"):
            raise TargetError("A struct for an OpenCL kernel can hold only numbers.")
        return own_number(value, SIZE_BYTES)

    def _kernel(self, name: str) -> Handle:
        if name not in self._kernels:
            advice = "" if self._params.run.adapter else " Set --kernel-name."
            raise TargetError(
                f"{', '.join(self._params.run.kernels) or 'The case'} has no kernel {name}; it has "
                f"{', '.join(self._kernels) or 'none'}.{advice}{did_you_mean(name, self._kernels)}"
            )
        return self._kernels[name]

    def check(
        self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any
    ) -> Sequence[Parameter]:
        with self._driver_call(f"to describe {function}"):
            parameters = parameters_of(self._driver, self._sources, self._kernel(function))
        check_signature(function, parameters, values, labels, by_value=True)
        return parameters

    def _set_arguments(self, kernel: Handle, arguments: Sequence[Any], parameters: Sequence[Parameter]) -> None:
        try:
            self._driver.set_arguments(kernel, arguments)
        except DriverError as error:
            nulls = [parameter.name for parameter, each in zip(parameters, arguments, strict=True) if each is None]
            if not nulls or error.code not in _REFUSALS_OF_NULL:
                raise
            raise TargetError(
                f"{self.description} refuses a null buffer, which {' and '.join(nulls)} would be in this case. Take "
                "only the tensors that the case has, with --kernel-args, or pass scratch:4 in place of the others."
            ) from None

    def invoke(self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any) -> None:
        total, local = (settings.pop(name, None) for name in ("global_size", "local_size"))
        if total is None or settings:
            raise TypeError("An OpenCL kernel takes a global_size, and may take a local_size.")
        total, local = (sizes and tuple(map(int, np.atleast_1d(sizes))) for sizes in (total, local))
        driver, kernel, parameters = self._driver, self._kernel(function), self.check(function, values, labels)
        arguments = [
            each.tobytes() if isinstance(each, np.generic) else each for each in map(self._argument, values, parameters)
        ]
        with self._driver_call(f"the arguments of {function}: {', '.join(labels)}"):
            check_launch(driver, kernel, local, arguments)
            self._set_arguments(kernel, arguments, parameters)
        is_first = (driver, kernel) not in _launched
        _launched.add((driver, kernel))
        self.compiled_late |= is_first and driver.traits.may_compile_late
        timeout = self._params.run.timeout + (self.first_run_seconds if is_first else 0)
        with self._driver_call(f"to launch {function} with global size {total} and local size {local}"):
            event = driver.launch(kernel, total, local, timeout)
        with self._driver_call(None):
            self.seconds = (self.seconds or 0) + driver.wait(event, timeout)
            self._check_guards()
