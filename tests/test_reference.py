"""The reference against plain loops, and the bounds against their definitions."""

import math
import sys

import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import is_within_limits, seeded

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.layers.table import LAYERS, MODULES, find_operator
from graph_validate.reference import expected
from graph_validate.reference.erf import erf
from graph_validate.suite.sweep import draw_keys
from graph_validate.targets.python import target_case
from graph_validate.verify.passes import pass_data, passes_for


def check_against_plain_loops(name, index, **fixed):
    operator = find_operator(name)
    case = load_case(name, draw_keys(operator, fixed, 0, index - (index % 12 == 11)))  # no stretched case
    _, params, tensors, _ = pass_data(case, passes_for(operator.passes, case)[0], 0)
    theirs, output = plain.exact(target_case(params), tensors), params.layer.output
    for own, part in zip(operator.outputs, theirs if len(operator.outputs) > 1 else [theirs], strict=True):
        ours = np.full(output.matrix_shape, np.nan)
        for tile in operator.expected(params.layer.only(own), tensors, expected.Standard(), None):
            ours[tile.rows, tile.columns] = tile.value if tile.unclamped is None else tile.unclamped
        np.testing.assert_allclose(output.from_matrix(ours), part, rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize("layer", LAYERS)
@seeded(10)
@given(index=st.integers(0, 10**6))
def test_the_reference_equals_plain_loops(layer, index):
    check_against_plain_loops(layer, index)


@pytest.mark.slow
@pytest.mark.parametrize("layer", {module: layer for layer, module in MODULES.items()}.values())
def test_small_tiles_give_the_same_values(layer, monkeypatch):
    find_operator(layer)
    for name, size in (("PATCH_ELEMENTS", 900), ("WEIGHT_ELEMENTS", 200), ("TILE_ELEMENTS", 50)):
        for module in [module for known, module in sys.modules.items() if known.startswith("graph_validate.reference")]:
            monkeypatch.setattr(module, name, size, raising=False)
    for index in range(3):
        check_against_plain_loops(layer, index)


@pytest.mark.parametrize("layer", ["conv", "depthwise", "fully-connected"])
@pytest.mark.parametrize("weights_type", ["int4", "uint4", "qasymm8", "qasymm8_signed"])
def test_quantised_weights_equal_plain_loops(layer, weights_type):
    for index in range(5):
        check_against_plain_loops(layer, index, type="f32", **{"weights-type": weights_type})


def test_erf_is_right_to_the_last_digits():
    x = np.linspace(-7, 7, 20001)
    assert np.abs(erf(x) - [math.erf(value) for value in x]).max() < 1e-14


UNITS = {"scale": 1, "offset": 0, "weights_scale": 1, "weights_offset": 0, "output_scale": 1, "output_offset": 0}


def one_sum(x, w, actual, **keys):
    return validate("fc", input=np.array([x]), weights=np.array([w]), actual=np.array([[actual]]), **keys).verdict


@pytest.mark.parametrize(
    ("total", "verdict"), [(1000, "pass"), (1074, "pass"), (1076, "fail"), (926, "pass"), (924, "fail")]
)
def test_a_code_may_lie_three_quarters_of_a_step_from_the_quotient(total, verdict):
    assert one_sum([total // 10, total % 10], [10, 1], 10, type="qasymm8", **UNITS | {"output_scale": 100}) == verdict


def test_16_bit_sums_are_exact_beyond_float64():
    depth, keys = 2**20 + 1, UNITS | {"type": "qsymm16", "offset": -65535, "weights_offset": -65535}
    x = np.full((1, depth), 32766, np.int16)
    bias = np.array([7 - depth * (32766 + 65535) ** 2])
    assert abs(int(bias[0])) > 2**53
    assert is_within_limits("fc", input=x, weights=x, bias=bias, actual=np.array([[7]]), **keys)
    assert validate("fc", input=x, weights=x, bias=bias, actual=np.array([[8]]), **keys).verdict == "fail"


@pytest.mark.parametrize(("ulps", "verdict"), [(0, "pass"), (2, "pass"), (3, "fail")])
def test_a_float_bound_counts_only_the_non_zero_terms(ulps, verdict):
    # One product of 1.5, so (1 + 1) u S + u |y| = 4.5 u, and an ulp is 2 u.
    x, w = np.float32([1.5, *[0] * 99]), np.float32([1] * 100)
    assert one_sum(x, w, np.float32(1.5 + ulps * 2.0**-23)) == verdict


@pytest.mark.parametrize(("code", "verdict"), [(0, "fail"), (1, "pass"), (2, "pass"), (3, "fail")])
def test_relu6_may_round_a_tie_either_way(code, verdict):
    x, w = np.array([[100], [4]]), np.array([[1]])
    keys = UNITS | {"type": "qasymm8", "output_scale": 4, "activation": "relu6"}
    assert validate("fc", input=x, weights=w, actual=np.array([[code], [1]]), **keys).verdict == verdict
