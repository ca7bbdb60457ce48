"""Flags in; reports and exit codes out."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, cli, flags, need_device, python_target, report, saved, small_conv, write_suite

from graph_validate import InputError
from graph_validate.case.load import load_case
from graph_validate.layers.table import LAYERS, find_operator


def test_the_main_job(target):
    lines = cli("conv", *flags(target), "--type=qasymm8", code=0).stdout.splitlines()
    assert lines[0] == "PASS conv"
    assert "gemm_qasymm8" in lines[2]
    assert lines[-1].endswith(f"graph-validate conv --target {target['target']} --type qasymm8")


@pytest.mark.parametrize("value", [0.5, np.nan])
def test_a_wrong_reference_exits_1_and_says_where(value):
    tensors = small_conv()
    cli("conv", *flags(saved(tensors)), code=0)
    tensors["reference"][0, 1, 2, 3] += value
    output = cli("conv", *flags(saved(tensors)), code=1).stdout
    assert "n=0 h=1 w=2 c=3: got" in output
    assert "1 (0.5%)" in output
    assert "\n            ..#...\n" in output
    assert report("conv", *flags(saved(tensors)), code=1)[0]["verdict"] == "fail"


def test_a_wrong_shape_exits_2():
    tensors = small_conv()
    done = cli("conv", *flags(saved(tensors | {"reference": tensors["reference"][:, 1:]})), code=2)
    assert done.stdout == ""
    assert "(1, 3, 6, 8)" in done.stderr
    assert "(1, 4, 6, 8)" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("conv --strid-x 2", "--stride-x"),
        ("conv --type f23", "Did you mean f32"),
        ("conv --target opencl", "Did you mean cl"),
        ("conv --block-size 2", "key of space-to-depth"),
        ("cnov", "Did you mean conv"),
        ("conv --height 2", "spans 3 rows"),
        ("conv --groups 2", "does not divide channels"),
        ("conv --padding-mode same --padding-top 2", "same gives 1"),
        ("conv --type qasymm8 --weights-scale 1,2", "one per output channel (21)"),
        ("conv --accumulator f16", "needs type f16"),
        ("conv --height 100000 --width 100000", "The limit is"),
        ("conv --device ssh://-oProxyCommand=x", "device for neon"),
        ("conv --input nowhere.npy", "nowhere.npy cannot be read"),
        ("conv --shard 3/2", "I/N"),
        ("space-to-depth --height 7", "does not divide height"),
        ("debug --json -", "--dump-dir"),
        ("sweep conv --count 0", "--count"),
        ("sweep conv --height 2 --weights-height 5 --padding-mode valid", "No valid conv"),
        ("suite smok", "conformance, smoke, steps"),
    ],
)
def test_bad_flags_exit_2_with_one_message(words, message):
    done = cli(*words.split(), code=2)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize("layer", LAYERS)
def test_nonsense_in_any_numeric_key_is_refused_by_name(layer):
    for name, key in find_operator(layer).all_keys.items():
        for value in (
            ("nan", "inf", "1e300", "-1e300", "9" * 5000, 10**5000, "x", "", True, [[]])
            if key.kind.metavar[:1] in ("N", "X") and name[-4:] != "size"
            else ()
        ):
            with pytest.raises(InputError, match=f"^{name} must be"):
                load_case(layer, {name: value})


def test_a_reference_without_its_input_points_to_export():
    assert "--export" in cli("conv", "--reference", saved(small_conv())["reference"], code=2).stderr


def test_inconclusive_exits_4():
    cli("fc", *flags(saved({"input": np.zeros((1, 3)), "weights": np.ones((2, 3))})), code=4)


@pytest.mark.parametrize(
    ("words", "environment", "message"),
    [
        ("conv", {"CC": "no-such-cc"}, "apt-get install gcc"),
        ("conv", {"CC": "false"}, "The build failed"),
        ("conv --device qemu", {"PATH": "/nonexistent"}, "apt-get install qemu-user gcc-aarch64-linux-gnu"),
        ("conv", {"CC": "cc -nostdinc"}, "The compiler lacks its C library"),
        ("conv --target cl --device no-such-gpu", {}, "OpenCL device"),
        ("conv --target acl --device qemu", {"GRAPH_VALIDATE_ACL": "/nonexistent"}, "install"),
        ("conv --method winograd --stride-x 2", {}, "stride 1"),
    ],
)
def test_what_cannot_run_exits_3_with_the_fix(words, environment, message):
    assert message in cli(*words.split(), code=3, **environment).stderr.replace("libarm-compute-dev", "install")


def test_a_missing_library_exits_3_with_the_install_command(tmp_path):
    Path("onnx.py").write_text("raise ImportError('not here')")
    said = cli("conv", "--target=onnxruntime", code=3, PYTHONPATH=str(tmp_path)).stderr
    assert 'pip install ".[onnxruntime]"' in said
    assert "pip install onnx onnxruntime" in said


@pytest.mark.parametrize(
    "words",
    [
        "conv --type QASYMM8_SIGNED --layout NCHW --offset=-7 --per-channel --padding-mode same --seed 5",
        "depthwise --padding-left 2 --depth-multiplier 2 --input-range-low=-3 --activation relu",
        "fc --height 2 --type qsymm16 --num-outputs 2 --weights-scale 0.001,0.002 --no-bias",
        "conv --input input.npy --weights weights.npy --bias bias.npy --reference reference.npy",
    ],
)
@pytest.mark.slow
def test_the_reports_command_and_case_both_repeat_the_run(words):
    saved(small_conv())
    (first,) = report(*words.split(), code=0)
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    for again in (report(*shlex.split(first["reproduce"])[1:]), report("suite", write_suite(first["case"]))):
        assert (again[0]["case"], again[0]["passes"]) == (first["case"], first["passes"])


def test_iterations_show_the_time_and_the_speed():
    assert "GFLOP/s (median of 5)" in cli("conv", "--iterations=5", code=0).stdout
    assert cli("conv", "--quiet", code=0).stdout == ""


def test_what_a_kernel_prints_stays_out_of_the_json():
    done = cli("conv", "--target", python_target("chatters"), "--json=-", code=0)
    assert "hello" in done.stderr
    assert "hello" not in done.stdout


@pytest.mark.parametrize(
    "flag", ["--json=input.npy", "--html=link", "--junit=input.npy/x.xml", "--json=.", "--save=input.npy"]
)
def test_a_bad_output_path_is_found_before_the_run(flag):
    files = saved(small_conv())
    os.symlink("input.npy", "link")
    before = Path("input.npy").read_bytes()
    assert cli("conv", *flags(files), flag, code=2).stdout == ""
    assert Path("input.npy").read_bytes() == before


@pytest.mark.slow
def test_a_damaged_shared_or_unusable_cache_changes_no_verdict(target, tmp_path):
    cache, command = tmp_path / "cache", [*COMMAND, "space-to-depth", *flags(target), "--quiet"]
    environment = os.environ | {"GRAPH_VALIDATE_CACHE": str(cache)}
    assert [run.wait() for run in [subprocess.Popen(command, env=environment) for _ in range(2)]] == [0, 0]
    entries = list(cache.iterdir())
    for entry in entries:
        content = bytearray(entry.read_bytes())
        content[len(content) // 3 :: 7] = bytes(len(content[len(content) // 3 :: 7]))
        entry.write_bytes(content)
    assert subprocess.run(command, env=environment).returncode == 0
    shutil.rmtree(cache, ignore_errors=True)
    cache.write_text("a file where the folder should be")
    assert subprocess.run(command, env=environment).returncode == 0


@pytest.mark.slow
def test_devices_shows_the_log_of_a_build_that_fails():
    first = cli("devices", code=0, CC="cc -nostdinc").stdout.partition("--device qemu")[0]
    assert first.startswith("cannot --target neon --device native")
    assert "fatal error" in first


@pytest.mark.slow
def test_devices_says_what_works_and_how_to_fix_the_rest():
    need_device("cl")
    lines = cli("devices", code=0, GRAPH_VALIDATE_ACL="/nonexistent").stdout.splitlines()
    assert lines[0].startswith("works  --target neon --device native")
    assert any(line.startswith("works  --target cl") for line in lines)
    assert any(line.startswith("cannot --target acl") and "python -m" in line for line in lines)
