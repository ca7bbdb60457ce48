"""Intel's OpenCL runtime for the processor, as a second driver. It has half-precision arithmetic and images."""

import os
import platform

import numpy as np
import pytest
from support import ROOT, cli, need, report, verdicts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86-64")]
INTEL = "--target=cl", "--device=intel"


@pytest.fixture(autouse=True)
def _intel(monkeypatch):
    need(root := os.environ.get("INTEL_OPENCL"), "INTEL_OPENCL, the folder of conda-forge's intel-opencl-rt")
    monkeypatch.setenv("OCL_ICD_VENDORS", f"{root}/etc/OpenCL/vendors")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{root}/lib")


def test_conformance():
    cases = report("suite", "conformance", *INTEL, code=0)
    assert set(verdicts(cases).values()) == {"pass"}
    assert {f"{method}_f16_acc16" for method in ("gemm", "direct", "gemv", "optimized3x3")} <= {
        case["ran"]["kernel"] for case in cases
    }


def test_f16_sums_are_real_half_precision():
    np.save("x.npy", np.float16([[2048] + [1] * 8]))  # 2048 + 1 + 1 ... stays 2048 in f16
    np.save("w.npy", np.ones((1, 9), np.float16))
    words = "fc", *INTEL, "--type=f16", "--input=x.npy", "--weights=w.npy"
    errors = [
        report(*words, f"--accumulator={each}", code=0)[0]["passes"][0]["max_abs_error"] for each in ("f16", "f32")
    ]
    assert errors == [8, 0]


def test_a_users_images():
    files = f"--kernel={ROOT}/examples/images.cl", f"--adapter={ROOT}/examples/images.py:fully_connected"
    cli("fc", *INTEL, *files, "--batch=20", code=0)
    cli("fc", *INTEL, *files, "--batch=20", "--build-options=-DPLANT_BUG", code=1)
