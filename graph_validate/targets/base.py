"""The contract of a target: prepare a layer once, then run it many times."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets.layer_struct import LAYERS

T = TypeVar("T")


class Turn(NamedTuple):
    """A layer to prepare, and a feed for each of its runs."""

    params: ExampleParams
    operands: Tensors
    feeds: Sequence[Tensors]


class StandAlone(NamedTuple):
    """Everything that is needed to run a case without this package."""

    file_name: str
    model: bytes
    feeds: Tensors
    code: str  # defines run(path, feeds), which returns the results in order
    results: Mapping[str, tuple[int, TensorSpec]]  # by output: its index in the results, and its spec in our layout
    layout: str = ""  # of the results that are images


class Backend:
    """The base class of every target. Its methods raise UnsupportedError, TargetError or KernelError."""

    poisons = False  # whether `run` fills the output with poison before the kernel runs
    first_run_seconds = 0.0  # extra time, beyond the timeout, for the first run of the layer that was prepared last

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        """Set the layer up for `run`, and return a description of what will compute it.

        `operands` has every tensor but the first input. The operands that are not constant come again with each run.
        `guard_front` has the same meaning as in Poison, for a target that guards its buffers.
        """
        raise NotImplementedError

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        """Run the prepared layer. `feed` has the tensors that are not constant; None repeats the last feed."""
        raise NotImplementedError

    def run_each(self, turns: Sequence[Turn], poison: Poison) -> Iterator[list[Run]]:
        """Prepare and run a few small turns, and yield the runs of each. A target may get them all in one message.

        The caller must read on to the end, or to an error.
        """
        for params, operands, feeds in turns:
            self.prepare(params, operands, poison.guard_front)
            yield [self.run(feed, poison) for feed in feeds]

    @property
    def alive(self) -> bool:
        return True

    def close(self) -> None:
        pass


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise UnsupportedError(reason)


def lowering(table: Mapping[str, T], params: ExampleParams, mixes: bool = False) -> T:
    """Return this layer's row of a target's table. Set `mixes` if the rows check each tensor's type themselves."""
    name, target = params.layer.operator, params.run.target
    if name not in table:
        advice = " `graph-validate layers` shows which have." if name in LAYERS else ""
        raise UnsupportedError(f"Target {target} has no {name}.{advice}")
    if params.layer.is_mixed and not mixes:
        types = " with ".join(dict.fromkeys(spec.type for spec in params.layer.specs.values()))
        raise UnsupportedError(f"Target {target} has no {name} of {types}.")
    return table[name]


def null_hint(layer: Layer) -> str:
    """Return a hint for a user's kernel that crashed: which tensors it got as null pointers, if any."""
    absent = [role for role in layer.roles if role not in layer.inputs]
    return f" The layer has no {' and no '.join(absent)}, for which the kernel got a null pointer." if absent else ""


def as_tensors(run: Run, layer: Layer) -> Run:
    """Split a device's raw bytes, in which the outputs lie one after another, into the layer's output tensors."""
    stored, start, outputs = run.outputs["output"], 0, {}
    for name, spec in layer.outputs.items():
        outputs[name] = stored[start : (start := start + spec.nbytes)].view(spec.dtype).reshape(spec.shape)
    return Run(outputs, *run[1:])
