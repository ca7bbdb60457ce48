"""The element types."""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Shape: TypeAlias = tuple[int, ...]


class FloatFormat(NamedTuple):
    precision: int  # significant bits
    tiny: float  # smallest normal
    max: float

    @property
    def unit_roundoff(self) -> float:
        return 2.0**-self.precision


FLOATS = {
    "f32": FloatFormat(24, 2.0**-126, (2 - 2.0**-23) * 2.0**127),
    "f16": FloatFormat(11, 2.0**-14, 65504.0),
    "bf16": FloatFormat(8, 2.0**-126, (2 - 2.0**-7) * 2.0**127),
    "f8e4m3": FloatFormat(4, 2.0**-6, 448.0),  # it has no inf
    "f8e5m2": FloatFormat(3, 2.0**-14, 57344.0),
}
CODE_RANGES = {
    "qasymm8": (0, 255),
    "qasymm8_signed": (-128, 127),
    "qsymm16": (-32768, 32767),
    "int4": (-8, 7),
    "uint4": (0, 15),
    "int32": (-(2**31), 2**31 - 1),
}
FP8_TYPES = "f8e4m3", "f8e5m2"  # a tensor of these has a scale, as codes do
FLOAT_TYPES, CODE_TYPES = ("f32", "f16", "bf16"), ("qasymm8", "qasymm8_signed", "qsymm16")
TYPES = (*FLOAT_TYPES, *CODE_TYPES)  # those that a layer's input can have
FOUR_BIT_TYPES = "int4", "uint4"  # only weights have these. In an array, each code has a byte of its own

_NUMPY_NAMES = {"f32": "float32", "f16": "float16", "qasymm8": "uint8", "qasymm8_signed": "int8", "qsymm16": "int16"}
_NUMPY_NAMES |= {"int4": "int8", "uint4": "uint8"} | dict.fromkeys(BLOCK_FORMATS, "uint8")
_ML_DTYPES = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the dtype of a float or code type, or of a bias type (int32, int64)."""
    if name in _ML_DTYPES:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _ML_DTYPES[name]))
        return dtype
    return np.dtype(_NUMPY_NAMES.get(name, name))


def bias_type(data_type: str) -> str:
    """Return the type of the bias, and so of the sums, in a layer of this type."""
    return data_type if data_type in FLOATS else "int64" if data_type == "qsymm16" else "int32"


def bits(array: Array) -> Array:
    """View the array as unsigned integers, in which NaN equals itself and -0 differs from 0."""
    return array.view(f"u{array.itemsize}")


class Rounding(NamedTuple):
    """How far a value that was read may lie from the one that the file's author computed with."""

    relative: float = 0.0
    absolute: float = 0.0

    @property
    def lossless(self) -> bool:
        return not (self.relative or self.absolute)
