"""Users' compute shaders, on whichever Vulkan device is there."""

import subprocess
from pathlib import Path

import pytest
from support import ROOT, cli, failure_codes, need_modules, need_tools, passes, report

from graph_validate import validate

pytestmark = pytest.mark.slow
WGSL = """@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> n: u32;
"""
MAIN = "@compute @workgroup_size(16) fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; {} }}"
NEG = WGSL + MAIN.format("if i < n { y[i] = -x[i]; }")
GLSL = """layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Sizes { uint n; };
#define i gl_GlobalInvocationID.x
"""


@pytest.fixture(autouse=True)
def _needs_wgpu():
    need_modules("wgpu")
    need_tools("glslc", "spirv-opt")


def shader(text, name="k.wgsl", args="input,output,{outputs}", **keys):
    Path(name).write_text(text)
    return {"target": "shader", "kernel": name, "kernel_args": args, "shape": (3, 37), **keys}


def glsl(text, head="", **keys):
    return shader(f"#version 450\n{head}\n{GLSL}{text}", "k.comp", **keys)


def ending(layer, keys):
    result = validate(layer, **keys)
    return result.verdict, " ".join(finding.message for finding in result.findings)


def test_a_reduction_in_workgroup_memory_and_its_planted_fault():
    keys = {"target": "shader", "kernel": ROOT / "examples/softmax.comp", "kernel_args": "input,output,{axis_size}"}
    keys |= {"global_size": "32*outer", "shape": (5, 27)}
    passes("softmax", **keys)
    assert failure_codes("softmax", **keys, build_options="-DPLANT_BUG")


SUM = """var<workgroup> parts: array<f32, SIZE>;
const SIZE = 2 * HALF; const HALF = 16u;
@compute @workgroup_size(SIZE) fn main(@builtin(workgroup_id) row: vec3u, @builtin(local_invocation_id) me: vec3u) {
    for (var at = me.x; at < n; at += SIZE) { parts[me.x] += x[row.x * n + at]; }
    BARRIER
    if me.x == 0 { var sum = 0.0; for (var at = 0u; at < SIZE; at++) { sum += parts[at]; } y[row.x] = sum; }
}"""


def test_wgsl_may_count_on_zeros_in_workgroup_memory_but_not_go_without_a_barrier():
    keys = shader(WGSL + SUM, args="input,output,{input.shape[-1]}", global_size="32*outputs", axes=-1)
    passes("sum", **keys, build_options="'-DBARRIER=workgroupBarrier();'")
    assert failure_codes("sum", **keys, build_options="-DBARRIER=")


def test_zeros_reach_every_kind_of_workgroup_variable():
    text = """struct Ids { @builtin(local_invocation_index) me: u32, @builtin(global_invocation_id) all: vec3u }
    struct Pair { count: atomic<u32>, rows: array<array<vec2f, 3>, 20> }
    alias Flag = i32;
    var<workgroup> pair: Pair; var<workgroup> flag: Flag;
    @compute @workgroup_size(4, 2) fn main(ids: Ids) {
        let before = f32(atomicLoad(&pair.count)) + pair.rows[19 - ids.me][2].y + f32(flag);
        workgroupBarrier();
        atomicAdd(&pair.count, 1u); pair.rows[19 - ids.me][2].y = 1; flag = 1;
        if ids.all.x < n { y[ids.all.x] = select(before, -x[ids.all.x], before == 0); }
    }"""
    passes("neg", **shader(WGSL + text))


@pytest.mark.parametrize(
    ("declared", "read"),
    [("float t[40]", "t[39]"), ("float t", "t"), ("vec2 t[3][5]", "t[2][4].y"), ("uint t[2]", "float(t[1])")],
)
def test_glsl_may_not_count_on_zeros_in_workgroup_memory(declared, read):
    main = f"layout(local_size_x = 16) in; shared {declared}; void main() {{ if (i < n) y[i] = -x[i] + {read}; }}"
    assert failure_codes("neg", **glsl(main))


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("if i < n + 1 { y[i] = -x[i]; }", "out-of-bounds-write"),
        ("if i < n { y[i] = -x[i]; y[i + 3000] = 0; }", "out-of-bounds-write"),
        ("if i < n - 1 { y[i] = -x[i]; }", "never-written"),
        ("if i < n { y[i] -= x[i]; }", "output-read"),
        ("if i < n { y[i] = -x[i] + 0 * x[i + 1] + x[n] * 1e-30; }", "everywhere"),
        ("if i < n { y[i] = -x[i]; x[i] = 0; }", "input-modified"),
    ],
)
def test_the_buffers_are_watched(body, code):
    assert code in failure_codes("neg", **shader(WGSL.replace("read>", "read_write>") + MAIN.format(body)))


