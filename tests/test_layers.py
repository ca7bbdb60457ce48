"""What every layer must show. These tests run over the table, so a new layer fails them until it has its rows here."""

import json
import tomllib
from pathlib import Path

import numpy as np
import plain
import pytest
from support import CAUSE_CODES, ROOT, cli, failure_codes, passes, python_target, report, verdicts

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.core.dtypes import CODE_TYPES, TYPES
from graph_validate.layers.table import LAYERS, all_operators
from graph_validate.suite.shrink import shrink

EVERY_LAYER = pytest.mark.parametrize("layer", LAYERS)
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
}

MIXED, BYTES, SAME = ("f32", "f16", "qasymm8"), ("qasymm8", "qasymm8_signed"), {"padding_mode": "same"}
# For each cause: the types and the keys on which the kernel of that name in kernels/faulty.py shows it.
CAUSES = {
    "bias-missing": (MIXED, {}),
    "bias-doubled": (MIXED, {"layout": "nchw"}),
    "activation-wrong": (MIXED, {"activation": "relu6"}),
    "kernel-flipped": (MIXED, {}),
    "kernel-transposed": (MIXED, {}),
    "padding-side": (MIXED, {"weights_height": 2, **SAME}),
    "window-steps": (("f32",), {"dilation_x": 2}),
    "padding-code-zero": (CODE_TYPES, SAME),
    "offset-ignored": (("qasymm8",), {}),
    "offset-negated": (BYTES, {}),
    "offset-off-by-one": (("qasymm8", "qsymm16"), {}),
    "truncation": (CODE_TYPES, {}),
    "wrap-around": (CODE_TYPES, {}),
    "multiplier-flushed": (("qasymm8",), {"no_bias": True, "channels": 64}),
    "first-scale-only": (("qasymm8_signed",), {"per_channel": True}),
    "16-bit-saturation": (BYTES, {}),
    "accumulator-overflow": (("qsymm16",), {}),
    "reduced-precision": (("f32",), {}),
    "depth-multiplier-order": (MIXED, {"depth_multiplier": 3}),
    "flatten-order": (MIXED, {"height": 2, "width": 3, "channels": 5}),
    "space-to-depth-order": (MIXED, {}),
    "layout-swapped": (MIXED, {}),
    "weights-order": (MIXED, {}),
    "stale-weights": (MIXED, {"weights_as_inputs": True}),
    "terms-dropped": (MIXED, {}),
    "first-image-reused": (MIXED, {"batch": 3}),
    "operand-wrong": (("f32", "bf16"), {}),
    "stale-operand": (MIXED, {}),
    "scale-shared": (CODE_TYPES, {}),
    "broadcast-wrong": (MIXED, {"other_shape": [7, 1]}),
    "axis-wrong": (MIXED, {}),
    "beta-ignored": (MIXED, {"beta": 0.7}),
    "maximum-not-subtracted": (("f32", "f16", "bf16"), {}),
    "padding-wins": (MIXED, SAME),
    "maximum-starts-at-zero": (MIXED, SAME),
}
# Where a layer needs others.
CAUSES_BY_LAYER = {
    ("max-pool", "padding-side"): (MIXED, {"pool_height": 2, **SAME}),
    ("max-pool", "window-steps"): (MIXED, {"stride_x": 2}),
    ("max-pool", "truncation"): (CODE_TYPES, {"scale": 0.03, "output_scale": 0.047}),
    ("max-pool", "wrap-around"): (CODE_TYPES, {"scale": 0.03, "output_scale": 0.0213}),
    ("softmax", "offset-ignored"): (("qasymm8_signed",), {}),
    ("softmax", "offset-negated"): (BYTES, {"output_offset": 9}),
    ("depthwise", "multiplier-flushed"): (("qasymm8",), {"no_bias": True, "weights_height": 150, "height": 150}),
    ("fully-connected", "multiplier-flushed"): (("qasymm8",), {"no_bias": True, "width": 600}),
    ("fully-connected", "accumulator-overflow"): (
        ("qsymm16",),
        {"width": 1024, "weights_type": "qasymm8_signed", "batch": 4},
    ),
}


