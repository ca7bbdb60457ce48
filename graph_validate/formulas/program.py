"""Turn a graph into layers that a target runs one after another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile, groupby

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Shape, numpy_dtype
from graph_validate.core.tensors import MAX_RANK, Layer, Program, Step, plain_spec
from graph_validate.formulas.graph import ELEMENTWISE, Line, Node, ordered
from graph_validate.formulas.moves import concatenated
from graph_validate.formulas.steps import applied, constant, converted, reshaped

ROLES = "input", "other", "third", "fourth"
OWN_ROLES = {"where": ("condition", "input", "other"), "gather": ("input", "indices")}
NARROW_TYPES = "bool", "int8", "uint8", "int16"


def _inputs(node: Node) -> Sequence[Node]:
    if node.applied:
        return node.applied.operands
    return node.inputs[:1] if node.primitive == "either" else () if node.primitive == "opaque" else node.inputs


def _flat_gather(node: Node) -> Node:
    """Rewrite a gather on flat tensors, since our layer has one list of indices for all rows."""
    (x, indices), axis = node.inputs, node.attrs["axis"]
    steps = [math.prod(x.shape[at + 1 :]) for at in range(x.rank)]
    rows = np.indices((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sparse=True)
    starts = constant(sum(row * step for row, step in zip(rows, steps, strict=True)), "int32")
    places = applied("add", starts, applied("mul", indices, steps[axis]) if steps[axis] > 1 else indices)
    flat = reshaped(x, (x.size,)), reshaped(places, (node.size,))
    return replace(node, inputs=flat, shape=(node.size,), attrs={"axis": 0})


def _rewritten(node: Node) -> Node | None:
    """Return the same values from steps that targets have, or None if the step needs no rewriting."""
    primitive, inputs = node.primitive, node.inputs
    if primitive == "gather" and inputs[1].type != "int32":
        return replace(node, inputs=(inputs[0], converted(inputs[1], "int32")))
    if primitive == "gather" and inputs[1].size != inputs[1].shape[node.attrs["axis"]]:
        return _flat_gather(node)
    if primitive == "concat" and len(inputs) > len(ROLES):
        groups = (inputs[at : at + len(ROLES)] for at in range(0, len(inputs), len(ROLES)))
        return replace(
            node, inputs=tuple(converted(concatenated(group, node.attrs["axis"]), node.type) for group in groups)
        )
    if primitive in ("minimum", "maximum", "reduce-max", "where") and node.type in NARROW_TYPES:
        # Libraries compute on few integer types, but convert between all.
        kept = 1 if primitive == "where" else 0  # the condition keeps its type
        wide = *inputs[:kept], *(converted(each, "int32") for each in inputs[kept:])
        return converted(replace(node, inputs=wide, type="int32"), node.type)
    if primitive == "mul" and inputs[0] is inputs[1] and node.type in FLOATS:
        return replace(node, primitive="square", inputs=inputs[:1])  # libraries look for it, to fuse a norm
    return None


def _axis_groups(node: Node) -> list[list[int]]:
    """Return the first input's axes that make each axis of the layer. Past MAX_RANK, like neighbours are joined."""
    attrs, axes = node.attrs, range(node.rank)
    if node.rank <= MAX_RANK:
        return [[axis] for axis in axes] or [[]]
    if node.primitive == "transpose":
        order = [axis for axis in attrs["perm"] if node.inputs[0].shape[axis] > 1]
        kinds: dict[int, object] = {axis: order.index(axis) - at for at, axis in enumerate(sorted(order))}
    else:
        alone, reduced = axes[-2:] if node.primitive == "matmul" else [attrs.get("axis")], attrs.get("axes", ())
        long = [[each.shape[axis] > 1 for each in (node, *node.inputs)] for axis in axes]
        needed = (axis for axis in axes if any(long[axis]) or axis in (*alone, *reduced))
        kinds = {axis: axis if axis in alone else (long[axis], axis in reduced) for axis in needed}
    return [list(group) for _, group in groupby(kinds, kinds.get)] or [[]]


