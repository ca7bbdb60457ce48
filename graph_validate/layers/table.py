"""The layers that can be validated. A module has them as its OPERATORS, and is imported on first use."""

from functools import cache
from importlib import import_module
from pathlib import Path

from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.layers.operator import Operator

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
        "exp log sqrt rsqrt abs neg",
        "convert": "convert",
    },
    "Functions of two values": {"binary.operators": "add sub mul div pow minimum maximum squared-difference prelu"},
    "Softmax and attention": {"softmax.operators": "softmax log-softmax", "attention.operators": "attention"},
    "Reductions and norms": {
        "totals.reductions": "mean sum reduce-max",
        "norms.rows": "layer-norm rms-norm",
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
# These pick values and round none, so long as all their tensors have the same scales.
SELECTING = (*FAMILIES["Data movement"], "max-pool", "reduce-max", "minimum", "maximum", "relu")
EXACT_IN_FLOATS = (*SELECTING, "relu6", "clip", "abs", "neg")


def layer_name(word: object) -> str | None:
    name = str(word).lower().replace("_", "-")
    return name if name in LAYERS else ALIASES.get(name)


@cache
def _operator(name: str) -> Operator:
    operators: tuple[Operator, ...] = import_module(f"graph_validate.layers.{MODULES[name]}").OPERATORS
    return next(operator for operator in operators if operator.name == name)


def find_operator(word: object) -> Operator:
    if name := layer_name(word):
        return _operator(name)
    advice = did_you_mean(str(word).lower().replace("_", "-"), LAYERS)
    raise InputError(f"layer must be one of those that `graph-validate layers` lists, not {excerpt(word)}.{advice}")


def all_operators() -> list[Operator]:
    return list(map(_operator, LAYERS))


@cache
def all_key_names() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for operator in all_operators() for name in operator.all_keys))


@cache
def all_file_keys() -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for operator in all_operators() for name in operator.file_keys))
