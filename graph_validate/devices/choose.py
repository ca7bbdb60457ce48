"""Find the machine, or the device of a driver, that a `device` key names."""

from collections.abc import Sequence

from graph_validate.core.errors import TargetError
from graph_validate.devices.addresses import board_address
from graph_validate.devices.machines import Machine
from graph_validate.devices.qemu import Qemu
from graph_validate.devices.warm import warm


def _opened(name: str) -> Machine:
    if address := board_address(name):
        from graph_validate.devices.boards import open_board

        return open_board(address)
    return Machine() if name.lower() == "native" else Qemu(name)


def find_machine(name: str | None) -> Machine:
    return warm(("machine", name), lambda: _opened(name or "native"))


def find_device(kind: str, wanted: str | None, descriptions: Sequence[str], are_gpus: Sequence[bool]) -> int:
    """Return the device's index. `wanted` is an index or a part of a name; None picks the first GPU, if any."""
    if wanted is None:
        return are_gpus.index(True) if True in are_gpus else 0
    is_index = wanted.isdigit() and len(wanted) < 3  # a longer number is part of a name, as in Adreno 640
    for index, description in enumerate(descriptions):
        if wanted == str(index) if is_index else wanted.lower() in description.lower():
            return index
    listing = "; ".join(f"{index}: {each}" for index, each in enumerate(descriptions))
    raise TargetError(f"No {kind} device matches {wanted!r}. Give --device an index or a part of a name: {listing}.")
