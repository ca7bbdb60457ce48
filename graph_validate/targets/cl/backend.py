"""The OpenCL backend, as the host process runs it."""

import numpy as np

from graph_validate.core.dtypes import Array, Tensors
from graph_validate.core.errors import KernelError, TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.targets.base import Backend, Poison, Run
from graph_validate.targets.cl.devices import all_devices, cl, describe, pick_device
from graph_validate.targets.cl.layer import DeviceLayer
from graph_validate.targets.cl.move import MovingLayer
from graph_validate.targets.cl.programs import our_kernels
from graph_validate.targets.cl.user import UserLayer
from graph_validate.targets.cl.weighted import WeightedLayer
from graph_validate.targets.kernel_table import choose_method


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
            kernel = our_kernels(context, ("move.cl",), ("-Dstored=uint",), "")["copy"]
            for index, argument in enumerate((None, None, None, np.int32(0))):
                kernel.set_arg(index, argument)
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,)).wait()
            self._queue = queue
        return self._queue

    def prepare(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Ran:
        self._layer: DeviceLayer | None = None  # frees the last layer's buffers first
        try:
            queue = self._working_queue()
            if params.kernel:
                self._layer = UserLayer(queue, params, params.kernel)
            elif params.weighted:
                self._layer = WeightedLayer(queue, params, choose_method(params), bias)
            else:
                self._layer = MovingLayer(queue, params, choose_method(params))
            self._layer.set_weights(weights, bias)
        except cl.Error as error:
            raise TargetError(f"{self._description} could not prepare the layer: {error}") from None
        return Ran("cl", self._description, self._layer.name)

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        assert self._layer is not None
        try:
            return self._layer.run(feed, poison)
        except cl.Error as error:
            self._queue = None  # on a GPU, a fault takes the whole context with it
            if error.code in (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.INVALID_BUFFER_SIZE):
                raise TargetError(f"{self._description} has too little memory for this layer: {error}") from None
            raise KernelError("crash", f"The kernel crashed on the device: {error}") from None


open_backend = OpenClBackend
