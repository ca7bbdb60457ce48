"""What a correct kernel may hold for one tensor of a formula, and how accurate each step must be."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, FloatFormat, numpy_dtype
from graph_validate.reference.bounds import finite_or_zero, usual_ulps

# A fused kernel may scale a value before it uses it, as by log2(e), so one this near the type's end may overflow.
HEADROOM = 2


class Accuracy(NamedTuple):
    """Of the steps of one type."""

    form: FloatFormat
    accumulator: FloatFormat
    rounding: float  # the unit roundoff; 0 for whole numbers
    unit: float  # what a function may be off by, for each unit of size
    users_data: bool = False
    subnormal: float = 0  # what rounding loses of a value that is too small for the type, but is not flushed


@cache
def accuracy_of(data_type: str, accumulator: str, ulps: float | None, f32_range: bool, users_data: bool) -> Accuracy:
    if data_type not in FLOATS:
        dtype = numpy_dtype(data_type)
        exact = FloatFormat(np.finfo(np.float64).nmant, 0, np.iinfo(dtype).max + 1 if dtype.kind in "iu" else np.inf)
        return Accuracy(exact._replace(max=exact.max * HEADROOM), exact._replace(max=np.inf), 0, 0)
    form, is_half = FLOATS[data_type], data_type == accumulator == "f16"
    unit = (usual_ulps(data_type, "f16" if is_half else "f32") if ulps is None else ulps) * form.unit_roundoff
    return Accuracy(
        FLOATS["f32"] if f32_range else form,
        FLOATS["f16" if is_half and not f32_range else "f32"],
        form.unit_roundoff,
        unit,
        users_data,
        form.tiny * form.unit_roundoff if f32_range and data_type == "f16" else 0,
    )


class Terms(NamedTuple):
    """Of a value that is a sum. A kernel may merge it with the next sum, or multiply each term by the next factor."""

    number: "Array | float"  # of those that are not zero
    total: Array  # of their sizes
    rounding: float  # of each addition


@dataclass(eq=False)
class Estimate:
    value: Array  # exact, in float64
    bound: "Array | None" = None  # None where all values are certain, and NaN where one may be anything
    whole: bool = False  # they are whole numbers, and certain
    terms: Terms | None = None
    factors: tuple[tuple[Array, float], ...] = ()  # of a product, each as `sizes` has it
    overflowed: "Array | None" = None  # as a kernel has them in which an earlier step has overflowed
    samples: "Array | None" = None  # along a first axis: copies of the computation, with likely errors
    floor: Callable[[], Array] | None = None  # what a kernel's values stay above, however wide the bound is
    _counts: dict[int, Array] = field(default_factory=dict, init=False)

    @cached_property
    def sizes(self) -> tuple[Array, float]:
        """With the largest."""
        sizes = np.abs(self.value)
        if not (largest := sizes.max()) < np.inf:  # an infinity, as in a mask, is not rounded
            sizes = np.where(sizes == np.inf, 0, sizes)
            largest = finite_or_zero(sizes).max()
        return sizes, float(largest)

    @property
    def size(self) -> Array:
        return self.sizes[0]

    @property
    def largest(self) -> float:
        return self.sizes[1]

    @cached_property
    def lowest(self) -> Array:
        """A sum of squares or of powers stays above zero, so that its root or its reciprocal is at least a number."""
        lowest = self.value if self.bound is None else self.value - self.bound
        return np.fmax(lowest, self.floor()) + 0 * lowest if self.floor and not lowest.min() > 0 else lowest

    @property
    def span(self) -> Array:
        """The largest size that a regrouping could round."""
        return self.terms.total if self.terms else self.size

    def lost_below(self, limit: "Array | float") -> "Array | None":
        """The errors of a kernel that flushes such values to zero."""
        if (lost := self.size < limit).any() and (lost & (self.size > 0)).any():
            return np.where(lost, self.size, 0)
        return None

    def count(self, axis: int) -> Array:
        """Of the values along an axis that need not be zero. Weights are asked for it by each tile."""
        if axis not in self._counts:
            self._counts[axis] = np.asarray(np.count_nonzero(plus(self.span, self.bound), axis, keepdims=True))
        return self._counts[axis]

    @property
    def copies(self) -> Array:
        return self.value[None] if self.samples is None else self.samples

    @property
    def spread(self) -> Array:
        """Of each value's own samples."""
        return np.asarray(np.sqrt(np.square(distance(self.copies, self.value)).mean(0)))

    def moved(self, move: Callable[[Array], Array]) -> "Estimate":
        """`move` must leave an axis in front as it is."""

        def along(part: Any) -> Any:
            return None if part is None else move(np.broadcast_to(part, self.value.shape))

        terms = self.terms and Terms(along(self.terms.number), along(self.terms.total), self.terms.rounding)
        samples = None if self.samples is None else move(self.samples)
        floor = (lambda: along(self.lowest)) if self.floor else None
        return Estimate(
            move(self.value), along(self.bound), self.whole, terms, (), along(self.overflowed), samples, floor
        )


def added(*parts: "Array | None") -> "Array | None":
    """None stands for zero, which most bounds of operands are. The small parts come first, which saves work."""
    given = [part for part in parts if part is not None]
    return reduce(np.add, sorted(given, key=np.size)) if given else None


def plus(values: Array, bound: "Array | None") -> Array:
    return values if bound is None else values + bound


def scaled(bound: "Array | None", factor: "Array | float") -> "Array | None":
    return None if bound is None else bound * factor


def distance(one: Array, other: Array) -> Array:
    """Two equal infinities, or two NaN, are 0 apart."""
    apart = np.abs(one - other)
    if np.isnan(apart.max(initial=0)):
        apart = np.where((one == other) | (np.isnan(one) & np.isnan(other)), 0, apart)
    return np.asarray(apart)
