"""The real libraries. docs/library-faults.md lists the failures that are theirs."""

import os
import platform
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from known_faults import DOCUMENTED, FAULTS, FAULTS_SUITE, is_a_known_fault
from models import Lite, checked, floats
from support import (
    KERNELS,
    ROOT,
    cli,
    failure_codes,
    flags,
    need,
    need_ggml,
    need_modules,
    need_tools,
    passes,
    report,
    saturates,
    verdicts,
)

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.layers.table import LAYERS, find_operator
from graph_validate.suite.sweep import draw_keys
from graph_validate.targets.table import layers_of

LIBRARIES = {
    "xnnpack": {"target": "litert"},
    "litert-reference": {"target": "litert", "device": "reference"},
    "litert-builtin": {"target": "litert", "device": "builtin"},
    "onnxruntime": {"target": "onnxruntime"},
    "opencv": {"target": "opencv", "type": "f32"},
    "opencv-opencl": {"target": "opencv", "device": "opencl", "type": "f32"},
    "acl": {"target": "acl", "device": "qemu"},
    "ggml": {"target": "ggml", "type": "f32"},
}
NEVER_TAKEN = {"xnnpack": {"gather", "log-softmax", "pow", "resize-nearest"}, "opencv": {"prelu", "rms-norm"}}
MODULES = {"litert": ["ai_edge_litert"], "onnxruntime": ["onnx", "onnxruntime"], "opencv": ["onnx", "cv2"]}


def library(name):
    if name == "acl":
        need_tools("qemu-aarch64", "aarch64-linux-gnu-g++")
        need("was not found" not in str(validate("debug", dump_dir="dumps", **LIBRARIES[name])), "Arm Compute Library")
    elif name == "ggml":
        need_ggml()
    else:
        need_modules(*MODULES[LIBRARIES[name]["target"]])
    return LIBRARIES[name]


def taken_cases(fixed, layer, count):
    """The results of the first drawn cases that the library takes. Small ones, which are slow, are left out."""
    operator, found = find_operator(layer), []
    for keys in (
        draw_keys(operator, fixed, 0, index)
        for index in range(12 if fixed.get("device") == "opencl" else 150)
        if index % 12 != 5
    ):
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
    assert alarms == []
    if name == "opencv-opencl":  # it has kernels for few layers
        assert never.isdisjoint({"conv", "depthwise", "max-pool", "softmax"})
    else:
        assert never == NEVER_TAKEN.get(name, set())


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
@pytest.mark.parametrize("name", [name for name, keys in LIBRARIES.items() if "type" not in keys])
@pytest.mark.parametrize("data_type", ["f32", "qasymm8", "qasymm8_signed"])
def test_the_default_conv_passes(name, data_type):
    assert passes("conv", type=data_type, **library(name)).ran.target == LIBRARIES[name]["target"]


@pytest.mark.slow
def test_acl_gets_no_16_bit_offsets():
    keys = {"type": "qsymm16", "output_type": "f32", "shape": "300", **library("acl")}
    passes("convert", **keys)
    assert "qsymm16 has no offset" in str(validate("convert", offset=5, **keys))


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
        signed = {"type": "qasymm8", "other_type": "qasymm8_signed", "other_offset": 9}
        assert "16-bit-saturation" in failure_codes("matmul", **signed, **library("onnxruntime"))
    else:
        passes("conv", **keys)


def test_the_page_of_faults_and_its_suite_have_the_same_cases():
    def line(case):
        keys = {name: value for name, value in case.items() if name not in ("name", "layer")}
        words = (f"--{name}" if value is True else f"--{name} {value}" for name, value in keys.items())
        layer = f"examples/{case['layer']}" if case["layer"].endswith(".onnx") else case["layer"]
        return " ".join([shlex.quote(layer), *(re.sub(r"\[|\]|(?<=,) ", "", word) for word in words)])

    page = (ROOT / "docs/library-faults.md").read_text()
    assert re.findall(r"`graph-validate (.*)` \|", page) == list(map(line, DOCUMENTED.values()))
    kinds = Counter(re.findall(r"\| ([\w ]+) \| `graph-validate", page))
    assert kinds == {kind: int(count) for kind, count in re.findall(r"^\| ([\w ]+) \| (\d+) \|", page, re.MULTILINE)}
    defects, others = kinds["Defect"], len(DOCUMENTED) - kinds["Defect"]
    assert f"have {len(DOCUMENTED)} of them. **{defects} are defects, and {others} are not.**" in page
    assert re.search(rf"\[{defects} defects\].* {others} ", (ROOT / "README.md").read_text(), re.DOTALL)


def documented_here():
    """The names of the faults that this processor can show."""
    has = {"-x86": platform.machine() == "x86_64", "-no-vnni": saturates()}
    avx2, avx512 = (flag in Path("/proc/cpuinfo").read_text() for flag in ("avx2", "avx512f"))
    has |= {"-avx2": avx2, "-no-avx512": avx2 and not avx512, "-avx512": avx512}
    return [name for name in DOCUMENTED if next((has[end] for end in has if name.endswith(end)), True)]


