"""A run as files that any program can read: raw tensors with a parameter file, or one C header."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, bits
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.layer_struct import LAYER_HEADER, filters_of
from graph_validate.targets.user.described import array_of, as_struct, layer_fields
from graph_validate.targets.user.sources import c_type

PARAMETER_FILE = "layer.json"
VALUES_IN_A_LINE = 12


def arrays_of(layer: Layer) -> dict[str, Array]:
    """Return the arrays of multipliers, shifts, scales and offsets that apply to this layer."""
    if layer.formula:
        return {}
    weights = filters_of(layer)
    names = ["multiplier", "shift"] if layer.input.quant and layer.quantised else []
    if weights and weights.quant:
        names += ["weights_scale", "weights_offsets"]
    return {name: array_of(layer, name) for name in names}


def _plain(value: Any) -> Any:
    """Replace infinities and NaN with text, since strict JSON has neither."""
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def parameter_file(params: ExampleParams) -> bytes:
    layer = params.layer
    own = {"layer": layer.formula, **layer.settings} if layer.formula else {**layer.attrs, **layer.scale_keys()}
    keys = {"layer": layer.operator, "type": layer.type, **own, "device": params.run.device}
    tensors = {role: {"dtype": spec.dtype.name, "shape": spec.shape} for role, spec in layer.specs.items()}
    content = {"case": keys, "tensors": tensors} | ({} if layer.formula else {"gv_layer": layer_fields(params)})
    content |= {name: array.tolist() for name, array in arrays_of(layer).items()}
    lines = (f"{json.dumps(name)}: {json.dumps(_plain(value))}" for name, value in content.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def raw_files(params: ExampleParams, tensors: Tensors) -> Iterator[tuple[str, bytes]]:
    yield PARAMETER_FILE, parameter_file(params)
    if not params.layer.formula:
        yield "layer.bin", bytes(as_struct(layer_fields(params)))
    for name, array in {**{role: tensors[role] for role in params.layer.inputs}, **arrays_of(params.layer)}.items():
        yield f"{name}.bin", array.tobytes()


def _literal(value: Any) -> str:
    if isinstance(value, Mapping | tuple):
        return "{" + (", ".join(map(_literal, value.values() if isinstance(value, Mapping) else value)) or "0") + "}"
    if isinstance(value, float):
        special = "NAN" if math.isnan(value) else "INFINITY" if math.isinf(value) else ""
        return ("-" if math.copysign(1, value) < 0 else "") + (special or f"{abs(value):.8e}f")
    return f"({value + 1} - 1)" if value == -(2**63) else str(value)  # C has no literal for the lowest int64


def _element_type(dtype: "np.dtype[Any]") -> str:
    """Return the C type of an element. Narrow floats are given as their bits, since some compilers lack their types."""
    if dtype == np.float32:
        return "float"
    return c_type(dtype.name if dtype.kind in "biu" else f"uint{8 * dtype.itemsize}")


def _header_lines(params: ExampleParams, tensors: Tensors) -> Iterator[str]:
    layer = params.layer
    yield "/* One run of one layer. To include several, define GV_CASE(name) as another prefix before each. */"
    yield from ("#include <math.h>", "#include <stdint.h>", "", LAYER_HEADER.read_text())
    yield from ("#ifndef GV_CASE", "#define GV_CASE(name) case_##name", "#endif", "")
    for name, value in layer.settings.items():
        if isinstance(value, int | float):
            own = "float" if isinstance(value, float) else "int64_t"
            yield f"static const {own} GV_CASE({name}) = {_literal(value + 0)};"
    if not layer.formula:
        yield "static const gv_layer GV_CASE(layer) = {"
        yield from (f"    {_literal(value)}, /* {name} */" for name, value in layer_fields(params).items())
        yield "};"
    for name, spec in layer.outputs.items():
        yield f"typedef {_element_type(spec.dtype)} GV_CASE({name}_type);"
        yield f"enum {{ GV_CASE({name}_size) = {spec.size} }};"
    for name, array in {**{role: tensors[role] for role in layer.inputs}, **arrays_of(layer)}.items():
        flat = array.reshape(-1) if array.dtype == np.float32 or array.dtype.kind in "iu" else bits(array).reshape(-1)
        yield f"static const {_element_type(array.dtype)} GV_CASE({name})[{flat.size}] = {{"
        for start in range(0, flat.size, VALUES_IN_A_LINE):
            yield f"    {', '.join(map(_literal, flat[start : start + VALUES_IN_A_LINE].tolist()))},"
        yield "};"
    yield "#undef GV_CASE\n"


def header_files(params: ExampleParams, tensors: Tensors) -> Iterator[tuple[str, bytes]]:
    yield PARAMETER_FILE, parameter_file(params)
    yield "case.h", "\n".join(_header_lines(params, tensors)).encode()