@pytest.mark.parametrize(
    ("limit", "verdict"), [("n", "pass"), ("n + 1", "fail"), ("arrayLength(&x)", "pass"), ("arrayLength(&y)", "pass")]
)
def test_an_odd_count_of_halves(limit, verdict):
    text = "enable f16;" + WGSL.replace("f32", "f16") + MAIN.format(f"if i < {limit} {{ y[i] = abs(x[i]); }}")
    assert ending("abs", shader(text, type="f16"))[0] == verdict


def test_halves_in_whole_words_and_in_a_buffer_of_floats():
    body = "if i < (n + 1) / 2 { y[i] = x[i] ^ 0x80008000; }"
    passes("neg", **shader(WGSL.replace("f32", "u32") + MAIN.format(body), type="f16"))
    assert ending("neg", shader(NEG, type="f16")) == ("unsupported", "The kernel takes array<f32> x; the input is f16.")


def test_glsl_that_asks_for_a_length_needs_no_kernel_args():
    text = GLSL.replace("layout(push", "//") + "void main() { if (i < y.length()) y[i] = -x[i]; }"
    passes("neg", **shader("#version 450\n" + text, "k.comp", args=None))


def test_a_struct_is_laid_out_as_the_shader_declares_it():
    text = """struct Inner { flag: u32, scale: f32 } /* a comment /* within */ a comment: var<uniform> no: u32; */
    struct Params { first: u32, shape: vec3<u32>, @size(16) n: i32, @align(16) inner: Inner, more: array<vec4u, 1 + 1> }
    @binding(0) @group(1) var<uniform> p: Params;  // @group(0) @binding(7) var<uniform> no: u32;
    @group(0) @binding(4) var<storage> x: array<f32>;
    @group(0) @binding(9) var<storage, read_write> y: array<f32>;
    """
    body = "if i32(i) < p.n && p.shape.z == 4 && p.inner.flag == 5 && p.more[1].w == 8 { y[i] = x[i] * p.inner.scale; }"
    struct = "{1,{2,3,4},outputs,{5,-1},{{0,0,0,0},{0,0,0,8}}}"
    passes("neg", **shader(text + MAIN.format(body), args=f"{struct},input,output"))
    passes("neg", **shader(text + MAIN.format(body), args="input,output,{1,2,3,4,outputs,5,-1,0,0,0,0,0,0,0,8}"))


def test_subgroups():
    body = "let other = subgroupShuffleXor(x[min(i ^ 1, n - 1)], 1u); if i < n { y[i] = -other; }"
    passes("neg", **shader("enable f16, subgroups;" + WGSL + MAIN.format(body)))
    main = "layout(local_size_x = 16) in; void main() { float v = subgroupShuffleXor(x[min(i ^ 1, n - 1)], 1);"
    head = "#extension GL_KHR_shader_subgroup_shuffle: require"
    passes("neg", **glsl(main + "if (i < n) y[i] = -v; }", head))


