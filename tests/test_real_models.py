"""Published models, Arm NN's logs of some, and ONNX's own tests of its operators."""

import json
import os
import subprocess
import sys
import tomllib
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import plain
import pytest
from models import checked, not_passed, results
from support import cli, flags, need_modules, report, shared, verdicts, write_suite

from graph_validate.case.load import load_case

pytestmark = pytest.mark.slow
OCR, OCR_SHAPE = "ch_ppocr_mobile_v2.0_cls_infer", "1,3,48,192"
COMPUTING = {
    "pretrainedResnet": 15,
    "pretrainedResnet_quant": 15,
    "kws_ref_model": 12,
    "kws_ref_model_float32": 12,
    "vww_96_int8": 30,
    "ad01_int8": 10,
    "model_ToyCar_quant": 10,
    "face_detection_short_range": 86,
    "hand_recrop": 63,
    "selfie_segmentation": 136,
    "mobilenet_v2_quantized_1x3x224x224": 83,
    "person_detect": 30,
    OCR: 232,
}


def model(name):
    need_modules("ai_edge_litert", "onnx", "onnxruntime")
    return shared(f"models/{name}.{'onnx' if name == OCR else 'tflite'}")


def assert_all_pass(name, *words):
    found = json.loads(cli("model", model(name), *words, "--json=-", code=0).stdout)
    assert found["coverage"] == {"computing": COMPUTING[name], "checked": COMPUTING[name], "dead": 0, "unchecked": {}}
    assert Counter(case["verdict"] for case in found["cases"]) == {"pass": COMPUTING[name]}


@pytest.mark.parametrize("name", COMPUTING)
def test_every_operator_passes_on_a_target(target, name):
    assert_all_pass(name, *flags(target), *[f"--input-shape=x={OCR_SHAPE}"] * (name == OCR))


