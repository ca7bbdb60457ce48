"""The data for attention. Most passes give each query one channel, so that the keys' values there are its scores."""

import math
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.layers.mixed import FP8_FILL
from graph_validate.layers.softmax.passes import (
    DEAD_LOGIT,
    FAR_LOGIT,
    LIVE_SPREAD,
    MASK_LOGIT,
    ORDINARY_LOGIT,
    TURN_SPREAD,
)
from graph_validate.layers.weighted.float_passes import common_range
from graph_validate.verify.draw import ORDINARY_SIZE, Draw, Drawn
from graph_validate.verify.edges import after_relu
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import as_scale
from graph_validate.verify.turns import Stretches, stretches, turns_pass

CACHED = "key", "value"  # the roles in a KV cache, which may have types of their own
FP8_REACH = 2.0**40  # bounds the size of the values that are drawn for fp8, so that the scale is not extreme
SCORE_SIGMA = 1.5
RANGE_TURNS = 5
RAMP = 40  # the rise from the first key's score to the last's, so that a running maximum keeps changing
GAP, GAP_LEVELS = 6, (3, 24)  # a scale that is 2% off shows at the low level, and a cap on scores at the high one
MOST_SPARSE_RUNS = 8
LIVE_KEYS = {"f32": 256, "f16": 16, "bf16": 12}  # so few at once that the loss of one still breaks the limits
SPECIAL_DATA = "exact zeros, and masks of -inf", "huge values, and masks of the lowest value", "tiny values"


def _drawn(draw: Draw, q: Array, k: Array, mask: "Array | None" = None) -> Drawn:
    dtype, tensors = draw.layer.input.dtype, {"input": q, "key": k, "value": draw.floats("value")}
    if "mask" in draw.layer.inputs:
        tensors["mask"] = draw.floats("mask") if mask is None else mask
    return draw.layer, {role: tensor.astype(dtype, copy=False) for role, tensor in tensors.items()}


def _random(draw: Draw) -> Drawn:
    # Values that are uniform up to a size have an RMS of size / sqrt(3).
    size = 3 * SCORE_SIGMA / (ORDINARY_SIZE * draw.layer.attrs["score-scale"] * math.sqrt(draw.layer.input.shape[3]))
    return _drawn(draw, draw.floats("input"), draw.floats("key", size))


def _channels(draw: Draw) -> Array:
    """Return each query's channel, as [batch, head, query]. They count down from the last, which loops often lose."""
    *shape, size = draw.layer.input.shape
    count = math.prod(shape)
    return (-1 - np.arange(count) - draw.repeat * count).reshape(shape) % size


def _from_scores(draw: Draw, scores: Array) -> Drawn:
    """Build queries and keys that give these scores. `scores` has the shape of the keys."""
    scale = draw.layer.attrs["score-scale"]
    unit = 2.0 ** round(math.log2(1 / scale) / 2)
    q = (np.arange(draw.layer.input.shape[3]) == _channels(draw)[..., None]) * np.float32(unit)
    return _drawn(draw, q, scores / np.float32(unit * scale))


def _range(draw: Draw) -> Drawn:
    """Draw scores by channel: far above zero, far below it, with one far peak, rising, and falling."""
    *_, length, size = shape = draw.layer.inputs["key"].shape
    scores, turn = (
        ORDINARY_LOGIT * (2 * draw.rng.random(shape, np.float32) - 1),
        (np.arange(size) + draw.repeat) % RANGE_TURNS,
    )
    ramp = np.linspace(0, RAMP, length, dtype=np.float32)[:, None]
    scores[..., turn == 0] += FAR_LOGIT
    scores[..., turn == 1] -= FAR_LOGIT
    scores[..., length - 1 if draw.repeat % 2 else draw.rng.integers(length), turn == 2] += FAR_LOGIT
    scores[..., turn == 3] += ramp - RAMP
    scores[..., turn == 4] -= ramp
    return _from_scores(draw, scores)


