"""Try each target and device with a real kernel."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from rich.text import Text

from graph_validate.core.errors import InputError, TargetError, excerpt
from graph_validate.core.text import printable
from graph_validate.devices.addresses import BOARDS, board_address
from graph_validate.devices.child import OUTPUT_TAIL
from graph_validate.files.write import atomic_file, check_writable
from graph_validate.report.terminal import make_console
from graph_validate.report.text import headline
from graph_validate.targets.hosted import HostedBackend
from graph_validate.targets.table import TARGETS
from graph_validate.validation import validate


class Status(NamedTuple):
    target: str
    device: str | None
    works: bool
    detail: str  # what ran, or the cause and the fix


def _try(target: str, device: str | None) -> Status:
    result = validate(**TARGETS[target].trial, target=target, device=device)
    cause = headline(result).removesuffix(OUTPUT_TAIL)
    if cause.endswith(":"):  # a compiler's log follows
        cause = result.findings[-1].message
    return Status(target, device, bool(result), str(result.ran.device) if result else cause)


def _statuses(name: str, board: str | None) -> Iterator[Status]:
    target = TARGETS[name]
    devices = (board,) if board and target.probes else target.probes
    if devices is None:
        try:
            with closing(HostedBackend(target.module, board)) as backend:
                devices = tuple(
                    f"{board}/{at}" if board else str(at) for at in range(len(backend.set_up("device_names")))
                )
        except TargetError as error:
            yield Status(name, board, False, str(error))
            devices = ()
        devices += () if board else target.more_probes
    yield from (_try(name, device) for device in devices)


def list_devices(json_path: str | None, board: str | None) -> int:
    address = board_address(board)
    if board is not None and (not address or address["device"]):
        raise InputError(f"--device must be {' or '.join(BOARDS)}, not {excerpt(board)}.")
    names = [name for name, target in TARGETS.items() if not board or (target.is_device and target.is_device(board))]
    if json_path not in (None, "-"):
        check_writable(str(json_path))
    console, statuses = make_console(stderr=json_path == "-"), []
    for status in (each for name in names for each in _statuses(name, address and address["board"])):
        statuses.append(status)
        flags = f"--target {status.target}" + (f" --device {status.device}" if status.device else "")
        mark = ("works  ", "green") if status.works else ("cannot ", "yellow")
        console.print(Text.assemble(mark, (f"{flags} ".ljust(36), "bold"), printable(status.detail, keep="\n")))
    if not board:
        console.print(Text(f"A board or a phone: graph-validate devices --device {' or '.join(BOARDS)}", "dim"))
    text = json.dumps({"format": 1, "devices": [status._asdict() for status in statuses]}) + "\n"
    if json_path == "-":
        print(text, end="")
    elif json_path:
        with atomic_file(json_path) as file:
            file.write(text.encode())
    return 0
