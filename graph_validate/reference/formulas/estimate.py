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
NEARLY_FLUSHED = 4  # times the smallest normal number. The errors of its operands may take such a value below it


class Accuracy(NamedTuple):
    """How accurate the steps of one type must be."""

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
    """The terms of a sum. A kernel may merge them with the next sum, or multiply each by the next factor."""

    number: "Array | float"  # counts the terms that are not zero
    total: Array  # the sum of the terms' sizes
    rounding: float  # the unit roundoff of each addition


@dataclass(eq=False)
class Estimate:
    value: Array  # exact, in float64
    bound: "Array | None" = None  # None where all values are certain, and NaN where one may be anything
    whole: bool = False  # the values are whole numbers, and certain
    terms: Terms | None = None
    factors: tuple[tuple[Array, float], ...] = ()  # the factors of a product, each in the form of `sizes`
    overflowed: "Array | None" = None  # the values in a kernel where an earlier step has overflowed
    samples: "Array | None" = None  # along a first axis: copies of the computation, with likely errors
    floor: Callable[[], Array] | None = None  # what a kernel's values stay above, however wide the bound is
    _counts: dict[int, Array] = field(default_factory=dict, init=False)

    @cached_property
    def sizes(self) -> tuple[Array, float]:
        """The magnitudes of the values, and the largest of them."""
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
        """The least that a kernel may hold. A sum of squares or powers stays above 0, so that its root is a number."""
        lowest = self.value if self.bound is None else self.value - self.bound
        return np.fmax(lowest, self.floor()) + 0 * lowest if self.floor and not lowest.min() > 0 else lowest

    @property
    def span(self) -> Array:
        """The largest size that a regrouping could round."""
        return self.terms.total if self.terms else self.size

    def lost_below(self, limit: "Array | float") -> "Array | None":
        """Return the errors of a kernel that flushes values below the limit to zero, or None if there are none."""
        if (lost := self.size < limit).any() and (lost & (self.size > 0)).any():
            return np.where(lost, self.size, 0)
        return None

    def flushed_below(self, limit: float, carried: "Array | None") -> "Array | None":
        """Return what a flush adds to the carried errors, which may themselves take a value below the limit."""
        if carried is None:
            return self.lost_below(limit)
        if (near := self.lost_below(NEARLY_FLUSHED * limit)) is None:
            return None
        least = np.maximum(near - carried, 0)
        return np.where(near < limit, near, np.where(least < limit, least, 0))

    def count(self, axis: int) -> Array:
        """Count the values along an axis that need not be zero. Each tile asks this of the weights, so it is cached."""
        if axis not in self._counts:
            self._counts[axis] = np.asarray(np.count_nonzero(plus(self.span, self.bound), axis, keepdims=True))
        return self._counts[axis]

    @property
    def copies(self) -> Array:
        return self.value[None] if self.samples is None else self.samples

    @property
    def spread(self) -> Array:
        """The deviation of each value's own samples."""
        return np.asarray(np.sqrt(np.square(distance(self.copies, self.value)).mean(0)))

    def moved(self, move: Callable[[Array], Array]) -> "Estimate":
        """Apply `move` to each of the arrays. It must leave the samples' extra axis in front as it is."""

        def along(part: Any) -> Any:
            return None if part is None else move(np.broadcast_to(part, self.value.shape))

        terms = self.terms and Terms(along(self.terms.number), along(self.terms.total), self.terms.rounding)
        samples = None if self.samples is None else move(self.samples)
        floor = (lambda: along(self.lowest)) if self.floor else None
        return Estimate(
            move(self.value), along(self.bound), self.whole, terms, (), along(self.overflowed), samples, floor
        )


def added(*parts: "Array | None") -> "Array | None":
    """Add the parts, the small ones first, which saves work. None stands for zero, as most bounds of operands are."""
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
