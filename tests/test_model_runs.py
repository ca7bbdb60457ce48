"""The `model` command: its reports, `--whole`, `--shrink`, and the flags that it shares with suites."""

import json
import re
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from models import (
    Lite,
    checked,
    codes,
    floats,
    node,
    onnx_model,
    onnx_run,
    results,
    save,
    small_onnx,
    spoiled,
)
from support import KERNELS, cli, in_a_browser, python_target, report, saturates, verdicts

from graph_validate.core.errors import InputError, TargetError
from graph_validate.model import library_run
from graph_validate.targets.hosted import HostedBackend

NASTY = "<img src=x> [red]x[/] \x1b[2J"


@pytest.fixture
def failed_run():
    """Operator 1 cannot be checked, and operator 2 is wrong."""
    nodes = [node("Tanh", "x", "a"), node("Neg", "a", "b"), node("Exp", "b", "y"), node("Sqrt", "y", "z")]
    nodes[2].output[0] = nodes[3].input[0] = NASTY
    feeds = {"x": floats(4, 6)}
    tensors = onnx_run(onnx_model(nodes, feeds), feeds)
    nodes[1].op_type, nodes[1].domain = "Mine", "mine"
    wrong = spoiled(tensors[NASTY])
    words = onnx_model(nodes, feeds), "--dumps", save(tensors | {NASTY: wrong, "z": np.sqrt(wrong)})
    return cli("model", *words, "--json=r.json", "--junit=r.xml", "--html=r.html", code=1)


def test_every_report_leads_with_the_answer(failed_run):
    lines = [" ".join(line.split()) for line in failed_run.stdout.splitlines()]
    assert [line.split()[0] for line in lines[:5]] == ["model", "target", "coverage", "guilty", "FAIL"]
    assert lines[2] == "coverage 3 of 4 computing operators checked; not 1 Mine"
    assert lines[3] == r"guilty 2:exp: Exp, which writes <img src=x> [red]x[/] \x1b[2J"
    assert "limit --#-" in lines
    found = json.loads(Path("r.json").read_text())
    assert (found["guilty"], found["coverage"]) == (
        "2:exp",
        {"computing": 4, "checked": 3, "dead": 0, "unchecked": {"Mine": 1}},
    )
    assert found["cases"][2]["place"]["outputs"] == [NASTY]
    assert next(ElementTree.parse("r.xml").iter("testcase")).get("name") == "2:exp"


@pytest.mark.slow
def test_the_page_in_a_real_browser(failed_run):
    dom = in_a_browser("r.html")
    assert re.findall(r'id="(answer|plot|case-\d|unsupported|cases)"', dom) == [
        "answer",
        "plot",
        "case-3",
        "unsupported",
        "cases",
    ]
    assert re.findall(r'<rect class="(\w+)"', dom) == ["pass", "unsupported", "pass", "fail"]
    assert "<img" not in dom


@pytest.mark.slow
def test_the_printed_command_repeats_the_guilty_case(failed_run):
    words = re.search(r"repeat +graph-validate (.*)", failed_run.stdout)[1].split()
    assert verdicts(report(*words, code=1)) == {"2:exp": "fail"}


def two_convs():
    lite = Lite()
    lite.conv(lite.conv(lite.input(floats(1, 6, 7, 3)), 8), 5)
    return lite.save()


@pytest.mark.slow
def test_shrinking_gives_a_command_that_needs_no_file():
    cases = report("model", two_convs(), "--target", python_target("last_column"), "--shrink", code=1)
    words = cases[0]["shrunk"]["reproduce"].split()[1:]
    assert (words[0], [word for word in words if ".npy" in word]) == ("conv", [])
    cli(*words, code=1)


@pytest.mark.slow
def test_saved_and_exported_cases_run_without_the_model():
    cli("model", two_convs(), "--target", python_target("last_column"), "--save=saved", code=1)
    small_onnx()
    cli("model", "net.onnx", "--export=out", code=0)
    for path in ("net.tflite", "net.onnx"):
        Path(path).unlink()
    assert set(verdicts(report("suite", "saved/suite.toml", code=1)).values()) == {"fail"}
    assert list(verdicts(report("suite", "out/suite.toml", code=0)).values()) == ["pass"] * 8
    assert not any("/" in case["input"][:1] for case in tomllib.loads(Path("out/suite.toml").read_text())["case"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"type": "f16"}, {"type": "bf16"}, {"method": "winograd"}, {"ulps": 8}, {"target": "onnxruntime"}], ids=str
)
def test_keys_reach_the_layers_that_have_them(keys):
    small_onnx()
    found = results("net.onnx", **keys).values()
    assert {each.verdict for each in found} == {"pass"}
    assert any(keys.items() <= each.case.items() for each in found)


