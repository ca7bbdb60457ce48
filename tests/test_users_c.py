"""Users' C kernels, as they are."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from c_kernels import NEGATES, compiled, message, neg, write
from support import (
    KERNELS,
    ROOT,
    cli,
    failure_codes,
    flags,
    need_device,
    need_tools,
    passes,
    report,
    verdicts,
    write_suite,
)

from graph_validate import InputError, validate

DENSE = ROOT / "examples/dense.c"
DENSE_ARGS = "input,weights@io,bias,output,size:batch,size:channels,size:out_channels,scratch:4*out_channels"


def dense(args=DENSE_ARGS, **keys):
    return {"kernel": DENSE, "kernel_name": "dense", "kernel_args": args, "batch": 20, **keys}


def test_a_flat_kernel_needs_no_glue():
    passes("fc", **dense())
    passes("fc", **dense(DENSE_ARGS.split(",")))
    passes("fc", **dense(DENSE_ARGS.replace(",", " ")))
    assert "weights-order" in failure_codes("fc", **dense(DENSE_ARGS.replace("@io", "")))


@pytest.mark.parametrize("short", [1, 4, 52])
def test_scratch_that_is_too_small(short):
    assert "0 bytes past the end of the scratch" in message("fc", "fail", **dense(f"{DENSE_ARGS}-{short}"))


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        ("float *t = gv_alloc(4 * n); if ((size_t)t % 16) abort(); t[n - 1] = 1;", "pass", ""),
        ("float *t = gv_alloc(4 * n); t[n] = 1;", "fail", "past the end of the gv_alloc(1332) scratch"),
        ("float *t = gv_alloc(4 * n); y[0] += 0 * t[0];", "fail", "read before it is written"),
        ("float *t = gv_alloc(8); if (t[0] > y[0]) y[0] = t[0];", "fail", "read before it is written"),
        ('return gv_fail("no <room>");', "fail", "gv_fail: no <room>"),
        ('return gv_decline("odd sizes");', "unsupported", "odd sizes"),
        ('y[n] = 0; return gv_decline("odd sizes");', "fail", "out of bounds"),
        ("return -22;", "error", "returned -22, which is an error"),
    ],
)
@pytest.mark.slow
def test_what_a_kernel_can_ask_for_and_say(body, verdict, words):
    assert words in message("neg", verdict, **neg(f"{NEGATES} {body} return 0;", "int"))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["native", "qemu", "qemu-arm"])
def test_a_crash_has_its_address_its_function_and_its_line(device):
    need_device(device)
    said = message("fc", "fail", **dense(no_bias=True, device=device))
    assert "SIGSEGV (Segmentation fault) on address 0x0, in dense (dense.c:12)." in said
    assert "near null. The layer has no bias" in said
    helper = "#include <string.h>\nstatic void copy(float *y, int n) { memcpy(y, (void *)0x8230, n); y[0]++; }"
    said = message("neg", "fail", **neg("copy(y, n);", before=helper, device=device))
    assert "copy (neg.c:3), called from layer (neg.c:5)." in said
    assert "has no" not in said


@pytest.mark.slow
def test_a_stack_that_runs_out_is_a_crash_with_a_place():
    body = "volatile char room[4096]; room[n] = 1; layer(x, y, n); y[0] = room[0];"
    assert "in layer (neg.c:4)" in message("neg", "fail", **neg(body))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "volatile float *t = malloc(4 * n); t[n] = 1;",
            ["heap-buffer-overflow", "neg.c:4", "allocated by", "SUMMARY"],
        ),
        ("volatile int big = n << 22; big *= n;", ["neg.c:4", "runtime error: signed integer overflow"]),
    ],
)
@pytest.mark.parametrize("device", ["native", "qemu"])
def test_the_sanitizers_report_is_the_finding(body, words, device):
    need_device(device)
    passes("neg", **neg(f"{NEGATES} {body}"))
    (case,) = report("neg", *flags(neg(f"{NEGATES} {body}", device=device)), "--sanitize", code=1)
    assert case["findings"][0]["code"] == "sanitizer"
    assert [word for word in words if word not in case["findings"][0]["message"]] == []
    assert "--sanitize" in case["reproduce"]
    passes("neg", **neg(sanitize=True, device=device))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["native", "qemu", "qemu-arm"])
def test_arguments_of_every_kind_reach_their_places(device):
    need_device(device)
    floats, ints = [f"float f{n}" for n in range(10)], [f"int i{n}" for n in range(9)]
    checks = [f"f{n} == {n}.5f" for n in range(10)] + [f"i{n} == -{n}" for n in range(9)]
    checks += [
        "wide == 0.25",
        "byte == -7",
        "s->flag == 3 && s->size == 333 && s->in.half == 0.5f && !__builtin_memcmp(s->in.x, x, 4)",
        "!nothing",
    ]
    write(
        many_c="typedef struct { int flag; size_t size; struct { float half; const float *x; } in; } settings;\n"
        f"int layer({', '.join(floats + ints)}, double wide, signed char byte, settings *s, void *nothing,"
        " float *x, float *y, int n)"
        f"{{ {NEGATES} return !({' && '.join(checks)}); }}"
    )
    items = [f"float:{n}+1/2" for n in range(10)] + [f"-{n}" for n in range(9)]
    items += [
        "float:0.25",
        "-7",
        "{5/2,size:input.size,{float:1/2,input}}",
        "null",
        "input",
        "output",
        "input.shape[-1]*width",
    ]
    passes("neg", kernel="many.c", kernel_args=items, shape="3,111", device=device)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (
            "input,wieghts,output",
            r"'wieghts', but wieghts is not known. Did you mean weights\?.*scratch:EXPR.*out_channels",
        ),
        ("input,other,output", "fully-connected has no other"),
        ("input,weights@ab,output", "'weights@ab', but the tensor's axes are oi. An order has those letters, as io"),
        ("input,weights@,output", "axes are oi"),
        ("input,weights@packed,output", "only 4-bit"),
        ("input,output,size:scale", "no whole number"),
        ("input,output,local:4", "no prefix"),
        ("input,output,scratch:-1", "must be from 0"),
        ("input,output,batch/0", "divides by zero"),
        ("input,output,input.shape[4]", "has 2 values"),
        ("input,output,__import__('os')", "only names"),
        ("input,output,{1,2", "braces"),
        ("input,,output", "no expression"),
        ("input,weights", "output once"),
    ],
)
def test_a_wrong_item_is_bad_input(args, words):
    with pytest.raises(InputError, match=words):
        validate("fc", **dense(args))


@pytest.mark.slow
def test_what_does_not_fit_the_function():
    assert "takes 8 arguments, and gets 7" in message("fc", "error", **dense(DENSE_ARGS.rpartition(",")[0]))
    said = message("fc", "error", **dense(DENSE_ARGS.replace("size:batch", "float:scale")))
    assert "Argument 5 of dense(" in said
    assert "is size_t, and gets a float: float:scale" in said
    assert "--no-bias" in message("fc", "unsupported", **dense(DENSE_ARGS.replace("bias", "null")))
    assert "they have dense. Set --kernel-name. Did you mean dense?" in message(
        "fc", "error", **dense(kernel_name="dens")
    )


@pytest.mark.slow
def test_the_printed_command_works_from_any_folder(monkeypatch):
    os.makedirs("my work/include")
    monkeypatch.chdir("my work")
    Path("include/sign.h").write_text("float sign(void);")
    write(sign_c="float sign(void) { return -1; }", one_c="float one(void) { return 1; }")
    subprocess.run(["cc", "-c", "one.c"], check=True)
    keys = neg(
        NEGATES.replace("-x", "one() * sign() * x"),
        before='#include "sign.h"\nfloat one(void);',
        build_options="-I include one.o",
    )
    (case,) = report("neg", *flags(keys), "--kernel=si*.c", code=0)
    write_suite(
        {
            "layer": "neg",
            "kernel": ["neg.c", "sign.c"],
            "kernel-args": ["input", "output", "outputs"],
            "build-options": "-Iinclude one.o",
        }
    )
    monkeypatch.chdir("..")
    cli(*shlex.split(case["reproduce"])[1:], code=0)
    cli("suite", "my work/suite.toml", write_suite(case["case"]), code=0)


@pytest.mark.slow
def test_clang_builds_f16_kernels_and_for_another_machine():
    need_tools("clang", "qemu-aarch64", "aarch64-linux-gnu-gcc")
    write(neg_c=f"#ifndef __clang__\n#error\n#endif\nvoid layer(const gv_value *x, gv_value *y, int n) {{ {NEGATES} }}")
    words = "neg", "--kernel=neg.c", "--kernel-args=input,output,outputs", "--type=f16", "--shape=333"
    cli(*words, code=0, CC="clang")
    cli(*words, "--device=qemu", code=0, CC="clang")
    cli("neg", "--type=f16", code=0, CC="clang")
    assert "no-such-cc was not found" in cli(*words, "--device=qemu", code=3, CC="no-such-cc").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer", ["clip", "leaky-relu", "sub", "matmul", "max-pool", "reduce-max", "gather", "pad", "slice", "transpose"]
)
def test_gv_layer_says_all_of_a_layer(target, layer):
    (kernel,) = write(**{f"any_{'cl' if target['target'] == 'cl' else 'c'}": f'#include "{KERNELS}/any_layer.h"'})
    name = "of_two" if layer in ("sub", "matmul", "gather") else "of_one"
    cases = report(
        "sweep",
        layer,
        *flags(target),
        f"--kernel={kernel}",
        f"--kernel-name={name}",
        "--type=f32",
        "--count=11",
        code=0,
    )
    assert set(verdicts(cases).values()) == {"pass"}


@pytest.mark.slow
def test_a_structs_members_and_a_pointers_type_are_known():
    write(
        clip_c="#include <math.h>\ntypedef struct { signed char sign; struct { float low, high; } limits; } params;\n"
        "void layer(const float *x, float *y, const int *shape, const params *p) {\n"
        "    for (int i = 0; i < shape[0] * shape[1]; i++)\n"
        "        y[i] = fminf(fmaxf(-p->sign * x[i], p->limits.low), p->limits.high);\n}"
    )
    keys = {"kernel": "clip.c", "shape": "3,111", "min": -1, "max": 2}
    for struct in ("{-1,{min,max}}", "{int8:-1,-1,min(2,1<<3)}"):
        passes("clip", **keys, kernel_args=f"input,output,input.shape,{struct}")
    assert "has 3 members, and gets 1" in message("clip", "error", **keys, kernel_args="input,output,input.shape,{0}")
    said = message("clip", "unsupported", **keys, type="f16", kernel_args="input,output,input.shape,{-1,min,max}")
    assert "takes float* x; the input is f16" in said


@pytest.mark.slow
def test_files_that_stand_alone_elsewhere():
    gnu = "#define _GNU_SOURCE\n#include <sched.h>\nint main(void) { cpu_set_t set; CPU_ZERO(&set); return 0; }"
    keys = neg(NEGATES.replace("-x", "alpha * x"), before="int main(void) { return 1; }")
    passes(
        "neg", **keys | {"kernel": ["neg.c", *write(test_c=gnu, empty_cc="")]}, build_options="-Dalpha=-1 -std=c++20"
    )
    keys = neg(f"{NEGATES} fesetround(FE_UPWARD);", before="#include <fenv.h>")
    assert "changed the rounding mode" in message("neg", "fail", **keys)
    with pytest.raises(InputError, match="sanitize needs"):
        validate("neg", **keys | {"kernel": compiled("o")}, sanitize=True)
