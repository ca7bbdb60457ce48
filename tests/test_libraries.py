"""The real libraries. docs/library-faults.md lists the failures that are theirs."""

import platform
import re
from pathlib import Path

import pytest
from support import ROOT, cli, failure_codes, flags, need, need_modules, need_tools, passes, report

from graph_validate import validate
from graph_validate.layers.table import LAYERS
from graph_validate.targets.acl.backend import LOWERINGS as ACL_LAYERS

LIBRARIES = {
    "xnnpack": {"target": "litert"},
    "litert-reference": {"target": "litert", "device": "reference"},
    "onnxruntime": {"target": "onnxruntime"},
    "acl": {"target": "acl", "device": "qemu"},
}
SWEEPS = [
    (name, layer)
    for name in LIBRARIES
    for layer in LAYERS
    if layer != "debug" and (name != "acl" or layer in ACL_LAYERS)
]
# Where a library takes few of the cases that a free sweep draws.
TAKEN = {("xnnpack", "softmax"): {"type": "f32", "beta": 1}}


def library(name):
    if name == "acl":
        need_tools("qemu-aarch64", "aarch64-linux-gnu-g++")
        need("was not found" not in str(validate("debug", dump_dir="dumps", **LIBRARIES[name])), "Arm Compute Library")
    else:
        need_modules(*(("onnx", "onnxruntime") if name == "onnxruntime" else ("ai_edge_litert",)))
    return LIBRARIES[name]


def multiplier(scales):
    weights = scales["weights-scale"]
    return scales["scale"] * (min(weights) if isinstance(weights, list) else weights) / scales["output-scale"]


def is_a_known_fault(name, case):
    keys, failed = case["case"], [entry for entry in case["passes"] if entry["failed"]]
    if (name, keys["layer"]) == ("litert-reference", "softmax"):
        return keys["type"] == "qsymm16" or (case["findings"][0]["code"] == "crash" and keys["shape"][-1] >= 512)
    if name == "onnxruntime":
        return case["findings"][-1]["code"] == "16-bit-saturation" and keys["weights-type"] != keys["type"]
    if name == "acl" and failed and keys["type"].startswith("q"):
        depthwise = keys["layer"] == "depthwise"
        return all(multiplier(entry["scales"]) < 1e-5 or (depthwise and entry["name"] == "exact") for entry in failed)
    return False


@pytest.mark.slow
@pytest.mark.parametrize(("name", "layer"), SWEEPS)
def test_a_sweep_raises_no_false_alarm(name, layer):
    cases = report(
        "sweep",
        layer,
        f"--count={150 if 'litert' in LIBRARIES[name].values() else 60}",
        *flags(library(name) | TAKEN.get((name, layer), {})),
    )
    odd = [case for case in cases if case["verdict"] not in ("pass", "unsupported")]
    assert [case["reproduce"] for case in odd if case["verdict"] != "fail" or not is_a_known_fault(name, case)] == []
    assert sum(case["verdict"] == "pass" for case in cases) >= len(cases) // 8


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("data_type", ["f32", "qasymm8", "qasymm8_signed"])
def test_the_default_conv_passes(name, data_type):
    assert passes("conv", type=data_type, **library(name)).ran.target == LIBRARIES[name]["target"]


def test_a_layer_that_a_target_lacks_is_unsupported():
    assert "Target acl has no add" in str(validate("add", **library("acl")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "function"), [("direct", "NEDirectConvolutionLayer"), ("winograd", "NEWinogradConvolutionLayer")]
)
def test_acls_other_methods(method, function):
    assert passes("conv", method=method, **library("acl")).ran.kernel == function


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("xnnpack", {"padding_top": 2}),
        ("xnnpack", {"type": "qsymm16", "weights_type": "qasymm8_signed"}),
        ("litert-reference", {"type": "qasymm8_signed", "weights_offset": 3}),
        ("onnxruntime", {"type": "qsymm16"}),
        ("onnxruntime", {"method": "winograd"}),
        ("acl", {"method": "direct", "dilation_x": 2}),
    ],
)
def test_what_a_library_cannot_express_is_unsupported(name, keys):
    assert validate("conv", **keys, **library(name)).verdict == "unsupported"


def test_the_default_passes_find_onnx_runtimes_saturation():
    keys = {"type": "qasymm8", "weights_type": "qasymm8_signed", **library("onnxruntime")}
    processor = Path("/proc/cpuinfo").read_text()
    if platform.machine() == "x86_64" and "avx2" in processor and "vnni" not in processor:
        assert "16-bit-saturation" in failure_codes("conv", **keys)
        assert "16-bit-saturation" in failure_codes("fc", width=2, num_outputs=1, no_bias=True, **keys)
    else:
        passes("conv", **keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", re.findall(r"(?m)^graph-validate (.* (?:acl|litert) .*)", (ROOT / "docs/library-faults.md").read_text())
)
def test_the_documented_faults_still_fail(line):
    library("acl" if " acl " in line else "litert-reference")
    cli(*line.split(), code=1)
