"""The usual mistakes in attention."""

import math
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.reference.attention import Habits
from graph_validate.reference.expected import Expected
from graph_validate.verify.trial import Trial, Variants, mistake

KEY_BLOCKS = 4, 8, 16, 32, 64, 128


@mistake("mask-wrong")
def _mask_wrong(trial: Trial) -> Variants:
    layer = trial.layer
    causal, ahead = layer.attrs["causal"], layer.inputs["key"].shape[2] - layer.input.shape[2]
    yield "causal is ignored" if causal else "a causal mask is applied", trial.with_attrs({"causal": not causal})
    for wording, keys in (
        ("the causal mask is off by one: each query sees one key too many", ahead + 1),
        ("the causal mask is off by one: each query sees one key too few", ahead - 1),
        ("the causal mask starts at the top left, so that the first query sees only the first key", 0),
    ):
        yield wording, trial.computed_with(habits=Habits(ahead=keys))
    if "mask" in trial.tensors:
        mask = trial.tensors["mask"].astype(np.float64)
        yield "the mask is ignored", trial.with_tensors(mask=None)
        yield "the mask is scaled with the scores", trial.with_tensors(mask=mask * layer.attrs["score-scale"])
        for axis, noun in ((-4, "image"), (-3, "head"), (-2, "query")):
            if mask.ndim >= -axis and mask.shape[axis] > 1:
                yield f"every {noun} gets the mask of the first", trial.with_tensors(mask=mask.take([0], axis))


@mistake("score-scale-wrong")
def _scale_wrong(trial: Trial) -> Variants:
    size, scale = trial.layer.input.shape[3], trial.layer.attrs["score-scale"]
    for wording, taken in (
        ("not scaled", 1),
        ("divided by the root of the head's size", size**-0.5),
        ("divided by the head's size", 1 / size),
        ("scaled twice", scale * scale),
    ):
        yield f"the scores are {wording}", trial.with_attrs({"score-scale": taken})


@mistake("heads-wrong", lambda layer: layer.inputs["key"].shape[1] > 1)
def _heads_wrong(trial: Trial) -> Variants:
    wording = "the query heads take the key heads by turns, and not as neighbours"
    yield wording, trial.computed_with(habits=Habits(heads_take_turns=True))
    first = {role: trial.tensors[role][:, :1] for role in ("key", "value")}
    yield "every head uses the first head's keys and values", trial.with_tensors(**first)


@mistake("maximum-not-subtracted")
def _maximum_not_subtracted(trial: Trial) -> Variants:
    def finish(name: str, tile: Expected, scores: Array) -> Expected:
        least, most = math.log(FLOATS[name].tiny), math.log(FLOATS[name].max)
        digits, top = -math.log(FLOATS[name].unit_roundoff), scores.max(axis=1, keepdims=True)
        # inf / inf and 0 / 0 are NaN. Between those and the safe rows, kernels differ in too many ways to follow.
        lost = (top > most + 1) | (top < least - digits - 1)
        unsafe = ~lost & ((top > most - math.log(scores.shape[1]) - 1) | (top < least + digits))
        return tile._replace(
            value=np.where(lost, np.nan, tile.value), undefined=np.broadcast_to(unsafe, tile.value.shape)
        )

    for name in dict.fromkeys(("f32", trial.layer.type)):
        wording = f"the largest score is not subtracted, so that exp overflows or vanishes in {name}"
        yield wording, trial.computed_with(habits=Habits(finish=partial(finish, name)))


@mistake("terms-dropped")
def _dropped(trial: Trial) -> Variants:
    *_, length, size = trial.layer.inputs["key"].shape
    kept = {"the last key is": slice(-1), "the first key is": slice(1, None)} if length > 1 else {}
    kept |= {f"the keys past the last multiple of {n} are": slice(length // n * n) for n in KEY_BLOCKS if length > n}
    for wording, keys in kept.items():
        yield f"{wording} left out", trial.computed_with(habits=Habits(kept=keys))
    for count in dict.fromkeys(count for count in (size - 1, *(size // n * n for n in KEY_BLOCKS)) if 0 < count < size):
        q = trial.tensors["input"] * (np.arange(size) < count)
        yield f"the scores take only the first {count} of the {size} channels", trial.with_tensors(input=q)


MISTAKES = _mask_wrong, _scale_wrong, _heads_wrong, _maximum_not_subtracted, _dropped