def that_litert_runs(path):
    """A copy with the same tensors, a builtin operator for the custom one, and no bias with a wrong axis."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    whole = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph = whole.subgraphs[0]
    for tensor in graph.tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantizedDimension = 0
    for operator in graph.operators:
        if (code := whole.operatorCodes[operator.opcodeIndex]).customCode:
            sizes = np.int32(graph.tensors[operator.outputs[0]].shape)
            graph.tensors.append(schema.TensorT([4], schema.TensorType.INT32, len(whole.buffers), "sizes"))
            whole.buffers.append(schema.BufferT(data=sizes.view(np.uint8)))
            x, weights, bias = operator.inputs
            operator.inputs, operator.customOptions = [len(graph.tensors) - 1, weights, x, bias], None
            operator.builtinOptionsType = schema.BuiltinOptions.TransposeConvOptions
            operator.builtinOptions = schema.TransposeConvOptionsT(strideW=2, strideH=2)
            code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.TRANSPOSE_CONV
            code.customCode = None
    builder = flatbuffers.Builder()
    builder.Finish(whole.Pack(builder), file_identifier=b"TFL3")
    Path("runnable.tflite").write_bytes(builder.Output())
    return "runnable.tflite"


def dump(path, *options):
    """Writes dump.npz, and gives the kind of each computing operator."""
    command = [sys.executable, "-B", shared("models/dump.py"), path, "dump.npz", *options]
    kinds = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {int(index): kind for index, kind in kinds.items()}


def dump_of(name, *options):
    path = that_litert_runs(model(name)) if name in ("person_detect", "selfie_segmentation") else model(name)
    return dump(path, *options, *[f"--shape={OCR_SHAPE}"] * (name == OCR))


@pytest.mark.parametrize("name", COMPUTING)
def test_every_operator_passes_in_its_runtimes_dump(name):
    dump_of(name)
    assert_all_pass(name, "--dumps=dump.npz")


@pytest.mark.parametrize(
    ("name", "operator"), [("pretrainedResnet_quant", 7), ("hand_recrop", 8), ("hand_recrop", 13), (OCR, 229)]
)
def test_a_planted_fault_fails_its_operator_alone(name, operator):
    dump_of(name, f"--fault={operator}")
    assert not_passed(model(name), "dump.npz") == {operator: "fail"}


@pytest.mark.parametrize(("fault", "group"), [([], []), (["--fault=227"], [226, 227, 228])])
def test_in_a_fused_dump_a_fault_fails_its_group_alone(fault, group):
    kinds = dump_of(OCR, "--fused", *fault)
    found = {int(name.partition(":")[0]): verdict for name, verdict in checked(model(OCR), "dump.npz").items()}
    assert found == dict.fromkeys(kinds.keys() - group, "pass") | dict.fromkeys(group[:1], "fail")


@pytest.mark.parametrize("name", ["hand_recrop", "kws_ref_model"])
def test_the_whole_model_in_litert(name):
    assert list(checked(model(name), whole=True).values()) == ["pass"] * COMPUTING[name]


@pytest.mark.parametrize(
    ("log", "guilty"),
    [
        ("pretrainedResnet.armnn", {}),
        ("kws_ref_model.armnn", {}),
        ("kws_ref_model.armnn-faulty", {4: "fail"}),
        *((f"armnn-23.08/{name}", {}) for name in ("keep", "relu", "split")),
    ],
)
def test_only_the_guilty_layer_of_an_arm_nn_log_fails(log, guilty):
    assert not_passed(model(log.partition(".armnn")[0]), shared(f"models/{log}.log")) == guilty


def test_a_log_as_a_folder_with_a_wrong_activation_and_a_missing_record():
    os.mkdir("dumps")
    for line in shared("models/kws_ref_model.armnn.log").read_text().splitlines():
        name = line.split('"')[5]
        if name != "Softmax:0:12":
            wrong = name == "Conv2D:0:8:RELU"
            Path(f"dumps/{name}.numpy").write_text(line.replace("[[[[-128", "[[[[-100") if wrong else line)
    assert not_passed(model("kws_ref_model"), "dumps") == {8: "fail", 12: "unsupported"}


@pytest.mark.parametrize(("name", "whole"), [("model", False), ("model_quantized", False), ("model_quantized", True)])
def test_a_transformer(name, whole):
    need_modules("huggingface_hub", "onnx", "onnxruntime")
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    kinds = dump(path, "--shape=1,8")
    found = results(path, inputs=["dump.npz"], whole=True) if whole else results(path, "dump.npz")
    assert {int(name.partition(":")[0]) for name in found} == kinds.keys()
    saturated = {name for name, each in found.items() if "16-bit-saturation" in [one.code for one in each.findings]}
    assert {name for name, each in found.items() if each.verdict != "pass"} == saturated


def save_as_onnx_does(case):
    import onnx
    from onnx import numpy_helper

    os.makedirs(folder := f"{case.name}/test_data_set_0")
    onnx.save(case.model, f"{case.name}/model.onnx")
    graph = case.model.graph
    for side, infos, values in zip(("input", "output"), (graph.input, graph.output), case.data_sets[0], strict=True):
        for at, (info, x) in enumerate(zip(infos, values, strict=False)):
            if info.type.HasField("sequence_type"):
                x = numpy_helper.from_list(x)
            elif info.type.HasField("optional_type"):
                x = numpy_helper.from_optional(x)
            elif not isinstance(x, onnx.TensorProto):
                x = numpy_helper.from_array(np.asarray(x))
            Path(f"{folder}/{side}_{at}.pb").write_bytes(x.SerializeToString())


def test_onnxs_own_tests_of_its_operators():
    need_modules("onnx")
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = {case.name: case for case in collect_testcases(None)}
    found = {}
    for name, case in cases.items():
        save_as_onnx_does(case)
        found[name] = set(checked(f"{name}/model.onnx", name).values())
    assert [name for name, each in found.items() if each & {"fail", "error"}] == []
    assert list(found.values()).count({"pass"}) >= 1851  # as docs/models.md has it


def test_a_models_input_and_its_export():
    x = np.arange(-128, 362).clip(None, 127).reshape(49, 10)
    np.save("x.npy", x)
    cli("model", model("kws_ref_model"), "--input=x.npy", "--export=out", code=0)
    np.testing.assert_array_equal(np.load("out/0_conv/input.npy").squeeze(), x)
    assert list(verdicts(report("suite", "out/suite.toml", code=0)).values()) == ["pass"] * 12
    np.save("x.npy", x.T)
    assert "(1, 49, 10, 1)" in cli("model", model("kws_ref_model"), "--input=x.npy", code=2).stderr


@pytest.mark.parametrize("length", [4, 100, 20000])
def test_a_model_that_is_cut_short_is_bad_input(length):
    Path("cut.tflite").write_bytes(model("kws_ref_model").read_bytes()[:length])
    assert "cut.tflite" in cli("model", "cut.tflite", code=2).stderr


@pytest.mark.parametrize("first_release", [False, True])
def test_the_outputs_beside_an_exported_model_are_judged(first_release):
    cli("model", model("kws_ref_model"), "--export=out", code=0)
    cases = tomllib.loads(Path("out/suite.toml").read_text())["case"]
    outputs = [Path("out", case.pop("awaits") if first_release else case["awaits"]) for case in cases]
    write_suite(*cases, path="out/suite.toml")
    layers = [load_case(case.pop("layer"), case, folder=Path("out")) for case in cases]
    np.save(outputs[0], plain.layer(layers[0].params.case_keys(), layers[0].files))
    assert list(verdicts(report("suite", "out/suite.toml", code=4)).values()) == ["pass", *["inconclusive"] * 11]
    for path, case in zip(outputs, layers, strict=True):
        np.save(path, np.full(case.params.layer.output.shape, 123))
    assert set(verdicts(report("suite", "out/suite.toml", code=1)).values()) == {"fail"}
