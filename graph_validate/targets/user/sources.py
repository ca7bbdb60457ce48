"""The user's files, with what declares gv_layer and the element types for them."""

import os
import re
import shlex

from graph_validate.core.dtypes import bias_type, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer
from graph_validate.devices.launch import LANGUAGES, Sources, Unit
from graph_validate.targets.layer_struct import LAYER_HEADER

_CL_NAMES = {"8": "char", "16": "short", "32": "int", "64": "long"}
_PREAMBLE = LAYER_HEADER.with_name("user") / "preamble.h"


def c_type(name: str) -> str:
    return {"f32": "float", "f16": "_Float16", "bf16": "uint16_t"}.get(name) or f"{numpy_dtype(name).name}_t"


def _cl_type(name: str) -> str:
    spelled = re.sub(r"int(\d+)_t", lambda match: _CL_NAMES[match[1]], c_type(name))
    return "half" if name == "f16" else spelled


def _element_types(layer: Layer) -> dict[str, str]:
    types = {role: spec.type for role, spec in layer.specs.items()}
    return {
        "gv_value": layer.type,
        "gv_weight": types.get("weights", layer.type),
        "gv_bias": types.get("bias", bias_type(layer.type)),
        "gv_other": types.get("other", layer.type),
        "gv_output": layer.output.type,
    }


def is_source(path: str) -> bool:
    return path.rpartition(".")[2].lower() in LANGUAGES


def c_sources(params: ExampleParams) -> Sources:
    options, paths = tuple(shlex.split(params.run.compiler_options or "")), params.run.kernels
    types = (f"-D{macro}={c_type(name)}" for macro, name in _element_types(params.layer).items())
    preamble = f"-I{LAYER_HEADER.parent}", "-include", str(_PREAMBLE), *types
    # A file's neighbours are found as in a build from their folder.
    folders = [word for folder in dict.fromkeys(map(os.path.dirname, paths)) for word in ("-iquote", folder)]
    units = (Unit(path, (*preamble, *options, *folders), ours=False) for path in paths if is_source(path))
    return Sources(tuple(units), options, libraries=tuple(path for path in paths if not is_source(path)))


def cl_sources(params: ExampleParams) -> Sources:
    types = (f"-D{macro}={_cl_type(name)}" for macro, name in _element_types(params.layer).items())
    units = Unit(str(LAYER_HEADER)), *(Unit(path, ours=False) for path in params.run.kernels)
    return Sources(units, (*types, *shlex.split(params.run.compiler_options or "")))
