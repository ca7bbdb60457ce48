"""Scaled dot-product attention, a few queries at a time. docs/limits.md explains the bound."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.bounds import as_float32, finished, operand_slack, ulps_unit
from graph_validate.reference.expected import PATCH_ELEMENTS, Expected, Standard, matrix_runs, sampled

LEAST_QUERIES = 8  # that share one conversion of the keys, where the memory allows
MOST_SCORES = 2**21  # of one tile, which has several float64 arrays of them
SUM_ROUNDINGS = 2  # for each term: the online softmax rescales its sums as it goes
MOST_LOST = 0.9  # of a sum, so that the bound stays finite
LARGEST_EXPONENT = 700  # of float64


class Habits(NamedTuple):
    """The steps at which the diagnosis goes wrong on purpose."""

    ahead: int | None = None  # how many keys past its own index a query sees
    heads_take_turns: bool = False
    kept: slice = slice(None)  # of the keys
    finish: Callable[[Expected, Array], Expected] = lambda tile, scores: tile


def _pieces(tensor: Array, heads: Array) -> Iterator[tuple[slice, Array]]:
    """Runs of the keys or the values of these heads, in float64."""
    _, length, size = tensor.shape
    step = max(PATCH_ELEMENTS // (len(heads) * size), 1)
    for start in range(0, length, step):
        yield slice(start, start + step), tensor[heads, start : start + step].astype(np.float64)


def _scores(layer: Layer, standard: Standard, q: Array, keys: Array, heads: Array) -> tuple[Array, Array]:
    """[head, query, key]: the scores, and how far a kernel's may be off."""
    scale, accumulator = float(as_float32(layer.attrs["score-scale"])), FLOATS[standard.accumulator]
    scores, errors = np.empty((2, *q.shape[:2], keys.shape[1]))
    sizes, terms = np.abs(q), np.count_nonzero(q, axis=2, keepdims=True)
    moved = sizes * (ulps_unit(layer, standard) + terms * accumulator.unit_roundoff)
    moved += operand_slack(layer, standard, "input", sizes)
    for run, k in _pieces(keys, heads):
        scores[..., run], k = q @ k.swapaxes(1, 2) * scale, np.abs(k)
        errors[..., run] = moved @ k.swapaxes(1, 2) * scale + (terms + 1) * FLOATS[standard.arithmetic].tiny
        if (slack := operand_slack(layer, standard, "key", k)).any():
            errors[..., run] += sizes @ slack.swapaxes(1, 2) * scale
    return scores, errors


def _weighted(
    layer: Layer, standard: Standard, p: Array, errors: Array, values: Array, heads: Array
) -> tuple[Array, Array]:
    """The outputs and their bounds, given the softmax and the errors of its scores."""
    u, tiny = FLOATS[standard.accumulator].unit_roundoff, FLOATS[standard.arithmetic].tiny
    errors = np.where(p > 0, errors, 0)
    # A score's error reaches an output through its own term, and through the sum that all are divided by.
    moved = p * np.expm1(np.minimum(errors + (p * errors).sum(axis=2, keepdims=True), LARGEST_EXPONENT))
    # An addition loses at most u of the sum, or else the whole term.
    lost = np.minimum(p, u).sum(axis=2, keepdims=True)
    relative = ulps_unit(layer, standard) + SUM_ROUNDINGS * lost / (1 - np.minimum(lost, MOST_LOST))
    moved += p * (relative + u * np.count_nonzero(p >= u, axis=2, keepdims=True) + (p < u))
    y, bound = np.zeros((2, *p.shape[:2], values.shape[2]))
    for run, v in _pieces(values, heads):
        y += p[..., run] @ v
        bound += moved[..., run] @ np.abs(v)
        if (slack := operand_slack(layer, standard, "value", np.abs(v))).any():
            bound += p[..., run] @ slack
    return y, bound + np.minimum(p, tiny).sum(axis=2, keepdims=True)  # a product may be flushed


def attention(
    layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None", habits: Habits | None = None
) -> Iterator[Expected]:
    habits, (batch, heads, queries, size) = habits or Habits(), layer.input.shape
    (key_heads, length), unit = tensors["key"].shape[1:3], ulps_unit(layer, standard)
    q, keys, values = (tensors[role].reshape(-1, *tensors[role].shape[2:]) for role in ("input", "key", "value"))
    ahead = habits.ahead if habits.ahead is not None else length - queries if layer.attrs["causal"] else length
    left_out, widest = np.ones(length, bool), max(length, size, values.shape[2])
    left_out[habits.kept] = False
    most_rows = max(PATCH_ELEMENTS // widest, min(LEAST_QUERIES, MOST_SCORES // widest), 1)
    for matrices, rows, place in matrix_runs(batch * heads, queries, most_rows, sample):
        image, head = np.divmod(np.arange(matrices.start, matrices.stop), heads)
        own = image * key_heads + (head % key_heads if habits.heads_take_turns else head // (heads // key_heads))
        scores, errors = _scores(layer, standard, q[matrices, rows].astype(np.float64), keys, own)
        if "mask" in tensors:
            mask = np.broadcast_to(tensors["mask"], (batch, heads, queries, length))[image, head, rows].astype(
                np.float64
            )
            scores += mask
            errors += unit * np.abs(mask) + operand_slack(layer, standard, "mask", np.abs(mask))
        scores[:, (np.arange(length) > np.arange(rows.start, rows.stop)[:, None] + ahead) | left_out] = -np.inf
        top = scores.max(axis=2, keepdims=True)
        p = np.exp(scores - top)
        errors += unit * (top - scores)
        y, bound = _weighted(layer, standard, p / p.sum(axis=2, keepdims=True), errors, values, own)
        # With no key in sight the usual formula gives NaN, and libraries give anything.
        undefined = ~(np.abs(top) < FLOATS[standard.accumulator].max) | ~np.isfinite(y)
        y, bound, undefined = (part.reshape(-1, values.shape[2]) for part in (y, bound, undefined))
        tile = finished(layer, standard, Expected(place, slice(0, values.shape[2]), y, bound, undefined=undefined))
        yield sampled(habits.finish(tile, scores.reshape(-1, length)), sample)
