"""Rotary embedding: each pair of channels is turned by an angle that grows with its token's position."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array
from graph_validate.core.errors import InputError
from graph_validate.core.keys import SIZE, Key, Keys
from graph_validate.core.tensors import TensorSpec, plain_spec
from graph_validate.core.values import SWITCH, TENSOR, choice, real, whole
from graph_validate.formulas.stand_in import StandIn
from graph_validate.formulas.steps import constant
from graph_validate.layers.dice import LONG, SMALL, TINY, Dice
from graph_validate.layers.formulas.built_in import general_passes, reference_of
from graph_validate.layers.operator import Operator
from graph_validate.layers.other import stale_operand
from graph_validate.layers.roles import ULPS, Role, shown, unusual
from graph_validate.layers.shaped import AXIS, axis_of, consistent_shape_changes, shaped, shaped_input
from graph_validate.layers.unary.passes import EVERY_SIZE, all_sizes
from graph_validate.reference.bounds import F32_ULPS
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.mutants import mutants
from graph_validate.verify.passes import Pass
from graph_validate.verify.trial import Trial, Variants, mistake

USUAL_CONTEXT = 4096
USUAL_THETAS = 1e4, 1e5, 5e5, 1e6
PAIRINGS = "halves", "neighbours"
ROTARY_SIZE = Key(
    "rotary-size",
    None,
    SIZE,
    "The first channels of a head, which are turned  [default: all]",
    implied=lambda keys: keys["rotary-size"] == keys["shape"][-1],
)
THETA = Key("theta", USUAL_THETAS[0], real(1, 1e12), "Pair i of n turns by theta^(-i / n) for each position")
CONTEXT = Key(
    "context",
    None,
    whole(2, 2 ** FLOATS["f32"].precision),
    f"Generated positions stay below it  [default: {USUAL_CONTEXT}, or the count of tokens]",
    implied=lambda keys: keys["context"] == _usual_context(keys),
)
CONSECUTIVE = Key("consecutive", False, SWITCH, "Generated positions count up by one from the first")


def _frequencies(pairs: int, theta: float, rank: int) -> StandIn:
    """Return each pair's angle per position, with the error that it may have.

    A kernel may compute each from the one before, as ggml does, and so round twice more for each pair.
    """
    pair = np.arange(pairs).reshape(*[1] * (rank - 1), -1)
    frequencies = theta ** (-pair / pairs)
    slack = (F32_ULPS + 2 * pair - 2 * np.log(frequencies)) * FLOATS["f32"].unit_roundoff * frequencies
    return StandIn(replace(constant(frequencies, "f32"), attrs={"value": frequencies, "slack": slack}))


def rope(x: Any, positions: Any, *, axis: int, pairing: str, rotary_size: int, theta: float) -> Any:
    pairs, head = rotary_size // 2, x[..., :rotary_size]
    angles = positions.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) * _frequencies(pairs, theta, x.ndim)
    cos, sin = np.cos(angles), np.sin(angles)
    a, b = np.split(head, 2, -1) if pairing == "halves" else (head[..., ::2], head[..., 1::2])
    turned = np.stack([a * cos - b * sin, a * sin + b * cos], -2 if pairing == "halves" else -1)
    return np.concatenate([turned.reshape(head.shape), x[..., rotary_size:]], -1)


def _usual_context(keys: Keys) -> int:
    return max(USUAL_CONTEXT, int(keys["shape"][axis_of(keys, keys["axis"])]))


def _derive(keys: Keys, given: Keys) -> Keys:
    return {
        "rotary-size": keys.get("rotary-size", keys["shape"][-1]),
        "context": keys.get("context") or _usual_context(keys),
    }


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape, axis, size = keys["shape"], axis_of(keys, keys["axis"]), keys["rotary-size"]
    if axis == len(shape) - 1:
        raise InputError(f"axis is {keys['axis']}, the channels of a head. It must be that of the tokens, such as -2.")
    if size % 2 or size > shape[-1]:
        raise InputError(f"rotary-size is {size}; it must be even, and at most the head's size, {shape[-1]}.")
    if keys["consecutive"] and keys["context"] < shape[axis]:
        raise InputError(f"{shape[axis]} consecutive positions do not fit a context of {keys['context']}.")
    x, y = (shaped(role, keys, shape) for role in ("input", "output"))
    return {"input": x, "positions": plain_spec((shape[axis],), "int32"), "output": y}


def _positions(draw: Draw) -> Array:
    """Draw positions of all magnitudes alike, since the limits are tight only at small ones.

    Every other run includes an end of the context.
    """
    tokens, consecutive = draw.layer.inputs["positions"].size, draw.layer.attrs["consecutive"]
    context = draw.layer.attrs["context"]
    room, count = (context - (tokens - 1), 1) if consecutive else (context, tokens)
    positions = np.minimum(room ** draw.rng.random(count), room - 1).astype(np.int32)
    if draw.repeat % 2:
        positions[draw.rng.integers(count)] = 0 if draw.repeat % 4 == 3 else room - 1
    return np.asarray(positions + np.arange(tokens) if consecutive else positions, np.int32)


def _every_size(draw: Draw) -> Drawn:
    return draw.layer, {"input": (all_sizes(draw) / 2).astype(draw.layer.input.dtype)}


def _with_positions(chosen: Pass, draw: Draw) -> Drawn:
    layer, tensors = chosen.draw(draw)
    return layer, tensors if draw.given("positions") else {**tensors, "positions": _positions(draw)}


@mistake("pairing-wrong")
def _pairing_wrong(trial: Trial) -> Variants:
    attrs, size = trial.layer.attrs, trial.layer.input.shape[-1]
    other = "neighbours" if attrs["pairing"] == "halves" else "halves"
    yield f"the pairs are {other}, not {attrs['pairing']}", trial.with_attrs({"pairing": other})
    yield "the whole head is turned, whatever rotary-size is", trial.with_attrs({"rotary-size": size // 2 * 2})


@mistake("angle-wrong")
def _angle_wrong(trial: Trial) -> Variants:
    positions, attrs = trial.tensors["positions"], trial.layer.attrs
    for wording, taken in (
        ("the pairs are turned the other way", -positions),
        ("a token's index is taken for its position", np.arange(len(positions))),
        ("the positions are taken to count up from the first", positions[0] + np.arange(len(positions))),
        ("every token has the first position", np.full_like(positions, positions[0])),
        ("each position is one too large", positions + 1),
        ("each position is one too small", positions - 1),
        ("the positions are rounded to f16", positions.clip(None, FLOATS["f16"].max).astype(np.float16)),
        ("the positions are held in 16 bits", positions.astype(np.int16)),
    ):
        yield wording, trial.with_tensors(positions=taken.astype(np.int32))
    for theta in USUAL_THETAS:
        yield f"theta is taken to be {theta:g}", trial.with_attrs({"theta": theta})
    for wording, power in (
        ("divided by the head's size, and not by rotary-size", attrs["rotary-size"] / trial.layer.input.shape[-1]),
        ("half as large", 1 / 2),
        ("twice as large", 2),
    ):
        yield f"the exponent of theta is {wording}", trial.with_attrs({"theta": attrs["theta"] ** power})


def _draw(dice: Dice) -> None:
    dice.pick_type(FLOAT_TYPES)
    axis, tokens = dice.pick("axis", (-2, -2, -3)), dice.among(LONG if dice.stretched else (1, 1, *SMALL))
    shape = [
        dice.among(TINY[: 2 if dice.stretched else 4]) for _ in range(max(dice.among((2, 3, 4, 4)), axis + 2, -axis))
    ]
    shape[axis], shape[-1] = tokens, 2 * (dice.width() + dice.keys.get("rotary-size", 2) // 2 - 1)
    size = dice.pick("shape", (shape,))[-1]
    if dice.chance(0.3):
        dice.pick("rotary-size", range(2, max(size, 2) + 1, 2))
    dice.pick("pairing", PAIRINGS)
    dice.pick("theta", USUAL_THETAS)
    if dice.chance(0.3):
        dice.pick("context", (32_768, 131_072))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Shrink rotary-size with the head."""
    for step in consistent_shape_changes(keys, change):
        size = step.get("shape", keys["shape"])[-1]
        yield {"rotary-size": min(keys["rotary-size"], max(size // 2 * 2, 2)), **step}


_PASSES = *general_passes(rope, "input", "positions"), Pass("extremes", _every_size, FLOAT_TYPES, special=(EVERY_SIZE,))
_REFERENCE = reference_of(rope)
OPERATORS = (
    Operator(
        name="rope",
        summary="Validate a rotary position embedding.",
        definition="The last axis is a head. Its pair (a, b) becomes (a cos - b sin, a sin + b cos). "
        "Pair i of n is the channels i and n + i under `halves`, as in GPT-NeoX, "
        "or 2i and 2i + 1 under `neighbours`, as in GPT-J.",
        roles=(
            shaped_input((2, 3, 7, 38)),
            Role(name="positions", keys=(Key("positions", None, TENSOR, "One int32 for each token"),)),
        ),
        keys=(
            Key("axis", -2, AXIS, "The axis of the tokens"),
            Key("pairing", PAIRINGS[0], choice(*PAIRINGS), "Which two channels are a pair"),
            *(ROTARY_SIZE, THETA, CONTEXT, CONSECUTIVE, ULPS),
        ),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: [
            *shown(keys, "axis", "pairing"),
            *unusual(keys, ROTARY_SIZE, THETA, CONTEXT, CONSECUTIVE, ULPS),
        ],
        corrections=lambda shapes: ({"axis": axis} for axis in range(len(shapes.get("input", ())) - 1)),
        formula=rope,
        expected=_REFERENCE,
        passes=tuple(each._replace(draw=partial(_with_positions, each)) for each in _PASSES),
        mistakes=(
            _pairing_wrong,
            _angle_wrong,
            *mutants(_REFERENCE, "function-wrong"),
            stale_operand,
            reduced_precision,
        ),
        hints=approximate_hints,
        draw=_draw,
        simplest={"shape": 1},
        consistent_changes=_consistent_changes,
    ),
)
