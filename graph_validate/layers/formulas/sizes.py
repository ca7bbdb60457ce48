"""A formula's sizes and keywords as keys: their defaults, their draws, and what files say of them."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.limits import MAX_ELEMENTS
from graph_validate.core.tensors import SET, settings_in
from graph_validate.core.values import SWITCH, TEXT, Kind, real, whole
from graph_validate.formulas.declaration import Formula, names_in, number
from graph_validate.layers.dice import DEEP, LONG, SMALL, TINY, Dice

# Default sizes. None is a multiple of a vector's width, so tails are tested; all differ, so axes cannot be confused.
LAST_AXES, OTHER_AXES = (37, 19, 43, 23, 29, 41, 47, 53), (7, 5, 3, 11, 13, 2, 17)
SHAPE = "shape."  # the prefix of the key that holds a role's file shape until the sizes are worked out


def _number_like(default: Any, value: object) -> Any:
    parsed = real(-math.inf, math.inf).parse(value)
    return int(parsed) if isinstance(default, int) and parsed.is_integer() else parsed


def _on_last_axes(formula: Formula) -> set[str]:
    """Return the sizes on the operands' last axes. Vectors do not count: their axis is often another's rows."""
    shapes = [each.shape.split() for each in formula.operands.values()]
    widest = [shape for shape in shapes if len(shape) > 1] or shapes
    return {name for shape in widest if shape for name in names_in(shape[-1])}


def setting_keys(formula: Formula) -> Iterator[Key]:
    last, last_sizes, other_sizes = _on_last_axes(formula), cycle(LAST_AXES), cycle(OTHER_AXES)
    for name in formula.sizes:
        default = formula.keywords.get(name) or next(last_sizes if name in last else other_sizes)
        yield Key(SET + name, default, whole(0, MAX_ELEMENTS), "A size")
    for name, default in formula.keywords.items():
        if name not in formula.sizes:
            numeric = Kind("X", lambda value, default=default: _number_like(default, value))  # type: ignore[misc]
            kind = SWITCH if isinstance(default, bool) else TEXT if isinstance(default, str) else numeric
            yield Key(SET + name, default, kind, "A keyword")


def draw_sizes(formula: Formula, dice: Dice) -> None:
    last, free = _on_last_axes(formula), [name for name in formula.sizes if not formula.keywords.get(name)]
    if dice.stretched and free:
        dice.pick(SET + dice.among(free), LONG)
    for name in free:
        wide = dice.among(DEEP) if dice.chance(0.1) and not dice.stretched else dice.width()
        dice.pick(SET + name, (wide,) if name in last else TINY[:3] if dice.stretched or len(free) > 4 else SMALL)


def _solution(text: str, name: str, size: int, known: Mapping[str, Any]) -> int:
    """Return the least `name` for which `text` is at least `size`. A file that does not fit is refused later."""
    least = 0 if "+" in text else 1
    return bisect_left(range(MAX_ELEMENTS), size, least, key=lambda value: number(text, {**known, name: value}))


def sizes_of_files(formula: Formula, keys: Keys, given: Keys) -> Keys:
    """Derive the sizes that the user did not set from the files, each from an axis with no other unknown size."""
    known = settings_in(keys)
    axes = [
        pair
        for role, operand in formula.operands.items()
        for pair in zip(operand.shape.split(), keys.get(SHAPE + role, ()), strict=False)
    ]
    unknown = {name for text, _ in axes for name in names_in(text) if SET + name not in given}
    while unknown:
        text, size = min(
            axes, key=lambda axis: (len(unknown.intersection(names_in(axis[0]))) or math.inf, len(axis[0]))
        )
        name, *others = sorted(unknown.intersection(names_in(text)))
        if others and not (usual := [each for each in (name, *others) if formula.keywords.get(each)]):
            raise InputError(f"The files give {text} = {size}, but not {name} alone. Give it with --set {name}=N.")
        if others:
            unknown.remove(usual[0])
            continue
        known[name] = _solution(text, name, size, known)
        unknown.remove(name)
    return {SET + name: value for name, value in known.items()}
