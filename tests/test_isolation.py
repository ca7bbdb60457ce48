"""Kernels that misbehave: they fail their own case, and leave nothing behind."""

import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import (
    COMMAND,
    ROOT,
    cli,
    copying,
    failure_codes,
    flags,
    is_running,
    passes,
    python_target,
    report,
    verdicts,
    wait_until,
    write_suite,
)

from graph_validate import InputError, validate


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("if (i != 7) y[i] = x[i];", "never-written", "1 of 1881 outputs"),
        ("y[i] = x[i]; if (!i) y[count] = 1;", "out-of-bounds-write", "0 bytes past the end of the output"),
        ("y[i] = x[i]; if (!i) y[-3] = 1;", "out-of-bounds-write", "3 bytes before the start of the output"),
        ("y[i] = x[i]; if (!i) x[count + 2] = 1;", "out-of-bounds-write", "of the input"),
        ("y[i] = x[i]; if (i == 5) x[i] ^= 1;", "input-modified", "its input"),
    ],
)
def test_memory_faults_are_findings_of_their_own(any_target, body, code, words):
    result = validate("debug", type="qasymm8", **copying(any_target, body))
    assert result.verdict == "fail"
    assert words in dict(result.findings)[code]


def test_an_unwritten_code_that_happens_to_be_right_is_found(target):
    for fill in (0xA5, 0x5A):
        keys = copying(target, "if (i) y[i] = x[i];")
        assert "never-written" in failure_codes("debug", type="qasymm8", input=np.full(4, fill, np.uint8), **keys)


def test_a_read_past_the_end_fails_though_the_values_are_right():
    keys = copying({"target": "neon"}, "y[i] = x[i]; (void)((volatile gv_value *)x)[i + 1];")
    assert failure_codes("debug", **keys) == ["out-of-bounds-read"]


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("abort();", "crash", "SIGABRT"),
        ("*(volatile int *)8 = 1;", "crash", "SIGSEGV"),
        ("exit(0);", "crash", "status 0"),
        ("for (;;) {}", "timeout", "0.5 s"),
    ],
)
def test_a_c_kernel_that_stops(body, code, words):
    result = validate("debug", timeout=0.5, **copying({"target": "neon"}, body))
    assert result.verdict == "fail"
    assert words in dict(result.findings)[code]


@pytest.mark.slow
def test_a_kernel_that_hangs_does_not_end_the_run(target):
    hanging = copying(
        target,
        "while (count) ((volatile SPACE gv_value *)y)[0] = 1;".replace(
            "SPACE", "__global" * (target["target"] == "cl")
        ),
    )
    assert failure_codes("debug", timeout=0.2, **hanging) == ["timeout"]
    passes("conv", **target)


def test_a_build_error_shows_the_compilers_log(target):
    done = cli("debug", *flags(copying(target, "y[i] = no_such_name;")), code=3)
    assert "no_such_name" in done.stderr
    assert "copy.c" in done.stderr


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.slow
def test_each_python_fault_fails_only_its_own_case(jobs):
    codes = {
        "crashes": "crash",
        "exits": "crash",
        "hangs": "timeout",
        "raises": "exception",
        "wrong_shape": "wrong-shape",
        "wrong_dtype": "wrong-type",
    }
    names = [*codes, "declines", "chatters"]
    suite = write_suite(
        *(
            {"name": name, "layer": "conv", "target": python_target(name), "timeout": 1 if name == "hangs" else 60}
            for name in names
        )
    )
    cases = report("suite", suite, f"--jobs={jobs}", code=1)
    assert verdicts(cases) == dict.fromkeys(codes, "fail") | {"declines": "unsupported", "chatters": "pass"}
    assert [case["findings"][0]["code"] for case in cases[: len(codes)]] == list(codes.values())
    assert "SIGSEGV" in cases[0]["findings"][0]["message"]


def test_a_crash_that_an_earlier_case_caused_is_told_apart():
    Path("damaging.py").write_text(
        "import os\nsizes = []\n"
        "def kernel(case, tensors):\n"
        "    sizes.append(tensors['input'].size)\n"
        "    if sizes[-1] == 7 or (sizes[-1] == 6 and 5 in sizes):\n"
        "        os.abort()\n"
        "    return -tensors['input']\n"
    )
    tables = ({"name": f"n{at}", "layer": "neg", "shape": [size]} for at, size in enumerate((5, 6, 6, 7)))
    cases = report("suite", write_suite(*tables), "--target=damaging.py:kernel", code=1)
    found = [[finding["code"] for finding in case["findings"]] for case in cases]
    assert found == [[], ["crash", "passes-alone"], [], ["crash"]]


