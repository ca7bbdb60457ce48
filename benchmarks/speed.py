"""Time our kernels against ONNX Runtime and LiteRT, and our verdict against numpy, as ratios within one run.

python benchmarks/speed.py LAYERS.toml [--only kernels|verdict|start|suite|scaling]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graph_validate import validate
from graph_validate.devices.warm import close_all

OURS, PEERS = ("cl", "neon"), ("onnxruntime", "litert")
COMMAND = [sys.executable, "-m", "graph_validate"]
Layers = dict[str, dict[str, Any]]


def timed(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def kernel_seconds(target: str, keys: dict[str, Any], iterations: int) -> float:
    # A range makes it one pass. Each peer gets its own layout, so that nothing is transposed for it.
    layout = "nchw" if target == "onnxruntime" else "nhwc"
    result = validate(**keys, target=target, layout=layout, iterations=iterations, input_range_low=-1)
    if not result or result.ran.seconds is None:
        raise SystemExit(str(result))
    if target in PEERS:
        close_all()  # their idle threads spin, and would slow down whatever is timed next
    return result.ran.seconds


def kernels(layers: Layers, options: argparse.Namespace) -> None:
    for data_type in ("f32", "qasymm8_signed"):
        print(f"\n{data_type}, {options.threads} threads: ms, and our speed as a share of the faster peer's")
        print(f"{'layer':16}" + "".join(f"{name:>12}" for name in (*PEERS, *OURS, *OURS)))
        ratios: dict[str, list[float]] = {target: [] for target in OURS}
        for name, layer in layers.items():
            keys = layer | {"type": data_type, "threads": options.threads}
            rounds = [
                {t: kernel_seconds(t, keys, options.iterations) for t in (*OURS, *PEERS)} for _ in range(options.rounds)
            ]
            seconds = {target: min(times[target] for times in rounds) for target in (*PEERS, *OURS)}
            for target in OURS:
                ratios[target].append(min(seconds[peer] for peer in PEERS) / seconds[target])
            cells = [f"{value * 1e3:12.3f}" for value in seconds.values()] + [f"{ratios[t][-1]:12.2f}" for t in OURS]
            print(f"{name:16}" + "".join(cells), flush=True)
        for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
            print(f"{label:64}" + "".join(f"{summary(ratios[target]):12.2f}" for target in OURS))


def verdict(layers: Layers, options: argparse.Namespace) -> None:
    keys = layers["3x3-56"]
    rng = np.random.default_rng(0)
    x = rng.standard_normal((keys["height"], keys["width"], keys["channels"]))
    w = rng.standard_normal((9 * keys["channels"], keys["ofm"]))

    def im2col() -> object:
        windows = sliding_window_view(np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), axis=(0, 1))
        return windows.transpose(0, 1, 3, 4, 2).reshape(-1, len(w)) @ w

    print("\nA whole verdict on 3x3-56, f32, against one float64 im2col convolution")
    for target in OURS:
        whole, one = timed(lambda: validate(**keys, target=target), 21), timed(im2col, 41)  # noqa: B023
        print(f"{target:6}{whole * 1e3:7.1f} ms /{one * 1e3:5.1f} ms = {whole / one:.1f}")


def run(words: Sequence[str], **environment: str) -> tuple[float, float]:
    """Seconds, and the peak memory of the largest process in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(words)} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def warm_seconds(words: Sequence[str]) -> float:
    return statistics.median(run(words)[0] for _ in range(11))


def start(layers: Layers, options: argparse.Namespace) -> None:
    print('\nThe default conv: warm, against python -c "import numpy"; and with empty caches')
    for target in OURS:
        words = [*COMMAND, "conv", "--target", target]
        with tempfile.TemporaryDirectory() as empty:
            cold = run(words, GRAPH_VALIDATE_CACHE=empty)[0]
        warm, numpy = warm_seconds(words), warm_seconds([sys.executable, "-c", "import numpy"])
        print(f"{target:6}{warm * 1e3:7.0f} ms /{numpy * 1e3:4.0f} ms = {warm / numpy:.1f}; first run {cold:.1f} s")


def suite(layers: Layers, options: argparse.Namespace) -> None:
    print("\n1,000 default convs (half f32, half qasymm8) in one process, in single warm runs; memory at 10,000")
    with tempfile.TemporaryDirectory() as scratch:
        for target in OURS:
            measured = []
            for count in (2, 1000, 10_000):
                path = Path(scratch, "suite.toml")
                matrix = f'matrix = {{ type = ["f32", "qasymm8"], seed = {list(range(count // 2))} }}'
                path.write_text(f'[[case]]\nlayer = "conv"\n{matrix}\n')
                measured.append(run([*COMMAND, "suite", str(path), "--target", target, "--json", f"{scratch}/r.json"]))
            (seconds, memory), single = measured[1], warm_seconds([*COMMAND, "conv", "--target", target])
            print(f"{target:6}{seconds:6.1f} s = {seconds / single:.0f} runs", end="; ")
            print(f"{memory:.0f} MB, then {measured[2][1]:.0f} MB")


def scaling(layers: Layers, options: argparse.Namespace) -> None:
    print("\nA 3x3 conv with 64 channels in and out, at 160x160 and at 512x512 (10.2 times the work)")
    for target in OURS:
        for data_type, size in (("f32", 4), ("qasymm8", 1)):
            words = [*COMMAND, "conv", f"--target={target}", f"--type={data_type}", "--padding-mode=same"]
            words += ["--channels=64", "--ofm=64"]
            _, small, large = (run([*words, f"--height={side}", f"--width={side}"]) for side in (8, 160, 512))
            allowed = 6 * (2 * 512 * 512 * 64 + 9 * 64 * 64) * size / 1e6 + 400
            print(
                f"{target:6}{data_type:9}{small[0]:5.1f} s, then {large[0]:4.1f} s = {large[0] / small[0]:4.1f} times; "
                f"peak {large[1]:.0f} MB of {allowed:.0f} allowed"
            )


def main() -> None:
    parts = {part.__name__: part for part in (kernels, verdict, start, suite, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=Path, help="a suite file of the layers to time")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=3, help="each time is the best of this many medians")
    options = parser.parse_args()
    layers = {case.pop("name"): case for case in tomllib.loads(options.layers.read_text())["case"]}
    for name in options.only or parts:
        parts[name](layers, options)


if __name__ == "__main__":
    main()
