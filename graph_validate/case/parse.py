"""Check the keys that a user gave, each on its own, and choose those of a suite's defaults that apply."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from graph_validate.case.acl_spellings import translate_keys
from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.keys import COMMON_KEYS, OUTPUT_FILES, TARGET_KEYS, Key, Keys
from graph_validate.core.tensors import SET, output_key
from graph_validate.core.values import OFFSETS, PATH, PATHS, SCALES, TENSOR, Listed
from graph_validate.devices.launch import is_shared
from graph_validate.files.locate import absolute_spec
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import all_operators
from graph_validate.targets.paths import located_options, locator
from graph_validate.targets.table import function_name, target_name

MOST_OWNERS_SHOWN = 4
_NAMES_A_FILE = r"(?i)\.(npy|npz|safetensors|pb)(:.+)?$"  # the formats that carry a shape


def unknown_key(name: str, operator: Operator) -> InputError:
    if name.startswith(SET):
        own = [each.removeprefix(SET) for each in operator.all_keys if each.startswith(SET)]
        has = f"It has {', '.join(own)}." if own else "--set is for the sizes and the keywords of a formula."
        return InputError(f"{operator.label} has no size or keyword {excerpt(name.removeprefix(SET))}. {has}")
    if owners := [other.name for other in all_operators() if name in other.all_keys]:
        shown = owners if len(owners) <= MOST_OWNERS_SHOWN else [", ".join(owners[:MOST_OWNERS_SHOWN]), "others"]
        return InputError(f"{name} does not apply to {operator.label}; it is a key of {' and '.join(shown)}.")
    return InputError(f"{excerpt(name)} is not a key.{did_you_mean(name, operator.all_keys)}")


def _listed(key: Key, spec: str) -> Listed:
    """Read scales or offsets from a file: one for each block of a real layer is more than a command line holds."""
    # Imported here so that a run on generated data does not pay for the readers.
    from graph_validate.files.convert import read_values
    from graph_validate.files.formats import open_tensor, reading

    source = open_tensor(spec)
    with reading(source.label):
        values, _ = read_values(source, source.shape or (1,), "f32" if key.kind is SCALES else "int32", key.name)
    listed = Listed(key.kind.parse(values))
    listed.spec = spec
    return listed


def _matching(pattern: str, folder: Path | None) -> list[str]:
    """Return the files that a glob matches, or the file of exactly that name.

    A pattern that matches nothing is returned as it is, for the message on a missing file.
    """
    from glob import glob

    found = [] if os.path.exists(absolute_spec(pattern, folder)) else glob(pattern, root_dir=folder, recursive=True)
    return [absolute_spec(path, folder) for path in sorted(found) or [pattern]]


def parse_value(key: Key, value: object, folder: Path | None = None) -> Any:
    """Parse one key's value. Paths become absolute, from `folder` or else the working directory."""
    try:
        if key.kind in (SCALES, OFFSETS) and isinstance(value, str | Path) and re.search(_NAMES_A_FILE, str(value)):
            return _listed(key, absolute_spec(str(value), folder))
        located = {"target": target_name, "adapter": function_name}.get(key.name)
        parsed = located(value, folder) if located else key.kind.parse(value)
        if key.name == "device" and is_shared(path := parsed.partition("?")[0]):  # a delegate library
            return locator(folder or "")(path) + parsed.removeprefix(path)
        if key.name == "build-options" and folder:
            with suppress(ValueError):  # `resolve` reports it, and knows the working directory's paths
                return located_options(parsed, locator(folder, unless_in=""))
    except ValueError as error:
        raise InputError(f"{key.name.removeprefix(SET)} {error}") from None
    if key.kind is PATHS:
        patterns = parsed if isinstance(parsed, tuple) else [parsed]
        return key.kind.parse([path for pattern in patterns for path in _matching(pattern, folder)])
    return absolute_spec(parsed, folder) if key.kind in (PATH, TENSOR) and isinstance(parsed, str) else parsed


def _by_output(operator: Operator, keys: dict[str, Any]) -> dict[str, Any]:
    """Give each output its own key, where a file with named arrays or a tuple of arrays stands for them all."""
    for subject in OUTPUT_FILES if len(operator.outputs) > 1 else ():
        given, own = keys.get(subject), [output_key(subject, name, operator.outputs) for name in operator.outputs]
        if isinstance(given, tuple | list) and len(given) == len(own):
            keys |= zip(own, given, strict=True)
        elif str(given).lower().endswith((".npz", ".safetensors")) and own[1] not in keys:
            keys |= {key: f"{given}:{name}" for key, name in zip(own, operator.outputs, strict=True)}
    return keys


def parse_keys(operator: Operator, keys: Mapping[str, Any], folder: Path | None = None) -> dict[str, Any]:
    parsed = {}
    for name, value in _by_output(operator, translate_keys(keys, operator)).items():
        if name not in operator.all_keys:
            raise unknown_key(name, operator)
        parsed[name] = parse_value(operator.all_keys[name], value, folder)
    return parsed


def parse_common_keys(keys: Keys) -> dict[str, Any]:
    """Parse the keys of a run and its limits, which mean the same for every layer."""
    return {name: parse_value(COMMON_KEYS[name], value) for name, value in translate_keys(keys).items()}


def options_by_layer(name: str) -> set[str]:
    """Return all options of a choice such as `method`, of which each layer has its own; for other keys, none."""
    choices = {operator.all_keys[name].kind.options for operator in all_operators() if name in operator.all_keys}
    return {option for options in choices for option in options} if len(choices) > 1 else set()


def _is_for_another_layer(operator: Operator, name: str, value: object) -> bool:
    if name not in operator.all_keys:
        return True
    options, word = operator.all_keys[name].kind.options, str(value).lower()
    return bool(options) and word not in options and word in options_by_layer(name)


def fitting_defaults(operator: Operator, defaults: Keys, given: Keys, folder: Path | None) -> dict[str, Any]:
    """Return those of a suite's defaults that apply to a case with the keys `given`."""
    parsed = {
        name: parse_value(operator.all_keys[name], value, folder)
        for name, value in translate_keys(defaults, operator).items()
        if not _is_for_another_layer(operator, name, value)
    }
    if "target" in parsed and given.get("target", parsed["target"]) != parsed["target"]:
        parsed = {name: value for name, value in parsed.items() if name not in TARGET_KEYS}
    merged = {**parsed, **given}
    return {name: value for name, value in parsed.items() if operator.all_keys[name].fits(value, given, merged)}


def refuse_run_keys(keys: Keys, what_is_judged: str) -> None:
    """Refuse a target's keys in a case that runs no target. `target` may stay, to pick the table of `tolerance acl`."""
    picks_table = str(keys.get("tolerance")).lower() == "acl"
    refused = TARGET_KEYS if picks_table else ("target", *TARGET_KEYS)
    if unused := [name for name in refused if name in keys]:
        raise InputError(
            f"{what_is_judged} in place of a target, so {' and '.join(unused)} would be ignored. "
            "Drop that, or to check both a target and a file, give the file as the reference."
        )