@EVERY_LAYER
def test_a_literal_example(layer, target):
    keys, tensors, output = EXAMPLES[layer]
    keys = keys | {role: np.float32(values) for role, values in tensors.items()}
    passes(layer, **keys, **target, reference=np.float32(output))
    assert validate(layer, **keys, actual=np.float32(output) * np.float32(1.0001)).verdict == "fail"


@EVERY_LAYER
@pytest.mark.parametrize("data_type", TYPES)
def test_a_correct_kernel_passes_and_zeros_and_the_identity_fail(layer, data_type):
    found = [
        validate(layer, type=data_type, target=kernel).verdict
        for kernel in (plain.layer, *map(python_target, ("zeros", "identity")))
    ]
    assert found == ["pass", "fail", "pass" if layer == "debug" else "fail"]


@pytest.mark.parametrize(
    ("layer", "code"),
    sorted({(operator.name, mistake.code) for operator in all_operators() for mistake in operator.mistakes}),
)
def test_each_mistake_is_named_and_no_other(layer, code):
    types, keys = CAUSES_BY_LAYER.get((layer, code)) or CAUSES[code]
    target = python_target(code.removeprefix("16-bit-").replace("-", "_"))
    for data_type in types:
        assert CAUSE_CODES & set(failure_codes(layer, target=target, type=data_type, **keys)) == {code}, data_type


@pytest.mark.slow
@EVERY_LAYER
def test_a_failure_has_maps_and_shrinks(layer):
    keys = {"target": python_target("first_element_wrong_past_eight")}
    result = validate(layer, **keys)
    assert (result.verdict, max(result.maps.by_channel) > 1, "#" in str(result)) == ("fail", True, True)
    shrunk = shrink(load_case(layer, keys).params, result)
    smallest = load_case(shrunk.case.pop("layer"), shrunk.case).params.layer
    assert 8 < smallest.output.size <= 12
    assert shrunk.nearest_pass


@EVERY_LAYER
@pytest.mark.slow
@pytest.mark.parametrize("data_type", ["bf16", "qasymm8"])
def test_an_export_is_judged_as_a_run_is(layer, data_type):
    cli(layer, f"--type={data_type}", "--export=out", code=0)
    tables = tomllib.loads(Path("out/suite.toml").read_text())["case"]
    for table in tables:
        case = load_case(table.pop("layer"), table | {"actual": None}, folder=Path("out"))
        np.save(Path("out", table["actual"]), plain.layer(case.params.case_keys(with_scales=True), case.files))
    np.save(Path("out", tables[0]["actual"]), np.zeros_like(np.load(Path("out", tables[0]["actual"]))))
    cli("suite", "out/suite.toml", "--json=report.json", code=1)
    found = [case["verdict"] for case in json.loads(Path("report.json").read_text())["cases"]]
    assert found == ["fail"] + ["pass"] * (len(tables) - 1)


@EVERY_LAYER
def test_the_core_names_no_layer(layer):
    folders = [ROOT / "graph_validate" / name for name in ("core", "case", "verify", "report", "devices", "suite")]
    naming = [path.name for folder in folders for path in folder.rglob("*.py") if f'"{layer}"' in path.read_text()]
    assert naming == (["devices.py"] if layer == "conv" else [])  # `devices` tries each target on a conv


def test_the_built_in_suites_give_a_python_target_only_the_layers_that_it_names():
    Path("old.py").write_text("def old(case, tensors):\n    return tensors['input']\n")
    chosen = "suite", "smoke", "--filter=debug-f32", "--filter=add-f32"
    assert list(verdicts(report(*chosen, "--target=old.py:old", code=0)).values()) == ["pass", "unsupported"]
    assert set(verdicts(report(*chosen, "--target", python_target("layer", "plain"), code=0)).values()) == {"pass"}