def test_a_key_that_no_layer_takes_is_refused():
    with pytest.raises(InputError, match="--accumulator would be ignored"):
        checked(two_convs(), accumulator="f16")


@pytest.mark.slow
def test_the_whole_model_in_its_library():
    small_onnx()
    for model, count in (("net.onnx", 8), (two_convs(), 2)):
        assert list(checked(model, whole=True).values()) == ["pass"] * count
    with pytest.raises(InputError, match="not in cl"):
        checked("net.onnx", whole=True, target="cl")


@pytest.mark.slow
def test_a_fault_of_fusion_is_narrowed_to_its_group(monkeypatch):
    small_onnx()
    monkeypatch.setenv("PYTHONPATH", str(KERNELS))
    monkeypatch.setattr(library_run, "HostedBackend", lambda _, *arguments: HostedBackend("fusing_runner", *arguments))
    assert [each.place.group for each in results("net.onnx", whole=True).values() if each.verdict == "fail"] == ["0-1"]


@pytest.mark.slow
def test_the_models_own_library_as_a_target_also_runs_the_file(monkeypatch):
    small_onnx()
    assert list(checked("net.onnx", target="onnxruntime", iterations=2).values()) == ["pass"] * 8
    monkeypatch.setenv("PYTHONPATH", str(KERNELS))
    monkeypatch.setattr(library_run, "HostedBackend", lambda _, *arguments: HostedBackend("fusing_runner", *arguments))
    found = results("net.onnx", target="onnxruntime")
    assert {name: each.place.group for name, each in found.items() if each.verdict != "pass"} == {"0:conv#2": "0-1"}


@pytest.mark.slow
def test_the_report_counts_what_the_run_of_the_file_left_unproved():
    nodes = [node("Mul", "x big", "t"), node("Exp", "t", "y")]
    onnx_model(nodes, {"x": floats(4, 64)}, {"big": np.float32([1e4])})
    done = cli("model", "net.onnx", "--target=onnxruntime")
    assert "It proves nothing for 1 of its 2 cases; --whole lists them." in " ".join(done.stdout.split())


@pytest.mark.slow
def test_a_library_that_crashes_on_the_file_is_no_pass(monkeypatch):
    small_onnx()
    monkeypatch.setenv("PYTHONPATH", str(KERNELS))
    monkeypatch.setattr(library_run, "HostedBackend", lambda _, *more: HostedBackend("crashing_runner", *more))
    with pytest.raises(TargetError, match="SIGABRT"):
        results("net.onnx", target="onnxruntime")


def test_sums_that_saturate_in_16_bits_are_named():
    a, b = codes(8, 64, dtype=np.uint8, top=255), codes(64, 16)
    onnx_model([node("MatMulInteger", "a b", "y")], {"a": a}, {"b": b})
    pairs = (a[:, :, None].astype(np.int32) * b).reshape(8, 32, 2, 16).sum(2)
    found = results("net.onnx", save({"a": a, "y": pairs.clip(-(2**15), 2**15 - 1).sum(1, np.int32)}))["0:matmul"]
    assert (found.verdict, found.findings[-1].code) == ("fail", "16-bit-saturation")


@pytest.mark.slow
def test_saturation_in_a_fused_product_is_named():
    nodes = [
        node("QuantizeLinear", "x step zero", "codes"),
        node("DequantizeLinear", "codes step zero", "real"),
        node("DequantizeLinear", "w step", "weights"),
        node("MatMul", "real weights", "product"),
        node("QuantizeLinear", "product coarse zero", "y"),
    ]
    constants = {"step": np.float32(1 / 128), "coarse": np.float32(0.1), "zero": np.uint8(128), "w": codes(64, 32)}
    cases = report("model", onnx_model(nodes, {"x": floats(16, 64)}, constants), "--whole")
    causes = {case["findings"][-1]["code"] for case in cases if case["verdict"] != "pass"}
    assert causes == ({"16-bit-saturation"} if saturates() else set())
