"""ONNX's Attention. All that limits which keys a query sees becomes our layer's mask."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.keys import Keys
from graph_validate.model.onnx.schemas import refuse_coarser
from graph_validate.model.recipes import by_formula, has_values, joined
from graph_validate.model.sizes import check_output, check_scratch
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor, known
from graph_validate.targets.base import refuse_if

MASK, PAST_KEY, PAST_VALUE, VALID_KEYS = 3, 4, 5, 6  # the places of its optional inputs
CAPPED, MASKED, NORMALISED = 1, 2, 3  # values of qk_matmul_output_mode


def by_heads(x: Tensor, heads: int) -> Tensor:
    """Return x as [batch, head, token, channel]."""
    return x if x.rank == 4 else x.reshaped(*x.shape[:2], heads, -1).transposed(0, 2, 1, 3)


def heads_joined(y: Tensor) -> Tensor:
    return y.transposed(0, 2, 1, 3).reshaped(y.shape[0], y.shape[2], -1)


def after_the_past(call: Call, past: Tensor | None, new: Tensor) -> Tensor:
    if not past:
        return new
    check_output(call, (*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3]))
    return joined([past, new], 2)


def scores_of(x: Tensor, key: Tensor, keys: Keys, mask: Tensor | None = None, normalised: bool = False) -> Tensor:
    """Return the scores, for an output that shows them. `keys` are our attention layer's, without `causal`."""
    scale, softcap = keys.get("score-scale", x.shape[-1] ** -0.5), keys.get("softcap")

    def formula(q: Any, k: Any, *added: Any) -> Any:
        scores = q @ k[:, np.arange(q.shape[1]) * k.shape[1] // q.shape[1]].mT * scale
        scores = sum(added, np.tanh(scores / softcap) * softcap if softcap else scores)
        return softmax(scores) if normalised else scores

    return by_formula(formula, x, key, *[mask] if mask else [])


def softmax(scores: Any) -> Any:
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def score_keys(call: Call) -> dict[str, Any]:
    """Return our layer's keys for the scale and the soft cap. An attribute of 0 stands for none."""
    return {
        key: value for key, name in (("score-scale", "scale"), ("softcap", "softcap")) if (value := call.attr(name))
    }


def _window(call: Call) -> tuple[int, int]:
    """Return how many keys before and after its own place a query sees; -1 stands for all."""
    left, right = call.attr("left_window_size", -1), call.attr("right_window_size", -1)
    return left, 0 if call.attr("is_causal") else right


def _seen(call: Call, queries: int, length: int, past: int) -> "Array | None":
    """Return which keys each query sees, or None if it sees all."""
    (left, right), padded = _window(call), VALID_KEYS in call.operands
    if left < 0 and right < 0 and not padded:
        return None
    valid = call[VALID_KEYS].value.reshape(-1, 1, 1, 1) if padded else np.asarray(length)
    check_scratch(call, "mask", (valid.size, queries, length))
    keys, own = np.arange(length), np.arange(queries)[:, None] + (valid - queries if padded and not past else past)
    before, after = (length + queries if reach < 0 else min(reach, length + queries) for reach in (left, right))
    return np.asarray((keys < valid) & (keys >= own - before) & (keys <= own + after))


def _mask(call: Call, queries: int, length: int, past: int) -> Tensor | None:
    """Return the mask as values that are added to the scores."""
    dtype, given, seen = call[0].dtype, call.operands.get(MASK), _seen(call, queries, length, past)
    if given is None:
        return None if seen is None else known(np.where(seen, 0, -np.inf), dtype)
    check_scratch(call, "mask", np.broadcast_shapes((*given.shape[:-1], length), () if seen is None else seen.shape))
    # Since opset 24, a short mask hides the keys behind it. Before, a single column stood for all.
    short = 0 if given.shape[-1] == 1 and call.attr(".opset") < 24 else length - given.shape[-1]

    def added(mask: Array) -> Array:
        scores = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        whole = np.pad(scores, [(0, 0)] * (mask.ndim - 1) + [(0, short)], constant_values=-np.inf)
        return np.where(np.ones((1, length), bool) if seen is None else seen, whole, -np.inf)

    return by_formula(added, given, exact=True, dtype=dtype)


def attention(call: Call) -> list[Tensor]:
    refuse_coarser(call, "softmax_precision")
    x, key, value = (by_heads(call[at], call.attr("kv_num_heads" if at else "q_num_heads")) for at in range(3))
    new, queries, keys = key.shape[2], x.shape[2], score_keys(call)
    refuse_if(call.attr("scale") == 0, "Runtimes differ on a scale of 0.")
    key, value = (
        after_the_past(call, call.operands.get(at), each) for at, each in ((PAST_KEY, key), (PAST_VALUE, value))
    )
    shows_scores, mode = any(call.node.outputs[3:]), call.attr("qk_matmul_output_mode")
    # Our layer's own causal mask lets the last query see the last key.
    causal = _window(call) == (-1, 0) and not call.operands.keys() & {MASK, VALID_KEYS} and queries == new
    mask = None if causal and not shows_scores else _mask(call, queries, key.shape[2], key.shape[2] - new)
    y = call.step("attention", x, keys | {"causal": causal}, key=key, value=value, mask=None if causal else mask)
    sees_no_key = (mask.value == -np.inf).all(-1, keepdims=True) if mask and has_values(mask) else np.zeros(1, bool)

    def zeros_where_all_masked(result: Tensor) -> Tensor:
        """Give zeros for each query that sees no key, since our layer does not judge such a query."""
        return by_formula(lambda y: np.where(sees_no_key, 0, y), result, exact=True) if sees_no_key.any() else result

    y = zeros_where_all_masked(y)
    outputs = [y if call[0].rank == 4 else heads_joined(y), key, value]
    if not shows_scores:
        return outputs
    keys = {name: each for name, each in keys.items() if name != "softcap" or mode >= CAPPED}
    scores = scores_of(x, key, keys, mask if mode >= MASKED else None, normalised=mode == NORMALISED)
    return [*outputs, zeros_where_all_masked(scores) if mode == NORMALISED else scores]
