"""Read a case's files."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from graph_validate.case.fit import Fit, spec_of, stored_as
from graph_validate.case.resolve import resolve
from graph_validate.case.scales import confirm_units, require_scales, unit_scales
from graph_validate.core.dtypes import Array, Rounding
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.params import Case, ExampleParams
from graph_validate.core.results import Finding
from graph_validate.files.convert import read_values
from graph_validate.files.formats import open_tensor, reading
from graph_validate.files.source import ArraySource, Source
from graph_validate.layers.operator import Operator


def case_from_files(operator: Operator, given: Keys, defaults: Keys, is_stored: bool) -> Case:
    """Read the files into a Case. `is_stored` is for a case in a suite file, where a missing scale means 1."""
    merged = {**defaults, **given}
    specs = {name: merged[key] for key, name in operator.file_keys.items() if key in merged}
    sources = {
        name: ArraySource(f"The {name} array", spec) if isinstance(spec, np.ndarray) else open_tensor(spec)
        for name, spec in specs.items()
    }
    for name, source in sources.items():
        form, key = source.block_format, operator.all_keys.get(f"{name}-type")
        if form and not (key and form in key.kind.options):
            raise source.error(f"holds blocks of {form}, which only the weights of a fully connected layer can be.")
        if form and (given := {"weights-type": form, **given})["weights-type"] != form:
            raise source.error(f"holds blocks of {form}, but weights-type is {given['weights-type']}.")
    try:
        return _fitted(operator, given, defaults, sources, is_stored)
    except InputError as error:
        grouped = [(source, source.grouping) for source in sources.values() if source.grouping]
        with suppress(InputError):
            for source, grouping in grouped:
                source.claim_shape(grouping)
            if grouped:
                return _fitted(operator, given, defaults, sources, is_stored)
        raise error


def _fitted(operator: Operator, given: Keys, defaults: Keys, sources: Mapping[str, Source], is_stored: bool) -> Case:
    keys, notes = Fit(operator, given, defaults, sources).keys(), tuple[Finding, ...]()
    params = resolve(operator, keys)
    if units := unit_scales(operator, keys, params.layer, sources):
        params = resolve(operator, {**keys, **units})
    tensors = {name: _read(operator, params, name, source) for name, source in sources.items()}
    if coarse := [source.label for source in sources.values() if source.few_digits and not params.layer.quantised]:
        advice = "The limits assume six: if these were rounded, print them with %.9g."
        notes += (Finding("few-digits", f"The numbers in {' and '.join(coarse)} have few digits. {advice}"),)
    run = params.run
    if (
        "actual" in sources
        and params.limits.tolerance != "acl"
        and (run.target != operator.defaults["target"] or run.kernel or run.adapter)
    ):
        code = run.adapter or ", ".join(run.kernels) or run.target
        message = f"Warning: the actual file was judged, and {code} did not run."
        notes += (Finding("target-unused", message),)
    files = {name: array for name, (array, _) in tensors.items()}
    case = Case(params, files, {name: rounding for name, (_, rounding) in tensors.items()}, notes)
    if not is_stored and all(role in sources for role, spec in params.layer.inputs.items() if spec.quant):
        require_scales(params.layer, units)
    return case._replace(notes=(confirm_units(operator, keys, case, units), *notes)) if units else case


def _read(operator: Operator, params: ExampleParams, name: str, source: Source) -> tuple[Array, Rounding]:
    stored, spec = stored_as(operator, params, name), spec_of(params.layer, name)
    with reading(source.label):
        array, rounding = read_values(
            source, stored.shape, spec.type, name if name in params.layer.inputs else name.split("-")[0]
        )
    if problem := stored.problem(array):
        raise source.error(problem)
    return np.ascontiguousarray(stored.arrange(array)), rounding
