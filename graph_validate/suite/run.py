"""Run the cases of a command: check them all, run them, report."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from rich.text import Text

from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.params import Case
from graph_validate.core.results import Finding
from graph_validate.core.text import printable
from graph_validate.files.write import atomic_file
from graph_validate.layers.table import LAYERS, layer_name
from graph_validate.report.model import Subject
from graph_validate.report.preparing import counting
from graph_validate.report.progress import LISTED, Progress, group_of
from graph_validate.report.result import Result
from graph_validate.report.spool import INTERRUPTED, AllowedGaps, Spool, Stop
from graph_validate.report.terminal import make_console, print_case, title
from graph_validate.report.text import warning_lines
from graph_validate.suite.entry import Entry
from graph_validate.suite.executors import Cluster, Done, Executor, Job, Processes, in_context, not_run
from graph_validate.suite.in_model import shrink_in_model
from graph_validate.suite.leftovers import remove_model_tensors
from graph_validate.suite.outputs import Outputs, planned_record
from graph_validate.suite.process import complaint, handle_signals, uninterrupted
from graph_validate.targets import session

if TYPE_CHECKING:
    from graph_validate.suite.bundle import Bundle

_REPORT_MODULES = {"json": "json_report", "junit": "junit", "html": "html"}
EVERY_CASE_UP_TO = 60


@dataclass(frozen=True)
class Options:
    """The flags of a run, as against those of a case."""

    json: str | None = None
    junit: str | None = None
    html: str | None = None
    save: str | None = None
    export: str | None = None
    export_format: str = "npy"
    shrink: bool = False
    jobs: int = 1
    shard: tuple[int, int] = (1, 1)
    scheduler: str | None = None
    allow_unsupported: bool = False
    strict: bool = False
    quiet: bool = False
    fail_fast: bool = False

    @property
    def reports(self) -> dict[str, str]:
        return {kind: path for kind in _REPORT_MODULES if (path := getattr(self, kind)) is not None}


def _why_undeclared(entry: Entry, case: Case) -> str | None:
    """Return why a case is skipped, if we chose it and the user's function lists its layers without this one."""
    chosen_by_us = (entry.place or entry.is_built_in) and "actual" not in case.files
    if not chosen_by_us or (listed := session.declared_layers(case.params.run)) is None:
        return None
    if unknown := [word for word in listed if not layer_name(word)]:
        raise InputError(
            f"The function's `layers` attribute has {excerpt(unknown[0])}, which `graph-validate layers` does not list."
            + did_you_mean(unknown[0], LAYERS)
        )
    if (layer := case.params.layer.operator) in map(layer_name, listed):
        return None
    advice = f"To run this case, list {layer!r} in the `layers` attribute of the function."
    return f"The target does not say that it has this layer. {advice}"


