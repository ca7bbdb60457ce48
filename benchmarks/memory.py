"""The peak memory of a verdict on a large layer of each kind, against 6 times its tensors' bytes plus 400 MB.

python benchmarks/memory.py [--target cl] [LAYER...]
"""

import argparse
import math
import time
from pathlib import Path
from typing import Any

from verdict_speed import COMMAND, EXAMPLES, run

from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError

LARGE_FORMULAS = Path(__file__).with_name("large_formulas.py")
IMAGE = {"height": 512, "width": 512, "channels": 64}
TENSOR = {"shape": "16,1024,1024"}
OUTPUT_LAYER = {"width": 1152, "num-outputs": 262_144}
LARGE: dict[str, dict[str, Any]] = {
    "conv": IMAGE | {"ofm": 64},
    "depthwise": IMAGE,
    "fully-connected": {"batch": 4, "width": 4096, "num-outputs": 4096},
    "fc q4_0": OUTPUT_LAYER | {"weights-type": "q4_0"},
    "fc int4": OUTPUT_LAYER | {"weights-type": "int4", "weights-block": 32},
    "transposed-conv": {"height": 256, "width": 256, "channels": 32, "ofm": 32, "stride-x": 2, "stride-y": 2},
    "matmul": {"shape": "16,1024,64", "other-shape": "16,64,1024"},
    **dict.fromkeys(("max-pool", "average-pool"), IMAGE),
    **dict.fromkeys(("resize-bilinear", "resize-nearest"), IMAGE | {"height": 256}),
    **dict.fromkeys(("gelu", "convert", "add", "pow", "softmax", "mean", "reduce-max"), TENSOR),
    **dict.fromkeys(("layer-norm", "batch-norm", "pad", "concat", "transpose", "slice", "gather"), TENSOR),
    "attention": {"shape": "1,8,2048,64"},
    "depth-to-space": IMAGE,
    f"{EXAMPLES}:add_rms_norm": {"set": "m=4096,n=4096"},
    f"{EXAMPLES}:label_probability": {"set": "m=512,n=32768"},
    f"{EXAMPLES}:capped_attention": {"set": "heads=2,length=1024,size=64"},
    f"{LARGE_FORMULAS}:centred": {"set": "m=1024,n=4096"},
    f"{LARGE_FORMULAS}:flattened": {"set": "b=3,s=1021,n=2048"},
    f"{LARGE_FORMULAS}:two_convs": {"set": "size=256,c=32", "x-range-low": -2},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", default=LARGE)
    parser.add_argument("--target", default="neon")
    options = parser.parse_args()
    for title in options.layers:
        for data_type in ("f32", "qasymm8")[: 1 if "weights-type" in LARGE[title] else 2]:
            name = "fc" if "weights-type" in LARGE[title] else title
            keys = LARGE[title] | {"type": data_type, "target": options.target}
            try:
                specs = load_case(name, keys).params.layer.specs.values()
            except InputError:  # it is for floats only
                continue
            allowed = 6 * sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs) / 1e6 + 400
            start = time.perf_counter()
            peak = run([*COMMAND, name, *(f"--{key}={value}" for key, value in keys.items())])
            seconds = time.perf_counter() - start
            figures = f"{seconds:6.1f} s {peak:6.0f} MB of {allowed:5.0f} = {peak / allowed:.2f}"
            print(f"{title.rpartition(':')[2]:18}{data_type:8}{figures}", flush=True)


if __name__ == "__main__":
    main()
