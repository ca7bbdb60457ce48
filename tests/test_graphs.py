"""Graphs of layers as one word, `sweep graph`, and the scripts that show a library's fault without us."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli, flags, need_ggml, need_modules, report, verdicts

from graph_validate import validate
from graph_validate.graphs.patterns import drawn_graph
from graph_validate.graphs.text import graph_operator, parsed

SQUARED = "graph:x=input(1,4,4,4);r=tanh(x);t=transpose(r,perm=[0,2,1,3]);p=matmul(t,t);y=neg(p);output(y,r)"


def test_drawn_graphs_have_the_patterns_that_runtimes_rewrite():
    sketches = [parsed(drawn_graph({}, 0, index).layer) for index in range(40)]
    kinds = [{step.name: step.kind for step in each.steps} for each in sketches]
    pairs = {
        (own[name], step.kind)
        for each, own in zip(sketches, kinds, strict=True)
        for step in each.steps
        for name in step.operands
    }
    assert {("pad", "conv"), ("transpose", "matmul"), ("matmul", "transpose")} <= pairs
    assert any("qdq" in each.values() for each in kinds)
    assert any(len(each.outputs) > 1 for each in sketches)
    assert {sum(bool(step.operands) for step in each.steps) for each in sketches} == {2, 3, 4, 5, 6}


@pytest.mark.slow
def test_drawn_graphs_pass(target):
    assert len(verdicts(report("sweep", "graph", *flags(target), "--count", 20, "--seed", 5, code=0))) == 20


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("x=input(8);y=relu(x)", "is no graph"),
        ("x=input(8);y=relu(x,min=__import__('os').abort());output(y)", "is no graph"),
        ("x=input(8);y=rleu(x);output(y)", "rleu, which is no layer"),
        ("x=input(8);y=relu(z);output(y)", "must make z once"),
        ("x=input(8);t=neg(x);y=relu(x);output(y)", "t=neg(x), so it would be ignored"),
        ("x=input(8);y=relu(x,slope=2);output(y)", "slope"),
        ("x=input(3,5);y=matmul(x,x);output(y)", "do not multiply"),
    ],
)
def test_a_broken_graph_is_bad_input(text, complaint):
    assert complaint in cli(f"graph:{text}", code=2).stderr


def test_a_graph_never_shrinks_to_its_inputs_alone():
    simpler = list(graph_operator("graph:x=input(3,5);t=abs(x);y=mul(t,x);output(y)").simpler())
    assert simpler
    assert all("abs" in each or "mul" in each for each in simpler)


def test_a_graph_whose_output_is_only_rounding_is_drawn_again():
    # The first attempt here subtracts a 1x1 pool from its own input.
    assert validate(drawn_graph({"target": "litert"}, 28, 706).layer)


def test_a_nan_may_become_any_code_between_two_conversions():
    def kernel(x):
        first = np.nan_to_num(np.rint(x / np.float32(0.02)), nan=127).clip(-128, 127) * np.float32(0.02)
        return np.rint(first.clip(0, 6) * 32).clip(-148, 107) / np.float32(32)

    steps = "a=qdq(x,codes=qasymm8,scale=0.02,offset=128);b=relu6(a);y=qdq(b,codes=qasymm8,scale=0.03125,offset=148)"
    x = np.random.default_rng(0).uniform(-2, 2, (40, 50)).astype("f4")
    x[::20] = np.nan
    assert validate(f"graph:x=input(40,50);{steps};output(y)", x=x, actual=kernel(x)).verdict != "fail"


def run_alone(folder):
    script = Path(folder, "reproduce.py")
    assert "graph_validate" not in script.read_text()
    return subprocess.run([sys.executable, script], capture_output=True, text=True)


@pytest.mark.slow
def test_the_sweep_finds_the_transpose_that_xnnpack_gets_wrong():
    need_modules("ai_edge_litert")
    cases = report("sweep", "graph", "--target", "litert", "--count", 10, "--shrink", "--save", "saved", code=1)
    (wrong,) = (case for case in cases if case["verdict"] == "fail")
    assert [step.kind for step in parsed(wrong["shrunk"]["case"]["layer"]).steps] == ["input", "transpose", "matmul"]
    cli("suite", "saved/suite.toml", code=1)
    cli("suite", "saved/suite.toml", "--device", "builtin", code=0)
    assert "values are wrong" in run_alone(f"saved/{wrong['name']}").stdout


@pytest.mark.slow
def test_a_script_passes_once_the_library_is_right():
    need_modules("ai_edge_litert")
    cli(SQUARED, "--target", "litert", "--save", "saved", code=1)
    assert run_alone("saved/graph").returncode == 1
    script = Path("saved/graph/reproduce.py")
    script.write_text(script.read_text().replace(".BUILTIN,", ".BUILTIN_REF,"))
    assert run_alone("saved/graph").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "resize-bilinear --target onnxruntime --type qasymm8 --height 1 --width 2 --channels 64 --output-width 7",
        "average-pool --target opencv --padding-mode same --count-padding",
        "tanh --target opencv",  # it loses NaN
        # Here it does so only on one thread.
        "graph:x=input(5,16,2);w=input(2,4);t=matmul(x,w);y=tanh(t);output(y) --target opencv --threads 1",
    ],
)
def test_a_script_counts_the_same_wrong_values(line):
    need_modules("onnx", "onnxruntime", "cv2")
    cli(*line.split(), "--save", "saved", code=1)
    (replayed,) = report("suite", "saved/suite.toml", code=1)
    assert f"output: {replayed['passes'][0]['mismatches']} of" in run_alone(f"saved/{replayed['name']}").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer", ["gelu-tanh", "geglu", "graph:x=input(4,64);c=constant(64);t=mul(x,c);y=gelu_tanh(t);output(t,y)"]
)
def test_a_script_for_ggml_fails_with_its_table_of_gelu_alone(layer):
    need_ggml()
    (case,) = report(layer, "--target", "ggml", "--save", "saved", code=1)
    (replayed,) = report("suite", "saved/suite.toml", code=1)
    done = run_alone(f"saved/{case['name']}")
    assert done.returncode == 1
    assert [int(count) for count in re.findall(r": (\d+) of", done.stdout)] == [
        each["mismatches"] for each in replayed["passes"]
    ]


def test_a_value_near_a_tie_may_take_the_other_code():
    pairs = (
        "a=qdq(x0,codes=qasymm8_signed,scale=0.02);c2=constant(1);b=sub(c2,a);c=qdq(b,codes=qasymm8_signed,scale=0.03)"
    )
    assert validate(f"graph:x0=input(2,6,6,6);{pairs};x5=input(6);m=minimum(x5,c);y=mul(m,c);output(y,m)")


@pytest.mark.slow
def test_a_crash_gets_its_script_too():
    need_modules("onnx", "cv2")
    cli("sum", "--target", "opencv", "--shape", "3,13", "--axes", "0,1", "--save", "saved", code=1)
    assert Path("saved/sum/model.onnx").exists()
    assert run_alone("saved/sum").returncode


@pytest.mark.parametrize("data_type", ["f16", "bf16"])
def test_a_product_of_a_convolution_has_useful_limits_in_16_bits(data_type):
    steps = "w=constant(6,1,3,6);t=conv(x,w,no_bias=True,padding_mode=valid);c=constant(6,16);y=matmul(t,c)"
    assert validate(f"graph:x=input(1,6,6,6);{steps};output(y)", type=data_type)
