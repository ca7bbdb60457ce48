"""The contract of a target: prepare a layer once, then run it many times."""

from typing import NamedTuple

from graph_validate.core.dtypes import Array, Tensors
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding, Ran


class Poison(NamedTuple):
    fill: int  # the byte that the output holds before the kernel runs
    guard_front: bool  # a guard page can touch only one end of a buffer: the first byte's, or else the last's


class Run(NamedTuple):
    output: Array
    seconds: float
    faults: tuple[Finding, ...] = ()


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


def out_of_bounds(verb: str, buffer: str, side: str, distance: int) -> Finding:
    """`verb` is read or wrote. `side` is before, after, or inside for a buffer that is not the kernel's to write."""
    if side == "inside":
        return Finding("input-modified", f"The kernel wrote into its {buffer}, which it may only read.")
    place = f"{distance} bytes before the start" if side == "before" else f"{distance} bytes past the end"
    code = "out-of-bounds-write" if verb == "wrote" else "out-of-bounds-read"
    return Finding(code, f"The kernel {verb} out of bounds: at {place} of the {buffer} buffer.")
