"""A model's run exits with 0 only if all that the runtime computed was judged, on data that proves something."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from models import floats, node, onnx_model, onnx_run, save, small_onnx
from support import cli, python_target, report, verdicts, write_suite


def dumped(nodes, feeds, constants=None, without=(), **replaced):
    tensors = onnx_run(onnx_model(nodes, feeds, constants), feeds) | replaced
    return "model", "net.onnx", "--dumps", save({name: tensors[name] for name in tensors if name not in without})


def with_outputs(path, *names):
    import onnx

    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, path)


def run(*words, code):
    """The JSON report, after a check that the JUnit one is red just where the exit code is."""
    found = json.loads(cli(*words, "--json=-", "--junit=r.xml", code=code).stdout)
    totals = ElementTree.parse("r.xml").getroot()
    assert (found["exit_code"], totals.get("errors") + totals.get("failures") != "00") == (code, bool(code))
    return found


def codes_of(found):
    return {case["name"]: [each["code"] for each in case["findings"]] for case in found["cases"] if case["findings"]}


def test_a_dump_that_ends_early():
    words = dumped([node("Tanh", "x", "a"), node("Exp", "a", "y")], {"x": floats(4, 6)}, without=["y"])
    assert codes_of(run(*words, code=4)) == {"1:exp": ["unjudged"]}
    assert "1 not judged" in cli(*words, code=4).stdout
    run(*words, "--allow-unsupported", code=0)
    run(*words, "--strict", code=3)


@pytest.mark.parametrize(
    ("last", "missing"),
    [(node("Flatten", "a", "y"), "y"), (node("Split", "a", "y z", axis=1, num_outputs=2), "z")],
    ids=["behind a reshape", "the second of two"],
)
def test_each_output_of_the_model_must_be_in_the_dump(last, missing):
    feeds = {"x": floats(4, 6, 2)}
    with_outputs(onnx_model([node("Tanh", "x", "a"), last], feeds, opset=18), *last.output)
    tensors = onnx_run("net.onnx", feeds)
    run("model", "net.onnx", "--dumps", save(tensors), code=0)
    tensors["result"] = -tensors.pop(missing)
    assert f"lacks '{missing}'" in cli("model", "net.onnx", "--dumps", save(tensors), code=4).stdout


def test_noise_from_an_operator_that_reads_no_input():
    nodes = [node("RandomNormal", "", "noise", shape=[4, 6]), node("Add", "x noise", "y")]
    words = dumped(nodes, {"x": floats(4, 6)})
    assert codes_of(run(*words, code=0)) == {"0:random-normal": ["unsupported"]}
    save({"x": floats(4, 6), "noise": floats(4, 6) + 5, "y": floats(4, 6) + (floats(4, 6) + 5)})
    assert codes_of(run(*words, code=4)) == {"0:random-normal": ["inconclusive"]}


def test_an_operator_that_no_output_needs_may_be_missing():
    feeds = {"x": floats(4, 6)}
    with_outputs(onnx_model([node("Exp", "x", "unused"), node("Tanh", "x", "y")], feeds), "y")
    run("model", "net.onnx", "--dumps", save(feeds | {"y": np.tanh(feeds["x"])}), code=0)


def with_dead_branch(length):
    """Two operators that are checked, then `length` on zeros, and their sum."""
    nodes = [node("Exp", "x", "a"), node("Neg", "a", "d0")]
    nodes += [node("Relu", f"d{at}", f"d{at + 1}") for at in range(length)]
    return dumped([*nodes, node("Sub", f"a d{length}", "y")], {"x": floats(4, 6)})


def test_a_dead_branch_is_counted_apart():
    found = run(*(words := with_dead_branch(1)), code=0)
    assert found["coverage"] == {"computing": 4, "checked": 2, "dead": 2, "unchecked": {}}
    assert codes_of(found) == {"2:relu": ["dead-branch"], "3:sub": ["dead-branch"]}
    run(*words, "--strict", code=4)
    run(*words, "--shard=3/4", code=0)


def test_a_model_that_is_mostly_dead():
    found = run(*(words := with_dead_branch(2)), code=4)
    run(*words, "--shard=3/4", code=4)
    assert list(verdicts(found["cases"]).values()) == ["pass"] * 2 + ["inconclusive"] * 3
    assert (found["summary"]["pass"], found["summary"]["inconclusive"]) == (2, 3)


def test_zeros_in_place_of_small_values_are_no_dead_branch():
    x = floats(1, 4096).astype(np.float16)
    onnx_model([node("Neg", "x", "a"), node("Neg", "a", "b"), node("Softmax", "b", "y")], {"x": x})
    y = (np.exp(x, dtype=float) / np.exp(x, dtype=float).sum()).astype(np.float16)
    for output, code in ((y, 0), (0 * y, 4)):
        run("model", "net.onnx", "--dumps", save({"x": x, "a": -x, "b": x, "y": output}), code=code)


def test_generated_data_does_not_make_up_for_an_overflow_on_the_real_data():
    x, w = np.float16([[6e4, 6e4, -6e4, -6e4, 9]] * 2), np.float16([[1, 1]] * 5)
    np.save("x.npy", x)
    onnx_model([node("MatMul", "x w", "y")], {"x": x}, {"w": w})
    Path("k.py").write_text("import numpy\ndef f(case, tensors):\n    return numpy.full((2, 2), numpy.inf, 'f2')")
    found = run("model", "net.onnx", "--input=x.npy", "--target=k.py:f", code=4)
    assert (list(codes_of(found).values()), len(found["cases"][0]["passes"])) == ([["overflow"]], 1)


def test_a_side_output_that_nothing_reads():
    feeds = {"x": floats(4, 6)}
    with_outputs(onnx_model([node("Dropout", "x", "a mask"), node("Tanh", "a", "y")], feeds), "y")
    run("model", "net.onnx", "--dumps", save(onnx_run("net.onnx", feeds)), code=0)


@pytest.mark.parametrize("flag", ["--save", "--export"])
def test_a_case_that_is_none_of_our_layers_is_saved_too(flag):
    words = dumped([node("Exp", "x", "a"), node("Sin", "a", "y")], {"x": floats(4, 6)}, y=floats(4, 6))
    cli(*words, flag, "out", code=1 if flag == "--save" else 0)
    assert verdicts(report("suite", "out/suite.toml", code=1))["1:sin"] == "fail"


@pytest.mark.parametrize("value", [0, 1, np.nan])
@pytest.mark.parametrize("without", [(), ("conv/0", "norm:0", "conv/1")])
def test_a_dump_of_a_uniform_input(value, without):
    tensors = onnx_run("net.onnx", {"x": np.full_like(small_onnx()["x"], value)})
    run("model", "net.onnx", "--dumps", save({name: tensors[name] for name in tensors if name not in without}), code=4)


def test_a_users_nan_is_not_replaced_by_generated_data():
    x = floats(3, 8)
    onnx_model([node("Sqrt", "x", "a"), node("MatMul", "a w", "y")], {"x": x}, {"w": floats(8, 5)})
    assert codes_of(run("model", "net.onnx", "-k", "1:", code=0)) == {"1:matmul": ["generated-data"]}
    np.save("x.npy", x)
    run("model", "net.onnx", "--input=x.npy", "-k", "1:", code=4)


def test_a_tolerance_under_which_a_group_passes_zeros():
    words = dumped([node("Tanh", "x", "a"), node("Exp", "a", "y")], {"x": floats(4, 6)}, without=["a"])
    run(*words, "--abs-tolerance=0.001", code=0)
    assert codes_of(run(*words, "--abs-tolerance=10", code=4))["1:exp"] == ["weak-tolerance"]


HALF = {"half": np.float16(0.5)}


def overflowing():
    x = floats(6, 32).astype(np.float16)
    x[:2, 5] = 40000
    with np.errstate(over="ignore"):
        return x, x + x


@pytest.mark.parametrize("hidden", [False, True])
def test_an_overflow_that_reaches_an_output_is_named_where_it_arises(hidden):
    x, total = overflowing()
    onnx_model([node("Neg", "x", "a"), node("Sub", "x a", "total"), node("Mul", "total half", "y")], {"x": x}, HALF)
    tensors = {"x": x, "a": -x, "y": total / 2} | ({} if hidden else {"total": total})
    assert codes_of(run("model", "net.onnx", "--dumps", save(tensors), code=4)) == {"1:sub": ["overflow"]}
    assert codes_of(run("model", "net.onnx", "--input=dump.npz:x", code=4)) == {"1:sub": ["overflow"]}


def test_an_overflow_in_a_cast():
    x = floats(6, 32) * 1e5
    with np.errstate(over="ignore"):
        words = dumped([node("Cast", "x", "y", to=10)], {"x": x})
    assert list(codes_of(run(*words, code=4)).values()) == [["overflow"]]


def test_an_inf_that_is_no_overflow_or_reaches_no_output():
    x, total = overflowing()
    onnx_model([node("Add", "x x", "total"), node("Tanh", "total", "y")], {"x": x})
    run("model", "net.onnx", "--dumps", save({"x": x, "total": total, "y": np.tanh(total)}), code=0)
    x = floats(6, 32, low=0)
    x[0, 0] = 0
    run(*dumped([node("Log", "x", "y")], {"x": x}), code=0)


@pytest.mark.parametrize("how", ["dump", "target", pytest.param("whole", marks=pytest.mark.slow)])
def test_the_cases_of_a_report_run_again_as_a_suite(how):
    tensors = onnx_run("net.onnx", small_onnx())
    tensors["y"] *= 1.1
    del tensors["conv/0"]
    words = {"dump": ["--dumps", save(tensors)], "target": ["--target", python_target("zeros")], "whole": ["--whole"]}
    cases = report("model", "net.onnx", *words[how])
    assert verdicts(report("suite", write_suite(*(case["case"] for case in cases)))) == verdicts(cases)
    assert ("fail" in verdicts(cases).values()) == (how != "whole")
    Path("net.onnx").unlink()
    assert "net.onnx" in cli("suite", "suite.toml", code=2).stderr
