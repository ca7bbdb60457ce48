"""Find the machine that a `device` key names."""

from graph_validate.devices.addresses import board_address
from graph_validate.devices.machines import Machine, Qemu
from graph_validate.devices.warm import warm

CORES_OF_32_BITS = "cortex-a7", "cortex-a8", "cortex-a9", "cortex-a15"


def _opened(name: str) -> Machine:
    if address := board_address(name):
        from graph_validate.devices.boards import open_board

        return open_board(address)
    kind, _, cpu = name.lower().partition(":")
    is_32_bit = kind == "qemu-arm" or cpu.partition(",")[0] in CORES_OF_32_BITS
    return Machine() if kind == "native" else Qemu("arm" if is_32_bit else "aarch64", cpu)


def find_machine(name: str | None) -> Machine:
    return warm(("machine", name), lambda: _opened(name or "native"))
