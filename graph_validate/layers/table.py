"""The layers that can be validated. A module has them as its OPERATORS, and is imported on first use."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, cast

from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.devices.warm import any_edited, fingerprint
from graph_validate.files.locate import absolute_spec
from graph_validate.layers.operator import Operator
from graph_validate.targets.table import function_name
from graph_validate.verify.special_values import special_passes

if TYPE_CHECKING:
    from graph_validate.formulas.declaration import Formula
    from graph_validate.reference.formulas.reference import Known

# For each family, its modules and their layers.
_TABLE = {
    "Convolutions and products": {
        "conv": "conv",
        "depthwise": "depthwise",
        "fully_connected": "fully-connected",
        "transposed_conv": "transposed-conv",
        "matmul.operators": "matmul",
    },
    "Pooling and resizing": {
        "totals.pools": "max-pool average-pool",
        "resize.operators": "resize-bilinear resize-nearest",
    },
    "Functions of one value": {
        "unary.operators": "relu relu6 clip leaky-relu hard-sigmoid hard-swish sigmoid tanh swish gelu gelu-tanh erf "
        "exp log sqrt rsqrt abs neg sin cos",
        "convert": "convert",
    },
    "Functions of two values": {"binary.operators": "add sub mul div pow minimum maximum squared-difference prelu"},
    "Gated units": {"gated": "swiglu geglu"},
    "Softmax and attention": {
        "softmax.operators": "softmax log-softmax",
        "attention.operators": "attention",
        "rope": "rope",
    },
    "Reductions and norms": {
        "totals.reductions": "mean sum reduce-max",
        "norms.rows": "layer-norm rms-norm",
        "norms.added": "add-rms-norm",
        "norms.groups": "group-norm",
        "norms.batch": "batch-norm",
    },
    "Data movement": {
        "moves.pad": "pad",
        "moves.concat": "concat",
        "moves.transpose": "transpose",
        "moves.slice": "slice",
        "moves.gather": "gather",
        "moves.blocks": "space-to-depth depth-to-space",
        "moves.debug": "debug",
    },
}
FAMILIES = {family: tuple(" ".join(modules.values()).split()) for family, modules in _TABLE.items()}
MODULES = {name: module for row in _TABLE.values() for module, names in row.items() for name in names.split()}
LAYERS = tuple(MODULES)
ALIASES = {"fc": "fully-connected"}
BUILT_IN_SUITES = Path(__file__).with_name("suites")  # each layer has its cases in them
_PYTHON_READER, _ONNX_READER = "graph_validate.layers.formulas.python", "graph_validate.model.as_formula"
GRAPH = "graph:"  # before the steps of a graph of layers
_formulas: dict[str, tuple[Operator, Mapping[str, Hashable]]] = {}


def layer_name(word: object) -> str | None:
    name = str(word).lower().replace("_", "-")
    return name if name in LAYERS else ALIASES.get(name)


@cache
def _operator(name: str) -> Operator:
    operators: tuple[Operator, ...] = import_module(f"graph_validate.layers.{MODULES[name]}").OPERATORS
    own = next(operator for operator in operators if operator.name == name)
    if MODULES[name].startswith("moves."):  # they have a pass of every kind of value, and compute nothing
        return own
    return replace(own, passes=(*own.passes, *special_passes(own.passes, own.terms)))


def names_a_formula(word: object) -> bool:
    return (
        isinstance(word, str | Path)
        and not str(word).startswith("-")
        and bool(re.search(r"(?i):|\.(onnx|py)$", str(word)))
    )


def is_a_graph(word: object) -> bool:
    """Return whether the word is a graph of layers. Without a bracket, it is a formula in a module called graph."""
    return isinstance(word, str) and word.startswith(GRAPH) and "(" in word


def with_name(formula: "Formula", name: str, known: "Known | None" = None) -> Operator:
    """Register the formula under `name`, until one of its files is edited, and return its Operator."""
    operator: Operator = import_module("graph_validate.layers.formulas.operator").formula_operator(formula, name, known)
    _formulas[name] = operator, {path: fingerprint(path) for path in formula.files}
    return operator


def _formula(word: object, folder: Path | None) -> Operator:
    if callable(word):
        return with_name(*import_module(_PYTHON_READER).name_of(word))
    if is_a_graph(word):
        return cast(Operator, import_module("graph_validate.graphs.text").graph_operator(word))
    name, is_model = str(word), str(word).lower().endswith(".onnx")
    try:
        if name not in _formulas:
            name = absolute_spec(name, folder) if is_model else function_name(name, folder)
    except ValueError as error:
        raise InputError(f"A formula {error}") from None
    if name in _formulas and not any_edited(_formulas[name][1]):
        return _formulas[name][0]
    return with_name(import_module(_ONNX_READER if is_model else _PYTHON_READER).read_formula(name), name)


def find_operator(word: object, folder: Path | None = None) -> Operator:
    """Return the Operator for a layer's name, a formula, or a formula's location. Paths start from `folder`."""
    if name := layer_name(word):
        return _operator(name)
    if callable(word) or names_a_formula(word):
        return _formula(word, folder)
    advice = did_you_mean(str(word).lower().replace("_", "-"), LAYERS)
    raise InputError(
        f"layer must be one of those that `graph-validate layers` lists, or a formula, not {excerpt(word)}.{advice}"
    )


def all_operators() -> list[Operator]:
    return list(map(_operator, LAYERS))


@cache
def all_key_names() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for operator in all_operators() for name in operator.all_keys))


@cache
def all_file_keys() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for operator in all_operators() for name in operator.file_keys))
