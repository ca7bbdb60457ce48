"""The graph. docs/development.md lists its primitives, with their inputs and attributes."""

import linecache
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Shape
from graph_validate.core.tensors import Layer

FUNCTIONS = "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "atan", "tanh", "sigmoid", "erf"
UNARY = *FUNCTIONS, "neg", "abs", "floor", "rint"
COMPARISONS = "less", "less-equal", "equal"
BINARY = "add", "sub", "mul", "div", "pow", "minimum", "maximum", *COMPARISONS
ELEMENTWISE = frozenset((*UNARY, *BINARY, "where", "convert", "hard-sigmoid", "either", "certain", "summed"))
SUMS = "sum", "mean", "cumsum", "matmul"
VIEWS = "reshape", "transpose", "slice"
MOVES = *VIEWS, "concat", "gather"
_NOT_THE_USERS = tuple(os.path.dirname(folder) + os.sep for folder in (os.path.dirname(__file__), np.__file__))
LONGEST_EXPRESSION = 48
_TRACER = os.path.join(os.path.dirname(__file__), "tracing.py")
Axes: TypeAlias = tuple[int | None, ...]


class Line(NamedTuple):
    """Where a step comes from: a line of a file, or with the number 0, an operator of a model."""

    source: str
    number: int = 0
    instruction: tuple[CodeType, int] | None = None

    @property
    def expression(self) -> str:
        """The part of the line that made the step, if that is short."""
        code, offset = self.instruction or (None, 0)
        first, last, start, end = next(islice(code.co_positions(), offset // 2, None)) if code else (0, 1, 0, 0)
        text = linecache.getline(self.source, self.number).encode()[start:end].decode(errors="replace")
        return text.strip() if first == last and len(text) <= LONGEST_EXPRESSION else ""

    def __str__(self) -> str:
        if not self.number:
            return self.source
        text = linecache.getline(self.source, self.number).strip()
        return f"{os.path.basename(self.source)}:{self.number}: {text}".removesuffix(": ")


def is_users(path: str) -> bool:
    is_pythons = path.startswith(os.path.dirname(os.__file__)) and "-packages" not in path
    return not is_pythons and not path.startswith((*_NOT_THE_USERS, "<string>", "<frozen"))


def current_line() -> Line | None:
    """Return the user's innermost line within the formula that is being traced."""
    frame: Any = sys._getframe(1)
    line = None
    while frame and frame.f_code.co_filename != _TRACER:
        if line is None and is_users(frame.f_code.co_filename):
            line = Line(frame.f_code.co_filename, frame.f_lineno, (frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return line if frame else None


class Applied(NamedTuple):
    """One of our layers, and its operands in the layer's order. They may have other shapes with as many values."""

    layer: Layer
    operands: tuple["Node", ...]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A tensor, and the step that makes it. The inputs of a step that broadcasts all have its rank."""

    primitive: str
    inputs: tuple["Node", ...]
    shape: Shape
    type: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    line: Line | None = field(default_factory=current_line)
    applied: Applied | None = None  # the layer that it is the output of, which a target runs in place of its steps

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def terms(self) -> int:
        """The number of terms in each of the node's values."""
        if self.primitive in ("sum", "mean", "reduce-max"):
            return self.inputs[0].size // max(self.size, 1)
        if self.primitive in ("matmul", "cumsum"):
            return self.inputs[0].shape[int(self.attrs.get("axis", -1))]
        return int(self.attrs["own"].terms) if self.primitive == "opaque" else 1

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """The axes of the first input that the step sums along, where they are known."""
        if self.primitive in ("matmul", "cumsum"):
            return (self.attrs.get("axis", self.rank - 1),)
        return tuple(self.attrs.get("axes", ()))

    @property
    def is_a_maximum(self) -> bool:
        return self.before_moves.primitive == "reduce-max"

    @property
    def before_moves(self) -> "Node":
        """The node that the values come from, before any change of their places or their type."""
        node = self
        while node.primitive in (*MOVES, "convert", "certain"):
            node = node.inputs[0]
        return node


def ordered(outputs: Iterable[Node], inputs: Callable[[Node], Iterable[Node]] = lambda node: node.inputs) -> list[Node]:
    """Return the outputs and all nodes that they follow from, each after its inputs."""
    done: dict[Node, None] = {}
    waiting = list(outputs)[::-1]
    while waiting:
        if before := [each for each in inputs(waiting[-1]) if each not in done]:
            waiting += reversed(before)
        else:
            done[waiting.pop()] = None
    return list(done)


def place(output: Node, line: Line) -> None:
    """Give the line to the output and its ancestors, back to any step that already names an operator as its line."""
    for node in ordered([output], lambda node: (each for each in node.inputs if not each.line or each.line.number)):
        node.line = line


def rebuilt(output: Node, changes: Mapping[Node, Callable[[Node], Node]]) -> Node:
    """Return a changed copy of the graph. Each change gets its node, with copied inputs, and returns a replacement."""
    copies: dict[Node, Node] = {}
    for node in ordered([output]):
        inputs = tuple(copies[each] for each in node.inputs)
        copy = node if inputs == node.inputs else replace(node, inputs=inputs)
        copies[node] = changes[node](copy) if node in changes else copy
    return copies[output]


def _through_reshape(before: Shape, after: Shape) -> Axes:
    """An axis follows one that starts at the same place, if it holds that and perhaps some later ones."""
    starts = {math.prod(after[:axis]): axis for axis, size in enumerate(after) if size > 1}
    found = (starts.get(math.prod(before[:axis])) for axis in range(len(before)))
    return tuple(None if axis is None or size % after[axis] else axis for axis, size in zip(found, before, strict=True))


def followed_axes(node: Node) -> list[Axes]:
    """Map each axis of each input to the node's axis of which a part needs only that part of it, or else to None."""
    every, attrs = tuple(range(node.rank)), node.attrs
    others = tuple(None if axis in (attrs.get("axis"), *attrs.get("axes", ())) else axis for axis in every)
    found: list[Axes]
    if node.primitive == "reshape":
        return [_through_reshape(node.inputs[0].shape, node.shape)]
    if node.primitive == "transpose":
        found = [tuple(map(attrs["perm"].index, every))]
    elif node.primitive == "matmul":
        found = [(*every[:-1], None), (*every[:-2], None, every[-1])]
    elif node.primitive == "gather":
        found = [others, every]
    elif node.primitive in ELEMENTWISE or node.primitive in (*SUMS, *MOVES, "reduce-max"):
        found = [others] * len(node.inputs)
    else:
        found = [(None,) * each.rank for each in node.inputs]
    return [
        tuple(axis if size > 1 else None for axis, size in zip(axes, each.shape, strict=True))
        for axes, each in zip(found, node.inputs, strict=True)
    ]
