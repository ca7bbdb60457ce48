"""The OpenCL drivers of a board. Each method makes the calls that pyopencl makes here."""

import os
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import TargetError
from graph_validate.devices.boards import Board
from graph_validate.devices.cache import digest
from graph_validate.devices.opencl.calls import Calls, Indirect, Out, Wide
from graph_validate.devices.opencl.driver import Driver, DriverError, Handle, Local, Tree
from graph_validate.devices.scratch import USERS_CODE_VARIABLE

LIBRARY_VARIABLE = "GRAPH_VALIDATE_OPENCL"
_NAMES = "libOpenCL.so", "libOpenCL-pixel.so", "libOpenCL-car.so", "libGLES_mali.so", "libmali.so", "libPVROCL.so"
_ANDROID_FOLDERS = "/vendor/lib{}/", "/vendor/lib{}/egl/", "/system/vendor/lib{}/", "/system/vendor/lib{}/egl/"
_READ_WRITE, _READ_ONLY, _IN_PLACE, _COPIED, _PROFILING, _ALL_DEVICES, _REGION = 1, 4, 8, 32, 2, 0xFFFFFFFF, 0x1220
_PLATFORM, _PLATFORM_VERSION, _PLATFORM_NAME = 0x1031, 0x0901, 0x0902
_BINARY_SIZES, _KERNEL_NAMES, _BUILD_LOG = 0x1165, 0x1168, 0x1183
_ARGUMENT_COUNT, _ARGUMENT_SPACE, _ARGUMENT_TYPE, _ARGUMENT_NAME, _GROUP_SIZE = 0x1191, 0x1196, 0x1198, 0x119A, 0x11B0
_STARTED, _ENDED = 0x1282, 0x1283
_MOST_LISTED, _LONGEST_TEXT = 256, 2**14
_ERRORS = {
    -4: "MEM_OBJECT_ALLOCATION_FAILURE",
    -5: "OUT_OF_RESOURCES",
    -6: "OUT_OF_HOST_MEMORY",
    -14: "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
    -38: "INVALID_MEM_OBJECT",
    -43: "INVALID_BUILD_OPTIONS",
    -50: "INVALID_ARG_VALUE",
    -51: "INVALID_ARG_SIZE",
    -54: "INVALID_WORK_GROUP_SIZE",
    -55: "INVALID_WORK_ITEM_SIZE",
    -61: "INVALID_BUFFER_SIZE",
}


def _checked(name: str, status: int) -> None:
    if code := (status + 2**31) % 2**32 - 2**31:
        raise DriverError(code, f"{name} failed: {_ERRORS.get(code, f'error {code}')}")


class _Owned:
    """An object on the board, which is released with the next call after its last use."""

    def __init__(self, address: int, release: str, garbage: list[tuple[str, int]], parent: object = None) -> None:
        self.address, self._release, self._garbage, self._parent = address, release, garbage, parent

    def __del__(self) -> None:
        self._garbage.append((self._release, self.address))


