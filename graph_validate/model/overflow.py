"""Follow inf and NaN through a model, from the operators whose finite results overflow their type."""

from collections.abc import Iterator, Sequence

import numpy as np

from graph_validate.core.results import Finding
from graph_validate.layers.formulas.applied import layer_outcome
from graph_validate.model.network import Network, Node
from graph_validate.model.tensors import Tensor, is_float


def _overflows(tensor: Tensor) -> bool:
    if not all(each.size for each in tensor.inputs):  # the maximum of nothing is rightly -inf
        return False
    if not (tensor.inputs and is_float(tensor.dtype) and np.isinf(tensor.value).any()):
        return False
    operands = [each.value for each in tensor.inputs]
    if tensor.step:
        with np.errstate(all="ignore"):
            exact = layer_outcome(tensor.step.params, *operands).value
        if (np.isfinite(exact) & np.isinf(tensor.value)).any():
            return True
        if not all(each.all() for each in operands):  # a division by zero is infinite in any type
            return False
    return all(np.isfinite(each).all() for each in operands)


class Overflows:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._origins: dict[str, frozenset[int]] = {}  # by tensor: the operators whose overflow may be in it

    def follow(self, node: Node, key: str, held: Tensor, parts: Sequence[Tensor] = ()) -> None:
        """Record which overflows reach an output. `held` is the runtime's tensor, and `parts` are our steps to it."""
        if key in self._network.live and is_float(held.dtype) and not np.isfinite(held.value).all():
            own = frozenset([node.index] if any(map(_overflows, parts)) else [])
            self._origins[key] = own.union(*(self._origins.get(each, ()) for each in node.inputs))

    def reaching_outputs(self) -> Iterator[tuple[int, Finding]]:
        """Yield the index and a finding for each operator whose overflow reaches an output of the model."""
        for key in self._network.outputs:
            message = (
                "Nothing was proved: a finite result overflows its type here, and inf or NaN reaches the model's "
                f"output {self._network.names([key])[0]!r}. Scale the data down, or keep this operator in a wider type."
            )
            yield from ((index, Finding("overflow", message)) for index in self._origins.get(key, ()))
