"""What every layer declares."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

from graph_validate.core.dtypes import Shape
from graph_validate.core.geometry import Geometry, Shapes
from graph_validate.core.params import (
    KEYS,
    ExampleParams,
    FileParams,
    InputParams,
    KernelParams,
    LabelParams,
    LimitParams,
    OutputParams,
    RunParams,
    key_names,
)
from graph_validate.core.values import Kind, choice

INPUT_AXIS_KEYS = {"n": "batch", "h": "height", "w": "width", "c": "channels"}
Sizes = dict[str, int]


def placements(shape: Shape, axes: str) -> Iterator[Sizes]:
    """Each way to read `shape` as `axes` by adding or dropping axes of length 1, at the front first."""
    if len(shape) <= len(axes):
        for missing in combinations(range(len(axes)), len(axes) - len(shape)):
            sizes = iter(shape)
            yield {axis: 1 if index in missing else next(sizes) for index, axis in enumerate(axes)}
    elif len(shape) <= 2 * len(axes) + 2:
        ones = [index for index, size in enumerate(shape) if size == 1]
        for dropped in combinations(ones, len(shape) - len(axes)):
            yield dict(zip(axes, (size for index, size in enumerate(shape) if index not in dropped), strict=True))


class Layer:
    name: ClassVar[str]
    summary: ClassVar[str]
    own_keys: ClassVar[tuple[str, ...]]
    defaults: ClassVar[Mapping[str, Any]] = {}
    methods: ClassVar[tuple[str, ...]] = ()
    weights_layouts: ClassVar[tuple[str, ...]] = ()  # first the default for nhwc, then that for nchw

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Every key that applies, with its parser."""
        first = key_names(LabelParams, RunParams, InputParams)
        last = key_names(OutputParams, FileParams, LimitParams, KernelParams)
        kinds = {name: KEYS[name].kind for name in (*first, *self.own_keys, *last)}
        if self.methods:
            kinds["method"] = choice("default", *self.methods)
        if self.weights_layouts:
            kinds["weights-layout"] = choice(*dict.fromkeys(self.weights_layouts))
        return kinds

    def complete(self, params: ExampleParams, given: Mapping[str, Any]) -> ExampleParams:
        """Check the sizes, and fill in what follows from them."""
        geometry = self.geometry(params)
        return params.changed({"geometry": geometry, "shapes": self.shapes(params, geometry)})

    def geometry(self, params: ExampleParams) -> Geometry:
        raise NotImplementedError

    def shapes(self, params: ExampleParams, geometry: Geometry) -> Shapes:
        inputs = dict(zip("nhwc", (params.batch, params.height, params.width, params.channels), strict=True))
        outputs = dict(zip("nhwc", geometry.out_nhwc, strict=True))
        axes = params.layout
        return Shapes(tuple(inputs[axis] for axis in axes), tuple(outputs[axis] for axis in axes), axes)

    def default_weights_layout(self, layout: str) -> str:
        return self.weights_layouts[layout == "nchw"]

    def weights_sizes(self, geometry: Geometry) -> Sizes:
        """The length of each axis that a weights layout can name."""
        return {}

    def input_readings(self, shape: Shape, keys: Mapping[str, Any]) -> Iterator[Sizes]:
        """The sizes that an input file of this shape can stand for, the likeliest first."""
        for sizes in placements(shape, keys.get("input-layout") or keys.get("layout", "nhwc")):
            yield {INPUT_AXIS_KEYS[axis]: size for axis, size in sizes.items()}

    def keys_from_weights(self, sizes: Sizes, keys: Mapping[str, Any]) -> Sizes:
        """The keys that follow from the axes of a weights file. Those in `keys` already have the last word."""
        return {}
