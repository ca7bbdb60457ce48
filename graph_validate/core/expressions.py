"""Arithmetic on named numbers, as users write it in a shape or among a kernel's arguments."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from graph_validate.core.errors import did_you_mean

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


class Expressions:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self.names = names

    def _known(self, scope: Mapping[str, Any]) -> list[str]:
        return list(scope)

    def _member(self, scope: Any, name: str) -> Any:
        if not isinstance(scope, Mapping):
            raise ValueError(f"only a tensor has a .{name}.")
        if name not in scope:
            raise ValueError(f"{name} is not known.{did_you_mean(name, self._known(scope))}")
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
                if real or isinstance(a + b, float):
                    return a / b
                return -(-a // b)  # rounded up, so that a tile covers the tail
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._number(left, real), self._number(right, real))
        raise ValueError("only names, numbers, min, max and + - * / // % << >> are allowed.")

    def _number(self, node: ast.expr, real: bool) -> int | float:
        if not isinstance(value := self._value(node, real), int | float):
            example = ".size" if isinstance(value, Mapping) else "[0]"
            raise ValueError(f"{ast.unparse(node)} is no number, as {ast.unparse(node)}{example} would be.")
        return value

    def value(self, text: str, real: bool = False, listed: bool = False) -> Any:
        """Evaluate the text to a number, or with `listed` also to a tuple such as input.shape. Raises ValueError."""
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
