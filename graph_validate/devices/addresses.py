"""The names of the machines on which the runner runs."""

import re

MACHINES = ("native", "qemu", "qemu:CPU", "ssh://[user@]host[:port]")
SSH_DEVICE = re.compile(
    r"(?i:ssh)://(?:(?P<user>\w[\w.+-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<address>[\da-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?/?"
)


def is_machine(name: str) -> bool:
    if remote := SSH_DEVICE.fullmatch(name):
        return 0 < int(remote["port"] or 22) < 2**16
    return bool(re.fullmatch(r"(?i:native|qemu(:\w[\w.,=-]*)?)", name))
