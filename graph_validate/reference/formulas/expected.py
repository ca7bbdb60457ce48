"""A formula's output as a reference gives it: in tiles, with the narrower of its two limits."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import chain

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import TensorSpec
from graph_validate.formulas.graph import SUMS, Node, ordered
from graph_validate.formulas.steps import reshaped
from graph_validate.reference.bounds import file_slack
from graph_validate.reference.expected import TILE_ELEMENTS, Expected, Rows, Standard, row_indices, sampled
from graph_validate.reference.formulas.estimate import Estimate
from graph_validate.reference.formulas.nans import lenient_operands, operands_with_nan
from graph_validate.reference.formulas.needs import Box
from graph_validate.reference.formulas.reader import Reader
from graph_validate.reference.formulas.sampling import deviation, narrowed, rms
from graph_validate.reference.formulas.tiles import boxes, estimates

SECOND_ORDER = 4  # roundings: each step rounds what the kernel has, which is a little more than the exact value
# Samples are worth their cost where the worst case is past this many roundings, or these shares of the values.
NARROW_ROUNDINGS, NARROW_SHARES = 32, (1e-3, 0.05)
FEW_ROWS, FEW_ELEMENTS = 5, 2**13  # a diagnosis rules out most mistakes on a few rows, so it gets small tiles
Operands = Mapping[str, "Array | Estimate"]


def _sums_in_a_row(output: Node) -> int:
    depth: dict[Node, int] = {}
    for node in ordered([output]):
        depth[node] = (node.primitive in SUMS) + max(map(depth.__getitem__, node.inputs), default=0)
    return depth[output]


def _rows(spec: TensorSpec, box: Box) -> Rows:
    axis = spec.column_axis
    rows = np.zeros(1, np.intp)
    for part, size in zip(box[:axis] + box[axis + 1 :], spec.row_shape, strict=True):
        rows = np.add.outer(rows * size, part).reshape(-1)
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] < len(rows) else rows


def _must_keep_nan(output: Node, operands: Operands) -> bool:
    """Whether operands hold NaN, and only where no step may drop it. A NaN that a step makes is left open."""
    spoilt = operands_with_nan(operands)
    is_known = any(isinstance(operands[role], Estimate) for role in spoilt)
    return bool(spoilt) and not is_known and spoilt.isdisjoint(lenient_operands(output))


def _tile(
    spec: TensorSpec, output: Node, standard: Standard, keeps_nan: Callable[[], bool], box: Box, y: Estimate
) -> Expected:
    def as_matrix(part: Array) -> Array:
        whole = np.broadcast_to(part, y.value.shape) if part.shape != y.value.shape else part
        columns_last = whole if spec.column_axis == whole.ndim - 1 else np.moveaxis(whole, spec.column_axis, -1)
        return columns_last.reshape(-1, len(box[spec.column_axis]))

    spread = None if y.samples is None or y.bound is None else deviation(y, output.type)
    bound, undefined = narrowed(y, output.type, spread).bound, None
    if bound is None:
        bound = np.zeros(y.value.shape)
    elif output.type in FLOATS:
        form = FLOATS[output.type]
        bound = bound * (1 + SECOND_ORDER * form.unit_roundoff)
        if not y.size.min() - bound.max() >= form.tiny:  # some values may be flushed
            bound = bound + np.where(y.size - bound < form.tiny, form.tiny, 0)
    if not bound.max() < np.inf or y.overflowed is not None or np.isnan(y.value.max()):
        is_nan = np.isnan(y.value)
        unknown = ~np.isfinite(bound) | is_nan | (False if y.overflowed is None else y.overflowed != y.value)
        bound = np.where(unknown, 0, bound)
        undefined = as_matrix(unknown ^ is_nan if is_nan.any() and keeps_nan() else unknown)
    if "output" in standard.rounding:
        slack = file_slack(standard, "output", y.size)
        bound, spread = bound + slack, None if spread is None else spread + slack
    columns = slice(box[spec.column_axis].start, box[spec.column_axis].stop)
    tile = Expected(_rows(spec, box), columns, as_matrix(y.value), as_matrix(bound), undefined=undefined)
    return tile if spread is None else tile._replace(deviation=as_matrix(spread))


def _tiles(
    output: Node, spec: TensorSpec, operands: Operands, standard: Standard, sample: "Array | None", with_samples: bool
) -> Iterator[Expected]:
    most = (
        FEW_ELEMENTS if sample is not None and len(sample) <= FEW_ROWS else TILE_ELEMENTS // (4 if with_samples else 1)
    )
    reader, output = Reader(output, operands, standard, with_samples), reshaped(output, spec.shape)
    keeps_nan = cache(partial(_must_keep_nan, output, operands))
    wanted = boxes(output, spec.column_axis, most, partial(_is_wanted, spec, sample))
    for box, estimate in estimates(output, wanted, reader):
        yield sampled(_tile(spec, output, standard, keeps_nan, box, estimate), sample)


def _is_wanted(spec: TensorSpec, sample: "Array | None", box: Box) -> bool:
    return sample is None or bool(np.isin(row_indices(_rows(spec, box)), sample).any())


def _is_narrow(tile: Expected, data_type: str) -> bool:
    roundings = NARROW_ROUNDINGS * FLOATS[data_type].unit_roundoff if data_type in FLOATS else 0
    return rms(tile.bound) <= float(np.clip(roundings, *NARROW_SHARES)) * rms(tile.value)


def formula_tiles(
    output: Node, spec: TensorSpec, operands: Operands, standard: Standard, sample: "Array | None", narrows: bool
) -> Iterator[Expected]:
    """Return the output's tiles. With `narrows`, samples narrow the limits where they gain much.

    On the user's data they always do, since no sparse pass follows.
    """
    tiles = partial(_tiles, output, spec, operands, standard, sample)
    is_known = any(isinstance(each, Estimate) for each in operands.values())
    if is_known or any(node.primitive == "opaque" for node in ordered([output])):  # these have no worst case
        return tiles(with_samples=True)
    if not narrows or (sample is not None and len(sample) <= FEW_ROWS):
        return tiles(with_samples=False)
    if standard.users_data or _sums_in_a_row(output) > 1:
        return tiles(with_samples=True)
    first = next(worst := tiles(with_samples=False))
    return chain([first], worst) if _is_narrow(first, spec.type) else tiles(with_samples=True)
