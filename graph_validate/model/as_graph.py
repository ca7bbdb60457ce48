"""Convert the tensors of a model's lowerings to the graph of a formula."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, numpy_dtype
from graph_validate.core.errors import UnsupportedError
from graph_validate.formulas.graph import Line, Node, ordered
from graph_validate.formulas.stand_in import StandIn
from graph_validate.formulas.steps import cast, reshaped
from graph_validate.layers.formulas.applied import applied_layer
from graph_validate.model.network import Network
from graph_validate.model.tensors import CODE_NAMES, FLOAT_NAMES, Tensor, is_float
from graph_validate.reference.formulas.opaque import Opaque, Outcome


class Converter:
    def __init__(
        self,
        network: Network,
        float_type: str,
        leaf: Callable[[Tensor, str], Node | None],
        lines: Mapping[int, Line] = {},
    ) -> None:
        """`float_type` stands in for f32. `lines` are the user's source lines, by operator index.

        `leaf` gets a tensor and a name for it. If it returns a node, the graph is cut there.
        """
        self._network, self._float_type, self._leaf, self._lines = network, float_type, leaf, lines
        self.nodes: dict[Tensor, Node] = {}
        self._placed: set[Node] = set()

    def type_of(self, tensor: Tensor) -> str:
        name = tensor.dtype.name
        own = CODE_NAMES.get(name, name) if tensor.quant else FLOAT_NAMES.get(name, name)
        return self._float_type if own == "f32" else own

    def place(self, tensor: Tensor, node: Node) -> None:
        self.nodes[tensor] = node
        self._placed.add(node)

    def node(self, tensor: Tensor, name: str = "input") -> Node:
        if tensor not in self.nodes:
            self.nodes[tensor] = self._leaf(tensor, name) or self._step(tensor, name)
        return self.nodes[tensor]

    def line_of(self, index: int) -> Line:
        return self._lines.get(index) or Line(f"operator {index}, {self._network.by_index[index].kind}")

    def _step(self, tensor: Tensor, name: str) -> Node:
        index = tensor.step.node if tensor.step else tensor.operator
        source = self._network.by_index.get(index)
        roles = [f"{role} of operator {index}" for role in tensor.step.params.layer.inputs] if tensor.step else []
        names = roles or [name if source is None else f"an input of operator {index}"] * len(tensor.inputs)
        inputs = [self.node(each, own) for each, own in zip(tensor.inputs, names, strict=True) if each.size]
        result = reshaped(self._computed(tensor, inputs, source.kind if source else "operator"), tensor.shape)
        for new in ordered([result], lambda node: (each for each in node.inputs if each not in self._placed)):
            if new not in self._placed and source and new.inputs:
                new.line = self.line_of(index)
            self._placed.add(new)
        return result

    def _computed(self, tensor: Tensor, inputs: Sequence[Node], kind: str) -> Node:
        data_type = self.type_of(tensor)
        if tensor.step:
            return applied_layer(tensor.step.params, *inputs)
        if tensor.is_view:
            return inputs[0]
        if tensor.formula and all(each.type in (*FLOATS, "bool", "int32", "int64") for each in inputs):
            return cast(tensor.formula(*map(StandIn, inputs)).node, numpy_dtype(data_type))
        return Node("opaque", tuple(inputs), tensor.shape, data_type, {"own": _opaque(tensor, data_type), "name": kind})


def _opaque(tensor: Tensor, data_type: str) -> Opaque:
    """Wrap the tensor's function as an opaque step. The step must not keep the tensor's inputs alive."""
    compute, slack, shape, dtype = tensor.compute, tensor.slack, tensor.shape, tensor.dtype
    likes = [np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in tensor.inputs]
    form = FLOATS.get(data_type, FLOATS["f32"])

    def outcome(*arrays: Array) -> Outcome:
        given = iter(arrays)
        operands = [next(given).astype(like.dtype) if like.size else like for like in likes]
        try:
            value = np.asarray(compute(*operands)).astype(dtype).reshape(shape).astype(np.float64)
        except (UnsupportedError, ValueError, IndexError):  # a disturbed count or index gives another shape, or none
            return Outcome(np.zeros(shape), np.full(shape, np.nan))
        return Outcome(
            value, np.zeros(()) if slack is None else slack(form.unit_roundoff, value, *operands) + form.tiny
        )

    ends = (
        (-np.inf, np.inf) if is_float(dtype) or dtype.kind not in "iu" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return Opaque(outcome, exact=slack is None, monotonic=tensor.monotonic, ends=ends)
