"""A Graph is a stream whose keys have been checked: data goes in, through the layer on its target, and is judged.

Every case runs through one, whether it comes from a command, a suite, `validate` or a Stream.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from graph_validate.case.describe import command, outline
from graph_validate.case.load import load_case
from graph_validate.core.dtypes import Array
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.core.keys import Keys
from graph_validate.core.params import Case
from graph_validate.core.results import Finding
from graph_validate.layers.table import find_operator
from graph_validate.report.result import Result
from graph_validate.targets.watch import Watch
from graph_validate.verify.judge import judge
from graph_validate.verify.passes import (
    Pass,
    PassData,
    all_runs,
    earlier_operands,
    guards_front,
    pass_data,
    passes_for,
)
from graph_validate.verify.tally import Tally


class Graph:
    def __init__(self, case: Case) -> None:
        self.case, self.operator = case, find_operator(case.params.layer.operator)
        self.tally = Tally(self.operator, case)

    def run(self) -> "Graph":
        """Every run of every pass."""
        with self._reporting():
            for chosen in passes_for(self.operator.passes, self.case):
                if not self._run_pass(chosen):
                    break
        return self

    def run_once(self, taps_before: Sequence[Keys] = (), taps_after: Sequence[Keys] = ()) -> "Graph":
        """The first run of the first pass. A tap is the keys of a Debug layer on the input or on the output."""
        passes = self.operator.passes
        data = pass_data(passes, self.case, passes_for(passes, self.case)[0], repeat=0)
        with self._reporting():
            for keys in taps_before:
                self._tap(keys, data.tensors["input"], "input")
            if (output := self._run(data, first=True)) is not None:
                for keys in taps_after:
                    self._tap(keys, output, "output")
        return self

    def result(self, diagnose: bool = True) -> Result:
        params, ran = self.case.params, self.tally.ran
        if ran.seconds and self.operator.multiplies:
            ran = ran._replace(gflops=2 * self.operator.work(params.layer) / ran.seconds / 1e9)
        result = Result(params.labels.name, self.tally.verdict, params.case_keys(), ran, command(params))
        result.outline, result.records = outline(params), self.tally.records
        self.tally.fill(result, diagnose)
        return result

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.tally.stop("unsupported", str(error))
        except TargetError as error:
            self.tally.stop("error", str(error))
        except MemoryError:
            self.tally.stop("error", "This machine ran out of memory. Use smaller sizes, or fewer --jobs.")

    def _run_pass(self, chosen: Pass, milder: bool = False) -> bool:
        """False means that the kernel gave no output."""
        runs = enumerate(all_runs(self.operator.passes, self.case, chosen, milder))
        try:
            return all(self._run(data, first=index == 0) is not None for index, data in runs)
        except UnsupportedError:
            if milder or not chosen.has_milder or self.case.files:
                raise
            return self._run_pass(chosen, milder=True)

    def _run(self, data: PassData, first: bool) -> "Array | None":
        """The output, or None if the kernel gave none. The `first` run of a pass is timed, and repeated."""
        params, files, tally = data.params, self.case.files, self.tally
        watch = Watch(params, guards_front(self.operator.passes, params.layer, data.name))
        try:
            if "actual" in files:
                output = self._verify(data, "actual", [files["actual"]])
            else:
                earlier, iterations = (
                    earlier_operands(params.layer, data.tensors),
                    params.run.iterations if first else 1,
                )
                output = self._verify(data, "target", watch.outputs(data.tensors, earlier, iterations))
        except KernelError as error:
            watch.faults.append(Finding(error.code, error.message))
            return None
        finally:
            if watch.ran and tally.ran.seconds is None:
                tally.ran = watch.ran
            for fault in watch.faults:
                tally.fault(fault, data)
            for note in watch.notes:
                tally.note(note)
        if first and self.operator.record:
            tally.records.append(self.operator.record(params, output))
        return output

    def _verify(self, data: PassData, subject: str, outputs: Iterable[Array]) -> Array:
        """Judge each, and the user's reference too. Returns the first."""
        first = None
        for output in outputs:
            first = output if first is None else first
            self.tally.add(judge(self.operator, self.case, data, subject, output))
        if "reference" in self.case.files and not data.params.limits.fixed:
            self.tally.add(judge(self.operator, self.case, data, "reference", self.case.files["reference"]))
        assert first is not None
        return first

    def _tap(self, keys: Keys, tensor: Array, place: str) -> None:
        # Another's kernel computes one layer, and is not asked for this one: the tensor is recorded as it stands.
        ours = self.case.params.habits.ours
        tap = Graph(load_case("debug", {**keys, "input": tensor, "actual": None if ours else tensor}))
        tap._run(PassData("user", tap.case.params, {"input": tap.case.files["input"]}), first=True)
        self.tally.records += tap.tally.records
        if tap.tally.failing_data:
            message = f"The DebugLayer on the {place} of {self.operator.name} changed the tensor."
            self.tally.fault(Finding("debug-changed", message), tap.tally.failing_data)
