"""Read suite files: [defaults], [[case]] and [case.matrix]."""

import math
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from graph_validate.case.acl_spellings import flatten_set, not_overridden, our_name
from graph_validate.case.describe import shell_command
from graph_validate.case.parse import options_by_layer
from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.keys import TARGET_KEYS
from graph_validate.core.limits import MAX_CASES, MAX_SUITE_BYTES
from graph_validate.core.tensors import SET
from graph_validate.files.encoding import open_text
from graph_validate.files.formats import read_head, reading
from graph_validate.layers.table import BUILT_IN_SUITES, all_key_names, find_operator, names_a_formula
from graph_validate.suite.entry import Entry
from graph_validate.suite.exported import with_awaited_outputs, with_implied_backers

FORMAT = 1


def built_in_path(name: str) -> Path | None:
    """Return the path of the built-in suite of this name, or None if the user has a file of that name."""
    known = {path.stem: path for path in BUILT_IN_SUITES.glob("*.toml")}
    if os.path.isfile(name):
        return None
    if name.lower() not in known and not os.path.exists(name):
        raise InputError(f"{name} does not exist. The built-in suites are {', '.join(sorted(known))}.")
    return known.get(name.lower())


def _too_many(path: Path, count: int) -> InputError:
    return InputError(f"{path} brings the run to {count:,} cases; the limit is {MAX_CASES:,}. Split it up.")


