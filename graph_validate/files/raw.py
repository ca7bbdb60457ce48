"""Read a raw dump: little-endian values, with the shape from the keys and the type from `type`."""

import math
import os
from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import TYPES, Array, Shape, numpy_dtype
from graph_validate.files.source import CHUNK_ELEMENTS, Source


def raw_dtype(size: int, shape: Shape, data_type: str) -> "np.dtype[np.generic] | None":
    """Return the dtype in which `size` bytes are the whole tensor, or None."""
    for name in (data_type, "int32") if data_type == "int64" else (data_type,):
        if size == math.prod(shape) * numpy_dtype(name).itemsize:
            return numpy_dtype(name)
    return None


def _advice(size: int, shape: Shape, data_type: str) -> str:
    count, itemsize = math.prod(shape), numpy_dtype(data_type).itemsize
    fits = []
    if types := [name for name in TYPES if data_type in TYPES and size == count * numpy_dtype(name).itemsize]:
        fits.append(f"--type {' or '.join(types)}")
    if size == count * 8:
        fits.append("float64 or int64 values (save those as .npy)")
    for split in range(len(shape) - 1, 0, -1):
        rows, row = math.prod(shape[:split]), math.prod(shape[split:])
        stored, rest = divmod(size, rows * itemsize)
        if rows > 1 and not rest and row < stored <= row + max(row // 2, 64):
            fits.append(f"row padding: {rows} rows of {row} values, each padded to {stored} (dump without it)")
            break
    return f"That length fits {', or '.join(fits)}." if fits else "Check the size flags, and that the dump is whole."


class RawSource(Source):
    def __init__(self, path: str) -> None:
        self.label = path

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        size = os.path.getsize(self.label)
        dtype = raw_dtype(size, shape, data_type)
        if dtype is None:
            itemsize = numpy_dtype(data_type).itemsize
            raise self.error(
                f"is a raw dump of {size:,} bytes; shape {shape} in {data_type} needs "
                f"{math.prod(shape) * itemsize:,}. {_advice(size, shape, data_type)}"
            )
        with open(self.label, "rb") as file:
            while data := file.read(CHUNK_ELEMENTS * dtype.itemsize):
                yield np.frombuffer(data, dtype)