class RemoteDriver(Driver):
    def __init__(self, board: Board) -> None:
        self._board, self._calls, self.place = board, Calls(board), f"{board.name}: "
        self._garbage: list[tuple[str, int]] = []
        self._size_form = "Q" if self._calls.word == 8 else "I"
        settings = {"POCL_WORK_GROUP_SPECIALIZATION": "0"}  # as in local.py: PoCL compiles only when it builds
        settings |= {name: value for name, value in os.environ.items() if name == "POCL_MAX_PTHREAD_COUNT"}
        self._folder = f"{board.folder}/{self._calls.session}"
        if os.environ.get(USERS_CODE_VARIABLE):  # PoCL would keep each program's source and binary for ever
            settings["POCL_CACHE_DIR"] = f"{self._folder}/pocl"
        self._calls.make([("setenv", name.encode(), os.fsencode(value), 0) for name, value in settings.items()])

    @property
    def alive(self) -> bool:
        return super().alive and self._calls.alive

    def _all(self, *calls: tuple[Any, ...], timeout: float | None = None) -> list[list[memoryview]]:
        """Call functions that return a status, and return the outputs of each. The first failure raises."""
        garbage = [self._garbage.pop() for _ in range(min(len(self._garbage), _MOST_LISTED))]
        results = self._calls.make([*garbage, *calls], timeout)[len(garbage) :]
        for (name, *_), result in zip(calls, results, strict=True):
            if result.problem:
                raise TargetError(f"{self.place}{name} cannot be called: {result.problem}. We need OpenCL 1.2.")
            _checked(name, result.value)
        return [result.outs for result in results]

    def _create(self, name: str, *arguments: Any) -> int:
        (result,) = self._calls.make([(name, *arguments, Out(4))])
        _checked(name, int.from_bytes(result.outs[-1], "little"))
        if not result.value:
            raise TargetError(f"{self.place}{name} gave nothing: {result.problem or 'the driver is broken'}.")
        return result.value

    def _memory(self, name: str, *arguments: Any, parent: object = None) -> _Owned:
        self._all()  # what is released first leaves room
        return _Owned(self._create(name, *arguments), "clReleaseMemObject", self._garbage, parent)

    def _sizes(self, *values: int) -> bytes:
        return struct.pack(f"<{len(values)}{self._size_form}", *values)

    def _info(self, form: str, name: str, *subject: int) -> Any:
        form = form.replace("N", self._size_form)
        size = _LONGEST_TEXT if form == "s" else struct.calcsize(form) * (_MOST_LISTED if form[0] == "3" else 1)
        if form == "s":  # a list of extensions or a log has no limit
            size = max(size, self._number(self._all((name, *subject, 0, 0, Out(self._calls.word)))[0][0]))
        ((content,),) = self._all((name, *subject, size, Out(size), 0))
        if form == "s":
            return bytes(content).partition(b"\0")[0].decode(errors="replace")
        values = struct.unpack_from(f"<{form}", content)
        return values if len(values) > 1 else values[0]

    @staticmethod
    def _number(content: memoryview) -> int:
        return int.from_bytes(content, "little")

    def _listed(self, name: str, *subject: int) -> list[int]:
        try:
            ((content, count),) = self._all(
                (name, *subject, _MOST_LISTED, Out(_MOST_LISTED * self._calls.word), Out(4))
            )
        except DriverError:  # a loader without a driver, or a driver without its hardware
            return []
        return list(content.cast(self._size_form)[: self._number(count)])  # type: ignore[call-overload]

    def _libraries(self) -> list[str]:
        if chosen := os.environ.get(LIBRARY_VARIABLE):
            return [chosen]
        folders = [folder.format("64" if self._calls.word == 8 else "") for folder in _ANDROID_FOLDERS]
        on_android = [folder + name for folder in folders for name in _NAMES] if self._board.android else []
        return ["libOpenCL.so.1", *_NAMES, *on_android]

    def handles(self) -> Sequence[Handle]:
        problems = []
        for path in self._libraries():
            problems.append(self._calls.make([("gv_load", os.fsencode(path))])[0].problem)
            platforms = [] if problems[-1] else self._listed("clGetPlatformIDs")
            if found := [each for one in platforms for each in self._listed("clGetDeviceIDs", one, Wide(_ALL_DEVICES))]:
                return found
        if all(problems):
            raise TargetError(
                f"{self.place}No OpenCL library could be loaded ({problems[0]}). Install the GPU's driver there, "
                f"or set {LIBRARY_VARIABLE} to its library's path."
            )
        return []

    def platform_of(self, device: Handle) -> tuple[str, str]:
        platform = self.ask(device, _PLATFORM, "N")
        name, version = (
            self._info("s", "clGetPlatformInfo", platform, each) for each in (_PLATFORM_NAME, _PLATFORM_VERSION)
        )
        return name, version

    def ask(self, device: Handle, question: int, form: str) -> Any:
        return self._info(form, "clGetDeviceInfo", device, question)

    def start(self) -> None:
        if self.traits.is_oclgrind:
            raise TargetError(f"{self.place}Oclgrind's complaints cannot be heard there. Use --device oclgrind, here.")
        self._context = self._create("clCreateContext", 0, 1, self._sizes(self.device), 0, 0)
        self._queue = self._create("clCreateCommandQueue", self._context, self.device, Wide(_PROFILING))

    def _mirrored(self, tree: Tree, options: Sequence[str]) -> list[str]:
        """Copy the files to the board under their full paths, and change to their folder.

        Return the options for there.
        """
        contents = {str(path): path.read_bytes() for path in tree.files}
        root = f"{self._folder}/sources-{digest(*contents, *contents.values())[:16]}"
        puts = [("gv_put", os.fsencode(root + path), content, len(content)) for path, content in contents.items()]
        folder = os.fsencode(f"{root}{os.path.realpath(tree.folder)}/")
        if any(
            result.value % 2**32 for result in self._calls.make([("gv_put", folder, 0, 0), *puts, ("chdir", folder)])
        ):
            raise TargetError(f"{self.place}The kernel's files could not be written to {root}.")
        return [
            re.sub(r"^(-I|)(/.*)", lambda path: path[1] + root + os.path.realpath(path[2]), word) for word in options
        ]

    def build(self, source: str, options: Sequence[str], tree: Tree | None) -> Mapping[str, Handle]:
        words = os.fsencode(" ".join(self._mirrored(tree, options) if tree else options))
        program = self._create("clCreateProgramWithSource", self._context, 1, Indirect(source.encode()), 0)
        try:
            self._all(("clBuildProgram", program, 1, self._sizes(self.device), words, 0, 0))
        except DriverError as error:
            log = self._info("s", "clGetProgramBuildInfo", program, self.device, _BUILD_LOG)
            raise DriverError(error.code, f"{error}\n{log}") from None
        if self.traits.is_pocl:
            self._info("N", "clGetProgramInfo", program, _BINARY_SIZES)  # makes it compile now
        names = filter(None, self._info("s", "clGetProgramInfo", program, _KERNEL_NAMES).split(";"))
        return {name: self._create("clCreateKernel", program, name.encode()) for name in names}

    def largest_group(self, kernel: Handle) -> int:
        return int(self._info("N", "clGetKernelWorkGroupInfo", kernel, self.device, _GROUP_SIZE))

    def declared(self, kernel: Handle) -> list[tuple[str, str, int]]:
        def ask(form: str, at: int, question: int) -> Any:
            return self._info(form, "clGetKernelArgInfo", kernel, at, question)

        places = range(self._info("I", "clGetKernelInfo", kernel, _ARGUMENT_COUNT))
        return [
            (ask("s", at, _ARGUMENT_NAME), ask("s", at, _ARGUMENT_TYPE), ask("I", at, _ARGUMENT_SPACE)) for at in places
        ]

    def buffer(self, size: int, content: "Array | None" = None, read_only: bool = False) -> Handle:
        flags = _READ_ONLY if read_only else _READ_WRITE
        if content is not None:
            flags |= _COPIED
        return self._memory("clCreateBuffer", self._context, Wide(flags), size, 0 if content is None else content)

    def buffer_at(self, address: int, size: int) -> Handle:
        return self._memory("clCreateBuffer", self._context, Wide(_READ_WRITE | _IN_PLACE), size, address)

    def call(self, function: str, *arguments: "int | bytes | Array") -> int:
        return self._calls.make([(function, *arguments)])[0].value

    def fetch(self, size: int, function: str, *arguments: int) -> Array:
        return np.frombuffer(self._calls.make([(function, Out(size), *arguments)])[0].outs[0], np.uint8)

    def part(self, buffer: Handle, start: int, size: int) -> Handle:
        return self._memory(
            "clCreateSubBuffer", buffer.address, Wide(0), _REGION, self._sizes(start, size), parent=buffer
        )

    def write(self, buffer: Handle, start: int, content: Array) -> None:
        self._all(("clEnqueueWriteBuffer", self._queue, buffer.address, 1, start, content.size, content, 0, 0, 0))

    def read(self, buffer: Handle, start: int, size: int) -> Array:
        ((content,),) = self._all(
            ("clEnqueueReadBuffer", self._queue, buffer.address, 1, start, size, Out(size), 0, 0, 0)
        )
        return np.frombuffer(content, np.uint8)

    def image_formats(self, kind: int) -> list[tuple[int, int]]:
        arguments = self._context, Wide(_READ_WRITE), kind, _MOST_LISTED, Out(8 * _MOST_LISTED), Out(4)
        ((content, count),) = self._all(("clGetSupportedImageFormats", *arguments))
        return list(struct.iter_unpack("<2I", content))[: self._number(count)]

    def image(self, kind: int, form: tuple[int, int], sides: Shape, content: Array) -> Handle:
        # The kind takes a whole word, with its padding. Behind the sides, every field of cl_image_desc is 0.
        described, flags = self._sizes(kind, *sides, *[0] * 8), Wide(_READ_WRITE | _COPIED)
        return self._memory(
            "clCreateImage", self._context, flags, struct.pack("<2I", *form), described, content.tobytes()
        )

    def read_image(self, image: Handle, sides: Shape, size: int) -> Array:
        region = self._sizes(0, 0, 0), self._sizes(*(*sides, 1)[:3])
        ((content,),) = self._all(
            ("clEnqueueReadImage", self._queue, image.address, 1, *region, 0, 0, Out(size), 0, 0, 0)
        )
        return np.frombuffer(content, np.uint8)

    def set_arguments(self, kernel: Handle, arguments: Sequence[Any]) -> None:
        def passed(each: Any) -> tuple[int, Any]:
            if isinstance(each, Local):
                return each.size, 0
            content = each if isinstance(each, bytes) else self._sizes(each.address if each else 0)
            return len(content), content

        self._all(*(("clSetKernelArg", kernel, place, *passed(each)) for place, each in enumerate(arguments)))

    def launch(self, kernel: Handle, total: Shape, local: Shape | None, timeout: float) -> Handle:
        sizes = len(total), 0, self._sizes(*total), self._sizes(*local) if local else 0
        # A driver for the processor runs the kernel in the runner, which may die of it before the wait is asked for.
        call = "clEnqueueNDRangeKernel", self._queue, kernel, *sizes, 0, 0, Out(self._calls.word)
        ((event,),) = self._all(call, timeout=timeout)
        return _Owned(self._number(event), "clReleaseEvent", self._garbage)

    def wait(self, event: Handle, timeout: float) -> float:
        asked = (("clGetEventProfilingInfo", event.address, when, 8, Out(8), 0) for when in (_STARTED, _ENDED))
        _, (start,), (end,) = self._all(("clWaitForEvents", 1, self._sizes(event.address)), *asked, timeout=timeout)
        return (self._number(end) - self._number(start)) * 1e-9
