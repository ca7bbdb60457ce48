"""The JSON report. docs/reports.md describes it."""

import json
from collections.abc import Iterator

from graph_validate import __version__
from graph_validate.core.results import VERDICTS
from graph_validate.report.spool import Spool

FORMAT = 1


def render(results: Spool) -> Iterator[str]:
    head = {
        "format": FORMAT,
        "version": __version__,
        "exit_code": results.exit_code,
        "summary": {verdict: results.verdicts[verdict] for verdict in VERDICTS},
        "ended_early": results.ending or None,
        "not_run": results.not_run,
        **(results.model.to_dict() if results.model else {}),
    }
    yield json.dumps(head)[:-1] + ', "cases": ['
    for index, result in enumerate(results):
        yield (",\n" if index else "\n") + json.dumps(result.to_dict(), allow_nan=False)
    yield "\n]}\n"
