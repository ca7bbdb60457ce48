"""A formula stands wherever a layer does."""

import json
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import fused
import numpy as np
import pytest
from support import KERNELS, cli, report

import graph_validate
from graph_validate import InputError, validate
from graph_validate.core.keys import COMMON_KEYS, RUN_FLAGS
from graph_validate.suite.flags import run_options

FILE = KERNELS / "fused.py"
ADD_NORM, RIGHT, WRONG = (f"{FILE}:{name}" for name in ("add_norm", "right", "tail_lost"))
C_KERNEL = {"kernel": KERNELS / "add_norm.c", "build_options": "-DSKIPPED=0"}


def tensors(m=3, n=20):
    rng = np.random.default_rng(0)
    shapes = {"x": (m, n), "residual": (m, n), "gamma": n}
    operands = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return operands, fused.add_norm(**operands)


@pytest.mark.parametrize("name", ["add_norm", "dense", "picked", "grouped"])
@pytest.mark.parametrize("data_type", ["f32", "f16", "bf16"])
def test_the_formula_itself_is_a_right_kernel(name, data_type):
    result = validate(getattr(fused, name), target=RIGHT, type=data_type)
    assert result, str(result)


@pytest.mark.slow
def test_a_failure_names_its_output_and_shrinks_and_repeats():
    (case,) = report(ADD_NORM, "--set", "n=33", "--set=m=4,epsilon=0.001", "--target", WRONG, "--shrink", code=1)
    assert {each["output"] for each in case["passes"] if each["failed"]} == {"normed"}
    assert case["findings"][0]["message"].startswith("Output normed: ")
    assert case["shrunk"]["case"]["set"] == {"m": 1, "n": 9, "epsilon": 0.001}
    assert "n=8" in case["shrunk"]["nearest_pass"]
    (again,) = report(*shlex.split(case["reproduce"])[1:], code=1)
    assert again["case"] == case["case"]


def test_a_sweep_draws_the_sizes_that_are_not_set():
    cases = report("sweep", ADD_NORM, "--count=6", "--set=m=2", "--x-range-low=0", "--target", RIGHT, "-j2", code=0)
    assert {case["case"]["set"]["m"] for case in cases} == {2}
    assert len({case["case"]["set"]["n"] for case in cases}) > 2


def test_a_suite_finds_the_formula_beside_it():
    Path("ops").mkdir()
    Path("ops/fused.py").write_text(FILE.read_text())
    suite = "[defaults]\ntarget = 'fused.py:right'\nset = {m = 2}\n[[case]]\nlayer = 'fused.py:add_norm'\n"
    Path("ops/suite.toml").write_text(suite + "[case.matrix]\nset.n = [3, 4]\n")
    cases = report("suite", "ops/suite.toml", code=0)
    assert {case["name"]: case["case"]["set"]["m"] * case["case"]["set"]["n"] for case in cases} == {
        "add_norm-1-3": 6,
        "add_norm-1-4": 8,
    }
    assert "is an input of this run" in cli("suite", "ops/suite.toml", "--json=ops/fused.py", code=2).stderr
    Path("ops/suite.toml").write_text(suite.replace("m = 2", "rows = 2"))
    assert "sets rows" in cli("suite", "ops/suite.toml", code=2).stderr


def test_an_edited_formula_is_read_again():
    for body, verdict in ("2 * x", "pass"), ("3 * x", "fail"):
        Path("ops.py").write_text(f'from graph_validate import formula\n@formula(x="n")\ndef f(x): return {body}')
        assert validate("ops.py:f", x=np.float32([1, 2, 5]), actual=np.float32([2, 4, 10])).verdict == verdict


def test_each_output_needs_its_file():
    operands, (total, normed) = tensors()
    np.savez("out.npz", total=total, normed=normed)
    assert validate(fused.add_norm, **operands, actual="out.npz")
    assert validate(fused.add_norm, **operands, actual=(total, normed), reference="out.npz")
    assert validate(fused.add_norm, **operands, actual_total=total, actual_normed=total).verdict == "fail"
    with pytest.raises(InputError, match="Give actual-normed too"):
        validate(fused.add_norm, **operands, actual=total)
    with pytest.raises(InputError, match=r"gamma.*\(19,\).*needs \(20,\)"):
        validate(fused.add_norm, **operands | {"gamma": operands["gamma"][1:]}, target=RIGHT)


def test_sizes_follow_from_files_through_their_expressions():
    q, k = np.random.default_rng(0).standard_normal((2, 6, 5), np.float32)
    result = validate(fused.grouped, q=q, k=k[:2], actual=fused.grouped(q, k[:2]))
    assert (result.verdict, result.case["set"]) == ("pass", {"heads": 2, "group": 3, "size": 5})
    with pytest.raises(InputError, match=r"heads\*group = 6.*--set"):
        validate(fused.grouped, q=q, target=RIGHT)


