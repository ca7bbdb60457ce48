"""Users' OpenCL kernels, as they are."""

import os
from pathlib import Path

import pytest
from support import ROOT, failure_codes, need_device, passes

from graph_validate import validate

pytestmark = pytest.mark.slow
IMAGES = {
    "target": "cl",
    "kernel": ROOT / "examples/images.cl",
    "adapter": f"{ROOT}/examples/images.py:fully_connected",
}
# Its input is in NCHW, and its output in NC4HW4.
BLOCKED = """__kernel void layer(__global const float *x, __global float4 *y, int2 sizes, float sign, ulong count,
                    __global float *scratch, __local float *shared) {
    int pixel = get_global_id(0), block = get_global_id(1);
    scratch[pixel] = shared[get_local_id(0)] = 0;
    float lanes[4] = {0};
    for (int lane = 0; lane < 4 && 4 * block + lane < sizes.y; lane++)
        lanes[lane] = signed_value(x[(4 * block + lane) * sizes.x + pixel], sign);
    if (count == sizes.x * sizes.y) y[block * sizes.x + pixel] = vload4(0, lanes);
}"""
ARGS = "input@nchw,output@nc4hw4,{height*width,channels},float:1,size:outputs,scratch:4*height*width,local:4"


@pytest.fixture(autouse=True)
def _driver():
    need_device("cl")


def blocked(args=ARGS):
    os.makedirs("common", exist_ok=True)
    Path("common/sign.h").write_text("#define SIGNED(x, sign) (x * sign)")
    Path("common/sign.cl").write_text(
        '#include "sign.h"\nfloat signed_value(float x, float s) { return SIGNED(x, s); }'
    )
    Path("copy.cl").write_text(BLOCKED)
    sizes = {"global_size": "height*width,channels/4", "local_size": "1,1", "pool_height": 1, "pool_width": 1}
    return {"target": "cl", "kernel": ["common/sign.cl", "copy.cl"], "kernel_args": args, **sizes}


def cause(layer="max-pool", verdict="error", **keys):
    result = validate(layer, **keys)
    assert result.verdict == verdict, str(result)
    return result.findings[0].message


def test_a_flat_kernel_in_two_files_with_its_own_orders():
    passes("max-pool", **blocked())
    assert "layout-swapped" in failure_codes("max-pool", **blocked(ARGS.replace("@nchw", "")))
    assert "past the end of the scratch" in cause(
        verdict="fail", **blocked(ARGS.replace("width,local", "width-1,local"))
    )
    assert "past the end of the output" in cause(verdict="fail", **blocked(ARGS.replace("@nc4hw4", "")))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (",local:4", "", "takes 7 arguments, and gets 6"),
        ("local:4", "scratch:4", "is __local float*, and gets a buffer: scratch:4. Pass local:BYTES"),
        ("{height*width,channels}", "channels", "is int2, and gets a whole number: channels. A vector is 2 numbers"),
        ("size:outputs", "float:2", "is ulong, and gets a float"),
        ("float:1", "input", "is float, and gets a buffer"),
    ],
)
def test_arguments_that_do_not_fit_are_no_crash(old, new, words):
    assert words in cause(**blocked(ARGS.replace(old, new)))


def test_an_image_needs_an_adapter():
    keys = {"target": "cl", "kernel": IMAGES["kernel"], "kernel_name": "products"}
    assert "An image needs an --adapter" in str(validate("fc", **keys))
    assert "is image2d_t, and gets a buffer: input" in cause("fc", **keys, kernel_args="input,weights,output,1")


def test_an_adapter_with_images_and_two_launches():
    passes("fc", **IMAGES, batch=5, activation="relu6")
    passes("fc", **IMAGES, batch=5, no_bias=True)
    assert "bias-missing" in failure_codes("fc", **IMAGES, batch=5, build_options="-DPLANT_BUG")
    assert cause("fc", "unsupported", **IMAGES, type="f16") == "These kernels are for f32."


def test_typedefs_are_known_by_what_they_stand_for():
    Path("clip.cl").write_text(
        "typedef float real; typedef ulong index; typedef short2 pair;\n"
        "__kernel void layer(__global const real *x, __global real *y, index n, real low, pair high) {\n"
        "    index i = get_global_id(0);\n    if (i < n) y[i] = clamp(x[i], low, (real)(high.x + high.y));\n}"
    )
    keys = {
        "target": "cl",
        "kernel": "clip.cl",
        "min": -1,
        "max": 2,
        "global_size": "outputs+9",
        "build_options": "-Dbeta=1",
    }
    passes("clip", **keys, kernel_args="input,output,outputs,-1,{-3,5}")
    assert "A vector is 2 numbers" in cause("clip", **keys, kernel_args="input,output,outputs,-1,2")


def test_more_local_memory_or_a_larger_group_than_there_is():
    assert "bytes of local memory" in cause(verdict="unsupported", **blocked(ARGS.replace("local:4", "local:1<<30")))
    assert "work-items in a group" in cause(verdict="unsupported", **blocked() | {"local_size": "1024,1024"})


@pytest.mark.slow
@pytest.mark.parametrize(("first", "verdict"), [("", "unsupported"), ("x = undeclared;", "error")])
def test_a_build_that_needs_subgroups_names_a_driver_that_has_them(first, verdict):
    need_device("cl")
    Path("k.cl").write_text(f"__kernel void layer(__global float *y) {{ {first} y[0] = sub_group_reduce_add(1.0f); }}")
    result = validate("neg", target="cl", device="Portable", kernel="k.cl", kernel_args="output")
    assert (result.verdict, "intel-opencl-rt" in str(result)) == (verdict, True)
