"""What every layer must show. These tests run over the table, so a new layer fails them until it has its rows here."""

import json
import tomllib
from pathlib import Path

import numpy as np
import plain
import pytest
from support import ROOT, cli, passes, python_target

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.graph import Graph
from graph_validate.layers.table import LAYERS, MODULES, find_operator
from graph_validate.suite.shrink import shrink

EVERY_LAYER = pytest.mark.parametrize("layer", LAYERS)
ONE_OF_EACH_MODULE = pytest.mark.parametrize("layer", {module: layer for layer, module in MODULES.items()}.values())
SQUARE = [[[[1], [2]], [[3], [4]]]]
# Worked out from each layer's definition: the keys, the tensors and the output.
EXAMPLES = {
    "conv": ({}, {"input": SQUARE, "weights": [[[[1], [10]]]], "bias": [5]}, [[[[26]], [[48]]]]),
    "depthwise": ({}, {"input": [[[[1, 2]]]], "weights": [[[[1, 10, 100, 1000]]]]}, [[[[1, 10, 200, 2000]]]]),
    "fully-connected": ({"activation": "relu"}, {"input": [[1, 2]], "weights": [[3, 4], [1, -1]]}, [[11, 0]]),
    "space-to-depth": ({}, {"input": SQUARE}, [[[[1, 2, 3, 4]]]]),
    "debug": ({"dump_dir": "dumps"}, {"input": [1, 2]}, [1, 2]),
    "add": ({}, {"input": [[1], [2]], "other": [10, 20, 30]}, [[11, 21, 31], [12, 22, 32]]),
    "softmax": ({"axis": 0, "beta": 2}, {"input": [[0, 5], [np.log(3) / 2, 5]]}, [[0.25, 0.5], [0.75, 0.5]]),
    "max-pool": (
        {"pool_height": 1, "pool_width": 2, "padding_left": 1},
        {"input": -np.array(SQUARE)},
        [[[[-1], [-1]], [[-3], [-3]]]],
    ),
    "average-pool": (
        {"pool_height": 1, "pool_width": 2, "padding_left": 1, "count_padding": True},
        {"input": SQUARE},
        [[[[0.5], [1.5]], [[1.5], [3.5]]]],
    ),
    "transposed-conv": (
        {"stride_x": 2},
        {"input": [[[[1], [2]]]], "weights": [[[[1], [10], [100]]]]},
        [[[[1], [10], [102], [20], [200]]]],
    ),
    "matmul": ({"transpose_other": True}, {"input": [[1, 2]], "other": [[3, 4], [5, 6]]}, [[11, 17]]),
    "resize-bilinear": ({"output_height": 1, "output_width": 4}, {"input": SQUARE}, [[[[2], [2.25], [2.75], [3]]]]),
    "resize-nearest": ({"output_height": 1, "output_width": 4}, {"input": SQUARE}, [[[[3], [3], [4], [4]]]]),
    **{
        name: (keys, {"input": x}, y)
        for name, keys, x, y in (
            ("relu", {}, [-1, 7], [0, 7]),
            ("relu6", {}, [-1, 5, 7], [0, 5, 6]),
            ("clip", {"min": -2, "max": 3}, [-5, 1, 5], [-2, 1, 3]),
            ("leaky-relu", {"alpha": 0.5}, [-3, 3], [-1.5, 3]),
            ("hard-sigmoid", {}, [-3, 1, 3], [0, 0.7, 1]),
            ("hard-swish", {}, [-4, 1.5, 4], [0, 1.125, 4]),
            ("sigmoid", {}, [0, np.log(3)], [0.5, 0.75]),
            ("tanh", {}, [np.log(2), -np.log(3)], [0.6, -0.8]),
            ("swish", {}, [np.log(3)], [0.75 * np.log(3)]),
            ("gelu", {}, [1, -1], [0.84134475, -0.15865525]),  # the normal distribution up to 1
            ("gelu-tanh", {}, [1, -1], [0.84119199, -0.15880801]),
            ("erf", {}, [1, -0.5], [0.84270079, -0.52049988]),
            ("exp", {}, [0, 1], [1, np.e]),
            ("log", {}, [1, np.e], [0, 1]),
            ("sqrt", {}, [0, 9], [0, 3]),
            ("rsqrt", {}, [4, 0.25], [0.5, 2]),
            ("abs", {}, [-2, 3], [2, 3]),
            ("neg", {}, [-2, 3], [2, -3]),
            ("sin", {}, [np.pi / 6, -np.pi / 2], [0.5, -1]),
            ("cos", {}, [np.pi / 3, np.pi], [0.5, -1]),
            ("swiglu", {}, [np.log(3), 0, 4, 5], [3 * np.log(3), 0]),
            ("geglu", {"swapped": True, "exact_gelu": True}, [2, 3, 1, -1], [1.6826895, -0.47596576]),
            ("convert", {"type": "qasymm8", "scale": 0.5, "offset": 3}, [0, 8], [-1.5, 2.5]),
            ("log-softmax", {}, [0, np.log(3)], np.log([0.25, 0.75])),
            ("mean", {"axes": [0]}, [[1, 2], [3, 6]], [2, 4]),
            ("sum", {"axes": [0, 1]}, [[1, 2], [3, 6]], [12]),
            ("reduce-max", {"keep_dims": True}, [[1, 2], [-3, -6]], [[2], [-3]]),
            ("pad", {"pad_before": [2], "pad_after": [1], "pad_mode": "reflect"}, [1, 2, 3], [3, 2, 1, 2, 3, 2]),
            ("transpose", {"perm": [2, 0, 1]}, [[[1, 2], [3, 4], [5, 6]]], [[[1, 3, 5]], [[2, 4, 6]]]),
            ("slice", {"starts": [-1], "steps": [-2]}, [1, 2, 3, 4, 5], [5, 3, 1]),
            ("depth-to-space", {}, [[[[1, 2, 3, 4]]]], SQUARE),
        )
    },
    **{
        name: ({}, {"input": [-2, 4], "other": [2]}, y)
        for name, y in (
            ("sub", [-4, 2]),
            ("mul", [-4, 8]),
            ("div", [-1, 2]),
            ("pow", [4, 16]),
            ("minimum", [-2, 2]),
            ("maximum", [2, 4]),
            ("squared-difference", [16, 4]),
            ("prelu", [-4, 4]),
        )
    },
    "attention": (
        {"causal": True, "score_scale": 1},
        {"input": [[[[2], [1]]]], "key": [[[[0], [np.log(3)]]]], "value": [[[[4], [8]]]]},
        [[[[4], [7]]]],
    ),
    "layer-norm": ({"epsilon": 0}, {"input": [1, 5], "weights": [2, 3], "bias": [1, 1]}, [-1, 4]),
    "rms-norm": ({"epsilon": 0}, {"input": [1, 7], "weights": [10, 5]}, [2, 7]),
    "add-rms-norm": (
        {"epsilon": 0, "reference_total": np.float32([1, 7])},
        {"input": [3, 2], "other": [-2, 5], "weights": [10, 5]},
        [2, 7],
    ),
    "group-norm": (
        {"epsilon": 0, "groups": 2},
        {"input": [[[[1, 5, 4, 2]]]], "weights": [2, 3, 4, 5], "bias": [1, 1, 1, 1]},
        [[[[-1, 4, 5, -4]]]],
    ),
    # The second pair turns a tenth as fast as the first, and the last channel not at all.
    "rope": (
        {"theta": 100, "rotary_size": 4},
        {"input": [[1, 2, 0, 0, 9]], "positions": [2]},
        [[np.cos(2), 2 * np.cos(0.2), np.sin(2), 2 * np.sin(0.2), 9]],
    ),
    "batch-norm": (
        {"epsilon": 1, "axis": 0},
        {"input": [[3, 5], [4, 7]], "weights": [2, 3], "bias": [1, 0], "mean": [1, 1], "variance": [3, 8]},
        [[3, 5], [3, 6]],
    ),
    "concat": ({"axis": 0}, {"input": [[1, 2]], "other": [[3, 4]], "third": [[5, 6]]}, [[1, 2], [3, 4], [5, 6]]),
    "gather": ({"axis": 1}, {"input": [[1, 2, 3]], "indices": [-1, 0, 0]}, [[3, 1, 1]]),
}


