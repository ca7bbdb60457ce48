"""Other drivers than the system's: Intel's runtime, with half precision and images, and the bundled PoCL."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli, need, report, verdicts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86-64")]
INTEL = "--target=cl", "--device=intel"


@pytest.fixture
def _intel(monkeypatch):
    need(root := os.environ.get("INTEL_OPENCL"), "INTEL_OPENCL, the folder of conda-forge's intel-opencl-rt")
    monkeypatch.setenv("OCL_ICD_VENDORS", f"{root}/etc/OpenCL/vendors")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{root}/lib")


@pytest.mark.usefixtures("_intel")
def test_conformance():
    cases = report("suite", "conformance", *INTEL, code=0)
    assert set(verdicts(cases).values()) == {"pass"}
    assert {f"{method}_f16_acc16" for method in ("gemm", "direct", "gemv", "optimized3x3")} <= {
        case["ran"]["kernel"] for case in cases
    }


@pytest.mark.usefixtures("_intel")
def test_f16_sums_are_real_half_precision():
    np.save("x.npy", np.float16([[2048] + [1] * 8]))  # 2048 + 1 + 1 ... stays 2048 in f16
    np.save("w.npy", np.ones((1, 9), np.float16))
    words = "fc", *INTEL, "--type=f16", "--input=x.npy", "--weights=w.npy"
    errors = [
        report(*words, f"--accumulator={each}", code=0)[0]["passes"][0]["max_abs_error"] for each in ("f16", "f32")
    ]
    assert errors == [8, 0]


@pytest.mark.usefixtures("_intel")
def test_a_users_images():
    files = f"--kernel={ROOT}/examples/images.cl", f"--adapter={ROOT}/examples/images.py:fully_connected"
    cli("fc", *INTEL, *files, "--batch=20", code=0)
    cli("fc", *INTEL, *files, "--batch=20", "--build-options=-DPLANT_BUG", code=1)


CALLS_LEFT = """
import glob, os, subprocess, sys
import pyopencl as cl
from graph_validate.devices.opencl import bundled_pocl

devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
(device,) = [device for device in devices if device.driver_version == bundled_pocl.VERSION]
bundled_pocl.rename(device.int_ptr, device.version.rpartition("-gnu-")[2], sys.argv[1])
if sys.argv[2] == "mended":
    bundled_pocl.name_the_processor(device.int_ptr, f"x86_64-unknown-linux-gnu-{sys.argv[1]}")
source = "__kernel void k(__global float *x) { vstore16(vload16(1, x), 0, x); }"
cl.Program(cl.Context([device]), source).build().get_info(cl.program_info.BINARIES)
(built,) = glob.glob(os.environ["POCL_CACHE_DIR"] + "/**/k.so", recursive=True)
print("vload16" in subprocess.run(["objdump", "-d", built], capture_output=True, text=True).stdout)
"""


def test_the_bundled_pocl_inlines_its_built_ins_on_a_processor_that_lacks_one_of_their_features(tmp_path):
    features = Path("/proc/cpuinfo").read_text()
    need("avx2" in features, "AVX2")
    name, calls = "cannonlake" if "avx512f" in features else "znver1", []
    for state in ("as-named", "mended"):
        settings = {"POCL_CACHE_DIR": str(tmp_path / state), "PYOPENCL_NO_CACHE": "1"}
        settings["POCL_WORK_GROUP_SPECIALIZATION"] = "0"
        command = [sys.executable, "-c", CALLS_LEFT, name, state]
        calls.append(subprocess.check_output(command, env=os.environ | settings, text=True).strip())
    assert calls == ["True", "False"]
