"""For each primitive: its exact value, and what it adds to the bound. docs/formulas.md gives the rules in words."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.formulas.graph import FUNCTIONS, Node
from graph_validate.reference import unary
from graph_validate.reference.bounds import running_mean_error
from graph_validate.reference.formulas.estimate import (
    NEARLY_FLUSHED,
    Accuracy,
    Estimate,
    Terms,
    added,
    distance,
    plus,
    scaled,
)
from graph_validate.reference.formulas.sampling import DEVIATIONS

LIKELY_SHARE = 0.6  # the deviation of an error that is spread evenly up to its bound
# A division gets a third of a function's unit, which covers OpenCL's 2.5 ulp in f32. A reciprocal and a product take
# two roundings, and the reciprocal one more if it is refined in the type itself.
DIVISION_UNITS = 1 / 3
ARGUMENT_ROUNDINGS = 2  # of a function's input, which a kernel may multiply by a rounded constant such as log2(e)
SMALL_SHIFT = 2**-8  # of a function's input. Its slope then tells the result, at a fraction of the cost
MOST_LOST = 0.25  # of a value, by another formula for it
DRIFT_SHARE = 0.25  # of the worst case of a sum of one sign, whose roundings may all go one way


class Errors(NamedTuple):
    carried: "Array | None"  # from the bounds of the inputs
    own: "Array | None" = None  # before the result is rounded
    likely: Callable[[], Array] | None = None  # the deviation of `own`, if those errors are not spread evenly
    rounds: bool = True


class Rule(NamedTuple):
    """How one primitive is worked out. The defaults are the safe ones."""

    value: Callable[..., Array]  # takes the node and the inputs' values, which may have an extra axis in front
    # Takes the node, the accuracy, the result and the inputs. It may set the result's terms.
    errors: Callable[..., Errors]
    rounds: bool = True
    keeps_whole: bool = False  # whole numbers give a whole number
    jumps: bool = False  # a small error of an input can give a large one
    floor: Callable[..., Array] | None = None  # from the node and inputs: the least result, if it is not negative


def _axes(node: Node) -> tuple[int, ...]:
    """Return the summed axes, counted from the end."""
    return tuple(axis - node.rank for axis in node.summed_axes)


def _reach(
    function: Callable[..., Array], y: Array, inputs: Sequence[Estimate], bounds: Sequence["Array | None"]
) -> "Array | None":
    """Return how far a function gets from `y` at the corners of its inputs' bounds."""
    if all(bound is None for bound in bounds):
        return None
    sides = [
        [x.value] if bound is None else [x.value - bound, x.value + bound]
        for x, bound in zip(inputs, bounds, strict=True)
    ]
    return reduce(np.maximum, (distance(function(*corner), y) for corner in product(*sides)))


def _monotonic(node: Node, accuracy: Accuracy, y: Estimate, *inputs: Estimate) -> Errors:
    return Errors(_reach(partial(RULES[node.primitive].value, node), y.value, inputs, [x.bound for x in inputs]))


def _passed_on(node: Node, accuracy: Accuracy, y: Estimate, x: Estimate) -> Errors:
    if node.primitive != "abs":
        y.terms, y.factors = x.terms, x.factors
    return Errors(x.bound)


def _summed(node: Node, accuracy: Accuracy, y: Estimate, x: Estimate) -> Errors:
    y.factors = x.factors
    return Errors(x.bound)


def _moved_by(shift: Array, node: Node, x: Estimate, y: Array) -> Array:
    """Return how far a function's value moves if its input is off by the shift."""
    function = partial(_function_value, node)
    if node.primitive in ("exp", "sigmoid", "tanh") and (most := shift.max()) < SMALL_SHIFT:
        slope = y if node.primitive == "exp" else y * (1 - y) if node.primitive == "sigmoid" else 1 - y * y
        return np.asarray(slope * shift * math.exp(2 * most))  # no slope of these grows faster than that
    if node.primitive in ("exp", "expm1"):  # past the range of float64 this is NaN, as it should be
        return np.asarray(function(x.value + shift) - y)
    if node.primitive in ("sigmoid", "tanh", "erf", "atan"):  # these are steepest at zero
        return distance(function(x.value - np.copysign(shift, x.value)), y)
    lower = x.value - shift
    if x.floor and node.primitive in ("sqrt", "rsqrt", "log", "log1p"):
        lower = np.where(x.lowest >= 0, np.maximum(lower, x.lowest / 2), lower)
    moved = np.maximum(distance(function(lower), y), distance(function(x.value + shift), y))
    return np.where(shift > 1, 2, moved) if node.primitive in unary.PERIODIC else np.asarray(moved)


