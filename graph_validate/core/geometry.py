"""The sizes of a layer. Every layer is described as a window that slides over NHWC images."""

from typing import NamedTuple

from graph_validate.core.dtypes import Shape


class Axis(NamedTuple):
    """The window along the rows or the columns."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1


class Geometry(NamedTuple):
    batch: int = 1
    y: Axis = Axis()
    x: Axis = Axis()
    channels: int = 1
    out_channels: int = 1
    groups: int = 1

    @property
    def taps(self) -> int:
        return self.y.kernel * self.x.kernel

    @property
    def depth(self) -> int:
        """The number of products in one output."""
        return self.taps * self.channels // self.groups

    @property
    def out_pixels(self) -> int:
        return self.batch * self.y.outputs * self.x.outputs

    @property
    def out_nhwc(self) -> Shape:
        return self.batch, self.y.outputs, self.x.outputs, self.out_channels

    @property
    def padded(self) -> bool:
        return bool(self.y.before or self.y.after or self.x.before or self.x.after)


class Shapes(NamedTuple):
    """The tensors as a target gets and returns them. The axes are one letter each, such as "nhwc"."""

    input: Shape = ()
    output: Shape = ()
    axes: str = ""
    weights: Shape = ()
    weights_axes: str = ""


def permutation(source: str, wanted: str) -> tuple[int, ...]:
    """The argument of `transpose` that turns axes in the order `source` into the order `wanted`."""
    return tuple(source.index(axis) for axis in wanted)
