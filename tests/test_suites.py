"""Suite files, sweeps, and the ways to run many cases."""

import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import faulty
import plain
import pytest
from support import (
    COMMAND,
    cli,
    compute_exported,
    flags,
    need_modules,
    python_target,
    report,
    saved,
    small_conv,
    verdicts,
    wait_until,
    write_suite,
)

PASSING, FAILING = {"layer": "conv"}, {"layer": "conv", "target": python_target("bias_missing")}
UNSUPPORTED = {"layer": "conv", "method": "winograd", "stride-x": 2}


def test_defaults_and_matrix():
    defaults = {"padding-mode": "same", "method": "direct", "accumulator": "f16", "height": 12, "seed": 4}
    conv = {"name": "c", "layer": "conv", "matrix": {"type": ["f32", "qasymm8"], "no-bias": [True]}}
    others = [
        {"layer": "depthwise", "padding-top": 2},
        {"layer": "fc"},
        {"name": "files", "layer": "conv", "padding-mode": "valid", **saved(small_conv())},
    ]
    cases = {
        case["name"]: case["case"]
        for case in report("suite", write_suite(conv, *others, defaults=defaults), "--seed=9", code=0)
    }
    assert list(cases) == ["c-f32-true", "c-qasymm8-true", "depthwise-2", "fc-3", "files"]
    assert [case.get("padding-mode") for case in cases.values()] == ["same", "same", "manual", None, "valid"]
    assert [case.get("method") for case in cases.values()] == ["direct", "direct", "default", None, "direct"]
    assert [(case["height"], case["seed"]) for case in cases.values()] == [(12, 9)] * 4 + [(6, 9)]


def test_a_suite_from_windows_in_another_folder():
    os.mkdir("sub")
    saved(small_conv())
    text = "[[case]]\r\nlayer = 'conv'\r\nstride_x = 2\r\ninput = '../input.npy'\r\n"
    Path("sub/suite.toml").write_bytes(text.encode("utf-8-sig"))
    assert report("suite", "sub/suite.toml", code=0)[0]["case"]["stride-x"] == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[case]]\nname='b'\nlayer='conv'\nhieght=3", "case 'b': 'hieght' is not a key. Did you mean height?"),
        ("[[case]]\nname='b'\nlayer='conv'\n[case.matrix]\nofm=[1, 0]", "case 'b-0': ofm must be"),
        ("[[case]]\nname='b'\nlayer='conv'\ninput='none.npy'", "none.npy"),
        ("[[case]]\nname='b'\nlayer='conv'\ntarget='none.py:f'", "case 'b': target"),
        ("[[case]]\nname='a'\nlayer='conv'", "two cases are named 'a'"),
        ("[[case]]\nname='b'", "has no layer"),
        ("[default]\nseed=1", "Did you mean defaults?"),
        ("[defaults]\nsead=1", "Did you mean seed?"),
        ("[defaults]\nmethod='dirct'", "Did you mean direct?"),
        ("[[case]\n", "line 4"),
        (
            f"[[case]]\nlayer='conv'\n[case.matrix]\nseed={list(range(999))}\nofm={list(range(999))}",
            "the limit is 100,000",
        ),
    ],
    ids=range(11),
)
@pytest.mark.slow
def test_errors_are_found_before_anything_runs(text, words):
    Path("bad.toml").write_text(f"[[case]]\nname='a'\nlayer='conv'\n{text}")
    done = cli("suite", "bad.toml", code=2)
    assert (done.stdout, "bad.toml" in done.stderr) == ("", True)
    assert words in done.stderr


@pytest.mark.parametrize(
    ("cases", "extra", "code"),
    [
        ([PASSING, UNSUPPORTED, FAILING], [], 1),
        ([PASSING, UNSUPPORTED], [], 3),
        ([PASSING, UNSUPPORTED], ["--allow-unsupported"], 0),
        ([UNSUPPORTED], ["--allow-unsupported"], 3),
        ([PASSING, PASSING | {"input-range-low": 0, "input-range-high": 0, "no-bias": True}], [], 4),
        ([FAILING | {"expect": "fail"}], [], 0),
        ([PASSING | {"expect": "fail"}], [], 1),
    ],
)
@pytest.mark.slow
def test_the_exit_code_of_many_cases(cases, extra, code):
    assert len(report("suite", write_suite(*cases), *extra, code=code)) == len(cases)


