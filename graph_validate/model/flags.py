"""The flags that only `model` and `dump` have. They are kept apart so that other commands import no model reader."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import click

from graph_validate.core.dtypes import FLOAT_TYPES
from graph_validate.core.keys import LIMIT_KEYS, Key, Keys
from graph_validate.core.values import choice
from graph_validate.layers.roles import ULPS
from graph_validate.suite.flags import OVERRIDE_KEYS, Once, key_options, split_flags
from graph_validate.suite.run import Options

PRECISION_KEYS = (
    Key("type", "f32", choice(*FLOAT_TYPES), "The type that the back end runs f32 layers in"),
    Key("method", "default", choice("default", "gemm", "direct", "winograd"), "Which kernel runs the convolutions"),
    ULPS,
)


class Request(NamedTuple):
    file: str
    inputs: Sequence[str]
    input_shapes: Sequence[str]
    dumps: Sequence[str]
    whole: bool
    keys: Keys


def request_of(flags: Mapping[str, Any]) -> tuple[Request, Options]:
    own = "file", "inputs", "input_shapes", "dumps", "whole"
    keys, options = split_flags({name: value for name, value in flags.items() if name not in own})
    file, inputs, shapes, dumps, whole = map(flags.__getitem__, own)
    return Request(file, inputs, shapes, dumps, whole, keys), options


def _many(names: list[str], metavar: str, help_text: str) -> click.Option:
    return click.Option(names, metavar=metavar, multiple=True, help=help_text)


def _input_options() -> list[click.Option]:
    return [
        _many(["--input", "inputs"], "[NAME=]FILE", "The model's first input, or a named one  [default: seeded data]"),
        _many(["--input-shape", "input_shapes"], "[NAME=]N,N...", "Sizes of an input that the model leaves open"),
    ]


def model_options() -> list[click.Option]:
    return [
        *_input_options(),
        _many(["--dumps"], "PATH", "Judge another runtime's tensors, and run no target; repeatable"),
        click.Option(["--whole"], is_flag=True, help="Run the whole model in LiteRT or ONNX Runtime, fusions and all"),
        *key_options((*OVERRIDE_KEYS, *PRECISION_KEYS, *LIMIT_KEYS)),
    ]


def dump_options() -> list[click.Option]:
    output = Once(["--output", "-o"], metavar="FILE", required=True, help="The .npz file to write")
    return [
        output,
        *_input_options(),
        *key_options(key for key in OVERRIDE_KEYS if key.name in ("device", "seed", "threads")),
    ]
