"""A formula's values with no limits, which is many times quicker. One step may be spoilt on purpose."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import TensorSpec
from graph_validate.formulas.graph import MOVES, Node
from graph_validate.formulas.steps import reshaped
from graph_validate.reference.expected import TILE_ELEMENTS
from graph_validate.reference.formulas.estimate import Estimate
from graph_validate.reference.formulas.expected import Operands
from graph_validate.reference.formulas.long_sums import in_runs
from graph_validate.reference.formulas.needs import Box, is_long_sum, whole_box
from graph_validate.reference.formulas.opaque import held, own_part
from graph_validate.reference.formulas.reader import moved
from graph_validate.reference.formulas.rules import RULES
from graph_validate.reference.formulas.tiles import boxes, cropped, estimates


class Spoilt(NamedTuple):
    step: Node | None = None
    first_input: Callable[[Array], Array] = np.asarray
    result: Callable[[Array], Array] = np.asarray


def _by_rule(node: Node, box: Box, inputs: Sequence[Estimate]) -> Estimate:
    return Estimate(np.asarray(RULES[node.primitive].value(node, *(x.value for x in inputs))))


def exact_output(output: Node, spec: TensorSpec, operands: Operands, spoilt: Spoilt) -> Array:
    """Return the output tensor in float32, with the `spoilt` step changed."""

    def step(node: Node, box: Box, inputs: Sequence[Estimate]) -> Array:
        if node.primitive in MOVES:
            return moved(node, tuple(map(len, box)), inputs).value
        if not node.inputs:
            given = node.attrs["value"] if node.primitive == "constant" else operands[node.attrs["name"]]
            values = given.value if isinstance(given, Estimate) else given
            return cropped(values.reshape(node.shape), box, whole_box(node.shape)).astype(np.float64)
        if node.primitive == "opaque":
            own = own_part(node, box)
            return held(node, own, own.outcome(*(x.value for x in inputs)).value)
        return (in_runs(node, box, read, _by_rule, 1) if is_long_sum(node) else _by_rule(node, box, inputs)).value

    def read(node: Node, box: Box, inputs: Sequence[Estimate]) -> Estimate:
        if node is not spoilt.step:
            return Estimate(step(node, box, inputs))
        changed = [*(Estimate(spoilt.first_input(x.value)) for x in inputs[:1]), *inputs[1:]]
        return Estimate(spoilt.result(step(node, box, changed)))

    result = np.empty(spec.shape, np.float32)
    output = (
        Node("reshape", (output,), spec.shape, output.type) if output is spoilt.step else reshaped(output, spec.shape)
    )
    for box, y in estimates(output, boxes(output, spec.column_axis, TILE_ELEMENTS), read):
        result[tuple(slice(part.start, part.stop) for part in box)] = y.value
    return result
