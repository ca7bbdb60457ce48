"""Keep objects on disk for as long as a run needs them, so that memory does not grow with their number."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple


class Shelf:
    """Objects in a file with no name, which nobody else can open, and which is gone even if this process is killed."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._ends = array("q", [0])

    def put(self, value: object) -> "Shelved":
        """Store the value. Raises OSError, after which the shelf holds what it held before."""
        if self._descriptor is None:
            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        data = memoryview(pickle.dumps(value, 5))
        end = self._ends[-1] + len(data)
        while data:
            data = data[os.pwrite(self._descriptor, data, end - len(data)) :]
        self._ends.append(end)
        return Shelved(self, len(self._ends) - 2)

    def get(self, place: int) -> Any:
        assert self._descriptor is not None
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(self._ends[place])
            return pickle.load(file)

    def __iter__(self) -> Iterator[Any]:
        return map(self.get, range(len(self._ends) - 1))


class Shelved(NamedTuple):
    shelf: Shelf
    place: int

    def get(self) -> Any:
        return self.shelf.get(self.place)
