"""Codes from a file mean nothing without their scales and offsets. One that we made up must never fail an output."""

from collections.abc import Collection, Mapping

import numpy as np

from graph_validate.case.resolve import resolve
from graph_validate.core.dtypes import FP8_TYPES
from graph_validate.core.errors import InputError
from graph_validate.core.keys import OUTPUT_FILES, Keys
from graph_validate.core.params import Case
from graph_validate.core.results import Finding
from graph_validate.core.tensors import Layer, role_key
from graph_validate.layers.operator import Operator
from graph_validate.reference.expected import rounded_output
from graph_validate.verify.judge import judge
from graph_validate.verify.passes import PassData

UNITS = {"scale": 1.0, "offset": 0}


def _lacking(layer: Layer, roles: Collection[str]) -> dict[str, float]:
    known = layer.scale_keys()
    units = {
        role_key(role, name): unit
        for role in roles
        for name, unit in UNITS.items()
        if name == "scale" or layer.spec(role).type not in FP8_TYPES
    }
    return {name: unit for name, unit in units.items() if name not in known}


def unit_scales(operator: Operator, keys: Keys, layer: Layer, files: Collection[str]) -> dict[str, float]:
    """Return scale 1 and offset 0 for each that the keys leave out. `files` are the roles that have a file."""
    units = dict[str, float]()
    coded = [role for role, spec in layer.inputs.items() if spec.quant]
    output_follows = layer.output.quant is not None and set(coded if layer.quantised else layer.inputs) <= set(files)
    roles = [role for role in coded if role in files]
    if output_follows:
        roles.append("output")
    for role in roles:  # one at a time, since a tensor may take its scale from an earlier one
        if more := _lacking(layer, [role]):
            layer = resolve(operator, {**keys, **(units := units | more)}).layer
    return units


def _refusal(names: Collection[str], why: str) -> InputError:
    flags = ", ".join(f"--{name}" for name in names)
    return InputError(f"{why} Give {flags}, as in real = scale * (code - offset). For plain integers, give 1 and 0.")


def require_scales(layer: Layer, units: Mapping[str, float]) -> None:
    """Refuse missing scales, unless the output shares the input's scale or is the bare int32 sums."""
    scales = [name for name in units if name.endswith("scale")]
    is_shared = scales == ["scale"] and layer.quantised and layer.output.scale == layer.input.scale
    if scales and not is_shared and layer.output.type != "int32":
        raise _refusal(units, f"The files hold codes, and {layer.operator} needs their scales and offsets.")


def _in_doubt(layer: Layer, units: Mapping[str, float]) -> list[str]:
    """Return the `units` that are guesses. Offset 0 is none for signed weights and qsymm16, which are symmetric."""
    symmetric = {
        role_key(role, "offset")
        for role, spec in layer.specs.items()
        if spec.type == "qsymm16" or (role == "weights" and spec.dtype.kind == "i")
    }
    return [name for name in units if name not in symmetric]


def confirm_units(operator: Operator, keys: Keys, case: Case, units: Mapping[str, float]) -> Finding:
    """Return the note on the assumed scales. Raises InputError if an output file fails them, and might fit others."""
    layer, outputs = case.params.layer, [name for name in OUTPUT_FILES if name in case.files]
    if outputs and (doubted := _in_doubt(layer, units)) and case.params.labels.expect != "fail":
        data = PassData("user", case.params, {role: case.files[role] for role in layer.inputs})
        if wrong := [name for name in outputs if judge(operator, case, data, name, case.files[name]).report.failed]:
            # Any values will do that differ from the units, and from each other.
            others = {name: 1 / at if name.endswith("scale") else at for at, name in enumerate(doubted, 3)}
            layers = layer, resolve(operator, {**keys, **units, **others}).layer
            one, other = (rounded_output(operator.expected, each, data.tensors) for each in layers)
            if not np.array_equal(one, other):
                why = (
                    f"The {wrong[0]} file comes without some scales or offsets, and does not fit scale 1 and offset 0."
                )
                raise _refusal(doubted, why)
    listing = ", ".join(f"{name} {value:g}" for name, value in units.items())
    return Finding("default-scales", f"The files come without some scales or offsets, so these are used: {listing}.")
