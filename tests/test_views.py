"""Strides, offsets and work in place, for C and OpenCL kernels, formulas and adapters."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from support import KERNELS, cli, failure_codes, need_device, passes

from graph_validate import formula, validate

GEMM = (
    "input.shape[0],other.shape[1],input.shape[1],input,input.stride[0],other,other.stride[0],output,output.stride[0]"
)
NEGATE = "input,input.start,input.stride[0],output,outputs"


def kernel(name, items, options=None):
    return {"kernel": KERNELS / "views.c", "kernel_name": name, "kernel_args": items, "build_options": options}


def test_a_product_with_leading_dimensions():
    passes("matmul", shape="7,33", **kernel("gemm", GEMM))


@pytest.mark.parametrize(("options", "role"), [("-DLDA=k", "input"), ("-DLDB=n", "other")])
def test_a_stride_that_is_ignored_is_named(options, role):
    result = validate("matmul", shape="7,33", **kernel("gemm", GEMM, options))
    assert [each.code for each in result.findings if f"{role} has a stride" in each.message] == ["row-pitch"]


@pytest.mark.parametrize("options", ["-DLDC=n", "-DCLEARS_THE_GAP"])
def test_a_write_between_rows(options):
    assert "out-of-bounds-write" in failure_codes("matmul", shape="7,33", **kernel("gemm", GEMM, options))


def test_an_offset_and_a_step_between_neighbours():
    passes("neg", shape="300", **kernel("negate", NEGATE))
    assert "view-offset" in failure_codes("neg", shape="300", **kernel("negate", NEGATE, "-DSTART=0"))


@formula(x="m n")
def running_sum(x):
    return np.cumsum(x, -1)


def test_a_formula_in_place():
    apart, in_place = "x,output,m,n", "x,output=x,m,n"
    passes(running_sum, **kernel("running_sum", in_place))
    passes(running_sum, **kernel("running_sum", apart, "-DWRITES_FIRST"))
    assert validate(running_sum, **kernel("running_sum", in_place, "-DWRITES_FIRST")).verdict == "fail"


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ("input,input.stride[2],output", "its axes are 0 to 0"),
        ("input,output=other", "only output can be computed in place"),
        ("input,output=input,output=input@i", "output"),
    ],
)
def test_items_that_cannot_be_met(items, words):
    assert words in cli("neg", "--shape=9", f"--kernel={KERNELS}/views.c", f"--kernel-args={items}", code=2).stderr


ADAPTER = """
def negate(case, tensors, device):
    x, y = device.buffer(tensors["input"], strided=0, start=1), device.output()
    device.call("negate", x, x.start, x.stride[0], y, y.shape[0])
    return y
"""


def test_an_adapters_views():
    Path("adapter.py").write_text(ADAPTER)
    keys = {"shape": "300", "kernel": KERNELS / "views.c", "adapter": "adapter.py:negate"}
    passes("neg", **keys)
    assert "view-offset" in failure_codes("neg", build_options="-DSTART=0", **keys)


IN_VECTORS = """
__kernel void layer(__global const char *x, ulong start, ulong pitch, __global float4 *y, int y_pitch) {
    int i = get_global_id(0), row = get_global_id(1);
    y[row * y_pitch + i] = -((__global const float4 *)(x + start + row * PITCH))[i];
}"""


@pytest.mark.slow
def test_an_opencl_kernel_that_reads_vectors_keeps_its_alignment():
    need_device("cl")
    Path("neg.cl").write_text(IN_VECTORS)
    items = "input,size:input.start_bytes,size:input.stride_bytes[0],output,output.stride[0]/4"
    keys = {"target": "cl", "shape": "5,24", "kernel": "neg.cl", "kernel_args": items, "global_size": "6,5"}
    passes("neg", build_options="-DPITCH=pitch", **keys)
    assert "row-pitch" in failure_codes("neg", build_options="-DPITCH=96", **keys)


COUNTING = """
import pathlib
def neg(case, tensors):
    with pathlib.Path({log!r}).open("a") as log:
        print(hash(tensors["input"].tobytes()), file=log)
    return -tensors["input"]
"""


def test_timed_runs_never_repeat_their_input_in_a_row():
    """A kernel that remembers its last result would otherwise seem fast."""
    Path("k.py").write_text(COUNTING.format(log=str(Path("log").absolute())))
    passes("neg", shape="300", target="k.py:neg", iterations=6, input_range_low=-1)
    inputs = Path("log").read_text().split()[:-1]  # the last run is of the layer that is prepared anew
    assert len(inputs) >= 6
    assert all(one != other for one, other in pairwise(inputs))
