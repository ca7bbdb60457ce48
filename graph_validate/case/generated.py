"""A case's shape, with generated data in place of its tensors."""

from collections.abc import Iterator

from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.params import Case
from graph_validate.layers.table import find_operator


def with_generated_data(case: Case, run_keys: Keys) -> Iterator[Case]:
    """Yield the case with generated data: first with our scales, for a short command, and then with its own."""
    operator, layer = find_operator(case.params.layer.operator), case.params.layer
    own = case.params.keys.items()
    keys = {name: value for name, value in own if name not in operator.file_keys and "-range-" not in name}
    scales = {} if layer.output.type == "int32" else layer.scale_keys()
    for left_out in (scales, {}) if scales else ({},):
        try:
            yield load_case(operator.name, {name: keys[name] for name in keys if name not in left_out} | dict(run_keys))
        except InputError:
            continue
