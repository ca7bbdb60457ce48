"""Judge each tensor of a dump against the nearest dumped ones before it, so that a fault is blamed only once."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.core.results import Finding
from graph_validate.model.cases import Cases, is_filed_for, label_of
from graph_validate.model.dumps.dump import Dump
from graph_validate.model.group import Group, if_plainly_equal
from graph_validate.model.network import Network, Node
from graph_validate.model.recipes import activated
from graph_validate.model.steps import Call, OtherLengthError, Precision
from graph_validate.model.tensors import DEEPEST, Tensor, is_float, is_small_float
from graph_validate.model.unspecified import why_not_drawn
from graph_validate.model.values import dtype_in, read_tensor, shape_in
from graph_validate.model.walk import Held, Unknown, Walk, layer_of
from graph_validate.report.result import Result
from graph_validate.suite.in_model import dead_branch
from graph_validate.verify.doubts import UNIFORM_INPUT, Doubt, is_uniform


def _needed(network: Network, dump: Dump, judged: Collection[int] | None) -> set[int]:
    """Return the operators that have a tensor in the dump, and those on the way to such a tensor."""
    wanted, needed = set[str](), set[int]()
    for node in reversed(network.nodes):
        dumped = node.index in dump.unactivated or dump.specs.keys() & node.outputs
        if (dumped and (judged is None or node.index in judged)) or wanted.intersection(node.outputs):
            needed.add(node.index)
            wanted.update(key for key in node.inputs if key and key not in dump.specs)
    return needed


class InDump(Walk):
    def __init__(
        self,
        network: Network,
        inputs: Mapping[str, Held],
        precision: Precision,
        cases: Cases,
        dump: Dump,
        only: Collection[int] | None = None,
    ) -> None:
        """With `only`, just those operators are judged, and the outputs of the others are taken as they are."""
        super().__init__(network, inputs, precision, cases)
        self._dump, self._needed = dump, _needed(network, dump, only)
        for key in (key for key in network.defaults if key in dump.specs):
            if isinstance(stored := self._operand(key), Tensor):
                self.held[key] = self._read(dump.specs[key], key, stored)
        self._only, self._verdicts = only, dict[int, set[str]]()
        self._reasons: dict[int, str] = {}  # why an operator may get no verdict
        self._skipped: dict[int, str] = {}  # why a dumped output of an operator was not judged
        self._unjudged: set[str] = set()  # the keys of those outputs
        self._suspects: dict[int, str] = {}  # operators that cannot be judged, and whose output looks wrong
        self._reshapes: dict[str, frozenset[int]] = {}  # by hidden tensor: the relabelling operators before it
        self._between = frozenset[int]()  # those before the tensor that is being judged, which may be at fault too
        self._uniform: set[str] = set()  # the hidden tensors that follow from uniform ones alone
        # By operator: a function that adds its case, to be called unless another dumped tensor gives it a verdict.
        self._unseen: dict[int, Callable[[], None]] = {}
        self._blocked: set[int] = set()  # operators whose hidden output feeds one that cannot be checked

    def run(self) -> None:
        super().run()
        for index, add in self._unseen.items():
            if not self._verdicts[index]:
                add()
        for node in self.network.by_index.values() if self._only is None else ():
            if reason := self._why_unjudged(node):
                label = self.labels.get(node.index) or label_of(node)
                if node.index in self._suspects:
                    self.cases.add_listed(node, label, "inconclusive", f"{self._suspects[node.index]} {reason}")
                elif misnamed := self._stray_like(node):
                    self.cases.add_listed(node, label, "inconclusive", f"{reason} Is {misnamed!r} the model's output?")
                else:
                    self.cases.add_listed(
                        node, label, "unsupported", reason, "unjudged" if self._matters(node) else None
                    )

    def _matters(self, node: Node) -> bool:
        """Return whether it counts against the run that the operator was not judged.

        A runtime need not compute what no output depends on, nor get an unread side output, such as a mask, right.
        """
        if node.is_random:  # nothing could judge it
            return False
        if node.index not in self._skipped:
            return not self.network.used.isdisjoint(node.outputs)
        gaps = {key for key in node.outputs if key in self._unjudged or key in self._missing_outputs(node)}
        return node.outputs[0] in gaps or not self.network.used.isdisjoint(gaps) or self._lacks_verdict(node)

    def _lacks_verdict(self, node: Node) -> bool:
        return node.index in self.network.computing and node.index not in self._verdicts

    def _why_unjudged(self, node: Node) -> str | None:
        index, network = node.index, self.network
        if index in self._skipped:
            return self._skipped[index]
        cut_short = ""
        if self._dump.is_log and index not in self._blocked:
            cut_short = " Is the log cut short, or of another model?"
        if self._lacks_verdict(node):
            name = network.names(node.outputs)[0]
            lack = f"The dump has neither its output, {name!r}, nor a later tensor that it could be judged by."
            return self._reasons.get(index, lack + cut_short)
        if missing := self._missing_outputs(node):
            return f"The dump lacks {network.names(missing)[0]!r}, which is an output of the model.{cut_short}"
        return None

    def _missing_outputs(self, node: Node) -> list[str]:
        return [key for key in node.outputs if key in self.network.outputs and key not in self._dump.specs]

    def _stray_like(self, node: Node) -> str | None:
        """Return an unmatched name in the dump that resembles the name of a missing output of the model."""
        for name in self.network.names(self._missing_outputs(node)):
            suffixed = [each for each in self._dump.strays if each.startswith((f"{name}:", f"{name}_"))]
            if near := suffixed or get_close_matches(name, self._dump.strays, 1, 0.8):
                return near[0]
        return None

    def _read(self, spec: str, key: str, ours: Tensor) -> Tensor:
        name, float_type = self.network.names([key])[0], self.precision.float_type
        return read_tensor(spec, name, ours.shape, ours.dtype, ours.quant, float_type, self._dump.is_log)

    def _dumped(self, node: Node, slot: int, ours: Tensor) -> Tensor:
        if not (spec := self._dump.specs.get(key := node.outputs[slot] if slot < len(node.outputs) else "")):
            return ours
        if (self.guessed or node.finds) and (found := shape_in(spec)) is not None and math.prod(found) != ours.size:
            differs = f"It has shape {found}, and we get {ours.shape}"
            if node.finds and ours.certain and not self.guessed:
                raise OtherLengthError(f"{differs} from its inputs.")
            advice = "Dump the tensors that its sizes follow from."
            raise UnsupportedError(f"{differs} from a value that may be rounded either way. {advice}")
        return self._read(spec, key, ours)

    def _has_declared_inputs(self, node: Node) -> bool:
        """Return whether the operator's inputs have their declared shapes, so that its declared output shapes hold.

        Otherwise those may be for another input size. It is false for a library's own run, which gets no shape wrong.
        """
        pairs = [
            (self.held.get(key), self.network.tensors[key].shape) for key in node.inputs if key in self.network.live
        ]
        known = [isinstance(each, Tensor) and each.shape == shape for each, shape in pairs]
        return bool(known) and all(known) and not self._dump.of_library

    def _taken(self, node: Node, key: str, unknown: Unknown) -> Held:
        """Return the dumped output of an operator that is not judged, or else why it is unknown."""
        declared, spec = self.network.tensors[key], self._dump.specs.get(key)
        if not spec or declared.foreign:
            return unknown
        found, holds = shape_in(spec), self.shapes_hold or self._has_declared_inputs(node)
        shape = declared.fixed_shape if found is None or (holds and declared.shape and declared.fixed_shape) else found
        if shape is None or (found is None and declared.dtype is None):
            return Unknown(f"{spec} has no shape, and we cannot work that out. Save it as .npy.")
        dtype, float_type = declared.dtype or dtype_in(spec), self.precision.float_type
        return read_tensor(spec, declared.name, shape, dtype, declared.quant, float_type, self._dump.is_log)

    def visit(self, node: Node) -> None:
        call = self.call_of(node, partial(self._dumped, node)) if node.index in self._needed else Unknown("")
        self.guessed |= isinstance(call, Call) and any(map(_is_uncertain_index, call.operands.values()))
        outputs: list[Held] = self.lowered(call) if isinstance(call, Call) else [call] * len(node.outputs)
        for slot, (key, ours) in enumerate(zip(node.outputs, outputs, strict=True)):
            if key and isinstance(call, Call) and isinstance(ours, Tensor):
                try:
                    with self.fitting(call):
                        self.held[key] = self._output(call, slot, ours)
                    continue
                except OtherLengthError as error:
                    self._verdicts.setdefault(node.index, set()).add("fail")
                    self.cases.add_listed(node, self.labels[node.index], "fail", str(error), "wrong-shape")
                    ours = Unknown("")
                except UnsupportedError as error:
                    ours = Unknown(str(error))
            if key and isinstance(ours, Unknown):
                self.held[key] = taken = self._taken(node, key, self._unchecked(node, call, ours))
                if key in self._dump.specs and ours.reason:
                    self._passed_over(node, call, key, taken, ours.reason)

    def _passed_over(self, node: Node, call: Call | Unknown, key: str, theirs: Held, reason: str) -> None:
        name = self.network.names([key])[0]
        self._unjudged.add(key)
        is_side_output = key != next(filter(None, node.outputs))
        self._skipped.setdefault(
            node.index, f"Its output {name!r} is not judged. {reason}" if is_side_output else reason
        )
        if isinstance(theirs, Tensor):
            self.follow_overflow(node, key, theirs)
            if isinstance(call, Call) and _has_nan(theirs) and not any(map(_has_nan, call.operands.values())):
                self._suspects.setdefault(node.index, f"Its output {name!r} holds NaN, though none of its inputs does.")
            if node.is_random and (wrong := why_not_drawn(node, theirs.value)):
                self._suspects.setdefault(node.index, wrong)

    def _unchecked(self, node: Node, call: Call | Unknown, unknown: Unknown) -> Unknown:
        if not unknown.reason:
            return unknown
        self._reasons.setdefault(node.index, unknown.reason)
        for key in node.inputs:
            if isinstance(each := self.held.get(key), Tensor):
                self._blocked |= each.members
        if isinstance(call, Unknown):
            return unknown
        reason = (
            f"It depends on an output of operator {node.index} ({node.kind}) that the dump lacks, and we cannot tell."
        )
        return Unknown(reason)

    def _output(self, call: Call, slot: int, ours: Tensor) -> Tensor:
        node, key = call.node, call.node.outputs[slot]
        own, before = self.network.computing.keys() & {node.index}, self._dump.unactivated.get(node.index)
        ours.members = ours.members.union(own, *(each.members for each in call.operands.values() if not node.measures))
        earlier = (self._reshapes.get(each, ()) for each in node.inputs if not node.measures)
        self._between = frozenset([node.index] if node.relabels and call.live else []).union(*earlier)
        if key not in self._dump.specs:
            self._reshapes[key] = self._between
        if before:
            return self._in_two_records(call, ours, self._read(before, key, ours))
        ours = activated(call, ours, node.activation)
        theirs = self._dumped(node, slot, ours)
        self.follow_overflow(node, key, theirs, ours)
        if theirs is ours:
            if self._is_fed_uniformly(node):
                self._uniform.add(key)
            if ours.depth > DEEPEST and ours.certain:
                ours.detach(ours.value)
            elif ours.depth > DEEPEST and ours.size:
                Group(self.network, ours, self.precision.keys).detach({ours, *self.held.values()})
            return ours
        self._judge(node, ours, theirs)
        return theirs

    def _is_fed_uniformly(self, node: Node) -> bool:
        """Return whether each dumped tensor that the operator's inputs follow from holds one value all over."""
        live = [(key, self.held.get(key)) for key in node.inputs if key in self.network.live]
        return bool(live) and all(
            key in self._uniform or (isinstance(each, Tensor) and not each.members and is_uniform(each.value))
            for key, each in live
        )

    def _in_two_records(self, call: Call, ours: Tensor, before: Tensor) -> Tensor:
        """Judge an operator that was dumped both before and after its fused activation, and return its output.

        The record before the activation shows more, so that one is judged unless the activation itself is wrong.
        """
        node, after = call.node, activated(call, before, call.node.activation)
        theirs = self._dumped(node, 0, after)
        self.follow_overflow(node, node.outputs[0], theirs, ours)
        if theirs is after:
            self._judge(node, ours, before)
            after.members = frozenset({node.index})
            del self._verdicts[node.index]
            return after
        judged, _ = self._as_a_formula(after, theirs)
        if judged.verdict == "fail":
            self._report(node, ours.members, _as_activation_fault(judged, node), theirs)
        else:
            self._judge(node, ours, before)
        return theirs

    def _as_a_formula(self, ours: Tensor, theirs: Tensor) -> tuple[Result, dict[int, Result]]:
        """Judge the dumped tensor as a group. A search, which judges only some operators, looks for no causes."""
        if is_small_float(ours.dtype):  # f32 holds each of their values
            ours, theirs = ours.cast(np.float32), theirs.cast(np.float32)
        if (equal := if_plainly_equal(ours, theirs)) is not None:
            return equal, {}
        return Group(self.network, ours, self.precision.keys).judged(theirs, self.cases.inputs, self._only is None)

    def _judge(self, node: Node, ours: Tensor, theirs: Tensor) -> None:
        core, members = ours.core, ours.members
        if not (members and ours.size and core.step and _has_sure_operands(core, theirs)):
            judged, unseen = self._as_a_formula(ours, theirs)
            if judged.verdict == "pass" and not judged.has("dead-branch") and self._is_fed_uniformly(node):
                verdict, finding = dead_branch(Doubt("weak-evidence", "data", UNIFORM_INPUT), self.cases.inputs)
                judged = replace(judged, verdict=verdict, findings=[finding])
            self._report(node, members, judged, theirs, unseen)
            return
        keys = self.cases.layer_keys(core, theirs)
        for index in sorted(members):
            self._verdicts.setdefault(index, set()).add("pass")  # so that no later group adds a second pass
            self.cases.add_layer(
                self.network.by_index[index], self.labels[index], layer_of(core), keys, members | self._between
            )

    def _report(
        self, node: Node, members: Collection[int], judged: Result, theirs: Tensor, unseen: Mapping[int, Result] = {}
    ) -> None:
        """Add the cases of a group's operators. A wrong group is one failure, for which its first operator stands.

        An operator on constants or shapes, or one that relabels, gets a case only if it is wrong.
        """
        has_failed, is_reported = judged.verdict == "fail", False
        for index in sorted(members or ([node.index] if has_failed else [])):
            verdicts, group = self._verdicts.setdefault(index, set()), {*members, *self._between}
            own = unseen.get(index, judged)
            add = partial(self.cases.add_judged, self.network.by_index[index], self.labels[index], own, theirs, group)
            if index in unseen:
                self._unseen.setdefault(index, add)
                continue
            if own.verdict not in verdicts and not (has_failed and is_reported):
                add()
                is_reported = True
            verdicts.add(own.verdict)


def _is_uncertain_index(tensor: Tensor) -> bool:
    """Return whether the tensor is an index, a count or a mask for which a runtime may rightly have other values."""
    return not tensor.certain and (tensor.jumps or (not tensor.quant and tensor.dtype.name in ("int64", "bool")))


def _has_nan(tensor: Tensor) -> bool:
    return is_float(tensor.dtype) and bool(np.isnan(tensor.value).any())


def _as_activation_fault(judged: Result, node: Node) -> Result:
    message = f"The record of its fused {node.activation} does not follow from the record before it."
    return replace(judged, findings=[*judged.findings, Finding("activation-wrong", message)])


def _has_sure_operands(step: Tensor, theirs: Tensor) -> bool:
    """Return whether each tensor of the step is exact or can be read from the dump, whose rounding a case allows for.

    The step is then an ordinary case, with its layer's limits and diagnosis.
    """
    assert step.step is not None
    pairs = zip((*step.inputs, theirs), step.step.params.layer.specs.values(), strict=True)
    return all(each.certain or is_filed_for(each, spec) for each, spec in pairs)
