"""The flags. A case's flags are made from its keys; their values stay text until the keys' own parsers see them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import click

from graph_validate.case.parse import parse_value
from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.keys import KERNEL_KEYS, LABEL_KEYS, RUN_KEYS, Key, names
from graph_validate.core.tensors import SET
from graph_validate.core.values import PATHS, SWITCH, TEXT, choice, whole
from graph_validate.layers.operator import Operator
from graph_validate.suite.run import Options

OVERRIDE_KEYS = (*RUN_KEYS, *KERNEL_KEYS)
SET_KEY = Key("set", None, TEXT._replace(metavar="NAME=VALUE"), "A size or a keyword of a formula; repeatable")
EXPORT_FORMATS = "npy", "raw", "c"


class Once(click.Option):
    """A flag with a value. click's own would let a second one replace the first in silence."""

    def __init__(self, names: Sequence[str], **settings: Any) -> None:
        super().__init__(names, **settings, multiple=True, callback=self._only)

    def _only(self, context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
        if len(distinct := list(dict.fromkeys(values))) > 1:
            raise InputError(
                f"{self.opts[0]} is given twice, as {excerpt(distinct[0])} and as {excerpt(distinct[1])}. Give it once."
            )
        return values[0] if values else None


def key_help(key: Key) -> str:
    default = ",".join(map(str, key.default)) if isinstance(key.default, tuple) else key.default
    return key.help if default is None or key.kind is SWITCH else f"{key.help}  [default: {default}]"


def key_options(keys: Iterable[Key], hidden: bool = False) -> list[click.Option]:
    options: list[click.Option] = []
    for key in keys:
        flag = [f"--{key.name}"]
        if key.kind is SWITCH:
            options.append(click.Option(flag, is_flag=True, default=None, help=key.help, hidden=hidden))
        elif key.kind is PATHS or key is SET_KEY:
            options.append(click.Option(flag, metavar=key.kind.metavar, multiple=True, help=key.help, hidden=hidden))
        else:
            options.append(Once(flag, metavar=key.kind.metavar, help=key_help(key), hidden=hidden))
    return options


def switches_off(arguments: Sequence[str], options: Iterable[click.Parameter]) -> tuple[list[str], dict[str, bool]]:
    """Split each --SWITCH=false off the arguments, as a key. A sweep would draw a switch that is only left out."""
    spellings = {f"{each.opts[0]}=false": each.opts[0] for each in options if getattr(each, "is_flag", False)}
    off = {spellings[word.lower()] for word in arguments if word.lower() in spellings}
    if both := off.intersection(arguments):
        raise InputError(f"{both.pop()} is given twice, as true and as false. Give it once.")
    return [word for word in arguments if word.lower() not in spellings], {flag[2:]: False for flag in off}


def flag_keys(operator: Operator) -> list[Key]:
    """Return the keys of a layer that are flags. The labels are not, since they belong in a suite."""
    own = [key for name, key in operator.all_keys.items() if name not in names(LABEL_KEYS) and not name.startswith(SET)]
    return ([SET_KEY] if operator.title else []) + own


def run_options(many: bool) -> list[click.Option]:
    """Return the flags of a run. A single case takes those for many too, so a script can pass them to any command."""
    option = click.Option
    return [
        Once(["--json"], metavar="FILE", help="Write the JSON report; - is standard output"),
        Once(["--junit"], metavar="FILE", help="Write the JUnit report"),
        Once(["--html"], metavar="FILE", help="Write the HTML report"),
        Once(["--save"], metavar="DIR", help="Write each failing pass's tensors, and a suite that replays them"),
        Once(["--export"], metavar="DIR", help="Run nothing: write the tensors, and a suite that awaits the outputs"),
        Once(
            ["--export-format"], metavar="|".join(EXPORT_FORMATS), help="Also raw files, or a C header  [default: npy]"
        ),
        option(["--shrink"], is_flag=True, help="Reduce a failing case to the smallest that still fails"),
        option(["--allow-unsupported"], is_flag=True, help="Only list unsupported and unjudged cases, if any passed"),
        option(["--strict"], is_flag=True, help="Exit 3 if a case is unsupported, and 4 if any data is left untried"),
        option(["--quiet", "-q"], is_flag=True, help="Print nothing unless something is wrong"),
        Once(["--jobs", "-j"], metavar="N", hidden=not many, help="Worker processes; 0 is one per core  [default: 1]"),
        Once(["--shard"], metavar="I/N", hidden=not many, help="Run every N-th case, starting with the I-th"),
        Once(["--scheduler"], metavar="ADDRESS", hidden=not many, help="Run the cases on this Dask scheduler"),
        option(["--fail-fast", "-x"], is_flag=True, hidden=not many, help="Stop at the first failure or error"),
    ]


def whole_flag(name: str, text: str, low: int, high: int) -> int:
    try:
        return int(whole(low, high).parse(text))
    except ValueError as error:
        raise InputError(f"--{name} {error}") from None


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard must be I/N with I from 1 to N, such as 2/4, not {excerpt(text)}.")
    return int(match[1]), int(match[2])


def split_flags(flags: Mapping[str, Any]) -> tuple[dict[str, Any], Options]:
    """Return the keys that were given, and the options of the run."""
    given = {name: value for name, value in flags.items() if value is not None and value is not False and value != ()}
    run = {item.name: given.pop(item.name) for item in fields(Options) if item.name in given}
    for name, value in run.items():
        if value == "" or str(value).startswith("--"):
            raise InputError(f"--{name} needs a value, and got {value!r}. Give it one, or leave it out.")
        if value == "/dev/stdout":
            run[name] = "-"
    if "jobs" in run:
        run["jobs"] = whole_flag("jobs", run["jobs"], 0, 256) or os.cpu_count() or 1
    if "shard" in run:
        run["shard"] = _shard(run["shard"])
    if "export" in run and (
        other := next((name for name in ("json", "junit", "html", "save", "shrink", "strict") if name in run), None)
    ):
        raise InputError(f"--export runs nothing, so --{other} would have no results. Use it on the exported suite.")
    if "export_format" in run:
        if "export" not in run:
            raise InputError("--export-format is for the files of --export DIR. Give that too.")
        run["export_format"] = parse_value(
            Key("--export-format", None, choice(*EXPORT_FORMATS), ""), run["export_format"]
        )
    if "strict" in run and "allow_unsupported" in run:
        raise InputError("--strict forbids what --allow-unsupported allows. Give one of them.")
    if "scheduler" in run and "jobs" in run:
        raise InputError("--jobs and --scheduler are two ways to run the cases. Give one of them.")
    return {name.replace("_", "-"): value for name, value in given.items()}, Options(**run)
