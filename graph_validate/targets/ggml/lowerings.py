"""Each layer as ggml's operators, in the way that llama.cpp builds it."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.core.tensors import Layer
from graph_validate.targets.base import refuse_if
from graph_validate.targets.ggml.graph import RANK, Graph, Tensor, four_axes, type_number
from graph_validate.targets.layer_struct import output_limits
from graph_validate.targets.library import slices_of

Operands: TypeAlias = Mapping[str, Tensor]
# A lowering returns the outputs in order. Each is contiguous, and may have any shape.
Lowering: TypeAlias = Callable[[Graph, Layer, Operands], "Tensor | tuple[Tensor, ...]"]
ROPE_MODES = {"neighbours": 0, "halves": 2}


def _check_types(layer: Layer, *types: str) -> None:
    """Refuse any other type. ggml's CPU back end claims every type, and aborts on one that it lacks."""
    for name in {spec.type for spec in layer.specs.values()}.difference(types):
        raise UnsupportedError(f"ggml's {layer.operator} takes no {name}.")


def _clamped(g: Graph, x: Tensor, low: float, high: float) -> Tensor:
    return g("clamp", g("dup", x), float(low), float(high))  # clamp works in place


def _activated(g: Graph, layer: Layer, y: Tensor) -> Tensor:
    if layer.activation == "none":
        return y
    refuse_if(layer.output.type == "bf16", f"ggml's {layer.activation} takes no bf16.")
    return g("relu", y) if layer.activation == "relu" else _clamped(g, y, *output_limits(layer))


def _unary(operator: str, g: Graph, layer: Layer, x: Operands) -> Tensor:
    _check_types(layer, "f32", "f16")
    refuse_if(operator == "silu" and layer.attrs["alpha"] != 1, "ggml's swish has no alpha.")
    is_other = operator == "hardsigmoid" and (
        np.float32(layer.attrs["alpha"]) != np.float32(1 / 6) or layer.attrs["beta"] != 0.5
    )
    refuse_if(is_other, "ggml's hard-sigmoid has alpha 1/6 and beta 0.5.")
    return g(operator, x["input"], *((float(layer.attrs["alpha"]), False) if operator == "leaky_relu" else ()))


def _clip(g: Graph, layer: Layer, x: Operands) -> Tensor:
    _check_types(layer, "f32", "f16")
    return _clamped(g, x["input"], layer.attrs.get("min", 0), layer.attrs.get("max", 6))


def _convert(g: Graph, layer: Layer, x: Operands) -> Tensor:
    refuse_if(
        layer.output.type == "int32" or (layer.type == "int32" and layer.output.type != "f32"),
        "ggml casts int32 only to f32.",
    )
    return g("cast", x["input"], type_number(layer.output.type))


def _binary(operator: str, g: Graph, layer: Layer, x: Operands) -> Tensor:
    """ggml broadcasts only the second operand by itself, so the first is repeated here."""
    _check_types(layer, "f32", "f16", "bf16")
    first = g.repeated(x["input"], layer.input.shape, layer.output.shape)
    return _activated(g, layer, g(operator, first, g.shaped(x["other"], layer.inputs["other"].shape)))


def _check_product(layer: Layer, second: str) -> None:
    refuse_if(layer.output.type != "f32", "ggml's products are f32. Add --output-type f32.")
    refuse_if(layer.type not in ("f32", second), f"Under {second}, ggml takes input in f32 or in that type.")
    refuse_if(
        second != layer.type and not layer.attrs.get("dynamic"), f"ggml narrows the input for {second}. Add --dynamic."
    )


def _fully_connected(g: Graph, layer: Layer, x: Operands) -> Tensor:
    weights = layer.inputs["weights"]
    _check_product(layer, weights.type)
    rows = g.shaped(x["weights"], (weights.length("o"), weights.length("i")))
    y = g.summing_in_f32("mul_mat", rows, g.shaped(x["input"], layer.input.shape))
    if "bias" in x:
        y = g("add", y, x["bias"] if layer.type == "f32" else g("cast", x["bias"], type_number("f32")))
    return _activated(g, layer, y)


def _matmul(g: Graph, layer: Layer, x: Operands) -> Tensor:
    """Both operands of ggml's mul_mat have the terms of a sum along their rows."""
    other, leading = layer.inputs["other"], layer.output.shape[:-2]
    _check_product(layer, other.type)
    left = g.repeated(x["input"], layer.input.shape, (*leading, *layer.input.shape[-2:]))
    left, right = (
        g.transposed(each, (1, 0)) if needs_transpose else each
        for each, needs_transpose in (
            (left, layer.attrs["transpose-input"]),
            (g.shaped(x["other"], other.shape), not layer.attrs["transpose-other"]),
        )
    )
    return g.summing_in_f32("mul_mat", right, left)