def test_an_operand_whose_name_is_a_flag_gets_another():
    x, labels, keep = np.float32([[1, 2], [3, 4]]), np.int64([1, 0]), np.array([True, True])
    for name, array in {"x": x, "labels": labels, "keep": keep, "y": np.float32([2, 3]), "far": labels + 1}.items():
        np.save(name, array)
    words = f"{FILE}:picked", "--input=x.npy", "--keep=keep.npy", "--actual=y.npy"
    cli(*words, "--target-file=labels.npy", code=0)
    assert "declares 0 to 1" in cli(*words, "--target-file=far.npy", code=2).stderr
    assert {option.opts[0][2:] for option in run_options(many=True)} <= {*RUN_FLAGS, *COMMON_KEYS}


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"set": {"N": 3}}, "no size or keyword 'N'. It has m, n, epsilon"),
        ({"set": "n"}, "NAME=VALUE"),
        ({"type": "qasymm8"}, "takes the types f32, f16, bf16"),
    ],
)
def test_bad_keys(keys, says):
    with pytest.raises(InputError, match=says):
        validate(fused.add_norm, target=RIGHT, **keys)


def test_a_kernel_must_give_every_output():
    result = validate(fused.add_norm, target=f"{FILE}:one_output")
    assert result.findings[0] == ("wrong-type", "The kernel returned ndarray, not a tuple of total, normed.")


@pytest.mark.parametrize("way", [{}, {"adapter": f"{FILE}:adapter"}])
def test_a_c_kernel_has_each_output_watched(way):
    assert validate(fused.add_norm, **C_KERNEL, **way)
    result = validate(fused.add_norm, **C_KERNEL | {"build_options": "-DSKIPPED=1"}, **way)
    assert result.has("never-written")
    assert "in normed were never written" in str(result)


def test_kernel_args_take_the_formulas_names():
    items = "x,residual,gamma,total,normed,x.size//n,x.shape[-1],float:epsilon"
    assert validate(fused.add_norm, **C_KERNEL, kernel_args=items)
    for wrong, says in (items.replace("normed", "null"), "pass normed once"), (f"layer,{items}", "layer is not known"):
        with pytest.raises(InputError, match=says):
            validate(fused.add_norm, **C_KERNEL, kernel_args=wrong)


@pytest.mark.slow
def test_a_c_kernel_runs_on_a_board(board):
    cli(ADD_NORM, "--kernel", C_KERNEL["kernel"], "--build-options=-DSKIPPED=0", "--device", board, code=0)


PROGRAM = f"""import json, sys, numpy as np
sys.path.insert(0, {str(KERNELS)!r})
from fused import add_norm
about = json.load(open("layer.json"))
operands = [np.fromfile(name + ".bin", "f4").reshape(about["tensors"][name]["shape"]) for name in add_norm.operands]
for name, output in zip(add_norm.outputs, add_norm(*operands, epsilon=about["case"]["epsilon"])):
    output.tofile(name + ".bin")
"""


def test_a_program_writes_a_file_for_each_output():
    Path("program.py").write_text(PROGRAM)
    assert validate(fused.add_norm, target=f"exec:{sys.executable} program.py", **tensors()[0])


def test_an_export_awaits_each_output():
    assert "total.npy and normed.npy" in cli(ADD_NORM, "--export=out", code=0).stdout
    for table in tomllib.loads(Path("out/suite.toml").read_text())["case"]:
        outputs = fused.add_norm(*(np.load(Path("out", table[name])) for name in fused.add_norm.operands))
        np.save(Path("out", table["actual"]), outputs[0])
        np.save(Path("out", table["actual-normed"]), outputs[1])
    cli("suite", "out/suite.toml", code=0)
    np.save(Path("out", table["actual-normed"]), outputs[0])
    cli("suite", "out/suite.toml", code=1)


def test_a_header_has_the_sizes_and_each_output():
    cli(ADD_NORM, "--export=out", "--export-format=c", code=0)
    header = Path("out/add_norm/random-1/case.h").read_text()
    assert "GV_CASE(n) = 37;" in header
    assert "GV_CASE(normed_size) = 259" in header
    assert json.loads(Path("out/add_norm/random-1/layer.json").read_text())["case"]["layer"] == "add_norm"


def test_a_saved_failure_replays():
    cli(ADD_NORM, "--target", WRONG, "--save=saved", code=1)
    assert {path.stem for path in Path("saved/add_norm").iterdir()} == {"x", "residual", "gamma", "total", "normed"}
    cli("suite", "saved/suite.toml", code=1)
    cli("suite", "saved/suite.toml", "--target", RIGHT, code=0)


NEW_LAYER = """
import numpy as np
from graph_validate import formula
from graph_validate.layers.formulas.operator import formula_operator

@formula(x="m n")
def soft_cap(x, *, cap=30.0):
    return cap * np.tanh(x / cap)

OPERATORS = (formula_operator(soft_cap, "soft-cap"),)
"""


@pytest.mark.slow
def test_a_new_float_layer_is_one_file_and_one_row(tmp_path):
    layers = shutil.copytree(Path(graph_validate.__file__).parent, tmp_path / "graph_validate") / "layers"
    (layers / "soft_cap.py").write_text(NEW_LAYER)
    row = '"convert": "convert",'
    (layers / "table.py").write_text((layers / "table.py").read_text().replace(row, f'{row} "soft_cap": "soft-cap",'))
    (tmp_path / "mine.py").write_text("def uncapped(case, tensors):\n    return tensors['x']\n")

    def status(*words):
        return subprocess.run([sys.executable, "-m", "graph_validate", *words], cwd=tmp_path, check=False).returncode

    assert status("sweep", "soft-cap", "--count=3", "--target=neon") == 0
    assert status("soft-cap", "--target=mine.py:uncapped") == 1
