"""A run of many cases in the terminal: a bar for a person, and a bounded number of plain lines for a log."""

import time
from collections import Counter

from rich.console import Console
from rich.text import Text

from graph_validate.core.results import CaseResult
from graph_validate.core.text import printable
from graph_validate.layers.table import is_a_graph
from graph_validate.report.model_terminal import print_model
from graph_validate.report.spool import Spool
from graph_validate.report.terminal import STYLES, labelled, print_case, title
from graph_validate.report.text import headline

FULL_REPORTS = 10
SHORT_REPORTS = 30
LISTED = 20
LOG_LINES = 10
LOG_SECONDS = 5
SILENT_SECONDS = 120  # a model's answer should lead its log, unless that makes a CI job look hung
_NO_CAUSE = ("default-scales", "diagnosis-skipped", "not-shrunk", "nondeterministic", "not-tried")


def group_of(result: CaseResult) -> str:
    """Name a failure's group by its layer and its last finding, as such failures probably have the same cause.

    The last finding is taken because it says why, where the earlier ones say where.
    """
    codes = [finding.code for finding in result.findings if finding.code not in _NO_CAUSE]
    layer = "graph" if is_a_graph(result.case["layer"]) else result.case["layer"]
    return f"{layer}: {codes[-1] if codes else result.verdict}"


class Progress:
    def __init__(self, console: Console, total: int, quiet: bool, every_case: bool, silent: bool = False) -> None:
        """With `every_case`, passing cases get a line too. If `silent`, no case does: a model's report comes last."""
        self._silent = silent
        self._console, self._total, self._quiet, self._every_case = console, total, quiet, every_case
        self._done = self._problems = 0
        self._start = self._last_line = time.monotonic()
        self._next_line = 1
        self._groups: Counter[str] = Counter()
        self._examples: dict[str, CaseResult] = {}
        self._failures: list[CaseResult] = []
        self._refusals: Counter[str] = Counter()
        self._warned = 0
        self._bar = None
        if console.is_terminal and not console.is_dumb_terminal and not quiet:
            from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
            from rich.progress import Progress as Bar

            columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
            self._bar = Bar(*columns, console=console, transient=True, redirect_stdout=False)
            self._task = self._bar.add_task("", total=total)
            self._bar.start()

    def add(self, result: CaseResult) -> None:
        self._done += 1
        new_group = False
        if result.outcome == "fail":
            group = group_of(result)
            self._groups[group] += 1
            new_group = self._examples.setdefault(group, result) is result
            if len(self._failures) < LISTED:
                self._failures.append(result)
        if not self._silent:
            self._tell(result, new_group)
        if not self._quiet:
            self._advance()

    def _tell(self, result: CaseResult, new_group: bool) -> None:
        if result.warnings and result.outcome == "pass":
            self._warned += 1
            if self._warned <= LISTED or self._every_case:
                self._console.print(title(result) + Text(f"  {printable(headline(result))}", "yellow"))
        elif not self._quiet:
            self._show(result, new_group)

    def _show(self, result: CaseResult, new_group: bool) -> None:
        if result.outcome in ("pass", "unsupported"):
            if result.outcome == "unsupported":
                self._refusals[headline(result)] += 1
            if self._every_case:
                self._console.print(title(result) + Text(f"  {printable(headline(result))}".rstrip(), "dim"))
            return
        self._problems += 1
        if self._problems <= FULL_REPORTS // 2 or (new_group and len(self._groups) <= FULL_REPORTS):
            print_case(self._console, result)
        elif self._problems <= SHORT_REPORTS:
            self._console.print(title(result) + Text(f"  {printable(headline(result))[:300]}"))

    def _advance(self) -> None:
        now = time.monotonic()
        if self._bar:
            failed = self._groups.total()
            self._bar.update(self._task, completed=self._done, description=f"{failed} failed" if failed else "")
        elif self._silent and now - self._start < SILENT_SECONDS:
            return
        elif self._done * LOG_LINES >= self._next_line * self._total and now - self._last_line >= LOG_SECONDS:
            self._next_line, self._last_line = self._done * LOG_LINES // self._total + 1, now
            self._console.print(f"{self._done} of {self._total} cases done, {self._groups.total()} failed")

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()

    def summarise(self, results: Spool) -> None:
        show = self._console.print
        if results.model:
            print_model(self._console, results, results.model)
        if not self._every_case:
            for reason, count in self._refusals.most_common(LISTED // 2):
                show(labelled(f"{count} x", f"unsupported: {reason[:300]}"))
        style = STYLES["pass" if results.exit_code == 0 else "fail"]
        seconds = time.monotonic() - self._start + (results.model.subject.seconds if results.model else 0)
        show(Text(f"{results.summary()} in {seconds:.1f} s", f"bold {style}"))
        if results.outcomes["unjudged"]:
            show(
                Text(
                    "Exit 0 needs all that the runtime computed to be judged. --allow-unsupported only lists the rest."
                )
            )
        if results.ending:
            show(Text(printable(results.ending), style))
        if not self._groups or results.model:
            return
        for group, count in self._groups.most_common(LISTED):
            show(labelled(f"{count} x", group))
        few = self._groups.total() <= LISTED
        show("Repeat the failures:" if few else "Repeat one failure of each kind (the reports hold them all):")
        for result in self._failures if few else list(self._examples.values())[:LISTED]:
            show(Text(f"# {printable(result.name)}", "dim"))
            show(Text(printable(result.shrunk.reproduce if result.shrunk else result.reproduce)))
