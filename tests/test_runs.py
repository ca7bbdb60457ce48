"""Exit 0 only where something was proved, and every report tells the same story."""

import json
import os
import subprocess
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import faulty
import numpy as np
import plain
import pytest
from support import COMMAND, cli, compute_exported, python_target, report, saved, small_conv, verdicts, write_suite

from graph_validate import InputError, validate

# Its target declines special data, so it passes with a warning.
UNTRIED = {"layer": "conv", "type": "qasymm8", "target": python_target("declines_multiplier_one")}


@pytest.mark.parametrize("layer", ["conv", "debug", "add", "softmax", "max-pool"])
@pytest.mark.parametrize("keys", [{}, {"abs_tolerance": 1}])
def test_an_input_of_nan_proves_nothing(layer, keys):
    assert validate(layer, input=np.full((1, 4, 4, 2), np.nan), **keys).verdict == "inconclusive"


@pytest.mark.parametrize("kept", [np.nan, 3])
def test_a_fixed_tolerance_leaves_open_what_the_layer_does(kept):
    """Processors differ on the maximum of NaN and 3."""
    keys = {"input": np.float32([[np.nan, 3], [1, 2]]), "axes": [1], "abs_tolerance": 0.1}
    assert validate("reduce-max", actual=np.float32([kept, 2]), **keys).verdict == "pass"
    assert validate("reduce-max", actual=np.float32([kept, 1]), **keys).verdict == "fail"


@pytest.mark.parametrize("many", [False, True])
def test_a_warning_shows_wherever_the_verdict_does(many):
    own = ["conv", "--type=qasymm8", f"--target={UNTRIED['target']}"]
    words = ("suite", write_suite(UNTRIED, {"layer": "fc"})) if many else own
    for extra in ([], ["--quiet"]):
        assert "not tried" in cli(*words, *extra, "--junit=r.xml", "--html=r.html", code=0).stdout
    assert "not tried" in ElementTree.parse("r.xml").find(".//system-out").text
    assert "not tried" in Path("r.html").read_text()


def test_a_long_suite_shows_its_warnings():
    small = {"height": 8, "width": 8, "channels": 2, "ofm": 8, "matrix": {"seed": [0]}}
    many = {"layer": "relu", "shape": [256], "abs-tolerance": 0, "matrix": {"seed": list(range(70))}}
    shown = cli("suite", write_suite(many, UNTRIED | small), code=0).stdout
    assert ("1 with a warning" in shown, "not tried" in shown) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "plain_code", "strict_code"),
    [
        (["suite", "weak.toml"], 0, 4),
        (["conv", "--rel-tolerance=1"], 4, 4),
        (["sweep", "conv", "--count=12", "--target", python_target("declines_most")], 0, 3),
        (["suite", "weak.toml", "--shard=3/3"], 0, 4),
        (["conv"], 0, 0),
    ],
)
def test_strict(words, plain_code, strict_code):
    write_suite(UNTRIED, {"layer": "fc"}, path="weak.toml")
    cli(*words, code=plain_code)
    cli(*words, "--strict", "--junit=r.xml", "--json=r.json", code=strict_code)
    assert json.loads(Path("r.json").read_text())["exit_code"] == strict_code
    assert (ElementTree.parse("r.xml").find(".//error") is not None) == bool(strict_code)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("conv --input=a.npy --input=b.npy", "--input is given twice"),
        ("conv --kernel-name=a --kernel-name=b", "--kernel-name is given twice"),
        ("conv --type=f16 --example_args=--type=f32", "--type is given twice"),
        ("sweep conv --ofm=1 --ofm=2", "--ofm is given twice"),
        ("suite smoke --json=a --json=b", "--json is given twice"),
        ("model m.tflite --seed=1 --seed=2", "--seed is given twice"),
        ("model m.tflite --dumps=a --target=cl", "target would be ignored"),
        (
            "conv --input=input.npy --weights=weights.npy --actual=reference.npy --target=neon",
            "target would be ignored",
        ),
        ("conv --input=input.npy --weights=weights.npy --actual=reference.npy --kernel=k.c", "kernel would be ignored"),
        ("suite suite.toml --device=qemu", "device would be ignored"),
        ("conv --strict --allow-unsupported", "Give one of them"),
    ],
)
def test_no_flag_is_ignored(words, message):
    write_suite({"layer": "conv", **saved(small_conv()), "actual": "reference.npy"})
    assert message in cli(*words.split(), code=2).stderr


