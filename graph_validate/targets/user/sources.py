"""The user's files, with what declares gv_layer and the element types for them."""

import atexit
import os
import re
import shlex
import shutil
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from pathlib import Path

from graph_validate.core.dtypes import FP8_TYPES, bias_type, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer
from graph_validate.devices.launch import LANGUAGES, RENAMED_MAIN, Sources, Unit
from graph_validate.devices.scratch import scratch_folder, writing_temporary_files
from graph_validate.devices.warm import fingerprint
from graph_validate.targets.layer_struct import LAYER_HEADER, LayerStruct, TensorStruct

_CL_NAMES = {"8": "char", "16": "short", "32": "int", "64": "long"}
_PREAMBLE = LAYER_HEADER.with_name("user") / "preamble.h"
_FIELDS = "|".join(name for struct in (LayerStruct, TensorStruct) for name, *_ in struct._fields_)
_FIELD_MACRO = re.compile(rf"(?s)-(?P<verb>[DU])(?P<head>(?:{_FIELDS})(?:\(.*?\))?)(?:=(?P<body>.*))?")


@cache
def c_type(name: str) -> str:
    as_bits = {"bf16": "uint16_t"} | dict.fromkeys((*FP8_TYPES, "bool"), "uint8_t")
    return {"f32": "float", "f16": "_Float16", **as_bits}.get(name) or f"{numpy_dtype(name).name}_t"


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


@cache
def _header(text: str) -> str:
    folder = scratch_folder()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with writing_temporary_files():
        (path := Path(folder, "build-options.h")).write_text(text, errors="surrogateescape")
    return str(path)


def _deferring_macros(text: str) -> tuple[tuple[str, ...], list[str]]:
    """Return the build options, and a header, if any is needed, that replaces some of their macros.

    -Dalpha=1 would rename a field of gv_layer, so such a macro is defined only after layer.h.
    """
    options, lines = list[str](), list[str]()
    for word in (words := iter(shlex.split(text))):
        word += next(words, "") if word in ("-D", "-U") else ""
        if not (macro := _FIELD_MACRO.fullmatch(word)):
            options.append(word)
        elif macro["verb"] == "U":
            lines.append(f"#undef {macro['head']}\n")
        else:
            lines.append(f"#define {macro['head']} {1 if macro['body'] is None else macro['body']}\n")
    return tuple(options), [_header("".join(lines))] if lines else []


def _unit(number: int, path: str, preamble: Sequence[str], options: Sequence[str]) -> Unit:
    """Return the Unit of a user's file. It needs full debug information, which is how we know its functions."""
    is_cpp = Unit(path).language == "c++"
    own = (
        each
        for each in options
        if each != "-gsplit-dwarf" and not (each.startswith("-std=") and ("++" in each) != is_cpp)
    )
    # The file's own #define _GNU_SOURCE would come too late, after the preamble.
    extensions = re.search(rb"(?m)^\s*#\s*define\s+_GNU_SOURCE[ \t]*(\w*)", Path(path).read_bytes())
    gnu = ["-U_GNU_SOURCE", f"-D_GNU_SOURCE={extensions[1].decode()}"] if extensions else []
    return Unit(path, (*preamble, *gnu, f"-Dmain={RENAMED_MAIN}{number}", *own, "-g2"), ours=False)


@lru_cache(maxsize=16)
def _c_sources(paths: tuple[str, ...], text: str, types: tuple[str, ...], fingerprints: Hashable) -> Sources:
    options, headers = _deferring_macros(text)
    # A file's neighbours are found as in a build from their folder.
    folders = [word for folder in dict.fromkeys(map(os.path.dirname, paths)) for word in ("-iquote", folder)]
    preamble = (
        f"-I{LAYER_HEADER.parent}",
        *(word for path in (str(_PREAMBLE), *headers) for word in ("-include", path)),
        *types,
    )
    units = (_unit(at, path, preamble, (*options, *folders)) for at, path in enumerate(paths) if is_source(path))
    return Sources(tuple(units), options, libraries=tuple(path for path in paths if not is_source(path)))


def c_sources(params: ExampleParams) -> Sources:
    types = (f"-D{macro}={c_type(name)}" for macro, name in _element_types(params.layer).items())
    paths = params.run.kernels
    return _c_sources(paths, params.run.compiler_options or "", tuple(types), tuple(map(fingerprint, paths)))


def cl_sources(params: ExampleParams) -> Sources:
    types = (f"-D{macro}={_cl_type(name)}" for macro, name in _element_types(params.layer).items())
    options, headers = _deferring_macros(params.run.compiler_options or "")
    units = *map(Unit, (str(LAYER_HEADER), *headers)), *(Unit(path, ours=False) for path in params.run.kernels)
    return Sources(units, (*types, *options))
