"""The real libraries. docs/library-faults.md lists the failures that are theirs."""

import re

import pytest
from support import ROOT, cli, failure_codes, need, need_modules, need_tools, passes, saturates

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.layers.table import LAYERS, find_operator
from graph_validate.suite.sweep import draw_keys
from graph_validate.targets.table import layers_of

LIBRARIES = {
    "xnnpack": {"target": "litert"},
    "litert-reference": {"target": "litert", "device": "reference"},
    "onnxruntime": {"target": "onnxruntime"},
    "acl": {"target": "acl", "device": "qemu"},
}
NOT_DELEGATED = {"gather", "log-softmax", "pow", "resize-nearest"}
BYTES = "qasymm8", "qasymm8_signed"
CODES = *BYTES, "qsymm16"
# The layers and types in which the page of library faults lists one for ordinary data.
FAULTY = {
    "litert-reference": {
        **dict.fromkeys(
            ("exp", "log", "rsqrt", "gelu", "gelu-tanh", "sigmoid", "tanh", "softmax", "resize-bilinear"), ("qsymm16",)
        ),
        **dict.fromkeys(("div", "sqrt"), CODES),
    },
    "xnnpack": dict.fromkeys(("convert", "leaky-relu"), BYTES),
    "onnxruntime": {"resize-bilinear": BYTES},
    "acl": {
        **dict.fromkeys(("relu", "relu6", "clip", "sub", "minimum", "maximum", "squared-difference", "prelu"), CODES),
        **dict.fromkeys(("max-pool", "average-pool", "mean", "softmax", "log-softmax", "pad", "convert"), BYTES),
        **dict.fromkeys(("log", "pow"), ("f32",)),
    },
}
# Of those, the ones that lose more than a rounding. The others may be off by two steps at most.
GROSS = {"litert-reference": ("div",), "acl": ("log-softmax", "pad", "log", "pow")}
# Those in which it lists one for values at the ends of a float type. Which of XNNPACK's show depends on the processor.
FAULTY_AT_THE_ENDS = {
    "litert-reference": ("convert",),
    "xnnpack": ("convert", "exp", "log", "sqrt", "rsqrt", "sigmoid"),
    "acl": ("convert", "sqrt", "rsqrt", "transposed-conv"),
}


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
    if keys["type"] in FAULTY[name].get(keys["layer"], ()):
        tables = name == "litert-reference" and keys["type"] == "qsymm16" and keys["layer"] != "sqrt"
        gross = tables or keys["layer"] in GROSS.get(name, ())
        return gross or (bool(failed) and all(float(entry["max_abs_error"]) <= 2 for entry in failed))
    if keys["layer"] in FAULTY_AT_THE_ENDS.get(name, ()) and keys["type"] not in CODES:
        return "special-data" in {finding["code"] for finding in case["findings"]}
    if (name, keys["layer"]) == ("litert-reference", "softmax"):
        return case["findings"][0]["code"] == "crash" and keys["shape"][-1] >= 512
    if name == "onnxruntime":  # it saturates
        return keys["type"] == "qasymm8" and "qasymm8_signed" in (keys.get("weights-type"), keys.get("other-type"))
    if name == "acl" and failed and keys["type"] in CODES and "weights-type" in keys:
        depthwise = keys["layer"] == "depthwise"
        return all(multiplier(entry["scales"]) < 1e-5 or (depthwise and entry["name"] == "exact") for entry in failed)
    return False


def taken_cases(fixed, layer, count):
    """The results of the first drawn cases that the library takes. Small ones, which are slow, are left out."""
    operator, found = find_operator(layer), []
    for keys in (draw_keys(operator, fixed, 0, index) for index in range(150) if index % 12 != 5):
        if load_case(layer, keys).params.layer.output.size >= 64:
            result = validate(layer, **keys)
            found += [result] * (result.verdict != "unsupported")
        if len(found) == count:
            break
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", LIBRARIES)
def test_drawn_cases_raise_no_false_alarm(name):
    fixed, alarms, never = library(name), [], set()
    for layer in set(layers_of(fixed["target"])) - {"debug"}:
        results = taken_cases(fixed, layer, 6 if layer in LAYERS[:3] else 2)
        never |= set() if results else {layer}
        for result in (result for result in results if result.verdict != "pass"):
            case = result.to_dict()
            alarms += [] if result.verdict == "fail" and is_a_known_fault(name, case) else [case["reproduce"]]
    assert (alarms, never) == ([], NOT_DELEGATED if name == "xnnpack" else set())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("litert-reference", {"weights_type": "qasymm8_signed", "dynamic": True}),
        ("xnnpack", {"weights_type": "int4", "dynamic": True, "width": 38}),
        ("xnnpack", {"weights_type": "int4", "dynamic": True, "weights_block": 32, "width": 96}),
        ("onnxruntime", {"weights_type": "uint4", "weights_block": 32, "width": 70}),
        ("onnxruntime", {"weights_type": "uint4", "weights_block": 16, "width": 70, "dynamic": True}),
        ("onnxruntime", {"weights_type": "qasymm8", "weights_block": 32, "width": 70, "type": "f16"}),
    ],
)
def test_quantised_weights_under_float_input(name, keys):
    assert passes("fc", batch=20, **keys, **library(name)).warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("data_type", ["f32", "qasymm8", "qasymm8_signed"])
def test_the_default_conv_passes(name, data_type):
    assert passes("conv", type=data_type, **library(name)).ran.target == LIBRARIES[name]["target"]


@pytest.mark.slow
def test_a_layer_that_a_target_lacks_is_unsupported():
    assert "Target acl has no gelu" in str(validate("gelu", **library("acl")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "function"), [("direct", "NEDirectConvolutionLayer"), ("winograd", "NEWinogradConvolutionLayer")]
)
def test_acls_other_methods(method, function):
    assert passes("conv", method=method, **library("acl")).ran.kernel == function


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_default_passes_find_onnx_runtimes_saturation():
    keys = {"type": "qasymm8", "weights_type": "qasymm8_signed", **library("onnxruntime")}
    if saturates():
        assert "16-bit-saturation" in failure_codes("conv", **keys)
        assert "16-bit-saturation" in failure_codes("fc", width=2, num_outputs=1, no_bias=True, **keys)
    else:
        passes("conv", **keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    re.findall(
        r"(?m)^graph-validate (.* (?:acl|reference) .*|resize.* onnxruntime .*)",
        (ROOT / "docs/library-faults.md").read_text(),
    ),
)
def test_the_documented_faults_still_fail(line):
    library("acl" if " acl " in line else "onnxruntime" if "onnxruntime" in line else "litert-reference")
    cli(*line.split(), code=1)
