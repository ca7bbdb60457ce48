"""Read a case's files."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from graph_validate.case.fit import Fit, stored_as
from graph_validate.case.resolve import resolve
from graph_validate.core.dtypes import Array, Rounding
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.params import Case, ExampleParams
from graph_validate.core.results import Finding
from graph_validate.core.tensors import Layer, role_key
from graph_validate.files.convert import read_values
from graph_validate.files.formats import open_tensor, reading
from graph_validate.files.source import ArraySource, Source
from graph_validate.layers.operator import Operator


def case_from_files(operator: Operator, given: Keys, defaults: Keys) -> Case:
    merged = {**defaults, **given}
    specs = {name: merged[name] for name in operator.file_keys if name in merged}
    sources = {
        name: ArraySource(f"The {name} array", spec) if isinstance(spec, np.ndarray) else open_tensor(spec)
        for name, spec in specs.items()
    }
    try:
        return _fitted(operator, given, defaults, sources)
    except InputError as error:
        grouped = [(source, source.grouping) for source in sources.values() if source.grouping]
        with suppress(InputError):
            for source, grouping in grouped:
                source.claim_shape(grouping)
            if grouped:
                return _fitted(operator, given, defaults, sources)
        raise error


def _fitted(operator: Operator, given: Keys, defaults: Keys, sources: Mapping[str, Source]) -> Case:
    params, notes = _with_unit_scales(operator, Fit(operator, given, defaults, sources).keys(), sources)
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
    return Case(params, files, {name: rounding for name, (_, rounding) in tensors.items()}, notes)


def _unit_scales(layer: Layer, roles: list[str]) -> dict[str, float]:
    """For what these roles lack."""
    known = layer.scale_keys()
    units = {role_key(role, name): unit for role in roles for name, unit in (("scale", 1.0), ("offset", 0))}
    return {name: unit for name, unit in units.items() if name not in known}


def _with_unit_scales(
    operator: Operator, keys: Keys, sources: Mapping[str, Source]
) -> tuple[ExampleParams, tuple[Finding, ...]]:
    """Codes from a file mean nothing without a scale, and choosing one would hide that it is missing."""
    params = resolve(operator, keys)
    coded = [role for role, spec in params.layer.inputs.items() if spec.quant]
    missing = _unit_scales(params.layer, [role for role in coded if role in sources])
    if params.layer.quantised and all(role in sources for role in coded):
        # Only now, since an output may take its scale from the input.
        missing |= _unit_scales(resolve(operator, {**keys, **missing}).layer, ["output"])
    if not missing:
        return params, ()
    listing = ", ".join(f"{name} {value:g}" for name, value in missing.items())
    note = Finding("default-scales", f"The files come without some scales or offsets, so these are used: {listing}.")
    return resolve(operator, {**keys, **missing}), (note,)


def _read(operator: Operator, params: ExampleParams, name: str, source: Source) -> tuple[Array, Rounding]:
    stored, spec = stored_as(operator, params, name), params.layer.inputs.get(name, params.layer.output)
    with reading(source.label):
        array, rounding = read_values(source, stored.shape, spec.type, name)
    if problem := stored.problem(array):
        raise source.error(problem)
    return np.ascontiguousarray(stored.arrange(array)), rounding
