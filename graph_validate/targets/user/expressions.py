"""Numbers that are written in terms of the layer's own, so that they suit every case of a sweep."""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.params import ExampleParams
from graph_validate.targets.user.described import ARRAYS, array_of, described

MOST_WORK_ITEMS = 2**32
DEEPEST = 8
LONGEST_TEXT = 200  # so that no nesting is deep enough to exhaust the parser's stack
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda a, b: a * 2 ** min(b, 64),
    ast.RShift: lambda a, b: a // 2 ** min(b, 64),
}


@lru_cache(maxsize=256)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def split_items(text: str) -> Iterator[str]:
    """At the commas outside brackets. Raises ValueError."""
    depth = start = 0
    for at, character in enumerate(f"{text},"):
        depth += (character in "{(") - (character in ")}")
        if character == "," and not depth:
            yield text[start:at].strip()
            start = at + 1
        elif not 0 <= depth <= DEEPEST:
            break
    if depth:
        raise ValueError(f"its braces or brackets do not match, or lie over {DEEPEST} deep.")


class Numbers:
    def __init__(self, params: ExampleParams) -> None:
        self._params, self._layer = params, params.layer

    @cached_property
    def names(self) -> dict[str, Any]:
        return described(self._params)[0] | {"outputs": self._layer.output.size, "true": 1, "false": 0}

    def _member(self, scope: Any, name: str) -> Any:
        if scope is self.names and name in ARRAYS:
            return tuple(array_of(self._layer, name).tolist())
        if not isinstance(scope, Mapping):
            raise ValueError(f"only a tensor has a .{name}.")
        if name not in scope:
            tensors = {f"{role}.{part}" for role in self._layer.specs for part in self.names[role]}
            known = [*scope, *ARRAYS, *tensors] if scope is self.names else scope
            raise ValueError(f"{name} is not known.{did_you_mean(name, known)}")
        return scope[name]

    def _value(self, node: ast.expr, real: bool) -> Any:
        match node:
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return number
            case ast.Name(name):
                return self._member(self.names, name)
            case ast.Attribute(scope, name):
                return self._member(self._value(scope, real), name)
            case ast.Subscript(scope, index) if isinstance(values := self._value(scope, real), tuple):
                if not isinstance(at := self._number(index, False), int) or not -len(values) <= at < len(values):
                    raise ValueError(f"{ast.unparse(scope)} has {len(values)} values, and so no [{at}].")
                return values[at]
            case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as operands, []):
                return {"min": min, "max": max}[name](self._number(each, real) for each in operands)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand, real)
            case ast.BinOp(left, ast.Div(), right):
                a, b = self._number(left, real), self._number(right, real)
                return (
                    a / b if real or isinstance(a + b, float) else -(-a // b)
                )  # upward, so that a tile covers the tail
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._number(left, real), self._number(right, real))
        raise ValueError("only names, numbers, min, max and + - * / // % << >> are allowed.")

    def _number(self, node: ast.expr, real: bool) -> int | float:
        if not isinstance(value := self._value(node, real), int | float):
            example = ".size" if isinstance(value, Mapping) else "[0]"
            raise ValueError(f"{ast.unparse(node)} is no number, as {ast.unparse(node)}{example} would be.")
        return value

    def value(self, text: str, real: bool = False, listed: bool = False) -> Any:
        """With `listed`, it may be a tuple such as input.shape. Raises ValueError."""
        if len(text) > LONGEST_TEXT:
            raise ValueError(f"it is longer than {LONGEST_TEXT} characters.")
        try:
            node = _parsed(text.strip())
            return (
                values if listed and isinstance(values := self._value(node, real), tuple) else self._number(node, real)
            )
        except SyntaxError:
            raise ValueError("it is no expression.") from None
        except ArithmeticError:
            raise ValueError("it divides by zero, or overflows.") from None

    @property
    def choices(self) -> str:
        plain = (name for name, value in self.names.items() if isinstance(value, int | float))
        return f"{', '.join(plain)}; and such as input.size, input.shape[-1] and multiplier[0]"


def _sizes(key: str, text: str, numbers: Numbers) -> Shape:
    try:
        sizes, why = [numbers.value(part) for part in split_items(text)], ""
    except ValueError as error:
        sizes, why = [], f" There, {error}"
    whole = tuple(size for size in sizes if isinstance(size, int) and size > 0)
    if not 1 <= len(whole) == len(sizes) <= 3 or math.prod(whole) > MOST_WORK_ITEMS:
        raise InputError(
            f"{key} must be one to three positive sizes, of at most {MOST_WORK_ITEMS:,} work-items in all, not "
            f"{excerpt(text)}.{why} A size may use + - * / and {numbers.choices}."
        )
    return whole


def launch_sizes(params: ExampleParams, numbers: Numbers) -> tuple[Shape, Shape | None]:
    """The global size, rounded up to whole work-groups, and the local size."""
    run = params.run
    total = _sizes("global-size", run.global_size or "outputs", numbers)
    if run.local_size is None:
        return total, None
    local = _sizes("local-size", run.local_size, numbers)
    if len(local) != len(total):
        raise InputError(f"local-size has {len(local)} dimensions, and global-size {len(total)}. Give as many of each.")
    return tuple(-(-size // group) * group for size, group in zip(total, local, strict=True)), local
