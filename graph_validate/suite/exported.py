"""The cases of an exported suite hang together: some prove nothing without another, and some await an output."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from graph_validate.case.acl_spellings import not_overridden
from graph_validate.case.describe import shell_command
from graph_validate.files.locate import absolute_spec
from graph_validate.graph import Graph
from graph_validate.suite.entry import Entry
from graph_validate.targets.user.described import ARRAYS

OUTPUT_NAME = "output.npy"
_FIRST_FINDING_PASSES = "precision", "extremes"  # version 0.1 wrote no backed-by for them


def _awaited(entry: Entry) -> str | None:
    """Return the path where the output of a model's layer may be put. Version 0.1 wrote no `awaits` key for it."""
    folder = entry.name.replace(":", "_")
    if "awaits" in entry.keys:
        return str(entry.keys["awaits"])
    exported = re.fullmatch(r"\d+:[a-z-]+", entry.name) and entry.keys.get("input") == f"{folder}/input.npy"
    return f"{folder}/{OUTPUT_NAME}" if exported and "pass" not in entry.keys else None


def _has_an_output(entry: Entry, awaited: Path) -> bool:
    """Whether the user has put an output there. Any file that we did not export counts, as it may be misnamed."""
    exported = {*entry.keys, *ARRAYS, "layer", "case"}
    if not awaited.parent.is_dir() or Path(str(entry.keys.get("input"))).parent == Path():
        return os.path.lexists(awaited)
    return any(each.name[0] != "." and each.stem not in exported for each in awaited.parent.iterdir())


def with_awaited_outputs(suite: Path, entries: list[Entry]) -> list[Entry]:
    """Give the entries their awaited outputs, once any is there.

    An entry whose output is missing is then inconclusive, since running a target in its place would hide that.
    """
    names = (None if entry.has("actual") else _awaited(entry) for entry in entries)
    paths = [name and absolute_spec(name, suite.parent) for name in names]
    if not any(path and _has_an_output(entry, Path(path)) for entry, path in zip(entries, paths, strict=True)):
        return entries

    def completed(entry: Entry, path: str) -> Entry:
        entry = entry._replace(reproduce=shell_command(["suite", str(suite.absolute()), f"--filter={entry.name}"]))
        if os.path.lexists(path):
            return entry._replace(keys={**entry.keys, "actual": path})
        return entry.without_running("inconclusive", f"Other cases have their outputs, but {path} is missing.")

    return [completed(entry, path) if path else entry for entry, path in zip(entries, paths, strict=True)]


def with_implied_backers(entries: list[Entry]) -> list[Entry]:
    """Add the `backed-by` keys that version 0.1 did not write. The entries are one file's, named CASE/PASS-N."""
    runs = [entry for entry in entries if "pass" in entry.keys and "backed-by" not in entry.keys]
    proofs = {
        entry.name.rpartition("/")[0]: entry.name
        for entry in reversed(runs)
        if entry.keys["pass"] not in _FIRST_FINDING_PASSES
    }
    backers = {
        entry.name: proofs.get(entry.name.rpartition("/")[0])
        for entry in runs
        if entry.keys["pass"] in _FIRST_FINDING_PASSES and entry.has("actual") and "/" in entry.name
    }
    return [
        entry._replace(keys={**entry.keys, "backed-by": backer}) if (backer := backers.get(entry.name)) else entry
        for entry in entries
    ]


def with_proved_backers(shard: Sequence[Entry], selected: Sequence[Entry]) -> list[Entry]:
    """Drop `backed-by` where it proves nothing: the backer must be selected, and be in this shard or pass."""
    proofs = {
        (entry.file, name): entry
        for entry in selected
        if entry.file and not entry.has("backed-by") and str(entry.keys.get("expect")).lower() != "fail"
        for name in (entry.name.removeprefix(f"{entry.file.stem}/"), entry.name)
    }
    here = {entry.name for entry in shard}

    @cache
    def holds(file: Path, name: str) -> bool:
        backer = proofs.get((file, name))
        # A backer in another shard is run here too, since this shard must not be green without proof.
        return backer is not None and (backer.name in here or Graph(backer.load()).run().tally.verdict == "pass")

    def checked(entry: Entry) -> Entry:
        if not entry.has("backed-by") or holds(entry.file, str(entry.keys.get("backed-by"))):
            return entry
        keys, defaults = (not_overridden(table or {}, {"backed-by": None}) for table in (entry.keys, entry.defaults))
        return entry._replace(keys=keys, defaults=defaults)

    return list(map(checked, shard))
