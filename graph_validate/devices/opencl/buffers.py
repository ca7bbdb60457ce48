"""Device buffers between guard zones. A read beyond a buffer finds NaN, and a write leaves a trace."""

from collections.abc import Iterator, Sequence

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.results import Finding
from graph_validate.devices.launch import NAN_FILL, Buffer, out_of_bounds
from graph_validate.devices.opencl.driver import Driver, Handle

GUARD_BYTES = 4096
# A command costs more than copying this much, so buffers up to this size share one block that is read back whole.
SMALL_BYTES = 2**17
PIECE_BYTES = 2**23  # a large buffer is filled and checked in pieces, so that the host holds no second copy


class Block:
    """One allocation on the device. The kernels get `views` of its parts, each of which has a guard at both ends."""

    def __init__(self, driver: Driver, buffers: Sequence[Buffer], guard: int) -> None:
        self._driver, self._guard, self._buffers = driver, guard, {buffer.name: buffer for buffer in buffers}
        self._fills = dict.fromkeys(self._buffers, NAN_FILL)
        self._contents = {buffer.name: buffer.content for buffer in buffers if buffer.content is not None}
        self._starts, self._size = {}, 0
        for buffer in buffers:  # a part must start at a multiple of the device's alignment, as the guard's size is
            self._starts[buffer.name] = self._size + guard
            self._size += 2 * guard + buffer.size + -buffer.size % (guard or 1)
        self._small = buffers[0].size <= SMALL_BYTES
        self._whole = self._allocated()
        self._copy: Array | None = None
        self.views = {
            name: driver.part(self._whole, start, self._buffers[name].size) if guard else self._whole
            for name, start in self._starts.items()
        }

    def _allocated(self) -> Handle:
        if self._size > (largest := self._driver.traits.largest_buffer):
            name = next(iter(self._buffers))
            raise UnsupportedError(
                f"The {name} buffer takes {self._size:,} bytes; the device's largest has {largest:,}."
            )
        if self._small:
            image = np.full(self._size, NAN_FILL, np.uint8)
            for name, content in self._contents.items():
                image[self._starts[name] : self._starts[name] + content.size] = content
            return self._driver.buffer(self._size, image)
        self._whole = self._driver.buffer(self._size)
        for name, buffer in self._buffers.items():
            self.poison(name, NAN_FILL)
            if buffer.content is not None:
                self.write(name, buffer.content)
        return self._whole

    def write(self, name: str, content: Array) -> None:
        self._contents[name] = content
        self._driver.write(self._whole, self._starts[name], content)

    def poison(self, name: str, fill: int) -> None:
        """The guards get the fill too, so that a stray write of any one value shows under one of the fills."""
        self._fills[name], total = fill, self._buffers[name].size + 2 * self._guard
        piece = np.full(min(total, PIECE_BYTES), fill, np.uint8)
        for done in range(0, total, PIECE_BYTES):
            start = self._starts[name] - self._guard + done
            self._driver.write(self._whole, start, piece[: total - done])

    def unseal(self, name: str) -> None:
        """The kernel may change what was written to it."""
        self._contents.pop(name, None)

    def _fetch(self, start: int, size: int) -> Array:
        if self._copy is not None:
            return self._copy[start : start + size]
        return self._driver.read(self._whole, start, size)

    def faults(self) -> list[Finding]:
        """Call after each run, and before `read`."""
        self._copy = None
        self._copy = self._fetch(0, self._size) if self._small else None
        return [fault for name in self._buffers for fault in self._violations(name)]

    def read(self, name: str, fresh: bool = False) -> Array:
        """With `fresh`, a kernel may have run since `faults`."""
        self._copy = None if fresh else self._copy
        return self._fetch(self._starts[name], self._buffers[name].size)

    def _violations(self, name: str) -> Iterator[Finding]:
        start, size, guard, fill = self._starts[name], self._buffers[name].size, self._guard, self._fills[name]
        for side, first in (("before", start - guard), ("after", start + size)) if guard else ():
            zone = self._fetch(first, guard)
            if zone.tobytes() != bytes([fill]) * guard:
                changed = int((zone != fill).argmax())
                yield out_of_bounds("wrote", name, side, guard - changed if side == "before" else changed)
        if (content := self._contents.get(name)) is not None:
            pieces = ((at, content[at : at + PIECE_BYTES]) for at in range(0, size, PIECE_BYTES))
            if any((self._fetch(start + at, piece.size) != piece).any() for at, piece in pieces):
                yield out_of_bounds("wrote", name, "inside", 0)


def allocate(driver: Driver, buffers: Sequence[Buffer]) -> list[Block]:
    if "oclgrind" in driver.traits.platform.lower():
        # Oclgrind checks every access against the buffer's true bounds, which guards would hide from it.
        return [Block(driver, [buffer], 0) for buffer in buffers]
    small = [buffer for buffer in buffers if buffer.size <= SMALL_BYTES]
    groups = [small, *([buffer] for buffer in buffers if buffer.size > SMALL_BYTES)]
    return [Block(driver, group, max(GUARD_BYTES, driver.traits.alignment_bits // 8)) for group in groups if group]
