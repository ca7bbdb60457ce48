"""Turn parsed keys into ExampleParams, or into one clear error."""

import os

import numpy as np

from graph_validate.core import limits
from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, FP8_TYPES
from graph_validate.core.errors import InputError
from graph_validate.core.keys import KERNEL_KEYS, LABEL_KEYS, LIMIT_KEYS, OUTPUT_FILES, RUN_KEYS, Keys
from graph_validate.core.params import ARRAY, ExampleParams, Labels, Limits, RunKeys
from graph_validate.core.tensors import Layer
from graph_validate.layers.operator import Operator
from graph_validate.targets.paths import located_options, locator
from graph_validate.targets.table import TARGETS, check_target_keys, conventions_of, find_target


def _completed(operator: Operator, given: Keys) -> Keys:
    """Return the keys with their defaults and what follows from them. A key that has no value is left out."""
    keys = {name: value for name, value in (operator.defaults | dict(given)).items() if value is not None}
    if keys["type"] not in operator.types:
        raise InputError(f"{operator.label} takes the types {', '.join(operator.types)}; not {keys['type']}.")
    runs_its_own = not keys.keys() & {"kernel", "adapter", "actual"}
    if "dynamic" in operator.all_keys and runs_its_own and find_target(keys["target"]).conventions.narrows_input:
        keys.setdefault("dynamic", operator.all_keys["dynamic"].fits(True, given, keys) or None)
    for derive in (*(role.derive for role in operator.roles), operator.derive):
        keys.update(derive(keys, given))
    for name, key in operator.all_keys.items():
        own = key.only_quantised and (keys.get(key.only_quantised) or keys["type"])
        if own in BLOCK_FORMATS and given.get(name):
            raise InputError(f"{name} does not apply to {own}, whose blocks hold their own scales.")
        if own in FP8_TYPES and name.endswith(("offset", "narrow-weights")) and keys.pop(name, None):
            raise InputError(f"{name} is for whole codes. A value of {own} is only multiplied by its scale.")
        if own in FLOAT_TYPES or own in BLOCK_FORMATS:
            keys.pop(name, None)
    return {name: value for name, value in keys.items() if value is not None}


def _located_options(keys: Keys) -> str:
    """Make the paths in build-options absolute. In OpenCL they may start from the last kernel file's folder."""
    kernel = keys.get("kernel", "")
    last, form = kernel if isinstance(kernel, str) else kernel[-1], find_target(keys["target"]).kernels
    own_folder = os.path.dirname(last) if form and form.builds_in_its_folder and last else None
    try:
        return located_options(keys["build-options"], locator("", own_folder))
    except ValueError as error:
        raise InputError(f"build-options cannot be split into words: {error}.") from None


def resolve(operator: Operator, given: Keys) -> ExampleParams:
    """Fill in the defaults, and check that the keys fit together."""
    keys = _completed(operator, given)
    if "build-options" in keys:
        keys = {**keys, "build-options": _located_options(keys)}
    inputs = dict(operator.infer(keys))
    outputs = {name: inputs.pop(name) for name in operator.outputs}
    attrs = {name: keys[name] for name in operator.attr_names if name in keys}
    run = RunKeys._make(keys.get(key.name) for key in (*RUN_KEYS, *KERNEL_KEYS))
    shown = {name: keys[name] for name in operator.all_keys if name in keys}
    layer = Layer(operator.name, attrs, inputs, outputs, tuple(role.name for role in operator.roles), operator.title)
    runs_its_own = not (run.kernel or run.adapter or "actual" in keys)
    if operator.graphs and runs_its_own and run.target in TARGETS:
        from graph_validate.formulas.program import program_of

        # A file's f32 tensors follow --type, unless it has none and so offers no choice.
        file = operator.onnx_file if layer.type == operator.all_keys["type"].default else None
        layer = layer._replace(program=program_of(layer, operator.graphs(layer))._replace(file=file))
    params = ExampleParams(
        Labels._make(keys.get(key.name) for key in LABEL_KEYS),
        run,
        Limits._make(keys.get(key.name) for key in LIMIT_KEYS),
        layer,
        conventions_of(run.target, runs_its_own),
        shown | {name: ARRAY for name in operator.file_keys if isinstance(keys.get(name), np.ndarray)},
    )
    for check in (_check_size, _check_limits, _check_files, _check_ranges):
        check(operator, params)
    check_target_keys(params)
    if run.kernel or run.adapter:
        from graph_validate.targets.user.keys import check_kernel_keys

        check_kernel_keys(params)
    return params