def still_fail(names, **environment):
    cases = report("suite", FAULTS_SUITE, *(f"--filter={name}" for name in names), code=0, **environment)
    assert verdicts(cases) == dict.fromkeys(names, "fail")
    # A command with a range has none of the passes that the table speaks of.
    for case in (case for case in cases if "input-range-low" not in case["case"]):
        rows = [fault for fault in FAULTS if fault.name == case["name"]]
        assert not rows or is_a_known_fault(rows[0].libraries[0], case), case["reproduce"]


@pytest.mark.slow
def test_the_documented_faults_still_fail():
    for name in ("acl", "onnxruntime", "opencv", "xnnpack"):
        library(name)
    still_fail([name for name in documented_here() if not name.startswith(("acl24-", "opencv5-", "ggml-"))])


@pytest.mark.slow
def test_a_provider_that_leaves_the_layer_to_another_is_no_pass():
    library("onnxruntime")
    assert "leaves Conv to the CPU provider" in cli("conv", "--target=onnxruntime", "--device=azure", code=3).stderr
    assert "is not installed" in cli("conv", "--target=onnxruntime", "--device=CUDAExecutionProvider", code=3).stderr
    assert "must be an execution provider" in cli("conv", "--target=onnxruntime", "--device=gpu", code=2).stderr
    passes("conv", target="onnxruntime", device="CPU")


@pytest.mark.slow
def test_a_layer_that_opencv_leaves_to_the_processor_is_no_pass():
    result = validate("gather", **library("opencv-opencl"))
    assert (result.verdict, "to the processor" in str(result)) == ("unsupported", True)


@pytest.mark.slow
def test_a_delegate_library():
    library("xnnpack")
    subprocess.run(["cc", "-shared", "-fPIC", KERNELS / "delegate.c", "-o", "delegate.so"], check=True)
    keys = {"target": "litert", "device": "delegate.so"}
    assert passes("neg", **keys).ran.device.startswith("delegate.so")
    assert "function-wrong" in failure_codes("neg", **keys | {"device": "delegate.so?bug=1"})
    assert "delegate.so does not take this layer" in str(validate("abs", **keys))
    assert validate("neg", target="litert", device="no-such.so").verdict == "error"
    lite = Lite()
    lite.op("ABS", [lite.op("NEG", [lite.input(floats(4, 9))], lite.tensor((4, 9)))], lite.tensor((4, 9)))
    assert checked(lite.save(), whole=True, device="delegate.so") == {"0:neg": "pass", "1:abs": "unsupported"}


@pytest.mark.slow
def test_a_later_arm_compute_library(monkeypatch):
    need(os.environ.get("LATER_ACL"), "LATER_ACL, the folder of Arm Compute Library 24.11")
    monkeypatch.setenv("GRAPH_VALIDATE_ACL", os.environ["LATER_ACL"])
    keys, alarms = library("acl"), []
    for layer in ("conv", "depthwise", "fully-connected", "add", "softmax", "max-pool"):
        cases = (result.to_dict() for result in taken_cases(keys, layer, 3) if result.verdict != "pass")
        alarms += [case["reproduce"] for case in cases if not is_a_known_fault("acl24", case)]
    assert alarms == []
    passes("pad", type="bf16", **keys)
    passes("resize-nearest", **keys)
    still_fail([name for name in DOCUMENTED if name.startswith("acl24-")])


@pytest.mark.slow
def test_a_later_opencv():
    need(os.environ.get("LATER_OPENCV"), "LATER_OPENCV, the folder of OpenCV 5.1")
    later = {"PYTHONPATH": os.environ["LATER_OPENCV"]}
    assert "OpenCV 5.1" in cli("conv", "--target=opencv", code=0, **later).stdout
    still_fail(["opencv-log-softmax", *(name for name in documented_here() if name.startswith("opencv5-"))], **later)


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_ggmls_products_in_each_block_format(name):
    assert {each.verdict for each in taken_cases(library("ggml") | {"weights-type": name}, "fc", 2)} == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "keys"),
    [
        ("attention", {"key-type": "f16", "value-type": "f16"}),
        ("matmul", {"other-type": "bf16"}),
        ("rope", {"type": "f16"}),
    ],
)
def test_ggml_in_16_bits(layer, keys):
    assert {each.verdict for each in taken_cases(library("ggml") | keys, layer, 4)} == {"pass"}


@pytest.mark.slow
def test_ggmls_vulkan_back_end_and_its_faults():
    keys, lavapipe = library("ggml") | {"device": "vulkan"}, {"GGML_VK_VISIBLE_DEVICES": "0"}
    for words in ("fc --weights-type=q4_0", "fc --weights-type=q8_0", "rms-norm", "rope", "attention --shape=1,2,1,32"):
        assert "Vulkan0" in cli(*words.split(), *flags(keys), code=0, **lavapipe).stdout
    words = "matmul", "--shape=3,2,5,4", "--other-shape=2,4,12"
    assert "leaves this MUL_MAT to another back end" in cli(*words, *flags(keys), code=3, **lavapipe).stderr
    still_fail([name for name in DOCUMENTED if name.startswith("ggml-")], **lavapipe)


def test_how_to_get_ggml():
    assert "conda-forge's llama.cpp" in cli("rope", "--target=ggml", code=3, GRAPH_VALIDATE_GGML="nowhere").stderr