class Run:
    def __init__(
        self,
        command: str,
        entries: Sequence[Entry],
        options: Options,
        reads: Sequence[str] = (),
        model: Subject | None = None,
    ) -> None:
        """`command` is layer, suite, built-in, sweep or model. `reads` are the input files, of unselected cases too."""
        self._command, self._options = command, options
        self._entries = entries[options.shard[0] - 1 :: options.shard[1]]
        if command == "suite":
            from graph_validate.suite.exported import with_proved_backers

            self._entries = with_proved_backers(self._entries, entries)
        self._outputs = Outputs()
        self._bundle: Bundle | None = None
        self._only_case: Case | None = None
        self._records_to_stdout = False
        self._shrunk_groups: set[str] = set()
        self._check(reads)
        # Standard output holds one thing: a report that was asked for there, or Debug records, or this.
        self._console = make_console(stderr="-" in options.reports.values() or self._records_to_stdout)
        chosen_by_us = command in ("built-in", "sweep", "model")
        allowed = AllowedGaps(
            declined=options.allow_unsupported or (chosen_by_us and not options.strict),
            unjudged=options.allow_unsupported,
            untried=not options.strict,
        )
        self.results = Spool(len(self._entries), allowed, model)

    def _check(self, reads: Sequence[str]) -> None:
        options, outputs = self._options, self._outputs
        for path in reads:
            outputs.reads(path)
        # The cases of a sweep are valid as drawn, and differ in nothing that is checked here but their names.
        for entry in counting("checking case", self._entries[:1] if self._command == "sweep" else self._entries):
            if entry.settled is None:
                self._check_entry(entry)
        to_stdout = [kind for kind, path in options.reports.items() if path == "-"]
        if len(to_stdout) > 1:
            raise InputError(f"Only one report can go to standard output, not {' and '.join(to_stdout)}.")
        if to_stdout and self._records_to_stdout:
            raise InputError(f"--{to_stdout[0]} - takes standard output, so the Debug record needs --dump-dir DIR.")
        for kind, path in options.reports.items():
            if path != "-":
                outputs.writes(path, f"--{kind}")
        if folder := options.export or options.save:
            from graph_validate.suite.bundle import Bundle
            from graph_validate.suite.sweep import Sweep

            names = self._entries.names if isinstance(self._entries, Sweep) else [each.name for each in self._entries]
            self._bundle = Bundle(folder, names, outputs.refuse_input, options.export_format)
            outputs.writes(self._bundle.suite_path, "--export" if options.export else "--save")
        outputs.check()
        remove_model_tensors(outputs.is_input)

    def _check_entry(self, entry: Entry) -> None:
        case = entry.load()
        try:
            if not self._options.export:
                session.check_code(case.params)
                _why_undeclared(entry, case)
        except InputError as error:
            raise entry.located(error) from None
        self._outputs.add_case(case.params)
        # The records of a sweep or a built-in suite would be pages of random numbers, so they go only to a folder.
        if (record := planned_record(case.params)) and self._command not in ("sweep", "built-in"):
            self._records_to_stdout |= record.folder is None
        self._only_case = case if len(self._entries) == 1 else None

    def _jobs(self) -> Iterator[Job | Done]:
        for entry in self._entries:
            if entry.settled is not None:
                yield Done(in_context(entry.settled, entry))
                continue
            if entry.passed is not None and not self._options.export:
                yield Done(entry.passed)
                continue
            job = Job(self._only_case or entry.load(), bool(self._options.save), entry.reproduce, entry.in_model)
            if not self._options.export and (reason := _why_undeclared(entry, job.case)):
                yield Done(in_context(not_run(job, reason, "unsupported").result, job))
            else:
                yield job

    def export(self) -> int:
        bundle = self._bundle
        assert bundle is not None
        of_model, left_out, awaits = self._command == "model", list[str](), self._command != "model"
        for job in self._jobs():
            if isinstance(job, Job):
                (bundle.add_case if of_model else bundle.export)(job.case)
                awaits |= "actual" not in job.case.files
            elif job.result.place and (job.result.verdict != "unsupported" or job.result.has("unjudged")):
                bundle.add_by_model(job.result)
            else:
                left_out.append(job.result.name)
        if not bundle:
            raise InputError("There is no case to export.")
        bundle.finish()
        if left_out:
            names = ", ".join(left_out[:LISTED]) + (", ..." if len(left_out) > LISTED else "")
            self._console.print(
                Text(printable(f"Left out {len(left_out)} cases that have no tensors to write: {names}"))
            )
        if not self._options.quiet:
            from graph_validate.case.describe import shell_command

            step = " Each has the runtime's output as its actual file."
            if awaits:
                step = f" Compute each one's output, and save it as {' and '.join(bundle.awaited)} beside its input."
                if of_model:
                    step += " With no such file, the suite runs a target."
            self._console.print(Text(printable(f"Wrote {len(bundle)} cases to {bundle.suite_path}.{step} Then run:")))
            self._console.print(Text(shell_command(["suite", bundle.suite_path])))
        return 0

    def _executor(self) -> Executor:
        if self._options.scheduler:
            return Cluster(self._options.scheduler)
        jobs = min(self._options.jobs, len(self._entries))
        return Processes(jobs) if jobs > 1 else Executor()

    def _shrink(self, job: Job, result: Result) -> None:
        from graph_validate.suite.shrink import shrink

        group = group_of(result)
        if model := self.results.model:
            if model.guilty is None:  # a minute for each of a model's layers would say no more than the first
                shrink_in_model(job.case, result, model.subject.run_keys)
        elif job.case.files:
            result.findings.insert(0, Finding("not-shrunk", "Only a case with generated data can be shrunk."))
        elif self._command != "sweep" or group not in self._shrunk_groups:
            self._shrunk_groups.add(group)
            result.shrunk = shrink(job.case.params, result)

    def _record(self, job: Job | None, done: Done, progress: Progress | None) -> None:
        result = in_context(done.result, job) if job else done.result
        try:
            if job and self._options.shrink and result.verdict == "fail" and not self.results.stop:
                self._shrink(job, result)
        finally:
            with uninterrupted():
                self.results.add(replace(result, records=[]))
                if job and self._bundle is not None and done.failing_data:
                    self._bundle.save(job.case, done.failing_data, done.failing_outputs or {})
                elif self._bundle is not None and result.verdict == "fail" and result.place:
                    self._bundle.add_by_model(result)
                for record in result.records:
                    if record.folder or self._records_to_stdout:
                        record.write()
                if progress:
                    progress.add(result)
                elif result.verdict in ("error", "unsupported"):
                    print_case(make_console(stderr=True), result)
                elif not self._options.quiet:
                    print_case(self._console, result)
                elif result.outcome != "pass" or result.warnings:
                    self._console.print(
                        title(result) + Text(printable(f"  {warning_lines(result)}".rstrip(), keep="\n"))
                    )

    def _run_cases(self, progress: Progress | None) -> None:
        executor = Executor()
        try:
            executor = self._executor()
            for job, done in executor.run(self._jobs()):
                self._record(job, done, progress)
                if self._options.fail_fast and done.result.outcome in ("fail", "error") and self.results.not_run:
                    self.results.stop = Stop("--fail-fast stopped it.", None)
                    break
        except KeyboardInterrupt:
            self.results.stop = Stop("it was interrupted.", INTERRUPTED)
        finally:
            handle_signals(signal.SIG_IGN)  # from here on, a signal would make the reports' exit code untrue
            finished = list(executor.stop())
        for job, done in finished if self.results.exit_code == INTERRUPTED else ():
            self._record(job, done, progress)

    def _attempt(self, step: Callable[[], None]) -> bool:
        """Run a step, and return whether it succeeded.

        An error ends the run, but the reports keep the cases that ran.
        """
        try:
            step()
        except Exception as error:
            self.results.stop = Stop(*complaint(error))
            print(f"error: {printable(self.results.stop.reason, keep=chr(10))}", file=sys.stderr)
            return False
        return True

    def run(self) -> int:
        total, options, results = len(self._entries), self._options, self.results
        every_case, of_model = total <= EVERY_CASE_UP_TO, self._command == "model"
        progress = (
            None if self._command == "layer" else Progress(self._console, total, options.quiet, every_case, of_model)
        )
        self._attempt(partial(self._run_cases, progress))
        if progress:
            progress.stop()
        self._attempt(self._finish_bundle)
        self._write_reports()
        if progress and not (options.quiet and results.exit_code == 0 and not results.warned):
            progress.summarise(results)
        return results.exit_code

    def _write_reports(self) -> None:
        """Write the reports. If one fails, the exit code changes, and those before it are written again to say so."""
        paths, written = self._options.reports, list[Callable[[], None]]()
        for kind in sorted(paths, key=lambda kind: paths[kind] == "-"):
            write = partial(self._write_report, kind)
            written = [*written, write] if self._attempt(write) else list(filter(self._attempt, written))

    def _write_report(self, kind: str) -> None:
        pieces = import_module(f"graph_validate.report.{_REPORT_MODULES[kind]}").render(self.results)
        if (path := self._options.reports[kind]) == "-":
            sys.stdout.writelines(pieces)
            sys.stdout.flush()
        else:
            with atomic_file(path) as file:
                file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)

    def _finish_bundle(self) -> None:
        if self._bundle:
            self._bundle.finish()
            if not self._options.quiet:
                self._console.print(
                    Text(printable(f"Saved the failing data, to replay with {self._bundle.suite_path}"))
                )
