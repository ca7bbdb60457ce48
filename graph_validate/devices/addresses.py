"""The names of the machines on which the runner runs."""

import re

BOARDS = "ssh://[user@]host[:port]", "adb://[SERIAL]"
MACHINES = "native", "qemu[:CPU]", "qemu-arm[:CPU]", "qemu-riscv64[:CPU]", *BOARDS
_SSH = r"(?i:ssh)://(?:(?P<user>\w[\w.+-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<address>[\da-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?"
_ADB = r"(?P<adb>(?i:adb))://(?P<serial>[\w\[][\w.:\[\]-]*)?"
_BOARD = re.compile(rf"(?P<board>{_SSH}|{_ADB})(?:/(?P<device>.+)?)?")


def board_address(name: str | None) -> re.Match[str] | None:
    """Parse a board's address, which may end in the name of an OpenCL device. Return None for other names."""
    address = _BOARD.fullmatch(name or "")
    return address if address and 0 < int(address["port"] or 22) < 2**16 else None


def is_machine(name: str) -> bool:
    if address := board_address(name):
        return not address["device"]
    return bool(re.fullmatch(r"(?i:native|qemu(-arm|-riscv64)?(:\w[\w.,=-]*)?)", name))


def is_opencl_device(name: str) -> bool:
    return "://" not in name or bool(board_address(name))
