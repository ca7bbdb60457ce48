"""Where and why. test_layers.py has each mistake of each layer."""

import numpy as np
import pytest
from support import failure_codes, python_target, report

FLOAT_AND_CODES = ("f32", "f16", "qasymm8")
SAME = {"padding_mode": "same"}


@pytest.mark.slow
@pytest.mark.parametrize("data_type", FLOAT_AND_CODES)
@pytest.mark.parametrize(
    "code",
    ["one-element", "last-column", "last-row", "one-channel", "channel-tail", "one-image", "border", "everywhere"],
)
def test_each_place_is_named_with_no_cause(code, data_type):
    assert failure_codes("conv", target=python_target(code.replace("-", "_")), type=data_type, batch=2, **SAME) == [
        code
    ]


@pytest.mark.parametrize(
    ("shape", "place", "codes"),
    [
        ((4, 5, 19), np.s_[:, 2], ["one-index"]),
        ((4, 5, 19), np.s_[..., 16:], ["axis-tail"]),
        ((4, 5, 19), np.s_[3, 1, 7], ["one-element"]),
        ((4, 5, 19), np.s_[:], ["everywhere"]),
        ((2, 2, 2, 2, 2, 9), np.s_[:, :, :, :, 1], ["one-index"]),
        ((38,), np.s_[36:], ["axis-tail"]),
        ((21, 3), np.s_[16:], ["axis-tail", "flat-tail"]),
    ],
)
def test_places_along_any_axis(shape, place, codes):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    actual = x + 1
    actual[place] += 100 + 50 * np.random.default_rng(1).random(shape, np.float32)[place]
    assert failure_codes("add", input=x, other=np.float32([1]), actual=actual) == codes


def test_places_along_different_axes_are_named_together():
    assert failure_codes("conv", target=python_target("one_pixel"), batch=2) == ["one-pixel", "one-image"]


@pytest.mark.slow
def test_shrinking_finds_the_smallest_failure_and_its_passing_neighbour():
    (case,) = report(
        "conv", "--target", python_target("wrong_past_eight_outputs"), "--batch=2", "--stride-x=2", "--shrink", code=1
    )
    smallest = case["shrunk"]["case"]
    sizes = ("batch", "height", "width", "channels", "weights-height", "weights-width", "stride-x")
    assert (smallest["ofm"], {smallest[name] for name in sizes}) == (9, {1})
    assert case["shrunk"]["nearest_pass"] == case["shrunk"]["reproduce"].replace("--ofm 9", "--ofm 8")


def test_a_small_fault_in_f16_is_not_taken_for_reduced_precision():
    assert failure_codes("conv", target=python_target("one_tap_lost_once"), type="f16") == ["one-element"]
    assert failure_codes("fc", target=python_target("terms_dropped"), type="f16", width=515)[-1] == "terms-dropped"


def test_an_f32_layer_that_runs_wholly_in_f16():
    assert failure_codes("conv", target=python_target("wholly_in_f16"))[-1] == "reduced-precision"


@pytest.mark.parametrize("activation", ["none", "relu6"])
def test_a_nan_that_spreads_is_not_taken_for_a_misplaced_tensor(activation):
    keys = {"batch": 2, "height": 13, "width": 4, "channels": 8, "depth_multiplier": 4, "activation": activation}
    found = failure_codes("depthwise", target=python_target("nan_fills_its_pixel"), weights_width=4, **keys)
    assert found[-1] == "special-data"
