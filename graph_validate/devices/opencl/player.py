"""Play a Launch on an OpenCL device."""

from collections.abc import Mapping

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.devices.launch import Call, Launch, Poison, Run, as_bytes
from graph_validate.devices.opencl.buffers import allocate
from graph_validate.devices.opencl.drivers import cl
from graph_validate.devices.opencl.programs import built_kernels

# A processor's threads take whole work-groups, so small ones balance better there.
CPU_GROUP, GPU_GROUP = 8, 64


class Player:
    """A launch that is loaded on the device. Its methods raise pyopencl's errors, or TargetError."""

    def __init__(self, queue: cl.CommandQueue, launch: Launch) -> None:
        self._queue, self._launch = queue, launch
        self._kernels = built_kernels(queue.context, launch.sources)
        present = [buffer for buffer in launch.buffers if buffer.size]
        self._blocks = allocate(queue, [buffer for buffer in present if buffer.kind != "settings"])
        self._block_of = {name: block for block in self._blocks for name in block.views}
        self._views: dict[str, cl.Buffer | None] = dict.fromkeys(buffer.name for buffer in launch.buffers)
        self._views |= {name: block.views[name] for name, block in self._block_of.items()}
        for buffer in present:
            if buffer.kind == "settings":  # __constant memory, which no kernel can write to
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
                self._views[buffer.name] = cl.Buffer(queue.context, flags, hostbuf=buffer.content)
        for call in launch.prepare:
            self._enqueue(call).wait()
        # What only the preparation took is checked once: reading it back at each run would empty the caches.
        taken = {argument for call in launch.run for argument in call.arguments}
        self._in_use = [block for block in self._blocks if not taken.isdisjoint(block.views)]
        self._unchecked = [block for block in self._blocks if block not in self._in_use]

    def _enqueue(self, call: Call) -> cl.Event:
        kernel, device = self._kernels[call.kernel], self._queue.device
        group = CPU_GROUP if device.type & cl.device_type.CPU else GPU_GROUP
        group = min(group, kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device))
        for index, argument in enumerate(call.arguments):
            kernel.set_arg(index, self._views[argument] if isinstance(argument, str) else np.int32(argument))
        return cl.enqueue_nd_range_kernel(self._queue, kernel, (call.items + -call.items % group,), (group,))

    def play(self, inputs: Mapping[str, Array] | None, poison: Poison) -> Run:
        """`inputs` has the content of every input buffer; None keeps those of the last run."""
        output = next(buffer.name for buffer in self._launch.buffers if buffer.kind == "output")
        for name, array in (inputs or {}).items():
            self._block_of[name].write(name, as_bytes(array))
        self._block_of[output].poison(output, poison.fill)
        events = [self._enqueue(call) for call in self._launch.run]
        faults = [fault for block in (*self._unchecked, *self._in_use) for fault in block.faults()]
        self._unchecked = []
        cl.wait_for_events(events)
        timed = [event for event, call in zip(events, self._launch.run, strict=True) if call.timed]
        seconds = (timed[-1].profile.end - timed[0].profile.start) * 1e-9
        return Run(self._block_of[output].read(output), seconds, tuple(faults))
