"""Where and why."""

import pytest
from support import CAUSE_CODES, failure_codes, python_target, report

FLOAT_AND_CODES = ("f32", "f16", "qasymm8")
SAME = {"padding_mode": "same"}
# For each cause: the layer, the types and the keys on which the kernel of that name shows it.
CAUSES = {
    "bias-missing": ("conv", FLOAT_AND_CODES, {}),
    "bias-doubled": ("depthwise", FLOAT_AND_CODES, {"layout": "nchw"}),
    "activation-wrong": ("fc", FLOAT_AND_CODES, {"activation": "relu6"}),
    "kernel-flipped": ("conv", FLOAT_AND_CODES, {}),
    "kernel-transposed": ("depthwise", FLOAT_AND_CODES, {}),
    "padding-side": ("conv", FLOAT_AND_CODES, {"weights_height": 2, **SAME}),
    "window-steps": ("conv", ("f32",), {"dilation_x": 2}),
    "padding-code-zero": ("conv", ("qasymm8", "qasymm8_signed", "qsymm16"), SAME),
    "offset-ignored": ("conv", ("qasymm8",), {}),
    "offset-negated": ("fc", ("qasymm8", "qasymm8_signed"), {}),
    "offset-off-by-one": ("conv", ("qasymm8", "qsymm16"), {}),
    "truncation": ("conv", ("qasymm8", "qasymm8_signed", "qsymm16"), {}),
    "wrap-around": ("depthwise", ("qasymm8", "qasymm8_signed", "qsymm16"), {}),
    "multiplier-flushed": ("conv", ("qasymm8",), {"no_bias": True, "channels": 64}),
    "first-scale-only": ("conv", ("qasymm8_signed",), {"per_channel": True}),
    "16-bit-saturation": ("conv", ("qasymm8", "qasymm8_signed"), {}),
    "accumulator-overflow": ("fc", ("qsymm16",), {"width": 1024, "weights_type": "qasymm8_signed", "batch": 4}),
    "reduced-precision": ("conv", ("f32",), {}),
    "depth-multiplier-order": ("depthwise", FLOAT_AND_CODES, {"depth_multiplier": 3}),
    "flatten-order": ("fc", FLOAT_AND_CODES, {"height": 2, "width": 3, "channels": 5}),
    "space-to-depth-order": ("space-to-depth", FLOAT_AND_CODES, {}),
    "layout-swapped": ("conv", FLOAT_AND_CODES, {}),
    "weights-order": ("conv", FLOAT_AND_CODES, {}),
    "stale-weights": ("fc", FLOAT_AND_CODES, {"weights_as_inputs": True}),
    "terms-dropped": ("conv", FLOAT_AND_CODES, {}),
    "first-image-reused": ("conv", FLOAT_AND_CODES, {"batch": 3}),
}


@pytest.mark.parametrize("code", sorted(CAUSE_CODES))
def test_each_mistake_is_named_and_no_other(code):
    layer, types, keys = CAUSES[code]
    target = python_target(code.removeprefix("16-bit-").replace("-", "_"))
    for data_type in types:
        assert CAUSE_CODES & set(failure_codes(layer, target=target, type=data_type, **keys)) == {code}


@pytest.mark.parametrize("data_type", FLOAT_AND_CODES)
@pytest.mark.parametrize(
    "code",
    ["one-element", "last-column", "last-row", "one-channel", "channel-tail", "one-image", "border", "everywhere"],
)
def test_each_place_is_named_with_no_cause(code, data_type):
    assert failure_codes("conv", target=python_target(code.replace("-", "_")), type=data_type, batch=2, **SAME) == [
        code
    ]


def test_places_along_different_axes_are_named_together():
    assert failure_codes("conv", target=python_target("one_pixel"), batch=2) == ["one-pixel", "one-image"]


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
