"""A graph of layers as one word, so that a command, a report or a suite can name it.

graph:x=input(3,5);c=constant(5,2);t=matmul(x,c);y=clip(t,min=0,max=1);output(y,t)
"""

import ast
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from graph_validate import ops
from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.limits import check_elements
from graph_validate.formulas.declaration import Formula, Operand, checked
from graph_validate.formulas.graph import Line, Node, place
from graph_validate.formulas.stand_in import StandIn
from graph_validate.formulas.steps import constant
from graph_validate.layers.formulas.operator import formula_operator
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import GRAPH, layer_name

OWN_KINDS = "input", "constant", "reshape", "qdq"
EIGHTHS = [each / 8 for each in range(-8, 9) if each]  # products and sums of these are exact in every type


class Step(NamedTuple):
    name: str
    kind: str  # a layer, or one of OWN_KINDS
    operands: tuple[str, ...] = ()
    sizes: Shape = ()
    keys: Mapping[str, Any] = {}

    def __str__(self) -> str:
        keys = (f"{name}={value}" for name, value in self.keys.items())
        words = *self.operands, *map(str, self.sizes), *(each.replace(" ", "") for each in keys)
        return f"{self.name}={self.kind}({','.join(words)})"


class Sketch(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{GRAPH}{';'.join(map(str, self.steps))};output({','.join(self.outputs)})"

    def pruned(self) -> "Sketch":
        """Return the graph without the steps that no output needs."""
        needed = set(self.outputs)
        for step in reversed(self.steps):
            if step.name in needed:
                needed.update(step.operands)
        return Sketch(tuple(step for step in self.steps if step.name in needed), tuple(dict.fromkeys(self.outputs)))


def _parsed_step(statement: Any) -> Step:
    (target,), call = statement.targets, statement.value
    operands = tuple(each.id for each in call.args if isinstance(each, ast.Name))
    keys = {
        each.arg: each.value.id if isinstance(each.value, ast.Name) else ast.literal_eval(each.value)
        for each in call.keywords
    }
    sizes = tuple(map(ast.literal_eval, call.args[len(operands) :]))
    return Step(target.id, call.func.id, operands, sizes, keys)


def parsed(text: str) -> Sketch:
    """Parse a graph's text. Nothing in the text is run."""
    try:
        body: Any = ast.parse(text.removeprefix(GRAPH)).body
        steps, last = tuple(map(_parsed_step, body[:-1])), body[-1].value
        sketch, is_whole = Sketch(steps, tuple(each.id for each in last.args)), last.func.id == "output"
    except (SyntaxError, ValueError, AttributeError, IndexError):
        is_whole = False
    if not is_whole:
        raise InputError(f"{excerpt(text)} is no graph. One looks like {GRAPH}x=input(3,5);y=relu(x);output(y)")
    made: set[str] = set()
    for step in (*steps, Step("", "input", sketch.outputs)):
        if step.kind not in OWN_KINDS and not layer_name(step.kind):
            raise InputError(f"The graph has {step.kind}, which is no layer, nor one of {', '.join(OWN_KINDS)}.")
        if unknown := [name for name in (*step.operands, step.name) if (name in made) == (name == step.name)]:
            raise InputError(f"The graph must make {unknown[0]} once, and before it reads it.")
        made.add(step.name)
    return sketch


def _constant(name: str, *shape: int, value: float | None = None) -> Array:
    """Draw a constant from its name, so small that a product with it stays about as large as the other operand."""
    check_elements(f"constant {name}", shape)
    if value is not None:
        return np.full(shape, value)
    drawn = np.random.default_rng(zlib.crc32(name.encode())).choice(EIGHTHS, shape)
    return np.asarray(drawn / 2 ** int(math.log2(math.prod(shape[1:])) / 2))


def _qdq(x: StandIn, *, codes: str, scale: float, offset: int = 0) -> StandIn:
    stored = ops.convert(x, output_type=codes, output_scale=scale, output_offset=offset)
    result: StandIn = ops.convert(stored, type=codes, scale=scale, offset=offset, output_type=x.node.type)
    return result


def traced(step: Step, made: Mapping[str, StandIn], float_type: str) -> StandIn:
    """Return the result of a step that is not an input."""
    arguments = *map(made.__getitem__, step.operands), *step.sizes
    if step.kind == "constant":
        return StandIn(constant(_constant(step.name, *step.sizes, **step.keys), float_type))
    own: dict[str, Any] = {"qdq": _qdq, "reshape": lambda x, *shape: x.reshape(shape)}
    result: StandIn = (own.get(step.kind) or getattr(ops, step.kind))(*arguments, **step.keys)
    place(result.node, Line(str(step)))
    return result


def stand_in(step: Step) -> StandIn:
    """Return the stand-in of an input, for uses that want only the shapes."""
    return StandIn(Node("operand", (), step.sizes, "f32", {"name": step.name, "domain": (None, None)}))


def _tensors(sketch: Sketch, /, **inputs: StandIn) -> dict[str, StandIn]:
    made, float_type = dict(inputs), next(iter(inputs.values())).node.type
    for step in (step for step in sketch.steps if step.kind != "input"):
        made[step.name] = traced(step, made, float_type)
    return made


def _inputs(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.kind == "input"]


def _shorter(sketch: Sketch) -> Iterator[Sketch]:
    """Yield the graph without one output, or its last steps, or its first ones, or one step in between."""
    steps, outputs = sketch
    made = _tensors(sketch, **{step.name: stand_in(step) for step in _inputs(steps)})
    yield from (Sketch(steps, tuple(each for each in outputs if each != lost)) for lost in outputs)
    layers = [step for step in steps if step.operands]
    yield from (Sketch(steps, (step.name,)) for step in layers if step.name not in outputs)
    for step in (step for step in reversed(layers) if step.name not in outputs):
        given = Step(step.name, "input", sizes=made[step.name].shape)
        yield Sketch(tuple(given if each is step else each for each in steps), outputs)
    for step in layers:
        for source in (name for name in step.operands if made[name].shape == made[step.name].shape):

            def skipping(names: Sequence[str], old: str = step.name, new: str = source) -> tuple[str, ...]:
                return tuple(new if name == old else name for name in names)

            yield Sketch(tuple(each._replace(operands=skipping(each.operands)) for each in steps), skipping(outputs))


def _simpler(sketch: Sketch) -> Iterator[str]:
    shorter = sorted((each.pruned() for each in _shorter(sketch)), key=lambda each: len(each.steps))
    return iter(dict.fromkeys(str(each) for each in shorter if any(step.operands for step in each.steps)))


@lru_cache(maxsize=64)
def graph_operator(text: str) -> Operator:
    sketch = parsed(text)
    if unused := set(map(str, sketch.steps)) - set(map(str, sketch.pruned().steps)):
        raise InputError(f"No output of the graph follows from {min(unused)}, so it would be ignored.")
    if any(step.operands or step.keys for step in _inputs(sketch.steps)):
        raise InputError("An input of a graph takes only its sizes, as in x=input(3,5).")

    def graph(**inputs: StandIn) -> list[StandIn]:
        return list(map(_tensors(sketch, **inputs).__getitem__, sketch.outputs))

    operands = {step.name: Operand(" ".join(map(str, step.sizes))) for step in _inputs(sketch.steps)}
    formula = checked(Formula(graph, "graph", operands, sketch.outputs if len(sketch.outputs) != 1 else ("output",)))
    return replace(formula_operator(formula, text), simpler=partial(_simpler, sketch))
