"""The reference against plain loops, and the bounds against their definitions."""

import ast

import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, seeded

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.layers.table import LAYERS
from graph_validate.reference import patches
from graph_validate.reference.expected import Standard, expected_tiles
from graph_validate.suite.sweep import draw_keys
from graph_validate.targets.python import target_case
from graph_validate.verify.passes import pass_data


def check_against_plain_loops(layer, index):
    data = pass_data(load_case(layer, draw_keys(LAYERS[layer], {}, 0, index)), "random", 0)
    params, case, tensors = data.params, target_case(data.params), data.tensors.by_role()
    ours = np.full((params.geometry.out_pixels, params.geometry.out_channels), np.nan)
    for tile in expected_tiles(params, data.tensors, Standard()):
        ours[tile.pixels, tile.outputs] = tile.value if tile.unclamped is None else tile.unclamped
    if params.weighted:
        theirs = plain.stored(case, plain.unrounded(case, tensors) + case.get("output-offset", 0))
    else:
        theirs = plain.layer(case, tensors).astype(float)
    np.testing.assert_allclose(patches.from_pixels(params, ours), theirs, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("layer", LAYERS)
@seeded(40)
@given(index=st.integers(0, 10**6))
def test_the_reference_equals_plain_loops(layer, index):
    check_against_plain_loops(layer, index)


@pytest.mark.parametrize("layer", ["conv", "depthwise", "fully-connected"])
def test_small_tiles_give_the_same_values(layer, monkeypatch):
    for name, size in (("PATCH_ELEMENTS", 900), ("WEIGHT_ELEMENTS", 200), ("OUTPUT_ELEMENTS", 50)):
        monkeypatch.setattr(patches, name, size)
    for index in range(15):
        check_against_plain_loops(layer, index)


def one_sum(x, w, actual, **keys):
    return validate("fc", input=np.array([x]), weights=np.array([w]), actual=np.array([[actual]]), **keys).verdict


@pytest.mark.parametrize(
    ("total", "verdict"), [(1000, "pass"), (1074, "pass"), (1076, "fail"), (926, "pass"), (924, "fail")]
)
def test_a_code_may_lie_three_quarters_of_a_step_from_the_quotient(total, verdict):
    assert one_sum([total // 10, total % 10], [10, 1], 10, type="qasymm8", output_scale=100) == verdict


def test_16_bit_sums_are_exact_beyond_float64():
    depth, keys = 2**20 + 1, {"type": "qsymm16", "offset": -65535, "weights_offset": -65535}
    x = np.full((1, depth), 32766, np.int16)
    bias = np.array([7 - depth * (32766 + 65535) ** 2])
    assert abs(int(bias[0])) > 2**53
    assert validate("fc", input=x, weights=x, bias=bias, actual=np.array([[7]]), **keys).verdict == "pass"
    assert validate("fc", input=x, weights=x, bias=bias, actual=np.array([[8]]), **keys).verdict == "fail"


@pytest.mark.parametrize(("ulps", "verdict"), [(0, "pass"), (2, "pass"), (3, "fail")])
def test_a_float_bound_counts_only_the_non_zero_terms(ulps, verdict):
    # One product of 1.5, so (1 + 1) u S + u |y| = 4.5 u, and an ulp is 2 u.
    x, w = np.float32([1.5, *[0] * 99]), np.float32([1] * 100)
    assert one_sum(x, w, np.float32(1.5 + ulps * 2.0**-23)) == verdict


@pytest.mark.parametrize(("code", "verdict"), [(0, "fail"), (1, "pass"), (2, "pass"), (3, "fail")])
def test_relu6_may_round_a_tie_either_way(code, verdict):
    x, w = np.array([[100], [4]]), np.array([[1]])
    keys = {"type": "qasymm8", "output_scale": 4, "activation": "relu6"}
    assert validate("fc", input=x, weights=w, actual=np.array([[code], [1]]), **keys).verdict == verdict


@pytest.mark.parametrize(("folder", "other"), [("reference", "targets"), ("targets", "reference")])
def test_the_reference_and_the_targets_do_not_import_each_other(folder, other):
    for path in (ROOT / "graph_validate" / folder).rglob("*.py"):
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert not [module for module in modules if module.startswith(f"graph_validate.{other}")], path
