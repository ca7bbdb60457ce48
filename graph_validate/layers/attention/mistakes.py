"""The usual mistakes in attention."""

import numpy as np

from graph_validate.verify.trial import Trial, Variants, mistake

# Likely errors in the score scale: from another head size, or from powers of two in place of exp.
FACTORS = {"a factor of 2": 2, "the root of 2": 2**0.5, "log2(e)": 1 / np.log(2)}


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
        hidden = np.where(np.tri(layer.input.shape[2], layer.inputs["key"].shape[2], keys), 0, -np.inf)
        yield wording, trial.with_attrs({"causal": False}).with_tensors(mask=hidden + trial.tensors.get("mask", 0))
    if window := layer.attrs.get("window"):
        yield "the window is ignored", trial.with_attrs({"window": 0})
        yield "the window is one key too wide", trial.with_attrs({"window": window + 1})
        yield "the window is one key too narrow", trial.with_attrs({"window": max(window - 1, 1)})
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
        *((f"too large by {name}", scale * factor) for name, factor in FACTORS.items()),
        *((f"too small by {name}", scale / factor) for name, factor in FACTORS.items()),
    ):
        yield f"the scores are {wording}", trial.with_attrs({"score-scale": taken})


@mistake("score-scale-wrong", lambda layer: "softcap" in layer.attrs)
def _softcap_wrong(trial: Trial) -> Variants:
    cap, scale = trial.layer.attrs["softcap"], trial.layer.attrs["score-scale"]
    yield "softcap is ignored", trial.with_attrs({"softcap": 0})
    yield "the scores are capped before they are scaled", trial.with_attrs({"softcap": cap * scale})
    yield "the tanh is not multiplied by softcap", trial.with_attrs({"softcap": 1.0, "score-scale": scale / cap})


@mistake("scale-shared", lambda layer: any(spec.quant for spec in layer.inputs.values()))
def _cache_scale_wrong(trial: Trial) -> Variants:
    for role, other in ("key", "value"), ("value", "key"):
        if trial.layer.inputs[role].quant:
            yield f"{role}-scale is ignored", trial.with_quant(role, scale=1.0)
            yield (
                f"{role} is read with {other}-scale",
                trial.with_quant(role, scale=trial.layer.inputs[other].scale or 1.0),
            )


@mistake("heads-wrong", lambda layer: layer.inputs["key"].shape[1] > 1)
def _heads_wrong(trial: Trial) -> Variants:
    wording = "the query heads take the key heads by turns, and not as neighbours"
    turns = np.arange(trial.layer.input.shape[1]) % trial.layer.inputs["key"].shape[1]
    yield wording, trial.with_tensors(**{role: trial.tensors[role][:, turns] for role in ("key", "value")})
    first = {role: trial.tensors[role][:, :1] for role in ("key", "value")}
    yield "every head uses the first head's keys and values", trial.with_tensors(**first)


MISTAKES = _mask_wrong, _softcap_wrong, _scale_wrong, _cache_scale_wrong, _heads_wrong