def _layer_of(node: Node, roles: Sequence[str]) -> Layer:
    groups, attrs = _axis_groups(node), dict(node.attrs)
    place = {axis: at for at, group in enumerate(groups) for axis in group}
    *shapes, output = (
        tuple(math.prod(each.shape[axis] for axis in group) for group in groups) for each in (*node.inputs, node)
    )
    if "axis" in attrs:
        attrs["axis"] = place[attrs["axis"]]
    if "axes" in attrs:  # from the end, as exporters count them
        attrs = {"axes": tuple(sorted({place[axis] - len(groups) for axis in attrs["axes"]})), "keep-dims": True}
    elif node.primitive == "transpose":
        attrs["perm"] = tuple(dict.fromkeys(place[axis] for axis in attrs["perm"] if axis in place))
        output = tuple(shapes[0][axis] for axis in attrs["perm"])
    elif node.primitive == "slice":
        end = attrs["start"] + attrs["step"] * output[attrs["axis"]]
        ends = (end if end >= 0 else -node.inputs[0].size - 1,)
        attrs = {"axes": (attrs["axis"],), "starts": (attrs["start"],), "ends": ends, "steps": (attrs["step"],)}
    elif node.primitive == "gather":
        shapes[1] = (node.inputs[1].size,)
    elif node.primitive == "matmul":
        attrs = {"transpose-input": False, "transpose-other": False}
    elif node.primitive in ELEMENTWISE:
        shapes = _as_written(node, shapes)
    inputs = {role: plain_spec(shape, each.type) for role, shape, each in zip(roles, shapes, node.inputs, strict=False)}
    inputs = {role: inputs[role] for role in ROLES if role in inputs} | inputs  # the first gives a layer its type
    return Layer(node.primitive, attrs, inputs, {"output": plain_spec(output, node.type)})


def _as_written(node: Node, shapes: Sequence[Shape]) -> list[Shape]:
    """Drop the axes that broadcasting has put in front: libraries fuse a bias of rank 1, or a factor of rank 0."""
    largest = max(node.inputs, key=lambda each: (each.size, each.primitive != "constant"))
    return [
        tuple(dropwhile(lambda size: size == 1, shape))
        if each is not largest and each.primitive in ("constant", "reshape")
        else shape
        for each, shape in zip(node.inputs, shapes, strict=True)
    ]


class _Builder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.constants: dict[str, Array] = {}
        self._names: dict[Node, str] = {}

    def name_of(self, output: Node, line: Line | None = None) -> str:
        """Return the name of the node's tensor, and add the steps that lead to it, as from `line` if that is given."""
        for node in ordered([output], lambda node: () if node in self._names else _inputs(node)):
            if node not in self._names:
                self._names[node] = self._added(node, line or node.line)
        return self._names[output]

    def _added(self, node: Node, line: Line | None) -> str:
        name = f"{node.primitive}:{len(self._names)}"  # no operand's name has a colon
        sources = [self._names[each] for each in _inputs(node)]
        roles = OWN_ROLES.get(node.primitive, ROLES)
        if node.applied:
            layer, roles = node.applied.layer, tuple(node.applied.layer.inputs)
        elif node.primitive == "operand":
            return str(node.attrs["name"])
        elif node.primitive == "constant":
            with np.errstate(over="ignore"):
                self.constants[name] = node.attrs["value"].astype(numpy_dtype(node.type))
            return name
        elif node.primitive in ("reshape", "either"):
            return sources[0]
        elif node.primitive == "opaque":
            layer = Layer(node.attrs.get("name", "opaque"), {}, {}, {})
        elif rewritten := _rewritten(node):
            return self.name_of(rewritten, line)
        else:
            layer = _layer_of(node, roles)
        origin = f"{layer.operator} at {line}" if line else layer.operator
        self.steps.append(Step(layer, dict(zip(roles, sources, strict=False)), name, origin))
        return name

    def result(self, node: Node) -> str:
        """Return an output's name. An operand or a constant is copied, so that every output comes from the target."""
        if (name := self.name_of(node)) in {step.name for step in self.steps}:
            return name
        flat = Node("reshape", (node,), (node.size,), node.type)
        return self.name_of(Node("slice", (flat,), flat.shape, node.type, {"axis": 0, "start": 0, "step": 1}, None))


def program_of(layer: Layer, outputs: Mapping[str, Node]) -> Program:
    """Return the program that computes the outputs. A target that lacks one of its steps must decline it."""
    builder = _Builder()
    results = {name: builder.result(outputs[name]) for name in layer.outputs}
    return Program(tuple(builder.steps), builder.constants, results)
