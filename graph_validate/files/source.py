"""What every tensor format offers: a shape before any data is read, then the values in pieces."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from graph_validate.core.dtypes import Array, Rounding, Shape
from graph_validate.core.errors import InputError, did_you_mean
from graph_validate.core.limits import MAX_BYTE_WEIGHTS

CHUNK_ELEMENTS = 2**20
MOST_LISTED = 12
# This many archives stay open and indexed, since a model's dump has thousands of members and each is opened on its own.
OPEN_ARCHIVES = 8


class EmptyTensorError(InputError):
    def __init__(self, message: str, shape: Shape = (0,)) -> None:
        super().__init__(message)
        self.shape = shape


class Source:
    label: str  # how messages name it
    shape: Shape | None = None  # None where the format has none
    grouping: Shape | None = None  # stands in for a shape where the size flags do not fit
    fortran_order = False
    block_format: str | None = None  # if the file says that it holds such bytes
    printed = Rounding()  # the precision of a text format, known once it is read
    few_digits = False  # it was rounded more than `printed` admits

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        """Yield exactly the values of a tensor of `shape`: flat, in stored order and in any numeric dtype."""
        raise NotImplementedError

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.label} {problem}")

    def claim_shape(self, shape: Shape) -> None:
        if any(size < 1 for size in shape):
            message = f"{self.label} has shape {shape}, so it holds no values. Save the tensor again."
            raise EmptyTensorError(message, shape) if min(shape) == 0 else InputError(message)
        if math.prod(shape) > MAX_BYTE_WEIGHTS:
            raise self.error(
                f"claims shape {shape}; the limit is {MAX_BYTE_WEIGHTS:,} elements. Is its header damaged?"
            )
        self.shape = shape


class ArraySource(Source):
    """An array that was passed to the Python API."""

    def __init__(self, label: str, array: Array) -> None:
        self.label, self._array = label, array
        self.claim_shape(array.shape)

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        flat = self._array.reshape(-1)
        for start in range(0, flat.size, CHUNK_ELEMENTS):
            yield flat[start : start + CHUNK_ELEMENTS]


def picked(path: str, names: Collection[str], wanted: str | None) -> str:
    """Return the name of the array that FILE:NAME means, among the file's `names`."""
    if wanted is None and len(names) == 1:
        return next(iter(names))
    if wanted is not None and wanted in names:
        return wanted
    problem = f"holds {len(names)} arrays" if wanted is None else f"has no array {wanted!r}"
    listing = ", ".join(list(names)[:MOST_LISTED]) + (", ..." if len(names) > MOST_LISTED else "")
    raise InputError(f"{path} {problem}. Pick one with FILE:NAME: {listing}.{did_you_mean(wanted or '', names)}")


def version_of(path: str) -> tuple[int, ...]:
    """Return a value that changes when the file does, as the key for a cached index of the file."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def undamaged(label: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # damaged bytes make each library's parser raise a dozen unrelated types
        raise InputError(f"{label} is damaged or cut short ({str(error)[:200]}). Save or copy it again.") from None
