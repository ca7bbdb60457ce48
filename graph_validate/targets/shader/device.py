"""The device of an adapter for compute shaders."""

import ctypes
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import SignatureError, TargetError, did_you_mean
from graph_validate.core.params import ExampleParams
from graph_validate.devices.signature import Parameter
from graph_validate.devices.webgpu.buffers import WatchedBuffer
from graph_validate.devices.webgpu.gpu import Gpu
from graph_validate.devices.webgpu.interface import Binding, Interface, Settings, Shader
from graph_validate.devices.webgpu.sources import load_shader
from graph_validate.targets.user.device import Device
from graph_validate.targets.user.values import as_number, kind_of, packed_as

COMPILE_SECONDS = 120  # beyond the timeout. A driver compiles a shader at its first launch


def _is_memory(value: Any) -> bool:
    return kind_of(value) in ("buffer", "null") or isinstance(value, ctypes.Structure)


def _in_the_order_of(values: Sequence[Any], bindings: Sequence[Binding]) -> Sequence[Binding]:
    """Return the binding of each value. Tensors take the storage buffers, and numbers take the other bindings.

    If the counts do not allow that, each value takes the next binding.
    """
    kinds = list(map(_is_memory, values))
    if sorted(kinds) != sorted(each.space == "storage" for each in bindings):
        return bindings
    waiting = {kind: [each for each in bindings if (each.space == "storage") == kind] for kind in (False, True)}
    return [waiting[kind].pop(0) for kind in kinds]


class ShaderDevice(Device):
    first_run_seconds = COMPILE_SECONDS

    def __init__(self, params: ExampleParams, gpu: Gpu) -> None:
        super().__init__(params)
        self._gpu, self.description = gpu, gpu.description
        options = tuple(shlex.split(params.run.build_options or ""))
        self._entries = [
            (Path(path).stem, entry, shader)
            for path in params.run.kernels
            for shader in [load_shader(gpu, path, options)]
            for entry in shader.entries
        ]
        self.usual_function = self._entries[0][1] if len(self._entries) == 1 else "main"

    def _allocate(
        self, name: str, size: int, content: "Array | None", fill: int, sealed: bool, align: int
    ) -> tuple[Callable[[], Array], Any]:
        buffer = WatchedBuffer(self._gpu, name, size, content, fill, sealed)
        return buffer.read, lambda: buffer

    def _find(self, function: str) -> tuple[str, Shader]:
        """Find a shader by the name of its entry point, or by the name of a file that has only one."""
        found = [(entry, shader) for stem, entry, shader in self._entries if function in (entry, stem)]
        if len(found) != 1:
            listing = ", ".join(f"{entry} in {stem}" for stem, entry, _ in self._entries) or "none"
            advice = "" if self._params.run.adapter else " Set --kernel-name."
            raise TargetError(
                f"{len(found) or 'No'} compute shaders are named {function}, by their entry point or by their file. "
                f"There are: {listing}.{advice}"
                + did_you_mean(function, {name for *names, _ in self._entries for name in map(str, names)} - {function})
            )
        return found[0]

    def _interface(self, function: str, settings: dict[str, Any]) -> Interface:
        if settings.get("global_size") is None or settings.keys() - {"global_size", "local_size", "constants"}:
            raise TypeError("A shader takes a global_size, and may take a local_size and constants.")
        (entry, shader), local = self._find(function), settings.get("local_size")
        constants = tuple((str(name), value + 0) for name, value in settings.get("constants", {}).items())
        return shader.interface(Settings(entry, constants, local and _as_3d(local), self._stray_fill))

    def _bindings(
        self, function: str, interface: Interface, values: Sequence[Any], labels: Sequence[str]
    ) -> Sequence[Binding]:
        if len(values) != len(interface.bindings):
            declared = ", ".join(each.in_words for each in interface.bindings) or "none"
            raise SignatureError(
                f"{function} has {len(interface.bindings)} bindings ({declared}), and gets {len(values)} items: "
                f"{', '.join(labels)}. List its own with --kernel-args, with the members of a struct in braces."
            )
        bindings = _in_the_order_of(values, interface.bindings)
        for binding, value, label in zip(bindings, values, labels, strict=True):
            if binding.space == "push" if _is_memory(value) else binding.is_unsized:
                raise SignatureError(f"In {function}, {binding.in_words} cannot take {label}.")
        return bindings

    def check(
        self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any
    ) -> Sequence[Parameter]:
        bindings = self._bindings(function, self._interface(function, settings), values, labels)
        for binding, label in zip(bindings, labels, strict=True):
            if (
                label.partition("@")[0] in self._params.layer.outputs
                and labels.count(label) == 1
                and not binding.is_writable
            ):
                raise SignatureError(f"In {function}, {binding.in_words} can only be read, and gets {label}.")
        return [Parameter(each.name, "pointer", spelled=each.layout.spelled, target=each.element) for each in bindings]

    def _content(self, binding: Binding, value: Any) -> WatchedBuffer | bytes:
        if not _is_memory(value):
            numbers = value if isinstance(value, tuple | list) else (value,)
            layout = (
                binding.layout if binding.layout.members else binding.layout._replace(members=((0, binding.layout),))
            )
            content = packed_as(layout, numbers, as_number)
            if binding.space == "push":
                return content
            value = self.buffer(content, binding.name)
        elif value is None:  # no binding can be empty
            value = self.scratch(max(binding.least_bytes, 4), name=f"absent {binding.name}")
        buffer: WatchedBuffer = self._as_memory(value, binding.name).handle
        return buffer

    def invoke(self, function: str, values: Sequence[Any], labels: Sequence[str], **settings: Any) -> None:
        interface = self._interface(function, settings)
        bindings = self._bindings(function, interface, values, labels)
        contents = dict(zip(bindings, map(self._content, bindings, values), strict=True))
        ranges = {
            each: one if isinstance(one, bytes) else one.bound_to(each, interface) for each, one in contents.items()
        }
        groups = tuple(
            -(-total // size) for total, size in zip(_as_3d(settings["global_size"]), interface.workgroup, strict=True)
        )
        self.compiled_late |= not self._gpu.has_launched(interface)
        self.seconds = (self.seconds or 0) + self._gpu.launch(interface, ranges, groups)
        found = (fault for each in contents.values() if not isinstance(each, bytes) for fault in each.faults())
        self.faults = list(dict.fromkeys((*self.faults, *found)))


def _as_3d(sizes: Any) -> tuple[int, ...]:
    return (*map(int, np.atleast_1d(sizes)), 1, 1)[:3]