def _document(path: Path) -> dict[str, Any]:
    read_head(str(path))  # it refuses a folder, a pipe or an empty file
    with reading(str(path)):
        if (size := path.stat().st_size) > MAX_SUITE_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit for a suite is {MAX_SUITE_BYTES:,}. Split it up.")
        try:
            with open_text(str(path), "strict") as file:
                text = file.read()
            if (count := len(re.findall(r"(?m)^[ \t]*\[\[ *case *\]\]", text))) > MAX_CASES:
                raise _too_many(path, count)
            return tomllib.loads(text)
        except InputError:
            raise
        except UnicodeError:
            raise InputError(f"{path} is not UTF-8 text. Save the suite as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            advice = " Put a Windows path in 'single quotes'." if "\\" in str(error) or "hex" in str(error) else ""
            raise InputError(f"{path} is not valid TOML: {error}.{advice}") from None


def _sections(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    document = _document(path)
    for name in document.keys() - {"case", "defaults", "format"}:
        advice = did_you_mean(name.lower(), ("case", "defaults")) or " A key goes into [defaults] or a [[case]]."
        raise InputError(f"{path} has {excerpt(name)} at the top level.{advice}")
    if document.get("format", FORMAT) != FORMAT:
        raise InputError(f"{path} has format {excerpt(document['format'])}; this version reads format {FORMAT}.")
    defaults, cases = document.get("defaults", {}), document.get("case")
    if not isinstance(defaults, dict):
        raise InputError(f"{path}: defaults must be one table, written [defaults].")
    if not cases or not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise InputError(f"{path} holds no cases. Start each with [[case]], in double brackets.")
    for name, value in defaults.items():
        _check_default(path, our_name(name), value)
    return _own_keys_in_lower_case(defaults), list(map(_own_keys_in_lower_case, cases))


def _own_keys_in_lower_case(table: dict[str, Any]) -> dict[str, Any]:
    for name in [name for name in table if name != name.lower() in ("name", "layer", "matrix", "target", "pass")]:
        table.setdefault(name.lower(), table.pop(name))
    return flatten_set(table)


def _check_default(path: Path, name: str, value: object) -> None:
    """Refuse a default that fits no layer at all. One that fits only some skips the other cases."""
    known = {*all_key_names(), "set"} - {"name"}
    if name != "layer" and name not in known:
        raise InputError(f"{path}: [defaults] cannot hold {excerpt(name)}.{did_you_mean(name, known)}")
    if (options := options_by_layer(name)) and str(value).lower() not in options:
        advice = did_you_mean(str(value), options)
        raise InputError(f"{path}: [defaults]: no layer has {name} {excerpt(value)}.{advice}")


def _matrix(path: Path, label: str, table: Mapping[str, Any]) -> dict[str, list[Any]]:
    matrix = table.get("matrix", {})
    if not isinstance(matrix, dict):
        raise InputError(f"{path}: case {label!r}: matrix must be a table of lists, written [case.matrix].")
    own = {our_name(name) for name in table}
    matrix = flatten_set(matrix) if isinstance(matrix.get("set"), dict) else matrix
    for name, values in matrix.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{path}: case {label!r}: matrix key {name} must be a list with at least one value.")
        if our_name(name) in own | {"name"}:
            raise InputError(f"{path}: case {label!r}: {name} cannot be in the matrix; the case sets it already.")
    return matrix


def _label(table: Mapping[str, Any], index: int, defaults: Mapping[str, Any]) -> str:
    layer = str(table.get("layer", defaults.get("layer", "case")))
    return str(table.get("name", f"{os.path.basename(layer).rpartition(':')[2]}-{index}"))


def _suffix(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def read_suite(path: Path, already: int = 0) -> Iterator[Entry]:
    """`already` is the number of cases that earlier files brought."""
    defaults, tables = _sections(path)
    labels = [_label(table, index, defaults) for index, table in enumerate(tables, 1)]
    matrices = [_matrix(path, label, table) for label, table in zip(labels, tables, strict=True)]
    if (count := already + sum(math.prod(map(len, matrix.values())) for matrix in matrices)) > MAX_CASES:
        raise _too_many(path, count)
    default_layer, unset = defaults.pop("layer", None), {name for name in defaults if name.startswith(SET)}
    for label, table, matrix in zip(labels, tables, matrices, strict=True):
        table.pop("matrix", None)
        table.pop("name", None)
        for values in product(*matrix.values()):
            keys = table | dict(zip(matrix, values, strict=True)) if matrix else table
            name, layer = "-".join([label, *map(_suffix, values)]), keys.pop("layer", default_layer)
            if layer is None:
                raise InputError(
                    f"{path}: case {name!r} has no layer. Set layer to one that `graph-validate layers` lists."
                )
            if unset and names_a_formula(layer):
                unset -= find_operator(layer, path.parent).all_keys.keys()
            yield Entry(name, layer, keys, defaults, path)
    if unset:
        raise InputError(f"{path}: [defaults] sets {min(unset).removeprefix(SET)}, which no formula in it has.")


def with_overrides(entry: Entry, overrides: Mapping[str, Any]) -> Entry:
    """Apply the flags, which override the file. If they change the target, its device and kernel keys are dropped."""
    if not overrides:
        return entry
    dropped, defaults = dict(overrides), entry.defaults or {}
    target = entry.keys.get("target", defaults.get("target"))
    if target is not None and str(target).lower() != overrides.get("target", str(target).lower()):
        dropped |= dict.fromkeys(TARGET_KEYS)
    keys = not_overridden(entry.keys, dropped) | dict(overrides)
    return entry._replace(keys=keys, defaults=not_overridden(defaults, dropped))


def with_target_run(entry: Entry) -> list[Entry]:
    """Split a case that names both its own code or target and an `actual` file in two, so that both are judged."""
    own = {our_name(name) for name in entry.keys}
    runs = own & {"kernel", "adapter"} or str(entry.keys.get("target", "neon")).lower() != "neon"
    # Saved runs and a model's cases only carry their target along, and under `tolerance acl` it picks the table.
    is_acl = str({**(entry.defaults or {}), **entry.keys}.get("tolerance")).lower() == "acl"
    if "actual" not in own or not runs or own & {"pass", "awaits"} or is_acl:
        return [entry]
    of_file = not_overridden(entry.keys, dict.fromkeys(("target", *TARGET_KEYS)))
    of_target = not_overridden(entry.keys, {"actual": None, "expect": None})
    return [entry._replace(keys=of_file), entry._replace(name=f"{entry.name}/target", keys=of_target)]


def read_suites(paths: list[Path], overrides: Mapping[str, Any]) -> list[Entry]:
    entries: list[Entry] = []
    origins: dict[str, Path] = {}
    for path in paths:
        own = [each for entry in read_suite(path, len(entries)) for each in with_target_run(entry)]
        for entry in with_implied_backers(with_awaited_outputs(path, own)):
            if "pass" in entry.keys:  # no flag says which pass's limits apply, so only the suite repeats it
                flags = [f"--{name}={value}" for name, value in {"filter": entry.name, **overrides}.items()]
                entry = entry._replace(reproduce=shell_command(["suite", str(path.absolute()), *flags]))
            if entry.name in origins and origins[entry.name] is not path:
                entry = entry._replace(name=f"{path.stem}/{entry.name}")  # two files may well use one name
            if entry.name in origins:
                raise InputError(f"{path}: two cases are named {entry.name!r}. Give each its own name.")
            origins[entry.name] = path
            entries.append(with_overrides(entry, overrides))
    return entries
