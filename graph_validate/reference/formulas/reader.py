"""Work out one step of a formula: its exact values, their worst case, and if asked, their samples."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Shape, numpy_dtype
from graph_validate.formulas.graph import FUNCTIONS, MOVES, SUMS, Node
from graph_validate.reference.bounds import F32_ULPS, file_slack
from graph_validate.reference.expected import Standard
from graph_validate.reference.formulas.estimate import HEADROOM, Accuracy, Estimate, accuracy_of, added, distance
from graph_validate.reference.formulas.long_sums import in_runs
from graph_validate.reference.formulas.nans import operands_with_nan
from graph_validate.reference.formulas.needs import Box, is_long_sum, whole_box
from graph_validate.reference.formulas.opaque import through_opaque
from graph_validate.reference.formulas.rules import LIKELY_SHARE, RULES
from graph_validate.reference.formulas.sampling import SAMPLES, at_both_ends, narrowed, noise
from graph_validate.reference.formulas.tiles import cropped

SCALAR_ULPS = 2  # of f32, for a constant such as 1 / sqrt(size), which a kernel works out itself


def _is_whole(values: Array) -> bool:
    return bool(not float(values.flat[0]) % 1 and (values == np.rint(values)).all())


def _move(node: Node, shape: Shape, indices: "Array | None", x: Array) -> Array:
    """`shape` is that of the tile. x may have an extra axis in front."""
    front, attrs = x.ndim - node.inputs[0].rank, node.attrs
    if node.primitive == "reshape":
        return x.reshape(x.shape[:front] + shape)
    if node.primitive == "transpose":
        return x.transpose(*range(front), *(front + axis for axis in attrs["perm"]))
    axis = front + attrs["axis"]
    if indices is None:
        return x[(*[slice(None)] * axis, slice(attrs["start"], None, attrs["step"]))][
            (*[slice(None)] * axis, slice(shape[attrs["axis"]]))
        ]
    if indices.size == indices.shape[attrs["axis"]]:
        return x.take(indices.reshape(-1), axis)
    return np.take_along_axis(x, indices[(None,) * front], axis)


def _joined(node: Node, inputs: Sequence[Estimate]) -> Estimate:
    def join(parts: Sequence["Array | None"], usual: Sequence["Array | float"], *front: int) -> "Array | None":
        filled = zip(parts, usual, inputs, strict=True)
        whole = [
            np.broadcast_to(other if part is None else part, (*front, *x.value.shape)) for part, other, x in filled
        ]
        return None if all(part is None for part in parts) else np.concatenate(whole, node.attrs["axis"] - node.rank)

    values = [x.value for x in inputs]
    y = Estimate(np.concatenate(values, node.attrs["axis"]), join([x.bound for x in inputs], [0] * len(inputs)))
    y.whole, y.overflowed = all(x.whole for x in inputs), join([x.overflowed for x in inputs], values)
    y.samples = join([x.samples for x in inputs], values, SAMPLES)
    return y


def moved(node: Node, shape: Shape, inputs: Sequence[Estimate]) -> Estimate:
    if node.primitive == "concat":
        return _joined(node, inputs)
    if node.primitive != "gather":
        return inputs[0].moved(partial(_move, node, shape, None))
    (x, indices), length = inputs, node.inputs[0].shape[node.attrs["axis"]]
    is_valid = (np.abs(indices.value + 0.5) < length) & (True if indices.bound is None else indices.bound == 0)
    first = indices.value.min() if node.inputs[1].primitive == "constant" else 0  # x is only the part that they reach
    y = x.moved(partial(_move, node, shape, np.where(is_valid, indices.value - first, 0).astype(np.intp)))
    if not is_valid.all():
        y.bound, y.whole = added(y.bound, np.where(is_valid, 0, np.nan)), False
    return y


def _floor(rule: Callable[..., Array], node: Node, inputs: Sequence[Estimate], accuracy: Accuracy) -> Array:
    """Return the least that a kernel may hold: half the rule's floor, which leaves room for the step's own errors.

    A subnormal may be flushed, but a kernel must keep its epsilon.
    """
    least = rule(node, *inputs) / 2
    is_flushed = (least < accuracy.form.tiny) & (node.primitive not in ("add", "sqrt", "convert"))
    return np.where(least < 0, -np.inf, np.where(is_flushed, 0, least))


def _widens(node: Node) -> bool:
    source = node.inputs[0].type
    return node.primitive == "convert" and source in FLOATS and node.type == "f32"


class Reader:
    def __init__(
        self, output: Node, operands: Mapping[str, "Array | Estimate"], standard: Standard, sampled: bool
    ) -> None:
        self._output, self._operands, self._standard = output, operands, standard
        self._rng = np.random.default_rng(0) if sampled else None

    def __call__(self, node: Node, box: Box, inputs: Sequence[Estimate]) -> Estimate:
        if node.primitive in MOVES:
            return moved(node, tuple(map(len, box)), inputs)
        accuracy = self._accuracy(node)
        if node.primitive == "operand":
            return self._operand(node, box, accuracy)
        if node.primitive == "constant":
            return self._constant(node, box, accuracy)
        if node.primitive == "opaque":
            assert self._rng is not None
            y = through_opaque(node, box, inputs, accuracy, self._rng)
        elif is_long_sum(node):
            y = in_runs(node, box, self, self._by_rule, accuracy.accumulator.unit_roundoff)
        else:
            y = self._by_rule(node, box, inputs)
        # The worst case starts again from the narrower limit, or else it would soon leave the range of a function.
        return narrowed(y, node.type) if node.primitive in (*SUMS, "opaque") and node is not self._output else y

    @cached_property
    def _has_nan(self) -> bool:
        return bool(operands_with_nan(self._operands))

    def _accuracy(self, node: Node) -> Accuracy:
        standard = self._standard
        return accuracy_of(
            node.type, standard.accumulator, standard.ulps, bool(standard.f32_range), standard.users_data
        )

    def _disturbed(self, y: Estimate, samples: "Array | None", likely: "Array | None") -> Estimate:
        if self._rng is not None and likely is not None:
            samples = (y.value if samples is None else samples) + noise(self._rng, y.value) * likely
        y.samples = samples
        return y

    def _operand(self, node: Node, box: Box, accuracy: Accuracy) -> Estimate:
        given = self._operands[role := node.attrs["name"]]
        part = partial(cropped, box=box, within=whole_box(node.shape))
        if isinstance(given, Estimate):
            return given.moved(part)
        y = Estimate(part(given.reshape(node.shape)).astype(np.float64))
        printed = file_slack(self._standard, role, y.size) if role in self._standard.rounding else None
        y.bound = added(printed, y.lost_below(FLOATS.get(node.type, accuracy.form).tiny))
        y.whole = y.bound is None and _is_whole(y.value)
        return self._disturbed(y, None, None if y.bound is None else LIKELY_SHARE * y.bound)

    def _constant(self, node: Node, box: Box, accuracy: Accuracy) -> Estimate:
        part = partial(cropped, box=box, within=whole_box(node.shape))
        y, slack = Estimate(part(node.attrs["value"])), node.attrs.get("slack")
        stored = y.value.astype(numpy_dtype(node.type)).astype(np.float64)
        if not (inexact := (stored != y.value) & np.isfinite(y.value)).any() and slack is None:
            y.whole = _is_whole(y.value)
            return y
        # A table, such as the speeds of a rotary embedding, comes from a function, and often from an exponential.
        ulps = SCALAR_ULPS if node.size == 1 else F32_ULPS * (1 + np.abs(np.log(y.size + (y.size == 0))) / 4)
        computed = np.where(y.value.astype(np.float32) == y.value, 0, ulps * FLOATS["f32"].unit_roundoff * y.size)
        computed = computed if slack is None else np.maximum(computed, part(slack))
        y.bound = computed + np.where(inexact, accuracy.rounding * np.maximum(y.size, accuracy.form.tiny), 0)
        y.overflowed = np.where(np.isinf(stored), stored, y.value) if y.largest > accuracy.form.max else None
        return self._disturbed(y, None, LIKELY_SHARE * y.bound)

    def _by_rule(self, node: Node, box: Box, inputs: Sequence[Estimate]) -> Estimate:
        rule, accuracy = RULES[node.primitive], self._accuracy(node)
        if rule.jumps:
            inputs = [narrowed(x, source.type) for x, source in zip(inputs, node.inputs, strict=True)]
        y = Estimate(np.asarray(rule.value(node, *(x.value for x in inputs))))
        carried, own, likely, rounds = rule.errors(node, accuracy, y, *inputs)
        is_whole = rule.jumps or (rule.keeps_whole and own is None and all(x.whole for x in inputs))
        rounding = None
        if (
            rule.rounds
            and accuracy.rounding
            and not _widens(node)
            and not (is_whole and y.largest * accuracy.rounding <= 1)
        ):
            # Under twice the smallest normal number, a step within a function may be flushed.
            below = accuracy.form.tiny * (2 if node.primitive in FUNCTIONS else 1)
            subnormal = np.minimum(y.size, accuracy.subnormal) if accuracy.subnormal else None
            rounding = added(accuracy.rounding * y.size if rounds else None, y.flushed_below(below, carried), subnormal)
        y.bound = added(carried, own if accuracy.rounding else None, rounding)
        after_overflow = self._follow_overflow(node, inputs, accuracy, y)
        y.bound = added(y.bound, after_overflow)
        if node.primitive == "where" and self._has_nan:  # a kernel may multiply by a mask, or add one
            y.bound = added(y.bound, np.where(np.isnan(inputs[1].value) | np.isnan(inputs[2].value), np.nan, 0))
        if y.bound is not None and not rule.rounds and not y.bound.any():
            y.bound = None
        y.whole = is_whole and y.bound is None
        y.floor = partial(_floor, rule.floor, node, inputs, accuracy) if rule.floor else None
        if y.bound is None or self._rng is None:
            return y
        if rule.jumps:
            return self._disturbed(y, at_both_ends(y.value, y.bound), None)
        samples = rule.value(node, *(x.copies for x in inputs)) if any(x.samples is not None for x in inputs) else None
        evenly = added(rounding, after_overflow, None if likely else own)
        return self._disturbed(
            y, samples, added(likely and likely(), None if evenly is None else LIKELY_SHARE * evenly)
        )

    def _follow_overflow(
        self, node: Node, inputs: Sequence[Estimate], accuracy: Accuracy, y: Estimate
    ) -> "Array | None":
        """Return the error that an overflow leaves where its infinity is harmless, as in 1 / (2 + exp(x))."""
        if any(x.overflowed is not None for x in inputs):
            after = RULES[node.primitive].value(
                node, *(x.value if x.overflowed is None else x.overflowed for x in inputs)
            )
            y.overflowed = after if y.overflowed is None else np.where(np.isfinite(y.overflowed), after, y.overflowed)
        if RULES[node.primitive].rounds and not _widens(node) and y.largest * HEADROOM > accuracy.form.max:
            # For an output that is surely past its type, the comparison asks for inf.
            near = (y.size * HEADROOM > accuracy.form.max) & (
                (y.size <= accuracy.form.max) | (node is not self._output)
            )
            before = y.value if y.overflowed is None else y.overflowed
            y.overflowed = np.where(near, before * np.inf, before)
        if (overflowed := y.overflowed) is None:
            return None
        is_back = np.isfinite(overflowed)
        y.overflowed = None if is_back.all() else np.where(is_back, y.value, overflowed)
        return np.where(is_back, distance(overflowed, y.value), 0)
