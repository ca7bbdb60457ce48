"""Turn the keys that a user gave into ExampleParams, or into one clear error."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graph_validate.case.acl_spellings import translate_keys
from graph_validate.core import limits
from graph_validate.core.dtypes import CODE_RANGES, FLOATS, numpy_dtype
from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.params import KEYS, PAD_KEYS, SCALE_KEYS, TARGET_KEYS, TENSOR_KEYS, ExampleParams
from graph_validate.files.locate import absolute_spec
from graph_validate.layers.base import Layer
from graph_validate.layers.table import LAYERS
from graph_validate.targets.table import check_target_keys, target_name

Keys = dict[str, Any]


def unknown_key(name: str, layer: Layer) -> InputError:
    if owners := [other.name for other in LAYERS.values() if name in other.kinds]:
        return InputError(f"{name} does not apply to {layer.name}; it is a key of {' and '.join(owners)}.")
    return InputError(f"{excerpt(name)} is not a key.{did_you_mean(name, layer.kinds)}")


def parse_keys(layer: Layer, keys: Mapping[str, Any], folder: Path | None = None) -> Keys:
    """Check each value on its own. Paths become absolute, from `folder` or else the working directory."""
    parsed: Keys = {}
    for name, value in translate_keys(keys, layer.name).items():
        if name not in layer.kinds:
            raise unknown_key(name, layer)
        try:
            value = target_name(value, folder) if name == "target" else layer.kinds[name].parse(value)
        except ValueError as error:
            raise InputError(f"{name} {error}") from None
        if name in (*TENSOR_KEYS, "kernel", "dump-dir") and isinstance(value, str):
            value = absolute_spec(value, folder)
        parsed[name] = value
    return parsed


def _weights_types(data_type: str) -> tuple[str, ...]:
    return (data_type, "qasymm8_signed") if data_type in ("qasymm8", "qsymm16") else (data_type,)


def _default_fits(name: str, value: Any, given: Keys, merged: Keys) -> bool:
    data_type = merged.get("type", "f32")
    if name == "accumulator":
        return bool(value == "f32" or data_type == "f16")
    if name == "weights-type":
        return value in _weights_types(data_type)
    if name == "padding-mode":
        return bool(value == "manual" or not any(pad in given for pad in PAD_KEYS))
    if name in PAD_KEYS:
        return bool(given.get("padding-mode", "manual") == "manual")
    if name == "no-bias":
        return "bias" not in given
    if name == "per-channel":
        return "weights-scale" not in given
    if "-range-" in name:
        return name.partition("-")[0] not in merged
    if name in TARGET_KEYS:
        return "target" not in given or given["target"] == merged.get("default-target", given["target"])
    return True


def fitting_defaults(layer: Layer, defaults: Mapping[str, Any], given: Keys, folder: Path | None) -> Keys:
    """Those of a suite's defaults that apply to a case with the keys `given`."""
    parsed: Keys = {}
    for name, value in translate_keys(defaults, layer.name).items():
        for_another_layer = name not in layer.kinds or (
            name in ("method", "weights-layout") and str(value).lower() not in layer.kinds[name].metavar.split("|")
        )
        if not for_another_layer:
            parsed |= parse_keys(layer, {name: value}, folder)
    merged = parsed | given | ({"default-target": parsed["target"]} if "target" in parsed else {})
    return {name: value for name, value in parsed.items() if _default_fits(name, value, given, merged)}


def resolve(layer: Layer, given: Mapping[str, Any]) -> ExampleParams:
    """Fill in the defaults, and check that the parsed keys fit together."""
    keys = {"name": layer.name, **layer.defaults, **given}
    data_type = keys.get("type", "f32")
    keys.setdefault("weights-type", data_type)
    if data_type in FLOATS:
        keys = {name: value for name, value in keys.items() if name not in (*SCALE_KEYS, "per-channel")}
    if "weights" in keys and "bias" not in keys:
        keys["no-bias"] = True
    if isinstance(keys.get("weights-scale"), tuple):
        if len(keys["weights-scale"]) == 1:
            keys["weights-scale"] = keys["weights-scale"][0]
        else:
            keys["per-channel"] = True
    fields = {KEYS[name].attribute: value for name, value in keys.items()}
    params = layer.complete(_BLANK.changed({**fields, "layer": layer.name}), given)
    for check in (_check_size, _check_types, _check_scales, _check_files, _check_ranges, check_target_keys):
        check(params)
    return params