def test_a_flag_that_repeats_itself_is_redundant():
    cli("fc", "--type=f16", "--type", "f16", code=0)


def test_a_target_beside_an_actual_file():
    keys = {**saved(small_conv()), "actual": "reference.npy"}
    with pytest.raises(InputError, match="target would be ignored"):
        validate("conv", **keys, target="cl")
    # A stored suite still opens. A case's own target runs too, and a default one is said not to.
    cli("suite", write_suite({"layer": "conv", "target": python_target("zeros"), **keys}), code=1)
    (case,) = report("suite", write_suite({"layer": "conv", **keys}, defaults={"target": "cl"}), code=0)
    assert [finding["code"] for finding in case["findings"]] == ["target-unused"]
    cli(*case["reproduce"].split()[1:], code=0)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "code"), [([], 0), (["--target", python_target("zeros")], 1)])
@pytest.mark.parametrize("to_pipe", [[], ["--html=-"]])
def test_a_closed_pipe_changes_nothing(fault, code, to_pipe):
    suite, (reading, writing) = write_suite({"layer": "conv", "matrix": {"seed": [1, 2, 3]}}), os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "suite", suite, *fault, *to_pipe, "--json=r.json"], stdout=writing, stderr=writing)
    os.close(writing)
    written = json.loads(Path("r.json").read_text())
    assert (done.returncode, written["exit_code"], len(written["cases"]), written["ended_early"]) == (
        code,
        code,
        3,
        None,
    )


def test_a_report_that_cannot_be_written_shows_in_the_others():
    cli("conv", "--json=r.json", "--html=/dev/full", code=2)
    written = json.loads(Path("r.json").read_text())
    assert (written["exit_code"], "/dev/full" in written["ended_early"]) == (2, True)


def test_fail_fast_says_what_did_not_run():
    suite = write_suite({"layer": "conv", "target": python_target("zeros"), "matrix": {"seed": [1, 2, 3]}})
    assert "2 of 3 cases not run" in cli("suite", suite, "-x", "--json=r.json", "--junit=r.xml", code=1).stdout
    assert json.loads(Path("r.json").read_text())["not_run"] == 2
    assert "not run" in ElementTree.parse("r.xml").find(".//skipped").get("message")


@pytest.mark.slow
@pytest.mark.parametrize("first_release", [False, True])
def test_a_pass_that_only_finds_faults_proves_nothing_alone(first_release):
    cli("conv", "--export=out", code=0)
    compute_exported(faulty.bias_missing)
    if first_release:
        cases = tomllib.loads(Path("out/suite.toml").read_text())["case"][:3]
        write_suite(*({k: v for k, v in case.items() if k != "backed-by"} for case in cases), path="out/suite.toml")
    cli("suite", "out/suite.toml", "-k", "precision", code=4)
    assert verdicts(report("suite", "out/suite.toml", "--shard=3/8", code=4)) == {"conv/precision-1": "inconclusive"}
    compute_exported(plain.layer)
    cli("suite", "out/suite.toml", code=0)
    assert verdicts(report("suite", "out/suite.toml", "--shard=3/8", code=0)) == {"conv/precision-1": "pass"}


def test_cases_cannot_back_each_other():
    keys = {"layer": "conv", "pass": "precision", **saved(small_conv()), "actual": "reference.npy"}
    cli("suite", write_suite(keys | {"name": "a", "backed-by": "b"}, keys | {"name": "b", "backed-by": "a"}), code=4)