def _function(node: Node, accuracy: Accuracy, y: Estimate, x: Estimate) -> Errors:
    """Besides its own error, a function may be off by as much as one unit of error in its input causes."""
    function = unary.FUNCTIONS[node.primitive]
    shift = plus(own_shift := max(accuracy.unit, ARGUMENT_ROUNDINGS * accuracy.rounding) * x.size, x.bound)
    moved = _moved_by(shift, node, x, y.value)
    absolute = accuracy.unit if function.accuracy == "absolute" else 0
    # Libraries hold the input of exp to the range of f32, so a result that vanishes may be its smallest number.
    own = accuracy.unit * y.size + (absolute + FLOATS["f32"].tiny)
    if x.bound is None:
        return Errors(None, own + moved)
    return Errors(moved, own, lambda: LIKELY_SHARE * (own + moved * np.nan_to_num(own_shift / shift)))


def _power(node: Node, accuracy: Accuracy, y: Estimate, a: Estimate, b: Estimate) -> Errors:
    """Bound a power as exp(b log a), and with twice the unit, which is what OpenCL allows."""
    exponents = np.abs(np.log(np.where(y.size > 0, y.size, 1)))
    return Errors(
        _reach(np.power, y.value, (a, b), (a.bound, b.bound)), accuracy.unit * y.size * (2 + b.size + exponents)
    )


def _waived(x: Estimate) -> "Array | None":
    """Return the roundings that a sum of whole numbers was spared. It has them after all if other numbers join in."""
    return x.terms.rounding * x.terms.number * x.terms.total if x.terms and x.whole else None


def _add(node: Node, accuracy: Accuracy, y: Estimate, a: Estimate, b: Estimate) -> Errors:
    one, other = (x.terms or Terms(1, x.size, accuracy.rounding) for x in (a, b))
    y.terms = Terms(one.number + other.number, one.total + other.total, min(one.rounding, other.rounding))
    carried, u = added(a.bound, b.bound), y.terms.rounding
    if not (a.terms or b.terms) or (a.whole and b.whole and y.terms.total.max() * u <= 1):
        return Errors(carried)
    apart = plus(accuracy.rounding * (a.size + b.size), added(_waived(a), _waived(b)))
    if node.inputs[1].is_a_maximum:  # no sum can start from its own maximum
        y.terms = y.terms._replace(number=2)
        return Errors(carried, apart)
    # As when a kernel starts its sum from the bias: each term of either may then round away u of the other.
    merged = np.minimum(u * one.number * other.total, one.total) + np.minimum(u * other.number * one.total, other.total)
    return Errors(
        carried, merged + apart, lambda: LIKELY_SHARE * (apart + merged / np.sqrt(one.number + other.number + 1))
    )


def _distributed(y: Estimate, x: Estimate, factor: Array) -> "Array | None":
    """A kernel may apply the factor to each term of x, and then merge those with what is added next."""
    if x.terms is None:
        return None
    y.terms = x.terms._replace(total=x.terms.total * factor)
    return y.terms.total * (x.terms.rounding * x.terms.number if x.whole else x.terms.rounding)


def _underflow(
    accuracy: Accuracy, y: Estimate, factors: tuple[tuple[Array, float], ...], carried: "Array | None"
) -> "Array | None":
    """Of three factors, a kernel may take the two small ones first, and flush their product."""
    y.factors, (sizes, largest) = factors, zip(*factors, strict=True)
    if len(factors) < 3 or y.lost_below(NEARLY_FLUSHED * accuracy.form.tiny * max(largest)) is None:
        return None
    flushed = accuracy.form.tiny * reduce(np.maximum, sizes)
    return np.where(y.size < plus(flushed, carried), np.minimum(y.size, flushed), 0)


def _is_power_of_two(node: Node) -> bool:
    return node.primitive == "constant" and node.size == 1 and abs(math.frexp(node.attrs["value"].item())[0]) == 0.5