def test_constants_and_the_local_size():
    main = """layout(local_size_x_id = 7) in; layout(constant_id = 0) const float factor = 1;
    layout(constant_id = 1) const bool on = false; layout(constant_id = 2) const int rows = 1;
    shared float t[gl_WorkGroupSize.x * rows];
    void main() { uint me = gl_LocalInvocationID.x; t[me * rows] = i < n ? x[i] : 0; barrier();
                  if (on && i < n && gl_WorkGroupSize.x == 8) y[i] = factor * t[me * rows]; }"""
    args = "input,output,{outputs},const:factor=-1,const:1=true,const:rows=input.shape[0]"
    passes("neg", **glsl(main, args=args, local_size=8))
    assert "no constant fator" in ending("neg", glsl(main, args=f"{args},const:fator=2"))[1]
    text = "override size: u32; @id(3) override factor = 1.0; override twice = 2 * factor;" + WGSL
    text += MAIN.format("if i < n && size == 8 { y[i] = twice * x[i]; }").replace("16", "size")
    passes("neg", **shader(text, args="input,output,outputs,const:3=-0.5", local_size=8))
    assert "override size has no value" in ending("neg", shader(text))[1]
    assert "fixes its workgroup size at (16, 1, 1)" in ending("neg", shader(NEG, local_size=8))[1]


def test_compiled_spirv_in_place_and_with_a_stride():
    main = "layout(local_size_x = 16) in; void main() { if (i < n) y[i] = -x[i]; }"
    keys = glsl(main, args="input,output=input,{outputs}")
    subprocess.run(["glslc", "-O", "--target-env=vulkan1.3", "k.comp", "-o", "k.spv"], check=True)
    passes("neg", **keys | {"kernel": "k.spv"})
    assert "row-pitch" in failure_codes("neg", **glsl(main, args="input,output,{outputs+0*input.stride[0]}"))
    Path("cut.spv").write_bytes(Path("k.spv").read_bytes()[:202])
    assert "is no SPIR-V module" in ending("neg", keys | {"kernel": "cut.spv"})[1]


def test_a_formula():
    text = WGSL.replace("var<uniform> n: u32", "var<storage, read_write> z: array<f32>")
    Path("f.py").write_text(
        "from graph_validate import formula\n@formula(a='m n', b='m n')\ndef f(a, b):\n    return a * b + a\n"
    )
    for sign, code in (("+", 0), ("-", 1)):
        Path("k.wgsl").write_text(text + MAIN.format(f"if i < arrayLength(&z) {{ z[i] = x[i] * y[i] {sign} x[i]; }}"))
        cli("f.py:f", "--target=shader", "--kernel=k.wgsl", code=code)


ADAPTER = """
def twice(case, tensors, device):
    x = tensors["input"]
    half, y = device.scratch(x.shape, x.dtype), device.output()
    device.call("halve", x, half, x.size, global_size=x.size)
    device.call("k", half, y, (x.size,), global_size=x.size, constants={"factor": -2})
    return y

def lose(case, tensors, device):
    y = device.output()
    device._gpu.device.destroy()
    device.call("halve", tensors["input"], y, 1, global_size=1)
    return y
"""


def test_an_adapter_with_several_files_and_entry_points_and_a_lost_device():
    other = "@group(0) @binding(0) var<storage, read_write> w: array<u32>; @compute @workgroup_size(1) fn a() {w[0]=1;}"
    Path("two.wgsl").write_text(WGSL + other + MAIN.format("if i < n { y[i] = x[i] / 2; }").replace("main", "halve"))
    Path("adapter.py").write_text(ADAPTER)
    keys = glsl("layout(constant_id = 0) const float factor = 1; void main() { y[i] = factor * x[i]; }", args=None)
    keys |= {"kernel": ["two.wgsl", "k.comp"], "input_range_low": -4, "input_range_high": 4}
    assert ending("neg", keys | {"adapter": "adapter.py:lose"})[0] in ("error", "fail")
    passes("neg", **keys, adapter="adapter.py:twice")