_BLANK = ExampleParams()


def _check_types(params: ExampleParams) -> None:
    allowed = _weights_types(params.type)
    if params.weights_type not in allowed:
        raise InputError(f"weights-type is {params.weights_type}; type {params.type} takes {' or '.join(allowed)}.")
    if params.accumulator == "f16" and params.type != "f16":
        raise InputError(f"accumulator f16 needs type f16, not {params.type}.")


def _check_scales(params: ExampleParams) -> None:
    outputs = params.geometry.out_channels
    if isinstance(params.weights_scale, tuple) and len(params.weights_scale) != outputs:
        raise InputError(
            f"weights-scale has {len(params.weights_scale)} values; give one, or one per output channel ({outputs})."
        )
    if not params.weighted:
        for name in ("scale", "offset"):
            before, after = params.value(name), params.value(f"output-{name}")
            if before is not None and after is not None and before != after:
                raise InputError(f"{params.layer} only moves codes: output-{name} must equal {name} ({before}).")


def _check_files(params: ExampleParams) -> None:
    if params.no_bias and params.bias is not None:
        raise InputError("no-bias contradicts the bias file. Drop one of them.")
    needed = ("input", "weights") if params.weighted else ("input",)
    missing = [name for name in needed if params.value(name) is None]
    for name in ("reference", "actual", "pass"):
        if missing and params.value(name) is not None:
            raise InputError(
                f"{name} needs the {' and '.join(missing)} that it was computed from, as files. "
                "To run our data elsewhere, write it out with --export DIR."
            )


def _check_ranges(params: ExampleParams) -> None:
    for role, data_type in (("input", params.type), ("weights", params.weights_type)):
        low, high = params.value(f"{role}-range-low"), params.value(f"{role}-range-high")
        if low is not None and high is not None and low > high:
            raise InputError(f"{role}-range-low ({low:g}) is above {role}-range-high ({high:g}).")
        largest = max(abs(low or 0), abs(high or 0))
        if data_type not in CODE_RANGES and largest > FLOATS[data_type].max:
            raise InputError(f"The {role} range reaches {largest:g}; {data_type} ends at {FLOATS[data_type].max:g}.")


def _check_size(params: ExampleParams) -> None:
    shapes, geometry = params.shapes, params.geometry
    counts = {"input": shapes.input, "weights": shapes.weights, "output": shapes.output}
    for role, shape in counts.items():
        if math.prod(shape) > limits.MAX_ELEMENTS:
            raise InputError(
                f"The {role} would have shape {shape}: {math.prod(shape):,} elements. "
                f"The limit is {limits.MAX_ELEMENTS:,}; use smaller sizes."
            )
    if params.weighted:
        if geometry.depth > limits.MAX_DEPTH:
            raise InputError(f"Each output would sum {geometry.depth:,} products; the limit is {limits.MAX_DEPTH:,}.")
        work = math.prod(shapes.output) * geometry.depth
        if work > limits.MAX_MULTIPLY_ADDS:
            raise InputError(f"The layer needs {work:,} multiply-adds; the limit is {limits.MAX_MULTIPLY_ADDS:,}.")
    estimate = 6 * sum(map(math.prod, counts.values())) * numpy_dtype(params.type).itemsize + 400 * 10**6
    allowed = min(limits.MAX_MEMORY_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if estimate > allowed:
        raise InputError(
            f"The case needs about {estimate / 2**30:.1f} GiB of memory; the limit here is {allowed / 2**30:.1f} GiB."
        )
