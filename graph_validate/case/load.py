"""A case: its parameters, and the user's tensors. Shapes come from files, and a key that disagrees is an error."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graph_validate.case.acl_spellings import not_overridden
from graph_validate.case.resolve import Keys, fitting_defaults, parse_keys, resolve
from graph_validate.core.dtypes import Array, Rounding, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.geometry import permutation
from graph_validate.core.params import KEYS, TENSOR_KEYS, ExampleParams
from graph_validate.core.results import Finding
from graph_validate.files.source import ArraySource, Source
from graph_validate.layers.base import INPUT_AXIS_KEYS, Layer, Sizes, placements
from graph_validate.layers.table import find_layer

Sources = dict[str, Source]


class Case(NamedTuple):
    params: ExampleParams
    files: Mapping[str, Array] = {}  # by role, in the shapes that a target gets and returns
    rounding: Mapping[str, Rounding] = {}
    notes: tuple[Finding, ...] = ()


def load_case(
    layer_name: object, keys: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, folder: Path | None = None
) -> Case:
    """Check everything that can be checked before a run. Raises InputError."""
    layer = find_layer(layer_name)
    given = parse_keys(layer, keys, folder)
    fallback = fitting_defaults(layer, not_overridden(defaults, keys), given, folder) if defaults else {}
    merged = fallback | given
    roles = [role for role in TENSOR_KEYS if role in merged]
    if not roles:
        return Case(resolve(layer, merged))

    # Imported here so that a run on generated data does not pay for the readers.
    from graph_validate.files.formats import open_tensor

    sources = {
        role: ArraySource(f"The {role} array", spec) if isinstance(spec, np.ndarray) else open_tensor(spec)
        for role, spec in ((role, merged[role]) for role in roles)
    }
    params = _fit_or_advise(layer, given, fallback, sources)
    params, notes = _with_unit_scales(params)
    tensors = {role: _read(layer, params, role, source) for role, source in sources.items()}
    files = {role: array for role, (array, _) in tensors.items()}
    if coarse := [source.label for source in sources.values() if source.few_digits and not params.quantised]:
        advice = "The limits assume six: if these were rounded, print them with %.9g."
        notes += (Finding("few-digits", f"The numbers in {' and '.join(coarse)} have few digits. {advice}"),)
    return Case(params, files, {role: rounding for role, (_, rounding) in tensors.items()}, notes)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _weights_order(layer: Layer, keys: Mapping[str, Any]) -> str:
    return str(keys.get("weights-layout") or layer.default_weights_layout(keys.get("layout", "nhwc")))


def _stored_order(layer: Layer, params: ExampleParams, role: str) -> tuple[str, Shape]:
    """The axes and the shape that the file for `role` must have."""
    shapes = params.shapes
    if role == "bias":
        return "o", (params.geometry.out_channels,)
    if role == "weights":
        axes, sizes = params.weights_layout or shapes.weights_axes, layer.weights_sizes(params.geometry)
        return axes, tuple(sizes[axis] for axis in axes)
    if role == "input" and params.input_layout and len(shapes.axes) == 4:
        return params.input_layout, tuple(params.value(INPUT_AXIS_KEYS[axis]) for axis in params.input_layout)
    return shapes.axes, shapes.input if role == "input" else shapes.output


def _agreeing(readings: list[Sizes], known: Keys, source: Source, origins: Mapping[str, str]) -> list[Sizes]:
    if agreeing := [sizes for sizes in readings if all(known.get(name, size) == size for name, size in sizes.items())]:
        return agreeing
    name, size = next((name, size) for name, size in readings[0].items() if known.get(name, size) != size)
    other = f"{origins[name]} which gives {known[name]}" if name in origins else f"{name} is set to {known[name]}"
    raise source.error(f"has shape {source.shape}, which gives {name} {size}, but {other}.")


def _readings(layer: Layer, role: str, source: Source | None, known: Keys, settings: Keys) -> list[Sizes]:
    """The sizes that a file can stand for, the likeliest first."""
    if source is None or source.shape is None:
        return [{}]
    if role == "input":
        readings = list(layer.input_readings(source.shape, settings | known))
        needed = "rank 1 to 4" if layer.name == "debug" else f"({', '.join(settings.get('layout', 'nhwc').upper())})"
    else:
        axes = _weights_order(layer, settings | known)
        fitting = [sizes for sizes in placements(source.shape, axes) if sizes.get("1", 1) == 1]
        readings = [layer.keys_from_weights(sizes, settings | known) for sizes in fitting]
        needed = f"({', '.join(axes.upper())})"
    if not readings:
        raise source.error(f"has shape {source.shape}; {layer.name} needs {needed} as its {role}.")
    return readings


def _candidates(layer: Layer, given: Keys, fallback: Keys, sources: Sources) -> Iterator[Keys | InputError]:
    # A suite's default sizes give way to a file; its other defaults hold.
    settings = {name: value for name, value in fallback.items() if name not in INPUT_AXIS_KEYS.values()} | given
    first, second = sources.get("input"), sources.get("weights")
    inputs = _readings(layer, "input", first, given, settings)
    for input_sizes in _agreeing(inputs, given, first, {}) if first else inputs:
        known = given | input_sizes
        origins = {name: f"{first.label} has shape {first.shape}," for name in input_sizes if first}
        try:
            weights = _readings(layer, "weights", second, known, settings)
            for weights_sizes in _agreeing(weights, known, second, origins) if second else weights:
                yield fallback | known | weights_sizes
        except InputError as error:
            yield error


def _transpose_advice(found: Shape, wanted: Shape) -> str:
    if len(found) == len(wanted) <= 4:
        for order in permutations(range(len(found))):
            if tuple(found[axis] for axis in order) == wanted:
                return f" Its transpose{order} would fit."
    return ""


def _check_shapes(layer: Layer, params: ExampleParams, sources: Sources) -> None:
    for role, source in sources.items():
        axes, wanted = _stored_order(layer, params, role)
        if source.shape is None or _squeezed(source.shape) == _squeezed(wanted):
            continue
        if role == "input" and layer.name == "fully-connected" and math.prod(source.shape) == math.prod(wanted):
            continue
        raise source.error(
            f"has shape {source.shape}; this {layer.name} needs {wanted} ({axes}) as its {role}."
            + _transpose_advice(source.shape, wanted)
        )


def _fit(layer: Layer, given: Keys, fallback: Keys, sources: Sources) -> ExampleParams:
    errors = []
    for keys in _candidates(layer, given, fallback, sources):
        try:
            if isinstance(keys, InputError):
                raise keys
            for name in ("weights-height", "weights-width"):
                if keys.get(name, 1) > 65535:
                    raise sources["weights"].error(f"gives {name} {keys[name]}; the limit is 65535.")
            params = resolve(layer, keys)
            _check_shapes(layer, params, sources)
        except InputError as error:
            errors.append(error)
            continue
        rank = sources["input"].shape if layer.name == "debug" and "input" in sources else None
        if rank and len(rank) < 4:
            params = params.changed(
                {"shapes": params.shapes._replace(input=rank, output=rank, axes="ijk"[: len(rank)])}
            )
        return params
    raise errors[0]


def _other_keys(layer: Layer, keys: Keys, sources: Sources) -> Iterator[Keys]:
    """Small changes to the keys that often make a user's files fit."""
    other_layout = "nchw" if keys.get("layout", "nhwc") == "nhwc" else "nhwc"
    orders = [{"weights-layout": order} for order in layer.weights_layouts if "weights" in sources]
    yield {"layout": other_layout}
    yield from orders
    yield from ({"layout": other_layout} | order for order in orders)
    yield {"input-layout": other_layout}
    if "padding-mode" in layer.kinds:
        yield from ({"padding-mode": mode} for mode in ("same", "valid"))
    if "groups" in layer.kinds and "weights" in sources and "input" in sources:
        shapes = sources["input"].shape or (), sources["weights"].shape or ()
        yield from ({"groups": a // b} for a in shapes[0] for b in shapes[1] if a % b == 0 and a > b)


def _fit_or_advise(layer: Layer, given: Keys, fallback: Keys, sources: Sources) -> ExampleParams:
    try:
        return _fit(layer, given, fallback, sources)
    except InputError as error:
        message = str(error)
    fixes: list[Keys] = []
    for change in _other_keys(layer, fallback | given, sources):
        with suppress(InputError):
            _fit(layer, given | change, fallback, sources)
            if not any(fix.items() <= change.items() for fix in fixes):
                fixes.append(change)
    shaped = [source for source in sources.values() if source.shape is not None]
    if "input" in sources and sources["input"].shape is None and "height" not in given:
        message += f" {sources['input'].label} has no shape of its own: give --batch, --height, --width and --channels."
    if fixes:
        if not any(source.label in message for source in shaped):
            message += " The sizes come from " + " and ".join(f"{s.label} {s.shape}" for s in shaped) + "."
        flags = (" ".join(f"--{name} {value}" for name, value in fix.items()) for fix in fixes[:3])
        message += f" The files would fit with {', or '.join(flags)}."
    raise InputError(message)


def _with_unit_scales(params: ExampleParams) -> tuple[ExampleParams, tuple[Finding, ...]]:
    """Codes from a file mean nothing without a scale, and choosing one would hide that it is missing."""
    if not params.quantised:
        return params, ()
    prefixes = [prefix for prefix, role in (("", "input"), ("weights-", "weights")) if params.value(role) is not None]
    if len(prefixes) == 2:
        prefixes.append("output-")
    defaults = {f"{prefix}{name}": value for prefix in prefixes for name, value in (("scale", 1.0), ("offset", 0))}
    missing = {name: value for name, value in defaults.items() if params.value(name) is None}
    if not missing:
        return params, ()
    listing = ", ".join(f"{name} {value:g}" for name, value in missing.items())
    note = Finding("default-scales", f"The files come without some scales or offsets, so these are used: {listing}.")
    return params.changed({KEYS[name].attribute: value for name, value in missing.items()}), (note,)


def _read(layer: Layer, params: ExampleParams, role: str, source: Source) -> tuple[Array, Rounding]:
    from graph_validate.files.convert import read_values
    from graph_validate.files.formats import reading

    axes, shape = _stored_order(layer, params, role)
    data_type = {"weights": params.weights_type, "bias": params.bias_type}.get(role, params.type)
    with reading(source.label):
        array, rounding = read_values(source, shape, data_type, role)
    if axes == "hwim":
        array, axes = array.reshape(1, *shape[:2], -1), "1hwo"
    wanted = {"weights": params.shapes.weights_axes, "bias": "o"}.get(role, params.shapes.axes)
    return np.ascontiguousarray(array.transpose(permutation(axes, wanted))), rounding
