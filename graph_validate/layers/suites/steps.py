"""The formulas of the suite `steps`. They use the steps that none of our layers has."""

from typing import Any

import numpy as np

from graph_validate.formulas.declaration import formula, operand

SMALL, LARGE = (-100, 100), (-(2**29), 2**29)  # LARGE is beyond the whole numbers that f32 holds


@formula(a="m n", b="n", outputs="less at_most equal")
def comparisons(a: Any, b: Any) -> Any:
    return a < b, a <= b, np.rint(a) == np.rint(b)


@formula(mask=operand("m n", "bool"), rows=operand("m 1", "bool"), a="m n", b="n", outputs="each by_row")
def selections(mask: Any, rows: Any, a: Any, b: Any) -> Any:
    return np.where(mask, a, b), np.where(rows, b, a)


@formula(x="m n", outputs="floors nearest")
def rounding(x: Any) -> Any:
    return np.floor(x), np.rint(x)


@formula(x="m n", y=operand("m n", low=-0.9, high=1000), outputs="angles powers logarithms squares")
def functions(x: Any, y: Any) -> Any:
    return np.arctan(x), np.expm1(x), np.log1p(y), x * x


@formula(x="k m n", outputs="by_row by_column by_plane")
def running_sums(x: Any) -> Any:
    return x.cumsum(2), x.cumsum(1), x.cumsum(0)


@formula(a=operand("m n", "int32", *LARGE), b=operand("n", "int32", -2, 2), outputs="sums differences products")
def integers(a: Any, b: Any) -> Any:
    return a + b, b - a, a * b


@formula(a=operand("m k", "int32", *SMALL), b=operand("k n", "int32", *SMALL))
def integer_product(a: Any, b: Any) -> Any:
    return a @ b


@formula(a=operand("m n", "int64", *SMALL), outputs="larger columns largest")
def long_integers(a: Any) -> Any:
    return a + 1, a.T, a.max(0)


@formula(x=operand("m n", None, *SMALL), outputs="of_8 of_16 of_32 of_64 not_zero")
def to_integers(x: Any) -> Any:
    return (*(x.astype(each) for each in (np.int8, np.int16, np.int32, np.int64)), np.rint(x / 50).astype(bool))


@formula(x="m n", a=operand("m n", "int8"), b=operand("m n", "uint8"), c=operand("m n", "int16"), outputs="p q r")
def from_integers(x: Any, a: Any, b: Any, c: Any) -> Any:
    return tuple(x * each.astype(np.float32) for each in (a, b, c))


@formula(x="m n", places=operand("m k", "int32", 0, "n-1"))
def gather_by_rows(x: Any, places: Any) -> Any:
    return np.take_along_axis(x, places, 1)
