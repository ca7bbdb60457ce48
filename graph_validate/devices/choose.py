"""Find the machine that a `device` key names."""

from graph_validate.devices.addresses import SSH_DEVICE
from graph_validate.devices.machines import Machine, Qemu
from graph_validate.devices.warm import warm


def _opened(name: str) -> Machine:
    if address := SSH_DEVICE.fullmatch(name):
        from graph_validate.devices.ssh import Board

        return Board(address)
    kind, _, cpu = name.lower().partition(":")
    return Qemu(cpu) if kind == "qemu" else Machine()


def find_machine(name: str | None) -> Machine:
    return warm(("machine", name), lambda: _opened(name or "native"))