def _rescaled(y: Estimate, x: Estimate, factor: Array) -> Errors:
    """Return the errors of scaling by a power of two, which rounds nothing."""
    y.terms = x.terms._replace(total=x.span * factor) if x.terms and not x.whole else None
    return Errors(scaled(x.bound, factor), scaled(_waived(x), factor), rounds=False)


def _multiply(node: Node, accuracy: Accuracy, y: Estimate, a: Estimate, b: Estimate) -> Errors:
    for source, factor, x in zip(node.inputs, (a, b), (b, a), strict=True):
        if _is_power_of_two(source) and factor.bound is None and not (a.whole and b.whole):
            return _rescaled(y, x, factor.size)
    if a.whole and b.whole:
        return Errors(None)
    carried = added(None if a.bound is None else a.bound * plus(b.size, b.bound), scaled(b.bound, a.size))
    factors, one = (*(a.factors or [a.sizes])[-2:], *(b.factors or [b.sizes])[-2:]), _distributed(y, a, b.size)
    return Errors(
        carried, added(one, one if a is b else _distributed(y, b, a.size), _underflow(accuracy, y, factors, carried))
    )


def _divide(node: Node, accuracy: Accuracy, y: Estimate, a: Estimate, b: Estimate) -> Errors:
    inverse = 1 / np.abs(b.value)
    if _is_power_of_two(node.inputs[1]) and b.bound is None:
        return _rescaled(y, a, inverse)
    nearest = np.abs(b.value) if b.bound is None else np.maximum(b.lowest, -b.value - b.bound)  # to zero
    carried = scaled(added(a.bound, scaled(b.bound, y.size)), 1 / np.where(nearest > 0, nearest, np.nan))
    roundings = 3 if accuracy.accumulator.unit_roundoff == accuracy.rounding else 2
    units: Any = max(DIVISION_UNITS * accuracy.unit, roundings * accuracy.rounding) - accuracy.rounding
    if b.largest * accuracy.form.tiny > 1:  # its reciprocal may be flushed
        units = np.where(inverse < accuracy.form.tiny, 1, units)
    flushed = _underflow(accuracy, y, (*(a.factors or [a.sizes])[-2:], (inverse, inverse.max())), carried)
    return Errors(carried, added(units * y.size, _distributed(y, a, inverse), flushed))


def _overflow_of_a_sum(accuracy: Accuracy, y: Estimate, total: Array, sums: Array) -> "Array | None":
    """With terms of both signs, a kernel that overflows may give anything."""
    if total.max() < accuracy.accumulator.max:
        return None
    overflows = total >= accuracy.accumulator.max
    y.overflowed = np.where(overflows, y.value * np.inf, y.value)
    return np.where(overflows & ~np.isclose(np.abs(sums), total), np.nan, 0)


def _wandering(y: Estimate, worst: Array) -> Array:
    """The worst case has every rounding go the same way. Real ones mostly cancel, unless the terms have one sign."""
    assert y.terms is not None
    count, total, u = y.terms
    drift = np.nan_to_num(y.size / total) ** 2
    return np.asarray(worst / np.maximum(count, 1) + u * np.sqrt(count) / 2 * y.size + DRIFT_SHARE * drift * worst)


def _step(accuracy: Accuracy, total: Array, size: Array) -> Array:
    """Return what one addition may lose. In any order, a running sum stays within the sum of the terms of one sign."""
    return np.asarray(accuracy.accumulator.unit_roundoff / 2 * (total + size) + accuracy.accumulator.tiny)


