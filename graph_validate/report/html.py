"""The HTML report: one page that needs no other file."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

from jinja2 import Environment, PackageLoader, StrictUndefined

from graph_validate import __version__
from graph_validate.core.results import HISTOGRAM_EDGES, VERDICTS
from graph_validate.core.text import printable
from graph_validate.report import text
from graph_validate.report.model_plot import plot
from graph_validate.report.progress import group_of
from graph_validate.report.result import Result
from graph_validate.report.spool import Spool

MOST_CARDS = 200  # each has a thousand shapes, and a browser takes seconds for every hundred


def _shade(ratio: float) -> str:
    """Return a blue within the limit and a red beyond it, so that the two cannot be mistaken for each other."""
    if ratio <= 1:
        return f"hsl(210 60% {95 - 30 * ratio:.0f}%)"
    return f"hsl(8 85% {66 - 10 * min(math.log10(ratio), 3):.0f}%)"


def _as_text(value: object) -> object:
    return printable(value, keep="\n") if type(value) is str else value


def _with_cards(results: Spool, is_told: Callable[[Result], bool]) -> set[int]:
    """Return the rows that get a card: the first ones, and after them the first of each new kind of failure."""
    rows, kinds = set[int](), set[str]()
    for row, result in enumerate(results):
        if is_told(result) and len(rows) < (MOST_CARDS // 2 if group_of(result) in kinds else MOST_CARDS):
            rows.add(row)
            kinds.add(group_of(result))
    return rows


def render(results: Spool) -> Iterator[str]:
    model = results.model

    def is_told(result: Result) -> bool:
        """Whether the page explains the result. For a model, unsupported cases are listed apart, and a group once."""
        if model and result.place and (result.verdict == "unsupported" or result.name in model.repeats):
            return False
        return bool(result.warnings) or not result.verdict == result.outcome == "pass"

    environment = Environment(
        loader=PackageLoader("graph_validate.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shade": _shade, "number": text.number, "place": text.place, "duration": text.duration}
    environment.filters |= {"ran": text.ran_line, "headline": text.headline, "operator": text.operator_line}
    environment.tests["told"] = is_told
    bins = [
        (f"\N{LESS-THAN OR EQUAL TO}{high:g}" if high < math.inf else f">{low:g}", min(high, 1e4))
        for low, high in pairwise(HISTOGRAM_EDGES)
    ]
    page = environment.get_template("page.html")
    along = plot(model.points) if model and model.points else None
    cards = _with_cards(results, is_told)
    return page.generate(
        results=results, cards=cards, model=model, plot=along, verdicts=VERDICTS, bins=bins, version=__version__
    )
