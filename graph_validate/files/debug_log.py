"""Read Arm NN's Debug records, alone or among the other lines of a log."""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, NamedTuple

from graph_validate.core.dtypes import Array, Rounding, Shape
from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.limits import MAX_TEXT_BYTES
from graph_validate.files.encoding import open_text
from graph_validate.files.numbers import NotANumberError, PrintedNumbers
from graph_validate.files.source import OPEN_ARCHIVES, Source, version_of

MARKER = '"layerGuid"'
# Not a JSON parser: Arm NN leaves the name unescaped, and prints nan and inf bare.
_HEAD = re.compile(
    r':\s*\d+,\s*"layerName":\s*"(?P<name>.{0,4096}?)",\s*"outputSlot":\s*(?P<slot>\d{1,9}),\s*'
    r'"shape":\s*\[(?P<shape>\s*\d{1,20}(?:,\s*\d{1,20}){0,7}\s*)\],\s*"min":[^,]*,\s*"max":[^,]*,\s*"data":\s*'
)


def _unescaped(name: str) -> str:
    try:
        return str(json.loads(f'"{name}"'))
    except ValueError:
        return name


class Record(NamedTuple):
    """Where a record lies in a log. A damaged record still counts, so that no other is taken for it."""

    name: str
    slot: int
    line_start: int
    place_in_line: int


def _line(file: IO[str]) -> list[str]:
    """Read a line, and split it at its records. Return [] at the end of the file."""
    line = file.readline(MAX_TEXT_BYTES)
    if len(line) == MAX_TEXT_BYTES:
        raise InputError(f"{file.name} has a line of over {MAX_TEXT_BYTES:,} characters. Save the tensor as .npy.")
    return line.split(MARKER) if line else []


@lru_cache(maxsize=OPEN_ARCHIVES)
def _index(path: str, version: object) -> list[Record]:
    found, start = [], 0
    with open_text(path) as file:
        while parts := _line(file):
            for place, text in enumerate(parts[1:], 1):
                head = _HEAD.match(text)
                named = head or re.search(r'"layerName":\s*"(?P<name>[^"\n]*)', text[:4096])
                found.append(Record(named["name"] if named else "", int(head["slot"]) if head else 0, start, place))
            start = file.tell()
    return found


@lru_cache(maxsize=OPEN_ARCHIVES)
def _by_name(path: str, version: object) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {}
    for record in _index(path, version):
        for name in {record.name, _unescaped(record.name)}:
            found.setdefault(name, []).append(record)
    return found


def records(path: str) -> list[Record]:
    """Return the records in the order of the file. A name comes again for each inference and each output slot."""
    return _index(path, version_of(path))


class RecordSource(Source):
    def __init__(self, label: str, head: re.Match[str] | None) -> None:
        self.label = label
        if head is None:
            raise self.error("is a Debug record that is damaged or cut short. Each must be whole, on one line.")
        self.claim_shape(tuple(int(size) for size in head["shape"].split(",")))
        end = head.string.find("}", head.end())
        self._data = head.string[head.end() : end]
        if end < 0 or self._data.count("[") != self._data.count("]"):
            raise self.error("is a Debug record that is cut short. Was the log still being written?")
        self._check_count(self._data.count(",") + 1)

    def _check_count(self, found: int) -> None:
        assert self.shape is not None
        if found != math.prod(self.shape):
            raise self.error(f"claims shape {self.shape}, but holds {found:,} values. Is the record damaged?")

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        numbers, found = PrintedNumbers(self._data), 0
        try:
            for values in numbers:
                found += values.size
                if found <= math.prod(shape):
                    yield values
        except NotANumberError as error:
            raise self.error(f"has {excerpt(error.token, 30)} among its values. Did a log line cut in?") from None
        self._check_count(found)
        self.printed = Rounding(numbers.relative_rounding)


def open_record(path: str, wanted: str | None) -> RecordSource:
    """`wanted` is a layer name, or NAME#K for the K-th record of that name."""
    base, _, suffix = (wanted or "").rpartition("#")
    number = int(suffix) if re.fullmatch(r"[0-9]{1,9}", suffix) else 0
    every, by_name = records(path), _by_name(path, version_of(path))

    def named(name: str | None) -> list[Record]:
        return every if name is None else by_name.get(name, [])

    exact = len(matches := named(wanted))
    for picked in matches if exact == 1 else named(base)[max(number - 1, 0) : number]:
        with open_text(path) as file:
            file.seek(picked.line_start)
            text = "".join(_line(file)[picked.place_in_line : picked.place_in_line + 1])
        return RecordSource(path if wanted is None else f"{path}:{wanted}", _HEAD.match(text))
    if wanted is not None and exact:
        raise InputError(f"{path} has {exact} records named {wanted!r}. Pick one: {wanted}#1 is the first.")
    names = [record.name for record in every]
    problem = f"holds {len(names)} Debug records" if wanted is None else f"has no record {wanted!r}"
    listing = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    raise InputError(f"{path} {problem}. Pick one with FILE:NAME: {listing}.{did_you_mean(wanted or '', names)}")
