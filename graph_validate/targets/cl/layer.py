"""A layer that is prepared on an OpenCL device."""

import math
from collections.abc import Sequence

import numpy as np

from graph_validate.core.dtypes import Array, Tensors, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding
from graph_validate.targets.base import Poison, Run
from graph_validate.targets.cl.buffers import Guarded, guard_size
from graph_validate.targets.cl.devices import cl
from graph_validate.targets.layer_struct import layer_struct

# A processor's threads take whole work-groups, so small ones balance better there.
CPU_GROUP, GPU_GROUP = 8, 64
Argument = Guarded | cl.Buffer | None


class DeviceLayer:
    name: str

    def __init__(self, queue: cl.CommandQueue, params: ExampleParams, method: str) -> None:
        self.queue, self.params, self._guard = queue, params, guard_size(queue.device)
        self.layer = self.constant(layer_struct(params, method))
        self.output = self.buffer("output", math.prod(params.shapes.output) * numpy_dtype(params.type).itemsize)

    def buffer(self, name: str, content: "Array | int") -> Guarded:
        return Guarded(self.queue, name, content, self._guard)

    def constant(self, content: bytes) -> cl.Buffer:
        return cl.Buffer(self.queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

    def set_arguments(self, kernel: cl.Kernel, arguments: Sequence[Argument]) -> None:
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument.view if isinstance(argument, Guarded) else argument)

    def launch(self, kernel: cl.Kernel, items: int, *arguments: Argument) -> cl.Event:
        """Launch one of our kernels, whose last argument is the number of work-items that have work."""
        device = self.queue.device
        self.set_arguments(kernel, arguments)
        kernel.set_arg(len(arguments), np.int32(items))
        group = CPU_GROUP if device.type & cl.device_type.CPU else GPU_GROUP
        group = min(group, kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device))
        return cl.enqueue_nd_range_kernel(self.queue, kernel, (-(-items // group) * group,), (group,))

    def set_weights(self, weights: "Array | None", bias: "Array | None") -> None:
        pass

    def set_input(self, tensor: Array) -> None:
        self.input = self.buffer("input", tensor)

    def enqueue(self) -> list[cl.Event]:
        raise NotImplementedError

    def other_faults(self) -> list[Finding]:
        """In the buffers other than the output that the kernel can write to."""
        return []

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        if feed is not None:
            self.set_input(feed.input)
            if feed.weights is not None:
                self.set_weights(feed.weights, feed.bias)
        self.output.poison(poison.fill)
        events = self.enqueue()
        data, faults = self.output.read()
        cl.wait_for_events(events)
        seconds = (events[-1].profile.end - events[0].profile.start) * 1e-9
        output = data.view(numpy_dtype(self.params.type)).reshape(self.params.shapes.output)
        return Run(output, seconds, (*faults, *self.other_faults()))
