"""Lowerings that the operators of every format share."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Shape
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.keys import Keys
from graph_validate.formulas.graph import Node
from graph_validate.formulas.stand_in import StandIn
from graph_validate.layers.moves.concat import FURTHER
from graph_validate.layers.table import find_operator
from graph_validate.model.sizes import check_output
from graph_validate.model.steps import Call, Like, type_of, with_keys
from graph_validate.model.tensors import FLOAT_NAMES, UNSCALED, DType, Tensor, computed, is_float, known
from graph_validate.reference.bounds import F32_ULPS, HALF_ULPS
from graph_validate.targets.base import refuse_if

FUSABLE = "relu", "relu6"
WHOLE_LIMITS = {"relu": (0, None), "relu6": (0, 6), "relu-n1-to-1": (-1, 1)}


class NoValuesError(UnsupportedError):
    """A lowering asked for the values of a tensor that follows from the operands of a formula."""


def without_values(shape: Shape, dtype: DType) -> Tensor:
    def refuse() -> Array:
        raise NoValuesError("We would need the values of its inputs, to know its shape or how it is computed.")

    return Tensor(shape, dtype, refuse)


def has_values(*tensors: Tensor) -> bool:
    try:
        return all(each.value is not None for each in tensors)
    except NoValuesError:
        return False


def by_formula(
    formula: Callable[..., Any],
    *inputs: Tensor,
    exact: bool = False,
    dtype: "DType | None" = None,
    shape: Shape | None = None,
) -> Tensor:
    """Return the result of a numpy formula that can be traced, so that its limits follow from its steps.

    The default type is the first input's. A `shape` saves tracing a long formula that may only be needed for its
    values.
    """
    dtype, types = dtype or inputs[0].dtype, ("f32" if is_float(each.dtype) else each.dtype.name for each in inputs)
    refuse_if(not exact and dtype.name not in FLOAT_NAMES, f"We have no limits for {dtype.name}.")
    if shape is None:
        stand_ins = (StandIn(Node("operand", (), x.shape, own)) for x, own in zip(inputs, types, strict=True))
        shape = tuple(formula(*stand_ins).shape)
    refuse_if(not exact and all(shape) and not all(each.size for each in inputs), "One of its inputs is empty.")

    def wide(*arrays: Array) -> Array:
        return np.asarray(formula(*(each.astype(np.float64) if is_float(each.dtype) else each for each in arrays)))

    return Tensor(shape, dtype, wide, inputs, monotonic=exact, formula=formula, certain=exact)


def by_names(formula: Callable[..., Any], tensors: Mapping[str, Tensor | None], shape: Shape | None = None) -> Tensor:
    """Do as `by_formula`, for a formula that takes a dict of the tensors that are not None."""
    given = {name: each for name, each in tensors.items() if each}
    names = list(given)
    return by_formula(lambda *arrays: formula(dict(zip(names, arrays, strict=True))), *given.values(), shape=shape)


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate the parts without a layer, as a runtime does while it reads them."""
    first, *others = [each for each in parts if each.size] or parts[:1]
    return by_formula(lambda *arrays: np.concatenate(arrays, axis), first, *others, exact=True) if others else first


def part_of(x: Tensor, *index: Any) -> Tensor:
    """Return x[index], without a layer."""
    return by_formula(lambda values: values[index], x, exact=True)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def unary(call: Call, layer: str, x: Tensor, keys: Keys | None = None, like: Like | None = None) -> Tensor:
    return call.step(layer, x if x.rank <= 6 else x.reshaped(-1), keys, like).reshaped(*x.shape)


def binary(call: Call, layer: str, a: Tensor, b: Tensor | float, like: Like | None = None) -> Tensor:
    other = b if isinstance(b, Tensor) else known(b, a.dtype)
    return call.step(layer, a, None, like, other=other).reshaped(*np.broadcast_shapes(a.shape, other.shape))


def converted(call: Call, x: Tensor, like: Like | None) -> Tensor:
    return unary(call, "convert", x, {"output-type": type_of((like or x).dtype, "convert")}, like)


def chained(call: Call, layer: str, operands: Sequence[Tensor]) -> Tensor:
    if len(operands) == 1:
        return converted(call, operands[0], None)
    return reduce(lambda a, b: binary(call, layer, a, b), operands)


def with_members_of(tensor: Tensor, *replaced: Tensor) -> Tensor:
    """Return the tensor as a replacement for others: with the first one's shape, and the `members` of all."""
    view = tensor.reshaped(*replaced[0].shape)
    view.members = view.members.union(*(each.members for each in replaced))
    return view


