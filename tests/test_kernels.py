"""Our own kernels. The table of layers drives these tests, so a new kernel cannot go untested."""

from collections import namedtuple

import numpy as np
import pytest
from support import DEVICES, cli, flags, need_device, need_tools, passes, report, small_conv, write_suite

from graph_validate import validate
from graph_validate.core.dtypes import FLOAT_TYPES
from graph_validate.layers.table import LAYERS, find_operator
from graph_validate.suite.sweep import draw_keys
from graph_validate.targets.layer_struct import OUR_BLOCK_FORMATS
from graph_validate.targets.methods import METHODS, Method
from graph_validate.targets.plans.table import PLANS

Kernel = namedtuple("Kernel", "layer method types")
KERNELS = [
    Kernel(layer, method.name, method.types)
    for layer in LAYERS
    for method in METHODS.get(layer, [Method(layer.replace("-", "_"), find_operator(layer).types)])
]
EVERY_NAME = {(kernel.layer, f"{kernel.method}_{name}") for kernel in KERNELS for name in kernel.types}
# Layers with one plan share one kernel.
PROGRAMS = {PLANS.get(kernel.layer, kernel): kernel for kernel in KERNELS}.values()


def name_of(kernel):
    return f"{kernel.layer}-{kernel.method}"


def keys_for(kernel):
    return {"method": kernel.method} if "method" in find_operator(kernel.layer).all_keys else {}


def kernels_run(cases):
    return {
        (case["case"]["layer"], case["ran"]["kernel"].removesuffix("_dot").removesuffix("_mm"))
        for case in cases
        if case["verdict"] == "pass"
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cl", "qemu", "qemu-a72"])
def test_smoke_runs_every_layer_and_every_method(name):
    need_device(name)
    # Only the convolutions have code for a later processor than the first.
    only = ["--filter=conv*", "--filter=depthwise*", "--filter=fully*"] if name == "qemu-a72" else []
    strict = ["--build-options=-Werror"] * (name == "qemu")  # .ci/run does the same for this machine's code
    cases = report("suite", "smoke", *only, *strict, *flags(DEVICES[name]), code=0)
    assert {case["verdict"] for case in cases} == {"pass"}
    assert kernels_run(cases) >= {(layer, kernel) for layer, kernel in EVERY_NAME if layer in METHODS}
    assert only or {case["case"]["layer"] for case in cases} == set(LAYERS)


@pytest.mark.slow
def test_conformance_runs_every_kernel_in_both_layouts(target):
    cases = report("suite", "conformance", *flags(target), code=0)
    for layout in ("nhwc", "nchw"):
        assert kernels_run(case for case in cases if case["case"].get("layout", layout) == layout) >= EVERY_NAME
    assert all(case["verdict"] == "pass" for case in cases if case["case"].get("accumulator") != "f16")


@pytest.mark.slow
def test_the_suite_of_steps(target):
    assert {case["verdict"] for case in report("suite", "steps", *flags(target), code=0)} == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize("kernel", PROGRAMS, ids=name_of)
def test_drawn_sizes_around_each_tile(target, kernel):
    for index in range(6, 12):  # the last is stretched
        keys = draw_keys(find_operator(kernel.layer), keys_for(kernel) | target, 1, index)
        hybrid = (
            kernel.layer != "convert"
            and keys["type"] in FLOAT_TYPES
            and any(keys.get(name, keys["type"]) != keys["type"] for name in ("weights-type", "output-type"))
        )
        assert passes(kernel.layer, **keys).ran.kernel.startswith(
            ("hybrid", "dynamic") if hybrid else f"{kernel.method}_{keys['type']}"
        )


@pytest.mark.slow
@pytest.mark.parametrize(("device", "suffix"), [("qemu", "_mm"), ("qemu:neoverse-n1", "_dot"), ("qemu:cortex-a72", "")])
def test_8_bit_gemm_with_and_without_dot_products(device, suffix):
    need_device(device)
    patterns = ["conv-*gemm-qasymm8*", "conv-offsets-gemm*", "fully-connected-multiplier*", "conv-pixels-qasymm8*"]
    cases = report("suite", "conformance", f"--device={device}", *(f"--filter={p}" for p in patterns), code=0)
    assert {case["verdict"] for case in cases} == {"pass"}
    assert {f"gemm_qasymm8{suffix}", f"gemm_qasymm8_signed{suffix}"} <= {case["ran"]["kernel"] for case in cases}


@pytest.mark.slow
def test_f16_sums_are_real_half_precision():
    need_device("qemu")
    cases = report("suite", "conformance", "--device=qemu", "--filter=*f16-sums*-5", "--filter=[df]*f16-sums*", code=0)
    assert {case["ran"]["kernel"] for case in cases} == {
        f"{m}_f16_acc16" for m in ("gemm", "direct", "gemv", "optimized3x3")
    }
    # 2048 + 1 + 1 ... stays 2048 in f16.
    tensors = {"input": np.float16([[2048] + [1] * 8]), "weights": np.ones((1, 9), np.float16)}
    errors = [
        passes("fc", device="qemu", type="f16", accumulator=a, **tensors).passes[0].max_abs_error
        for a in ("f16", "f32")
    ]
    assert errors == [8, 0]


@pytest.mark.parametrize("name", ["qemu-a72", "cl"])
@pytest.mark.slow
def test_f16_sums_are_unsupported_where_there_are_none(name):
    need_device(name)
    assert validate("conv", type="f16", accumulator="f16", **DEVICES[name]).verdict == "unsupported"


@pytest.mark.parametrize(
    ("layer", "keys", "reason"),
    [
        ("conv", {"method": "winograd", "stride_x": 2}, "stride 1"),
        ("conv", {"method": "winograd", "type": "qasymm8"}, "not qasymm8"),
        ("depthwise", {"method": "optimized3x3", "weights_width": 5}, "3x3"),
        ("conv", {"padding_top": 60000, "padding_left": 60000, "stride_x": 30000, "stride_y": 30000}, "padding"),
    ],
)
def test_a_method_that_does_not_fit_is_unsupported(target, layer, keys, reason):
    result = validate(layer, **target, **keys)
    assert result.verdict == "unsupported"
    assert reason in result.findings[0].message


@pytest.mark.parametrize(
    ("layer", "keys", "name"),
    [
        ("conv", {}, "gemm_f32"),
        ("conv", {"ofm": 2}, "direct_f32"),
        ("depthwise", {}, "optimized3x3_f32"),
        ("depthwise", {"dilation_x": 2}, "gemv_f32"),
        ("conv", {"type": "qasymm8", "offset": -3}, "gemm_qasymm8_wide"),
    ],
)
def test_the_default_method_follows_the_shape(layer, keys, name):
    assert passes(layer, **keys).ran.kernel == name


@pytest.mark.parametrize("data_type", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("method", ["gemm", "direct"])
@pytest.mark.parametrize("activation", ["none", "relu6"])
def test_inf_nan_and_subnormals(any_target, data_type, method, activation):
    tensors = small_conv()
    tensors["input"][0, [0, 2, 5], [0, 3, 6], 1] = np.inf, np.nan, -np.inf
    tensors["input"][0, 4] *= 1e-7 if data_type == "f16" else 1e-39
    del tensors["reference"]
    passes("conv", **any_target, **tensors, type=data_type, method=method, activation=activation, padding_mode="same")


@pytest.mark.parametrize("layer", ["space-to-depth", "debug"])
def test_every_bit_pattern_is_moved_unchanged(any_target, layer):
    passes(
        layer, **any_target, type="f16", input=np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, 64, 64, 16)
    )


def test_8_bit_sums_beyond_int32(target):
    x = np.full((1, 40000), 255, np.uint8)
    x[0, 0] = 254
    scales = {"scale": 1, "weights_scale": 1, "output_scale": 2.0**24}
    result = passes("fc", **target, type="qasymm8", input=x, weights=x, **scales, reference=np.array([[155]]))
    assert result.ran.kernel == "gemm_qasymm8_wide"


@pytest.mark.slow
def test_8_bit_requantising_for_a_device_without_64_bit_integers():
    need_device("cl")
    filters = "--filter=fully-connected-multiplier-qasymm8_signed-[03]*", "--filter=*largest-sums*"
    cases = report("suite", "conformance", "--target=cl", "--build-options=-D__EMBEDDED_PROFILE__", *filters)
    assert {case["verdict"] for case in cases} == {"pass"}


def passes_on_oclgrind(*words):
    need_tools("oclgrind")
    cli(*words, "--target=cl", "--device=oclgrind", code=0, OCLGRIND_UNIFORM_WRITES="1")


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [kernel for kernel in KERNELS if kernel.layer not in PLANS], ids=name_of)
def test_no_race_and_no_access_out_of_bounds_under_oclgrind(kernel):
    small = {"batch": 2, "height": 4, "width": 6, "channels": 3, "ofm": 17, "depth-multiplier": 2, "num-outputs": 37}
    small |= {"input-range-low": -1, "padding-mode": "same"}
    keys = {name: value for name, value in small.items() if name in find_operator(kernel.layer).all_keys}
    keys |= {"layer": kernel.layer, **keys_for(kernel)} | ({"batch": 7} if "num-outputs" in keys else {})
    cases = [keys | {"name": "padded", "matrix": {"type": list(kernel.types), "layout": ["nhwc", "nchw"]}}]
    if keys_for(kernel):  # here the kernels read the input itself, and not a staged copy
        unstaged = {"name": "unstaged", "padding-mode": "valid", "channels": 16, "batch": 3, "depth-multiplier": 1}
        cases.append(
            keys | {name: value for name, value in unstaged.items() if name in find_operator(kernel.layer).all_keys}
        )
    passes_on_oclgrind("suite", write_suite(*cases))


