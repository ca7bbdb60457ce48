"""A case for each layer of a model, with its real weights and the activations that our reference computes."""

from contextlib import suppress

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.core.limits import check_elements
from graph_validate.model.cases import label_of
from graph_validate.model.inputs import seeded
from graph_validate.model.network import Node
from graph_validate.model.recipes import activated
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor, known
from graph_validate.model.walk import Held, Unknown, Walk, layer_of, steps_of


class OnTarget(Walk):
    def visit(self, node: Node) -> None:
        call, counts = self.call_of(node), node.index in self.network.computing
        if isinstance(call, Unknown):
            self._stand_in(node, None, [call] * len(node.outputs))
            return
        outputs = self.lowered(call)
        try:
            if isinstance(outputs[0], Tensor):
                outputs[0] = activated(call, outputs[0], node.activation)
        except UnsupportedError as error:
            outputs[0] = Unknown(str(error))
        if counts and call.live and not node.relabels and isinstance(outputs[0], Tensor):
            self._add_cases(call, [*steps_of(node, outputs), *(each.core for each in call.besides)])
        for key, each in zip(node.outputs, outputs, strict=True):
            if isinstance(each, Tensor) and (call.live or each.depth > 8):
                with self.fitting(call):
                    self.follow_overflow(node, key, each, each)
                    each.detach(each.value)
                each.filed = each.filed if node.relabels else None
        self._stand_in(node, call, outputs)

    def _list(self, node: Node, reason: str) -> None:
        """List the operator as unsupported only once, though a loop may reach it many times."""
        owner = self.network.by_index[node.index]
        if not self.cases.has_listed(owner):
            self.cases.add_listed(owner, label_of(owner), "unsupported", reason)

    def _add_cases(self, call: Call, steps: list[Tensor]) -> None:
        node = call.node
        if not steps:
            reason = call.refusal or f"No layer of ours stands for {node.kind}."
            self._list(node, f"{reason} It is judged only in a dump.")
        for step in steps:
            assert step.step is not None
            owner, layer = self.network.by_index[step.step.node], layer_of(step)
            try:
                with self.fitting(call):
                    self.cases.add_layer(owner, layer, layer, self.cases.layer_keys(step))
            except UnsupportedError as error:
                self.cases.add_listed(owner, layer, "unsupported", str(error))

    def _stand_in(self, node: Node, call: Call | None, outputs: list[Held]) -> None:
        """Hold the outputs. Unknown ones get substitute data, so that the layers behind them can still be tested."""
        first, theirs, made_up = outputs[0], list[Tensor](), False
        if call and any(key and isinstance(each, Unknown) for key, each in zip(node.outputs, outputs, strict=True)):
            with suppress(UnsupportedError):
                theirs = [] if node.is_random else self.lowerings.unchecked(call)  # a seed must give the same cases
        for slot, (key, each) in enumerate(zip(node.outputs, outputs, strict=True)):
            if key and isinstance(each, Unknown):
                made_up |= slot >= len(theirs)
                each = theirs[slot] if slot < len(theirs) else self._seeded(key, node, call) or each
            self.held[key] = each
        if isinstance(first, Unknown) and node.index in self.network.computing:
            more = " The operators after it get seeded data in place of its output." if made_up else ""
            self._list(node, first.reason + more)

    def _seeded(self, key: str, node: Node, call: Call | None) -> Tensor | None:
        declared, first = self.network.tensors[key], call and call.operands.get(0)
        dtype, shape = declared.dtype, declared.fixed_shape
        if first and (shape is None or dtype is None):  # most operators keep the shape of their first input
            dtype, shape, self.guessed = dtype or first.dtype, first.shape if shape is None else shape, True
        if dtype is None or shape is None:
            return None
        check_elements(f"output of operator {node.index} ({node.kind})", shape)
        return known(seeded(dtype, shape, np.random.default_rng(node.index)), quant=declared.quant)
