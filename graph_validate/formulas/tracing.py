"""Run a function on stand-ins, to get the graph of what it computes."""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any

import numpy as np

from graph_validate.core.dtypes import FLOATS
from graph_validate.core.errors import InputError, TargetError, UnsupportedError
from graph_validate.core.limits import MAX_STEPS, check_elements
from graph_validate.formulas.graph import Line, Node, is_users, ordered
from graph_validate.formulas.stand_in import StandIn
from graph_validate.formulas.steps import converted

MOST_SLACK = 0.01


def placed(error: BaseException, function: object = None) -> str:
    """Return the error's message, with the user's innermost line, or else the first line of their `function`."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if is_users(each.filename)]
    # numpy hides what a stand-in said of an assignment behind a message of its own.
    cause = error.__cause__ if isinstance(error.__cause__, TypeError) else error
    plain = isinstance(cause, TypeError | ValueError | IndexError | AttributeError | UnsupportedError | SyntaxError)
    said = str(cause) if plain else f"{type(cause).__name__}: {cause}"
    lines = [Line(each.filename, each.lineno or 0) for each in frames]
    if not lines and (code := getattr(function, "__code__", None)) and is_users(code.co_filename):
        lines = [Line(code.co_filename, code.co_firstlineno)]
    own = [line for line in lines if "-packages" not in line.source] or lines
    return f"{said.strip().removesuffix('.')}." + (f"\n  at {own[-1]}" if own else "")


def traced(
    function: Callable[..., Any],
    name: str,
    operands: Sequence[Node],
    outputs: Sequence[str],
    float_type: str | None,
    keywords: Mapping[str, Any],
) -> dict[str, Node]:
    """A float output has `float_type`, unless the function ends by casting it. Raises InputError."""
    try:
        with np.errstate(all="ignore"), redirect_stdout(sys.stderr):
            returned = function(**{each.attrs["name"]: StandIn(each) for each in operands}, **keywords)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        nodes = [each.node for each in results if isinstance(each, StandIn)]
    except (TargetError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} cannot be traced: {placed(error, function)}") from None
    if len(nodes) < len(results):
        raise InputError(f"{name} returns something that follows from no operand. Return tensors, or a tuple of them.")
    if len(nodes) != len(outputs):
        example = " ".join("abcdefghijklmnopqrstuvwxyz"[: len(nodes)])
        raise InputError(
            f'{name} returns {len(nodes)} tensors, not {len(outputs)}. Name each, as in outputs="{example}".'
        )
    for at, node in enumerate(nodes):
        if float_type and node.type in FLOATS and not results[at].is_cast:
            nodes[at] = converted(node, float_type)
    steps = ordered(nodes)
    if len(steps) > MAX_STEPS:
        raise InputError(f"{name} has {len(steps):,} steps; the limit is {MAX_STEPS:,}. Use shorter loops.")
    largest = max(steps, key=lambda node: node.size)
    check_elements(f"tensor at {largest.line}", largest.shape)
    return dict(zip(outputs, nodes, strict=True))


def with_rounded_keywords(
    trace: Callable[[Mapping[str, Any]], dict[str, Node]], keywords: Mapping[str, Any]
) -> dict[str, Node]:
    """A kernel may get a keyword as a float32, whose rounding can grow in a constant such as 1 - beta.

    A second trace shows how much, which each such constant then has as its `slack`.
    """
    graphs, step = trace(keywords), 1 + 2 * FLOATS["f32"].unit_roundoff
    steps = ordered(graphs.values())
    for name, value in keywords.items():
        if isinstance(value, float) and abs(value) < FLOATS["f32"].max and float(np.float32(value)) != value:
            with suppress(InputError), np.errstate(invalid="ignore"):  # it may choose a branch or a shape
                others = ordered(trace({**keywords, name: value * step}).values())
                if [(each.primitive, each.shape) for each in steps] == [
                    (each.primitive, each.shape) for each in others
                ]:
                    for node, other in zip(steps, others, strict=True):
                        _note_slack(node, other)
    return graphs


def _note_slack(node: Node, other: Node) -> None:
    if node.primitive == "constant" and node.type in FLOATS:
        moved = np.nan_to_num(np.abs(node.attrs["value"] - other.attrs["value"]), posinf=0)
        # A constant that jumps, such as a whole number from the keyword, is no rounding of it.
        moved = np.where(moved < MOST_SLACK * np.abs(node.attrs["value"]), moved, 0)
        if moved.any():
            node.attrs = {**node.attrs, "slack": node.attrs.get("slack", 0) + moved}
