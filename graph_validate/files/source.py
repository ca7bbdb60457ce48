"""What every tensor format offers: a shape before any data is read, then the values in pieces."""

import math
from collections.abc import Iterator

from graph_validate.core.dtypes import Array, Rounding, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.limits import MAX_ELEMENTS

CHUNK_ELEMENTS = 2**20


class Source:
    label: str  # how messages name it
    shape: Shape | None = None  # None where the format has none
    fortran_order = False
    printed = Rounding()  # the precision of a text format, known once it is read
    few_digits = False  # it was rounded more than `printed` admits

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        """Exactly the values of a tensor of `shape`, flat, in stored order and in any numeric dtype."""
        raise NotImplementedError

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.label} {problem}")

    def claim_shape(self, shape: Shape) -> None:
        if any(size < 1 for size in shape):
            raise self.error(f"has shape {shape}, so it holds no values. Save the tensor again.")
        if math.prod(shape) > MAX_ELEMENTS:
            raise self.error(f"claims shape {shape}; the limit is {MAX_ELEMENTS:,} elements. Is its header damaged?")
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