def _along_rows(operator: str, g: Graph, layer: Layer, x: Operands) -> Tensor:
    _check_types(layer, "f32")
    shape, attrs = layer.input.shape, layer.attrs
    axes = sorted(axis % len(shape) for axis in attrs.get("axes") or [attrs["axis"]])
    refuse_if(
        math.prod(shape[axes[0] :]) > (length := math.prod(shape[axis] for axis in axes)),
        f"ggml's {layer.operator} works along the last axes.",
    )
    more = (None, float(attrs["beta"]), 0.0) if operator == "soft_max_ext" else ()
    return g(operator, g.shaped(x["input"], (layer.input.size // length, length)), *more)


def _scaled(g: Graph, y: Tensor, x: Operands, shape: tuple[int, ...]) -> Tensor:
    for role, operator in ("weights", "mul"), ("bias", "add"):
        y = g(operator, y, g.shaped(x[role], shape)) if role in x else y
    return y


def _norm(operator: str, g: Graph, layer: Layer, x: Operands) -> Tensor | tuple[Tensor, ...]:
    _check_types(layer, "f32")
    length = math.prod(layer.input.shape[layer.attrs["axis"] :])
    rows, *other = (g.shaped(x[role], (layer.input.size // length, length)) for role in ("input", "other") if role in x)
    total = g("add", rows, *other) if other else rows
    y = _scaled(g, g(operator, total, float(layer.attrs["epsilon"])), x, (length,))
    return (y, total) if other else y


def _group_norm(g: Graph, layer: Layer, x: Operands) -> Tensor:
    _check_types(layer, "f32")
    refuse_if(layer.input.axes != "nchw", "ggml's group-norm takes layout nchw.")
    y = g("group_norm", g.shaped(x["input"], layer.input.shape), layer.attrs["groups"], float(layer.attrs["epsilon"]))
    return _scaled(g, y, x, (layer.input.length("c"), 1, 1))


def _gated(g: Graph, layer: Layer, x: Operands) -> Tensor:
    _check_types(layer, "f32", "f16")
    name = layer.operator + ("_erf" if layer.attrs.get("exact-gelu") else "")
    name += "_split" if layer.attrs["split"] else "_swapped" if layer.attrs["swapped"] else ""
    return g(name, *(g.shaped(x[role], spec.matrix_shape) for role, spec in layer.inputs.items()))


def _rope(g: Graph, layer: Layer, x: Operands) -> Tensor:
    """ggml's rope takes [batch, token, head, channel], so an input with the heads first is passed as a strided view."""
    _check_types(layer, "f32", "f16", "int32")
    attrs, shape = layer.attrs, layer.input.shape
    axis = attrs["axis"] % len(shape)
    is_heads_first = axis == len(shape) - 2 and axis > 0
    if is_heads_first:
        heads = g.transposed(g.shaped(x["input"], (math.prod(shape[: axis - 1]), *shape[-3:])), (1, 0, 2), copied=False)
    else:
        heads = g.shaped(x["input"], (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 : -1]), shape[-1]))
    refuse_if(shape[-1] % 2, "ggml's rope takes heads of an even size.")
    without_yarn = 1.0, 0.0, 1.0, 0.0, 0.0
    y = g(
        "rope_ext",
        heads,
        x["positions"],
        None,
        attrs["rotary-size"],
        ROPE_MODES[attrs["pairing"]],
        0,
        float(attrs["theta"]),
        *without_yarn,
    )
    return g.transposed(y, (1, 0, 2)) if is_heads_first else y


def _mask(g: Graph, layer: Layer, x: Operands) -> Tensor | None:
    """ggml has no causal limit and no window. Its callers put them into the mask."""
    queries, keys, window = layer.input.shape[2], layer.inputs["key"].shape[2], layer.attrs.get("window", math.inf)
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    is_hidden = (np.abs(ahead) >= window) | ((ahead > 0) & layer.attrs["causal"])
    hiding = g.constant(np.where(is_hidden, -np.inf, 0), "f32") if is_hidden.any() else None
    if "mask" not in x:
        return hiding
    shape = four_axes(layer.inputs["mask"].shape)
    mask = g.repeated(x["mask"], shape, (*shape[:2], queries, keys))
    return g("add", mask, hiding) if hiding else mask


def _attention(g: Graph, layer: Layer, x: Operands) -> Tensor:
    """Use flash attention for 16-bit keys and values, and two products for f32 ones."""
    (cached, *others), attrs = {layer.inputs[role].type for role in ("key", "value")}, layer.attrs
    refuse_if(layer.type != "f32" or others, "ggml's attention takes queries in f32, and keys and values of one type.")
    refuse_if(cached != "f32" and not attrs.get("dynamic"), f"ggml narrows the queries for {cached}. Add --dynamic.")
    q, k, v = (g.shaped(x[role], layer.inputs[role].shape) for role in ("input", "key", "value"))
    mask, scale, softcap = _mask(g, layer, x), float(attrs["score-scale"]), float(attrs.get("softcap", 0))
    if cached != "f32":
        refuse_if(mask and "mask" in x and cached != "f16", "ggml's flash attention has its mask in f16.")
        mask = mask and g("cast", mask, type_number("f16"))
        return g.transposed(g.summing_in_f32("flash_attn_ext", q, k, v, mask, scale, 0.0, softcap), (1, 0, 2))
    scores = g.summing_in_f32("mul_mat", k, q)
    if softcap:
        scores, scale = g("tanh", g("scale", scores, scale / softcap)), softcap
    return g.summing_in_f32("mul_mat", g.transposed(v, (1, 0)), g("soft_max_ext", scores, mask, scale, 0.0))


def _transpose(g: Graph, layer: Layer, x: Operands) -> Tensor:
    refuse_if(len(layer.input.shape) > RANK, f"ggml's tensors have {RANK} axes.")
    return g.transposed(g.shaped(x["input"], layer.input.shape), layer.attrs["perm"])


def _slice(g: Graph, layer: Layer, x: Operands) -> Tensor:
    """A view is contiguous along its last axis, so a slice with a step there needs one more axis."""
    parts, spec = slices_of(layer), layer.input
    refuse_if(any(part.step < 0 for part in parts), "ggml's views have no negative step.")
    strides = [math.prod(spec.shape[axis + 1 :]) * spec.dtype.itemsize for axis in range(len(parts))]
    start = sum(part.start * stride for part, stride in zip(parts, strides, strict=True))
    axes = [(len(part), part.step * stride) for part, stride in zip(parts, strides, strict=True) if len(part) > 1]
    if not axes or axes[-1][1] > spec.dtype.itemsize:
        axes.append((1, 0))
    sizes, steps = four_axes([size for size, _ in axes]), [*[0] * RANK, *(step for _, step in axes)]
    return g("cont", g("view_4d", x["input"], *sizes[::-1], *steps[-2 : -RANK - 1 : -1], start))


def _concat(g: Graph, layer: Layer, x: Operands) -> Tensor:
    rows = math.prod(layer.input.shape[: layer.attrs["axis"]])
    y, *others = (g.shaped(x[role], (rows, spec.size // rows)) for role, spec in layer.inputs.items())
    for other in others:
        y = g("concat", y, other, 0)
    return y


_UNARY = {name: name for name in ("relu", "sigmoid", "tanh", "exp", "log", "sqrt", "abs", "neg", "sin", "cos")}
_UNARY |= {"leaky-relu": "leaky_relu", "hard-sigmoid": "hardsigmoid", "hard-swish": "hardswish", "swish": "silu"}
_UNARY |= {"gelu": "gelu_erf", "gelu-tanh": "gelu"}
LOWERINGS: dict[str, Lowering] = {
    "fully-connected": _fully_connected,
    "matmul": _matmul,
    **{name: partial(_unary, operator) for name, operator in _UNARY.items()},
    **dict.fromkeys(("relu6", "clip"), _clip),
    "convert": _convert,
    **{name: partial(_binary, name) for name in ("add", "sub", "mul", "div")},
    **dict.fromkeys(("swiglu", "geglu"), _gated),
    "softmax": partial(_along_rows, "soft_max_ext"),
    "attention": _attention,
    "rope": _rope,
    "sum": partial(_along_rows, "sum_rows"),
    "mean": partial(_along_rows, "mean"),
    "layer-norm": partial(_norm, "norm"),
    **dict.fromkeys(("rms-norm", "add-rms-norm"), partial(_norm, "rms_norm")),
    "group-norm": _group_norm,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
}
# A formula's steps may also be these operators.
STEPS: dict[str, Lowering] = {
    **LOWERINGS,
    "square": partial(_unary, "sqr"),
    "floor": partial(_unary, "floor"),
    "cumsum": partial(_along_rows, "cumsum"),
}
