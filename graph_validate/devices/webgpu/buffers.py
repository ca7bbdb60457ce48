"""A shader's buffer, with watched bytes behind it. Indices have no sign, so nothing before its start can be reached."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import SignatureError
from graph_validate.core.results import Finding
from graph_validate.devices.launch import out_of_bounds
from graph_validate.devices.webgpu.gpu import Gpu
from graph_validate.devices.webgpu.interface import Binding, Interface

LEAST_GUARD, MOST_GUARD = 2**14, 2**20  # within these, a guard is as long as its buffer, to catch a wrong stride
WORD = 4  # the size of a binding is a multiple of this


class WatchedBuffer:
    def __init__(self, gpu: Gpu, name: str, size: int, content: "Array | None", fill: int, sealed: bool) -> None:
        self._gpu, self._name, self._size, self._sealed = gpu, name, size, sealed
        room = gpu.limits["max-storage-buffer-binding-size"] - size
        guard = max(min(max(size, LEAST_GUARD), MOST_GUARD, room) // WORD * WORD - WORD, 0)
        self._written = np.full(size + -size % WORD + guard, fill, np.uint8)
        if content is not None:
            self._written[:size] = content
        self._buffer, self._now, self._end = gpu.buffer(self._written), self._written, size

    def bound_to(self, binding: Binding, interface: Interface) -> dict[str, Any]:
        """Return the buffer's range for wgpu.

        If the shader asks for the length, the range leaves the guard out, and the device drops stray writes.
        """
        padded, element = self._size + -self._size % WORD, binding.element
        if padded < binding.layout.size:
            needed = f"{binding.layout.size:,} bytes"
            raise SignatureError(f"The shader has {needed} in {binding.in_words}, and {self._name} has {self._size:,}.")
        # The rest of the last word belongs to a shader that writes whole words, or that goes by a binding's length.
        if not element or element.size >= WORD or any(each.is_measured for each in interface.bindings):
            self._end = padded
        is_exact = binding.is_measured or binding.space == "uniform"
        size = max(padded, binding.least_bytes) if is_exact else self._written.size
        return {"buffer": self._buffer, "offset": 0, "size": size}

    def faults(self) -> Iterator[Finding]:
        """Read the buffer back, and yield its stray writes. Call this after each launch that binds the buffer."""
        self._now = self._gpu.read(self._buffer)
        changed = self._now != self._written
        if changed[self._end :].any():
            yield out_of_bounds(
                "wrote", self._name, "after", self._end - self._size + int(changed[self._end :].argmax())
            )
        if self._sealed and changed[: self._size].any():
            yield out_of_bounds("wrote", self._name, "inside", 0)

    def read(self) -> Array:
        return self._now[: self._size]
