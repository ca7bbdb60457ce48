"""Users' kernels in C++ and assembly, and as objects and libraries."""

import os

import pytest
from c_kernels import NEGATES, VOID, compiled, message, neg, write
from support import (
    cli,
    failure_codes,
    flags,
    need_device,
    need_tools,
    passes,
)

from graph_validate import InputError, validate

WRAPPER = """#include <vector>
extern "C" float negated(float);
namespace mine { void negate(const float *x, float *y, std::size_t n) {
    std::vector<float> copy(x, x + n);
    for (float value : copy) *y++ = negated(value);
} }
int main() { return 1; }"""
NEGATED = ".text\n.globl negated\n.type negated, %function\nnegated:\n fneg s0, s0\n ret\n"
ASSEMBLY = """.text
.globl layer
layer:
1:  ldr s0, [x0], 4
    fneg s0, s0
    str s0, [x1], 4
    subs x2, x2, 1
    b.ne 1b
    SPOIL
    ret
"""


@pytest.mark.slow
def test_cpp_with_assembly_under_qemu():
    need_tools("qemu-aarch64", "aarch64-linux-gnu-g++")
    keys = {"kernel_name": "negate", "kernel_args": "input,output,size:outputs", "device": "qemu", "shape": 333}
    passes("neg", kernel=write(wrapper_cc=WRAPPER, negated_S=NEGATED), **keys)
    kernel = write(wrapper_cc=WRAPPER, negated_S=NEGATED.replace("fneg", "fabs"))
    assert "function-wrong" in failure_codes("neg", kernel=kernel, **keys | {"kernel_name": "mine::negate"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "changed"),
    [
        ("movi v8.2d, 0; fmov d15, x2", "d8, d15"),
        ("mov x28, 1; mov w19, w19", "x19, x28"),
        ("sub sp, sp, 16", "sp"),
        ("mov v8.d[1], x2", None),
    ],
)
def test_the_registers_that_a_function_must_preserve(spoil, changed):
    need_device("qemu")
    keys = {"kernel": write(layer_S=ASSEMBLY.replace("SPOIL", spoil)), "kernel_args": VOID}
    result = validate("neg", **keys, device="qemu", shape=333)
    assert [f"changed {changed}, which" in each.message for each in result.findings] == [True] * bool(changed)
    assert result.verdict == ("fail" if changed else "pass")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["native", "qemu"])
@pytest.mark.parametrize("kind", ["o", "a", "so"])
def test_objects_and_libraries(kind, device):
    need_device(device)
    compiler, keys = "aarch64-linux-gnu-gcc" if device == "qemu" else "cc", neg(device=device, args=VOID)
    passes("neg", **keys | {"kernel": compiled(kind, compiler)})
    neg("*(volatile int *)0x8230 = n;")
    assert "in layer (neg.c:4)" in message("neg", "fail", **keys | {"kernel": compiled(kind, compiler, "-g")})


@pytest.mark.slow
def test_a_file_that_does_not_say_what_its_function_returns():
    keys = neg("return 5;", "int") | {"kernel": compiled("o")}
    with pytest.raises(InputError, match="Add returns:int"):
        validate("neg", **keys)
    assert "returned 5" in message("neg", "error", **keys | {"kernel_args": "input,output,outputs,returns:int"})
    assert "never written" in message("neg", "fail", **keys | {"kernel_args": "input,output,outputs,returns:void"})


@pytest.mark.slow
def test_the_library_that_is_named_is_the_one_that_runs():
    keys = neg(args=VOID)
    os.rename(compiled("so"), "libother.so.3")
    neg("y[0] = x[0];")
    words = "neg", *flags(keys | {"kernel": compiled("so")})
    assert "never written" in cli(*words, code=1, LD_LIBRARY_PATH=os.getcwd()).stdout


CLASSES = f"""#include <string>
namespace nn {{
struct K {{ static int run(const float *x, float *y, int n); int method(const float *x, float *y, int n); }};
int K::run(const float *x, float *y, int n) {{ {NEGATES} return -100; }}
int K::method(const float *x, float *y, int n) {{ return 0; }}
std::string text(const float *x, float *y, int n) {{ return ""; }}
template <class T, int N> bool tiled(const T *x, T *y, int n) {{ {NEGATES} return N == 4; }}
template bool tiled<float, 4>(const float *, float *, int);
template bool tiled<float, 8>(const float *, float *, int);
}}"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("run", "error", "returned -100"),
        ("method", "error", "K* this"),
        ("text", "error", "Wrap it"),
        ("tiled<float, 4>", "pass", ""),
        ("nn::tiled<float,8>", "error", "returned false"),
        ("tiled", "error", "Several functions"),
        ("nn::typo", "error", "nn::tiled<float,4>"),
    ],
)
def test_cpp_functions_of_every_kind(name, verdict, words):
    keys = neg(kernel_name=name) | {"kernel": write(classes_cpp=CLASSES)}
    assert words in message("neg", verdict, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-flto", "-gsplit-dwarf", "-g0"])
def test_a_status_is_read_under_any_options(options):
    assert "returned -1" in message("neg", "error", **neg(f"{NEGATES} return -1;", "int", build_options=options))
