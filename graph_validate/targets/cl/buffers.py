"""Device buffers between guard zones."""

from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding
from graph_validate.targets.base import out_of_bounds
from graph_validate.targets.cl.devices import cl

GUARD_BYTES = 4096
SMALL_BYTES = 2**17
PIECE_BYTES = 2**23
NAN_FILL = 0xFF


class Guarded:
    """The kernel gets `view`, the middle of a larger buffer. A read beyond it finds NaN; a write leaves a trace."""

    def __init__(self, queue: cl.CommandQueue, name: str, content: "Array | int", guard: int) -> None:
        """`content` is the data, or a size in bytes."""
        self._queue, self.name, self._guard, self._fill = queue, name, guard, NAN_FILL
        self.size = content if isinstance(content, int) else content.nbytes
        data = None if isinstance(content, int) else np.ascontiguousarray(content).reshape(-1).view(np.uint8)
        if self.size <= SMALL_BYTES:  # with no command at all, which is most of a small case's time
            whole = np.full(self.size + 2 * guard, NAN_FILL, np.uint8)
            if data is not None:
                whole[guard : guard + self.size] = data
            self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=whole)
        else:  # with no second copy on the host
            self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.size + 2 * guard)
            self.poison(NAN_FILL)
            if data is not None:
                cl.enqueue_copy(queue, self._whole, data, dst_offset=guard)
        self.view = self._whole.get_sub_region(guard, self.size) if guard else self._whole

    def poison(self, fill: int) -> None:
        self._fill, total = fill, self.size + 2 * self._guard
        piece = np.full(min(total, PIECE_BYTES), fill, np.uint8)
        for start in range(0, total, PIECE_BYTES):
            cl.enqueue_copy(self._queue, self._whole, piece[: total - start], dst_offset=start)

    def _read(self, start: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        cl.enqueue_copy(self._queue, data, self._whole, src_offset=start)
        return data

    def read(self, content: bool = True) -> tuple[Array, list[Finding]]:
        """The bytes between the guards, if `content` is wanted, and what was found in the guards."""
        guard, size = self._guard, self.size
        if content or size <= SMALL_BYTES or not guard:
            data = self._read(0, size + 2 * guard)
        else:
            data = np.concatenate([self._read(0, guard), self._read(guard + size, guard)])
        return data[guard : data.size - guard], list(self._violations(data[:guard], data[data.size - guard :]))

    def _violations(self, front: Array, back: Array) -> Iterator[Finding]:
        untouched = bytes([self._fill]) * self._guard
        if front.tobytes() != untouched:
            yield out_of_bounds("wrote", self.name, "before", self._guard - int((front != self._fill).argmax()))
        if back.tobytes() != untouched:
            yield out_of_bounds("wrote", self.name, "after", int((back != self._fill).argmax()))


def guard_size(device: cl.Device) -> int:
    """Oclgrind checks every access against the buffer's true bounds, which guards would hide from it."""
    if "oclgrind" in device.platform.name.lower():
        return 0
    return max(GUARD_BYTES, device.mem_base_addr_align // 8)
