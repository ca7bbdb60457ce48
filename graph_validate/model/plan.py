"""Turn the `model` command's flags into its cases."""

import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from textwrap import shorten
from typing import NamedTuple

from graph_validate.case.describe import as_flag
from graph_validate.case.parse import parse_common_keys, parse_value, refuse_run_keys
from graph_validate.core.errors import InputError, TargetEndedError, TargetError
from graph_validate.core.keys import LIMIT_KEYS, Keys, names
from graph_validate.core.text import printable
from graph_validate.files.formats import read_head
from graph_validate.files.locate import absolute_spec, split_spec
from graph_validate.model.cases import Cases
from graph_validate.model.dumps.divergence import divergence
from graph_validate.model.dumps.dump import Dump
from graph_validate.model.dumps.named import read_dumps
from graph_validate.model.flags import PRECISION_KEYS, Request
from graph_validate.model.in_dump import InDump
from graph_validate.model.inputs import Given, input_tensors, parse_given
from graph_validate.model.library_run import LIBRARIES, running
from graph_validate.model.network import Network
from graph_validate.model.on_target import OnTarget
from graph_validate.model.steps import Precision
from graph_validate.model.tensors import Tensor
from graph_validate.model.unfolding import Numbers, unfolded
from graph_validate.model.whole import Whole, verdict_at
from graph_validate.report.model import Subject
from graph_validate.report.preparing import now
from graph_validate.suite.entry import Entry
from graph_validate.suite.executors import result_of
from graph_validate.suite.in_model import ModelInputs
from graph_validate.suite.outputs import Outputs
from graph_validate.verify.doubts import is_uniform

MOST_NAMED = 4
LONGEST_REASON = 300  # characters. A library may repeat its complaint for each tensor
AS_IT_IS = "The library also ran the file as it is."
FIRST_RUN = "The model keeps a state. A dump is judged as that of the first run after a reset."


class ModelCases(NamedTuple):
    entries: list[Entry]
    subject: Subject
    reads: list[str]


def read_network(path: str) -> Network:
    is_tflite = read_head(path)[4:8] == b"TFL3"
    if not is_tflite and path.lower().endswith(".tflite"):
        raise InputError(f"{path} is not a .tflite model: it lacks the TFL3 mark.")
    network: Network = import_module(f"graph_validate.model.{'tflite' if is_tflite else 'onnx'}.reader").read(path)
    return network


def _parsed(keys: Keys) -> tuple[dict[str, object], Precision]:
    """Parse the keys, and split them into the run's own and those that set the precision and the limits."""
    own = {key.name: parse_value(key, keys[key.name]) for key in PRECISION_KEYS if key.name in keys}
    own |= parse_common_keys({name: value for name, value in keys.items() if name not in own})
    limits = {name: own.pop(name) for name in names((*PRECISION_KEYS, *LIMIT_KEYS)) if name in own}
    if "ulps" in limits and limits.keys() & {"rel-tolerance", "abs-tolerance"}:
        raise InputError("ulps is a part of the derived limits, which a fixed tolerance replaces. Drop one of them.")
    usual = {"type": "f32", "method": "default", "tolerance": "auto"}
    return own, Precision({name: value for name, value in limits.items() if value != usual.get(name)})


