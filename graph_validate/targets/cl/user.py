"""A user's OpenCL kernel. docs/kernels.md gives its signature."""

import os
import shlex
from pathlib import Path

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError, did_you_mean
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding
from graph_validate.targets.base import out_of_bounds
from graph_validate.targets.cl.buffers import Guarded
from graph_validate.targets.cl.devices import cl
from graph_validate.targets.cl.layer import DeviceLayer
from graph_validate.targets.cl.programs import user_kernels, with_header
from graph_validate.targets.launch_sizes import launch_sizes
from graph_validate.targets.layer_struct import element_types, weights_scales

_CL_TYPES = {
    "f32": "float",
    "f16": "half",
    "bf16": "ushort",
    "qasymm8": "uchar",
    "qasymm8_signed": "char",
    "qsymm16": "short",
    "int32": "int",
    "int64": "long",
}
_ROLES = ("input", "weights", "bias", "weights-scale")


class UserLayer(DeviceLayer):
    def __init__(self, queue: cl.CommandQueue, params: ExampleParams, path: str) -> None:
        super().__init__(queue, params, params.method)
        function = params.kernel_name or "layer"
        self.name = f"{os.path.basename(path)}:{function}"
        options = (*element_types(params, _CL_TYPES), *shlex.split(params.build_options or ""))
        kernels = user_kernels(queue.context, path, with_header([Path(path)]), options)
        if function not in kernels:
            known = ", ".join(kernels) or "none"
            raise TargetError(
                f"{path} has no kernel {function}; it has {known}. Set --kernel-name.{did_you_mean(function, kernels)}"
            )
        self._kernel, self._sizes = kernels[function], launch_sizes(params)
        if self._kernel.num_args != len(_ROLES) + 2:
            raise TargetError(
                f"Kernel {function} takes {self._kernel.num_args} arguments; "
                f"it must take {len(_ROLES) + 2}: layer, {', '.join(_ROLES)} and output."
            )
        self._operands: dict[str, tuple[Guarded, bytes]] = {}
        self._upload("weights-scale", weights_scales(params))

    def _upload(self, role: str, tensor: "Array | None") -> None:
        if tensor is not None:
            self._operands[role] = self.buffer(role, tensor), tensor.tobytes()

    def set_weights(self, weights: "Array | None", bias: "Array | None") -> None:
        self._upload("weights", weights)
        self._upload("bias", bias)

    def set_input(self, tensor: Array) -> None:
        self._upload("input", tensor)

    def enqueue(self) -> list[cl.Event]:
        operands = [self._operands[role][0] if role in self._operands else None for role in _ROLES]
        try:
            self.set_arguments(self._kernel, [self.layer, *operands, self.output])
            return [cl.enqueue_nd_range_kernel(self.queue, self._kernel, *self._sizes)]
        except cl.Error as error:
            raise TargetError(
                f"The device refused to launch {self.name} with global size {self._sizes[0]} and local size "
                f"{self._sizes[1]}: {error}. Check the sizes, and the kernel's signature."
            ) from None

    def other_faults(self) -> list[Finding]:
        faults = []
        for buffer, original in self._operands.values():
            data, violations = buffer.read()
            faults += violations + (
                [out_of_bounds("wrote", buffer.name, "inside", 0)] if data.tobytes() != original else []
            )
        return faults
