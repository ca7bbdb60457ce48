"""Which passes a case gets, and the data of each. Every pass is blind to something that another shows."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, TYPES, Array, bits
from graph_validate.core.keys import COMMON_PASS_NAMES
from graph_validate.core.params import Case, ExampleParams
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.verify.draw import Draw, Drawn

NAN_PASS = "nan"
LEAST_VALUES = 256  # with fewer, a fault that shows in one value of ten can slip through
# The runs of a small layer go to the target in batches, whose requests usually fit a pipe.
BATCH_RUNS, BATCHED_BYTES, BATCHED_OUTPUT_BYTES = 20, 2**14, 2**10


class Pass(NamedTuple):
    """A layer's first pass for each type also serves the user's files and ranges, so its `draw` must honour them."""

    name: str
    draw: Callable[[Draw], Drawn]
    types: tuple[str, ...] = TYPES
    proves: bool = False  # it can vouch for a kernel. One that tries a single tap or pattern only finds faults
    exact: bool = False  # its data leaves nothing to round
    least_runs: Callable[[Layer], int] = lambda layer: 1
    mirrored: bool = False  # under an activation, each draw runs with both signs, so that no value stays on the clamp
    milder: tuple[str, ...] = ()  # for a target that declines its data: what each further draw leaves out
    # What each of its runs holds, in turn, if it is of special data. A case gets its verdict without such a pass.
    rude: tuple[str, ...] = ()
    applies: Callable[[Layer], bool] = lambda layer: True
    fills: bool = True  # it is repeated until it has given LEAST_VALUES

    def fits(self, layer: Layer) -> bool:
        return layer.type in self.types and self.applies(layer)


class PassData(NamedTuple):
    """One run's worth of data. `params` has this run's scales and offsets filled in."""

    name: str
    params: ExampleParams
    tensors: Tensors
    repeat: int = 0

    def only(self, output: str) -> "PassData":
        layer = self.params.layer.only(output)
        return self if layer is self.params.layer else self._replace(params=self.params._replace(layer=layer))


def pass_names(passes: Sequence[Pass]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*COMMON_PASS_NAMES, *(entry.name for entry in passes))))


def pass_named(passes: Sequence[Pass], layer: Layer, name: str) -> Pass:
    named = next((entry for entry in passes if entry.name == name and entry.fits(layer)), None)
    return named or next(entry for entry in passes if entry.fits(layer))._replace(name=name)


def passes_for(passes: Sequence[Pass], case: Case) -> list[Pass]:
    params = case.params
    if params.labels.pass_name or case.files or any("-range-" in name for name in params.keys):
        return [pass_named(passes, params.layer, params.labels.pass_name or "user")]
    fitting = [entry for entry in passes if entry.fits(params.layer)]
    fitting = [entry for entry in fitting if entry.name != NAN_PASS or not params.limits.finite_math]
    return fitting[:1] if params.limits.fixed else fitting


def repeats(case: Case, chosen: Pass) -> int:
    layer = case.params.layer
    if layer.first_role in case.files:
        return 1
    count = math.ceil(LEAST_VALUES / layer.output.size)
    if layer.activation != "none":  # half the values sit on the clamp
        count = 2 * count if chosen.mirrored else math.ceil(2 * LEAST_VALUES / layer.output.size)
    return max(count if chosen.fills else 1, chosen.least_runs(layer), len(chosen.rude))


def batches(case: Case, chosen: Pass) -> list[range]:
    """Of the pass's repeats. The first is alone, since it is timed and may be declined."""
    layer, count = case.params.layer, repeats(case, chosen)
    size = sum(spec.nbytes for spec in layer.inputs.values())
    output_size = sum(spec.nbytes for spec in layer.outputs.values())
    step = BATCH_RUNS if size <= BATCHED_BYTES and output_size <= BATCHED_OUTPUT_BYTES else 1
    return [range(1), *(range(first, min(first + step, count)) for first in range(1, count, step))]


def _finite(spec: TensorSpec | None, tensor: Array) -> Array:
    if spec is None or spec.type not in FLOATS:
        return tensor
    largest = FLOATS[spec.type].max
    return np.nan_to_num(tensor.astype(np.float32), posinf=largest, neginf=-largest).astype(tensor.dtype)


def pass_data(case: Case, chosen: Pass, repeat: int, milder: int = 0) -> PassData:
    params = case.params
    if all(role in case.files for role in params.layer.inputs):
        return PassData(chosen.name, params, {role: case.files[role] for role in params.layer.inputs})
    mirrored = chosen.mirrored and params.layer.activation != "none"
    seed = params.run.seed, zlib.crc32(chosen.name.encode()), repeat // 2 if mirrored else repeat
    sign = -1 if mirrored and repeat % 2 else 1
    layer, tensors = chosen.draw(Draw(case, params.layer, np.random.default_rng(seed), repeat, sign, milder))
    if params.limits.finite_math:
        tensors = {role: x if role in case.files else _finite(layer.inputs.get(role), x) for role, x in tensors.items()}
    params = params if layer is params.layer else params._replace(layer=layer)  # a target can then skip some work
    return PassData(chosen.name, params, {role: tensors[role] for role in layer.inputs}, repeat)


def all_runs(case: Case, chosen: Pass) -> Iterator[PassData]:
    return (pass_data(case, chosen, repeat) for repeat in range(repeats(case, chosen)))


def _unlike(spec: TensorSpec, tensor: Array) -> Array:
    """The same values in another order, so that they stay in the user's range and the layer's domain."""
    backwards = np.ascontiguousarray(np.flip(tensor))
    if (bits(backwards) != bits(tensor)).any():
        return backwards
    return (tensor / 2).astype(tensor.dtype) if spec.type in FLOATS else ~tensor if spec.quant else tensor // 2


def earlier_operands(layer: Layer, tensors: Tensors, with_input: bool) -> Tensors:
    """Other valid values for the operands that may change between runs, for a run before the judged one."""
    changing = [role for role, spec in layer.inputs.items() if not spec.constant][not with_input :]
    if layer.formula:  # its whole numbers may be indices or offsets, of which no other order need be valid
        changing = [role for role in changing if layer.inputs[role].type in TYPES]
    return {role: _unlike(layer.inputs[role], tensors[role]) for role in changing}