def _sum(node: Node, accuracy: Accuracy, y: Estimate, x: Estimate) -> Errors:
    fold, tiny, u = partial(_folded, node), accuracy.accumulator.tiny, accuracy.accumulator.unit_roundoff
    carried = None if x.bound is None else fold(x.bound)
    total = plus(sizes := fold(x.span), carried)
    # An addition loses at most u of the sum, or else the whole term. The largest term is never lost.
    share = 1 / node.terms if node.primitive == "mean" else 1
    step = _step(accuracy, total, plus(y.size / share, carried))
    if node.primitive == "cumsum":
        own = np.minimum(fold(x.span > 0) * step, total)
    else:
        # A sum along no axis ends a long one, and each of its values stands for many terms.
        most = step * x.terms.number if x.terms and not _axes(node) else step
        own = fold(np.minimum(x.span, most)) - np.minimum(x.span.max(_axes(node), keepdims=True), step)
    count = np.nan_to_num(own / step) + 1
    overflow, y.terms = _overflow_of_a_sum(accuracy, y, sizes, y.value / share), Terms(count, total * share, u)
    if x.whole and share == 1 and total.max() * u <= 1:
        return Errors(None)
    if share == 1:
        return Errors(carried, plus(own, overflow), partial(_wandering, y, own))
    # A kernel may multiply each term by a rounded 1 / n, or keep a running mean.
    own = own * share + 2 * u * y.terms.total + count * tiny * u
    running = running_mean_error(node.terms) * y.terms.total
    return Errors(
        scaled(carried, share), plus(own + running, overflow), lambda: _wandering(y, own) + running / DEVIATIONS
    )


def _folded(node: Node, x: Array) -> Array:
    axes = _axes(node)
    return np.asarray(x.cumsum(axes[0]) if node.primitive == "cumsum" else x.sum(axes, keepdims=True))


def _matmul(node: Node, accuracy: Accuracy, y: Estimate, a: Estimate, b: Estimate) -> Errors:
    u = accuracy.accumulator.unit_roundoff
    count = counted = np.minimum(a.count(-1), b.count(-2))
    carried = None if b.bound is None else a.size @ b.bound
    if a.bound is not None:  # such as a softmax, whose smallest terms can at most be lost
        small = a.span < u * a.span.max(-1, keepdims=True)
        counted = np.minimum(count, small.shape[-1] - np.count_nonzero(small, -1, keepdims=True))
        carried = added(carried, (a.bound + a.span * small) @ plus(b.size, b.bound))
    y.terms = Terms(count, total := plus(a.span @ b.span, carried), u)
    overflow, step = _overflow_of_a_sum(accuracy, y, total, y.value), _step(accuracy, total, plus(y.size, carried))
    if a.whole and b.whole and total.max() * u <= 1:
        return Errors(None)
    own = plus(np.minimum(counted * step, total), overflow)
    if not (inner := a.terms or b.terms) or accuracy.rounding == u:
        return Errors(carried, own, lambda: _wandering(y, np.minimum(count * step, total)))
    # Of sums, a kernel may take this product first, and round what that gives to the narrow type.
    regrouped, terms = accuracy.rounding * total, count * float(np.mean(inner.number))
    return Errors(
        carried,
        own + regrouped,
        lambda: _wandering(y, np.minimum(count * step, total)) + LIKELY_SHARE * regrouped / np.sqrt(terms + 1),
    )


def _comparison(node: Node, accuracy: Accuracy, y: Estimate, a: Estimate, b: Estimate) -> Errors:
    # Kernels write a comparison either way round, which gives another result for NaN.
    spoilt = (np.where(np.isnan(x.value), np.nan, 0) for x in (a, b) if np.isnan(x.value.max()))
    if (reach := added(a.bound, b.bound, *spoilt)) is None:
        return Errors(None)
    unsure = ~(distance(a.value, b.value) > reach) & (reach != 0)
    for (source, top), x in zip((node.inputs, node.inputs[::-1]), (a, b), strict=True):
        # A kernel finds its own maximum among its own values. So only a second candidate leaves a doubt.
        if top.primitive == "reduce-max" and top.inputs[0] is source:
            axes = _axes(top)
            if all(x.value.shape[axis] == source.shape[axis] for axis in axes):
                unsure &= (distance(a.value, b.value) > reach).sum(axes, keepdims=True) < top.terms - 1
    return Errors(unsure.astype(np.float64))


def _where(node: Node, accuracy: Accuracy, y: Estimate, condition: Estimate, a: Estimate, b: Estimate) -> Errors:
    if all(each.bound is None for each in (condition, a, b)):
        return Errors(None)
    one, other = (np.zeros(()) if each.bound is None else each.bound for each in (a, b))
    bound = np.where(condition.value, one, other)
    if condition.bound is not None:
        bound = np.where(condition.bound == 0, bound, np.maximum(one, other) + distance(a.value, b.value))
    return Errors(bound)


