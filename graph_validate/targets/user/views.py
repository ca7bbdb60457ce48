"""A tensor as a view of a larger buffer: with gaps along its axes, or with a start that is not the buffer's."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.results import Finding
from graph_validate.devices.launch import EVERY_GAP

START = -1  # in place of an axis, for the gap before the first element
LONGEST_INNER_GAP = 3  # between neighbouring elements, where a gap multiplies the buffer's size


class View(NamedTuple):
    """Where a tensor's elements lie in a buffer. `itemsize`, `strides` and `start` are in bytes."""

    shape: Shape
    itemsize: int
    strides: Shape
    start: int = 0

    @property
    def end(self) -> int:
        """The end of the last element. The buffer ends there too, so that its guard catches an access beyond."""
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return self.start + last + self.itemsize if all(self.shape) else 0

    @property
    def has_gaps(self) -> bool:
        return self.end > math.prod(self.shape) * self.itemsize

    def within(self, buffer: Array) -> Array:
        """Return a writable array of the elements' bytes within the buffer."""
        return np.ndarray((*self.shape, self.itemsize), np.uint8, buffer, self.start, (*self.strides, 1))


def view_of(shape: Shape, itemsize: int, gaps: Mapping[int, int]) -> View:
    """Return the view of a tensor with these gaps, which are in elements, by axis."""
    strides, inner = list[int](), 1
    for axis in reversed(range(len(shape))):
        strides.insert(0, inner + gaps.get(axis, 0))
        inner = strides[0] * shape[axis]
    return View(shape, itemsize, tuple(itemsize * each for each in strides), itemsize * gaps.get(START, 0))


class Gaps:
    """The gaps that the buffers of one run may have. `turn` says which of them open, as `Poison.gaps` does."""

    def __init__(self, turn: int) -> None:
        self._turn, self._count = turn, 0
        self._opened: list[tuple[int, str]] = []

    def view(self, name: str, shape: Shape, itemsize: int, multiples: Mapping[int, int]) -> View:
        """Return a buffer's view. A gap may open on each axis in `multiples`, and is a multiple of so many elements."""
        gaps = {}
        for axis, multiple in sorted(multiples.items()):
            if self._turn in (EVERY_GAP, EVERY_GAP + 1 + self._count):
                # Odd gaps break any alignment, and gaps of different sizes show a stride that is taken for another.
                is_inner = axis == len(shape) - 1
                gaps[axis] = multiple * (1 + self._count % LONGEST_INNER_GAP if is_inner else 1 + 2 * self._count)
            self._count += 1
        view, dense = view_of(shape, itemsize, gaps), view_of(shape, itemsize, {})
        for axis in gaps:
            if axis == START:
                self._opened.append((axis, f"{name} starts {view.start} bytes into its buffer"))
            else:
                padded, usual = (each.strides[axis] // itemsize for each in (view, dense))
                self._opened.append((axis, f"{name} has a stride of {padded} in place of {usual}"))
        return view

    @property
    def turns(self) -> int:
        """The number of runs beyond the dense one: one with every gap, and, if there are several, one for each."""
        return self._count + 1 if self._count > 1 else self._count

    @property
    def finding(self) -> Finding | None:
        """The finding to report if the output is wrong only with these gaps."""
        if not self._opened:
            return None
        code = "view-offset" if all(axis == START for axis, _ in self._opened) else "row-pitch"
        held = ", and ".join(wording for _, wording in self._opened)
        return Finding(code, f"The output is right on dense tensors, and wrong when {held}.")
