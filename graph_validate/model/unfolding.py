"""Put the operators of branches, loops and functions in the place of those that hold them.

Which branch is taken, and how often a loop turns, follows from the dump's values or else from ours. The result is
a plain graph. Its new operators are numbered after the model's own, and keep their numbers in each turn of a loop.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, TypeAlias, cast

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError, UnsupportedError
from graph_validate.model.network import WITHIN, Declared, Network, Node, check_order
from graph_validate.model.recipes import activated, has_values
from graph_validate.model.steps import Precision
from graph_validate.model.tensors import DEEPEST, Tensor
from graph_validate.model.values import dtype_in, read_tensor, shape_in
from graph_validate.model.walk import Held, Unknown, Walk
from graph_validate.targets.base import refuse_if

MOST_OPERATORS = 50_000  # the most that unfolding may add; judging so many takes minutes
MOST_NESTED = 40  # a function that calls itself would never end
# The index of each inner operator, by its owner's index, the name of the owner's body, and its place in that body.
Numbers: TypeAlias = dict[tuple[int, str, int], int]


class _EndlessError(UnsupportedError):
    """Unfolding has passed its limits. The outermost operator is then left folded."""


def control_of(network: Network) -> Any:
    """Return the module that knows which operators of the network's format hold others."""
    return import_module(f"graph_validate.model.{network.format}.control")