def activated(call: Call, x: Tensor, activation: str, like: Like | None = None) -> Tensor:
    """Apply the activation. It is fused into the step that made x, if x is hidden and that layer can take one."""
    if activation == "none":
        return x
    if not x.quant and x.dtype.name in ("int32", "int64") and activation in WHOLE_LIMITS:
        return computed(lambda values: values.clip(*WHOLE_LIMITS[activation]), x)
    if activation == "relu-n1-to-1":
        return unary(call, "clip", x, {"min": -1, "max": 1})
    if activation == "sign-bit":
        refuse_if(x.quant, "It has SIGN_BIT as its activation, under codes.")
        return computed(lambda values: np.signbit(values).astype(values.dtype), x, jumps=True)
    core, fused = x.core, {"activation": activation}
    if (
        activation in FUSABLE
        and like is None
        and core.step
        and _can_fuse(core.step.params.layer.operator, core.step.asked)
    ):
        return with_members_of(with_keys(core, fused), x)
    result = unary(call, activation, x, like=like)
    if activation in FUSABLE and x.quantised_form and _can_fuse(x.quantised_form.layer, x.quantised_form.asked):
        result.quantised_form = x.quantised_form._replace(asked={**x.quantised_form.asked, **fused})
    return result


def _can_fuse(layer: str, asked: Keys) -> bool:
    return "activation" in find_operator(layer).all_keys and "activation" not in asked


def quantised(call: Call, x: Tensor, like: Like) -> Tensor:
    """Quantise x. If its step had dequantised operands, a runtime may have run that step on their codes instead."""
    plain = converted(call, x, like)
    if x.quantised_form and _bias_fits(x.quantised_form.operands):
        with suppress(UnsupportedError):
            node, layer, operands, asked = x.quantised_form
            more = {role: each for role, each in operands.items() if role != "input"}
            earlier = replace(call, node=replace(call.node, index=node))
            on_codes = earlier.step(layer, operands["input"], asked, like, **more)
            if x.members:
                return with_members_of(on_codes, x)
            call.besides.append(on_codes)
    return plain


def _bias_fits(operands: dict[str, Tensor]) -> bool:
    """Return whether any bias has no offset and the scale of the products, as our layers assume."""
    if "bias" not in operands:
        return True
    x, weights, bias = (operands[role].quant or UNSCALED for role in ("input", "weights", "bias"))
    if weights.scale.size > 1 and len(weights.scale) != operands["bias"].size:
        return False
    scales = weights.scale.reshape(len(weights.scale), -1)[:, 0] if weights.scale.size > 1 else weights.scale
    products = x.scale.reshape(-1)[0] * scales.reshape(-1)
    return not bias.offset.any() and np.allclose(bias.scale.reshape(-1), products, 4 * FLOATS["f32"].unit_roundoff, 0)


def concat(call: Call, parts: Sequence[Tensor], axis: int, like: Like | None = None) -> Tensor:
    """Concatenate the parts, in several steps if there are more than our layer takes."""
    parts, most = [part for part in parts if part.size] or parts, len(FURTHER) + 1
    while len(parts) > most:
        parts = [concat(call, parts[start : start + most], axis, like) for start in range(0, len(parts), most)]
    if len(parts) == 1:
        same = like is None or like.quant is None or parts[0].quant is None or like.quant[:2] == parts[0].quant[:2]
        return sliced(call, parts[0], [slice(None)]) if same else converted(call, parts[0], like)
    return call.step("concat", parts[0], {"axis": axis}, like, **dict(zip(FURTHER, parts[1:], strict=False)))


def sliced(call: Call, x: Tensor, parts: Sequence[slice]) -> Tensor:
    """Slice the first axes of x, one for each of the `parts`."""
    taken = [range(size)[part] for size, part in zip(x.shape, parts, strict=False)] or [range(1)]
    refuse_if(not all(taken), "Its output is empty.")
    ends = [part.stop if part.stop >= 0 else -x.shape[axis] - 1 for axis, part in enumerate(taken)]
    keys = {"starts": [part.start for part in taken], "ends": ends, "steps": [part.step for part in taken]}
    return call.step("slice", x, keys)


