"""Try each target and device with a real kernel."""

import json
from collections.abc import Iterator
from itertools import chain, starmap
from typing import NamedTuple

from rich.text import Text

from graph_validate.core.errors import TargetError
from graph_validate.core.text import printable
from graph_validate.files.write import atomic_file, check_writable
from graph_validate.report.terminal import make_console
from graph_validate.report.text import headline
from graph_validate.targets.hosted import HostedBackend
from graph_validate.targets.table import TARGETS, Target
from graph_validate.validation import validate


class Status(NamedTuple):
    target: str
    device: str | None
    works: bool
    detail: str  # what ran, or the cause and the fix


def _try(target: str, device: str | None) -> Status:
    result = validate("conv", target=target, device=device, height=5, width=5, channels=4, ofm=32)
    return Status(target, device, bool(result), str(result.ran.device) if result else headline(result))


def _statuses(name: str, target: Target) -> Iterator[Status]:
    devices = target.probes
    if devices is None:
        try:
            backend = HostedBackend(target.module, None)
            devices = tuple(map(str, range(len(backend.set_up("device_names")))))
            backend.close()
        except TargetError as error:
            yield Status(name, None, False, str(error))
            return
    yield from (_try(name, device) for device in devices)


def list_devices(json_path: str | None) -> int:
    if json_path not in (None, "-"):
        check_writable(str(json_path))
    console, statuses = make_console(stderr=json_path == "-"), []
    for status in chain.from_iterable(starmap(_statuses, TARGETS.items())):
        statuses.append(status)
        flags = f"--target {status.target}" + (f" --device {status.device}" if status.device else "")
        mark = ("works  ", "green") if status.works else ("cannot ", "yellow")
        console.print(Text.assemble(mark, (flags.ljust(36), "bold"), printable(status.detail)))
    console.print(Text("A board: --target neon --device ssh://[user@]host[:port]", "dim"))
    text = json.dumps({"format": 1, "devices": [status._asdict() for status in statuses]}) + "\n"
    if json_path == "-":
        print(text, end="")
    elif json_path:
        with atomic_file(json_path) as file:
            file.write(text.encode())
    return 0
