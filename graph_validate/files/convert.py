"""Bring the values of a file into the tensor's type, and refuse those that do not belong in it."""

import math

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import (
    CODE_RANGES,
    CODE_TYPES,
    FLOAT_TYPES,
    FLOATS,
    FOUR_BIT_TYPES,
    FP8_TYPES,
    Array,
    Rounding,
    Shape,
    numpy_dtype,
)
from graph_validate.core.keys import OUTPUT_FILES
from graph_validate.files.source import Source

_TYPE_OF_DTYPE = {numpy_dtype(name).str[1:]: name for name in ("f16", *CODE_TYPES)}


def _as_numbers(source: Source, chunk: Array, data_type: str, role: str) -> Array:
    if chunk.dtype.name.startswith("float8") or (chunk.dtype.str == "|V1" and chunk.dtype.name not in FOUR_BIT_TYPES):
        raise source.error(f"holds values of one byte, such as fp8, but the {role} must be {data_type} here.")
    if chunk.dtype.kind == "V" and chunk.dtype.itemsize == 2 and chunk.dtype.names is None:
        chunk, stored = chunk.view(numpy_dtype("bf16")), "bf16"  # numpy saves ml_dtypes' arrays as two plain bytes
    elif chunk.dtype.name in FOUR_BIT_TYPES:  # as ml_dtypes has them
        chunk, stored = chunk.astype(np.int8), ""
    elif chunk.dtype.kind in "fiu" or chunk.dtype == data_type == "bool":
        stored = _TYPE_OF_DTYPE.get(chunk.dtype.str[1:], "")
    else:
        raise source.error(f"holds {chunk.dtype} values; {data_type} numbers are needed.")
    if data_type in FLOATS:
        if chunk.dtype.str[1:] in ("u2", "i2") and data_type != "f32":
            raise source.error(
                f"holds {chunk.dtype.name}, which may be {data_type} bit patterns or values. Save it as float32."
            )
        # An output in another narrow type would be blamed for the rounding of that type.
        if role in OUTPUT_FILES and stored not in ("", data_type):
            raise source.error(f"holds {chunk.dtype} values, but type is {data_type}. Add --type {stored}.")
    return chunk


def _to_codes(source: Source, chunk: Array, data_type: str, role: str) -> Array:
    if data_type == "bool":
        if not np.isin(chunk, (0, 1)).all():
            raise source.error("holds other values than 0 and 1, but the operand is bool.")
        return chunk.astype(bool)
    if chunk.dtype.kind not in "iu":
        chunk = chunk.astype(np.float64)
        if (fractions := chunk[~np.isfinite(chunk) | (chunk != np.rint(chunk))]).size:
            rule = "round(real / (scale * weights-scale))" if role == "bias" else "round(real / scale) + offset"
            raise source.error(
                f"holds {fractions[0]:g}; {data_type} needs whole codes. "
                f"If these are real values, quantise them first: {rule}."
            )
    dtype = numpy_dtype(data_type)
    low, high, limits = int(chunk.min()), int(chunk.max()), np.iinfo(dtype)
    # Half of int64 is kept free, so that adding the products cannot overflow.
    least, most = CODE_RANGES.get(data_type) or (max(limits.min, -(2**62)), min(limits.max, 2**62))
    if low < least or high > most:
        fits = [name for name in CODE_TYPES if CODE_RANGES[name][0] <= low and high <= CODE_RANGES[name][1]]
        flag = "--weights-type" if role == "weights" and fits[:1] == ["qasymm8_signed"] else "--type"
        advice = f"They would fit {flag} {fits[0]}." if fits and role != "bias" else "Check the file and the type."
        if data_type in FOUR_BIT_TYPES:
            advice = "Give each code a byte of its own: unpack those that lie two to a byte."
        raise source.error(f"holds codes from {low} to {high}; {data_type} has {least} to {most}. {advice}")
    return chunk.astype(dtype)


