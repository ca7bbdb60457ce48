"""A run as the diagnosis sees it: something that can be changed in one way and computed again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.params import ExampleParams
from graph_validate.reference.expected import Expected, Standard, moved, weighted_tiles
from graph_validate.reference.patches import Operands
from graph_validate.reference.weighted import Contraction, sums
from graph_validate.verify.compare import errors_of

Finish = Callable[[Expected, Array], Expected]


class Trial(NamedTuple):
    params: ExampleParams
    data: Operands  # a layer without weights has empty ones
    output: Array  # [pixel, channel]
    standard: Standard
    padding: int = 0
    contract: Contraction = sums
    finish: Finish | None = None  # changes an expected tile, given the actual values

    def with_params(self, **changes: Any) -> "Trial":
        return self._replace(params=self.params.changed(changes))

    def with_data(self, **changes: Any) -> "Trial":
        return self._replace(data=self.data._replace(**changes))

    @property
    def ohwi(self) -> Array:
        geometry = self.params.geometry
        return self.data.weights.reshape(geometry.out_channels, geometry.y.kernel, geometry.x.kernel, -1)

    def with_ohwi(self, weights: Array) -> "Trial":
        return self.with_data(weights=weights.reshape(self.data.weights.shape))

    def matches(self, pixels: Array) -> bool:
        """Whether the output is what this computation gives, at these output pixels."""
        params = self.params
        if not params.weighted:
            nhwc = params.changed({"shapes": params.shapes._replace(axes="nhwc")})
            expected = moved(nhwc, self.data.input)[pixels].astype(np.float64)
            slack = sum(rounding.relative for rounding in self.standard.rounding.values())
            return bool(np.allclose(self.output[pixels].astype(np.float64), expected, slack, 0, equal_nan=True))
        for tile in weighted_tiles(params, self.data, self.standard, pixels, self.padding, self.contract):
            actual = self.output[tile.pixels, tile.outputs].astype(np.float64)
            tile = self.finish(tile, actual) if self.finish else tile
            if not (errors_of(params, tile, actual)[0] <= tile.bound).all():
                return False
        return True