@EVERY_LAYER
def test_a_literal_example(layer, target):
    keys, tensors, output = EXAMPLES[layer]
    keys = keys | {role: np.float32(values) for role, values in tensors.items()}
    passes(layer, **keys, **target, reference=np.float32(output))
    keys = {name.replace("reference", "actual"): value for name, value in keys.items()}
    assert validate(layer, **keys, actual=np.float32(output) * np.float32(1.0001)).verdict == "fail"


@EVERY_LAYER
def test_a_correct_kernel_passes_and_zeros_and_the_identity_fail(layer):
    types = find_operator(layer).types
    for data_type in types[LAYERS.index(layer) % 3 :: 3]:  # the layers take turns; `conformance` has every type
        passes(layer, type=data_type, target=plain.layer)
        for kernel in ("zeros", "identity"):
            case = load_case(layer, {"type": data_type, "target": python_target(kernel)})
            assert Graph(case).run_once().tally.verdict == (
                "pass" if (layer, kernel) == ("debug", "identity") else "fail"
            )


@pytest.mark.slow
@ONE_OF_EACH_MODULE
def test_a_failure_has_maps_and_shrinks(layer):
    keys = {"target": python_target("first_element_wrong_past_a_hundred"), "input_range_low": -1}
    keys |= {"batch": 9} if layer == "fully-connected" else {}
    keys |= {"shape": [5, 29, 3]} if layer in ("mean", "sum", "reduce-max") else {}
    result = validate(layer, **keys)
    assert (result.verdict, max(result.maps.by_channel) > 1, "#" in str(result)) == ("fail", True, True)
    shrunk = shrink(load_case(layer, keys).params, result)
    smallest = load_case(shrunk.case.pop("layer"), shrunk.case).params.layer
    assert 100 < smallest.output.size <= 130
    assert shrunk.nearest_pass


