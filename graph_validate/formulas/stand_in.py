"""What a formula gets in place of an array. It has no values: each thing that is done to it adds a step."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graph_validate.core.dtypes import Shape, numpy_dtype
from graph_validate.formulas import moves, steps
from graph_validate.formulas.compositions import COMPOSITIONS
from graph_validate.formulas.graph import Node

_SAME_NAME = "exp expm1 log log1p sqrt sin cos tanh erf floor rint add minimum maximum less equal"
_ELEMENTWISE = {name: name for name in _SAME_NAME.split()}
_ELEMENTWISE |= {"subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "less_equal": "less-equal"}
_ELEMENTWISE |= {"negative": "neg", "absolute": "abs", "arctan": "atan", "expit": "sigmoid"}
_ALIASES = {"amax": "max", "amin": "min", "fabs": "absolute", "fmax": "maximum", "fmin": "minimum", "around": "round"}
_ALIASES |= {"add.reduce": "sum", "maximum.reduce": "max", "minimum.reduce": "min", "add.accumulate": "cumsum"}
_ON_MASKS = {"invert": "logical_not", **{f"bitwise_{word}": f"logical_{word}" for word in ("and", "or", "xor")}}
_RELABELLING = "reshape", "ravel", "squeeze", "expand_dims", "atleast_1d", "atleast_2d"
_TRANSPOSING = "transpose", "swapaxes", "moveaxis", "matrix_transpose"
# Each of these gives a view, through which numpy would change the array itself.
_VIEWING = "split", "array_split", "unstack", "flip", "broadcast_to", "diagonal", "sliding_window_view"
_METHODS = """sum mean max min var std prod cumsum cumprod argmax argmin any all clip round dot squeeze swapaxes ravel
    repeat take diagonal copy astype"""


def _filled(value: Any, x: Node, dtype: Any = None, *, shape: Any = None) -> Node:
    data_type = x.type if dtype is None else steps.cast(0, dtype).type
    return steps.constant(np.full(x.shape if shape is None else shape, value), data_type)


def _take(x: Node, indices: Any, axis: int | None = None) -> Node:
    x = steps.reshaped(x, (x.size,)) if axis is None else x
    return moves.indexed(x, (*[slice(None)] * range(x.rank)[axis or 0], indices))


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: partial(steps.applied, primitive) for name, primitive in _ELEMENTWISE.items()},
    **{name: partial(moves.relabelled, getattr(np, name)) for name in _RELABELLING},
    **{name: partial(moves.transposed, getattr(np, name)) for name in _TRANSPOSING},
    "sum": partial(steps.reduced, "sum"),
    "mean": partial(steps.reduced, "mean"),
    "max": lambda x, axis=None, *, keepdims=False: steps.reduced("reduce-max", x, axis, keepdims=keepdims),
    "cumsum": steps.cumsum,
    "matmul": steps.matmul,
    "where": steps.selected,
    "astype": lambda x, dtype, copy=True: steps.cast(x, dtype),
    "copy": lambda x: x,
    "concatenate": moves.concatenated,
    "take": _take,
    "take_along_axis": moves.taken_along,
    "zeros_like": partial(_filled, 0),
    "empty_like": partial(_filled, np.nan),
    "ones_like": partial(_filled, 1),
    "full_like": lambda x, fill_value, dtype=None, *, shape=None: _filled(fill_value, x, dtype, shape=shape),
}


def _nodes(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_nodes, value))
    return value.node if isinstance(value, StandIn) else value


def called(function: Callable[..., Any], *arguments: Any, viewed: Any = None, **keys: Any) -> Any:
    """Call a function that takes and returns nodes, with stand-ins in their place."""
    result = function(*_nodes(arguments), **{name: _nodes(each) for name, each in keys.items()})
    return [StandIn(each, viewed) for each in result] if isinstance(result, list) else StandIn(result, viewed)


def _traced(function: Any, name: str, arguments: tuple[Any, ...], keys: dict[str, Any]) -> Any:
    if name in _ON_MASKS and all(np.result_type(getattr(each, "dtype", each)).kind == "b" for each in arguments):
        name = _ON_MASKS[name]
    spelled, name = name, _ALIASES.get(name, name)
    if name in (*_VIEWING, "roll", "repeat", "tile", "delete"):
        return called(moves.moved, function, *arguments, viewed=arguments[0] if name in _VIEWING else None, **keys)
    if (known := COMPOSITIONS.get(name) or _PRIMITIVES.get(name)) is None:
        raise TypeError(f"np.{spelled} cannot be traced. Write it with the functions that docs/formulas.md lists")
    try:
        result = known(*arguments, **keys) if name in COMPOSITIONS else NotImplemented
        if result is not NotImplemented:
            return result
        viewed = arguments[0] if name in (*_RELABELLING, *_TRANSPOSING) else None
        result = called(_PRIMITIVES[name], *arguments, viewed=viewed, **keys)
        result.is_cast = name == "astype"
        return result
    except TypeError:
        try:
            signature(known).bind(*arguments, **keys)
        except TypeError as error:
            raise TypeError(f"np.{spelled} cannot be traced with these arguments: {error}") from None
        raise


class StandIn(NDArrayOperatorsMixin):
    def __init__(self, node: Node, viewed: Any = None) -> None:
        """`viewed` is the stand-in with which numpy would share its memory."""
        self._node, self.is_cast = node, False
        self._writers: list[StandIn] = viewed._writers if isinstance(viewed, StandIn) else []
        self._writes_seen = len(self._writers)

    @property
    def node(self) -> Node:
        if self._writes_seen != len(self._writers):
            raise ValueError(
                "a tensor was changed through a view. Assign as x[i, j] = y, or take a .copy() of the view"
            )
        return self._node

    def _write(self, node: Node) -> "StandIn":
        self._writers.append(self)
        self._node, self._writes_seen = node, len(self._writers)
        return self

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> "np.dtype[Any]":
        return numpy_dtype(self._node.type)

    ndim = property(lambda self: self._node.rank)
    size = property(lambda self: self._node.size)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keys: Any) -> Any:
        (target,), name = keys.pop("out", (None,)), ufunc.__name__
        if method != "__call__":
            name, keys = f"{name}.{method}", {"axis": 0, **keys} if len(inputs) == 1 else keys
        result = _traced(ufunc, name, inputs, keys)
        if isinstance(target, StandIn):
            if result.shape != target.shape:
                raise ValueError(f"a result of shape {result.shape} does not fit into shape {target.shape}")
            return target._write(steps.converted(result.node, target._node.type))
        if target is not None:  # as in `total += x`, which then names the result
            if target is not inputs[0] or target.dtype.kind != "f" or target.base is not None:
                self.__array__()
            target.fill(np.nan)  # so that no other name for it passes for the result
        return result

    def __array_function__(self, function: Any, types: Any, arguments: tuple[Any, ...], keys: dict[str, Any]) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _traced(function, name.removeprefix("linalg.").removeprefix("lib.stride_tricks."), arguments, keys)

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS.split():
            raise AttributeError(f".{name} cannot be traced. Write it with the functions that docs/formulas.md lists")
        return lambda *arguments, **keys: _traced(getattr(np, name, None), name, (self, *arguments), keys)

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Any:
        return self.ravel().copy()

    def __getitem__(self, key: Any) -> Any:
        is_basic = not any(
            isinstance(part, StandIn | np.ndarray | list) for part in (key if type(key) is tuple else [key])
        )
        return called(moves.indexed, self, key, viewed=self if is_basic else None)

    def __setitem__(self, key: Any, values: Any) -> None:
        if all(writer is values for writer in self._writers[self._writes_seen :]):
            self._writes_seen = len(self._writers)  # as in x[key] += y, which changes a view and then assigns it
        self._write(called(moves.assigned, self, key, values).node)

    def __len__(self) -> int:
        return len(moves.dummy(self.shape))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on data. Write np.where(condition, a, b), np.maximum(a, b) or mask & other")

    def __float__(self) -> NoReturn:
        raise TypeError("it needs a tensor's value as a Python number. Use numpy's functions, as np.exp for math.exp")

    def __index__(self) -> NoReturn:
        raise TypeError("it needs a tensor's value as a size or an index. Use a keyword, or np.take")

    def __array__(self, *arguments: Any, **keys: Any) -> NoReturn:
        raise TypeError(
            "it puts a tensor into a plain array, or indexes one with it. Collect the parts in a list for np.stack, "
            "start from np.zeros_like(x, shape=...), or index np.full_like(x, table, shape=table.shape)"
        )
