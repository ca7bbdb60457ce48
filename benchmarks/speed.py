"""Time our kernels against ONNX Runtime and LiteRT, and our verdict against numpy, as ratios within one run."""

import argparse
import os
from pathlib import Path

# As the command sets it. OpenBLAS reads it when numpy is imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")

from kernel_speed import blocks, kernels, others, our_targets, peak
from verdict_speed import formula, growth, model, scaling, start, suite, verdict


def main() -> None:
    parts = {
        part.__name__: part
        for part in (kernels, peak, others, blocks, verdict, formula, start, suite, growth, scaling, model)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=Path, help="a suite file of the convolutions to time")
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--target", action="append", help="neon, cl:0, cl:1 and so on; by default all")
    parser.add_argument("--model", nargs=2, metavar=("MODEL", "DUMPS"))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=3, help="a kernel's time is the best of this many medians")
    options, targets = parser.parse_args(), our_targets()
    if unknown := set(options.target or ()) - targets.keys():
        parser.error(f"this machine has no target {unknown.pop()}")
    options.targets = {name: targets[name] for name in options.target or targets}
    for name in options.only or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
