"""Write the record of Arm NN's Debug layer, byte for byte."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.files.write import atomic_file


def _number(value: float) -> str:
    return "-nan" if math.isnan(value) and math.copysign(1, value) < 0 else f"{value:g}"


def _nested(values: Array) -> Iterator[str]:
    if values.ndim == 1:
        yield "[" + ", ".join(map(_number, values.astype(np.float32).tolist())) + "]"
        return
    for index, inner in enumerate(values):
        yield ", " if index else "["
        yield from _nested(inner)
    yield "]"


def record_path(folder: str, name: str) -> str:
    """Return a record's path. `name` becomes one file name, whatever it holds, so it cannot lead out of the folder."""
    safe = re.sub(r"[/\\\x00-\x1f\x7f]", "_", name).encode(errors="replace")[:240].decode(errors="ignore")
    return os.path.join(folder, f"{safe}.numpy")


class DebugRecord(NamedTuple):
    guid: int
    name: str
    slot: int
    tensor: Array
    folder: str | None = None

    def pieces(self) -> Iterator[str]:
        flat = self.tensor.astype(np.float32).ravel()
        # As std::min_element has it: a NaN wins only in first place, and the first of equal zeros wins.
        low, high = (flat[0 if np.isnan(flat[0]) else find(flat)] for find in (np.nanargmin, np.nanargmax))
        # Arm NN does not escape the name. We do, so that a name cannot forge fields or records.
        name = "".join(c if c.isprintable() and c not in '"\\' else json.dumps(c)[1:-1] for c in self.name)
        name = name.replace("\x7f", "\\u007f")
        yield (
            f'{{ "layerGuid": {self.guid}, "layerName": "{name}", "outputSlot": {self.slot}, '
            f'"shape": {list(self.tensor.shape)}, "min": {_number(low)}, "max": {_number(high)}, "data": '
        )
        yield from _nested(self.tensor)
        yield " }\n"

    def write(self) -> None:
        if self.folder is None:
            sys.stdout.writelines(self.pieces())
            sys.stdout.flush()
            return
        with atomic_file(record_path(self.folder, self.name)) as file:
            file.writelines(piece.encode() for piece in self.pieces())
