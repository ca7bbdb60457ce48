"""Write ExampleParams back out: as the keys of a [[case]], and as the command that repeats it."""

import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np

from graph_validate.core.params import KEYS, LABEL_KEYS, PAD_KEYS, ExampleParams
from graph_validate.layers.table import LAYERS


def case_keys(params: ExampleParams) -> dict[str, Any]:
    """Every key that applies and has a value. An array passed in Python has no path, and shows as "<array>"."""
    case: dict[str, Any] = {"layer": params.layer}
    values = vars(params)
    for name in LAYERS[params.layer].kinds:
        value = values[KEYS[name].attribute]
        if value is None or (name in ("per-channel", "weights-type") and not params.quantised):
            continue
        case[name] = "<array>" if isinstance(value, np.ndarray) else list(value) if isinstance(value, tuple) else value
    return case


def quote(word: str) -> str:
    """Quote for a shell. Control characters are spelled out, so that the printed command is safe to show."""
    if word.isprintable():
        return shlex.quote(word)
    raw = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in raw) + "'"


def shell_command(words: Iterable[str]) -> str:
    return " ".join(["graph-validate", *map(quote, words)])


def command(params: ExampleParams) -> str:
    layer = LAYERS[params.layer]
    implied = {name: KEYS[name].default for name in layer.kinds} | {**layer.defaults, "weights-type": params.type}
    case = case_keys(params)
    words = [case.pop("layer")]
    if params.layer == "debug" and params.name != "debug":
        case.setdefault("layer-name", params.name)
    for name, value in case.items():
        derived = name in PAD_KEYS and params.padding_mode != "manual"
        shown = name == "type" or (name == "target" and params.actual is None) or value != implied[name]
        if name in LABEL_KEYS or derived or not shown:
            continue
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        words += [f"--{name}"] if value is True else [f"--{name}={text}"] if text[:1] == "-" else [f"--{name}", text]
    return shell_command(words)
