"""Parsers for the values of keys. Each takes a flag's text or a TOML or Python value, and raises ValueError."""

import numbers
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.errors import did_you_mean, excerpt
from graph_validate.core.limits import MAX_STEP
from graph_validate.core.tensors import Table


class Kind(NamedTuple):
    metavar: str
    parse: Callable[[Any], Any]
    options: tuple[str, ...] = ()  # the values of a choice


def _refuse(wanted: str, value: object, advice: str = "") -> ValueError:
    return ValueError(f"must be {wanted}, not {excerpt(value)}.{advice}")


def _as_number(value: object, wanted: str) -> int | float:
    if isinstance(value, str):
        for convert in (int, float):
            try:
                return convert(value)
            except ValueError:
                continue
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise _refuse(wanted, value)


def whole(low: int, high: int) -> Kind:
    wanted = f"a whole number from {low} to {high}"

    def parse(value: object) -> int:
        number = _as_number(value, wanted)
        if not low <= number <= high or number != int(number):
            raise _refuse(wanted, value)
        return int(number)

    return Kind("N", parse)


def real(low: float, high: float) -> Kind:
    wanted = f"a number from {low:g} to {high:g}"

    def parse(value: object) -> float:
        number = _as_number(value, wanted)
        if not low <= number <= high:
            raise _refuse(wanted, value)
        return float(number)

    return Kind("X", parse)


def choice(*options: str) -> Kind:
    def parse(value: object) -> str:
        word = value.lower() if isinstance(value, str) else ""
        if word not in options:
            raise _refuse(f"one of {', '.join(options)}", value, did_you_mean(word, options))
        return word

    return Kind("|".join(options), parse, options)


def _switch(value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise _refuse("true or false", value)


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str):
        raise _refuse("text", value)
    return value


def _argument(value: object) -> str:
    """Parse text that ends up in a path or on a command line."""
    text = _text(value)
    if not text or "\0" in text:
        raise _refuse("text that is not empty and holds no NUL", value)
    return text


def _tensor(value: object) -> object:
    return value if isinstance(value, np.ndarray) else _argument(value)


class Listed(tuple[Any, ...]):
    """Values that were read from a file. A command names the file, `spec`, in their place."""

    spec: str


def _one_or_many(item: Kind, noun: str, value: object) -> Any:
    """Parse one value or a list. Nested lists are flattened row by row."""
    if isinstance(value, Listed):
        return value
    if isinstance(value, Table):
        if value.array.dtype.kind == "i" or item is SCALE:  # then all are good if the extremes are
            for extreme in (value.array.min(), value.array.max()):
                item.parse(extreme.item())
            return value
    elif isinstance(value, np.ndarray):
        value = value.reshape(-1).tolist() if value.ndim else value.item()
    if isinstance(value, str) and "," in value:
        value = value.strip("[] ").split(",")
    if not isinstance(value, list | tuple):
        return item.parse(value)
    values = [each for row in value for each in (row if isinstance(row, list | tuple) else [row])]
    if not values:
        raise _refuse(f"one {noun}, or one per output channel", value)
    return tuple(map(item.parse, values))


def whole_list(item: Kind, most: int) -> Kind:
    """Return the kind for a list of whole numbers, which has commas as a flag and is an array in a suite."""

    def parse(value: object) -> tuple[int, ...]:
        items: Any = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(items, str):
            items = items.strip("[]() ").removesuffix(",").split(",")
        items = items if isinstance(items, list | tuple) else [items]
        if not 1 <= len(items) <= most:
            raise _refuse(f"1 to {most} numbers", value)
        try:
            return tuple(map(item.parse, items))
        except ValueError as error:
            raise ValueError(f"must be a list such as 2,7,33, in which each {error}") from None

    return Kind("N[,N...]", parse)


def _with_commas(value: object) -> str:
    return _argument(",".join(map(str, value)) if isinstance(value, list | tuple) else value)


def _paths(value: object) -> str | tuple[str, ...]:
    """Parse one path or several. A single path stays text, since the reports' format has it so."""
    paths = tuple(dict.fromkeys(map(_argument, value if isinstance(value, list | tuple) else [value])))
    if not paths:
        raise _refuse("one file or more", value)
    return paths if len(paths) > 1 else paths[0]


SWITCH = Kind("", _switch)
TEXT = Kind("TEXT", _text)
ARGUMENT = Kind("TEXT", _argument)
PATH = Kind("PATH", _argument)
TENSOR = Kind("FILE[:NAME]", _tensor)
SCALE_RANGE = 1.2e-38, 3.4e38  # the normal float32 numbers
SCALE = real(*SCALE_RANGE)
SCALES = Kind("X[,X...]", partial(_one_or_many, SCALE, "scale"))
OFFSET = whole(-MAX_STEP, MAX_STEP)
OFFSETS = Kind("N[,N...]", partial(_one_or_many, OFFSET, "offset"))
SIZES = Kind("X[,Y[,Z]]", _with_commas)
ITEMS = Kind("ITEM,...", _with_commas)
PATHS = Kind("PATH", _paths)
