"""Each of ONNX's operators as our layers."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.core.keys import LARGEST_REAL
from graph_validate.model import recipes
from graph_validate.model.onnx import (
    boxes,
    exact,
    experts,
    formulas,
    moves,
    norms,
    quantised,
    recurrent,
    reference,
    rotary,
    sampling,
    shapes,
    spectra,
    stand_ins,
    transformers,
    windows,
)
from graph_validate.model.onnx.attention import attention
from graph_validate.model.onnx.reader import dtype_of
from graph_validate.model.onnx.resize import resize
from graph_validate.model.onnx.schemas import MICROSOFT, completed
from graph_validate.model.onnx.upgrades import upgraded
from graph_validate.model.recipes import activated, binary, unary
from graph_validate.model.steps import Call, Like, Lowering, MisfitError
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, is_float, known
from graph_validate.reference.bounds import RELU6_LIMIT
from graph_validate.targets.base import refuse_if


def _unary(layer: str, *names: str) -> Lowering:
    """Return the lowering to a unary layer. The attributes in `names` become keys of the same names."""
    return lambda call: unary(call, layer, call[0], {name: call.attr(name) for name in names})


def _binary(layer: str, call: Call) -> Tensor:
    a, b = call[0], call[1]
    if layer == "pow" and is_float(a.dtype) and b.dtype != a.dtype:
        refuse_if((b.value.astype(a.dtype) != b.value).any(), "Its exponent does not fit the type of its base.")
        b = b.cast(a.dtype)
    return binary(call, layer, a, b)


def _clip(call: Call) -> Tensor:
    x, low, high = call[0], call.attr("min", -np.inf), call.attr("max", np.inf)
    low, high = (float(call[at].value.flat[0]) if at in call.operands else usual for at, usual in ((1, low), (2, high)))
    refuse_if(not is_float(x.dtype), "Our clip takes integers only as codes with a scale.")
    if (low, high) == (0, RELU6_LIMIT):
        return activated(call, x, "relu6")
    if max(abs(low), abs(high)) <= LARGEST_REAL and low <= high:
        return unary(call, "clip", x, {"min": low, "max": high})
    # The default limits of opset 6 are float32's largest, which a narrower type does not hold.
    with np.errstate(over="ignore"):
        low, high = (float(x.dtype.type(limit)) for limit in (low, high))
    raised = binary(call, "maximum", x, low) if low > -np.inf else x
    return exact.of_a_clip(call, binary(call, "minimum", raised, high) if high < np.inf or raised is x else raised)


def _cast(call: Call) -> Tensor:
    dtype = call[1].dtype if call.node.kind == "CastLike" else dtype_of(call.attr("to"))
    refuse_if(
        dtype is None or not {dtype.name, call[0].dtype.name} <= FLOAT_NAMES.keys(), "Our convert casts only floats."
    )
    assert dtype is not None
    return recipes.converted(call, call[0], Like(dtype))


def _gemm(call: Call) -> Tensor:
    a, b, c, flips = call[0], call[1], call.operands.get(2), (call.attr("transA"), call.attr("transB"))
    alpha, beta = call.attr("alpha"), call.attr("beta")
    c = c if beta else None
    if alpha == 1 and not flips[0] and (c is None or (beta == 1 and c.size == (1, *c.shape)[-1])):
        weights = b if flips[1] else b.transposed(1, 0)
        if a.shape[-1:] != weights.shape[1:]:
            raise ValueError("their inner sizes differ")
        refuse_if(not a.size, "One of its tensors is empty.")
        bias = c and c.reshaped(-1).spread_to(weights.shape[0])
        return recipes.fully_connected(call, a, weights, bias).reshaped(*a.shape[:-1], -1)
    product = _scaled(call, recipes.matmul(call, a, b, flips), alpha)
    return binary(call, "add", product, _scaled(call, c, beta)) if c else product


def _scaled(call: Call, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else binary(call, "mul", x, factor)


def _reduce(layer: str, call: Call, before: str | None = None, after: str | None = None) -> Tensor:
    x, axes = call[0], moves.reduced_axes(call)
    terms = binary(call, "mul", x, x) if before == "square" else unary(call, before, x) if before else x
    total = recipes.reduced(call, layer, terms, axes, call.attr("keepdims"))
    return unary(call, after, total) if after else total


def _gelu(layer: str, call: Call) -> Tensor:
    return unary(call, layer, binary(call, "add", call[0], call[1]) if 1 in call.operands else call[0])


def _fused_matmul(call: Call) -> Tensor:
    refuse_if(call.attr("transBatchA") or call.attr("transBatchB"), "It transposes its batch axes.")
    product = recipes.matmul(call, call[0], call[1], (call.attr("transA"), call.attr("transB")))
    return _scaled(call, product, call.attr("alpha"))


def _conv(call: Call) -> Tensor:
    return windows.conv(call, call[0], call[1], call.operands.get(2))


def _fused_conv(call: Call) -> Tensor:
    total = binary(call, "add", _conv(call), call[3]) if 3 in call.operands else _conv(call)
    name, values = call.attr("activation"), call.attr("activation_params", ())
    layers = {
        "Clip": ("clip", "min", "max"),
        "LeakyRelu": ("leaky-relu", "alpha"),
        "HardSigmoid": ("hard-sigmoid", "alpha", "beta"),
    }
    if name not in layers:
        refuse_if(name not in (None, "Relu", "Tanh", "Sigmoid"), f"Its activation is {name}.")
        return activated(call, total, (name or "none").lower())
    return unary(call, layers[name][0], total, dict(zip(layers[name][1:], values, strict=True)))


def _log_sum_exp(call: Call) -> Tensor:
    x, axes = call[0], moves.reduced_axes(call)
    top = recipes.reduced(call, "reduce-max", x, axes, True)
    total = recipes.reduced(call, "sum", unary(call, "exp", binary(call, "sub", x, top)), axes, call.attr("keepdims"))
    return binary(call, "add", unary(call, "log", total), top.reshaped(*total.shape))


def _lp_pool(call: Call) -> Tensor:
    x, power = call[0], call.attr("p")
    terms = binary(call, "pow", unary(call, "abs", x), power)
    if call.node.kind == "LpPool":
        return binary(call, "pow", windows.window_sums(call, terms), 1 / power)
    return binary(call, "pow", recipes.reduced(call, "sum", terms, range(2, x.rank), True), 1 / power)


def _variadic(layer: str, call: Call) -> Tensor:
    total = recipes.chained(call, layer, list(call.operands.values()))
    return binary(call, "div", total, len(call.operands)) if call.node.kind == "Mean" else total


_SAME_NAME = "sigmoid", "tanh", "erf", "exp", "log", "sqrt", "abs", "neg"
_OF_ONNX: dict[str, Lowering] = {
    **moves.LOWERINGS,
    **norms.LOWERINGS,
    **quantised.LOWERINGS,
    **recurrent.LOWERINGS,
    **sampling.LOWERINGS,
    **spectra.LOWERINGS,
    **{name.title(): _unary(name) for name in _SAME_NAME},
    **{name: partial(_binary, name.lower()) for name in ("Add", "Sub", "Mul", "Div", "Pow", "PRelu")},
    **dict.fromkeys(formulas.INEXACT, formulas.inexact),
    **dict.fromkeys(reference.SUMMING, reference.summing),
    "Relu": lambda call: activated(call, call[0], "relu"),
    "Clip": _clip,
    "LeakyRelu": _unary("leaky-relu", "alpha"),
    "HardSigmoid": _unary("hard-sigmoid", "alpha", "beta"),
    "HardSwish": _unary("hard-swish"),
    "Swish": _unary("swish", "alpha"),
    "Gelu": lambda call: _gelu("gelu-tanh" if call.attr("approximate") == "tanh" else "gelu", call),
    "Reciprocal": lambda call: binary(call, "div", known(1, call[0].dtype), call[0]),
    "Sum": partial(_variadic, "add"),
    "Mean": partial(_variadic, "add"),
    "Min": partial(_variadic, "minimum"),
    "Max": partial(_variadic, "maximum"),
    "Cast": _cast,
    "CastLike": _cast,
    "Attention": attention,
    "RotaryEmbedding": rotary.of_onnx,
    "NonMaxSuppression": boxes.non_max_suppression,
    "LpPool": _lp_pool,
    "GlobalLpPool": _lp_pool,
    "Conv": _conv,
    "ConvTranspose": windows.conv_transpose,
    "Gemm": _gemm,
    "MatMul": lambda call: recipes.matmul(call, call[0], call[1]),
    "MaxPool": windows.max_pool,
    "AveragePool": lambda call: windows.pool("average-pool", call, call[0]),
    "GlobalMaxPool": lambda call: windows.global_pool("max-pool", call, call[0]),
    "GlobalAveragePool": lambda call: windows.global_pool("average-pool", call, call[0]),
    "Resize": resize,
    "Upsample": resize,
    "Softmax": lambda call: quantised.softmax("softmax", call, call[0], None, call.attr(".opset")),
    "LogSoftmax": lambda call: quantised.softmax("log-softmax", call, call[0], None, call.attr(".opset")),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceSum": partial(_reduce, "sum"),
    "ReduceMax": partial(_reduce, "reduce-max"),
    "ReduceMin": partial(_reduce, "reduce-max", before="neg", after="neg"),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceL1": partial(_reduce, "sum", before="abs"),
    "ReduceL2": partial(_reduce, "sum", before="square", after="sqrt"),
    "ReduceSumSquare": partial(_reduce, "sum", before="square"),
    "ReduceLogSum": partial(_reduce, "sum", after="log"),
}
_OF_MICROSOFT: dict[str, Lowering] = {
    **norms.MICROSOFT,
    **quantised.MICROSOFT,
    **transformers.MICROSOFT,
    "RotaryEmbedding": rotary.of_microsoft,
    "MoE": experts.mixture,
    "Gelu": partial(_gelu, "gelu"),
    "BiasGelu": partial(_gelu, "gelu"),
    "FastGelu": partial(_gelu, "gelu-tanh"),
    "QuickGelu": _unary("swish", "alpha"),
    "FusedMatMul": _fused_matmul,
    "FusedConv": _fused_conv,
}
LOWERINGS = {"": _OF_ONNX, MICROSOFT: _OF_MICROSOFT}


def _folded(call: Call) -> bool:
    """Return whether the operator rounds once and is on constants, so that its result is the same in every runtime."""
    return not call.live and call.node.kind in (*exact.ROUNDED_ONCE, "Cast", "CastLike") and exact.is_exact(call)


def _by_lowering(call: Call) -> Sequence[Tensor]:
    lowering = LOWERINGS[call.attr(".domain")].get(call.node.kind)
    try:
        if lowering is None or _folded(call):
            raise UnsupportedError(f"No layer of ours stands for {call.node.kind}.")
        result = lowering(call)
    except UnsupportedError as error:
        call.refusal = str(error)
        if exact.is_exact(call):
            return exact.outputs(call)
        shapes.check_unjudged(call, misfit=isinstance(error, MisfitError))
        raise
    return [result] if isinstance(result, Tensor) else result


def has_lowering(domain: str, kind: str) -> bool:
    return kind in LOWERINGS.get(domain, {}) or (not domain and kind in exact.KINDS)


def lower(call: Call) -> Sequence[Tensor]:
    if not has_lowering(call.attr(".domain"), kind := call.node.kind):
        shapes.check_unjudged(call, misfit=False)
        raise UnsupportedError(f"No layer of ours stands for {kind}.")
    modern = upgraded(completed(call))
    outputs = _by_lowering(modern)
    call.refusal = modern.refusal
    return outputs


unchecked = stand_ins.unchecked
