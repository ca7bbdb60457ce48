"""SVE, SME and RISC-V's vectors, under qemu."""

from pathlib import Path

import pytest
from support import cli, failure_codes, need_device, need_tools, passes

from graph_validate import validate
from graph_validate.core.errors import TargetError
from graph_validate.devices.abi import abi_of
from graph_validate.devices.machines import Machine

pytestmark = pytest.mark.slow
SVE = """#include <arm_sve.h>
int layer(const float *x, float *y, int n) {
    if (DECLINES) return gv_decline("another length");
    for (int i = 0; i < n; i += STEP) {
        svbool_t p = ACTIVE;
        svst1(p, y + i, svneg_x(p, svld1(p, x + i)));
    }
    return 0;
}"""
# Multiplies by outer products into a tile of ZA. The weights are [inputs, outputs], and the input [inputs, rows].
SME = """#include <arm_sme.h>
__arm_new("za") __arm_locally_streaming void layer(const float *x, const float *w, float *y, int m, int k, int n) {
    for (int row = 0; row < m; row += ROWS)
        for (int column = 0; column < n; column += svcntw()) {
            svbool_t rows = svwhilelt_b32(row, m), columns = svwhilelt_b32(column, n);
            if (ZEROES) svzero_za();
            for (int at = 0; at < k; at++)
                svmopa_za32_m(0, rows, columns, svld1(rows, x + at * m + row), svld1(columns, w + at * n + column));
            for (int at = 0; at < svcntw() && row + at < m; at++)
                svst1_hor_za32(0, at, columns, y + (row + at) * n + column);
        }
}"""


def kernel(text, device, name="k.c", **keys):
    need_device(device.partition(":")[0])
    Path(name).write_text(text)
    return {"device": device, "kernel": name, "kernel_args": "input,output,outputs", "shape": (100,), **keys}


def sve(device="qemu", step="svcntw()", active="svwhilelt_b32(i,n)", declines=0, **keys):
    options = f"-march=armv8.2-a+sve '-DSTEP={step}' '-DACTIVE={active}' '-DDECLINES={declines}'"
    return kernel(SVE, device, build_options=options, **keys)


def lengths(result):
    return sorted(tuple(bits.values()) for bits in result.ran.vector_bits)


@pytest.mark.parametrize(
    ("device", "bits"),
    [
        ("qemu", [128, 512, 2048]),
        ("qemu:max,sve256=on", [256]),
        ("qemu:max,sve1024=on", [1024]),
        ("qemu:max,sve-default-vector-length=16", [128]),
        ("qemu:a64fx", [512]),
    ],
)
def test_the_lengths_that_run(device, bits):
    result = passes("neg", **sve(device))
    assert lengths(result) == [(each,) for each in bits]
    assert f"{bits[-1]} bits" in str(result)


def test_neon_code_runs_once():
    text = "#include <string.h>\nvoid layer(float *x, float *y, int n) { memcpy(y, x, 4 * n); while (n--) y[n] *= -1; }"
    assert passes("neg", **kernel(text, "qemu", build_options="-O3")).ran.vector_bits == ()


def test_our_kernels_as_a_compiler_turns_them_into_sve():
    need_device("qemu")
    assert (
        len(passes("transpose", device="qemu", shape=(9, 7), build_options="-march=armv8.2-a+sve").ran.vector_bits) == 3
    )


def test_a_kernel_that_is_right_at_one_length_alone():
    result = validate("neg", **sve(step=8, active="svptrue_b32()", shape=(96,)))
    assert result.verdict == "fail"
    assert "right with SVE vectors of 256 bits, and wrong with SVE vectors of 128, 512" in str(result.findings)


def test_a_kernel_that_is_wrong_at_every_length_is_not_blamed_on_one():
    assert "vector-length" not in failure_codes("neg", **sve(step="2*svcntw()"))


def test_a_crash_at_one_length_behind_an_adapter():
    Path("a.py").write_text(
        "def f(case, t, device):\n y = device.output()\n device.call('layer', t['input'], y, y.shape[0])\n return y"
    )
    keys = sve(declines="svcntw()==64&&*(volatile int*)0", kernel_args=None, adapter="a.py:f")
    assert {"crash", "vector-length"} <= set(failure_codes("neg", **keys))


def test_a_kernel_may_decline_lengths():
    result = passes("neg", **sve(step=8, declines="svcntw()!=8"))
    assert "SVE vectors of 128, 512, 1024 and 2048 bits" in dict(result.findings)["not-tried"]


