"""Read and write the fields of a block that hold real numbers. Blocks have their bytes along the last axis."""

import numpy as np

from graph_validate.core.blocks import Field
from graph_validate.core.dtypes import FLOATS, Array, numpy_dtype

# A scale's size in bytes tells its type. Eight bytes have an f16 in the top bits of their 16-bit words.
E8M0, F16, FOUR_E4M3 = 1, 2, 4
E8M0_BIAS = 127
WIDEST_EXPONENT = 40  # of e8m0. It changes each of its bits, and leaves room for the sums
_NIBBLES = np.arange(0, 16, 4, dtype=np.uint16)


def scale_count(field: Field) -> int:
    return 4 if field.size == FOUR_E4M3 else 1


def scale_range(field: Field, normal: bool = False) -> tuple[float, float]:
    """Return the least and the largest size of scale that is drawn."""
    if field.size == E8M0:
        return 2.0**-WIDEST_EXPONENT, 2.0**WIDEST_EXPONENT
    form = FLOATS["f8e4m3" if field.size == FOUR_E4M3 else "f16"]
    return form.tiny * (1 if normal else 2 * form.unit_roundoff), form.max


def scales_in(blocks: Array, field: Field) -> Array:
    stored = np.ascontiguousarray(blocks[..., field.place])
    if field.size == E8M0:
        return np.asarray(np.exp2(stored.astype(np.float64) - E8M0_BIAS))
    if field.size > FOUR_E4M3:
        stored = (stored.view("<u2") >> 12 << _NIBBLES).sum(axis=-1, keepdims=True, dtype=np.uint16)
    return stored.view(numpy_dtype("f8e4m3" if field.size == FOUR_E4M3 else "f16")).astype(np.float64)


def put_scales(blocks: Array, field: Field, values: Array) -> None:
    """Round the scales and store them in the field. Scales of one byte have no sign."""
    if field.size == E8M0:
        exponents = np.rint(np.log2(np.maximum(np.abs(values), 2.0**-E8M0_BIAS)))
        blocks[..., field.place] = (exponents + E8M0_BIAS).clip(0, 2 * E8M0_BIAS)
    elif field.size == FOUR_E4M3:
        blocks[..., field.place] = np.abs(values).clip(0, FLOATS["f8e4m3"].max).astype(numpy_dtype("f8e4m3")).view("u1")
    elif field.size == F16:
        blocks[..., field.place] = values.astype("<f2").view(np.uint8)
    else:
        words = np.ascontiguousarray(blocks[..., field.place]).view("<u2")
        blocks[..., field.place] = (words & 0xFFF | values.astype("<f2").view("<u2") >> _NIBBLES << 12).view(np.uint8)
