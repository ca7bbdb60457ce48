"""ONNX's norms."""

import math
from functools import partial

import numpy as np

from graph_validate.model import recipes
from graph_validate.model.onnx.reader import dtype_of
from graph_validate.model.onnx.schemas import refuse_coarser
from graph_validate.model.recipes import binary, by_formula
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import Tensor, known
from graph_validate.targets.base import refuse_if


def _normalised(layer: str, call: Call, x: Tensor, axis: int, weights: Tensor | None, bias: Tensor | None) -> Tensor:
    """Normalise x over the axes from `axis` on. Weights that differ between rows are applied afterwards."""
    refuse_coarser(call, "stash_type")
    row, keys = x.shape[axis:], {"axis": axis, "epsilon": call.attr("epsilon")}
    given = {role: each for role, each in (("weights", weights), ("bias", bias)) if each}
    if all(math.prod(each.shape[: -len(row)]) == 1 and each.dtype == x.dtype for each in given.values()):
        operands = {role: each.reshaped(*each.shape[-len(row) :]).spread_to(*row) for role, each in given.items()}
        return call.step(layer, x, keys, None, **{"weights": known(np.ones(row, x.dtype)), **operands})
    assert weights is not None
    scaled = binary(call, "mul", _normalised(layer, call, x, axis, None, None), weights)
    return binary(call, "add", scaled, bias) if bias else scaled


def _statistics(call: Call, x: Tensor, axis: int, centred: bool) -> list[Tensor]:
    """Return a norm's further outputs as ONNX defines them: any mean, and 1 / sqrt(variance + epsilon)."""
    mean = partial(np.mean, axis=tuple(range(axis % x.rank, x.rank)), keepdims=True)
    epsilon, dtype = call.attr("epsilon"), dtype_of(call.attr("stash_type")) or x.dtype
    x = x if dtype == x.dtype else x.cast(np.float32)
    inverse = by_formula(lambda x: (mean(x**2) - (mean(x) ** 2 if centred else 0) + epsilon) ** -0.5, x)
    return [by_formula(mean, x).cast(dtype), inverse.cast(dtype)] if centred else [inverse.cast(dtype)]


def _layer_norm(layer: str, call: Call) -> list[Tensor]:
    x, axis = call[0], call.attr("axis")
    normal = _normalised(layer, call, x, axis, call[1], call.operands.get(2))
    return [normal, *(_statistics(call, x, axis, layer == "layer-norm") if any(call.node.outputs[1:]) else ())]


def _local_response(call: Call) -> Tensor:
    size = call.attr("size")
    factors = call.attr("bias"), call.attr("alpha") / size, call.attr("beta")
    return recipes.local_response(call, call[0], 1, ((size - 1) // 2, size // 2), *factors)


def _group_norm(call: Call) -> Tensor:
    x = call[0]
    groups = call.attr("num_groups", x.shape[1])
    normal = _normalised("layer-norm", call, x.reshaped(x.shape[0], groups, -1), 2, None, None)
    # Before opset 21, the weights are one for each group.
    scaled = binary(call, "mul", normal.reshaped(x.shape[0], call[1].size, -1), call[1].reshaped(-1, 1))
    return binary(call, "add", scaled, call[2].reshaped(-1, 1)).reshaped(*x.shape)


def _batch_norm(call: Call) -> Tensor:
    refuse_if(call.attr("training_mode") or any(call.node.outputs[1:]), "It is in training mode.")
    constants = {
        role: call[place].reshaped(-1) for place, role in enumerate(("weights", "bias", "mean", "variance"), 1)
    }
    # Unless it is spatial, each pixel has constants of its own.
    x = call[0] if call.attr("spatial", 1) or call[1].rank == 1 else call[0].reshaped(call[0].shape[0], -1)
    keys = {"axis": min(x.rank - 1, 1), "epsilon": call.attr("epsilon")}
    return call.step("batch-norm", x, keys, None, **constants).reshaped(*call[0].shape)


def _skip_norm(layer: str, call: Call) -> list[Tensor]:
    """Add the skip input, then normalise. The second and third outputs are for training, and are not computed."""
    centred = layer == "layer-norm"
    summands = (0, 1, 4) if centred else (0, 1, 3)  # the input, the skip and the bias; a layer norm has its beta at 3
    total = recipes.chained(call, "add", [each for at in summands if (each := call.operands.get(at))])
    normal = _normalised(layer, call, total, -1, call[2], call.operands.get(3) if centred else None)
    return [normal] if any(call.node.outputs[1:3]) else [normal, normal, normal, total]


def _lp_norm(call: Call) -> Tensor:
    x, squared = call[0], call.attr("p") == 2
    terms = binary(call, "mul", x, x) if squared else recipes.unary(call, "abs", x)
    total = recipes.reduced(call, "sum", terms, [call.attr("axis")], True)
    norm = recipes.unary(call, "sqrt", total) if squared else total
    return binary(call, "div", x, by_formula(lambda values: np.where(values == 0, 1, values), norm, exact=True))


LOWERINGS: dict[str, Lowering] = {
    "BatchNormalization": _batch_norm,
    "LayerNormalization": partial(_layer_norm, "layer-norm"),
    "RMSNormalization": partial(_layer_norm, "rms-norm"),
    "SimplifiedLayerNormalization": partial(_layer_norm, "rms-norm"),
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "LRN": _local_response,
    "LpNormalization": _lp_norm,
}
MICROSOFT: dict[str, Lowering] = {
    "SkipLayerNormalization": partial(_skip_norm, "layer-norm"),
    "SkipSimplifiedLayerNormalization": partial(_skip_norm, "rms-norm"),
}
