"""A maximum drops a NaN, so NaN alone cannot show that a kernel uses memory which is not its own."""

import shutil
from pathlib import Path

import pytest
from support import ROOT, cli, failure_codes, need_device, passes

from graph_validate import validate

pytestmark = pytest.mark.slow
ACCESS = {
    "f32": ("float", "p[at]", "p[at] = value"),
    "f16": ("half", "vload_half(at, p)", "vstore_half(value, at, p)"),
    "bf16": ("ushort", "as_float((uint)p[at] << 16)", "p[at] = as_uint(value) >> 16"),
    "qasymm8": ("uchar", "p[at]", "p[at] = value"),
    "qasymm8_signed": ("char", "p[at]", "p[at] = value"),
    "qsymm16": ("short", "p[at]", "p[at] = value"),
}
# The larger of each value and the one in the next row, or in the row before.
POOL = """float get(__global const {0} *p, int at) {{ return {1}; }}
void put(__global {0} *p, int at, float value) {{ {2}; }}
__kernel void layer(__global const {0} *x, __global {0} *y, __global {0} *scratch, int row, int size) {{
    int at = get_global_id(0), next = at + row, inside = next >= 0 && next < size;
    put(y, at, fmax(fmax(get(x, at), get(x, inside ? next : at)), {3}));
}}"""
ENDS = {"after": ("padding_bottom", "width*channels"), "before": ("padding_top", "-width*channels")}


def pool(data_type, third_term="-INFINITY", end="after"):
    need_device("cl")
    Path("pool.cl").write_text(POOL.format(*ACCESS[data_type], third_term))
    padding, row = ENDS[end]
    keys = {"type": data_type, "pool_height": 2, "pool_width": 1, "stride_x": 1, "stride_y": 1, padding: 1}
    keys |= {"scale": 0.1, "output_scale": 0.1, "offset": 0, "output_offset": 0} if data_type[0] == "q" else {}
    return keys | {"target": "cl", "kernel": "pool.cl", "kernel_args": f"input,output,scratch:4*outputs,{row},outputs"}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("data_type", ACCESS)
def test_a_maximum_that_reads_beyond_its_input(data_type, end):
    passes("max-pool", **pool(data_type, end=end))
    result = validate("max-pool", **pool(data_type, "get(x, next)", end))
    assert result.verdict == "fail"
    assert "a buffer beyond its ends" in dict(result.findings)["nondeterministic"]


@pytest.mark.parametrize("data_type", ACCESS)
def test_a_maximum_that_starts_from_its_output_or_its_scratch(data_type):
    assert "output-read" in failure_codes("max-pool", **pool(data_type, "get(y, at)"))
    assert "nondeterministic" in failure_codes("max-pool", **pool(data_type, "get(scratch, at)"))


def test_the_bytes_that_may_be_read_must_not_be_used():
    Path("top.c").write_text(
        "void top(const float *x, float *y, int n) { *y = *x; while (n--) if (x[n] > *y) *y = x[n]; }"
    )
    for beyond, verdict in ((0, "pass"), (1, "fail")):
        Path(f"glue{beyond}.py").write_text(
            "def glue(case, tensors, device):\n"
            "    x, y = tensors['input'], device.output()\n"
            f"    device.call('top', device.buffer(x, extra=16), y, x.size + {beyond})\n"
            "    return y\n"
        )
        keys = {"shape": [9], "axes": [0], "kernel": "top.c", "adapter": f"glue{beyond}.py:glue"}
        assert validate("reduce-max", **keys).verdict == verdict


def test_our_own_kernels_get_both_fills():
    need_device("cl")
    source = Path(shutil.copytree(ROOT / "graph_validate", "copy/graph_validate"), "targets/cl/src/hybrid.cl")
    source.write_text(source.read_text().replace("size = p->from.height", "size = 1 + p->from.height"))
    flags = "--target=cl --weights-type=int4 --dynamic --batch=1"
    assert "differ between two runs" in cli("fc", *flags.split(), code=1, PYTHONPATH=str(Path("copy").resolve())).stdout
