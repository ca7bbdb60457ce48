"""softmax(queries x keys x scale + mask) x values, for each head."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import SIZE, Key, Keys
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.core.values import SCALE, SWITCH, choice, real
from graph_validate.layers.attention.mistakes import MISTAKES
from graph_validate.layers.attention.passes import CACHED, PASSES
from graph_validate.layers.dice import DEEP, LONG, SMALL, Dice
from graph_validate.layers.formulas.built_in import reference_of
from graph_validate.layers.mixed import ANY_FLOAT, draw_mixed_types, is_narrower
from graph_validate.layers.operator import Operator
from graph_validate.layers.other import stale_operand
from graph_validate.layers.roles import ULPS, Role, unusual
from graph_validate.layers.shaped import check_depth, operand_role, shaped, shaped_input
from graph_validate.layers.softmax.formulas import ULPS_SHARE, softmax
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.mistakes import first_part_reused, reduced_precision
from graph_validate.verify.mutants import SOFTMAX_CODES, mutants

AXES = "[batch, heads, length, size]"
USUAL_SHAPE, USUAL_KEY_SHAPE = (1, 4, 7, 19), (1, 2, 37, 19)
CAUSAL = Key("causal", False, SWITCH, "A query sees no key past its own. The last query sees all")
SCORE_SCALE = Key(
    "score-scale",
    None,
    real(1e-4, 1e4),
    "Multiplies the scores  [default: 1 / sqrt(size)]",
    implied=lambda keys: keys["score-scale"] == keys["shape"][-1] ** -0.5,
)
WINDOW = Key("window", None, SIZE, "A query sees only keys that are fewer than so many places from its own")
SOFTCAP = Key("softcap", None, real(1e-2, 1e6), "The scaled scores become softcap * tanh(score / softcap)")
DYNAMIC = Key(
    "dynamic",
    None,
    SWITCH,
    "The kernel may work in the narrower float type of its keys or values",
    fits=lambda value, own, merged: any(is_narrower(merged.get(f"{role}-type"), merged) for role in CACHED),
)


def attention(
    q: Any, k: Any, v: Any, mask: Any, *, causal: bool, score_scale: float, window: int = 0, softcap: float = 0
) -> Any:
    (*_, heads, queries, _), length = q.shape, k.shape[2]
    k, v = (each[:, np.arange(heads) * each.shape[1] // heads] for each in (k, v))
    scores = q @ k.mT * score_scale
    if softcap:  # in 16 bits, the absolute error of tanh would be a gross one once it is multiplied
        scores = (np.tanh(scores.astype(np.float32) / softcap) * softcap).astype(q.dtype)
    if mask is not None:
        scores = scores + mask
    own, places = np.arange(length - queries, length)[:, None], np.arange(length)
    if causal or window:
        is_seen = (places < own + (1 if causal else window)) & (places > own - (window or length))
        scores = np.where(is_seen, scores, -np.inf)
    return softmax(scores) @ v


def _usual_key_shape(keys: Keys) -> Shape:
    """Return the default key shape. Queries of a shape that the user chose get keys of the same shape."""
    return USUAL_KEY_SHAPE if tuple(keys["shape"]) == USUAL_SHAPE else tuple(keys["shape"])


def _derive(keys: Keys, given: Keys) -> Keys:
    shape, value = keys["shape"], keys.get("value-shape")
    key = keys.get("key-shape") or ((*value[:-1], shape[-1]) if value else _usual_key_shape(keys))
    derived = {"key-shape": key, "value-shape": value or key, "score-scale": keys.get("score-scale", shape[-1] ** -0.5)}
    if keys.get("dynamic") and not DYNAMIC.fits(True, given, keys):
        raise InputError("dynamic needs a key-type or a value-type of f16 or bf16 that has fewer bits than type.")
    derived |= {f"{role}-type": None for role in CACHED if keys.get(f"{role}-type") == keys["type"]}
    if "mask-shape" not in keys and any(name.split("-")[0] == "mask" for name in keys):
        return derived | {"mask-shape": (*shape[-2:-1], *key[-2:-1])}
    return derived


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shapes = {"input": keys["shape"], "key": keys["key-shape"], "value": keys["value-shape"]}
    listing = "shape {}, key-shape {} and value-shape {}".format(*shapes.values())
    if any(len(shape) != 4 for shape in shapes.values()):
        raise InputError(f"{listing} must each be {AXES}.")
    (batch, heads, queries, size), (key_batch, key_heads, length, key_size), value = shapes.values()
    if (batch, size) != (key_batch, key_size) or value[:3] != shapes["key"][:3]:
        rule = "the keys share batch and size with the queries, and all but size with the values"
        raise InputError(f"{listing} do not fit. Of {AXES}, {rule}.")
    if heads % key_heads:
        raise InputError(f"There are {key_heads} key heads, which do not divide the {heads} query heads.")
    if keys["causal"] and queries > length:
        raise InputError(
            f"With causal, the last query sees all {length} keys, so the first of {queries} would see none."
        )
    if keys.get("window") and queries > length:
        raise InputError(f"A window lies around each query's own key, but {queries} queries have only {length} keys.")
    check_depth(length)
    if mask := keys.get("mask-shape"):
        scores = batch, heads, queries, length
        if len(mask) > 4 or any(a not in (1, b) for a, b in zip(mask[::-1], scores[::-1], strict=False)):
            raise InputError(f"mask-shape {mask} does not broadcast to the scores, {scores}.")
        shapes["mask"] = mask
    shapes["output"] = batch, heads, queries, value[3]
    return {role: shaped(role, keys, shape) for role, shape in shapes.items()}


def _terms(layer: Layer) -> int:
    """Return the multiply-adds of both products, for each output."""
    (*_, length, size), value_size = layer.inputs["key"].shape, layer.output.shape[3]
    return length * (size + value_size) // value_size


def _draw(dice: Dice) -> None:
    dice.pick_type(FLOAT_TYPES)
    key_heads, size = dice.among((1, 1, 2, 3)), dice.width()
    lengths = [dice.among(SMALL), dice.among(DEEP[:4]) if dice.chance(0.1) else dice.width()]
    if dice.stretched:
        key_heads, lengths = 1, [dice.among((1, 2, 3)), dice.among(LONG)][:: 1 if dice.chance(0.7) else -1]
    known = dice.keys.get("key-shape") or (dice.among((1, 1, 2)), key_heads, lengths[1], size)
    shape = dice.pick("shape", ([known[0], known[1 % len(known)] * dice.among((1, 1, 2, 3)), lengths[0], known[-1]],))
    shared = [count for count in (1, 2, 3, *shape[1:2]) if shape[1 % len(shape)] % count == 0]
    key = dice.pick("key-shape", ([shape[0], dice.among(shared), lengths[1], shape[-1]],))
    if dice.chance(0.2):
        dice.pick("value-shape", ([*key[:3], dice.width()],))
    if dice.chance(0.5):
        dice.pick("causal", (True,))
    if dice.chance(0.2):
        dice.pick("score-scale", (1, 0.3, 0.0625))
    if dice.chance(0.3):
        whole = [*(1 if dice.chance(0.4) else size for size in shape[:3]), *key[2:3]]
        dice.pick("mask-shape", (whole[dice.among((0, 0, 2)) :],))
    draw_mixed_types(dice, *(f"{role}-type" for role in CACHED))
    for name, values in ("window", (*SMALL, 64, 65)), ("softcap", (30, 50)):
        if dice.own_kernels and dice.chance(0.2):  # a user's kernel would ignore a key that it does not know
            dice.pick(name, values)


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Shrink the tensors together, along the axes that they share."""
    new = {**keys, **change}
    if "value-shape" in change or "mask-shape" in change or len(new["shape"]) != 4 or len(new["key-shape"]) != 4:
        yield change
        return
    batch, heads, queries, size = new["shape"]
    key = [batch, min(heads, new["key-shape"][1]), new["key-shape"][2], size]
    step = {"key-shape": key, "value-shape": [*key[:3], min(keys["value-shape"][3], size)]}
    if mask := keys.get("mask-shape"):
        step["mask-shape"] = list(map(min, mask, [batch, heads, queries, key[2]][-len(mask) :]))
    yield {**change, **step}


