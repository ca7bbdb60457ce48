"""What the release showed, reported and exported stays as it was. `snapshots/` holds what it gave.

A snapshot may gain lines or fields. To record one again on purpose, delete its file and run the test twice.
"""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import KERNELS, cli, python_target, report, shared, write_suite

SNAPSHOTS = Path(__file__).with_name("snapshots")
RELEASED_LAYERS = ("conv", "depthwise", "fully-connected", "space-to-depth", "debug")
CASES = [
    {"layer": "conv", "matrix": {"type": ["f32", "f16", "bf16", "qasymm8", "qasymm8_signed", "qsymm16"]}},
    {"layer": "conv", "type": "qasymm8_signed", "per-channel": True, "activation": "relu6", "padding-mode": "same"},
    {"layer": "conv", "type": "qasymm8", "scale": 0.02, "weights-scale": 0.01, "output-scale": 0.05, "no-bias": True},
    {"layer": "conv", "layout": "nchw", "channels": 6, "ofm": 9, "groups": 3, "input-range-low": 0, "batch": 2},
    {"layer": "depthwise", "depth-multiplier": 2, "activation": "relu", "matrix": {"type": ["f16", "qasymm8"]}},
    {"layer": "fc", "batch": 20, "weights-as-inputs": True, "matrix": {"type": ["f32", "qsymm16"]}},
    {"layer": "space-to-depth", "layout": "nchw", "matrix": {"type": ["bf16", "qasymm8_signed"]}},
    {"layer": "debug", "abs-tolerance": 0},
]


def snapshot(name, text):
    """What was recorded under this name."""
    path = SNAPSHOTS / name
    if not path.exists():
        path.write_text(text)
        pytest.fail(f"{path} was missing, and is now recorded")
    return path.read_text()


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def differences(old, new, path=""):
    """Where `new` lacks something of `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for name in old for place in differences(old[name], new.get(name), f"{path}.{name}")]
    if path.endswith(".passes"):  # new ones come last
        new = new[: len(old)]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for at, item in enumerate(old) for place in differences(item, new[at], f"{path}[{at}]")]
    if path.endswith(".message"):  # more passes find wrong values in more places
        old, new = (re.sub(r"\d+% of the places", "", text) for text in (old, new))
    same = new == pytest.approx(old, rel=1e-3, abs=1e-9) if isinstance(old, float) else new == old
    return [] if same else [f"{path}: {old!r} became {new!r}"]


@pytest.mark.slow
def test_the_shared_check_of_the_release():
    command = Path(sys.executable).with_name("graph-validate")
    done = subprocess.run([sys.executable, "-B", shared("released/check.py"), command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("command", [*RELEASED_LAYERS, "suite", "sweep", "model", "devices"])
def test_the_help(command):
    shown = cli(command, "--help", code=0, COLUMNS="120").stdout
    recorded = snapshot(f"help-{command}.txt", shown).splitlines()
    # A flag may come to take more values, or a list.
    shown = re.sub(r"\|int4\|uint4|(?<=offset N)\[,N\.\.\.\]| opencv, exec:COMMAND,", "", " ".join(shown.split()))
    assert [line for line in recorded if " ".join(line.split()) not in shown] == []


def test_the_json_report():
    failing = [
        {"layer": "conv", "target": python_target(name), "type": data_type, "batch": 2}
        for name, data_type in (("bias_missing", "f16"), ("last_column", "f32"), ("truncation", "qasymm8"))
    ]
    suite = write_suite(*CASES[:-1], *failing, defaults={"target": python_target("layer", "plain")})
    cases = report("suite", suite, code=1)
    for case in cases:
        del case["ran"]["device"], case["ran"]["seconds"], case["ran"]["gflops"]
    text = "[\n" + ",\n".join(map(json.dumps, cases)).replace(f"{KERNELS}/", "").replace("'", "") + "\n]\n"
    assert differences(json.loads(snapshot("report.json", text)), json.loads(text)) == []


def test_the_exported_tensors():
    cli("suite", write_suite(*CASES), "--export=out", code=0)
    lines = [
        f"{run.relative_to('out')} {digest(b''.join(map(Path.read_bytes, sorted(run.glob('*.npy')))))}"
        for run in sorted(Path("out").glob("*/*"))
    ]
    assert set(snapshot("exported.txt", "\n".join(lines) + "\n").splitlines()) - set(lines) == set()


@pytest.mark.slow
def test_a_seed_draws_the_same_sweep_but_for_its_stretched_cases():
    listings = (cli("sweep", layer, "--list", "--count=200", "--seed=3", code=0).stdout for layer in RELEASED_LAYERS)
    usual = ([line for number, line in enumerate(listing.splitlines(), 1) if number % 12] for listing in listings)
    digests = "".join(f"{digest(''.join(lines).encode())}\n" for lines in usual)
    assert digests == snapshot("sweeps.txt", digests)
