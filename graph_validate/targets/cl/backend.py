"""The OpenCL backend, as the host process runs it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from graph_validate.core.errors import KernelError, TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Poison, Run
from graph_validate.devices.opencl.drivers import all_devices, cl, describe, pick_device
from graph_validate.devices.opencl.player import Player
from graph_validate.devices.opencl.programs import built_kernels
from graph_validate.targets.base import Backend, as_tensor, lowering
from graph_validate.targets.cl import planned
from graph_validate.targets.cl.lowerings import LOWERINGS
from graph_validate.targets.cl.programs import our_sources
from graph_validate.targets.layer_struct import is_hybrid
from graph_validate.targets.table import TARGETS

if TYPE_CHECKING:
    from graph_validate.targets.user.device import Device


class OpenClBackend(Backend):
    poisons = True

    def __init__(self, wanted: str | None) -> None:
        self._device = pick_device(wanted)
        self._description = describe(self._device)
        self._queue: cl.CommandQueue | None = None

    def device_names(self) -> list[str]:
        return [describe(device) for device in all_devices()]

    def _working_queue(self) -> cl.CommandQueue:
        """A driver that dies at its first launch must do so here, where no kernel gets the blame."""
        if self._queue is None:
            context = cl.Context([self._device])
            queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            try:
                kernel = built_kernels(context, our_sources(("move.cl",), ("-Dstored=uint",), None))["copy"]
            except TargetError as error:
                raise TargetError(f"{error}\n{TARGETS['cl'].advice}") from None
            for index, argument in enumerate((None, None, None, np.int32(0))):
                kernel.set_arg(index, argument)
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,)).wait()
            self._queue = queue
        return self._queue

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._player: Player | None = None  # frees the last layer's buffers first
        self._params = params
        ours = planned.lower if is_hybrid(params.layer) else lowering(LOWERINGS, params)
        launch = ours(params, operands)
        try:
            self._player = Player(self._working_queue(), launch)
        except cl.Error as error:
            raise TargetError(f"{self._description} could not prepare the layer: {error}") from None
        return Ran("cl", self._description, launch.name)

    def users_device(self, params: ExampleParams, names: Collection[str], only: bool) -> "Device":
        from graph_validate.targets.user.cl_device import ClDevice

        return ClDevice(params, self._working_queue(), self._running)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            self._queue = None  # on a GPU, a fault takes the whole context with it
            if error.code in (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.INVALID_BUFFER_SIZE):
                raise TargetError(f"{self._description} has too little memory for this layer: {error}") from None
            raise KernelError("crash", f"The kernel crashed on the device: {error}") from None

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        assert self._player is not None
        with self._running():
            return as_tensor(self._player.play(feed, poison), self._params.layer.output)


open_backend = OpenClBackend
