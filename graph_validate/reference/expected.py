"""What a reference gives: each output's exact value, with the bound that a correct kernel stays within.

It gives them in tiles of the output's matrix (TensorSpec.as_matrix), so that the memory of float64 stays bounded.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array, Rounding
from graph_validate.core.tensors import Layer, Tensors, TensorSpec

TILE_ELEMENTS = 2**16  # a tile's dozen float64 temporaries then stay in the processor's cache
PATCH_ELEMENTS = 2**18  # 2 MB of float64: enough rows for a fast product, and few enough for the cache
Rows: TypeAlias = "slice | Array"


class Standard(NamedTuple):
    """What an output is held to."""

    arithmetic: str = "f32"  # the narrowest type that the kernel may compute in
    accumulator: str = "f32"
    pass_name: str = "user"
    exact: bool = False  # the data makes every partial sum representable
    # For a file that was computed before the tensors were rounded on their way in: by role, and "output".
    rounding: Mapping[str, Rounding] = {}
    ulps: float | None = None  # for each function in a formula, if not the usual number
    # Whether the steps of a formula overflow and are flushed only where those of f32 are. None leaves it to the layer.
    f32_range: bool | None = None

    @property
    def users_data(self) -> bool:
        return self.pass_name == "user"

    @property
    def grade(self) -> str | None:
        """The grade of 16-bit arithmetic, or None for f32."""
        return None if self.arithmetic == "f32" else "half" if self.accumulator == "f16" else "mixed"


class Expected(NamedTuple):
    """A tile of the output, in real values or, for a quantised type, in unrounded codes."""

    rows: Rows
    columns: slice
    value: Array
    bound: Array
    clamped: "Array | None" = None
    undefined: "Array | None" = None  # inf or NaN in the data leaves these to the kernel
    may_overflow: "Array | None" = None  # some order of the sum passes the accumulator's range
    unclamped: "Array | None" = None
    stored: "Array | None" = None  # in the output's dtype, where every bit must match
    # Where one of a few values is right, and none between them: [row, column, choice, value and bound].
    # `bound` then spans them all.
    choices: "Array | None" = None
    deviation: "Array | None" = None  # of likely errors, to which all errors together are held
    terms: "Array | None" = None  # the number of non-zero terms in a float sum

    def nearest_to(self, actual: Array) -> "Expected":
        """Return the tile with, for each output, the choice that it is nearest to."""
        if self.choices is None:
            return self
        picks = np.abs(self.choices[..., 0] - actual[..., None].astype(np.float64)).argmin(axis=-1)
        value, bound = np.moveaxis(np.take_along_axis(self.choices, picks[..., None, None], -2)[..., 0, :], -1, 0)
        return self._replace(value=value, bound=bound, choices=None)


# The last argument is the rows that are wanted, in ascending order, or None for all.
Reference: TypeAlias = Callable[[Layer, Tensors, Standard, "Array | None"], Iterator[Expected]]


def row_runs(count: int, sample: "Array | None", step: int) -> Iterator[Rows]:
    for start in range(0, count if sample is None else len(sample), step):
        yield slice(start, min(start + step, count)) if sample is None else sample[start : start + step]


def row_indices(rows: Rows) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def plain_tiles(output: TensorSpec, sample: "Array | None", terms: int = 1) -> Iterator[tuple[Rows, slice]]:
    """Yield tiles for a layer whose outputs cost the same however they are grouped. Each gathers `terms` inputs."""
    (rows, columns), most = output.matrix_shape, max(min(TILE_ELEMENTS, PATCH_ELEMENTS // terms), 1)
    for run in row_runs(rows, sample, max(most // columns, 1)):
        yield from ((run, slice(start, min(start + most, columns))) for start in range(0, columns, most))


def rounded_output(reference: Reference, layer: Layer, tensors: Tensors) -> Array:
    """Return the output tensor of a kernel that rounds only once."""
    output = np.empty(layer.output.matrix_shape, layer.output.dtype)
    with np.errstate(all="ignore"):
        for tile in reference(layer, tensors, Standard(), None):
            rounded = np.rint(tile.value) if layer.quantised else tile.value
            output[tile.rows, tile.columns] = rounded if tile.stored is None else tile.stored
    return layer.output.from_matrix(output)


def matrix_runs(count: int, rows: int, most_rows: int, sample: "Array | None") -> Iterator[tuple[slice, slice, slice]]:
    """Cut an output that is `count` matrices of `rows` rows into runs: whole matrices, or a part of one.

    Each run is its matrices, its rows of each, and those as rows of the output. Runs outside the sample are left out.
    """
    at_once = max(most_rows // rows, 1)
    for first in range(0, count, at_once):
        last = min(first + at_once, count)
        for top in range(0, rows, most_rows):
            bottom = min(top + most_rows, rows)
            start, stop = first * rows + top, (last - 1) * rows + bottom
            if sample is None or np.searchsorted(sample, start) < np.searchsorted(sample, stop):
                yield slice(first, last), slice(top, bottom), slice(start, stop)


def sampled(tile: Expected, sample: "Array | None") -> Expected:
    """Return the tile with only the rows that are in `sample`."""
    if sample is None:
        return tile
    wanted = np.isin(rows := row_indices(tile.rows), sample)
    return tile._replace(rows=rows[wanted], **{name: part[wanted] for name, part in arrays_of(tile).items()})


def arrays_of(tile: Expected) -> dict[str, Any]:
    """Return the tile's fields that have one entry for each output."""
    return {name: part for name, part in list(tile._asdict().items())[2:] if part is not None}