def _to_floats(source: Source, chunk: Array, data_type: str) -> tuple[Array, float]:
    """Return the narrowed values, and the largest relative change that narrowing made."""
    dtype = numpy_dtype(data_type)
    if chunk.dtype.newbyteorder("=") == dtype:
        return chunk.astype(dtype), 0.0
    wide = chunk.astype(np.float64)
    narrow = wide.astype(dtype)
    back = narrow.astype(np.float64)
    if (overflowed := wide[np.isinf(back) & np.isfinite(chunk)]).size:
        raise source.error(
            f"holds {overflowed[0]:g}, which overflows {data_type} (largest {FLOATS[data_type].max:g}). "
            "Scale the data down, or use a wider --type."
        )
    changed = np.isfinite(wide) & (back != wide)
    return narrow, float(np.max(np.abs(back[changed] / wide[changed] - 1), initial=0))


def _as_bytes(source: Source, chunk: Array, data_type: str) -> Array:
    """Convert a chunk to the bytes of blocks, or to fp8 values. numpy saves ml_dtypes' fp8 arrays as plain bytes."""
    dtype = numpy_dtype(data_type)
    if chunk.dtype.name.startswith("float8") and chunk.dtype != dtype:
        raise source.error(f"holds {chunk.dtype} values; {data_type} is needed.")
    if chunk.itemsize == 1 and chunk.dtype.kind in "uiVf":
        return chunk.view(dtype)
    if chunk.dtype.kind not in "fiu" and chunk.dtype != numpy_dtype("bf16"):
        raise source.error(f"holds {chunk.dtype} values; {data_type} is needed.")
    if data_type in BLOCK_FORMATS:
        if (
            chunk.dtype.kind not in "iu" and (chunk != np.rint(chunk)).any()
        ) or not 0 <= chunk.min() <= chunk.max() <= 255:
            raise source.error(
                f"holds no bytes. Weights in {data_type} are their blocks as uint8, as gguf.quantize gives."
            )
        return chunk.astype(dtype)
    wide = chunk.astype(np.float64)
    if (others := wide[(wide.astype(dtype).astype(np.float64) != wide) & ~np.isnan(wide)]).size:
        advice = "Give the values as they are stored, before their scale: as floats, or as their bits in uint8."
        raise source.error(f"holds {others[0]:g}, which is no value of {data_type}. {advice}")
    return wide.astype(dtype)


def _rounding(printed: Rounding, change: float, data_type: str) -> Rounding:
    form = FLOATS[data_type]
    if printed.relative < form.unit_roundoff / 2 and change <= printed.relative and not printed.absolute:
        return Rounding()  # enough digits to name each value of the type, and each was one
    if not change:
        return printed
    return Rounding(printed.relative + form.unit_roundoff, printed.absolute + form.tiny * form.unit_roundoff)


def read_values(source: Source, shape: Shape, data_type: str, role: str) -> tuple[Array, Rounding]:
    """Read the tensor in `shape`, which may differ from the file's own by axes of length 1 or by flattening."""
    if source.block_format not in (None, data_type):
        raise source.error(f"holds blocks of {source.block_format}, but the {role} must be {data_type} here.")
    flat: Array | None = None
    filled, change = 0, 0.0
    with np.errstate(all="ignore"):
        for chunk in source.chunks(shape, data_type):
            if not chunk.size:
                continue
            if data_type in FP8_TYPES or data_type in BLOCK_FORMATS:
                chunk = _as_bytes(source, chunk, data_type)
            elif data_type in FLOATS:
                chunk, chunk_change = _to_floats(source, _as_numbers(source, chunk, data_type, role), data_type)
                change = max(change, chunk_change)
            else:
                chunk = _to_codes(source, _as_numbers(source, chunk, data_type, role), data_type, role)
            if flat is None:
                flat = np.empty(math.prod(shape), chunk.dtype)
            flat[filled : filled + chunk.size] = chunk
            filled += chunk.size
    if flat is None or filled != flat.size:
        raise source.error("changed while it was being read.")
    if source.fortran_order and source.shape is not None:
        flat = np.ascontiguousarray(flat.reshape(source.shape, order="F"))
    return flat.reshape(shape), _rounding(source.printed, change, data_type) if data_type in FLOAT_TYPES else Rounding()
