"""Go through a model's operators in order, holding each tensor only until its last use."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple, TypeAlias

from graph_validate.core.errors import InputError, TargetError, UnsupportedError
from graph_validate.model.cases import Cases, label_of
from graph_validate.model.network import WITHIN, Network, Node
from graph_validate.model.overflow import Overflows
from graph_validate.model.steps import Call, Precision
from graph_validate.model.tensors import Tensor, squeezed
from graph_validate.report.preparing import counting
from graph_validate.targets.base import refuse_if


class Unknown(NamedTuple):
    """A tensor whose right values we cannot tell."""

    reason: str


Held: TypeAlias = Tensor | Unknown


def steps_of(node: Node, tensors: Sequence[Held]) -> list[Tensor]:
    """Return the node's own steps on the way to these tensors, each after the steps that feed it."""
    found: dict[Tensor, bool] = {}

    def visit(tensor: Tensor) -> None:
        if tensor not in found:
            for each in tensor.inputs:
                visit(each)
            found[tensor] = tensor.step is not None and tensor.step.node == node.index

    for tensor in tensors:
        if isinstance(tensor, Tensor):
            visit(tensor)
    return [tensor for tensor, own in found.items() if own]


def layer_of(step: Tensor) -> str:
    assert step.step is not None
    return step.step.params.layer.operator


class Walk:
    def __init__(self, network: Network, inputs: Mapping[str, Held], precision: Precision, cases: Cases) -> None:
        self.network, self.precision, self.cases = network, precision, cases
        self.held: dict[str, Held] = dict(inputs)
        self.labels: dict[int, str] = {}
        self._overflows = Overflows(network)
        self.lowerings = import_module(f"graph_validate.model.{network.format}.lowerings")
        # A shape was made up, or follows from a rounded value, so a later misfit says nothing of the model.
        self.guessed = False
        # TFLite gives every shape, and they hold unless an input has other sizes.
        self.shapes_hold = network.format == "tflite" and all(
            each.shape == network.tensors[key].fixed_shape for key, each in inputs.items() if isinstance(each, Tensor)
        )

    def visit(self, node: Node) -> None:
        raise NotImplementedError

    def run(self) -> None:
        last_uses = {key: node for node in self.network.nodes for key in (*node.outputs, *node.inputs)}
        for node in counting("working out operator", self.network.nodes):
            self.visit(node)
            for key in (*node.inputs, *node.outputs):
                if last_uses[key] is node:
                    self.held.pop(key, None)
        for operator, finding in self._overflows.reaching_outputs():
            self.cases.add_overflow(operator, finding)

    def follow_overflow(self, node: Node, key: str, held: Tensor, ours: Tensor | None = None) -> None:
        """Track overflow into an output. `held` is the runtime's tensor, and `ours` must not be cut loose yet."""
        parts = [] if ours is None else [*steps_of(node, [ours]), *([ours.core] if not node.relabels else [])]
        self._overflows.follow(node, key, held, parts)

    def _operand(self, key: str) -> Held:
        name, dtype, _, quant, load, *_ = declared = self.network.tensors[key]
        if key in self.held or load is None or dtype is None or declared.fixed_shape is None:
            return self.held.get(key) or Unknown(f"It reads {name!r}, which is no tensor of numbers that we know.")
        return Tensor(declared.fixed_shape, dtype, load, quant=quant)

    def call_of(self, node: Node, dumped: Callable[[int, Tensor], Tensor] = lambda slot, ours: ours) -> Call | Unknown:
        held = {place: self._operand(key) for place, key in enumerate(node.inputs) if key}
        operands = {place: each for place, each in held.items() if isinstance(each, Tensor)}
        outputs = [self.network.tensors[key] for key in node.outputs]
        live = self.network.live.intersection(node.outputs)
        unknown = next((each for each in held.values() if isinstance(each, Unknown)), None)
        return unknown or Call(node, operands, outputs, self.precision, bool(live), dumped)

    @contextmanager
    def fitting(self, call: Call) -> Iterator[None]:
        """Explain the arbitrary errors that a lowering raises on a damaged file or an input of the wrong size."""
        try:
            yield
        except (InputError, UnsupportedError, TargetError, MemoryError):
            raise
        except Exception as error:
            if os.environ.get("GRAPH_VALIDATE_TRACEBACK") and not isinstance(error, ValueError):
                raise
            node, names = call.node, (self.network.tensors[call.node.inputs[at]].name for at in call.operands)
            shapes = ", ".join(
                f"{name!r} {each.shape}" for name, each in zip(names, call.operands.values(), strict=True)
            )
            problem = f"Operator {node.index} ({node.kind}) cannot take its tensors, {shapes}: {error}."
            refuse_if(node.attrs.get(WITHIN), f"A step of its definition, {node.kind}, does not fit: {error}.")
            if self.guessed:
                raise UnsupportedError(f"{problem} The shape of an earlier output had to be guessed.") from None
            advice = "Is the model damaged, or an input of the wrong shape?"
            raise InputError(f"{self.network.path}: {problem} {advice}") from None

    def lowered(self, call: Call) -> list[Held]:
        """Return a tensor or an Unknown for each output of the operator, before any fused activation."""
        node = call.node
        self.labels[node.index] = label_of(self.network.by_index.get(node.index, node))
        try:
            refuse_if(node.refusal, node.refusal)
            refuse_if(node.is_random, "It is random, so no value of it is right or wrong.")
            with self.fitting(call):
                tensors: list[Tensor] = [call[0]] if node.passes_on else self.lowerings.lower(call)
                outputs = [
                    self._as_declared(call, slot, each) for slot, each in enumerate(tensors[: len(node.outputs)])
                ]
        except UnsupportedError as error:
            return [Unknown(str(error))] * len(node.outputs)
        waiting = list(outputs)
        while waiting:
            if (tensor := waiting.pop()).operator < 0:
                tensor.operator, waiting = node.index, [*waiting, *tensor.inputs]
        if node.index not in self.network.folded and len(layers := set(map(layer_of, steps_of(node, outputs)))) == 1:
            self.labels[node.index] = layers.pop()
        further = Unknown(f"No layer of ours gives that output of {node.kind}.")
        return [*outputs, *[further] * (len(node.outputs) - len(outputs))]

    def _as_declared(self, call: Call, slot: int, tensor: Tensor) -> Tensor:
        declared = call.outputs[slot]
        if self.shapes_hold and not declared.is_inner and declared.shape and declared.shape == declared.fixed_shape:
            assert declared.fixed_shape is not None
            if squeezed(tensor.shape) != squeezed(declared.fixed_shape):
                raise ValueError(f"they give {tensor.shape}, but {declared.name!r} has shape {declared.shape}")
        return tensor.coded(declared.quant)