def _range_runs(layer: Layer) -> int:
    """Return enough runs for every kind of scores to meet a query."""
    return RANGE_TURNS if min(layer.input.matrix_shape) < RANGE_TURNS else 2


def _window(layer: Layer) -> int:
    """Return the window's width, or for a layer without one, a width that hides no key."""
    return int(layer.attrs.get("window") or layer.input.shape[2] + layer.inputs["key"].shape[2])


def _sparse(draw: Draw) -> Drawn:
    """Give each query a few live keys: one whose turn it is, and those around each end of the keys that it sees."""
    layer, shape = draw.layer, draw.layer.inputs["key"].shape
    (_, heads, queries, _), (_, key_heads, length, _) = layer.input.shape, shape
    scores, channels = DEAD_LOGIT - LIVE_SPREAD * draw.rng.random(shape, np.float32), _channels(draw)
    image, head, query = np.indices(channels.shape)
    turn = np.arange(channels.size).reshape(channels.shape) + draw.repeat * channels.size
    own, window = query + length - queries, _window(layer)
    first, last = (
        np.maximum(own - window + 1, 0),
        np.minimum(own + (0 if layer.attrs["causal"] else window - 1), length - 1),
    )
    # Walk inward from both ends alternately, since the ends are where a loop loses a key.
    walking = first + np.where(turn % 2, turn // 2, -1 - turn // 2) % (last + 1 - first)
    for keys in (
        walking,
        last,
        last + 1,
        draw.rng.integers(first, last + 1),
        *((first, first - 1) if window < length else ()),
    ):
        scores[image, head // (heads // key_heads), keys.clip(0, length - 1), channels] = (
            -LIVE_SPREAD * draw.rng.random(channels.shape)
        )
    return _from_scores(draw, scores)


def _sparse_runs(layer: Layer) -> int:
    return min(math.ceil(max(layer.inputs["key"].shape[2:]) / layer.input.matrix_shape[0]), MOST_SPARSE_RUNS)


def _stretches(layer: Layer) -> Stretches:
    """Cut the keys into stretches. Queries with the same key head and channel see the same live keys."""
    (batch, heads, queries, size), (_, key_heads, length, _) = layer.input.shape, layer.inputs["key"].shape
    lines = batch * key_heads * min(heads // key_heads * queries, size)
    return stretches(
        lines, length, LIVE_KEYS[layer.working_type], max(layer.inputs["key"].size, batch * heads * queries * length)
    )


def _unmasked(drawn: Drawn) -> Drawn:
    return drawn[0], {role: np.zeros_like(x) if role == "mask" else x for role, x in drawn[1].items()}


def _in_turns(draw: Draw) -> Drawn:
    """Make each stretch of keys live in turn.

    The values are positive, so that a key that is lost only from the sum of the weights shows too.
    """
    batch, key_heads, _, size = shape = draw.layer.inputs["key"].shape
    used = _channels(draw).reshape(batch, key_heads, -1)[..., :size]
    live = _stretches(draw.layer).live(np.arange(used.size) + draw.repeat * used.size)
    scores, (image, head, _) = np.full(shape, DEAD_LOGIT, np.float32), np.indices(used.shape)
    own = np.where(live, -TURN_SPREAD * draw.rng.random(live.shape, np.float32), DEAD_LOGIT)
    scores[image, head, :, used] = own.reshape(*used.shape, -1)
    layer, tensors = _unmasked(_from_scores(draw, scores))
    return layer, {**tensors, "value": np.abs(tensors["value"])}


def _gaps(draw: Draw) -> Drawn:
    """Give the leading key values of zero, so that the output tells how far the second key's score lies below."""
    *_, length, size = shape = draw.layer.inputs["key"].shape
    window, second = _window(draw.layer), max(length - draw.layer.input.shape[2], 1)
    levels = np.take(GAP_LEVELS, np.arange(size) + draw.repeat, mode="wrap").astype(np.float32)
    scores = np.broadcast_to(levels + np.float32(2 * DEAD_LOGIT), shape).copy()
    scores[..., ::window, :], scores[..., second % window or 1 :: window, :] = levels, levels - GAP
    layer, tensors = _unmasked(_from_scores(draw, scores))
    tensors["value"][..., ::window, :] = 0
    return layer, tensors


def _masked(draw: Draw, value: float) -> "Array | None":
    """Draw a mask that hides half the keys, often the first ones.

    Each query keeps one key visible, even under `causal` or a window.
    """
    if (spec := draw.layer.inputs.get("mask")) is None or spec.shape[-1] == 1:
        return None
    kept = spec.shape[-1] - (draw.layer.input.shape[2] if draw.layer.attrs["causal"] else 1)
    places = np.arange(spec.shape[-1])
    hidden = (draw.coin(spec.shape) > 0) | (places < draw.rng.integers(spec.shape[-1], size=(*spec.shape[:-1], 1)))
    return np.where(
        hidden & ((places - kept) % _window(draw.layer) != 0), np.float32(value), draw.floats("mask").astype(np.float32)
    )


def _edges(draw: Draw) -> Drawn:
    turn, form, (layer, usual) = draw.repeat % len(SPECIAL_DATA), common_range(draw.case.params.layer), _random(draw)
    _, tensors = _drawn(draw, usual["input"], usual["key"], _masked(draw, (-np.inf, -form.max, MASK_LOGIT)[turn]))
    if turn == 0:
        return layer, {
            role: x if role == "mask" else after_relu(draw, layer.inputs[role], x) for role, x in tensors.items()
        }
    # A kernel may sum the weighted values before it divides.
    factor = form.max / 4 / layer.inputs["key"].shape[2] if turn == 1 else form.tiny * 2**8
    return layer, {
        **tensors,
        "value": (usual["value"].astype(np.float32) * np.float32(factor)).astype(layer.input.dtype),
    }


def _in_own_types(chosen: Pass, draw: Draw) -> Drawn:
    """Draw the keys and values in the queries' type, then convert them. An fp8 tensor gets a scale that just fits."""
    layer = plain = draw.layer
    if not layer.is_mixed:
        return chosen.draw(draw)
    for role in CACHED:
        plain = plain.with_spec(role, type=layer.type, quant=None)
    tensors = dict(chosen.draw(draw._replace(layer=plain))[1])
    for role in CACHED:
        spec, real = layer.inputs[role], tensors[role].astype(np.float32)
        if role in draw.case.files:
            tensors[role] = draw.case.files[role]
            continue
        largest = FLOATS[spec.type].max
        if spec.quant and not spec.scale:
            top = float(np.abs(real).max()) or 1
            real *= np.clip(top, 1 / FP8_REACH, FP8_REACH) / np.float64(top)
            layer = layer.with_quant(
                role, scale=as_scale((np.abs(real).max() or 1) / largest / draw.rng.uniform(*FP8_FILL))
            )
        tensors[role] = (real / np.float32(layer.inputs[role].scale or 1)).clip(-largest, largest).astype(spec.dtype)
    return layer, tensors


_PASSES = (
    Pass("random", _random, FLOAT_TYPES, proves=True),
    Pass("range", _range, FLOAT_TYPES, least_runs=_range_runs),
    Pass("sparse", _sparse, FLOAT_TYPES, proves=True, least_runs=_sparse_runs),
    turns_pass(_in_turns, _stretches),
    Pass(
        "gaps",
        _gaps,
        FLOAT_TYPES,
        least_runs=lambda layer: len(GAP_LEVELS),
        applies=lambda layer: min(layer.inputs["key"].shape[2], _window(layer)) > 1,
        fills=False,
    ),
    Pass("edges", _edges, FLOAT_TYPES, special=SPECIAL_DATA),
)
PASSES = tuple(each._replace(draw=partial(_in_own_types, each)) for each in _PASSES)