@pytest.mark.slow
def test_the_planned_kernels_under_oclgrind():
    small = {"batch": 2, "height": 4, "width": 5, "channels": 7, "ofm": 9, "shape": [2, 6, 23], "padding-mode": "same"}
    own = {
        "attention": {"shape": [1, 4, 3, 21], "key-shape": [1, 2, 6, 21], "mask-shape": [6], "causal": True},
        "add": {"other-shape": [6, 1]},
        **{name: {"shape": [2, 6, 46]} for name in ("swiglu", "geglu", "rope")},
        "mean": {"shape": [3, 5, 91], "axes": [1]},
        "depth-to-space": {"channels": 12},
        "space-to-depth": {"width": 6},
        "debug": {"dump-dir": "dumps"},
    }
    cases = [
        {name: value for name, value in (small | own.get(layer, {})).items() if name in find_operator(layer).all_keys}
        | {"layer": layer, "type": find_operator(layer).types[at % len(find_operator(layer).types)]}
        for at, layer in enumerate(name for name in PLANS if name in LAYERS)
    ]
    hybrid = {"layer": "conv", **small, "shape": None, "weights-block": 8, "height": 2, "weights-height": 1}
    hybrid = {name: value for name, value in hybrid.items() if value}
    cases += [hybrid | {"weights-type": "uint4"}, hybrid | {"weights-type": "qasymm8_signed", "dynamic": True}]
    cases += [{"layer": "fc", "weights-type": name, "num-outputs": 3} for name in OUR_BLOCK_FORMATS]
    passes_on_oclgrind("suite", write_suite(*cases, defaults={"input-range-low": 0.1, "input-range-high": 2}))