def test_filter_list_and_fail_fast():
    suite = write_suite(*(case | {"name": name} for name, case in (("a1", PASSING), ("a11", FAILING), ("b", PASSING))))
    assert [line.split("\t")[0] for line in cli("suite", suite, "--list", "-k", "a", code=0).stdout.splitlines()] == [
        "a1",
        "a11",
    ]
    assert verdicts(report("suite", suite, "-k", "a1", "-k", "[b]", code=0)) == {"a1": "pass", "b": "pass"}
    assert verdicts(report("suite", suite, "--fail-fast", code=1)) == {"a1": "pass", "a11": "fail"}
    cli("suite", suite, "-k", "zzz", code=2)


def test_a_sweep_is_reproducible_and_keeps_given_keys_fixed():
    def listing(*words):
        return cli("sweep", "conv", "--list", "--type=f16", "--ofm=6", *words, code=0).stdout.splitlines()

    lines = listing("--count=60")
    assert lines[:20] == listing("--count=20") != listing("--count=20", "--seed=1")
    assert all("--type f16" in line and "--ofm 6" in line for line in lines)
    assert len({line.split("\t")[1] for line in lines}) == 60


@pytest.mark.slow
def test_a_sweep_groups_its_failures_shrinks_one_of_each_and_stays_short():
    done = cli(
        "sweep",
        "fc",
        "--count=60",
        "--type=f32",
        "--batch=9",
        *("--height=2", "--width=3", "--channels=5"),  # the test's kernel is slow on long sums
        "--target",
        python_target("bias_missing"),
        "--shrink",
        "--json=r.json",
        code=1,
    )
    cases = json.loads(Path("r.json").read_text())["cases"]
    # Where the drawn case has no bias, this kernel raises KeyError.
    assert sorted(case["findings"][-1]["code"] for case in cases if "shrunk" in case) == ["bias-missing", "exception"]
    assert {case["verdict"] for case in cases} == {"fail"}
    assert done.stdout.splitlines()[-1].startswith("graph-validate fully-connected --target")
    assert len(done.stdout.splitlines()) < 160
    assert "\x1b" not in done.stdout


def outcomes(cases):
    return sorted((case["name"], case["verdict"], json.dumps(case["findings"])) for case in cases)


def mixed_suite(kernel="wrong_past_eight_outputs"):
    sizes = {"ofm": [7, 9], "seed": list(range(10 if kernel == "slow" else 4))}
    return write_suite(
        PASSING | {"target": python_target(kernel), "matrix": sizes}, UNSUPPORTED, PASSING | saved(small_conv())
    )


@pytest.mark.slow
def test_workers_and_shards_give_the_same_verdicts_once_each():
    suite = mixed_suite()
    alone = report("suite", suite, code=1)
    assert [case["name"] for case in report("suite", suite, "--jobs=3")] == [case["name"] for case in alone]
    assert outcomes(report("suite", suite, "--jobs=2", code=1)) == outcomes(alone)
    assert outcomes(case for index in (1, 2, 3) for case in report("suite", suite, f"--shard={index}/3")) == outcomes(
        alone
    )


@pytest.mark.slow
def test_a_dask_worker_that_is_killed_midway_loses_no_case():
    need_modules("distributed")
    from distributed import Client, LocalCluster

    suite = mixed_suite("slow")
    options = {"n_workers": 0, "processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        worker = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--host=127.0.0.1", "--nthreads=1"]
        workers = [
            subprocess.Popen([*worker, "--no-nanny", "--no-dashboard"], stderr=subprocess.DEVNULL) for _ in range(2)
        ]
        try:
            client.wait_for_workers(2, timeout=120)
            with open("out", "w") as out:
                run = subprocess.Popen(
                    [*COMMAND, "suite", suite, "--scheduler", cluster.scheduler_address, "--json=r.json"], stdout=out
                )
            wait_until(lambda: "PASS" in Path("out").read_text() and all(client.processing().values()))
            workers[0].kill()
            assert run.wait(180) == 3
            assert len(client.nthreads()) == 1
        finally:
            for process in workers:
                process.kill()
                process.wait()
    assert outcomes(json.loads(Path("r.json").read_text())["cases"]) == outcomes(report("suite", suite))


