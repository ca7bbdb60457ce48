"""Which passes a case gets, and the data of each. Every pass is blind to something that another shows."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    proves: bool = False  # it can vouch for a kernel. A pass that tries a single tap or pattern only finds faults
    exact: bool = False  # its data leaves nothing to round
    least_runs: Callable[[Layer], int] = lambda layer: 1
    mirrored: bool = False  # under an activation, each draw runs with both signs, so that no value stays on the clamp
    fallbacks: tuple[str, ...] = ()  # for a target that declines its data: what each further draw leaves out
    # What each of its runs holds, in turn, if it is of special data. A case gets its verdict without such a pass.
    special: tuple[str, ...] = ()
    applies: Callable[[Layer], bool] = lambda layer: True
    fills: bool = True  # it is repeated until it has given LEAST_VALUES
    # Where one draw can serve several runs: by role, the axis along which their tensors lie side by side.
    stack_axes: Callable[[Layer], Mapping[str, int]] = lambda layer: {}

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
    return max(count if chosen.fills else 1, chosen.least_runs(layer), len(chosen.special))


def batches(case: Case, chosen: Pass) -> list[range]:
    """Split the pass's repeats into batches. A case's first run is alone: it is timed, and has other runs around it."""
    layer, count = case.params.layer, repeats(case, chosen)
    size = sum(spec.nbytes for spec in layer.inputs.values())
    output_size = sum(spec.nbytes for spec in layer.outputs.values())
    if size > BATCHED_BYTES or output_size > BATCHED_OUTPUT_BYTES:
        return [range(each, each + 1) for each in range(count)]
    # A stack holds runs of one kind: of one sign, and with the same special data.
    kinds = math.lcm(2 if _is_mirrored(case, chosen) else 1, len(chosen.special) or 1) if _stacks(case, chosen) else 1
    alone = 0 if _stacks(case, chosen) and chosen.name != "random" else 1
    starts = [*range(alone), *range(alone, count, BATCH_RUNS * kinds)]
    return [
        range(first + kind, end, kinds)
        for first, end in zip(starts, [*starts[1:], count], strict=True)
        for kind in range(min(kinds, end - first))
    ]


def _is_mirrored(case: Case, chosen: Pass) -> bool:
    return chosen.mirrored and case.params.layer.activation != "none"


def _stacks(case: Case, chosen: Pass) -> bool:
    """Whether the pass's runs may be stacked. They may not where the stack's verdict could differ from theirs."""
    is_ours = not (case.files or chosen.name == "user" or case.params.limits.fixed or case.params.limits.share)
    return is_ours and bool(chosen.stack_axes(case.params.layer))


def _finite(spec: TensorSpec | None, tensor: Array) -> Array:
    if spec is None or spec.type not in FLOATS:
        return tensor
    largest = FLOATS[spec.type].max
    return np.nan_to_num(tensor.astype(np.float32), posinf=largest, neginf=-largest).astype(tensor.dtype)


def _drawn(case: Case, chosen: Pass, layer: Layer, runs: range, refusals: int = 0) -> PassData:
    params, repeat, mirrored = case.params, runs[0], _is_mirrored(case, chosen)
    seed = params.run.seed, zlib.crc32(chosen.name.encode()), repeat // 2 if mirrored else repeat
    sign = -1 if mirrored and repeat % 2 else 1
    layer, tensors = chosen.draw(Draw(case, layer, np.random.default_rng(seed), repeat, sign, refusals, runs))
    if params.limits.finite_math:
        tensors = {role: x if role in case.files else _finite(layer.inputs.get(role), x) for role, x in tensors.items()}
    params = params if layer is params.layer else params._replace(layer=layer)  # a target can then skip some work
    return PassData(chosen.name, params, {role: tensors[role] for role in layer.inputs}, repeat)


def pass_data(case: Case, chosen: Pass, repeat: int, refusals: int = 0) -> PassData:
    """Return the data of one run that is not part of a stack."""
    params = case.params
    if all(role in case.files for role in params.layer.inputs):
        return PassData(chosen.name, params, {role: case.files[role] for role in params.layer.inputs})
    return _drawn(case, chosen, params.layer, range(repeat, repeat + 1), refusals)


class Batch(NamedTuple):
    runs: list[PassData]
    stack: PassData | None = None  # all the runs as one larger layer, which is faster to draw and to judge


def batch_data(case: Case, chosen: Pass, batch: range) -> Batch:
    if len(batch) == 1 or not _stacks(case, chosen):
        return Batch([pass_data(case, chosen, repeat) for repeat in batch])
    layer, axes = case.params.layer, chosen.stack_axes(case.params.layer)
    for role, spec in layer.specs.items():
        shape = (size * len(batch) if axis == axes[role] else size for axis, size in enumerate(spec.shape))
        layer = layer.with_spec(role, shape=tuple(shape))
    stack, parts = _drawn(case, chosen, layer, batch), {}
    for role, tensor in stack.tensors.items():
        before, after = tensor.shape[: axes[role]], tensor.shape[axes[role] + 1 :]
        parts[role] = np.ascontiguousarray(np.moveaxis(tensor.reshape(*before, len(batch), -1, *after), axes[role], 0))
    runs = (dict(zip(parts, tensors, strict=True)) for tensors in zip(*parts.values(), strict=True))
    return Batch([PassData(chosen.name, case.params, *each) for each in zip(runs, batch, strict=True)], stack)


def all_runs(case: Case, chosen: Pass) -> Iterator[PassData]:
    return (data for batch in batches(case, chosen) for data in batch_data(case, chosen, batch).runs)


def _other_values(spec: TensorSpec, tensor: Array) -> Array:
    """Return other values: if possible the same in reverse, which stay in the user's range and the layer's domain."""
    backwards = np.ascontiguousarray(np.flip(tensor))
    if (bits(backwards) != bits(tensor)).any():
        return backwards
    return (tensor / 2).astype(tensor.dtype) if spec.type in FLOATS else ~tensor if spec.quant else tensor // 2


def earlier_operands(layer: Layer, tensors: Tensors, with_input: bool) -> Tensors:
    """Return other valid values for the operands that may change between runs, for a run before the judged one."""
    changing = [role for role, spec in layer.inputs.items() if not spec.constant]
    if not with_input:
        changing = changing[1:]
    if layer.formula:  # its whole numbers may be indices or offsets, of which no other order need be valid
        changing = [role for role in changing if layer.inputs[role].type in TYPES]
    return {role: _other_values(layer.inputs[role], tensors[role]) for role in changing}
