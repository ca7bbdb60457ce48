"""A dumped tensor that no single layer of ours stands for is judged as a formula, of the dumped tensors before it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from graph_validate.case.resolve import resolve
from graph_validate.core.dtypes import CODE_TYPES, FLOATS, Array, Rounding
from graph_validate.core.keys import Keys
from graph_validate.core.limits import MAX_STEPS
from graph_validate.core.params import Case
from graph_validate.core.results import Finding, PassReport, Ran
from graph_validate.core.tensors import Quant, TensorSpec
from graph_validate.formulas.declaration import Formula, Operand
from graph_validate.formulas.graph import Node, ordered
from graph_validate.formulas.stand_in import StandIn
from graph_validate.graph import Graph
from graph_validate.layers.table import with_name
from graph_validate.model.as_graph import Converter
from graph_validate.model.network import Network
from graph_validate.model.tensors import Tensor, is_float
from graph_validate.reference.expected import Standard
from graph_validate.reference.formulas.estimate import Estimate
from graph_validate.reference.formulas.reference import whole_estimates, with_known
from graph_validate.report.result import Result
from graph_validate.suite.in_model import ModelInputs, dead_branch, second_look
from graph_validate.targets.base import refuse_if
from graph_validate.verify.doubts import Doubt, is_uniform
from graph_validate.verify.sensitivity import unseen_steps

JUMPED_SHARE = 0.01  # of the outputs: so many may differ behind a comparison or a rounding without a failure
DUMP_MORE = "Dump more of the tensors in between."
_DEAD = Doubt("weak-evidence", "data", "nothing that the operator gives reaches the output of its group")
_UNSEEN = Doubt(
    "weak-evidence", "limits", "the operator could be grossly wrong, and its group would still have passed", DUMP_MORE
)
_LIMIT_KEYS = "rel-tolerance", "abs-tolerance", "tolerance-num", "ulps", "finite-math"


class Group:
    """The graph that computes a tensor from the nearest known ones."""

    def __init__(self, network: Network, tensor: Tensor, keys: Keys) -> None:
        """`keys` are the precision and limit keys that the user gave."""
        self._tensor, self._keys = tensor, keys
        self._operands: dict[str, Operand] = {}
        self._values: dict[str, Array] = {}
        self._rounding: dict[str, Rounding] = {}
        self._known: dict[str, dict[str, Estimate]] = {}
        self._converter = Converter(network, keys.get("type", "f32"), self._leaf)
        self._output = self._converter.node(tensor)
        floats = {node.type for node in ordered([self._output])} & FLOATS.keys()
        self._type = "f16" if "f16" in floats else min(floats, default="f32")

    def _leaf(self, tensor: Tensor, name: str) -> Node | None:
        if tensor.inputs and not tensor.certain:
            return None
        data_type = self._converter.type_of(tensor)
        if name in self._operands:
            name += f" ({len(self._operands) + 1})"
        like = TensorSpec((), "", data_type, constant=True)
        self._operands[name] = Operand(" ".join(map(str, tensor.shape)), data_type, like=like)
        self._values[name], rounding = tensor.value, tensor.filed.rounding if tensor.filed else Rounding()
        # A runtime may have had a 16-bit tensor with more digits, or have rounded one that the model has in f32.
        if data_type in ("f16", "bf16") and (tensor.dtype == np.float32 or not self._tensor.certain):
            rounding = rounding._replace(relative=rounding.relative + FLOATS[data_type].unit_roundoff)
        if not rounding.lossless:
            self._rounding[name] = rounding
        if tensor.estimates:
            self._known[name] = dict(tensor.estimates)
        return Node("operand", (), tensor.shape, data_type, {"name": name, "domain": (None, None)})

    def detach(self, needed: Collection[object]) -> None:
        """Compute the group's `needed` tensors now, with their limits, so that the steps before them can be freed."""
        tensors = {node: each for each, node in self._converter.nodes.items() if each in needed and not each.certain}
        may_sum_in_f16 = self._type == "f16" and self._keys.get("accumulator") != "f32"
        for accumulator in ("f32", "f16") if may_sum_in_f16 else ("f32",):
            standard = Standard(accumulator=accumulator, rounding=self._rounding, ulps=self._keys.get("ulps"))
            operands = with_known(self._values, self._known, standard)
            for node, estimate in whole_estimates(self._output, operands, standard, tensors):
                tensors[node].estimates[accumulator] = estimate
                tensors[node].detach(tensors[node].stored(estimate.value))

    def _case(self, theirs: Tensor) -> Case:
        ours, output, step = self._tensor, StandIn(self._output), self._tensor.core.step
        quant = Quant(1.0, int(ours.quant.offset.flat[0])) if ours.quant and self._output.type in CODE_TYPES else None
        like = (
            step.params.layer.output
            if step and quant == step.params.layer.output.quant
            else TensorSpec((), "", "", quant)
        )
        formula = Formula(lambda **_: output, "group", self._operands, results={"output": like}, type=self._type)
        operator = with_name(formula, "<model>:group", self._known)
        names = (*_LIMIT_KEYS, "accumulator") if self._type == "f16" else _LIMIT_KEYS
        keys = {name: self._keys[name] for name in names if name in self._keys}
        params = resolve(operator, keys | {key: "" for key in operator.file_keys if key != "reference"})
        actual = theirs.value
        if not is_float(actual.dtype):  # two large integers can be the same float64
            wide = actual.astype(np.float64)
            hidden = ours.certain and (wide == ours.value.astype(np.float64)) & (actual != ours.value)
            actual = np.where(hidden, np.nextafter(wide, 0), wide) if np.any(hidden) else actual
        files = {name: values.reshape(params.layer.inputs[name].shape) for name, values in self._values.items()}
        printed = {"actual": theirs.filed.rounding if theirs.filed else Rounding()}
        rounding = dict.fromkeys(files, Rounding()) | self._rounding | printed
        return Case(params, files | {"actual": actual.reshape(params.layer.output.shape)}, rounding)

    def _unseen(self, graph: Graph, result: Result, inputs: ModelInputs) -> dict[int, Result]:
        """Return a result for each operator that could be grossly wrong though the group has passed, by its index."""
        assert graph.tally.last is not None
        hidden = {node: each for each, node in self._converter.nodes.items() if each.members and not each.certain}
        # A tensor that was cut loose stands for all the operators before it, and any other for its own.
        own = {
            node: each.members if each.estimates else each.members & {each.operator} for node, each in hidden.items()
        }
        unseen, results = unseen_steps(graph.operator, graph.case, graph.tally.last, hidden), dict[int, Result]()
        for node, has_effect in unseen.items():
            # Codes also stay the same where a fault is rounded away.
            is_dead = not has_effect and (self._output.type in FLOATS or is_uniform(hidden[node].value))
            verdict, finding = dead_branch(_DEAD, inputs) if is_dead else ("inconclusive", _UNSEEN.finding)
            results |= dict.fromkeys(own[node], replace(result, verdict=verdict, findings=[finding]))
        seen = {index for node in own.keys() - unseen for index in own[node]}
        return {index: each for index, each in results.items() if index not in seen}

    def judged(self, theirs: Tensor, inputs: ModelInputs, in_full: bool) -> tuple[Result, dict[int, Result]]:
        """Return the group's result, and by index the results of the operators for which it does not hold.

        Without `in_full`, only a failure is looked for.
        """
        is_too_long = len(ordered([self._output])) > MAX_STEPS
        refuse_if(is_too_long, f"It follows from the dumped tensors in over {MAX_STEPS:,} steps. {DUMP_MORE}")
        graph = Graph(self._case(theirs)).run()
        if not (in_full or graph.tally.failing_data):
            return Result("", "inconclusive", {}, Ran("none"), ""), {}
        result = self._result(graph, second_look(graph, inputs, in_full), theirs)
        is_proof = result.verdict == "pass" and not result.has("dead-branch") and not graph.case.params.limits.fixed
        is_a_group = in_full and len(self._tensor.members) > 1
        return result, self._unseen(graph, result, inputs) if is_proof and is_a_group else {}

    def _result(self, graph: Graph, result: Result, theirs: Tensor) -> Result:
        doubt = graph.tally.doubt
        if result.verdict == "inconclusive" and doubt and doubt.cause == "limits":
            return replace(result, findings=[doubt._replace(advice=DUMP_MORE).finding])
        few = max(JUMPED_SHARE * theirs.size, 1)
        if result.verdict == "fail" and self._tensor.jumps and 0 < result.passes[0].mismatches <= few < theirs.size:
            message = (
                "A few values differ, after a comparison or a rounding that may go either way. Dump its input too."
            )
            return replace(result, verdict="inconclusive", findings=[Finding("inconclusive", message)], maps=None)
        return result


def if_plainly_equal(ours: Tensor, theirs: Tensor) -> Result | None:
    """Return a pass if the tensors are empty, or exact and equal integers. Shapes, indices and masks need no limits."""
    if ours.size and (not ours.certain or is_float(ours.dtype) or (ours.value != theirs.value).any()):
        return None
    return Result("", "pass", {}, Ran("none"), "", passes=[PassReport("user", "actual", compared=ours.size)])