def _either(node: Node, accuracy: Accuracy, y: Estimate, usual: Estimate, other: Estimate) -> Errors:
    more = None if other.bound is None else np.maximum(other.bound - (0 if usual.bound is None else usual.bound), 0)
    if more is None or not accuracy.users_data:
        return Errors(usual.bound, more, lambda: other.spread)
    # On data that the user chose, a value that the second formula loses is a wrong result like any other.
    most = MOST_LOST * y.size
    return Errors(usual.bound, np.fmin(more, most), lambda: np.fmin(other.spread, most))


def _of(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda node, *values: function(*values)


def _function_value(node: Node, x: Array) -> Array:
    return unary.FUNCTIONS[node.primitive].value(x, node.attrs)


def _chosen(node: Node, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition > 0.5, a, b)  # a sample of an uncertain condition may be -1 or 2


def _compared(function: np.ufunc, node: Node, a: Array, b: Array) -> Array:
    return np.asarray(function(a, b), np.float64)


def _rising(node: Node, *inputs: Estimate) -> Array:
    return RULES[node.primitive].value(node, *(x.lowest for x in inputs))


def _floor_of_terms(node: Node, x: Estimate) -> Array:
    """Where no term can be negative, the largest is never lost."""
    least, most = (pick(x.lowest, _axes(node), keepdims=True) for pick in (np.min, np.max))
    return np.where(least >= 0, most * (node.size / node.inputs[0].size if node.primitive == "mean" else 1), -1)


def _floor_of_product(node: Node, a: Estimate, b: Estimate) -> Array:
    both = np.where((a.lowest >= 0) & (b.lowest >= 0), a.lowest * b.lowest, -1)
    return np.asarray(np.maximum(both, 0) if node.inputs[0] is node.inputs[1] else both)


_exact = partial(Rule, rounds=False, keeps_whole=True)
RULES = {
    **dict.fromkeys(FUNCTIONS, Rule(_function_value, _function)),
    "hard-sigmoid": Rule(_function_value, _function),
    **dict.fromkeys(("exp", "sqrt"), Rule(_function_value, _function, floor=_rising)),
    "certain": Rule(_of(np.asarray), lambda *_: Errors(None), rounds=False),
    "summed": Rule(_of(np.asarray), _summed, rounds=False),
    "neg": _exact(_of(np.negative), _passed_on),
    "abs": _exact(_of(np.abs), _passed_on, floor=lambda node, x: np.zeros(())),
    "convert": Rule(_of(np.asarray), _passed_on, keeps_whole=True, floor=_rising),
    "floor": _exact(_of(np.floor), _monotonic, jumps=True),
    "rint": _exact(_of(np.rint), _monotonic, jumps=True),
    "add": Rule(_of(np.add), _add, keeps_whole=True, floor=_rising),
    "sub": Rule(_of(np.subtract), _add, keeps_whole=True),
    "mul": Rule(_of(np.multiply), _multiply, keeps_whole=True, floor=_floor_of_product),
    "div": Rule(_of(np.divide), _divide),
    "pow": Rule(_of(np.power), _power),
    "minimum": _exact(_of(np.minimum), _monotonic),
    "maximum": _exact(_of(np.maximum), _monotonic, floor=_rising),
    "less": _exact(partial(_compared, np.less), _comparison, jumps=True),
    "less-equal": _exact(partial(_compared, np.less_equal), _comparison, jumps=True),
    "equal": _exact(partial(_compared, np.equal), _comparison, jumps=True),
    "where": _exact(_chosen, _where),
    # Two sound formulas for one value. The product keeps an overflow of the second in sight.
    "either": Rule(
        lambda node, usual, other: usual + 0 * other,
        _either,
        rounds=False,
        floor=lambda node, *both: np.minimum(*(x.lowest for x in both)),
    ),
    "sum": Rule(_folded, _sum, keeps_whole=True, floor=_floor_of_terms),
    "cumsum": Rule(_folded, _sum, keeps_whole=True),
    "mean": Rule(lambda node, x: _folded(node, x) / node.terms, _sum, floor=_floor_of_terms),
    "reduce-max": _exact(lambda node, x: x.max(_axes(node), keepdims=True), _monotonic),
    "matmul": Rule(_of(np.matmul), _matmul, keeps_whole=True),
}
