"""Validate one case: a stream for each pass, and one verdict over them all."""

from typing import Any

from graph_validate.case.load import Case, load_case
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.results import Result
from graph_validate.graph import reporting_to, run_pass
from graph_validate.targets import session
from graph_validate.verify.passes import pass_data, pass_names, repeats
from graph_validate.verify.tally import Tally


def _run_repeats(case: Case, name: str, tally: Tally, halved: bool = False) -> bool:
    """False means that the kernel gave no output."""
    runs = range(repeats(case, name))
    try:
        return all(run_pass(pass_data(case, name, run, halved), tally, first=run == 0) is not None for run in runs)
    except UnsupportedError:
        if halved or name != "exact" or not case.params.quantised or case.files:
            raise
        # Some libraries take only multipliers below 1. The pass is just as exact without; the report has its scales.
        return _run_repeats(case, name, tally, halved=True)


def run_case(case: Case) -> Tally:
    tally = Tally(case)
    with reporting_to(tally):
        for name in pass_names(case):
            if not _run_repeats(case, name, tally):
                break
    return tally


def validate(layer: str, **keys: Any) -> Result:
    """Validate one layer. The keys are the command's flags, with underscores: `validate("conv", stride_x=2)`.

    A tensor is a FILE[:NAME] or an array. Raises InputError for bad keys or files; all else is in the Result.
    """
    case = load_case(layer, keys)
    session.check_importable(case.params)
    result = run_case(case).result()
    for record in result.records:
        record.write()
    return result
