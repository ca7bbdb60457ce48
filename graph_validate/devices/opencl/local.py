"""The OpenCL drivers of this machine, through pyopencl. Only a host process imports this."""

import ctypes
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import TargetError
from graph_validate.core.results import Finding
from graph_validate.devices import cache as disk_cache
from graph_validate.devices.opencl import bundled_pocl, oclgrind
from graph_validate.devices.opencl.driver import CPU, VNNI, Driver, DriverError, Handle, Local, Traits, Tree
from graph_validate.devices.opencl.host_guards import guard_function
from graph_validate.devices.scratch import SCRATCH_VARIABLE
from graph_validate.devices.toolchain import processor

# These are read when the driver loads. Caches that we cannot check for damage are private to this process, and
# PoCL compiles a kernel once, when it is built, and not again for each work-group size.
os.environ["POCL_CACHE_DIR"] = os.path.join(os.environ[SCRATCH_VARIABLE], "pocl")
os.environ["PYOPENCL_NO_CACHE"] = "1"
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# Unpinned, PoCL's threads often wake up on one core. It pins thread i to core i, which suits only "all cores".
if hasattr(os, "sched_getaffinity"):
    _threads = int(os.environ.get("POCL_MAX_PTHREAD_COUNT") or os.cpu_count() or 0)
    if _threads == len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")

import pyopencl as cl

P = ParamSpec("P")
T = TypeVar("T")


