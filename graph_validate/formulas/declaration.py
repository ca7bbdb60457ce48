"""What a user writes above a function to make it a formula."""

import ast
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple, overload

from graph_validate.core.dtypes import FLOAT_TYPES, Shape
from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.expressions import Expressions
from graph_validate.core.tensors import MAX_RANK, OnnxFile, TensorSpec

OPERAND_TYPES = (*FLOAT_TYPES, "int8", "uint8", "int16", "int32", "int64", "bool")
_FROM_TORCH, _FROM_ONNX = "graph_validate.model.from_torch", "graph_validate.model.as_formula"  # each needs an extra


class Operand(NamedTuple):
    shape: str
    type: str | None = None  # None follows the case's
    low: float | str | None = None
    high: float | str | None = None
    like: TensorSpec | None = None  # a layer's tensor that it stands for, with its axes and its scales

    def domain(self, settings: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the operand's low and high, with None for an open end."""
        low, high = (number(end, settings) if isinstance(end, str) else end for end in (self.low, self.high))
        if low is not None and high is not None and low > high:
            raise InputError(f"An operand's low ({self.low}) is above its high ({self.high}), which is {high}.")
        return low, high

    def sizes(self, settings: Mapping[str, Any]) -> Shape:
        sizes = [number(text, settings) for text in self.shape.split()]
        if any(size < 1 or size % 1 for size in sizes):
            found = ", ".join(f"{size:g}" for size in sizes)
            raise InputError(
                f'The shape "{self.shape}" is ({found}) here. Use --set to make each a whole number above 0.'
            )
        return tuple(map(int, sizes))


def number(text: str, settings: Mapping[str, Any]) -> Any:
    try:
        return Expressions(settings).value(text, real=True)
    except ValueError as error:
        raise InputError(f"{excerpt(text)} cannot be worked out: {error}") from None


def names_in(text: str) -> list[str]:
    try:
        found = [node for node in ast.walk(ast.parse(text, mode="eval")) if isinstance(node, ast.Name)]
    except SyntaxError:
        advice = 'Put spaces between the sizes of a shape and nowhere else, as in "m 2*n".'
        raise InputError(f"{excerpt(text)} is no size. {advice}") from None
    return [node.id for node in sorted(found, key=lambda node: node.col_offset) if node.id not in ("min", "max")]


def operand(
    shape: str, type: str | None = None, low: float | str | None = None, high: float | str | None = None
) -> Operand:
    """Declare an operand with its own type or a domain. The ends are included, and may be expressions like "n-1"."""
    if type is not None and type not in OPERAND_TYPES:
        raise InputError(f"An operand's type must be one of {', '.join(OPERAND_TYPES)}, not {excerpt(type)}.")
    if type in ("int32", "int64") and (low is None or high is None):
        raise InputError(f"An operand of {type} needs its low and its high, since few kernels take every such number.")
    return Operand(shape, type, low, high)


@dataclass(eq=False)
class Formula:
    """A declared formula. It can still be called as the function that it was made of, also from another formula."""

    function: Callable[..., Any]
    name: str
    operands: Mapping[str, Operand]
    outputs: tuple[str, ...] = ("output",)
    keywords: Mapping[str, Any] = field(default_factory=dict)  # None marks a keyword that takes a size
    type: str | None = None  # the type of its cases, where no operand follows that type and the first float has another
    files: tuple[str, ...] = ()  # the files that it was read from
    results: Mapping[str, TensorSpec] = field(default_factory=dict)  # as an operand's `like`, by output
    onnx_file: OnnxFile | None = None  # computes the same, where the case's type is f32

    def __call__(self, *arguments: Any, **keys: Any) -> Any:
        return self.function(*arguments, **keys)

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        texts = (text for each in self.operands.values() for text in each.shape.split())
        return tuple(dict.fromkeys(name for text in texts for name in names_in(text)))


def checked(result: Formula) -> Formula:
    name, operands, keywords = result.name, result.operands, result.keywords
    for role, each in operands.items():
        if not isinstance(each.shape, str) or len(each.shape.split()) > MAX_RANK:
            raise InputError(f'The shape of {role} must be text with up to {MAX_RANK} sizes, such as "m 2*n".')
    for key, value in keywords.items():
        if not isinstance(value, int | float | str) and key not in result.sizes:
            raise InputError(
                f'{name} has the parameter {key}. Give it a shape, as in @formula({key}="m n"), '
                "or a default that is a number, true or false, or text."
            )
    names = [*operands, *result.outputs, *dict.fromkeys((*result.sizes, *keywords))]
    if not operands or not result.outputs or not all(each.isidentifier() for each in result.outputs):
        raise InputError(f'{name} needs operands and outputs with names, as in @formula(x="m n", outputs="y z").')
    if taken := next((each for each in names if names.count(each) > 1), None):
        raise InputError(
            f"{name} has two things that are called {taken}. Give each operand, output and size its own name."
        )
    return result


def _takes_torch_tensors(function: Callable[..., Any]) -> bool:
    """Whether an annotation is torch.Tensor. It may be text, such as the name under which the class was imported."""
    known = getattr(inspect.unwrap(function), "__globals__", {})
    annotations = inspect.get_annotations(function).values()
    return any("torch.Tensor" in str(known.get(each, each) if isinstance(each, str) else each) for each in annotations)


def _declared(function: Callable[..., Any], shapes: Mapping[str, Any], outputs: tuple[str, ...]) -> Formula:
    name, parameters = function.__name__, inspect.signature(function).parameters
    if stray := next((role for role in shapes if role not in parameters), None):
        raise InputError(f"{name} has no parameter {stray}, but @formula gives it a shape.")
    operands = {role: as_operand(shapes[role]) for role in parameters if role in shapes}
    others = {key: each.default for key, each in parameters.items() if key not in operands}
    keywords = {key: None if value is inspect.Parameter.empty else value for key, value in others.items()}
    files = (os.path.abspath(inspect.getfile(inspect.unwrap(function))),)
    if _takes_torch_tensors(function):
        function = import_module(_FROM_TORCH).traceable(function, operands)
    return checked(Formula(function, name, operands, outputs or ("output",), keywords, files=files))


def as_operand(given: "str | Operand") -> Operand:
    return given if isinstance(given, Operand) else Operand(given)


@overload
def formula(*, outputs: str = ..., **shapes: str | Operand) -> Callable[[Callable[..., Any]], Formula]: ...
@overload
def formula(model: Any, /, *examples: Any, outputs: str = ..., **keys: Any) -> Formula: ...
def formula(model: Any = None, /, *examples: Any, outputs: str = "", **keys: Any) -> Any:
    """Makes a function into a formula. Each operand gets a shape such as "m 2*n", or an `operand`.

    It also takes a PyTorch module with examples of its inputs, or the path of an ONNX file.
    """
    names = tuple(outputs.replace(",", " ").split())
    if model is None:
        return lambda function: _declared(function, keys, names)
    if hasattr(model, "named_parameters"):
        return import_module(_FROM_TORCH).module_formula(model, names, *examples, **keys)
    if examples or not isinstance(model, str | os.PathLike):
        raise InputError('Write @formula(x="m n") above a function, or formula(module, example), or formula("m.onnx").')
    return import_module(_FROM_ONNX).read_formula(model, names, **keys)
