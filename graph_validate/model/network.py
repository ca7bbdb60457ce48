"""A model as a reader gives it, whatever its format."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError
from graph_validate.model.tensors import DType, Scales

WITHIN = ".within"  # the attribute that marks a node as a part of an operator's definition, not of the model


class Declared(NamedTuple):
    """What the file says of a tensor."""

    name: str
    dtype: "DType | None" = None
    shape: tuple[int | str, ...] | None = None  # a text stands for a size that is left open, and may name it
    quant: Scales | None = None
    load: Callable[[], Array] | None = None  # reads a constant's values
    usual_shape: tuple[int, ...] | None = None  # if the file also gives defaults for the open sizes
    foreign: bool = False  # it is no tensor of numbers, but text or a sequence, say
    is_inner: bool = False  # it lies inside a branch, a loop or a function

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if sizes == self.shape else self.usual_shape


@dataclass(frozen=True)
class Node:
    """One operator. It refers to tensors by their keys, and an empty key stands for an omitted tensor."""

    index: int
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    activation: str = "none"  # a fused activation
    relabels: bool = False  # it gives the same values another shape
    measures: bool = False  # it reads only the shape of its input
    is_random: bool = False
    finds: bool = False  # the length of its output follows from the values of its input
    passes_on: bool = False  # its output is its first input. Other inputs are the conditions that chose it
    refusal: str = ""  # why it cannot be judged, whatever its tensors are


@dataclass(frozen=True)
class Network:
    path: str
    format: str  # the package under `model` that reads, lowers and runs it
    nodes: Sequence[Node]  # in topological order
    tensors: Mapping[str, Declared]  # by key: the name in ONNX, and the index in TFLite
    inputs: Sequence[str]
    outputs: Sequence[str]
    files: Sequence[str] = ()  # the external files that hold its weights
    defaults: Sequence[str] = ()  # inputs that have a stored value, for when none is fed
    states: Sequence[str] = ()  # tensors that the runtime keeps from one run to the next
    # By index, the operators that unfolding has replaced. Several of the replacing nodes may share one index.
    folded: Mapping[int, Node] = field(default_factory=dict)
    exposable: Sequence[Node] | None = None  # the operators whose outputs a library can give, if not all

    def names(self, keys: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.tensors[key].name or key for key in keys if key)

    @cached_property
    def by_index(self) -> dict[int, Node]:
        return {**{node.index: node for node in self.nodes}, **self.folded}

    @cached_property
    def live(self) -> frozenset[str]:
        """The tensors that depend on the values of an input."""
        live = set(self.inputs)
        for node in self.nodes:
            if node.is_random or (not node.measures and live.intersection(node.inputs)):
                live.update(filter(None, node.outputs))
        return frozenset(live)

    @cached_property
    def used(self) -> frozenset[str]:
        """The outputs, and the tensors that they depend on."""
        used = set(self.outputs)
        for node in reversed(self.nodes):
            if used.intersection(node.outputs):
                used.update(filter(None, node.inputs))
        return frozenset(used)

    @cached_property
    def computing(self) -> dict[int, Node]:
        """The operators that coverage counts."""
        live = (node for node in self.nodes if not node.relabels and self.live.intersection(node.outputs))
        return {node.index: self.by_index[node.index] for node in live}


def check_order(network: Network, outer: Iterable[str] = ()) -> None:
    """Check that each tensor is made before it is read. `outer` are the tensors of the enclosing graphs."""
    made = {"", *network.inputs, *outer, *(key for key, each in network.tensors.items() if each.load or each.foreign)}

    def check(reader: str, keys: Sequence[str], sources: Container[str]) -> None:
        if lost := next((key for key in keys if key not in sources or key not in network.tensors), None):
            name = network.tensors[lost].name if lost in network.tensors else lost
            raise InputError(f"{network.path} is damaged: {reader} has the tensor {name!r}, which comes from nowhere.")

    check("the graph", network.inputs, network.tensors)
    for node in network.nodes:
        check(f"operator {node.index} ({node.kind})", node.inputs, made)
        check(f"operator {node.index} ({node.kind})", node.outputs, network.tensors)
        made.update(node.outputs)
    check("the graph", network.outputs, made)


def checked(network: Network) -> Network:
    """Return a model's main graph, after checking that it has operators and that they are in order."""
    if not network.nodes:
        raise InputError(f"{network.path} has no operators. Is it a model, and whole?")
    check_order(network)
    return network
