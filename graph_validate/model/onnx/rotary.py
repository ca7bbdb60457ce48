"""Rotary embeddings whose cosines and sines come from tables."""

from typing import Any

import numpy as np

from graph_validate.model.onnx.attention import by_heads, heads_joined
from graph_validate.model.recipes import binary, by_formula, has_values, joined, part_of
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor, known
from graph_validate.targets.base import refuse_if


def looked_up(table: Tensor, positions: Tensor) -> Tensor:
    if has_values(positions):
        places = positions.value
        refuse_if(places.min() < 0 or places.max() >= table.shape[0], "One of its positions lies outside its tables.")
    return by_formula(lambda values, places: values[places], table, positions, exact=True)


def rotated(call: Call, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotate x, as [batch, head, token, channel], by tables as [batch, token, pair]. Any later channels are kept."""
    turned = 2 * cos.shape[-1]

    def paired(one: Any, other: Any) -> Any:
        return np.stack([one, other], -1 if interleaved else -2).reshape(*one.shape[:-1], turned)

    def quarter_turned(head: Any) -> Any:
        if interleaved:
            a, b = head[..., ::2], head[..., 1::2]
        else:
            a, b = head[..., : turned // 2], head[..., turned // 2 :]
        return paired(-b, a)

    head = part_of(x, ..., slice(turned))
    cosines, sines = (by_formula(lambda each: paired(each, each)[:, None], table, exact=True) for table in (cos, sin))
    terms = binary(call, "mul", head, cosines), binary(call, "mul", by_formula(quarter_turned, head, exact=True), sines)
    return joined([binary(call, "add", *terms), part_of(x, ..., slice(turned, None))], -1)


def _embedding(call: Call, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
    x = by_heads(call[0], heads)
    pairs = (call.attr("rotary_embedding_dim") or x.shape[-1]) // 2
    if cos.shape[-1] < pairs:
        raise ValueError(f"it turns {pairs} pairs")
    y = rotated(call, x, part_of(cos, ..., slice(pairs)), part_of(sin, ..., slice(pairs)), call.attr("interleaved"))
    return y if call[0].rank == 4 else heads_joined(y)


def of_onnx(call: Call) -> Tensor:
    tables = (looked_up(call[at], call[3]) if 3 in call.operands else call[at] for at in (1, 2))
    return _embedding(call, call.attr("num_heads"), *tables)


def of_microsoft(call: Call) -> Tensor:
    """Lower ONNX Runtime's RotaryEmbedding. A single position is that of the first token."""
    x, positions = call[0], call[1]
    if positions.size == 1:
        positions = known(positions.value.item() + np.arange(x.shape[1 if x.rank == 3 else 2])[None])
    heads = call.attr("num_heads") or x.shape[-1] // (2 * call[2].shape[-1])
    return _embedding(call, heads, looked_up(call[2], positions), looked_up(call[3], positions))
