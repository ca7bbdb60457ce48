"""Translate the flags of Arm Compute Library's validate programs into our keys. docs/acl.md is the user's view."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.keys import OUTPUT_FILES
from graph_validate.core.tensors import SET, dashed
from graph_validate.layers.operator import Operator

_RENAMED = {
    "convolution-method": "method",
    "input-scale": "scale",
    "input-offset": "offset",
    "input-image": "input",
    "weights-npy": "weights",
    "bias-image": "bias",
    "reference-image": "reference",
    "json-file": "json",
}
_TOLERANCES = ("rel-tolerance", "abs-tolerance", "tolerance-num")
# ACL reads these files in one order, whatever the layout: the key, and that order as each layer may spell it.
_FILE_ORDERS = {"input-image": ("input-layout", ("nchw",)), "weights-npy": ("weights-layout", ("oihw", "o1hw"))}


def _implied(name: str, operator: Operator | None) -> dict[str, str]:
    key, orders = _FILE_ORDERS.get(name, ("", ()))
    options = operator.all_keys[key].kind.options if operator and key in operator.all_keys else ()
    return next(({key: order} for order in orders if order in options), {})


def _means_unset(name: str, value: object) -> bool:
    if name not in _TOLERANCES:
        return False
    return (
        bool(re.fullmatch(r"-1(\.0*)?", value))
        if isinstance(value, str)
        else isinstance(value, int | float) and value == -1
    )


def our_name(name: str, operator: Operator | None = None) -> str:
    """Return our spelling of a key. The file of a formula's first output has the plain key, such as `actual`."""
    if name.startswith(SET):
        return name
    subject, _, output = dashed(name).partition("-")
    if operator and operator.title and subject in OUTPUT_FILES and output == dashed(operator.outputs[0]):
        return subject
    return _RENAMED.get(dashed(name), dashed(name))


def flatten_set(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Replace `set`, which is a table or NAME=VALUE pairs, by one key for each name in it."""
    given = keys.get("set") or {}
    own: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {}
    for text in () if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]:
        for pair in re.split(r",(?=\s*\w+=)", str(text)):
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not equals or own.setdefault(name, value) != value:
                raise InputError(f"set takes NAME=VALUE, once for each name, not {excerpt(pair)}.")
    return {name: value for name, value in keys.items() if name != "set"} | {f"{SET}{name}": own[name] for name in own}


def not_overridden(defaults: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that `keys` do not override.

    Call this before translation, so that an overridden default takes the keys that it implies with it, and -1 unsets a
    default.
    """
    given = set(map(our_name, keys))
    return {spelling: value for spelling, value in defaults.items() if our_name(spelling) not in given}


def translate_keys(keys: Mapping[str, Any], operator: Operator | None = None) -> dict[str, Any]:
    """Return the keys in our spelling. Python's keyword arguments come through here too."""
    ours: dict[str, Any] = {}
    implied: dict[str, str] = {}
    for spelling, value in flatten_set(keys).items():
        name = our_name(spelling, operator).rstrip("-")
        if name in ours:
            raise InputError(f"{name} is given twice, once as {spelling}.")
        if value is not None and not _means_unset(name, value):
            ours[name] = value
            implied |= _implied(dashed(spelling), operator)
    return implied | ours


def translate_flags(arguments: Sequence[str], operator: Operator, switches: frozenset[str]) -> list[str]:
    """Return a layer command's arguments in our spelling. `switches` are the flags that take no value."""
    ours: list[str] = []
    implied: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        if not word.startswith("--") or word == "--":
            ours.append(word)
            continue
        spelling, equals, value = word[2:].partition("=")
        name = our_name(spelling, operator)
        if not equals:
            following = None if name in switches else next(words, None)
            if following is None:
                ours.append(f"--{name}")
                continue
            value = following
        if name == "example-args":
            # A comma starts a new flag only before "--", since a list of scales holds commas too.
            ours += translate_flags([flag for flag in re.split(r",(?=--|$)", value) if flag], operator, switches)
        else:
            implied |= _implied(dashed(spelling), operator)
            ours.append(f"--{name}={value}")
    given = {word.partition("=")[0] for word in ours}
    return [*(f"--{key}={order}" for key, order in implied.items() if f"--{key}" not in given), *ours]
