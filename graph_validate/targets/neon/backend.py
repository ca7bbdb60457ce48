"""The `neon` target, in the C runner."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.layer_struct import is_hybrid
from graph_validate.targets.neon import planned
from graph_validate.targets.neon.lowerings import LOWERINGS

if TYPE_CHECKING:
    from graph_validate.targets.user.device import Device


class NeonBackend(RunnerBackend):
    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        refuse_if(
            self.machine.architecture == "arm",
            "Our NEON kernels need AArch64. On 32-bit Arm, give yours with --kernel.",
        )
        ours = planned.lower if is_hybrid(params.layer) else lowering(LOWERINGS, params)
        return ours(params, operands, self.machine)

    def users_device(self, params: ExampleParams, names: Collection[str], only: bool) -> "Device":
        from graph_validate.targets.user.c_device import CDevice

        return CDevice(params, self.machine, names, only)


open_backend = NeonBackend
