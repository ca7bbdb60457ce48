"""Space-to-depth and Debug on an OpenCL device."""

import math

from graph_validate.core.dtypes import numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.targets.cl.devices import cl
from graph_validate.targets.cl.layer import DeviceLayer
from graph_validate.targets.cl.programs import our_kernels

_INTEGERS = {1: "uchar", 2: "ushort", 4: "uint"}


class MovingLayer(DeviceLayer):
    def __init__(self, queue: cl.CommandQueue, params: ExampleParams, method: str) -> None:
        super().__init__(queue, params, method)
        self.name = f"{method}_{params.type}"
        stored = f"-Dstored={_INTEGERS[numpy_dtype(params.type).itemsize]}"
        self._kernel = our_kernels(queue.context, ("move.cl",), (stored,), params.build_options or "")[method]

    def enqueue(self) -> list[cl.Event]:
        return [self.launch(self._kernel, math.prod(self.params.shapes.input), self.layer, self.input, self.output)]