@pytest.mark.parametrize(
    ("rows", "zeroes", "verdict", "by_length"),
    [("svcntw()", 1, "pass", False), ("16", 1, "fail", True), ("svcntw()", "row==0", "fail", True)],
)
def test_an_sme_product(rows, zeroes, verdict, by_length, monkeypatch):
    need_tools("clang-19")
    monkeypatch.setenv("CC", "clang-19")
    args = "input@ji,other,output,input.shape[0],input.shape[1],other.shape[1]"
    options = f"-march=armv9-a+sme '-DROWS={rows}' '-DZEROES={zeroes}'"
    keys = kernel(SME, "qemu", kernel_args=args, build_options=options, shape=(9, 5), other_shape=(5, 4))
    result = validate("matmul", **keys)
    assert (result.verdict, result.has("vector-length")) == (verdict, by_length), str(result)
    assert {128, 256, 2048} <= {bits["sme"] for bits in result.ran.vector_bits}


NEG = "void layer(float *x, float *y, int n) {{ while (n--) y[n] = -x[n]; {} }}"


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("0xd503457f", "registers-changed"),  # smstart za
        ("0xd503437f", "registers-changed"),  # smstart sm
        ("0xd503477f, 0x4e20d400, 0xd503467f", "crash"),  # a NEON fadd between smstart and smstop
    ],
)
def test_the_state_that_sme_code_leaves(words, code):
    assert code in failure_codes("neg", **kernel(NEG.format(f'__asm__ volatile(".inst {words}");'), "qemu"))


def test_riscv_arguments_of_every_kind():
    floats = ", ".join(f"float f{at}" for at in range(10))
    text = f"""int layer(const float *x, float *y, unsigned big, {floats}, double d, int n, short s, long a, long b,
                         long c, float last) {{
        if (big != 0x80000001 || f0 != 0 || f8 != 8 || f9 != 9 || d != 0.5 || s != -3 || c != -7) return 1;
        while (n--) y[n] = x[n] * last;
        return 0;
    }}"""
    args = "input,output,0x80000001,0,1,2,3,4,5,6,7,8,9,0.5,outputs,-3,0,0,-7,-1"
    assert passes("neg", **kernel(text, "qemu-riscv64", kernel_args=args, build_options="-O1")).ran.vector_bits == ()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NEG.format("y[100] = 0;"), "0 bytes past the end of the output"),
        (NEG.format("*(volatile int *)8 = 0;"), "on address 0x8, in layer (k.c:1)"),
        (NEG.format('__asm__ volatile("li s11, 0; fmv.d.x fs3, zero");'), "changed s11, fs3,"),
        (NEG.format('__asm__ volatile("li gp, 0");'), "changed gp,"),
        (NEG.format('__asm__ volatile("fsrmi 1");'), "changed the rounding mode"),
    ],
)
def test_riscv_faults(text, words):
    result = validate("neg", **kernel(text, "qemu-riscv64"))
    assert (result.verdict, words in str(result.findings)) == ("fail", True), str(result)


def test_riscv_code_that_counts_on_lanes_which_are_left_open():
    text = """#include <riscv_vector.h>
    void layer(const float *x, float *y, int n) {
        size_t all = __riscv_vsetvlmax_e32m1();
        vfloat32m1_t sums = __riscv_vfmv_v_f_f32m1(0, all), zero = sums;
        for (size_t i = 0, step; i < n; i += step) {
            step = __riscv_vsetvl_e32m1(n - i);
            sums = ADD(sums, __riscv_vle32_v_f32m1(x + i, step), step);
        }
        *y = __riscv_vfmv_f(__riscv_vfredusum(sums, zero, all));
    }"""
    keys = kernel(text, "qemu-riscv64", kernel_args="input,output,input.size", axes=0, shape=(37,))
    result = passes("sum", **keys, build_options="'-DADD(a,b,n)=__riscv_vfadd_tu(a,a,b,n)'")
    assert lengths(result) == [(128,), (256,), (1024,)]
    assert failure_codes("sum", **keys, build_options="-DADD=__riscv_vfadd")


@pytest.mark.parametrize("device", ["qemu:cortex-m55", "qemu-arm:Cortex-M4", "qemu:cortex-r5"])
def test_a_microcontroller_is_refused(device):
    said = cli("conv", "--device", device, code=2).stderr
    assert "exec:" in said
    assert "--export-format c" in said


def test_an_unknown_architecture_is_an_error():
    machine = Machine()
    machine.architecture = "ppc64le"
    with pytest.raises(TargetError, match="not on ppc64le"):
        abi_of(machine)


def test_sme2_on_a_processor_without_it_is_unsupported():
    result = validate("neg", **kernel(NEG.format('__asm__ volatile(".inst 0x25207810");'), "qemu:cortex-a72"))
    assert (result.verdict, "SME2" in str(result.findings)) == ("unsupported", True)


def test_a_function_with_a_name_like_the_unwinders():
    keys = sve(kernel_name="execute_neg")
    Path("k.c").write_text(SVE.replace("layer", "execute_neg"))
    assert len(passes("neg", **keys).ran.vector_bits) == 3