@pytest.mark.parametrize("colour", [True, False])
@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_no_colour_is_honoured(colour):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name} | {"TERM": "xterm"}
    process = subprocess.Popen(
        [*COMMAND, "sweep", "fc", "--count=5"], stdout=theirs, env=environment | ({} if colour else {"NO_COLOR": "1"})
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while piece := os.read(ours, 4096):
            shown += piece
    assert (process.wait(), b"5/5" in shown, b"32m" in shown) == (0, True, colour)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "keys"),
    [
        ("reduced_precision", {}),
        ("one_tap_lost_once", {"type": "qasymm8", "channels": 300}),
        ("bias_missing", {"type": "bf16", "layout": "nchw"}),
    ],
)
def test_a_saved_failure_replays_exactly(fault, keys):
    (first,) = report("conv", "--target", python_target(fault), "--width=30", *flags(keys), "--save=saved", code=1)
    os.rename("saved", "moved")
    (again,) = report("suite", "moved/suite.toml", code=1)
    failing = next(entry for entry in first["passes"] if entry["failed"])
    assert {name: again["passes"][0][name] for name in ("name", "scales", "worst")} == {
        name: failing[name] for name in ("name", "scales", "worst")
    }
    cli("suite", "moved/suite.toml", "--target=neon", code=0)
    assert "not written over" in cli("suite", "moved/suite.toml", "--save=moved", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("data_type", ["f32", "f16", "bf16", "qasymm8"])
def test_an_export_gets_the_full_verdict(data_type):
    cli(
        "conv",
        f"--type={data_type}",
        "--channels=512",
        "--height=6",
        "--width=10",
        "--ofm=8",
        "--export=out",
        code=0,
        CC="no-such-cc",
    )
    assert "output.npy" in cli("suite", "out/suite.toml", code=2).stderr
    compute_exported(plain.narrow_sums if data_type == "f16" else plain.layer)
    assert {case["case"]["pass"] for case in report("suite", "out/suite.toml", code=0)} >= {"random", "exact"}
    compute_exported(faulty.one_tap_lost_once)
    assert verdicts(report("suite", "out/suite.toml", code=1))["conv/exact-1"] == "fail"


@pytest.mark.slow
def test_an_exported_pass_is_repeated_through_its_suite_and_a_blind_one_needs_its_backer():
    cli("fc", "--type=f16", "--width=8192", "--num-outputs=256", "--export=out", code=0)
    compute_exported(faulty.zeros)
    cases = {case["name"]: case for case in report("suite", "out/suite.toml", code=1)}
    cli(*shlex.split(cases["fully-connected/exact-1"]["reproduce"])[1:], code=1)
    cli("suite", "out/suite.toml", "--filter=random", code=4)


@pytest.mark.parametrize(
    "words", ["--filter=a --json=input.npy", "--shard=1/2 --json=bias.npy", "--shard=3/3 --json=suite.toml"]
)
def test_the_inputs_of_cases_that_are_not_selected_are_safe_too(words):
    suite = write_suite(PASSING | {"name": "a"}, PASSING | saved(small_conv()))
    assert "not written over" in cli("suite", suite, *words.split(), code=2).stderr


def test_an_overridden_default_takes_its_axis_order_with_it():
    defaults, case = {"input_image": "other.npy", "rel-tolerance": 0.5}, {"input": "input.npy", "rel_tolerance": -1}
    saved(small_conv())
    (found,) = report("suite", write_suite(PASSING | case, defaults=defaults), code=0)
    assert (found["case"]["channels"], "rel-tolerance" in found["case"]) == (5, False)