@pytest.mark.slow
@ONE_OF_EACH_MODULE
def test_an_export_is_judged_as_a_run_is(layer):
    data_type = "bf16" if LAYERS.index(layer) % 2 or "qasymm8" not in find_operator(layer).types else "qasymm8"
    cli(layer, f"--type={data_type}", *["--batch=20"] * (layer == "fully-connected"), "--export=out", code=0)
    tables = tomllib.loads(Path("out/suite.toml").read_text())["case"]
    for table in tables:
        awaited = {key: path for key, path in table.items() if key.startswith("actual")}
        case = load_case(table.pop("layer"), table | dict.fromkeys(awaited), folder=Path("out"))
        outputs = plain.layer(case.params.case_keys(with_scales=True), case.files)
        for path, output in zip(awaited.values(), outputs if len(awaited) > 1 else [outputs], strict=True):
            np.save(Path("out", path), output)
    np.save(Path("out", tables[0]["actual"]), np.zeros_like(np.load(Path("out", tables[0]["actual"]))))
    cli("suite", "out/suite.toml", "--json=report.json", code=1)
    found = [case["verdict"] for case in json.loads(Path("report.json").read_text())["cases"]]
    assert found == ["fail"] + ["pass"] * (len(tables) - 1)


# Two layers share their names with activations, and one with a verb.
@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer not in ("relu", "relu6", "sum")])
def test_the_core_names_no_layer(layer):
    folders = [ROOT / "graph_validate" / name for name in ("core", "case", "verify", "report", "devices", "suite")]
    # The files on formulas name primitives, some of which are layers too.
    paths = (path for folder in folders for path in folder.rglob("*.py") if path.stem not in ("mutants", "uses"))
    naming = [path.name for path in paths if f'"{layer}"' in path.read_text()]
    assert naming == []
