import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
import time
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from forked import run_forked
from hypothesis import HealthCheck, settings

from graph_validate import validate
from graph_validate.core.dtypes import numpy_dtype
from graph_validate.layers.table import all_operators

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
KERNELS = Path(__file__).with_name("kernels")
COMMAND = [sys.executable, "-m", "graph_validate"]
DEVICES = {
    "neon": {"target": "neon"},
    "cl": {"target": "cl"},
    "qemu": {"target": "neon", "device": "qemu"},
    "qemu-a72": {"target": "neon", "device": "qemu:cortex-a72"},
}
CAUSE_CODES = {mistake.code for operator in all_operators() for mistake in operator.mistakes}


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def need(present, what):
    """Where .ci/run has installed everything, a missing tool or shared file is a failure."""
    if present:
        return
    if os.environ.get("GRAPH_VALIDATE_NO_SKIPS"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)  # some files build their models when they are imported


def need_tools(*names):
    for name in names:
        need(shutil.which(name), name)


def need_modules(*names):
    for name in names:
        need(importlib.util.find_spec(name), f"the Python package {name}")


@cache
def _has_opencl():
    return "No OpenCL device was found" not in str(validate("space-to-depth", target="cl"))


def need_device(name):
    if name == "qemu-arm":
        need_tools("qemu-arm", "arm-linux-gnueabihf-gcc")
    elif name == "qemu-riscv64":
        need_tools("qemu-riscv64", "riscv64-linux-gnu-gcc", "clang-19")
    elif name.startswith("qemu"):
        need_tools("qemu-aarch64", "aarch64-linux-gnu-gcc")
    if name == "cl":
        need(_has_opencl(), "an OpenCL driver")


def need_ggml():
    if platform.machine() != "x86_64" and "GRAPH_VALIDATE_GGML" not in os.environ:
        pytest.skip("conda-forge's llama.cpp is for x86-64")
    need(os.environ.get("GRAPH_VALIDATE_GGML"), "GRAPH_VALIDATE_GGML, the folder of conda-forge's llama.cpp")
    need_modules("gguf")


def saturates():
    """Whether ONNX Runtime adds pairs of 8-bit products in 16 bits on this processor."""
    processor = Path("/proc/cpuinfo").read_text()
    return "avx2" in processor and "vnni" not in processor


def shared(relative):
    need((SHARED / relative).exists(), f"shared/{relative} beside the clone")
    return SHARED / relative


def flags(keys):
    return [f"--{name.replace('_', '-')}={value}" for name, value in keys.items()]


def cli(*words, code=None, **environment):
    words = list(map(str, words))
    if environment:  # an interpreter reads some of it when it starts
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, env=os.environ | environment)
    else:
        done = run_forked(words)
    assert "Traceback" not in done.stderr, done.stderr
    assert "A bug in" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, done.stdout + done.stderr
    return done


def _no_bare_constants(name):
    raise AssertionError(f"{name} is not JSON")


def report(*words, code=None, **environment):
    """The cases of the JSON report."""
    return json.loads(cli(*words, "--json=-", code=code, **environment).stdout, parse_constant=_no_bare_constants)[
        "cases"
    ]


def in_a_browser(page):
    """Its elements, after its scripts have run."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    need(browser, "chromium")
    options = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    options += " --disable-component-update --disable-sync" + " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *options.split(), f"--user-data-dir={Path('profile').resolve()}"]
    return subprocess.run(
        [*command, "--dump-dom", Path(page).resolve().as_uri()], capture_output=True, text=True, timeout=120
    ).stdout


def verdicts(cases):
    return {case["name"]: case["verdict"] for case in cases}


def write_suite(*cases, path="suite.toml", **tables):
    Path(path).write_text(tomli_w.dumps({**tables, "case": list(cases)}))
    return path


def passes(layer, **keys):
    result = validate(layer, **keys)
    assert result.verdict == "pass", str(result)
    return result


def is_within_limits(layer, **keys):
    """For data that is chosen to try a limit, and may be too plain to earn a pass."""
    result = validate(layer, **keys)
    assert result.verdict in ("pass", "fail") or result.has("weak-evidence"), str(result)
    return result.verdict != "fail"


def failure_codes(layer, **keys):
    result = validate(layer, **keys)
    assert result.verdict == "fail", str(result)
    return [finding.code for finding in result.findings]


def python_target(name, module="faulty"):
    return f"{KERNELS / module}.py:{name}"


def small_conv(seed=0):
    """The tensors of a right f32 conv, by role."""
    rng = np.random.default_rng(seed)
    x, w, b = (rng.standard_normal(shape).astype(np.float32) for shape in ((1, 6, 7, 5), (8, 3, 2, 5), (8,)))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 2), axis=(1, 2))
    return {
        "input": x,
        "weights": w,
        "bias": b,
        "reference": (np.einsum("nyxchw,ohwc->nyxo", windows, w) + b).astype(np.float32),
    }


def saved(tensors):
    for role, array in tensors.items():
        np.save(f"{role}.npy", array)
    return {role: f"{role}.npy" for role in tensors}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


C_COPY = """#include <stdlib.h>
#include <stdio.h>
int layer(const gv_layer *l, gv_value *x, const void *w, const void *b, const float *s, gv_value *y) {{
    int count = l->height * l->width * l->channels;
    for (int i = 0; i < count; i++) {{ {body} }}
    return 0;
}}"""
CL_COPY = """__kernel void layer(__constant gv_layer *l, __global gv_value *x, __global const float *w,
                    __global const float *b, __global const float *s, __global gv_value *y) {{
    int count = l->height * l->width * l->channels, i = get_global_id(0);
    {body}
}}"""


def copying(target, body):
    """The keys of a Debug layer whose kernel does `body` for each element i."""
    path = Path("copy.cl" if target["target"] == "cl" else "copy.c")
    path.write_text((CL_COPY if target["target"] == "cl" else C_COPY).format(body=body))
    return {**target, "kernel": path, "dump_dir": "dumps"}


def compute_exported(kernel):
    for case in tomllib.loads(Path("out/suite.toml").read_text())["case"]:
        tensors = {role: np.load(f"out/{case[role]}") for role in ("input", "weights", "bias")}
        tensors["input"] = tensors["input"].astype(numpy_dtype(case["type"]))
        np.save(f"out/{case['actual']}", kernel(case, tensors))