def split(call: Call, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    ends, before = np.cumsum(sizes).tolist(), [slice(None)] * (axis % x.rank)
    if ends[-1] != x.shape[axis]:
        raise ValueError(f"the parts {list(sizes)} do not add up to {x.shape[axis]}")
    return [sliced(call, x, [*before, slice(end - size, end)]) for size, end in zip(sizes, ends, strict=True)]


def padded(call: Call, x: Tensor, pads: Sequence[Sequence[int]], mode: str = "constant", value: float = 0) -> Tensor:
    """Pad x. `pads` has a pair for each axis, and `value` is a real value, not a code."""
    before, after = zip(*pads, strict=True)
    keys = {"pad-before": before, "pad-after": after, "pad-mode": mode, "pad-value": value if mode == "constant" else 0}
    return call.step("pad", x, keys)


def gathered(call: Call, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis, places = axis % x.rank, indices.value if has_values(indices) else np.zeros(0)
    if outside := places[(places < -x.shape[axis]) | (places >= x.shape[axis])].tolist():
        raise UnsupportedError(f"It gets the index {outside[0]}, for an axis of length {x.shape[axis]}.")
    flat = indices.cast(np.int32) if indices.rank + x.rank <= 7 else indices.cast(np.int32).reshaped(-1)
    result = call.step("gather", x, {"axis": axis}, indices=flat)
    return result.reshaped(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def repeated(call: Call, x: Tensor, shape: Sequence[int]) -> Tensor:
    """Tile or broadcast x to the shape, with a gather along each axis that grows."""
    x = x.reshaped(*[1] * (len(shape) - x.rank), *x.shape)
    refuse_if(not x.size, "Its input is empty.")
    refuse_if(not all(shape), "Its output is empty.")
    check_output(call, shape)
    for axis in [axis for axis, size in enumerate(shape) if size != x.shape[axis]] or range(min(x.rank, 1)):
        x = gathered(call, x, known(np.arange(shape[axis]) % x.shape[axis]), axis)
    return x


def reduced(call: Call, layer: str, x: Tensor, axes: Sequence[int], keep: bool, like: Like | None = None) -> Tensor:
    """Reduce x over the axes. With no axes, the layer still runs, over an added axis of length 1."""
    axes = sorted({axis % max(x.rank, 1) for axis in axes})
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
    keys = {"axes": axes or [1], "keep-dims": bool(keep)}
    return call.step(layer, x if axes else x.reshaped(-1, 1), keys, like).reshaped(*shape)


def local_response(
    call: Call, x: Tensor, axis: int, reach: tuple[int, int], bias: float, alpha: float, beta: float
) -> Tensor:
    """Return x / (bias + alpha * the sum of its neighbours' squares) ** beta."""
    pads, size = [reach if each == axis else (0, 0) for each in range(x.rank)], sum(reach) + 1

    def neighbours(values: Any) -> Any:
        return np.lib.stride_tricks.sliding_window_view(np.pad(values, pads), size, axis)

    windows = Tensor((*x.shape, size), x.dtype, neighbours, (binary(call, "mul", x, x),), formula=neighbours)
    total = reduced(call, "sum", windows, [-1], False)
    base = binary(call, "add", binary(call, "mul", total, alpha), bias)
    return binary(call, "div", x, binary(call, "pow", base, beta))


def matmul(call: Call, a: Tensor, b: Tensor, flips: Sequence[object] = (0, 0), like: Like | None = None) -> Tensor:
    """Multiply as np.matmul does: a vector is a matrix of one row or column, and the output lacks that axis."""
    left, right = a.reshaped(1, -1) if a.rank == 1 else a, b.reshaped(-1, 1) if b.rank == 1 else b
    keys = {"transpose-input": bool(flips[0]) and a.rank > 1, "transpose-other": bool(flips[1]) and b.rank > 1}
    product = call.step("matmul", left, keys, like, other=right)
    *leading, rows, columns = product.shape
    return product.reshaped(*leading, *([rows] if a.rank > 1 else []), *([columns] if b.rank > 1 else []))


def fully_connected(
    call: Call, x: Tensor, weights: Tensor, bias: Tensor | None, like: Like | None = None, keys: Keys | None = None
) -> Tensor:
    """Apply weights of shape [output, input] along the last axis of x."""
    rows = x.reshaped(-1, weights.shape[1])
    return call.step("fully-connected", rows, keys, like, weights=weights, bias=bias)


def approximate(function: Any, *inputs: Tensor) -> Tensor:
    """Apply an elementwise function that no layer of ours has, with the limits of the functions that we do have."""
    dtype = inputs[0].dtype
    refuse_if(dtype.name not in FLOAT_NAMES, f"We have no limits for {dtype.name}.")

    def wide(*arrays: Array) -> Array:
        return np.asarray(function(*(array.astype(np.float64) for array in arrays)))

    def slack(unit_roundoff: float, y: Array, x: Array, *others: Array) -> Array:
        unit = unit_roundoff * (F32_ULPS if unit_roundoff == FLOATS["f32"].unit_roundoff else HALF_ULPS)
        moved = (np.abs(wide(x.astype(np.float64) * (1 + step), *others) - y) for step in (unit, -unit))
        return np.asarray(unit * (np.abs(y) + 1) + np.fmax(np.fmax(*moved), 0))

    return computed(lambda *arrays: wide(*arrays).astype(dtype), *inputs, slack=slack, monotonic=True)


def summed(function: Callable[[Array], Array], x: Tensor) -> Tensor:
    """Apply a function that only adds up values of x, with the usual limit of a sum."""

    def slack(unit: float, y: Array, values: Array) -> Array:
        return np.asarray(unit * (function(np.ones(values.shape)) + 1) * function(np.abs(values.astype(np.float64))))

    return computed(lambda values: function(values.astype(np.float64)).astype(x.dtype), x, slack=slack, monotonic=True)


def dequantised_constant(codes: Tensor, dtype: DType) -> Tensor:
    """Dequantise a constant once a layer needs it. Every runtime rounds it once, or never computes it."""
    quant = codes.quant
    if quant is None:
        return codes.cast(dtype)

    def real(values: Array) -> Array:
        scale, offset = quant.scale, quant.offset
        if quant.block:
            scale, offset = (
                np.broadcast_to(part, scale.shape)[:, np.arange(codes.shape[1]) // quant.block]
                for part in (scale, offset)
            )
        return np.asarray((values.astype(np.float64) - offset).astype(np.float32) * scale.astype(np.float32))

    return Tensor(codes.shape, dtype, real, (codes,), codes=codes)
