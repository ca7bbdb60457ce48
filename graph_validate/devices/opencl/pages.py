"""Buffers between guard pages, for a driver whose kernels run on our own memory. src/guarded.c keeps them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError
from graph_validate.core.results import Finding
from graph_validate.devices.launch import Buffer, Poison, faults_in
from graph_validate.devices.opencl.driver import Driver, Handle

REPORT_BYTES = 2048


def place(driver: Driver, slot: int, size: int, poison: Poison) -> int:
    """Place a slot's buffer between guard pages, aligned as OpenCL promises to a kernel, and return its address."""
    alignment = max(driver.traits.alignment_bits // 8, 1)
    if not (address := driver.call("gv_guarded_or_null", slot, b"%d" % slot, size, alignment, *map(int, poison[:2]))):
        raise TargetError(f"{driver.description} ran out of memory, or of guarded buffers. Use smaller sizes.")
    return address


class Pages:
    """Has the methods of a Block. The driver works in place, so no command is needed to fill or to read a buffer."""

    def __init__(self, driver: Driver, buffers: Sequence[Buffer], poison: Poison) -> None:
        self._driver, self._sizes = driver, {buffer.name: buffer.size for buffer in buffers}
        self._slots = {name: driver.slots_used + at for at, name in enumerate(self._sizes)}
        driver.slots_used += len(buffers)
        self._addresses: dict[str, int] = {}
        self._placed: dict[str, Poison] = {}  # how each was placed last
        self.views: dict[str, Handle] = {}
        self.reset(buffers, poison)

    def _place(self, name: str, fill: int) -> int:
        if self._placed.get(name) == (poison := Poison(fill, self._guard_front)):
            return self._addresses[name]
        address, self._placed[name] = place(self._driver, self._slots[name], self._sizes[name], poison), poison
        if address != self._addresses.get(name):
            self._addresses[name], self.views[name] = address, self._driver.buffer_at(address, self._sizes[name])
        return address

    def reset(self, buffers: Sequence[Buffer], poison: Poison) -> None:
        self._guard_front = poison.guard_front
        for name, _, _, content in (buffer for buffer in buffers if buffer.name in self._sizes):
            if content is None:
                self.poison(name, poison.fill)
            else:
                self._place(name, poison.fill)
                self.write(name, content)

    @contextmanager
    def joining_writes(self) -> Iterator[None]:
        yield

    def write(self, name: str, content: Array) -> None:
        self._driver.call("memcpy", self._addresses[name], content, content.size)
        self._driver.call("gv_guarded_seal", self._slots[name])

    def poison(self, name: str, fill: int) -> None:
        self._driver.call("memset", self._place(name, fill), fill, self._sizes[name])

    def unseal(self, name: str) -> None:
        self._driver.call("gv_guarded_unseal", self._slots[name])

    def faults(self) -> list[Finding]:
        names = {str(slot): name for name, slot in self._slots.items()}
        slots = min(self._slots.values()), len(names)
        report = self._driver.fetch(REPORT_BYTES, "gv_guarded_report_on", REPORT_BYTES, *slots)
        return faults_in(report.tobytes().partition(b"\0")[0].decode(), names.__getitem__)

    def read(self, name: str, fresh: bool = False) -> Array:
        if fresh:
            self._driver.finish()
        return self._driver.fetch(self._sizes[name], "memcpy", self._addresses[name], self._sizes[name])