def _translated(method: Callable[P, T]) -> Callable[P, T]:
    @wraps(method)
    def translated(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return method(*arguments, **named)
        except cl.Error as error:
            raise DriverError(error.code, str(error).strip()) from None

    return translated


def all_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    devices: list[cl.Device] = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue  # a driver without its hardware
    for device in devices:
        if device.driver_version == bundled_pocl.VERSION:
            bundled_pocl.name_the_processor(device.int_ptr, device.version)
    return devices


class LocalDriver(Driver):
    _log: oclgrind.Log | None = None

    def handles(self) -> Sequence[Handle]:
        return all_devices()

    def platform_of(self, device: Handle) -> tuple[str, str]:
        return device.platform.name, device.platform.version

    @_translated
    def ask(self, device: Handle, question: int, form: str) -> Any:
        return device.get_info(question)

    def _traits(self, device: Handle) -> Traits:
        traits = super()._traits(device)
        has_wide_vectors = traits.is_pocl and traits.kind & CPU and traits.register_floats >= 16
        if has_wide_vectors and "avx512_vnni" in processor():
            return traits._replace(extensions=f"{traits.extensions} {VNNI}")
        return traits

    @_translated
    def start(self) -> None:
        if self.traits.is_oclgrind:
            self._log = self._log or oclgrind.Log()
        self._context = cl.Context([self.device])
        self.queue = cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def _compiled(self, source: str, options: Sequence[str]) -> Handle:
        with warnings.catch_warnings(action="ignore"):
            return cl.Program(self._context, source).build(list(options))

    def _cached(self, source: str, options: Sequence[str]) -> Handle:
        settings = str(sorted(item for item in os.environ.items() if item[0].startswith("POCL_WORK_GROUP")))
        name = "cl-" + disk_cache.digest(source, *options, self.description, self.traits.platform_version, settings)
        if binary := disk_cache.load(name):
            with suppress(cl.Error):  # it may be from another build of this PoCL version
                return cl.Program(self._context, [self.device], [binary]).build(list(options))
        program = self._compiled(source, options)
        disk_cache.store(name, cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0])
        return program

    @_translated
    def build(self, source: str, options: Sequence[str], tree: Tree | None) -> Mapping[str, Handle]:
        if tree is None:
            # Other drivers have caches of their own, and their developers need each new compiler to compile anew.
            program = (self._cached if self.traits.is_pocl else self._compiled)(source, options)
        else:
            with chdir(tree.folder):
                program = self._compiled(source, options)
            if self.traits.is_pocl:
                program.get_info(cl.program_info.BINARIES)  # makes it compile now, and not within the kernel's time
        return {kernel.function_name: kernel for kernel in program.all_kernels()}

    @_translated
    def largest_group(self, kernel: Handle) -> int:
        return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device))

    @_translated
    def declared(self, kernel: Handle) -> list[tuple[str, str, int]]:
        info, ask = cl.kernel_arg_info, kernel.get_arg_info
        return [
            (ask(at, info.NAME), ask(at, info.TYPE_NAME), ask(at, info.ADDRESS_QUALIFIER))
            for at in range(kernel.num_args)
        ]

    @_translated
    def buffer(self, size: int, content: "Array | None" = None, read_only: bool = False) -> Handle:
        flags = cl.mem_flags.READ_ONLY if read_only else cl.mem_flags.READ_WRITE
        if content is None:
            return cl.Buffer(self._context, flags, size)
        return cl.Buffer(self._context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

    @_translated
    def buffer_at(self, address: int, size: int) -> Handle:
        memory = (ctypes.c_char * size).from_address(address)
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=cast(Any, memory))

    def call(self, function: str, *arguments: "int | bytes | Array") -> int:
        words = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
        return int(guard_function(function, len(words))(*words))

    def fetch(self, size: int, function: str, *arguments: int) -> Array:
        self.call(function, data := np.empty(size, np.uint8), *arguments)
        return data

    @_translated
    def part(self, buffer: Handle, start: int, size: int) -> Handle:
        return buffer.get_sub_region(start, size)

    @_translated
    def write(self, buffer: Handle, start: int, content: Array) -> None:
        cl.enqueue_copy(self.queue, buffer, content, dst_offset=start)

    @_translated
    def read(self, buffer: Handle, start: int, size: int) -> Array:
        cl.enqueue_copy(self.queue, data := np.empty(size, np.uint8), buffer, src_offset=start)
        return data

    @_translated
    def image_formats(self, kind: int) -> list[tuple[int, int]]:
        forms = cl.get_supported_image_formats(self._context, cl.mem_flags.READ_WRITE, cast(Any, kind))
        return [(form.channel_order, form.channel_data_type) for form in forms]

    @_translated
    def image(self, kind: int, form: tuple[int, int], sides: Shape, content: Array) -> Handle:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.create_image(self._context, flags, cl.ImageFormat(*cast(Any, form)), sides, hostbuf=content)

    @_translated
    def read_image(self, image: Handle, sides: Shape, size: int) -> Array:
        cl.enqueue_copy(self.queue, data := np.empty(size, np.uint8), image, origin=(0,) * len(sides), region=sides)
        return data

    @_translated
    def set_arguments(self, kernel: Handle, arguments: Sequence[Any]) -> None:
        for place, each in enumerate(arguments):
            if each is None:
                kernel._set_arg_null(place)  # up to pyopencl 2026.1.2, set_arg refuses None
            else:
                kernel.set_arg(place, cl.LocalMemory(each.size) if isinstance(each, Local) else each)

    @_translated
    def launch(self, kernel: Handle, total: Shape, local: Shape | None, timeout: float) -> Handle:
        if self.works_in_place:
            self.call("gv_watch_guards")
        return cl.enqueue_nd_range_kernel(self.queue, kernel, total, local)

    @_translated
    def wait(self, event: Handle, timeout: float) -> float:
        event.wait()
        return float(event.profile.end - event.profile.start) * 1e-9

    @_translated
    def finish(self) -> None:
        self.queue.finish()

    def _logged(self) -> str:
        try:
            return self._log.take() if self._log else ""
        except TargetError:
            self.is_lost = True
            raise

    def complaints(self) -> list[Finding]:
        return [Finding(*each) for each in oclgrind.findings_in(self._logged())]

    def begin(self) -> None:
        super().begin()
        self._logged()