def _check_limits(operator: Operator, params: ExampleParams) -> None:
    if params.limits.accumulator == "f16" and params.layer.type != "f16":
        raise InputError(f"accumulator f16 needs type f16, not {params.layer.type}.")
    if params.limits.accumulator == "f16" and params.layer.is_mixed and params.layer.output.type != "f16":
        raise InputError(f"A result in {params.layer.output.type} is summed in f32, so accumulator cannot be f16.")
    if "ulps" in params.keys and params.limits.fixed:
        raise InputError("ulps is a part of the derived limits, which a fixed tolerance replaces. Drop one of them.")
    if params.limits.tolerance == "acl" and operator.acl_limits is None:
        raise InputError(
            f"tolerance acl has no limits for {operator.label}: Arm Compute Library has no validate program for it. "
            "Use the derived limits, or give rel-tolerance or abs-tolerance."
        )


def _check_files(operator: Operator, params: ExampleParams) -> None:
    layer = params.layer
    for subject in OUTPUT_FILES:
        own = [layer.output_key(subject, name) for name in layer.outputs]
        if 0 < len(lacking := [key for key in own if key not in params.keys]) < len(own):
            raise InputError(
                f"{operator.label} has the outputs {', '.join(layer.outputs)}. Give {' and '.join(lacking)} too."
            )
    needed = (role.file_key for role in operator.roles if role.name in layer.inputs and not role.optional)
    missing = [key for key in needed if key not in params.keys]
    for name in (*OUTPUT_FILES, "pass"):
        if missing and name in params.keys:
            raise InputError(
                f"{name} needs the {' and '.join(missing)} that it was computed from, as files. "
                "To run our data elsewhere, write it out with --export DIR."
            )


def _check_ranges(operator: Operator, params: ExampleParams) -> None:
    for role, name in operator.file_keys.items():
        spec = params.layer.inputs.get(name, params.layer.output)
        low, high = params.keys.get(f"{role}-range-low"), params.keys.get(f"{role}-range-high")
        if low is not None and high is not None and low > high:
            raise InputError(f"{role}-range-low ({low:g}) is above {role}-range-high ({high:g}).")
        largest = max(abs(low or 0), abs(high or 0))
        if spec.type in BLOCK_FORMATS and (low, high) != (None, None):
            raise InputError(f"Generated blocks of {spec.type} use all their codes, so they take no {role} range.")
        if spec.type in FLOAT_TYPES and largest > FLOATS[spec.type].max:
            raise InputError(f"The {role} range reaches {largest:g}; {spec.type} ends at {FLOATS[spec.type].max:g}.")


def _check_size(operator: Operator, params: ExampleParams) -> None:
    layer = params.layer
    for role, spec in layer.specs.items():
        is_coded = role == "weights" and layer.is_hybrid
        limits.check_elements(role, spec.shape, limits.MAX_BYTE_WEIGHTS if is_coded else limits.MAX_ELEMENTS)
    verb, terms, steps = ("sum", "products", "multiply-adds") if operator.multiplies else ("take", "values", "steps")
    if (depth := operator.terms(layer)) > limits.MAX_DEPTH:
        raise InputError(f"Each output would {verb} {depth:,} {terms}; the limit is {limits.MAX_DEPTH:,}.")
    if (
        work := (operator.cost if layer.formula and operator.cost else operator.work)(layer)
    ) > limits.MAX_MULTIPLY_ADDS:
        raise InputError(f"The layer needs {work:,} {steps}; the limit is {limits.MAX_MULTIPLY_ADDS:,}.")
    limits.check_memory(sum(spec.nbytes for spec in layer.specs.values()))
