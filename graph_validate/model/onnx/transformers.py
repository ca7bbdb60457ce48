"""ONNX Runtime's attention operators. Each is our layer, with all that limits which keys a query sees as its mask."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.model import recipes
from graph_validate.model.onnx.attention import after_the_past, by_heads, heads_joined, score_keys, scores_of
from graph_validate.model.onnx.rotary import looked_up, rotated
from graph_validate.model.recipes import binary, by_formula, joined, part_of
from graph_validate.model.sizes import check_output, check_scratch
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import Tensor, known
from graph_validate.model.unspecified import open_places
from graph_validate.targets.base import refuse_if

PAST_KEY, PAST_VALUE, LAST_KEYS, TOTAL, COS, SIN, POSITIONS, BIAS, SINKS = range(3, 12)  # GroupQueryAttention's inputs
NORMALISED = 2  # a value of qk_output


def _mask(call: Call, added: Array, bias: Tensor | None) -> Tensor | None:
    """Return `added` plus any `bias`, as a mask. `added` follows from the operator's attributes and integer inputs."""
    dtype = call[0].dtype
    if not added.any():
        return bias
    if bias is None:
        return known(added, dtype)
    check_scratch(call, "mask", np.broadcast_shapes(added.shape, bias.shape))
    if np.isin(added, (0, -np.inf)).all():
        return by_formula(lambda values: np.where(added == 0, values, -np.inf), bias, exact=True)
    return by_formula(lambda values: values + added, bias)


