"""What is particular to softmax."""

import numpy as np
import pytest
from support import failure_codes, is_within_limits, passes, python_target

from graph_validate import InputError, validate


@pytest.mark.parametrize(
    ("units", "keys", "verdict"),
    [(18, {}, "pass"), (20, {}, "fail"), (20, {"ulps": 18}, "pass"), (8, {"ulps": 0}, "fail")],
)
def test_the_limit_counts_units_of_each_output(units, keys, verdict):
    # 7 for this exp and 7 for those of the sum, 2 for the sum of two terms, and 3 for the division.
    actual = np.float32([0.5, 0.5 + units * 2.0**-25])
    assert is_within_limits("softmax", input=np.float32([3, 3]), actual=actual, **keys) == (verdict == "pass")


def test_a_small_output_is_held_to_its_own_size():
    x = np.float32([0, -40])
    assert validate("softmax", input=x, actual=np.float32([1, np.exp(-40.0)]))
    assert not validate("softmax", input=x, actual=np.float32([1, 1.001 * np.exp(-40.0)]))


def test_a_step_of_exp_may_be_flushed():
    assert validate("softmax", input=np.float32([0, -86.9]), actual=np.float32([1, 2.0**-125]))
    assert not validate("softmax", input=np.float32([0, -80]), actual=np.float32([1, 0]))


@pytest.mark.parametrize("data_type", ["f32", "f16", "bf16"])
def test_masked_terms_are_judged_and_rows_without_a_finite_maximum_are_not(any_target, data_type):
    x = np.float32([[1, -np.inf, 2]] * 3 + [[-np.inf] * 3, [np.nan, 0, 0], [np.inf, 0, 0]])
    assert passes("softmax", **any_target, type=data_type, input=x).passes[0].compared == 9
    assert validate("softmax", **any_target, type=data_type, input=x[3:]).verdict == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("data_type", ["f32", "f16", "bf16", "qasymm8", "qsymm16"])
def test_one_lost_term_shows_in_a_long_row(data_type):
    assert "terms-dropped" in failure_codes(
        "softmax", type=data_type, shape=[30001], target=python_target("terms_dropped", "mistaken")
    )


@pytest.mark.slow
@pytest.mark.parametrize("shape", [[14, 500], [5000]])
def test_a_kernel_wholly_in_f16_passes_unless_f32_is_claimed(shape):
    keys = {"type": "f16", "shape": shape, "beta": 0.3, "target": python_target("softmax_in_f16", "plain")}
    passes("softmax", **keys)
    assert validate("softmax", **keys, accumulator="f32").verdict == "fail"


@pytest.mark.parametrize(
    ("data_type", "scale", "offset"),
    [("qasymm8", 1 / 256, 0), ("qasymm8_signed", 1 / 256, -128), ("qsymm16", 2**-15, 0)],
)
def test_the_output_has_the_usual_scale(data_type, scale, offset):
    scales = passes("softmax", type=data_type).passes[0].scales
    assert (scales["output-scale"], scales["output-offset"]) == (scale, offset)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"axis": 3}, "only the axes -3 to 2"),
        ({"beta": 0}, "beta must be"),
        ({"ulps": 3, "abs_tolerance": 1}, "Drop one of them"),
        ({"shape": [2**22 + 1]}, "the limit is 4,194,304"),
    ],
)
def test_keys_that_do_not_fit(keys, message):
    with pytest.raises(InputError, match=message):
        validate("softmax", **keys)
