"""A pass must have been able to fail. Gross faults are made on purpose, and held to the limits that the output met."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOATS, Array
from graph_validate.core.params import Case
from graph_validate.formulas.graph import MOVES, Node, ordered
from graph_validate.reference.expected import rounded_output
from graph_validate.reference.formulas.exact import Spoilt
from graph_validate.reference.formulas.reference import FormulaReference
from graph_validate.reference.formulas.sampling import noise_by_channel, rms
from graph_validate.verify.checks import Checks, Judgement
from graph_validate.verify.doubts import Doubt, gross_fault_passes
from graph_validate.verify.judge import judge_again

TOO_LARGE, LOST_PART = 1.05, 16
GROSS_NOISE = 0.5  # of a step's usual size
MOST_TRIED = 16  # of a formula's sums, and of its other steps
TRIES = 2  # an output of a few values can show one gross fault by luck
Fault: TypeAlias = Callable[[], Array]  # returns the faulty output, as a tensor


def _too_large(checks: Checks, run: Judgement) -> Array:
    layer = run.data.params.layer
    right = rounded_output(checks.expected, layer, run.data.tensors).astype(np.float32)
    return np.asarray((right - layer.output.zero) * TOO_LARGE + layer.output.zero)


def _partly_zero(axis: int | None, x: Array) -> Array:
    """Set every sixteenth value to zero, along the axis, or else over the whole tensor."""
    places = np.arange(x.size).reshape(x.shape) if axis is None else np.indices(x.shape, sparse=True)[axis]
    # The last of each run of terms, so that a short sum loses one too.
    return np.where((places.max() - places) % LOST_PART, x, np.zeros((), x.dtype))


def _input_partly_lost(checks: Checks, run: Judgement) -> Array:
    layer, tensors = run.data.params.layer, run.data.tensors
    return rounded_output(checks.expected, layer, {**tensors, "input": _partly_zero(None, tensors["input"])})


def _grossly_wrong(node: Node, seed: int) -> Spoilt:
    own = node.attrs.get("own")

    def disturbed(y: Array) -> Array:
        axis = own.channel_axis if own and own.channel_axis is not None else y.ndim - 1
        noise = GROSS_NOISE * noise_by_channel(np.random.default_rng(seed), y.shape, axis)
        if node.type in FLOATS:
            return np.asarray(y + rms(y) * noise)
        return np.asarray(np.rint(y + y.std() * noise).clip(*CODE_RANGES[node.type]))

    return Spoilt(node, result=disturbed)


def _can_be_wrong(node: Node) -> bool:
    """A maximum is often only a shift that cancels, and a mask or an index has no size to be off by."""
    return node.type in (*FLOATS, *CODE_RANGES) and not node.is_a_maximum


def _some(steps: Sequence[Node]) -> Sequence[Node]:
    return steps[:: max(math.ceil(len(steps) / MOST_TRIED), 1)]


def _faults_of_steps(reference: FormulaReference, run: Judgement) -> Iterator[tuple[str, Fault]]:
    given = run.data.params.layer, run.data.tensors, run.standard
    steps = [node for node in ordered([reference.graph(*given)]) if node.inputs and node.primitive not in MOVES]
    steps = list(filter(_can_be_wrong, steps))

    def at(node: Node) -> str:
        return f" ({node.line})" if node.line else ""

    for node in _some([each for each in steps if each.terms > 1 and each.inputs[0].type in FLOATS]):
        axes = node.summed_axes
        lost = Spoilt(node, first_input=partial(_partly_zero, axes[0] if len(axes) == 1 else None))
        yield f"the loss of a sixteenth of a sum{at(node)}", partial(reference.exact, *given, lost)
    for node in _some(steps):
        yield f"a grossly wrong step{at(node)}", partial(reference.exact, *given, _grossly_wrong(node, 0))


def _gross_faults(checks: Checks, run: Judgement) -> list[tuple[str, Fault]]:
    """List the faults to try, with their wordings. The list is the same in each run of a case."""
    layer = run.data.params.layer
    faults: list[tuple[str, Fault]] = [(f"outputs {TOO_LARGE - 1:.0%} too large", partial(_too_large, checks, run))]
    if isinstance(checks.expected, FormulaReference):
        faults += _faults_of_steps(checks.expected, run)
    elif checks.terms(layer) > 1 and layer.type in FLOATS:
        faults.append(("the loss of a sixteenth of each sum", partial(_input_partly_lost, checks, run)))
    return faults


def _is_ruled_out(run: Judgement, faulty: Judgement) -> bool:
    return faulty.report.failed or (faulty.is_noticeable and run.is_close)


def _with_fault(checks: Checks, case: Case, run: Judgement, fault: Fault) -> Judgement:
    spec = run.data.params.layer.output
    with np.errstate(all="ignore"):
        values = fault()
        if spec.type not in FLOATS:
            values = np.rint(np.nan_to_num(values)).clip(*CODE_RANGES.get(spec.type, (None, None)))
        return judge_again(checks, case, run, spec.as_matrix(values.astype(spec.dtype)))


class Sensitivity:
    """Tracks the gross faults that one output's limits hide. An output within a few roundings has no such fault.

    The passes of a built-in layer are known to show these faults, so only the user's data and formulas are looked at.
    """

    def __init__(self, checks: Checks, case: Case) -> None:
        self._checks, self._case = checks, case
        self._hidden: dict[int, Doubt] | None = None  # by the number of the fault

    @property
    def doubt(self) -> Doubt | None:
        return next(iter((self._hidden or {}).values()), None)

    def add(self, run: Judgement) -> None:
        """Try the faults on a run that has passed."""
        params, name = run.data.params, run.data.name
        is_looked_at = name == "user" or (name == "random" and params.layer.formula and not params.labels.pass_name)
        if self._hidden is None and run.is_noticeable and is_looked_at and not params.limits.fixed:
            self._hidden = {}
            for number, (wording, fault) in enumerate(_gross_faults(self._checks, run)):
                faulty = _with_fault(self._checks, self._case, run, fault)
                if faulty.is_noticeable and not faulty.report.failed:
                    self._hidden[number] = gross_fault_passes(wording, run.off_by, run.standard.accumulator)
                    if self._case.files:  # no other run follows
                        break
        elif self._hidden:
            faults = _gross_faults(self._checks, run)
            for number in list(self._hidden):
                if _is_ruled_out(run, _with_fault(self._checks, self._case, run, faults[number][1])):
                    del self._hidden[number]


def _post_dominators(output: Node) -> dict[Node, frozenset[Node]]:
    """Map each step to itself and the steps that every path from it to the output goes through."""
    behind = {output: frozenset[Node]()}
    for node in reversed(ordered([output])):
        behind[node] |= {node}
        for source in node.inputs:
            behind[source] = behind.get(source, behind[node]) & behind[node]
    return behind


def unseen_steps(checks: Checks, case: Case, run: Judgement, steps: Collection[Node]) -> dict[Node, bool]:
    """Return the steps that could be grossly wrong while this run passes, each with whether that changes the output."""
    reference, given = checks.expected, (run.data.params.layer, run.data.tensors, run.standard)
    assert isinstance(reference, FormulaReference)
    output, unseen = reference.graph(*given), {}
    behind, seen, right = _post_dominators(output), {output}, cache(partial(reference.exact, *given, Spoilt()))
    for node in (each for each in ordered([output]) if each in steps and _can_be_wrong(each)):
        faults = [cache(partial(reference.exact, *given, _grossly_wrong(node, seed))) for seed in range(TRIES)]
        if node in seen or all(_is_ruled_out(run, _with_fault(checks, case, run, fault)) for fault in faults):
            seen |= behind[node]
        else:
            unseen[node] = not np.array_equal(faults[0](), right(), equal_nan=True)
    return unseen
