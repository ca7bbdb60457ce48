from collections.abc import Mapping
from typing import Any

from graph_validate.core.geometry import Geometry
from graph_validate.core.params import ExampleParams
from graph_validate.layers.base import Sizes
from graph_validate.layers.window import WINDOW_KEYS, WindowLayer, window_axes


class Depthwise(WindowLayer):
    name = "depthwise"
    summary = "Validate a depthwise convolution."
    own_keys = ("depth-multiplier", *WINDOW_KEYS)
    methods = ("gemv", "optimized3x3")
    weights_layouts = ("1hwo", "o1hw", "hwim")

    def geometry(self, params: ExampleParams) -> Geometry:
        outputs = params.channels * params.depth_multiplier
        return Geometry(params.batch, *window_axes(params), params.channels, outputs, groups=params.channels)

    def weights_sizes(self, geometry: Geometry) -> Sizes:
        outputs, inputs = geometry.out_channels, geometry.channels
        return {
            "1": 1,
            "h": geometry.y.kernel,
            "w": geometry.x.kernel,
            "o": outputs,
            "i": inputs,
            "m": outputs // inputs,
        }

    def keys_from_weights(self, sizes: Sizes, keys: Mapping[str, Any]) -> Sizes:
        if "m" in sizes:
            channels, multiplier = sizes["i"], sizes["m"]
        else:
            channels = keys.get("channels", max(sizes["o"] // keys.get("depth-multiplier", 1), 1))
            multiplier = max(sizes["o"] // channels, 1)
        window = {"weights-height": sizes["h"], "weights-width": sizes["w"]}
        return {**window, "channels": channels, "depth-multiplier": multiplier}
