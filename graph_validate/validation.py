"""Validate one case: a stream for each pass, and one verdict over them all."""

from typing import Any

from graph_validate.case import Case, load_case
from graph_validate.graph import reporting_to, run_pass
from graph_validate.result import Result
from graph_validate.targets import session
from graph_validate.verify.passes import pass_data, pass_names, repeats
from graph_validate.verify.tally import Tally


def run_case(case: Case) -> Tally:
    tally = Tally(case)
    with reporting_to(tally):
        for name in pass_names(case):
            for repeat in range(repeats(case, name)):
                if run_pass(pass_data(case, name, repeat), tally, first=repeat == 0) is None:
                    return tally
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
