"""A tensor of a model: known values, or how they follow from other tensors. Nothing is computed until it is needed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array, Rounding, Shape
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.keys import Keys
from graph_validate.core.limits import MAX_ELEMENTS
from graph_validate.core.params import ExampleParams
from graph_validate.formulas.moves import picked_by
from graph_validate.formulas.stand_in import called
from graph_validate.reference.formulas.estimate import Estimate

DType: TypeAlias = "np.dtype[Any]"
DEEPEST = 24  # the longest chain of hidden tensors that stays lazy. A longer one is computed, to be freed
FLOAT_NAMES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
CODE_NAMES = {"uint8": "qasymm8", "int8": "qasymm8_signed", "int16": "qsymm16"}


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_small_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 1


def squeezed(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


class Scales(NamedTuple):
    """real = scale * (code - offset). Both broadcast to the tensor; with a `block`, they are [row, block]."""

    scale: Array
    offset: Array
    four_bit: bool = False
    block: int | None = None

    def moved(self, shape: Shape, move: Callable[[Array], Array]) -> "Scales":
        if self.block:
            return self
        scale, offset = (part if part.size == 1 else move(np.broadcast_to(part, shape)) for part in self[:2])
        return self._replace(scale=scale, offset=offset)


UNSCALED = Scales(np.ones((), np.float32), np.zeros((), np.int64))


class Step(NamedTuple):
    """One of our layers, as a part of an operator."""

    node: int
    keys: Keys  # all the keys that its case needs, except the files
    params: ExampleParams
    asked: Keys  # the keys that do not follow from its tensors


class QuantisedForm(NamedTuple):
    """A float step whose operands were all dequantised. A runtime may compute it on their codes."""

    node: int
    layer: str
    operands: "dict[str, Tensor]"
    asked: Keys


class Filed(NamedTuple):
    """Where a dump holds a tensor's values."""

    spec: str
    shape: Shape | None
    rounding: Rounding


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: DType
    compute: Callable[..., Array]  # from the values of the inputs
    inputs: "tuple[Tensor, ...]" = ()
    quant: Scales | None = None
    step: Step | None = None
    slack: Callable[..., Array] | None = None  # the limit of an inexact function, from its result and its inputs
    monotonic: bool = False  # each output only rises, or only falls, with all values of each input
    formula: Callable[..., Any] | None = None  # the same as `compute`, for stand-ins
    operator: int = -1  # the index of the operator that it is a part of, once that is known
    is_view: bool = False
    certain: bool = True  # every correct runtime holds these very values
    jumps: bool = False  # on the way here, a small error can turn into a large one
    members: frozenset[int] = frozenset()  # the operators on the way here that no dumped tensor has vouched for
    depth: int = 0
    filed: Filed | None = None
    codes: "Tensor | None" = None  # the tensor that it was dequantised from
    quantised_form: QuantisedForm | None = None
    # The values and limits of an uncertain tensor that was cut loose, by accumulator type.
    estimates: dict[str, Estimate] = field(default_factory=dict, init=False)
    _value: "Array | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.size > MAX_ELEMENTS:
            raise UnsupportedError(f"One of its tensors has shape {self.shape}; the limit is {MAX_ELEMENTS:,} values.")
        for each in self.inputs:
            self.certain, self.jumps = self.certain and each.certain, self.jumps or each.jumps
            self.members, self.depth = self.members | each.members, max(self.depth, each.depth + 1)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> Array:
        """The values, as a runtime that rounds each step once would hold them."""
        if self._value is None:
            with np.errstate(all="ignore"):
                self._value = self.stored(self.compute(*(each.value for each in self.inputs)))
        return self._value

    def stored(self, values: Any) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(self.dtype, copy=False).reshape(self.shape)

    @property
    def numbers(self) -> list[int]:
        """The values as a flat list of ints, for a tensor of axes or sizes."""
        return [int(number) for number in self.value.reshape(-1)]

    @property
    def core(self) -> "Tensor":
        """The tensor that this one is a reshaped view of, or else this one."""
        return self.inputs[0].core if self.is_view else self

    def detach(self, value: Array) -> None:
        """Keep the value and forget how it came about, so that the tensors before it can be freed."""
        self._value, self.inputs, self.step, self.is_view, self.depth = value, (), None, False, 0

    def reshaped(self, *shape: int) -> "Tensor":
        """Return a view with another shape, in which one size may be -1."""
        sizes = np.broadcast_to(0, self.shape).reshape(shape).shape
        view = self.moved(lambda array: array.reshape(sizes), sizes)
        view.is_view, view.filed, view.quantised_form = True, self.filed, self.quantised_form
        if self.codes:
            view.codes = self.codes.reshaped(*sizes)
        return view

    def coded(self, quant: Scales | None) -> "Tensor":
        return replace(self.reshaped(*self.shape), quant=quant)

    def moved(self, move: Callable[[Array], Array], shape: Shape) -> "Tensor":
        """Rearrange the values without a layer, as a runtime does while it prepares or reads an operand."""
        quant = self.quant and self.quant.moved(self.shape, move)
        codes, formula = self.codes and self.codes.moved(move, shape), partial(called, partial(picked_by, move))
        return Tensor(shape, self.dtype, move, (self,), quant, monotonic=True, formula=formula, codes=codes)

    def transposed(self, *order: int) -> "Tensor":
        return self.moved(partial(np.transpose, axes=order), tuple(self.shape[axis] for axis in order))

    def spread_to(self, *shape: int) -> "Tensor":
        if self.size == math.prod(shape):
            return self.reshaped(*shape)
        np.broadcast_to(np.broadcast_to(0, self.shape), shape)  # raises now, and not when the value is needed
        return self.moved(partial(np.broadcast_to, shape=shape), shape)

    def cast(self, dtype: "DType | type") -> "Tensor":
        cast = Tensor(self.shape, np.dtype(dtype), np.asarray, (self,), self.quant, monotonic=True, formula=np.copy)
        return self if self.dtype == dtype else cast


def known(values: Any, dtype: "DType | type | None" = None, quant: Scales | None = None) -> Tensor:
    array = np.asarray(values, dtype)
    return Tensor(array.shape, array.dtype, lambda: array, quant=quant)


def computed(
    function: Callable[..., Any],
    *inputs: Tensor,
    slack: Callable[..., Array] | None = None,
    jumps: bool = False,
    monotonic: bool = False,
    result: Any = None,
) -> Tensor:
    """Apply a function that is exact, or within `slack`. It runs at once, for the shape, unless `result` is given."""
    with np.errstate(all="ignore"):
        array = np.asarray(function(*(each.value for each in inputs)) if result is None else result)
    unsure = [each for each in inputs if not each.certain]
    jumps = bool(unsure) and (jumps or (not is_float(array.dtype) and any(is_float(each.dtype) for each in unsure)))
    tensor = Tensor(array.shape, array.dtype, function, inputs, slack=slack, certain=slack is None, jumps=jumps)
    tensor._value, tensor.monotonic = array, monotonic and not jumps
    return tensor
