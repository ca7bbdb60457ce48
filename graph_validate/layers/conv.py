from collections.abc import Mapping
from typing import Any

from graph_validate.core.errors import InputError
from graph_validate.core.geometry import Geometry
from graph_validate.core.params import ExampleParams
from graph_validate.layers.base import Sizes
from graph_validate.layers.window import WINDOW_KEYS, WindowLayer, window_axes


class Conv(WindowLayer):
    name = "conv"
    summary = "Validate a 2-D convolution."
    own_keys = ("ofm", "groups", *WINDOW_KEYS)
    methods = ("gemm", "direct", "winograd")
    weights_layouts = ("ohwi", "oihw", "hwio")

    def geometry(self, params: ExampleParams) -> Geometry:
        for name, count in (("channels", params.channels), ("ofm", params.ofm)):
            if count % params.groups:
                raise InputError(f"groups is {params.groups}, which does not divide {name} ({count}).")
        return Geometry(params.batch, *window_axes(params), params.channels, params.ofm, params.groups)

    def weights_sizes(self, geometry: Geometry) -> Sizes:
        inputs = geometry.channels // geometry.groups
        return {"o": geometry.out_channels, "h": geometry.y.kernel, "w": geometry.x.kernel, "i": inputs}

    def keys_from_weights(self, sizes: Sizes, keys: Mapping[str, Any]) -> Sizes:
        channels = sizes["i"] * keys.get("groups", 1)
        return {"ofm": sizes["o"], "weights-height": sizes["h"], "weights-width": sizes["w"], "channels": channels}
