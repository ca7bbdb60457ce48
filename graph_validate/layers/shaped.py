"""The roles of the layers whose tensors are no images, but have any shape."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from graph_validate.core.dtypes import Shape
from graph_validate.core.keys import LAYOUTS, SIZE, Key, Keys
from graph_validate.core.tensors import MAX_RANK, PLAIN_AXES, TensorSpec, role_key
from graph_validate.core.values import whole_list
from graph_validate.layers.dice import DEEP, TINY, Dice
from graph_validate.layers.roles import INPUT_DATA_KEYS, Role, tensor

SHAPE = whole_list(SIZE, MAX_RANK)


def _readings(key: str, shape: Shape, keys: Keys) -> Iterator[Keys]:
    """A shape that was given decides where the axes of length 1 are."""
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
        outline=lambda known: [f"{name} {'x'.join(map(str, known[key]))}"],
    )
    return replace(role, **more)


def shaped_input(usual: Shape) -> Role:
    keys = (
        Key("shape", usual, SHAPE, "Sizes of the input"),
        Key("layout", None, LAYOUTS, "Makes no difference here, since no axis has a meaning"),
        *INPUT_DATA_KEYS,
    )
    return shaped_role("input", keys, derive=lambda known, given: {"layout": None})


def shaped(role: str, keys: Keys, shape: Shape, along: int | None = None) -> TensorSpec:
    return tensor(role, keys, shape, PLAIN_AXES[: len(shape)], along=along)


def draw_shape(dice: Dice, rank: int, long_axis: int = -1) -> list[int]:
    """One axis has a length around a vector's width or a tile's, and the others are short."""
    shape = [dice.among(TINY[:3] if rank > 4 else TINY) for _ in range(rank)]
    shape[long_axis] = dice.among(DEEP) if dice.chance(0.15) else dice.width()
    return shape


def draw_rank(dice: Dice) -> int:
    return dice.among((1, 2, 2, 3, 3, 4, 4, 4, 5, 6))
