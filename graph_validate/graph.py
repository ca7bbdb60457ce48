"""A Graph is a stream whose keys have been checked: data goes in, through the layer on its target, and is judged.

Every case runs through one, whether it comes from a command, a suite, `validate` or a Stream.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

import numpy as np

from graph_validate.case.describe import command, outline
from graph_validate.case.generated import with_generated_data
from graph_validate.case.load import load_case
from graph_validate.core.dtypes import Array
from graph_validate.core.errors import KernelError, LateCrashError, TargetError, UnsupportedError
from graph_validate.core.keys import Keys
from graph_validate.core.params import Case
from graph_validate.core.results import Finding
from graph_validate.core.tensors import NO_TENSORS, Tensors
from graph_validate.devices.child import reuse_freed_memory
from graph_validate.devices.qemu import other_lengths
from graph_validate.devices.warm import recheck
from graph_validate.layers.table import find_operator
from graph_validate.report.result import Result
from graph_validate.targets.watch import Outputs, Watch
from graph_validate.verify.judge import judge, judge_each
from graph_validate.verify.lengths import combined
from graph_validate.verify.passes import (
    Pass,
    PassData,
    batch_data,
    batches,
    earlier_operands,
    pass_data,
    passes_for,
)
from graph_validate.verify.tally import Tally

PASSES_ALONE = Finding(
    "passes-alone",
    "The case passes in a new process. The one that crashed had run other cases, which may have damaged its memory.",
)

reuse_freed_memory()


class Graph:
    def __init__(self, case: Case) -> None:
        self.case, self.operator = case, find_operator(case.params.layer.operator)
        self.tally = Tally(self.operator, case)
        self._crashed_late = False

    def run(self) -> "Graph":
        """Run every pass, with all its repeats."""
        self._at_each_vector_length(Graph._run_passes)
        if self._crashed_late and Graph(self.case).run().tally.verdict == "pass":
            self.tally.note(PASSES_ALONE)
        return self

    def run_once(self, taps_before: Sequence[Keys] = (), taps_after: Sequence[Keys] = ()) -> "Graph":
        """Run the first pass once. A tap is the keys of a Debug layer on the input or on the output."""
        return self._at_each_vector_length(lambda graph: graph._run_first(taps_before, taps_after))

    def _at_each_vector_length(self, run: Callable[["Graph"], None]) -> "Graph":
        run(self)
        if not self.tally.ran.vector_bits:
            return self
        params, tallies = self.case.params, [self.tally]
        for after_failure in (False, True):
            for device in other_lengths(params.run.device or "", self.tally.ran.vector_bits[0], after_failure):
                run(other := Graph(self.case._replace(params=params._replace(run=params.run._replace(device=device)))))
                tallies.append(other.tally)
            if all(tally.verdict in ("pass", "inconclusive") for tally in tallies):
                break
        self.tally = combined(tallies)
        return self

    def _run_passes(self) -> None:
        with self._reporting():
            for order, chosen in enumerate(passes_for(self.operator.passes, self.case)):
                if not all(self._run_batch(chosen, order, batch) for batch in batches(self.case, chosen)):
                    break

    def _run_first(self, taps_before: Sequence[Keys], taps_after: Sequence[Keys]) -> None:
        data = pass_data(self.case, passes_for(self.operator.passes, self.case)[0], repeat=0)
        with self._reporting():
            for keys in taps_before:
                self._tap(keys, data.tensors["input"], "input")
            if outputs := self._run(data, self._watch(data, 0), opening=True):
                for keys in taps_after:
                    self._tap(keys, outputs["output"], "output")

    def result(self, diagnose: bool = True) -> Result:
        params, ran = self.case.params, self.tally.ran
        if ran.seconds and self.operator.multiplies:
            ran = ran._replace(gflops=2 * self.operator.work(params.layer) / ran.seconds / 1e9)
        result = Result(params.labels.name, self.tally.verdict, params.case_keys(), ran, command(params))
        result.outline, result.records = outline(params), self.tally.records
        self.tally.fill(result, diagnose)
        return result

    def on_generated_data(self, result: Result, cases: Iterable[Case] | None = None) -> Result:
        """Return the verdict on the same shape with generated data, for a `result` whose data proved too little."""
        assert self.tally.doubt is not None
        note = Finding("generated-data", f"Its shape was tried with generated data, since {self.tally.doubt.reason}.")
        for case in cases or with_generated_data(self.case, {}):
            again = Graph(case).run().result()
            if again.verdict == "fail":
                return replace(again, findings=[note, *again.findings], records=result.records)
            if again.verdict == "pass":
                findings = [note, *(each for each in result.findings if each != self.tally.doubt.finding)]
                passes = result.passes + again.passes
                return replace(result, verdict="pass", findings=findings + again.warnings, passes=passes)
        return result

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        recheck()
        try:
            yield
        except UnsupportedError as error:
            self.tally.stop("unsupported", str(error))
        except TargetError as error:
            self.tally.stop("error", str(error))
        except MemoryError:
            self.tally.stop("error", "This machine ran out of memory. Use smaller sizes, or fewer --jobs.")

    def _watch(self, data: PassData, order: int) -> Watch:
        """`order` is the index of the pass among the case's passes."""
        runs = "actual" not in self.case.files
        earlier = earlier_operands(data.params.layer, data.tensors, with_input=order == 0) if runs else {}
        return Watch(data.params, data.tensors, earlier, guard_front=order % 2 == 1)

    def _run_batch(self, chosen: Pass, order: int, batch: range) -> bool:
        """Run and judge a batch of a pass's repeats. Return False if the kernel gave no output."""
        draws, stack = batch_data(self.case, chosen, batch)
        watches = [self._watch(data, order) for data in draws]
        if len(batch) > 1 and "actual" not in self.case.files:
            Watch.run_ahead(watches)
        if stack and not self.tally.failing_data:
            self._judge_together(chosen, stack, draws, watches)
        return all(self._run_or_fall_back(chosen, order, draws.pop(0), watches.pop(0)) for _ in batch)

    def _judge_together(
        self, chosen: Pass, stack: PassData, draws: Sequence[PassData], watches: Sequence[Watch]
    ) -> None:
        """Judge a batch's runs as one stack. Unless it passes beyond doubt, they are later judged one by one."""
        if any(watch.outputs_ahead is None for watch in watches):
            return
        spec, outputs = self.case.params.layer.output, [cast(Tensors, each.outputs_ahead)["output"] for each in watches]
        joined = np.concatenate(outputs, chosen.stack_axes(self.case.params.layer)["output"])
        whole = judge(self.operator, self.case, stack, "target", joined)
        if whole.report.failed or whole.doubt:
            return
        whole.report.runs = len(draws)
        runs = zip(draws, outputs, strict=True)
        self.tally.add(whole, (whole._replace(data=data, output=spec.as_matrix(output)) for data, output in runs))
        for watch in watches:
            watch.first_has_passed = True

    def _run_or_fall_back(self, chosen: Pass, order: int, data: PassData, watch: Watch) -> bool:
        refusal, repeat = None, data.repeat
        for refusals, left_out in enumerate((None, *(() if self.case.files else chosen.fallbacks))):
            if refusals:
                data = pass_data(self.case, chosen, repeat, refusals)
                watch = self._watch(data, order)
            try:
                outputs = self._run(data, watch, opening=order == repeat == 0)
            except UnsupportedError as error:
                refusal = refusal or error
                continue
            if left_out:
                self.tally.not_tried(left_out, str(refusal))
            return bool(outputs)
        assert refusal is not None
        if order == 0 or not chosen.special:
            raise refusal
        self.tally.not_tried(chosen.special[repeat % len(chosen.special)], str(refusal))
        return True

    def _run(self, data: PassData, watch: Watch, opening: bool) -> Tensors:
        """Run and judge once.

        Return the outputs, or none if the kernel gave none. `opening` marks the case's first run.
        """
        params, files, tally = data.params, self.case.files, self.tally
        try:
            if "actual" in files:
                outputs = self._verify(data, "actual", [Outputs(self.case.outputs("actual"))])
            else:
                iterations = params.run.iterations if data.repeat == 0 else 1
                outputs = self._verify(data, "target", watch.outputs(iterations, afresh=opening))
        except KernelError as error:
            watch.faults.append(Finding(error.code, error.message))
            self._crashed_late = isinstance(error, LateCrashError)
            return NO_TENSORS
        finally:
            if watch.ran and tally.ran.seconds is None:
                tally.ran = watch.ran
            for fault in watch.faults:
                tally.fault(fault, data)
            for note in watch.notes:
                tally.note(note)
        if opening and self.operator.record:
            tally.records.append(self.operator.record(params, outputs["output"]))
        return outputs

    def _verify(self, data: PassData, subject: str, runs: Iterable[Outputs]) -> Tensors:
        """Judge each run's outputs, and the user's reference too. Return the outputs of the first run."""
        first = NO_TENSORS
        for outputs in runs:
            first = first or outputs.tensors
            # Gaps are the cause only where all has passed without them.
            if outputs.has_passed or (outputs.gaps and self.tally.failing_data):
                continue
            self.judge(data, subject, outputs.tensors, outputs.earlier, outputs.same_as_earlier)
            if outputs.gaps and self.tally.failing_data:
                self.tally.note(outputs.gaps)
        if "reference" in self.case.files and not data.params.limits.fixed:
            self.judge(data, "reference", self.case.outputs("reference"))
        return first

    def judge(
        self,
        data: PassData,
        subject: str,
        outputs: Tensors,
        earlier: Tensors = NO_TENSORS,
        same_as_earlier: bool = False,
    ) -> None:
        for run in judge_each(self.operator, self.case, data, subject, outputs):
            self.tally.add(run._replace(earlier=earlier, same_as_earlier=same_as_earlier))
            if run.report.failed and self.tally.failing_data is None:
                self.tally.failing_data, self.tally.failing_outputs = data, outputs

    def _tap(self, keys: Keys, tensor: Array, place: str) -> None:
        # Another's kernel computes one layer, and is not asked for this one: the tensor is recorded as it stands.
        ours = self.case.params.conventions.ours
        tap = Graph(load_case("debug", {**keys, "input": tensor, "actual": None if ours else tensor}))
        data = PassData("user", tap.case.params, {"input": tap.case.files["input"]})
        tap._run(data, tap._watch(data, 0), opening=True)
        self.tally.records += tap.tally.records
        if tap.tally.failing_data:
            message = f"The DebugLayer on the {place} of {self.operator.name} changed the tensor."
            self.tally.fault(Finding("debug-changed", message), tap.tally.failing_data)
