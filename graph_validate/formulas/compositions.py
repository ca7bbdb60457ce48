"""numpy's functions that follow from our primitives. Each is written as a user would, and takes numpy's arguments."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

MOST_FACTORS = 8  # of a whole power that is taken as a product


def _power(x: Any, exponent: Any) -> Any:
    """Write a power as products or roots. NotImplemented leaves any other power to the primitive."""
    if not isinstance(exponent, int | float | np.number):
        return NotImplemented
    if exponent in range(1, MOST_FACTORS + 1):
        return reduce(np.multiply, [x] * int(exponent))
    if exponent == 0.5:
        return np.sqrt(x)
    return 1 / x**-exponent if exponent in (-0.5, -1, -2) else NotImplemented


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for function, limit in (np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max):
        x = x if limit is None else function(x, limit)
    return x


def _var(x: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    x = x if dtype is None else x.astype(dtype)
    variance = np.mean((x - np.mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    count = x.size // variance.size
    return variance * (count / (count - ddof)) if ddof else variance


def _norm(x: Any, ord: int | None = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None or (ord == 2 and (x.ndim == 1 or isinstance(axis, int))):
        return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    raise TypeError("only the Euclidean norm can be traced. Write another with np.sum or np.max")


def _scanned(function: Any, x: Any, axis: int | None = None) -> Any:
    """Compute a running maximum, minimum or product, in as many steps as the length has bits."""
    x, reach = np.moveaxis(x.reshape(-1) if axis is None else x, axis or 0, 0), 1
    while reach < len(x):
        x, reach = np.concatenate([x[:reach], function(x[reach:], x[:-reach])]), 2 * reach
    return np.moveaxis(x, 0, axis or 0)


def _prod(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    for at in axes:
        x = np.moveaxis(x, at, 0)
        while (half := len(x) // 2) > 0:
            x = np.concatenate([x[:half] * x[half : 2 * half], x[2 * half :]])
        x = np.moveaxis(x, 0, at)
    return x if keepdims else np.squeeze(x, axes)


def _argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    places = np.indices(x.shape, sparse=True)[axis]
    return np.min(np.where(x == np.max(x, axis, keepdims=True), places, x.shape[axis]), axis, keepdims=keepdims)


def _pad(x: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise TypeError(f"its mode {mode} cannot be traced. Write it with np.concatenate")
    values = np.broadcast_to(constant_values, (x.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(pad_width, (x.ndim, 2))):
        if mode != "constant":
            x = np.take(x, np.pad(np.arange(x.shape[axis]), widths, mode), axis)
            continue
        shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
        x = np.concatenate([np.full(shapes[0], values[axis, 0]), x, np.full(shapes[1], values[axis, 1])], axis)
    return x


def _diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    x = np.moveaxis(x, axis, 0)
    for _ in range(n):
        x = x[1:] - x[:-1]
    return np.moveaxis(x, 0, axis)


def _without_lone_axes(x: Any, own: str, needed: str) -> tuple[Any, str]:
    for letter in dict.fromkeys(own):
        while own.count(letter) > 1:
            x, own = np.diagonal(x, 0, own.index(letter), own.rindex(letter)), own.replace(letter, "", 1)
            own = "".join(own.rsplit(letter, 1)) + letter
    lone = tuple(axis for axis, letter in enumerate(own) if letter not in needed)
    return np.sum(x, lone) if lone else x, "".join(letter for letter in own if letter in needed)


def _contracted(a: Any, left: str, b: Any, right: str, needed: str) -> tuple[Any, str]:
    """Contract two operands of an einsum, as a batch of matrix products."""
    (a, left), (b, right) = _without_lone_axes(a, left, right + needed), _without_lone_axes(b, right, left + needed)
    batch, inner = ([each for each in left if each in right and (each in needed) == kept] for kept in (True, False))
    rows, columns = [each for each in left if each not in right], [each for each in right if each not in left]

    def as_matrices(x: Any, own: str, *sides: Sequence[str]) -> Any:
        sizes = dict(zip(own, x.shape, strict=True))
        x = np.transpose(x, [own.index(each) for each in (*batch, *sides[0], *sides[1])])
        return x.reshape(*map(sizes.get, batch), *(math.prod(sizes[each] for each in side) for side in sides))

    one, other = as_matrices(a, left, rows, inner), as_matrices(b, right, inner, columns)
    product = one @ other if inner else one * other
    sizes = [*(a.shape[left.index(each)] for each in rows), *(b.shape[right.index(each)] for each in columns)]
    return product.reshape((*product.shape[:-2], *sizes)), "".join((*batch, *rows, *columns))


def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    """Contract from left to right, whatever `optimize` says, since a kernel may regroup products."""
    text, arrow, result = subscripts.replace(" ", "").partition("->")
    names, spare = text.split(","), "".join(sorted(set(string.ascii_letters) - set(text)))
    ranks = [np.ndim(x) - len(own.replace("...", "")) for x, own in zip(operands, names, strict=True)]
    if any(rank < 0 or (rank and "..." not in own) for rank, own in zip(ranks, names, strict=True)):
        raise ValueError(f"{text} does not fit the shapes {' and '.join(str(np.shape(x)) for x in operands)}")
    once = sorted(each for each in text if each.isalpha() and text.count(each) == 1)
    result = (result if arrow else "..." + "".join(once)).replace("...", spare[: max(ranks)])
    names = [own.replace("...", spare[max(ranks) - rank : max(ranks)]) for rank, own in zip(ranks, names, strict=True)]
    x, own = operands[0], names[0]
    for at in range(1, len(names)):
        x, own = _contracted(x, own, operands[at], names[at], "".join(names[at + 1 :]) + result)
    x, own = _without_lone_axes(x, own, result)
    return np.transpose(x, [own.index(each) for each in result])


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for one, other in zip(*pairs, strict=True):
        right[other] = left[one]
    kept = [each for each in (*left, *right) if (each in left) != (each in right)]
    return _einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


def _floor_divide(a: Any, b: Any) -> Any:
    """Half a step keeps the quotient of whole numbers off the jumps, where its rounding would matter."""
    if np.result_type(*(getattr(each, "dtype", each) for each in (a, b))).kind in "iu":
        return np.floor((a + 0.5 * np.sign(b)) / b).astype(np.int32)
    return np.floor(a / b)


def _masked(x: Any, bits: Any) -> Any:
    """Compute x & bits, for a mask with one run of ones, as for the halves of a byte."""
    x, bits = (bits, x) if isinstance(x, int | np.integer) else (x, bits)
    if not isinstance(bits, int | np.integer) or "01" in f"{bits:b}" or bits <= 0:
        raise TypeError("of whole numbers, & can be traced only with a constant run of bits, such as 0x0F or 0xF0")
    lowest, reach = int(bits & -bits), 2 ** int(bits).bit_length()
    return x % reach if lowest == 1 else x % reach - x % lowest


def _true(x: Any) -> Any:
    return x.astype(bool) if hasattr(x, "astype") else bool(x)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b)))


COMPOSITIONS: dict[str, Callable[..., Any]] = {
    "power": _power,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: np.exp(x * math.log(2)),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "tan": lambda x: np.sin(x) / np.cos(x),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "arcsinh": lambda x: np.sign(x) * np.log(np.abs(x) + np.sqrt(x * x + 1)),
    "arccosh": lambda x: np.log(x + np.sqrt((x - 1) * (x + 1))),
    "arcsin": lambda x: 2 * np.arctan(x / (1 + np.sqrt((1 - x) * (1 + x)))),
    "arccos": lambda x: 2 * np.arctan(np.sqrt((1 - x) / (1 + x))),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "sign": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "round": lambda x: np.rint(x),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - a // b * b,
    "right_shift": lambda x, bits: x // 2 ** np.asarray(bits, np.int32),
    "bitwise_and": _masked,
    "clip": _clip,
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "not_equal": lambda a, b: ~np.equal(a, b),
    "logical_not": lambda x: np.equal(x, 0),
    "logical_and": lambda a, b: np.minimum(_true(a), _true(b)),
    "logical_or": lambda a, b: np.maximum(_true(a), _true(b)),
    "logical_xor": lambda a, b: np.not_equal(_true(a), _true(b)),
    "any": lambda x, axis=None, *, keepdims=False: np.max(_true(x), axis, keepdims=keepdims),
    "all": lambda x, axis=None, *, keepdims=False: ~np.any(x == 0, axis, keepdims=keepdims),
    "min": lambda x, axis=None, *, keepdims=False: -np.max(-x, axis, keepdims=keepdims),
    "argmax": _argmax,
    "argmin": lambda x, axis=None, *, keepdims=False: np.argmax(-x, axis, keepdims=keepdims),
    "var": _var,
    "std": lambda *arguments, **keys: np.sqrt(_var(*arguments, **keys)),
    "norm": _norm,
    "prod": _prod,
    "cumprod": partial(_scanned, np.multiply),
    "maximum.accumulate": partial(_scanned, np.maximum),
    "minimum.accumulate": partial(_scanned, np.minimum),
    "diff": _diff,
    "einsum": _einsum,
    "tensordot": _tensordot,
    "dot": lambda a, b: a @ b if np.ndim(b) <= 2 else _tensordot(a, b, (-1, -2)),
    "inner": lambda a, b: _tensordot(a, b, (-1, -1)),
    "outer": lambda a, b: np.reshape(a, (-1, 1)) * np.reshape(b, -1),
    "stack": lambda parts, axis=0: np.concatenate([np.expand_dims(each, axis) for each in parts], axis),
    "hstack": lambda parts: np.concatenate(parts, 1 if np.ndim(parts[0]) > 1 else 0),
    "vstack": lambda parts: np.concatenate([np.atleast_2d(each) for each in parts]),
    "pad": _pad,
    "tril": lambda x, k=0: np.where(np.tri(x.shape[-2], x.shape[-1], k), x, 0),
    "triu": lambda x, k=0: np.where(np.tri(x.shape[-2], x.shape[-1], k - 1), 0, x),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: x.size,
}
