"""Device buffers between guard zones. A read beyond a buffer finds poison, and a write leaves a trace."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.results import Finding
from graph_validate.devices.launch import Buffer, Poison, out_of_bounds
from graph_validate.devices.opencl.driver import Driver, Handle
from graph_validate.devices.opencl.pages import Pages

GUARD_BYTES = 4096
# A command costs more than copying this much, so buffers up to this size share one block that is read back whole.
SMALL_BYTES = 2**17
PIECE_BYTES = 2**23  # a large buffer is filled and checked in pieces, so that the host holds no second copy


def _check_size(driver: Driver, name: str, size: int) -> None:
    if size > (largest := driver.traits.largest_buffer):
        raise UnsupportedError(f"The {name} buffer takes {size:,} bytes; the device's largest has {largest:,}.")


class Block:
    """One allocation on the device. The kernels get `views` of its parts, each of which has a guard at both ends."""

    def __init__(self, driver: Driver, buffers: Sequence[Buffer], guard: int, poison: Poison) -> None:
        self._driver, self._guard, self._buffers = driver, guard, {buffer.name: buffer for buffer in buffers}
        self._starts, self._size = {}, 0
        for buffer in buffers:  # a part must start at a multiple of the device's alignment, as the guard's size is
            self._starts[buffer.name] = self._size + guard
            self._size += 2 * guard + buffer.size + -buffer.size % (guard or 1)
        _check_size(driver, buffers[0].name, self._size)
        self._small = buffers[0].size <= SMALL_BYTES
        self._copy: Array | None = None
        self._unsent: list[int] | None = None  # the ends of the writes that are being joined
        self._whole: Handle = None if self._small else driver.buffer(self._size)
        self.reset(buffers, poison)
        self.views = {
            name: driver.part(self._whole, start, self._buffers[name].size) if guard else self._whole
            for name, start in self._starts.items()
        }

    def reset(self, buffers: Sequence[Buffer], poison: Poison) -> None:
        """Give each part the content of its buffer among `buffers`, and all other bytes the fill."""
        self._fills = dict.fromkeys(self._buffers, fill := poison.fill)
        self._contents = {
            name: content for name, *_, content in buffers if name in self._buffers and content is not None
        }
        if not self._small:
            for name in self._buffers:
                self.poison(name, fill)
                if name in self._contents:
                    self.write(name, self._contents[name])
            return
        self._image = np.full(self._size, fill, np.uint8)  # all that we wrote
        for name, content in self._contents.items():
            self._image[self._starts[name] : self._starts[name] + content.size] = content
        if self._whole is None:
            self._whole = self._driver.buffer(self._size, self._image)
        else:
            self._driver.write(self._whole, 0, self._image)

    def _send(self, start: int, content: Array) -> None:
        if self._small:
            self._image[start : start + content.size] = content
        if self._small and self._unsent is not None:
            self._unsent += start, start + content.size
        else:
            self._driver.write(self._whole, start, content)

    @contextmanager
    def joining_writes(self) -> Iterator[None]:
        """Send the writes to the inputs and the output as one. `allocate` puts nothing between them that must last."""
        self._unsent = ends = list[int]()
        try:
            yield
        finally:
            self._unsent = None
        if ends:
            self._driver.write(self._whole, min(ends), self._image[min(ends) : max(ends)])

    def write(self, name: str, content: Array) -> None:
        self._contents[name] = content
        self._send(self._starts[name], content)

    def poison(self, name: str, fill: int) -> None:
        """Fill a buffer and its guards. A stray write of any one value then shows under one of the fills."""
        self._fills[name], total = fill, self._buffers[name].size + 2 * self._guard
        piece = np.full(min(total, PIECE_BYTES), fill, np.uint8)
        for done in range(0, total, PIECE_BYTES):
            self._send(self._starts[name] - self._guard + done, piece[: total - done])

    def unseal(self, name: str) -> None:
        """Allow the kernel to change the buffer's content."""
        self._contents.pop(name, None)

    def _fetch(self, start: int, size: int) -> Array:
        if self._copy is not None:
            return self._copy[start : start + size]
        return self._driver.read(self._whole, start, size)

    def faults(self) -> list[Finding]:
        """Return the kernel's stray writes. Call this after each run, and before `read`."""
        self._copy = None
        self._copy = self._fetch(0, self._size) if self._small else None
        if self._copy is not None and self._is_intact(self._copy):
            return []
        return [fault for name in self._buffers for fault in self._violations(name)]

    def _is_intact(self, copy: Array) -> bool:
        """Whether only the buffers that the kernel may write have changed. One comparison covers all parts."""
        changed = copy != self._image
        for name in self._buffers.keys() - self._contents.keys():
            changed[self._starts[name] : self._starts[name] + self._buffers[name].size] = False
        return not changed.any()

    def read(self, name: str, fresh: bool = False) -> Array:
        """Return a buffer's bytes. Set `fresh` if a kernel may have run since `faults`."""
        if fresh:
            self._copy = None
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


def allocate(driver: Driver, buffers: Sequence[Buffer], poison: Poison) -> list[Block | Pages]:
    if driver.traits.is_oclgrind:
        # Oclgrind checks every access against the buffer's true bounds, which guards would hide from it.
        return [Block(driver, [buffer], 0, poison) for buffer in buffers]
    small = [buffer for buffer in buffers if buffer.size <= SMALL_BYTES]
    small.sort(key=lambda buffer: buffer.kind in ("input", "output"))
    groups = [group for group in (small, *([buffer] for buffer in buffers if buffer.size > SMALL_BYTES)) if group]
    if driver.works_in_place:
        for buffer in buffers:
            _check_size(driver, buffer.name, buffer.size)
        return [Pages(driver, group, poison) for group in groups]
    guard = max(GUARD_BYTES, driver.traits.alignment_bits // 8)
    return [Block(driver, group, guard, poison) for group in groups]
