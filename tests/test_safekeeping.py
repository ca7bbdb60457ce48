"""Nothing of the user's is overwritten, or left where they did not ask for it."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from models import floats, node, onnx_model, onnx_run, save
from support import COMMAND, cli, python_target, write_suite

from graph_validate.report import preparing

WRITERS = {
    "save": ("relu", "--shape=256", "--target", python_target("zeros"), "--save=out"),
    "export": ("neg", "--shape=256", "--type=qasymm8", "--export=out"),
}
EACH_WRITER = pytest.mark.parametrize(("words", "code"), [(WRITERS["save"], 1), (WRITERS["export"], 0)], ids=WRITERS)


def contents(folder="out"):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def put(name, content=b"mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def assert_refused(words, named):
    before = contents()
    assert named in cli(*words, "--quiet", code=2).stderr
    assert contents() == before


@EACH_WRITER
def test_a_suite_or_a_folder_of_the_users_is_kept(words, code):
    for name in ("out/suite.toml", f"out/{words[0]}/kernel.c"):
        put(name)
        assert_refused(words, name)
        Path(name).unlink()
    put("out/notes/input.npy")
    cli(*words, code=code)
    assert Path("out/notes/input.npy").read_bytes() == b"mine"


@EACH_WRITER
@pytest.mark.parametrize("changed", ["suite.toml", "input.npy", "output.bin"])
def test_what_the_user_changed_or_added_is_kept(words, code, changed):
    cli(*words, code=code)
    put(path := next(Path("out").rglob("suite.toml" if changed == "suite.toml" else "input.npy")).with_name(changed))
    for each in WRITERS.values():  # another case would not touch that file, but its suite would replace this one's
        assert_refused(each, str(path))


@EACH_WRITER
def test_our_own_files_are_replaced_whole(words, code):
    cli(*words, code=code)
    fresh = contents()
    shutil.rmtree("out")
    cli("abs", "--shape=256", "--type=qasymm8", "--export=out", "--export-format=raw", code=0)
    put("out/abs/.DS_Store")
    cli(*words, code=code)
    assert contents() == fresh | {"out/abs/.DS_Store": b"mine"}


def test_a_run_without_a_failure_keeps_the_saved_one():
    cli(*WRITERS["save"], code=1)
    before = contents()
    cli("relu", "--save=out", code=0)
    assert_refused(("suite", "out/suite.toml", "--save=out"), "is an input of this run")
    assert contents() == before


def test_the_folders_of_a_sweep_are_checked_before_it_runs():
    put("out/neg-3/output.npy")
    assert_refused(("sweep", "neg", "--count=3", "--save=out"), "out/neg-3/output.npy")


def test_an_output_under_another_name_does_not_let_a_target_stand_in():
    cli("model", onnx_model([node("Relu", "x", "y")], {"x": floats(4, 8)}), "--export=out", code=0)
    put("out/0_relu/y.npy")
    assert "output.npy is missing" in cli("suite", "out/suite.toml", code=4).stdout


@pytest.fixture
def model_and_dump():
    feeds = {"x": floats(2, 256)}
    return "net.onnx", save(onnx_run(onnx_model([node("MatMul", "x w", "y")], feeds, {"w": floats(256, 256)}), feeds))


@pytest.mark.slow
def test_a_models_tensors_are_left_nowhere(model_and_dump):
    model, dump = model_and_dump
    put(old := f"cache/models/{'a' * 32}.npy"), put("cache/models/mine.npy"), os.mkdir("tmp")
    places = {"GRAPH_VALIDATE_CACHE": os.path.abspath("cache"), "TMPDIR": os.path.abspath("tmp")}
    for words in (["--dumps", dump], ["--list"], ["--whole"]):
        cli("model", model, *words, code=0, **places)
    assert contents("cache") == {"cache/models/mine.npy": b"mine"}
    assert sum(map(len, contents("tmp").values())) < 256  # ONNX Runtime leaves a small file of its own
    with open(old, "wb") as file:  # a case of an earlier report still finds its tensor
        np.save(file, floats(300))
    cli("suite", write_suite({"layer": "abs", "input": old, "actual": old}), code=1, **places)


def with_small_files(*words):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**14, 2**14))

    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # the limit would cut Python's compiled files short
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, preexec_fn=limit, env=variables)
    assert "A bug in" not in done.stderr, done.stderr
    return done


@pytest.mark.slow
def test_a_full_temporary_disk(model_and_dump):
    np.save("x.npy", floats(300, low=0))
    suite = write_suite({"layer": "abs", "input": "x.npy", "actual": "x.npy", "matrix": {"seed": list(range(60))}})
    done = with_small_files("suite", suite, "--json=-")
    assert (done.returncode, [case["name"] for case in json.loads(done.stdout)["cases"]]) == (
        0,
        [f"abs-1-{seed}" for seed in range(60)],
    )
    cli(*WRITERS["export"], code=0)
    before = contents()
    assert (with_small_files("neg", "--shape=30000", "--export=out").returncode, contents()) == (2, before)
    for how in (["--dumps", model_and_dump[1]], ["--whole"]):
        done = with_small_files("model", "net.onnx", *how)
        assert (done.returncode, "ulimit -f" in done.stderr) == (3, True), done.stderr


def test_reports_and_saved_cases_may_lie_in_the_dumps_folder():
    x = floats(4, 8)
    onnx_model([node("Relu", "input", "output")], {"input": x})
    os.mkdir("run"), np.save("run/input.npy", x), np.save("run/output.npy", x)
    for _ in range(2):
        cli("model", "net.onnx", "--dumps=run", "--html=run/report.html", "--save=run/saved", code=1)
    assert "is an input" in cli("model", "net.onnx", "--dumps=run", "--json=run/output.npy", code=2).stderr


@pytest.mark.parametrize("words", ["model p.onnx", "model p.tflite", "suite p.toml", "relu --input p.npy"])
def test_a_git_lfs_pointer(words):
    put(words.split()[-1], b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    assert "git lfs pull" in cli(*words.split(), code=2).stderr


@pytest.mark.parametrize("quiet", [False, True])
def test_long_work_before_the_first_case_shows(quiet, monkeypatch):
    class Log(list):
        write = list.append

    monkeypatch.setattr(preparing, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(sys, "stderr", log := Log())
    with preparing.shown(quiet):
        for _ in preparing.counting("reading part", [1]):
            while not quiet and not any("reading part 1 of 1" in line for line in log):
                time.sleep(0.001)
    assert bool(log) != quiet


def test_windows_gets_one_line():
    script = "import sys, graph_validate.__main__ as command; sys.platform = 'win32'; command.main()"
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "Linux" in done.stderr) == (3, 1, True)
