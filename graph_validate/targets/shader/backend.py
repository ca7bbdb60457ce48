"""The `shader` target, as the host process runs it. It has no kernels of its own."""

from collections.abc import Collection

from graph_validate.core.params import ExampleParams
from graph_validate.devices.webgpu.gpu import Gpu
from graph_validate.targets.base import Backend
from graph_validate.targets.library import require
from graph_validate.targets.shader.device import ShaderDevice


class ShaderBackend(Backend):
    def __init__(self, device: str | None) -> None:
        require("wgpu", "shader")
        self._gpu = Gpu(device)

    @property
    def alive(self) -> bool:
        return not self._gpu.is_lost

    def device_names(self) -> list[str]:
        return self._gpu.names

    def users_device(self, params: ExampleParams, names: Collection[str], only: bool) -> ShaderDevice:
        return ShaderDevice(params, self._gpu)


open_backend = ShaderBackend
