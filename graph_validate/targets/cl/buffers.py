"""Device buffers between guard zones."""

from collections.abc import Iterator

import numpy as np

from graph_validate.dtypes import Array
from graph_validate.result import Finding
from graph_validate.targets.base import out_of_bounds
from graph_validate.targets.cl.devices import cl

GUARD_BYTES = 4096
NAN_FILL = 0xFF


class Guarded:
    """The kernel gets `view`, the middle of a larger buffer. A read beyond it finds NaN; a write leaves a trace."""

    def __init__(self, queue: cl.CommandQueue, name: str, content: "Array | int", guard: int) -> None:
        """`content` is the data, or a size in bytes."""
        self._queue, self.name, self._guard, self._fill = queue, name, guard, NAN_FILL
        self.size = content if isinstance(content, int) else content.nbytes
        whole = np.full(self.size + 2 * guard, NAN_FILL, np.uint8)
        if not isinstance(content, int):
            whole[guard : guard + self.size] = np.ascontiguousarray(content).reshape(-1).view(np.uint8)
        self._whole = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=whole)
        self.view = self._whole.get_sub_region(guard, self.size) if guard else self._whole

    def poison(self, fill: int) -> None:
        self._fill = fill
        cl.enqueue_copy(self._queue, self._whole, np.full(self.size + 2 * self._guard, fill, np.uint8))

    def _read(self, start: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        cl.enqueue_copy(self._queue, data, self._whole, src_offset=start)
        return data

    def read(self, content: bool = True) -> tuple[Array, list[Finding]]:
        """The bytes between the guards, if `content` is wanted, and what was found in the guards."""
        guard, size = self._guard, self.size
        if content or size < 16 * GUARD_BYTES or not guard:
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
