"""Write ExampleParams back out: as one line for a report, and as the command that repeats it."""

import shlex
from collections.abc import Iterable

from graph_validate.core.keys import LABEL_KEYS, LIMIT_KEYS, TARGET_KEYS, names
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import SET
from graph_validate.core.values import Listed
from graph_validate.layers.roles import unusual
from graph_validate.layers.table import find_operator


def outline(params: ExampleParams) -> str:
    operator, keys = find_operator(params.layer.operator), params.keys
    head = " ".join([operator.label, keys["type"], *([keys["layout"]] if "layout" in keys else [])])
    tensors = (part for role in operator.roles for part in role.outline(keys))
    return ", ".join([head, *tensors, *operator.outline(keys), *unusual(keys, *LIMIT_KEYS), f"seed {keys['seed']}"])


def quote(word: str) -> str:
    """Quote for a shell. Control characters are spelled out, so that the printed command is safe to show."""
    if word.isprintable():
        return shlex.quote(word)
    raw = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in raw) + "'"


def shell_command(words: Iterable[str]) -> str:
    return " ".join(["graph-validate", *map(quote, words)])


def as_flag(name: str, value: object) -> list[str]:
    if name == "kernel" and isinstance(value, tuple):
        return [word for path in value for word in as_flag(name, path)]
    if name.startswith(SET):
        return ["--set", f"{name.removeprefix(SET)}={value}"]
    value = value.spec if isinstance(value, Listed) else value
    text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return [f"--{name}"] if value is True else [f"--{name}={text}"] if text[:1] == "-" else [f"--{name}", text]


def command(params: ExampleParams) -> str:
    operator, keys, labels = find_operator(params.layer.operator), dict(params.keys), names(LABEL_KEYS)
    if operator.name_key and params.labels.name != operator.name:
        keys.setdefault(operator.name_key, params.labels.name)
    words = [operator.name]
    for name, value in keys.items():
        key = operator.all_keys[name]
        always = name == "type" or (name == "target" and "actual" not in keys)
        # With an actual file no target runs, but the target still picks the table of `tolerance acl`.
        unused = "actual" in keys and (name in TARGET_KEYS or (name == "target" and keys["tolerance"] != "acl"))
        if unused or name in labels or not (always or value != key.default) or key.implied(keys):
            continue
        words += as_flag(name, value)
    return shell_command(words)
