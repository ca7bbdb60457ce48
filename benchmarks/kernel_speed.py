"""Our kernels' speed, as a share of the faster of ONNX Runtime and LiteRT, or of libggml."""

import argparse
import math
import statistics
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graph_validate import validate
from graph_validate.devices.warm import close_all

Keys = dict[str, Any]
PEAK_TURNS, PEAK_PRODUCTS = 2_000_000, 12 * 4  # of peak.c, and its products in each turn
PEERS = {name: {"target": name} for name in ("onnxruntime", "litert")}


def read_layers(path: Path) -> dict[str, Keys]:
    return {case.pop("name"): case for case in tomllib.loads(path.read_text())["case"]}


def our_targets() -> dict[str, Keys]:
    """`neon`, and `cl` on each driver of this machine."""
    targets: dict[str, Keys] = {}
    while result := validate("relu", target="cl", device=str(len(targets))):
        print(f"cl:{len(targets)} is {result.ran.device}")
        targets[f"cl:{len(targets)}"] = {"target": "cl", "device": str(len(targets))}
    close_all()
    return targets | {"neon": {"target": "neon"}}


def _seconds(keys: Keys) -> float:
    # Each peer gets its own layout, so that nothing is transposed for it. A range makes it one pass.
    layout = {"layout": "nchw"} if keys["target"] == "onnxruntime" and "height" in keys else {}
    result = validate(**keys | layout, input_range_low=-1)
    if result.verdict == "unsupported" and keys["target"] in PEERS:
        return math.inf
    if not result or result.ran.seconds is None:
        raise SystemExit(str(result))
    return result.ran.seconds


def _table(
    title: str, layers: Mapping[str, Keys], data_type: str, options: argparse.Namespace, peers: dict[str, Keys] = PEERS
) -> None:
    ours: Mapping[str, Keys] = options.targets
    common = {"type": data_type, "threads": options.threads, "iterations": options.iterations}
    best = {name: dict.fromkeys((*peers, *ours), math.inf) for name in layers}
    for _ in range(options.rounds):
        for target, keys in {**peers, **ours}.items():
            for name, layer in layers.items():
                best[name][target] = min(best[name][target], _seconds(layer | keys | common))
            close_all()  # idle threads may spin, and would slow down whatever is timed next
    print(f"\n{title} in {data_type}, {options.threads} threads: ms, and our speed as a share of the faster peer's")
    print(f"{'layer':16}" + "".join(f"{name:>12}" for name in (*peers, *ours, *ours)))
    shares = {name: [min(map(row.__getitem__, peers)) / row[target] for target in ours] for name, row in best.items()}
    for name, row in best.items():
        cells = [f"{seconds * 1e3:12.3f}" for seconds in row.values()] + [f"{share:12.2f}" for share in shares[name]]
        print(f"{name:16}" + "".join(cells))
    for label, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        cells = [f"{summary(column):12.2f}" for column in zip(*shares.values(), strict=True)]
        print(label.ljust(16 + 12 * (len(peers) + len(ours))) + "".join(cells), flush=True)


def kernels(options: argparse.Namespace) -> None:
    for data_type in ("f32", "qasymm8_signed"):
        _table("Convolutions", read_layers(options.layers), data_type, options)


def others(options: argparse.Namespace) -> None:
    _table("Other layers", read_layers(Path(__file__).with_name("other_layers.toml")), "f32", options)


def blocks(options: argparse.Namespace) -> None:
    """One step of decoding. libggml quantises the input to 8 bits first, and our kernels do not."""
    product = {"layer": "fully-connected", "width": 4096, "num-outputs": 4096, "no-bias": True}
    layers = {name: product | {"weights-type": name} for name in ("q4_0", "q4_k")}
    _table("Block formats", layers, "f32", options, {"ggml": {"target": "ggml"}})


def peak(options: argparse.Namespace) -> None:
    print("\n`neon` f32 GEMM on one thread, against a bare loop of four-lane multiply-adds")
    bare: Keys = {"layer": "neg", "shape": (256,), "kernel": Path(__file__).with_name("peak.c"), "target": "neon"}
    bare |= {"kernel_args": f"input,output,outputs,{PEAK_TURNS}", "iterations": options.iterations}
    for name in ("3x3-56", "3x3-14"):
        keys: Keys = read_layers(options.layers)[name] | {
            "target": "neon",
            "threads": 1,
            "iterations": options.iterations,
        }
        ours, loop = map(min, zip(*((_seconds(keys), _seconds(bare)) for _ in range(options.rounds)), strict=True))
        products = keys["height"] * keys["width"] * keys["channels"] * keys["ofm"] * 9
        speeds = 2e-9 * products / ours, 2e-9 * PEAK_TURNS * PEAK_PRODUCTS / loop
        print(f"{name:8}{speeds[0]:.1f} / {speeds[1]:.1f} GFLOP/s = {speeds[0] / speeds[1]:.2f}")