def _split(x: Tensor, sizes: Any) -> list[Tensor]:
    """Split x along its last axis."""
    ends = np.cumsum(sizes).tolist()
    if ends[-1] != x.shape[-1]:
        raise ValueError(f"the queries, keys and values have {ends[-1]} channels together")
    return [part_of(x, ..., slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]


def _padding(given: Tensor | None, batch: int, length: int) -> Array:
    """Return which keys are padding, as [batch, 1, query, key].

    `given` holds a mask, or each row's end and then perhaps each row's start.
    """
    if given is None:
        return np.zeros((1, 1, 1, length), bool)
    if given.rank in (2, 3):
        return np.asarray(given.value.reshape(given.shape[0], 1, -1, given.shape[-1]) <= np.zeros(length))
    refuse_if(given.rank != 1 or given.size not in (batch, 2 * batch), "Its mask has a form that we do not know.")
    ends, *starts = given.value.reshape(-1, batch, 1, 1, 1)
    return np.asarray((np.arange(length) >= ends) | (np.arange(length) < (starts[0] if starts else 0)))


def _with_padding(
    call: Call, x: Tensor, key: Tensor, value: Tensor, past: int, padding: int, bias: int
) -> list[Tensor]:
    """Return the output, and the scores if they are wanted. `padding` and `bias` are the places of those inputs."""
    (batch, _, queries, _), length = x.shape, key.shape[2]
    check_scratch(call, "mask", (batch, queries, length))
    is_padding = _padding(call.operands.get(padding), batch, length)
    is_ahead = np.arange(length) > np.arange(past, past + queries)[:, None] if call.attr("unidirectional") else False
    added = np.where(is_ahead, -np.inf, np.where(is_padding, call.attr("mask_filter_value"), 0))
    mask, keys = _mask(call, added, call.operands.get(bias)), score_keys(call)
    y = heads_joined(call.step("attention", x, keys, key=key, value=value, mask=mask))
    sees_no_key = np.asarray((is_padding | is_ahead).all(-1))[:, 0, :, None]
    y = open_places(call, 0, y, sees_no_key, "the output of a query that sees no key")
    if not any(call.node.outputs[3:]):
        return [y]
    is_masked = np.asarray(is_padding | is_ahead)
    return [y, open_places(call, 3, scores_of(x, key, keys, mask), is_masked, "the score of a key that is masked")]


def _multi_head(call: Call) -> list[Tensor]:
    heads, parts = call.attr("num_heads"), [call[at] for at in range(3) if at in call.operands]
    if parts[-1].rank == 5:  # the last two or three are packed, as [batch, token, head, which, channel]
        packed = parts.pop()
        parts += [
            part_of(packed, ..., at, slice(None)).reshaped(*packed.shape[:2], -1) for at in range(packed.shape[3])
        ]
    if 3 in call.operands:  # keys and values that come by heads have had their bias
        biases = _split(call[3], [each.shape[-1] * (heads if each.rank == 4 else 1) for each in parts])
        parts = [x if x.rank == 4 else binary(call, "add", x, bias) for x, bias in zip(parts, biases, strict=True)]
    x, new_key, new_value = (by_heads(each, heads) for each in parts)
    key, value = (after_the_past(call, call.operands.get(at), each) for at, each in ((6, new_key), (7, new_value)))
    y, *scores = _with_padding(call, x, key, value, key.shape[2] - new_key.shape[2], 4, 5)
    return [y, key, value, *scores]


def _projecting_attention(call: Call) -> list[Tensor]:
    """Lower the Attention that projects its own input. Its cache stacks the keys and the values along a first axis."""
    projected = recipes.fully_connected(call, call[0], call[1].transposed(1, 0), call.operands.get(2))
    sizes = call.attr("qkv_hidden_sizes") or [call[1].shape[1] // 3] * 3
    x, *new = (
        by_heads(each, call.attr("num_heads")) for each in _split(projected.reshaped(*call[0].shape[:2], -1), sizes)
    )
    key, value = (after_the_past(call, part_of(call[4], at) if 4 in call.operands else None, new[at]) for at in (0, 1))
    outputs = _with_padding(call, x, key, value, key.shape[2] - x.shape[2], 3, 5)
    if any(call.node.outputs[1:]):
        outputs.append(joined([each.reshaped(1, *each.shape) for each in (key, value)], 0))
    return outputs


def _cache(call: Call, place: int, new: Tensor, pasts: Array, length: int) -> Tensor:
    """Return the updated cache. Each row has its own count of past tokens, then the new ones, then zeros."""
    past, (batch, heads, count, size) = call.operands.get(place), new.shape
    stored = past.shape[2] if past else 0
    if (pasts == stored).all() and stored + count == length:
        return after_the_past(call, past, new)
    check_output(call, (batch, heads, length, size))
    times, pasts = np.arange(length), pasts[:, None]
    sources = np.where(times < pasts, times, np.minimum(times - pasts, count) + stored)[:, None, :, None]
    every = joined([after_the_past(call, past, new), known(np.zeros((batch, heads, 1, size)), new.dtype)], 2)
    return by_formula(lambda values: np.take_along_axis(values, sources, 2), every, exact=True)


def _positions(call: Call, own: Array, is_prompt: bool) -> Tensor:
    """Return the tokens' positions. For a first prompt, only the first of the given positions counts."""
    if POSITIONS not in call.operands:
        return known(own)
    return known(call[POSITIONS].value.flat[0] + own) if is_prompt else call[POSITIONS]


def _with_sink(
    call: Call, key: Tensor, value: Tensor, mask: Tensor | None, queries: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the keys, values and mask with a sink: one more key and value of zeros, whose score is all in the mask."""
    (batch, heads, length, size), dtype = key.shape, key.dtype
    zeros = known(np.zeros((batch, heads, 1, size)), dtype)
    sinks = call[SINKS].reshaped(1, -1, 1, 1) if SINKS in call.operands else known(np.zeros((1, 1, 1, 1)), dtype)
    mask = mask or known(np.zeros((queries, length)), dtype)
    rows = np.broadcast_shapes((*mask.shape[:-1], 1), sinks.shape)[:-1]
    return (
        joined([key, zeros], 2),
        joined([value, zeros], 2),
        joined([mask.spread_to(*rows, length), sinks.spread_to(*rows, 1)], -1),
    )


def _group_query(call: Call) -> list[Tensor]:
    counts = call.attr("num_heads"), *[call.attr("kv_num_heads")] * 2
    size = call[0].shape[-1] // (counts[0] if 1 in call.operands else sum(counts))
    parts = [call[0], call[1], call[2]] if 1 in call.operands else _split(call[0], [size * each for each in counts])
    x, key, value = map(by_heads, parts, counts)
    queries, total, totals = x.shape[2], call[TOTAL].value.item(), call[LAST_KEYS].value.reshape(x.shape[0]) + 1
    is_prompt, stored = queries == total, call[PAST_KEY].shape[2] if PAST_KEY in call.operands else 0
    pasts = np.zeros_like(totals) if is_prompt else totals - queries
    refuse_if(key.shape[2] != queries, "It has another count of new keys than of queries.")
    refuse_if(
        pasts.min() < 0 or pasts.max() > stored or totals.max() > total,
        "Its seqlens_k do not fit its cache and its total_sequence_length.",
    )
    own = pasts[:, None] + np.arange(queries)
    if call.attr("do_rotary"):
        cos, sin = (looked_up(call[at], _positions(call, own, is_prompt)) for at in (COS, SIN))
        x, key = (rotated(call, each, cos, sin, call.attr("rotary_interleaved")) for each in (x, key))
    length = max(total, stored)
    caches = [_cache(call, at, each, pasts, length) for at, each in ((PAST_KEY, key), (PAST_VALUE, value))]
    is_unused = (np.arange(length) >= totals[:, None])[:, None, :, None]
    presents = [open_places(call, at, each, is_unused, "the rest of a cache") for at, each in enumerate(caches, 1)]
    key, value = (part_of(each, slice(None), slice(None), slice(total)) for each in caches)

    check_scratch(call, "mask", (*own.shape, total))
    ahead, window = np.arange(total) - own[..., None], call.attr("local_window_size")
    refuse_if(window == 0, "Runtimes differ on a local_window_size of 0.")
    if call.attr("causal"):
        is_seen = ahead <= 0
    else:
        is_seen = np.broadcast_to(np.arange(total) < totals[:, None, None], ahead.shape)
    is_seen = (is_seen & (ahead > -window) if window > 0 else is_seen)[:, None]
    keys, has_sink = score_keys(call), SINKS in call.operands or call.attr("smooth_softmax") == 1
    mask = _mask(call, np.where(is_seen, 0, -np.inf), call.operands.get(BIAS))
    seen_keys, value, full_mask = _with_sink(call, key, value, mask, queries) if has_sink else (key, value, mask)
    y = heads_joined(call.step("attention", x, keys, key=seen_keys, value=value, mask=full_mask))
    is_padding = own >= totals[:, None]
    outputs = [open_places(call, 0, y, is_padding[..., None], "the output of padding"), *presents]
    if not call.attr("qk_output"):
        return outputs
    is_normalised = call.attr("qk_output") == NORMALISED
    scores = part_of(scores_of(x, seen_keys, keys, full_mask, is_normalised), ..., slice(total))
    is_open = is_padding[:, None, :, None] | (~is_seen & (not is_normalised))
    return [*outputs, open_places(call, 3, scores, is_open, "the score of a key that is masked")]


MICROSOFT: dict[str, Lowering] = {
    "Attention": _projecting_attention,
    "GroupQueryAttention": _group_query,
    "MultiHeadAttention": _multi_head,
}
