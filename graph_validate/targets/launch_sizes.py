"""The global and local size of a user's OpenCL kernel, which may be written in terms of the layer's sizes."""

import ast
import math
import operator
from collections.abc import Callable, Mapping

from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.params import ExampleParams
from graph_validate.targets.layer_struct import image_sizes

MOST_WORK_ITEMS = 2**32
LONGEST_TEXT = 200  # so that no nesting is deep enough to exhaust the parser's stack
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: -(-a // b),  # upward, so that a tile covers the tail
}


def _evaluate(node: ast.expr, names: Mapping[str, int]) -> int:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    if isinstance(node, ast.Name):
        return names[node.id]
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left, names), _evaluate(node.right, names))
    raise ValueError


def _sizes(key: str, text: str, names: Mapping[str, int]) -> Shape:
    try:
        sizes = tuple(
            _evaluate(ast.parse(part.strip()[:LONGEST_TEXT], mode="eval").body, names) for part in text.split(",")
        )
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1 or math.prod(sizes) > MOST_WORK_ITEMS or len(text) > LONGEST_TEXT:
        raise InputError(
            f"{key} must be one to three positive sizes, of at most {MOST_WORK_ITEMS:,} work-items in all, not "
            f"{excerpt(text)}. A size may use + - * / and {', '.join(names)}."
        )
    return sizes


def launch_sizes(params: ExampleParams) -> tuple[Shape, Shape | None]:
    """The global size, rounded up to whole work-groups, and the local size."""
    run, names = params.run, {**image_sizes(params.layer), "outputs": params.layer.output.size}
    total = _sizes("global-size", run.global_size or "outputs", names)
    if run.local_size is None:
        return total, None
    local = _sizes("local-size", run.local_size, names)
    if len(local) != len(total):
        raise InputError(f"local-size has {len(local)} dimensions, and global-size {len(total)}. Give as many of each.")
    return tuple(-(-size // group) * group for size, group in zip(total, local, strict=True)), local
