"""Open a device through wgpu, and launch shaders on it. Only a host process uses this."""

import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.devices.choose import find_device
from graph_validate.devices.scratch import SCRATCH_VARIABLE
from graph_validate.devices.webgpu.interface import Binding, Interface

_FEATURES = re.compile(r"shader-(f16|f64|i16|int64|float32-atomic).*|subgroups?(-barrier)?|immediates")
# How wgpu says that the device, or its own translation, lacks something that a shader may rightly use.
_LACKS = re.compile(
    r"(?i)unsupported (instruction|capability|extension|ext)|(is|are) not (yet )?supported|requires? (the )?capabilit"
    r"|capability .* is required|unknown enable-extension|conflict with other resource|`Limits::|limit is \d"
)


class Gpu:
    """Methods raise UnsupportedError, TargetError or KernelError."""

    def __init__(self, wanted: str | None) -> None:
        # Mesa complains without XDG_RUNTIME_DIR, and would keep the user's code in its cache.
        os.environ.setdefault("XDG_RUNTIME_DIR", os.environ[SCRATCH_VARIABLE])
        os.environ.setdefault("MESA_SHADER_CACHE_DISABLE", "true")
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras

        logging.getLogger("wgpu").setLevel(logging.CRITICAL)  # all that it logs is also raised
        set_instance_extras(backends=["Vulkan", "Metal"])
        self._wgpu, self.is_lost = wgpu, False
        if not (adapters := wgpu.gpu.enumerate_adapters_sync()):
            raise TargetError(
                "No Vulkan or Metal device was found. Install your GPU's Vulkan driver, or lavapipe for the processor "
                "(Debian: apt-get install mesa-vulkan-drivers)."
            )
        self.names = ["{device} ({backend_type}, {description})".format_map(each.info) for each in adapters]
        index = find_device("shader", wanted, self.names, ["GPU" in each.info["adapter_type"] for each in adapters])
        self._adapter, self.description = adapters[index], self.names[index]
        self.features, self.limits = set(filter(_FEATURES.fullmatch, self._adapter.features)), self._adapter.limits
        self._pipelines: dict[Interface, tuple[Any, list[Any]]] = {}

    @cached_property
    def device(self) -> Any:
        return self._adapter.request_device_sync(required_features=sorted(self.features))

    @contextmanager
    def _translating(self, doing: str | None) -> Iterator[None]:
        """Turn wgpu's errors into ours. `doing` names the step; None means that a launched shader is to blame."""
        try:
            yield
        except (self._wgpu.GPUError, RuntimeError) as error:
            said = re.sub(r"(?s)^Validation Error.*?In wgpu\w+", "", str(error)).strip()[:4000]
            self.is_lost = doing is None or bool(re.search(r"(?i)device (is|was) (lost|invalid)", said))
            if isinstance(error, self._wgpu.GPUOutOfMemoryError):
                raise TargetError(f"{self.description} has too little memory for this layer: {said}") from None
            if doing is None:
                raise KernelError("crash", f"The shader crashed on the device: {said}") from None
            if _LACKS.search(said):
                raise UnsupportedError(f"wgpu cannot run this shader on {self.description}: {said}") from None
            raise TargetError(f"{doing} failed on {self.description}:\n{said}") from None

    def check_limit(self, name: str, needed: int, what: str) -> None:
        if needed > self.limits[name]:
            raise UnsupportedError(f"The shader needs {needed:,} {what}; {self.description} has {self.limits[name]:,}.")

    def module(self, code: str | bytes) -> Any:
        with self._translating("The build"):
            return self.device.create_shader_module(code=code)

    def buffer(self, content: Array) -> Any:
        self.check_limit("max-storage-buffer-binding-size", content.size, "bytes in one buffer")
        with self._translating("Making a buffer"):
            return self.device.create_buffer_with_data(data=content, usage="STORAGE|UNIFORM|COPY_SRC")

    def read(self, buffer: Any) -> Array:
        with self._translating(None):
            return np.frombuffer(self.device.queue.read_buffer(buffer), np.uint8)

    def has_launched(self, interface: Interface) -> bool:
        return interface in self._pipelines

    def _pipeline(self, interface: Interface) -> tuple[Any, list[Any]]:
        """Build the pipeline, and return it with the layout of each bind group."""
        self.check_limit("max-compute-workgroup-storage-size", interface.workgroup_bytes, "bytes of workgroup memory")
        pushed = sum(each.layout.size for each in interface.bindings if each.space == "push")
        self.check_limit("max-immediate-size", pushed, "bytes of push constants")
        module, bound = self.module(interface.code), [each for each in interface.bindings if each.space != "push"]
        with self._translating("The build"):
            layouts = [
                self.device.create_bind_group_layout(
                    entries=[
                        {"binding": each.place[1], "visibility": "COMPUTE", "buffer": {"type": _kind(each, interface)}}
                        for each in bound
                        if each.place[0] == group
                    ]
                )
                for group in range(max((each.place[0] + 1 for each in bound), default=0))
            ]
            whole = self.device.create_pipeline_layout(bind_group_layouts=layouts, immediate_size=pushed + -pushed % 4)
            stage = {"module": module, "entry_point": interface.entry}
            return self.device.create_compute_pipeline(layout=whole, compute=stage), layouts

    def launch(self, interface: Interface, ranges: Mapping[Binding, Any], groups: Shape) -> float:
        """Run the shader, and return the seconds that it took.

        A range is bytes for push constants, or else a buffer's.
        """
        self.check_limit("max-compute-workgroups-per-dimension", max(groups), "workgroups along one axis")
        if interface not in self._pipelines:
            self._pipelines[interface] = self._pipeline(interface)
        (pipeline, layouts), device = self._pipelines[interface], self.device
        with self._translating("The launch"):
            encoder = device.create_command_encoder()
            launch = encoder.begin_compute_pass()
            launch.set_pipeline(pipeline)
            for group, layout in enumerate(layouts):
                own = (each for each in ranges if each.space != "push" and each.place[0] == group)
                entries = [{"binding": each.place[1], "resource": ranges[each]} for each in own]
                launch.set_bind_group(group, device.create_bind_group(layout=layout, entries=entries))
            for content in (each + bytes(-len(each) % 4) for each in ranges.values() if isinstance(each, bytes)):
                launch.set_immediates(0, content, 0, len(content))
            launch.dispatch_workgroups(*groups)
            launch.end()
            commands = encoder.finish()
        with self._translating(None):
            start = time.perf_counter()
            device.queue.submit([commands])
            device.queue.on_submitted_work_done_sync()
            return time.perf_counter() - start


def _kind(binding: Binding, interface: Interface) -> str:
    """Return wgpu's binding type.

    SPIR-V's storage is all writable, so two bindings may share a buffer, as on Vulkan.
    """
    is_read_only = binding.space == "storage" and not binding.is_writable and isinstance(interface.code, str)
    return "read-only-storage" if is_read_only else binding.space