@pytest.mark.parametrize(
    ("text", "keys", "verdict", "words"),
    [
        (NEG.replace("-x[i]", "-z[i]"), {}, "error", "no definition in scope for identifier: `z`"),
        (NEG, {"args": "input,output"}, "error", "has 3 bindings (the storage buffer x, the storage buffer y, the uni"),
        (NEG, {"args": "output,input,{outputs}"}, "error", "x can only be read, and gets output"),
        (NEG, {"args": "input,output,{1,2}"}, "error", "has 1 members, and gets 2"),
        (NEG, {"args": "input,output,{0.5}"}, "error", "gets a float"),
        (NEG, {"args": "{3},output,{1}"}, "error", "the storage buffer x cannot take {3}"),
        (NEG, {"kernel_name": "mian"}, "error", "Did you mean main?"),
        (NEG, {"device": "no such"}, "error", "No shader device matches"),
        (NEG.replace("(16)", "(4096)"), {}, "unsupported", "4096"),
        (NEG, {"global_size": 2**32}, "unsupported", "workgroups along one axis"),
        ("enable chromium_experimental_subgroup_matrix;" + NEG, {}, "unsupported", "subgroup_matrix"),
        ("@group(1) @binding(0) var t: texture_2d<f32>;" + NEG, {}, "unsupported", "Only buffers"),
        ("var<workgroup> t: array<f32, 99999>;" + NEG.replace("-x", "t"), {}, "unsupported", "workgroup memory"),
    ],
)
def test_what_cannot_run_says_why(text, keys, verdict, words):
    found, said = ending("neg", shader(text, **keys))
    assert (found, words in said) == (verdict, True), said


def test_glsl_that_does_not_build_or_that_wgpu_cannot_read():
    verdict, said = ending("neg", glsl("void main() { y[i] = z; }"))
    assert (verdict, "k.comp:7: error: 'z' : undeclared" in said) == ("error", True), said
    main = "layout(binding = 2) buffer B { int8_t b[]; }; void main() { y[i] = float(int(b[i])); }"
    keys = glsl(main, "#extension GL_EXT_shader_8bit_storage: require", args="input,output,scratch:999,{outputs}")
    assert ending("neg", keys)[0] == "unsupported"


def test_an_edit_to_an_included_file_is_seen():
    keys = glsl('#include "sign.h"\nvoid main() { y[i] = SIGN x[i]; }')
    for sign, verdict in (("-", "pass"), ("+", "fail")):
        Path("sign.h").write_text(f"#define SIGN {sign}\n")
        assert ending("neg", keys)[0] == verdict


def test_a_file_as_windows_saves_it():
    for keys in (shader(NEG), glsl("void main() { y[i] = -x[i]; }")):
        path = Path(keys["kernel"])
        path.write_text(path.read_text() + " // \xe9", "utf-8-sig", newline="\r\n")
        passes("neg", **keys)


def test_the_command_line():
    assert "Give --kernel" in cli("neg", "--target=shader", code=2).stderr
    Path("k.wgsl").write_text(NEG)
    assert "with --target shader" in cli("neg", "--kernel=k.wgsl", code=2).stderr
    (case,) = report("neg", "--target=shader", "--kernel=k.wgsl", "--kernel-args=input,output,outputs", "--device=0")
    assert (case["verdict"], case["ran"]["kernel"]) == ("pass", "k.wgsl:main")


def test_only_the_buffer_whose_length_is_asked_for_loses_its_guard():
    unused = "fn unused() -> u32 { return arrayLength(&y); }"
    for more, verdict in ((0, "pass"), (1, "fail")):
        body = f"let p = &x; let q = p; if i < arrayLength(q) + {more} {{ y[i] = -x[i]; }}"
        assert ending("neg", shader(WGSL + unused + MAIN.format(body)))[0] == verdict


def test_overrides_without_a_type_and_a_name_like_a_directive():
    text = "enable subgroups; override on = true; override scale = 1e-5; override same = scale;" + WGSL
    body = "let subgroups = 1u; if !on && i < n * vec2u(1 * subgroups, 0u).x { y[i] = x[i] * scale * same; }"
    args = "input,output,outputs,const:on=0,const:scale=-0.5,const:same=2"
    passes("neg", **shader(text + MAIN.format(body), args=args))


def test_an_unused_view_of_a_buffer_and_a_matrix_in_a_uniform():
    more = "layout(binding = 1) buffer V { vec4 v[]; }; layout(binding = 2) uniform U { mat3 m; };"
    main = "layout(local_size_x = 16) in; void main() { if (i < y.length()) y[i] = x[i] * m[2][1]; }"
    passes("neg", **glsl(more + main, args="input,output,{0,0,0,0,0,0,0,-1,0},{outputs}"))
