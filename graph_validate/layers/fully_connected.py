import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from graph_validate.core.dtypes import Shape
from graph_validate.core.geometry import Geometry, Shapes
from graph_validate.core.params import ExampleParams, WeightParams, key_names
from graph_validate.layers.base import Layer, Sizes


def _sizes_for(inputs: int, keys: Mapping[str, Any]) -> Sizes:
    """Height, width and channels that flatten to `inputs`. The width takes what the given sizes leave."""
    height, channels = keys.get("height", 1), keys.get("channels", 1)
    if inputs % (height * channels):
        height = channels = 1
    return {"height": height, "width": inputs // (height * channels), "channels": channels}


class FullyConnected(Layer):
    name = "fully-connected"
    summary = "Validate a fully connected layer."
    own_keys = ("num-outputs", "weights-as-inputs", *key_names(WeightParams))
    defaults: ClassVar[Mapping[str, Any]] = {"height": 1, "width": 37, "channels": 1}
    weights_layouts = ("oi", "oi", "io")

    def geometry(self, params: ExampleParams) -> Geometry:
        inputs = params.height * params.width * params.channels
        return Geometry(params.batch, channels=inputs, out_channels=params.num_outputs)

    def shapes(self, params: ExampleParams, geometry: Geometry) -> Shapes:
        inputs, outputs = geometry.channels, geometry.out_channels
        return Shapes((params.batch, inputs), (params.batch, outputs), "nc", (outputs, inputs), "oi")

    def weights_sizes(self, geometry: Geometry) -> Sizes:
        return {"o": geometry.out_channels, "i": geometry.channels}

    def input_readings(self, shape: Shape, keys: Mapping[str, Any]) -> Iterator[Sizes]:
        if len(shape) == 4:
            yield from super().input_readings(shape, keys)
        batch = shape[0] if len(shape) > 1 else 1
        yield {"batch": batch, **_sizes_for(math.prod(shape) // batch, keys)}
        if len(shape) > 2 and batch == 1:  # an extra axis in front of the batch
            yield from self.input_readings(shape[1:], keys)

    def keys_from_weights(self, sizes: Sizes, keys: Mapping[str, Any]) -> Sizes:
        return {"num-outputs": sizes["o"], **_sizes_for(sizes["i"], keys)}
