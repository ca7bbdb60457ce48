"""A window that slides over images: its sizes, and what lies under it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer

PADDING = -1


class Axis(NamedTuple):
    """The window along the rows or the columns."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    outputs: int = 0
    transposed: bool = False  # the window slides over the output, and the pads crop it

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def same_pads(self) -> tuple[int, int]:
        """Return the pads that leave size / stride outputs, rounded up. An odd pad goes behind."""
        total = max((-(-self.size // self.stride) - 1) * self.stride + self.reach - self.size, 0)
        return total // 2, total - total // 2

    def taps(self, outputs: Array) -> tuple[Array, Array]:
        """Return, as [output, tap], the input position and whether it lies inside the input."""
        if self.transposed:
            spread = outputs[:, None] + self.before - np.arange(self.kernel) * self.dilation
            positions, between = np.divmod(spread, self.stride)
            return positions, (between == 0) & (positions >= 0) & (positions < self.size)
        positions = outputs[:, None] * self.stride - self.before + np.arange(self.kernel) * self.dilation
        return positions, (positions >= 0) & (positions < self.size)

    def reached_by(self, outputs: range) -> tuple[range, int]:
        """Return the inputs under these outputs, at least one, and the leading pad that gives the same outputs."""
        positions, inside = self.taps(np.arange(outputs.start, outputs.stop))
        first, last = (int(each) for each in np.percentile(positions[inside], (0, 100))) if inside.any() else (0, 0)
        moved = outputs.start - first * self.stride if self.transposed else first - outputs.start * self.stride
        return range(first, last + 1), self.before + moved

    def meets_padding(self) -> Array:
        outputs = np.arange(self.outputs)
        first = outputs + self.before - self.reach + 1 if self.transposed else outputs * self.stride - self.before
        end = (self.size - 1) * self.stride + 1 if self.transposed else self.size
        meets: Array = (first < 0) | (first + self.reach > end)
        return meets


class Window(NamedTuple):
    batch: int
    y: Axis
    x: Axis

    @property
    def taps(self) -> int:
        return self.y.kernel * self.x.kernel

    @property
    def out_pixels(self) -> int:
        return self.batch * self.y.outputs * self.x.outputs

    @property
    def border(self) -> "Array | None":
        """A mask, as [h, w], of the outputs whose window reaches into the padding."""
        return self.y.meets_padding()[:, None] | self.x.meets_padding() if self.padded else None

    @property
    def padded(self) -> bool:
        return bool(self.y.transposed or self.y.before or self.y.after or self.x.before or self.x.after)

    def pixels_under(self, outputs: Array) -> Array:
        """Return, as [output pixel, tap], the input pixel under each tap, or PADDING."""
        image, rest = np.divmod(outputs, self.y.outputs * self.x.outputs)
        out_y, out_x = np.divmod(rest, self.x.outputs)
        (rows, rows_inside), (columns, columns_inside) = self.y.taps(out_y), self.x.taps(out_x)
        index = ((image[:, None] * self.y.size + rows) * self.x.size)[:, :, None] + columns[:, None, :]
        inside = rows_inside[:, :, None] & columns_inside[:, None, :]
        return np.where(inside, index, PADDING).reshape(len(outputs), -1)


@lru_cache(maxsize=2)
def all_pixels_under(window: Window) -> Array:
    """The result is cached, since every pass of a case asks again."""
    return window.pixels_under(np.arange(window.out_pixels))


def is_transposed(layer: Layer) -> bool:
    return "output-padding-x" in layer.attrs


def window_of(layer: Layer, height: int, width: int) -> Window:
    """A tensor that is no image counts as images of one pixel."""
    get, x, y = layer.attrs.get, layer.input, layer.output
    steps_y = get("stride-y", 1), get("dilation-y", 1), get("padding-top", 0), get("padding-bottom", 0)
    steps_x = get("stride-x", 1), get("dilation-x", 1), get("padding-left", 0), get("padding-right", 0)
    rows = Axis(x.length("h"), height, *steps_y, y.length("h"), is_transposed(layer))
    columns = Axis(x.length("w"), width, *steps_x, y.length("w"), is_transposed(layer))
    return Window(x.length("n"), rows, columns)
