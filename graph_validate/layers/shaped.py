"""The roles of the layers whose tensors are no images, but have any shape."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import LAYOUTS, SIZE, Key, Keys
from graph_validate.core.limits import MAX_DEPTH
from graph_validate.core.tensors import MAX_RANK, PLAIN_AXES, TensorSpec, role_key
from graph_validate.core.values import OFFSET, SCALE, TENSOR, whole, whole_list
from graph_validate.layers.dice import DEEP, LONG, TINY, Dice
from graph_validate.layers.roles import INPUT_DATA_KEYS, Role, range_keys, tensor

SHAPE = whole_list(SIZE, MAX_RANK)
AXIS = whole(-MAX_RANK, MAX_RANK - 1)
AXES = whole_list(AXIS, MAX_RANK)


def _readings(key: str, shape: Shape, keys: Keys) -> Iterator[Keys]:
    """Read a file's shape as the key. If the user gave the key, it decides where the axes of length 1 are."""
    if key in keys and [size for size in keys[key] if size != 1] == [size for size in shape if size != 1]:
        yield {key: keys[key]}
    elif len(shape) <= MAX_RANK:
        yield {key: shape or (1,)}


def shaped_role(name: str, keys: tuple[Key, ...], **more: Any) -> Role:
    key = role_key(name, "shape")
    role = Role(
        name=name,
        keys=keys,
        readings=partial(_readings, key),
        needs=lambda known: f"rank 1 to {MAX_RANK}",
        size_keys=(key,),
        outline=lambda known: [f"{name} {'x'.join(map(str, known[key]))}"] if key in known else [],
    )
    return replace(role, **more)


def shaped_input(usual: Shape) -> Role:
    keys = (
        Key("shape", usual, SHAPE, "Sizes of the input"),
        Key("layout", None, LAYOUTS, "Makes no difference here, since no axis has a meaning"),
        *INPUT_DATA_KEYS,
    )
    return shaped_role("input", keys, derive=lambda known, given: {"layout": None})


def shaped(role: str, keys: Keys, shape: Shape, **more: Any) -> TensorSpec:
    """Return a spec of this shape. A scalar gets one axis of length 1."""
    return tensor(role, keys, shape or (1,), PLAIN_AXES[: len(shape) or 1], **more)


def draw_shape(dice: Dice, rank: int, long_axis: int = -1) -> list[int]:
    """Draw a shape in which one axis has a length around a vector's width or a tile's, and the others are short."""
    if dice.stretched:
        shape = [dice.among((1, 1, 2, 3)) for _ in range(rank)]
        shape[long_axis if dice.chance(0.5) else dice.among(range(rank))] = dice.among(LONG)
        return shape
    shape = [dice.among(TINY[:3] if rank > 4 else TINY) for _ in range(rank)]
    shape[long_axis] = dice.among(DEEP) if dice.chance(0.15) else dice.width()
    return shape


def draw_shape_and_axis(dice: Dice, last_share: float) -> None:
    least_rank = max(axis + 1, -axis) if (axis := dice.keys.get("axis")) is not None else 1
    rank = len(dice.keys.get("shape", ())) or max(draw_rank(dice), least_rank)
    axis = dice.pick("axis", (-1,) if dice.chance(last_share) else range(-rank, rank))
    dice.pick("shape", (draw_shape(dice, rank, long_axis=axis % rank),))


def consistent_shape_changes(keys: Keys, change: Keys, per_axis: tuple[str, ...] = ()) -> Iterator[Keys]:
    """Yield the shrinker's changes for a new shape.

    A dropped axis loses its entry in the `per_axis` keys, and the later axes are renumbered.
    """
    old, new = keys["shape"], change.get("shape", keys["shape"])
    for gone in range(len(old)) if len(new) < len(old) else ():
        if [*old[:gone], *old[gone + 1 :]] == list(new):
            step = {name: [*keys[name][:gone], *keys[name][gone + 1 :]] for name in per_axis if name in keys}
            for name in keys.keys() & {"axis", "axes", "perm"}:
                axes = [axis % len(old) for axis in (keys[name] if name != "axis" else [keys[name]])]
                if left := [axis - 1 if axis > gone else axis for axis in axes if axis != gone]:
                    step[name] = left[0] if name == "axis" else left
            yield {**change, **step}
    yield change


def axis_of(keys: Keys, axis: int, name: str = "axis") -> int:
    """Check the axis, and return it counted from the front."""
    rank = len(keys["shape"])
    if not -rank <= axis < rank:
        verb = "is" if name == "axis" else "has"
        raise InputError(f"{name} {verb} {axis}, but shape {keys['shape']} has only the axes {-rank} to {rank - 1}.")
    return axis % rank


def check_depth(terms: int) -> None:
    """Refuse a sum of too many terms, in a layer that computes one sum for many outputs."""
    if terms > MAX_DEPTH:
        raise InputError(f"Each output would sum {terms:,} terms; the limit is {MAX_DEPTH:,}.")


def axes_of(keys: Keys, name: str) -> list[int]:
    axes = [axis_of(keys, axis, name) for axis in keys[name]]
    if len(set(axes)) < len(axes):
        raise InputError(f"{name} {keys[name]} names an axis twice.")
    return axes


def broadcast(one: Shape, other: Shape, what: str) -> Shape:
    pairs = list(zip_longest(reversed(one), reversed(other), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise InputError(
            f"{what} do not broadcast. Counted from the last axis, two sizes must be equal, or one of them must be 1."
        )
    return tuple(map(max, reversed(pairs)))


def operand_role(name: str, meaning: str, usual_shape: str, coded: bool = True, **more: Any) -> Role:
    """Return the role of a further operand with its own shape. `usual_shape` is the default shape, in words."""
    codes = (
        Key(f"{name}-scale", None, SCALE, f"Scale of {name}, for a quantised type", only_quantised=f"{name}-type"),
        Key(f"{name}-offset", None, OFFSET, f"Code of real zero in {name}", only_quantised=f"{name}-type"),
    )
    implied = more.pop("implied", lambda keys: False)
    keys = (
        Key(name, None, TENSOR, meaning),
        Key(f"{name}-shape", None, SHAPE, f"Sizes of {name}  [default: {usual_shape}]", implied=implied),
        *range_keys(name, f"value of {name}"),
        *more.pop("keys", ()),
        *(codes if coded else ()),
    )
    return shaped_role(name, keys, **more)


def draw_rank(dice: Dice) -> int:
    return dice.among((1, 2, 2, 3, 3, 4, 4, 4, 5, 6))
