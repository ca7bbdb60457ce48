"""Where the C sources are."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from graph_validate.devices.launch import Sources, Unit
from graph_validate.targets.layer_struct import LAYER_HEADER

SOURCES = Path(__file__).with_name("src")
HEADER_FOLDERS = (str(LAYER_HEADER.parent), str(LAYER_HEADER.with_name("include")), str(SOURCES))


def our_sources(units: Iterable[Unit], build_options: str | None) -> Sources:
    """Return the Sources of one of our programs. Each unit's path is a name in src/."""
    options = tuple(shlex.split(build_options or ""))
    placed = (unit._replace(path=str(SOURCES / unit.path), options=(*options, *unit.options)) for unit in units)
    return Sources(tuple(placed), options, HEADER_FOLDERS)