_REFERENCE = reference_of(attention, ULPS_SHARE)
_MUTANTS = mutants(_REFERENCE, *SOFTMAX_CODES)


def _cache_role(role: str, meaning: str, usual_shape: str, implied: Callable[[Keys], bool]) -> Role:
    own = (
        Key(f"{role}-type", None, choice(*ANY_FLOAT), f"Element type of {meaning.lower()}  [default: as type]"),
        Key(f"{role}-scale", None, SCALE, f"Scale of {meaning.lower()}, for fp8", only_quantised=f"{role}-type"),
    )
    return operand_role(
        role,
        meaning,
        usual_shape,
        coded=False,
        keys=own,
        implied=implied,
        outline=lambda keys: [f"{role} {'x'.join(map(str, keys[f'{role}-shape']))}", *unusual(keys, own[0])],
    )


OPERATORS = (
    Operator(
        name="attention",
        summary="Validate scaled dot-product attention.",
        definition=f"The input holds the queries. It, the keys and the values are each {AXES}. Neighbouring query "
        "heads share a key head. There is a mask only if you give one of its keys; it is added to the scaled scores, "
        "after any softcap. The last query's own key is the last one.",
        roles=(
            shaped_input(USUAL_SHAPE),
            _cache_role(
                "key",
                "The keys",
                "as a shape that you give",
                lambda keys: tuple(keys["key-shape"]) == _usual_key_shape(keys),
            ),
            _cache_role("value", "The values", "as key-shape", lambda keys: keys["value-shape"] == keys["key-shape"]),
            operand_role("mask", "Is added to the scores", "no mask", coded=False),
        ),
        keys=(CAUSAL, WINDOW, SCORE_SCALE, SOFTCAP, DYNAMIC, ULPS),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: unusual(keys, CAUSAL, WINDOW, SCORE_SCALE, SOFTCAP, DYNAMIC, ULPS),
        multiplies=True,
        formula=attention,
        expected=_REFERENCE,
        passes=PASSES,
        terms=_terms,
        mistakes=(*MISTAKES, *_MUTANTS, first_part_reused, stale_operand, reduced_precision),
        hints=approximate_hints,
        draw=_draw,
        is_trivial=lambda layer: layer.inputs["key"].shape[2] == 1,
        simplest={"causal": False, "shape": 1, "key-shape": 1, "value-shape": 1, "mask-shape": 1},
        consistent_changes=_consistent_changes,
    ),
)
