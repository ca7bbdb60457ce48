from collections.abc import Mapping
from typing import Any, ClassVar

from graph_validate.core.errors import InputError
from graph_validate.core.geometry import Axis, Geometry
from graph_validate.core.params import ExampleParams
from graph_validate.layers.base import Layer


class SpaceToDepth(Layer):
    name = "space-to-depth"
    summary = "Validate a space-to-depth layer, bit for bit."
    own_keys = ("block-size",)
    defaults: ClassVar[Mapping[str, Any]] = {"height": 12, "width": 24}

    def geometry(self, params: ExampleParams) -> Geometry:
        block = params.block_size
        for name, size in (("height", params.height), ("width", params.width)):
            if size % block:
                raise InputError(f"block-size is {block}, which does not divide {name} ({size}).")
        rows, columns = Axis(params.height, block, block), Axis(params.width, block, block)
        return Geometry(params.batch, rows, columns, params.channels, params.channels * block * block)
