"""The contract of a target: prepare a layer once, then run it many times."""

from graph_validate.core.dtypes import Array, Tensors
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.devices.launch import Poison, Run


class Backend:
    """Methods raise UnsupportedError, TargetError or KernelError."""

    poisons = False  # whether `run` fills the output first

    def prepare(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Ran:
        raise NotImplementedError

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        """`feed` holds the input, and the weights and bias if they are graph inputs. None repeats the last one."""
        raise NotImplementedError

    @property
    def alive(self) -> bool:
        return True

    def close(self) -> None:
        pass
