"""The structs that Python fills in and the kernels read are declared twice. A compiler holds the two together."""

import ctypes
import subprocess

import pytest
from support import need_tools

from graph_validate.targets import layer_struct
from graph_validate.targets.plans import structs

STRUCTS = {"gv_layer": layer_struct.LayerStruct, "gv_tensor": layer_struct.TensorStruct} | structs.STRUCTS


def holds(*conditions):
    need_tools("cc")
    source = "#include <stddef.h>\n" + "".join(f'_Static_assert({condition}, "");\n' for condition in conditions)
    headers = "-include", layer_struct.LAYER_HEADER, "-include", structs.PLANS_HEADER
    done = subprocess.run(["cc", "-fsyntax-only", *headers, "-xc", "-"], input=source, capture_output=True, text=True)
    return done.returncode == 0


@pytest.mark.parametrize("name", STRUCTS)
def test_each_field_has_its_place_and_its_kind(name):
    struct = STRUCTS[name]
    places = [f"offsetof({name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_]
    kinds = [
        f"_Generic((({name} *)0)->{field}, float: 1, default: 0) == {int(kind is ctypes.c_float)}"
        for field, kind in struct._fields_
    ]
    assert holds(f"sizeof({name}) == {ctypes.sizeof(struct)}", *places, *kinds)


@pytest.mark.parametrize(
    "words",
    [
        layer_struct.STORED_TYPES,
        [f"{name}-layer" if name in layer_struct.ACTIVATIONS else name for name in layer_struct.LAYERS],
        layer_struct.ACTIVATIONS,
        layer_struct.METHODS,
        *layer_struct.CHOICES.values(),
    ],
)
def test_each_enumeration_has_its_order(words):
    assert holds(*(f"GV_{word.upper().replace('-', '_')} == {index}" for index, word in enumerate(words)))


def test_the_sizes_agree():
    names = "STRETCH", "PANEL", "PIXELS", "SOURCES", "RUN", "BLOCK_ROWS"
    assert holds(*(f"GV_{name} == {getattr(structs, name)}" for name in names))


def test_a_false_condition_would_show():
    assert not holds("sizeof(gv_layer) == 1")