class Unfolder(Walk):
    """A walk that computes only the tensors that a branch, a loop or a function needs in order to be unfolded."""

    def __init__(
        self, network: Network, inputs: Mapping[str, Held], float_type: str, specs: Mapping[str, str], numbers: Numbers
    ) -> None:
        self.tensors, self.defaults, self.states = dict(network.tensors), list(network.defaults), list(network.states)
        own = replace(network, tensors=self.tensors)
        super().__init__(own, inputs, Precision({"type": float_type}), cast(Any, None))  # this walk makes no cases
        self._control, self._specs, self._numbers = control_of(network), specs, numbers
        self._nodes: list[Node] = []
        self._of_the_model: list[Node] = []  # like `_nodes`, with each operator in place of its definition
        self._makers: dict[str, int] = {}  # by tensor: the place in `_nodes` of the node that makes it
        self._folded: dict[int, Node] = {}
        self._nesting = 0
        self.variables: dict[str, str] = {}  # for the format's own use

    def _dumped(self, key: str) -> bool:
        declared, spec = self.tensors[key], self._specs.get(key)
        if spec and key not in self.held and not declared.foreign and (shape := shape_in(spec)) is not None:
            own = declared.fixed_shape
            shape = own if own is not None and math.prod(own) == math.prod(shape) else shape
            dtype, float_type = declared.dtype or dtype_in(spec), self.precision.float_type
            self.held[key] = read_tensor(spec, declared.name, shape, dtype, declared.quant, float_type)
        return key in self.held

    def tensor(self, key: str) -> Tensor:
        waiting, needed = [key], set[int]()
        while waiting:
            if not self._dumped(each := waiting.pop()) and each in self._makers and self._makers[each] not in needed:
                needed.add(self._makers[each])
                waiting += filter(None, self._nodes[self._makers[each]].inputs)
        for place in sorted(needed):
            self.visit(self._nodes[place])
        if isinstance(held := self._operand(key), Unknown):
            raise UnsupportedError(f"We cannot tell {self.tensors[key].name!r}, which it depends on. {held.reason}")
        return held

    def value(self, key: str) -> Array:
        return self.tensor(key).value

    def visit(self, node: Node) -> None:
        call = self.call_of(node)
        outputs = [call] * len(node.outputs) if isinstance(call, Unknown) else self.lowered(call)
        if not isinstance(call, Unknown) and isinstance(outputs[0], Tensor):
            outputs[0] = activated(call, outputs[0], node.activation)
        for key, each in zip(node.outputs, outputs, strict=True):
            if isinstance(each, Tensor) and each.depth > DEEPEST and has_values(each):
                each.detach(each.value)
            self.held.setdefault(key, each)

    def new(self, declared: Declared, key: str) -> str:
        """Add an inner tensor and return its key, which is also its name. A `key` that is taken gets a suffix."""
        own, count = key, 1
        while own in self.tensors:
            own, count = f"{key}~{count}", count + 1
        self.tensors[own] = declared._replace(name=own, is_inner=True)
        return own

    def constant(self, values: Array) -> str:
        return self.new(Declared("", values.dtype, values.shape, load=lambda: values), f"constant {len(self.tensors)}")

    def add(self, node: Node) -> None:
        if self._nesting and (
            len(self._nodes) > len(self.network.nodes) + MOST_OPERATORS or self._nesting > MOST_NESTED
        ):
            raise _EndlessError(f"It unfolds into over {MOST_OPERATORS:,} operators, or over {MOST_NESTED} levels.")
        if not node.passes_on and self._control.holds_others(node):
            try:
                self._unfold(node)
                return
            except UnsupportedError as error:
                if self._nesting and isinstance(error, _EndlessError):
                    raise
                node = replace(node, refusal=str(error))
        self._makers |= dict.fromkeys(node.outputs, len(self._nodes))
        self._nodes.append(node)
        if not node.attrs.get(WITHIN):
            self._of_the_model.append(node)

    def _unfold(self, node: Node) -> None:
        counts, self._nesting = (len(self._nodes), len(self._of_the_model)), self._nesting + 1
        try:
            self._control.unfold(self, node)
        except (UnsupportedError, ValueError, IndexError) as error:
            del self._nodes[counts[0] :], self._of_the_model[counts[1] :]
            self._makers = {key: place for key, place in self._makers.items() if place < counts[0]}
            if isinstance(error, UnsupportedError | InputError):
                raise
            refuse_if(self._control.is_defined_by_steps(node), f"Its definition does not fit its inputs: {error}.")
            where = f"operator {node.index} ({node.kind})"
            raise InputError(f"{self.network.path} is damaged: {where} does not fit what it holds: {error}.") from None
        finally:
            self._nesting -= 1
        if not node.attrs.get(WITHIN):
            self._folded.setdefault(node.index, node)
            if self._control.is_defined_by_steps(node):
                self._of_the_model.append(node)

    def inline(self, owner: Node, part: str, body: Network, scope: Mapping[str, str], suffix: str) -> list[str]:
        """Add the body's operators, and return the keys of its outputs.

        `scope` has the keys of the body's inputs, and of the outer tensors that it reads.
        """
        check_order(replace(body, tensors=dict.fromkeys(scope, Declared("")) | dict(body.tensors)), scope)
        keys = {"": "", **scope}
        keys |= {key: self.new(each, key + suffix) for key, each in body.tensors.items() if key not in keys}
        self.states += map(keys.__getitem__, body.states)
        is_within = owner.attrs.get(WITHIN) or self._control.is_defined_by_steps(owner)
        for node in body.nodes:
            following = len(self.network.nodes) + len(self._numbers)
            index = owner.index if is_within else self._numbers.setdefault((owner.index, part, node.index), following)
            inputs, outputs = (tuple(map(keys.__getitem__, each)) for each in (node.inputs, node.outputs))
            self.add(
                replace(node, index=index, inputs=inputs, outputs=outputs, attrs={**node.attrs, WITHIN: is_within})
            )
        return [keys[key] for key in body.outputs]

    def pass_on(self, owner: Node, sources: Sequence[str], outputs: Iterable[str], conditions: Sequence[str]) -> None:
        """Copy each source to its output. The conditions are inputs too, so that their operators are judged with it."""
        attrs = {WITHIN: owner.attrs.get(WITHIN) or self._control.is_defined_by_steps(owner)}
        for source, key in zip(sources, outputs, strict=True):
            inputs = source, *dict.fromkeys(conditions)
            if key:
                self.add(Node(owner.index, owner.kind, inputs, (key,), attrs, relabels=not conditions, passes_on=True))

    def unfolded(self) -> Network:
        for node in self.network.nodes:
            self.add(node)
        exposable = self._control.exposable(self.network.nodes, self._of_the_model)
        own = {"defaults": self.defaults, "states": self.states, "folded": self._folded, "exposable": exposable}
        return replace(self.network, nodes=self._nodes, **cast(Any, own))


def holds_others(network: Network) -> bool:
    return any(map(control_of(network).holds_others, network.nodes))


def unfolded(
    network: Network,
    inputs: Mapping[str, Held],
    float_type: str = "f32",
    specs: Mapping[str, str] = {},
    numbers: Numbers | None = None,
) -> Network:
    """Return the network as a plain graph. `specs` are the tensors of a dump.

    Calls that share `numbers` give an operator the same index, whichever way a run goes.
    """
    if not holds_others(network):
        return network
    return Unfolder(network, inputs, float_type, specs, {} if numbers is None else numbers).unfolded()