class _Planner:
    def __init__(self, request: Request) -> None:
        self.keys, self._precision = _parsed(request.keys)
        if request.dumps and request.whole:
            raise InputError("--whole runs a library, and --dumps judges files in its place. Give one of them.")
        if request.dumps:
            refuse_run_keys(request.keys, "--dumps is judged")
        self._request = request
        now("reading the model")
        self.network = read_network(absolute_spec(request.file, None))
        self._given = parse_given(self.network, request.inputs, request.input_shapes)
        self.reads = [
            self.network.path,
            *self.network.files,
            *(split_spec(each)[0] for each in self._given.files.values()),
        ]
        kernel = self.keys.get("kernel", ())
        self._kernels = kernel if isinstance(kernel, tuple) else (kernel,)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._kinds: dict[int, str] = {}  # the kind of each computing operator in any of the runs
        self._numbers: Numbers = {}
        self._has_states = False

    def _words(self) -> Iterator[str]:
        yield self.network.path
        for key, spec in self._given.files.items():
            first = key == self.network.inputs[0] and "=" not in spec
            yield f"--input={spec}" if first else f"--input={self.network.tensors[key].name}={spec}"
        yield from (f"--input-shape={text}" for text in self._request.input_shapes)
        yield from (f"--dumps={absolute_spec(path, None)}" for path in self._request.dumps)
        if self._request.whole:
            yield "--whole"
        yield from (word for each in {**self.keys, **self._precision.keys}.items() for word in as_flag(*each))

    def _inputs(self, given: Given, seeded: bool) -> dict[str, Tensor]:
        seed = int(str(self.keys.get("seed", 0))) if seeded else None
        inputs = input_tensors(self.network, given, self._precision.float_type, seed)
        self._shapes = self._shapes or {self.network.names([key])[0]: each.shape for key, each in inputs.items()}
        return inputs

    def _subject(self, source: str, notes: Sequence[str] = ()) -> Subject:
        if self._has_states and self._request.dumps:
            notes = [*notes, FIRST_RUN]
        return Subject(self.network.path, source, self._shapes, self._kinds, list(notes), [], {})

    def _cases(
        self, network: Network, inputs: Mapping[str, Tensor], dump: Dump | None = None, number: int = 1
    ) -> Cases:
        self._kinds |= {index: node.kind for index, node in network.computing.items()}
        self._has_states |= bool(network.states)
        are_users = self._request.dumps or self._given.files
        are_uniform = inputs and all(is_uniform(each.value) for each in inputs.values())
        kind: ModelInputs = "seeded" if not are_users else "uniform" if are_uniform else "varied"
        return Cases(network, {} if dump and dump.of_library else self.keys, list(self._words()), kind, dump, number)

    def on_target(self, runs: bool) -> tuple[list[Entry], Subject]:
        inputs = self._inputs(self._given, seeded=True)
        cases = self._cases(network := unfolded(self.network, inputs, self._precision.float_type), inputs)
        OnTarget(network, inputs, self._precision, cases).run()
        words = self.keys.get("target", "neon"), *map(self.keys.get, ("device", "adapter")), *self._kernels
        subject = self._subject(" ".join(map(str, filter(None, words))))
        if runs and words[0] == LIBRARIES[network.format] and self._precision.float_type == "f32":
            failures, note = self._failures_of_the_file()
            return [*cases, *failures], subject._replace(notes=[note])
        return list(cases), subject

    def _failures_of_the_file(self) -> tuple[list[Entry], str]:
        """Return the cases that fail when the model's own library runs the file, and a note on that run.

        Each layer reaches a target as a model that we write, which may take another path through the library.
        """
        keys = {name: value for name, value in self.keys.items() if name not in ("iterations", "timeout")}
        try:
            entries, subject = self.whole(keys, number=2)
        except TargetEndedError:  # unlike a refusal, a crash on the file must not end in exit 0
            raise
        except TargetError as error:
            return [], f"Only its layers were checked, and not the file as it is. {shorten(str(error), LONGEST_REASON)}"
        verdicts = [verdict_at(entries, at) for at in range(len(entries))]
        if failures := [each for each, verdict in zip(entries, verdicts, strict=True) if verdict == "fail"]:
            return failures, f"{AS_IT_IS} {subject.notes[0]} The cases that fail in that run end in #2."
        note = f"{AS_IT_IS} No operator fails in that run."
        if unproved := len(verdicts) - verdicts.count("pass"):
            note += f" It proves nothing for {unproved} of its {len(verdicts)} cases; --whole lists them."
        return [], note

    def _inputs_of(self, dump: Dump) -> dict[str, Tensor]:
        own = {key: dump.specs[key] for key in self.network.inputs if key in dump.specs}
        return self._inputs(self._given._replace(files={**self._given.files, **own}), seeded=False)

    def _judged(
        self, network: Network, dump: Dump, only: Collection[int] | None = None, number: int = 1
    ) -> list[Entry]:
        cases = self._cases(network, inputs := self._inputs_of(dump), dump, number)
        InDump(network, inputs, self._precision, cases, dump, only).run()
        return list(cases)

    def _read_dumps(self, path: str) -> Iterator[tuple[Network, Dump]]:
        """Yield each dump at the path, with the network unfolded as it ran in that dump."""
        now("reading the dumps")
        dumps, files = read_dumps(self.network, path)
        self.reads += files
        for at, dump in enumerate(dumps):
            if not (at and dump.is_log):  # a later inference may be cut short
                self._check_dump(dump)
            network = unfolded(
                self.network, self._inputs_of(dump), self._precision.float_type, dump.specs, self._numbers
            )
            # Names that matched no tensor may match the inner tensors that unfolding has added.
            yield network, read_dumps(network, path)[0][at] if network.folded and dump.strays else dump

    def _check_dump(self, dump: Dump) -> None:
        network, strays = self.network, ", ".join(map(repr, dump.strays[:MOST_NAMED]))
        if len(dump.strays) > MOST_NAMED:
            strays += ", ..."
        holds = f" It holds {strays}." if strays else ""
        made = [key for node in network.nodes for key in node.outputs if key in network.live] or network.outputs
        if not (dump.unactivated or dump.specs.keys() & made) and not all(
            network.tensors[key].foreign for key in made[-1:]
        ):
            how = "Save each under its name in the model, as np.savez(path, **tensors) does."
            if network.format == "tflite":
                how += " Arm NN writes them with its Debug option on."
            raise InputError(
                f"{dump.label} holds no tensor that an operator of the model makes, such as "
                f"{network.names(made)[0]!r}.{holds} Is it of another model? {how}"
            )
        for key in network.inputs:
            name = network.names([key])[0]
            if key in dump.specs and key in self._given.files:
                raise InputError(f"--dumps holds the input {name!r}, so --input would be ignored. Drop one of them.")
            read = any(key in node.inputs for node in network.nodes) and not network.tensors[key].foreign
            if read and key not in (*dump.specs, *self._given.files) and not dump.is_log:
                raise InputError(
                    f"{dump.label} lacks the model's input, {name!r}.{holds} Is it of another model? "
                    f"If not, add that tensor, or give it with --input {name}=FILE."
                )

    def in_dumps(self) -> tuple[list[Entry], Subject]:
        paths = dict.fromkeys(absolute_spec(path, None) for path in self._request.dumps)
        runs = [run for path in paths for run in self._read_dumps(path)]
        dumps = [dump for _, dump in runs]
        entries = [each for number, run in enumerate(runs, 1) for each in self._judged(*run, None, number)]
        notes = [
            f"{dump.label}: {len(dump.strays)} of its names are of no tensor in the model, such as {dump.strays[0]!r}."
            for dump in {dump.label: dump for dump in dumps if dump.strays}.values()
        ]
        labels, float_type = ", ".join(dict.fromkeys(dump.label for dump in dumps)), self._precision.float_type
        divergences = [divergence(runs[0][0], dumps[0], dump, at, float_type) for at, dump in enumerate(dumps[1:], 2)]
        return entries, self._subject(f"none; judged {labels}", notes)._replace(divergences=divergences)

    def whole(self, keys: dict[str, object], number: int = 1) -> tuple[list[Entry], Subject]:
        with running(self.network, self._inputs(self._given, seeded=True), keys, "--whole") as run:
            host, library = run.host, keys["target"]
            entries, story = Whole(run, partial(self._judged, run.network, number=number)).search()
            left = host.set_up("left_to_others")
            reason = f"{self.keys.get('device')} leaves it to the library's own kernels."
            entries = [
                each.without_running("unsupported", reason)
                if each.place and each.place.operator in left and result_of(each).verdict == "pass"
                else each
                for each in entries
            ]
            source = f"{library}, the whole model: {host.set_up('describe')}"
        return entries, self._subject(source, [story])._replace(run_keys=self.keys)

    def save_run(self, path: str) -> str:
        """Save the tensors of a run in the model's library, and return the message for the user."""
        outputs = Outputs()
        for each in self.reads:
            outputs.reads(each)
        outputs.writes(path, "--output")
        outputs.check()
        with running(self.network, self._inputs(self._given, seeded=True), self.keys, "dump") as run:
            return f"Wrote {run.save(path)} tensors to {path}, from {run.host.set_up('describe')}."

    def check_used(self) -> None:
        reasons = {
            "type": "no f32 layer",
            "accumulator": "no f16 layer (add --type f16)",
            "tolerance": "no layer in that table",
        }
        for name in sorted(
            self._precision.keys.keys()
            - self._precision.used
            - {"rel-tolerance", "abs-tolerance", "tolerance-num", "finite-math"}
        ):
            raise InputError(f"--{name} would be ignored: the model has {reasons.get(name, 'no layer that takes it')}.")


def plan(request: Request, runs: bool = True) -> ModelCases:
    """Return the model's cases. `runs` is false if they will only be listed or exported."""
    start, planner = time.monotonic(), _Planner(request)
    if request.whole:
        entries, subject = planner.whole(planner.keys)
    else:
        entries, subject = planner.in_dumps() if request.dumps else planner.on_target(runs)
    planner.check_used()
    if not entries:
        reason = "The model has no operator that computes anything from its inputs."
        entries = [Entry(printable(os.path.basename(subject.path)), "model", {}).without_running("unsupported", reason)]
    subject = subject._replace(cases=len(entries), every_result=lambda: map(result_of, entries))
    return ModelCases(entries, subject._replace(seconds=time.monotonic() - start), planner.reads)


def save_run(request: Request, path: str) -> str:
    return _Planner(request).save_run(path)
