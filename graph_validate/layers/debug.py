from collections.abc import Iterator, Mapping
from typing import Any

from graph_validate.core.dtypes import Shape
from graph_validate.core.geometry import Axis, Geometry
from graph_validate.core.params import ExampleParams
from graph_validate.layers.base import Layer, Sizes


class Debug(Layer):
    name = "debug"
    summary = "Send a tensor through the target unchanged, and write Arm NN's Debug record of it."
    own_keys = ("layer-name", "layer-guid", "output-slot", "dump-dir")

    def geometry(self, params: ExampleParams) -> Geometry:
        return Geometry(params.batch, Axis(params.height), Axis(params.width), params.channels, params.channels)

    def input_readings(self, shape: Shape, keys: Mapping[str, Any]) -> Iterator[Sizes]:
        if 1 <= len(shape) <= 4:
            yield from super().input_readings(shape, keys)
