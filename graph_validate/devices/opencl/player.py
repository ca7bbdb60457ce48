"""Play a Launch on an OpenCL device."""

import struct
from collections.abc import Mapping, Sequence
from functools import cache

from graph_validate.core.dtypes import Array
from graph_validate.devices.child import SETUP_SECONDS
from graph_validate.devices.launch import Call, Launch, Poison, Run, as_bytes
from graph_validate.devices.opencl.buffers import SMALL_BYTES, allocate
from graph_validate.devices.opencl.driver import CPU, Driver, DriverError, Handle
from graph_validate.devices.opencl.programs import built_kernels

# A processor's threads take whole work-groups, so small ones balance better there.
CPU_GROUP, GPU_GROUP = 8, 64
_launched: set[tuple[Driver, Handle]] = set()


@cache
def _group_size(driver: Driver, kernel: Handle) -> int:
    return min(CPU_GROUP if driver.traits.kind & CPU else GPU_GROUP, driver.largest_group(kernel))


@cache
def _stand_in(driver: Driver) -> Handle:
    """Return a buffer to pass for a tensor that the layer lacks, since some drivers refuse a null buffer."""
    return driver.buffer(1)


class Player:
    """A launch of our own kernels that is loaded on the device."""

    def __init__(self, driver: Driver, launch: Launch, poison: Poison) -> None:
        """`poison` fills the guards and the scratch buffers."""
        self._driver, self.launch = driver, launch
        self._kernels = built_kernels(driver, launch.sources)
        with driver.translating("to prepare the layer"):
            driver.begin()
            present = [buffer for buffer in launch.buffers if buffer.size]
            self._blocks = allocate(driver, [buffer for buffer in present if buffer.kind != "settings"], poison)
            self._block_of = {name: block for block in self._blocks for name in block.views}
            self._views = {buffer.name: _stand_in(driver) for buffer in launch.buffers if not buffer.size}
            for buffer in present:
                if buffer.kind == "settings":  # __constant memory, which no kernel can write to
                    self._views[buffer.name] = driver.buffer(buffer.size, buffer.content, read_only=True)
        # What only the preparation took is checked once: reading it back at each run would empty the caches.
        taken = {argument for call in launch.run for argument in call.arguments}
        self._in_use = [block for block in self._blocks if not taken.isdisjoint(block.views)]
        self._arguments: dict[Handle, list[Handle]] = {}  # those that each kernel has now
        self._put_off: Sequence[Call] = ()  # calls of the preparation, which go out with the next run
        self._take_views()
        self._finish((*launch.prepare, *self._warm_ups()))

    def _take_views(self) -> None:
        """Take up the blocks after they were filled, which may have moved them."""
        self._views |= {name: block.views[name] for name, block in self._block_of.items()}
        self._unchecked = [block for block in self._blocks if block not in self._in_use]

    def _finish(self, calls: Sequence[Call]) -> None:
        with self._driver.translating("to prepare the layer"):
            for call in calls:
                self._driver.wait(self._enqueue(call, SETUP_SECONDS), SETUP_SECONDS)

    def reload(self, operands: Mapping[str, Array], poison: Poison) -> None:
        """Prepare the launch again with other operands. The buffers are reset, as if they were new."""
        self.launch = self.launch.with_operands(operands)
        with self._driver.translating("to prepare the layer"):
            for block in self._blocks:
                block.reset(self.launch.buffers, poison)
        self._take_views()
        # Waking a driver's threads costs more than preparing a small layer does.
        if all(buffer.size <= SMALL_BYTES for buffer in self.launch.buffers):
            self._put_off = self.launch.prepare
        else:
            self._finish(self.launch.prepare)

    def _warm_ups(self) -> list[Call]:
        """Return an empty call for each new kernel: a driver may compile at its first launch, which must not count."""
        cold = [call for call in self.launch.run if (self._driver, self._kernels[call.kernel]) not in _launched]
        _launched.update((self._driver, self._kernels[call.kernel]) for call in cold)
        idle = (
            call._replace(arguments=tuple(each if isinstance(each, str) else 0 for each in call.arguments))
            for call in cold
        )
        return list(idle) if self._driver.traits.may_compile_late else []

    def _enqueue(self, call: Call, timeout: float) -> Handle:
        driver, kernel = self._driver, self._kernels[call.kernel]
        group = _group_size(driver, kernel)
        arguments = [self._views[each] if isinstance(each, str) else struct.pack("<i", each) for each in call.arguments]
        if self._arguments.get(kernel) != arguments:
            driver.set_arguments(kernel, arguments)
            self._arguments[kernel] = arguments
        return driver.launch(kernel, (call.items + -call.items % group,), (group,), timeout)

    def _launch_all(self, timeout: float) -> list[Handle]:
        events: list[Handle] = []
        with self._driver.translating(f"to launch {self.launch.name}"):
            try:
                events.extend(self._enqueue(call, timeout) for call in (*self._put_off, *self.launch.run))
            except DriverError:
                with self._driver.translating():  # some drivers tell of a kernel's fault at the next launch
                    for event in events:
                        self._driver.wait(event, timeout)
                raise
        return events

    def play(self, inputs: Mapping[str, Array] | None, poison: Poison, timeout: float) -> Run:
        """`inputs` has the content of every input buffer; None keeps those of the last run."""
        driver, output = self._driver, next(buffer.name for buffer in self.launch.buffers if buffer.kind == "output")
        with driver.translating("to take the input"), self._block_of[output].joining_writes():
            for name, array in (inputs or {}).items():
                self._block_of[name].write(name, as_bytes(array))
            self._block_of[output].poison(output, poison.fill)
        events = self._launch_all(timeout)[len(self._put_off) :]
        self._put_off = ()
        with driver.translating():
            seconds = sum(driver.wait(event, timeout) for event in reversed(events))
            faults = [fault for block in (*self._unchecked, *self._in_use) for fault in block.faults()]
            self._unchecked = []
            return Run({output: self._block_of[output].read(output)}, seconds, (*faults, *driver.complaints()))
