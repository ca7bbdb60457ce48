"""Read a model's tensor from a user's file."""

import math
from itertools import accumulate, permutations
from operator import mul

import numpy as np

from graph_validate.core.dtypes import Array, Rounding, Shape
from graph_validate.core.errors import InputError
from graph_validate.files.convert import read_values
from graph_validate.files.formats import open_tensor, reading
from graph_validate.files.source import EmptyTensorError, Source
from graph_validate.model.tensors import (
    CODE_NAMES,
    FLOAT_NAMES,
    DType,
    Filed,
    Scales,
    Tensor,
    is_float,
    known,
    squeezed,
)


def shape_in(spec: str) -> Shape | None:
    try:
        return open_tensor(spec).shape
    except EmptyTensorError as error:
        return error.shape


def dtype_in(spec: str) -> DType:
    """Return the type in a file that has a shape, for a tensor whose type the model does not give."""
    try:
        source = open_tensor(spec)
    except EmptyTensorError:
        return np.dtype(np.float32)
    with reading(source.label):
        dtype = next(source.chunks(source.shape or (), "f32")).dtype.newbyteorder("=")
    return np.dtype(np.float32) if dtype == np.float64 else dtype


def _fits(found: Shape, wanted: Shape, merged: bool) -> bool:
    """Return whether the shapes agree but for axes of length 1. With `merged`, the file may join neighbouring axes."""
    if not merged or math.prod(found) != math.prod(wanted):
        return squeezed(found) == squeezed(wanted)
    return set(accumulate(squeezed(found), mul)) <= set(accumulate(wanted, mul))


def misshapen(label: str, found: Shape, wanted: object, name: str) -> InputError:
    advice = "Is it of another model, or of another input size?"
    if isinstance(wanted, tuple) and len(found) <= 5 and wanted in permutations(found):
        advice = "Its axes seem to be in another order. Save it in the model's."
    elif isinstance(wanted, tuple) and found == (math.prod(wanted),):
        advice = "It is flat. If its values are in the model's order, give it that shape."
    return InputError(f"{label} has shape {found}; the model's tensor {name!r} has shape {wanted}. {advice}")


def _other_values(source: Source, shape: Shape, dtype: DType) -> Array:
    """Read values of a type that no layer of ours has."""
    flat = np.concatenate(list(source.chunks(shape, dtype.name)))
    with np.errstate(all="ignore"):
        values = flat.astype(dtype) if flat.dtype.kind in "biuf" or flat.dtype == dtype else None
    if values is None or (flat.dtype != dtype and dtype.kind != "f" and not np.array_equal(values, flat)):
        raise source.error(f"holds {flat.dtype.name} values that are no {dtype.name}, as the model has them.")
    return values.reshape(source.shape, order="F") if source.fortran_order and source.shape else values


def read_tensor(
    spec: str, name: str, shape: Shape, dtype: DType, quant: Scales | None, float_type: str, merged: bool = False
) -> Tensor:
    """Read a tensor, or raise InputError if the file does not fit. The runtime had `float_type` in place of f32."""
    try:
        source = open_tensor(spec)
    except EmptyTensorError as error:
        if math.prod(shape):
            raise misshapen(spec, error.shape, shape, name) from None
        return known(np.zeros(shape, dtype), quant=quant)
    if source.shape is not None and not _fits(source.shape, shape, merged):
        raise misshapen(source.label, source.shape, shape, name)
    data_type, role = (FLOAT_NAMES | CODE_NAMES).get(dtype.name), "actual"
    if data_type == "f32" and float_type != "f32":  # the file may have either type, unless only its length can tell
        data_type, role = "f32" if source.shape is not None else float_type, "input"
    if source.shape is not None and is_float(dtype) and (found := dtype_in(spec)).kind in "iu" and found.itemsize < 4:
        raise source.error(
            f"holds {found.name} values; the model's tensor {name!r} is {dtype.name}. Is it of a quantised model?"
        )
    with reading(source.label):
        if data_type:
            values, rounding = read_values(source, shape, data_type, role)
        else:
            values, rounding = _other_values(source, shape, dtype).reshape(shape), Rounding()
    tensor = known(values, dtype, quant)
    tensor.filed, tensor.certain = Filed(spec, source.shape, rounding), rounding.lossless
    return tensor