def test_results_that_differ_between_runs_are_reported():
    assert "nondeterministic" in failure_codes("conv", target=python_target("wrong_every_third_run"), iterations=3)


@pytest.mark.parametrize(
    "source", ["def (", "raise RuntimeError('no')", "import os; os.abort()", "kernel = 3", "kernal = print"]
)
def test_a_target_that_cannot_be_imported_is_bad_input(source):
    Path("mine.py").write_text(source)
    with pytest.raises(InputError, match=r"mine\.py"):
        validate("conv", target="mine.py:kernel")


def hear_signals():
    """Under nohup or in the background these are ignored, and the command would rightly leave them so."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("number", "jobs"),
    [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGHUP, 1), (signal.SIGKILL, 2)],
)
@pytest.mark.slow
def test_an_interrupt_writes_the_reports_and_leaves_no_process(number, jobs, tmp_path):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    scratch.mkdir()
    finished = [{"name": f"done-{index}", "layer": "conv"} for index in range(3)]
    suite = write_suite(*finished, {"layer": "conv", "target": python_target("hangs"), "note": str(pids)})
    command = [*COMMAND, "suite", suite, f"--jobs={jobs}", "--json=report.json", "--junit=r.xml", "--html=r.html"]
    with open("out", "w") as out:
        environment = os.environ | {"TMPDIR": str(scratch)}
        process = subprocess.Popen(command, stdout=out, stderr=out, env=environment, preexec_fn=hear_signals)
    wait_until(lambda: pids.exists() and (jobs > 1 or "done-2" in Path("out").read_text()))
    process.send_signal(number)
    process.wait(60)
    wait_until(lambda: not any(map(is_running, pids.read_text().split())), 20)
    if number != signal.SIGKILL:
        assert process.returncode == 130
        assert "Traceback" not in Path("out").read_text()
        assert len(json.loads(Path("report.json").read_text())["cases"]) >= (3 if jobs == 1 else 2)
        assert json.loads(Path("report.json").read_text())["exit_code"] == 130
        assert all("ended early" in Path(name).read_text() for name in ("report.json", "r.xml", "r.html"))
        assert 'errors="1"' in Path("r.xml").read_text()
        assert not list(scratch.iterdir())


@pytest.mark.parametrize("keys", [{}, {"input_range_low": 0}, {"abs_tolerance": 1}, {"input": np.arange(9.0)}])
def test_a_read_before_the_start_fails_whatever_the_data_is(keys):
    kernel = copying({"target": "neon"}, "y[i] = x[i]; (void)((volatile gv_value *)x)[i - 1];")
    assert failure_codes("debug", **kernel, **keys) == ["out-of-bounds-read"]


@pytest.mark.slow
@pytest.mark.parametrize("role", ["weights", "bias"])
@pytest.mark.parametrize("keys", [{}, {"input_range_low": 0}])
def test_a_read_before_the_start_of_a_constant(role, keys):
    source = (ROOT / "examples/conv.c").read_text()
    Path("conv.c").write_text(source.replace("return 0;", f"(void)((volatile const float *){role})[-1]; return 0;"))
    assert (
        f"before the start of the {role}"
        in dict(validate("conv", kernel="conv.c", **keys).findings)["out-of-bounds-read"]
    )


@pytest.mark.parametrize(
    ("body", "data_type"),
    [
        ("y[i] += x[i];", "f32"),
        ("y[i] += x[i];", "qasymm8"),
        ("y[i] = 0 * y[i] + x[i];", "f32"),
        ("y[i] = y[i] > x[i] ? y[i] : x[i];", "f32"),
    ],
)
def test_a_kernel_that_reads_its_output(target, body, data_type):
    codes = failure_codes("debug", type=data_type, input_range_low=1, **copying(target, body))
    assert codes[0] == "output-read"
    assert not {"never-written", "nondeterministic"} & set(codes)


def test_a_hung_kernel_that_prints_leaves_no_large_file():
    keys = copying({"target": "neon"}, 'for (;;) puts("still here");')

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, 2**22))

    done = subprocess.run(
        [*COMMAND, "debug", "--timeout=1", *flags(keys)], capture_output=True, text=True, preexec_fn=small_files
    )
    assert (done.returncode, "still running at the timeout" in done.stdout) == (1, True)
