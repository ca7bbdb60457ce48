"""The layers that can be validated. Each is the OPERATOR of the module with its name, imported on first use."""

from functools import cache
from importlib import import_module
from pathlib import Path

from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.layers.operator import Operator

LAYERS = (
    "conv",
    "depthwise",
    "fully-connected",
    "space-to-depth",
    "debug",
    "add",
    "softmax",
    "max-pool",
)
ALIASES = {"fc": "fully-connected"}
BUILT_IN_SUITES = Path(__file__).with_name("suites")  # each layer has its cases in them


def layer_name(word: object) -> str | None:
    name = str(word).lower().replace("_", "-")
    return name if name in LAYERS else ALIASES.get(name)


@cache
def _operator(name: str) -> Operator:
    operator: Operator = import_module(f"graph_validate.layers.{name.replace('-', '_')}").OPERATOR
    return operator


def find_operator(word: object) -> Operator:
    if name := layer_name(word):
        return _operator(name)
    advice = did_you_mean(str(word).lower().replace("_", "-"), LAYERS)
    raise InputError(f"layer must be one of {', '.join(LAYERS)}, not {excerpt(word)}.{advice}")


def all_operators() -> list[Operator]:
    return list(map(_operator, LAYERS))


@cache
def all_key_names() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for operator in all_operators() for name in operator.all_keys))


@cache
def all_file_keys() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for operator in all_operators() for name in operator.file_keys))
