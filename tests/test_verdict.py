"""No false pass, and no false alarm."""

import numpy as np
import plain
import pytest
from support import failure_codes, is_within_limits, passes, python_target, small_conv

from graph_validate import validate
from graph_validate.core.dtypes import TYPES, numpy_dtype

DEEP = {"height": 4, "width": 4, "channels": 512, "ofm": 5}


def finding_codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, ["random", "exact", "precision", "range"]),
        ({"type": "qsymm16"}, ["random", "exact", "extremes", "edges"]),
        ({"input_range_low": 0}, ["user"]),
        ({"abs_tolerance": 0.01}, ["random"]),
    ],
)
def test_each_pass_compares_at_least_256_values(keys, names):
    result = passes("fc", num_outputs=3, **keys)
    assert [report.name for report in result.passes] == names + ["nan"] * (not keys)
    assert min(report.compared for report in result.passes[: len(names)]) >= 256


@pytest.mark.slow
@pytest.mark.parametrize(("data_type", "activation"), list(zip(TYPES, ["none", "relu", "relu6"] * 2, strict=True)))
def test_one_tap_lost_in_one_output_of_a_deep_sum(data_type, activation):
    keys = {"type": data_type, "activation": activation, **DEEP}
    assert failure_codes("conv", target=python_target("one_tap_lost_once"), **keys) == ["one-element"]


@pytest.mark.slow
@pytest.mark.parametrize("data_type", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("habit", ["narrow_sums", "flushing_lanes"])
def test_correct_kernels_pass_on_deep_sums(data_type, habit):
    passes("conv", target=python_target(habit, "plain"), type=data_type, channels=256, height=10, width=10, ofm=4)


def test_a_target_that_declines_multiplier_one_still_gets_an_exact_pass():
    keys = {"target": python_target("declines_multiplier_one"), "type": "qasymm8"}
    exact = passes("conv", **keys).passes[1]
    assert exact.scales["scale"] * exact.scales["weights-scale"] / exact.scales["output-scale"] == 0.5
    assert [report.failed for report in validate("conv", **keys, seed=1).passes][1]


def awkward(kind, shape, tiny, rng):
    normal = rng.standard_normal(shape)
    if kind == "non-finite":
        normal.flat[[3, normal.size // 2, -1]] = np.inf, np.nan, -np.inf
        return normal
    return {
        "constant": np.full(shape, 0.1),
        "positive": np.abs(normal),
        "sparse": normal * (rng.random(shape) < 0.1),
        "cancelling": 8 * (-1) ** np.arange(shape[-1]) + normal,
        "subnormal": normal * np.where(rng.random(shape) < 0.5, tiny / 4, 1),
    }[kind]


@pytest.mark.parametrize("kind", ["constant", "positive", "sparse", "cancelling", "subnormal", "non-finite"])
@pytest.mark.parametrize("data_type", ["f32", "f16"])
@pytest.mark.parametrize("kernel", ["neon", "narrow_sums", "flushing_lanes"])
def test_correct_kernels_pass_on_awkward_files_and_zeros_do_not(kind, data_type, kernel):
    rng, dtype = np.random.default_rng(0), numpy_dtype(data_type)
    x = awkward(kind, (1, 8, 8, 24), np.finfo(dtype).tiny, rng).astype(dtype)
    w = awkward(
        {"cancelling": "positive", "non-finite": "subnormal"}.get(kind, kind), (6, 3, 3, 24), np.finfo(dtype).tiny, rng
    )
    keys = {"input": x, "weights": w.astype(dtype), "type": data_type, "padding_mode": "same"}
    assert is_within_limits("conv", target=kernel if kernel == "neon" else python_target(kernel, "plain"), **keys)
    assert failure_codes("conv", target=python_target("zeros"), **keys)


@pytest.mark.parametrize(("fault", "data_type"), [("reduced_precision", "f32"), ("five_percent_high", "f16")])
@pytest.mark.slow
def test_the_tensor_wide_limit_sees_what_the_worst_case_bound_cannot(fault, data_type):
    rng = np.random.default_rng(0)
    x, w = (rng.uniform(-1, 1, shape).astype(numpy_dtype(data_type)) for shape in ((1, 8, 8, 512), (8, 3, 3, 512)))
    result = validate("conv", target=python_target(fault), type=data_type, input=x, weights=w)
    assert (result.verdict, result.passes[0].mismatches, finding_codes(result)[0]) == ("fail", 0, "tensor-wide")


def test_a_foreign_winograd_kernel_is_recognised_and_then_passes():
    target = python_target("winograd", "plain")
    assert "winograd-sized" in failure_codes("conv", target=target)
    passes("conv", target=target, method="winograd")
    passes("conv", target=target, method="winograd", input_range_low=0, weights_range_low=0)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["terms_dropped", "reduced_precision"])
def test_the_winograd_limit_still_catches_faults(fault):
    assert failure_codes("conv", target=python_target(fault), method="winograd", **DEEP)


@pytest.mark.slow
def test_winograd_in_f16_passes_only_within_the_limits_of_f32_sums():
    keys = {"method": "winograd", "type": "f16"}
    passes("conv", target=python_target("layer", "plain"), **keys, **DEEP)
    assert validate("conv", target=python_target("one_tap_lost_once"), **keys).verdict in ("fail", "inconclusive")
    assert validate("conv", target=python_target("five_percent_high"), **keys, **DEEP).verdict == "inconclusive"


def test_f16_sums_fail_a_claim_of_f32_sums():
    assert "f16-sums" in failure_codes(
        "conv", target=python_target("narrow_sums", "plain"), type="f16", accumulator="f32"
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"input": np.zeros((1, 4, 4, 2)), "weights": np.ones((3, 3, 3, 2))},
        {"input": -np.ones((1, 4, 4, 2)), "weights": np.ones((3, 3, 3, 2)), "activation": "relu"},
        {"input": np.full((1, 4, 4, 2), 99), "weights": np.full((3, 3, 3, 2), 99), "type": "qasymm8"},
        {
            "input": np.ones((1, 4, 4, 2)),
            "weights": np.ones((3, 3, 3, 2)),
            "type": "qasymm8",
            "output_scale": 1e4,
            "output_offset": 9,
        },
    ],
)
def test_data_that_proves_nothing_is_inconclusive(keys):
    assert validate("conv", **{"scale": 1, "weights_scale": 1, "output_scale": 1} | keys).verdict == "inconclusive"


def test_an_f16_sum_that_overflows_is_neither_passed_nor_blamed():
    keys = {
        "type": "f16",
        "input": np.float16([[6e4, 6e4, -6e4]]),
        "weights": np.float16([[1, 1, 1]]),
        "actual": np.float16([[np.inf]]),
    }
    assert [validate("fc", **keys, accumulator=name).verdict for name in ("f16", "f32")] == ["inconclusive", "fail"]


@pytest.mark.parametrize("value", [0.01, np.nan, np.inf])
@pytest.mark.parametrize("limits", [{}, {"abs_tolerance": 1e-4}, {"rel_tolerance": 1e-4}])
def test_one_changed_value_in_the_reference_fails(value, limits):
    tensors = small_conv()
    passes("conv", **tensors, **limits)
    tensors["reference"][0, 1, 2, 3] += value
    result = validate("conv", **tensors, **limits)
    assert result.verdict == "fail"
    assert [element.at for element in result.passes[-1].worst] == [{"n": 0, "h": 1, "w": 2, "c": 3}]


def test_a_failure_says_whether_the_target_or_the_file_is_off():
    tensors = small_conv()
    assert failure_codes("conv", **tensors, target=python_target("bias_missing"))[0] == "target-off"
    tensors["reference"] -= tensors["bias"]
    assert failure_codes("conv", **tensors) == ["reference-off", "everywhere", "bias-missing"]
    assert failure_codes("conv", **tensors, target=python_target("bias_missing"))[:2] == ["target-off", "reference-off"]


def test_nan_in_both_the_output_and_the_reference_is_no_match():
    tensors = small_conv()
    tensors["reference"][0, 0, 0, 0] = np.nan
    assert failure_codes("conv", **tensors, actual=tensors["reference"], abs_tolerance=1)


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ({"abs_tolerance": 0.4}, "fail"),
        ({"abs_tolerance": 0.6}, "pass"),
        ({"rel_tolerance": 0.04}, "fail"),
        ({"rel_tolerance": 0.06, "abs_tolerance": 0}, "pass"),
        ({"abs_tolerance": 0, "tolerance_num": 0.24}, "fail"),
        ({"abs_tolerance": 0, "tolerance_num": 0.25}, "pass"),
        ({"tolerance_num": 0.25}, "pass"),
        ({"tolerance": "acl"}, "fail"),
        ({"tolerance": "acl", "target": "cl"}, "pass"),
    ],
)
def test_fixed_tolerances(limits, verdict):
    tensors = {
        "input": np.float32([[10]]),
        "weights": np.float32([[1], [2], [3], [4]]),
        "actual": np.float32([[10.5, 20, 30, 40]]),
    }
    assert validate("fc", **tensors, **limits).verdict == verdict


def test_a_zero_tolerance_on_codes_admits_right_rounding_and_nothing_else():
    keys = {"type": "qasymm8", "abs_tolerance": 0, "scale": 0.5, "weights_scale": 0.5, "output_scale": 1}
    passes("conv", **keys)
    assert failure_codes("conv", **keys, target=python_target("offset_off_by_one"))


def test_the_sign_of_zero_counts_where_values_are_only_moved():
    x = np.float32([[1, -0.0], [2, 3]]).reshape(1, 2, 2, 1)
    assert failure_codes("space-to-depth", input=x, actual=np.float32([1, 0, 2, 3])) == ["one-element"]


def test_a_file_from_before_narrowing_gets_that_slack_and_the_target_does_not():
    wide = {role: array.astype(np.float64) for role, array in small_conv().items()}
    result = passes("conv", **wide, type="f16", accumulator="f32")
    assert result.passes[1].abs_limit > 2 * result.passes[0].abs_limit
    case = result.case | {"activation": "none"}
    narrow = {role: wide[role].astype(np.float16) for role in ("input", "weights", "bias")}
    assert failure_codes(
        "conv", **narrow, actual=plain.layer(case, wide).astype(np.float16), type="f16", accumulator="f32"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "layer", "keys"),
    [
        ("products_in_16_bits", "conv", {"type": "qasymm8"}),
        ("narrows_without_saturating", "conv", {"type": "qasymm8_signed"}),
        ("truncates_to_f16", "conv", {"type": "f16"}),
        ("last_product_in_f16", "fc", {"width": 1027, "batch": 32, "num_outputs": 10}),
        (
            "wrap_around",
            "fc",
            {"type": "qasymm8", "width": 1, "batch": 20, "scale": 0.02, "weights_scale": 0.005, "output_scale": 0.05},
        ),
        ("one_tap_lost_once", "conv", {"type": "qasymm8", "height": 4, "width": 4, "channels": 1500, "ofm": 64}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_faults_that_ordinary_data_hides(fault, layer, keys, seed):
    assert failure_codes(layer, target=python_target(fault), seed=seed, **keys)


@pytest.mark.parametrize(("data_type", "output_scale"), [("qasymm8", 0.001), ("qsymm16", 0.05)])
def test_a_kernel_that_sums_codes_in_float32_passes_under_given_scales(data_type, output_scale):
    scales = {"scale": 0.02, "weights_scale": 0.005, "output_scale": output_scale}
    passes("fc", target=python_target("dequantising", "plain"), type=data_type, width=512, batch=8, **scales)


def test_eight_lanes_pass_on_sums_that_cancel_between_them():
    rng = np.random.default_rng(0)
    x, w = (rng.uniform(0.5, 1, shape).astype(np.float32) for shape in ((1, 6, 6, 512), (6, 3, 3, 512)))
    passes("conv", target=python_target("eight_lanes", "plain"), input=x, weights=w * (-1) ** (np.arange(512) // 4))


def test_an_overflow_behind_an_activation_is_not_blamed_either():
    tensors = {
        "input": np.float16([[-6e4, -6e4, 6e4, 6e4, 5]]),
        "weights": np.ones((1, 5)),
        "actual": np.float16([[0]]),
    }
    assert validate("fc", type="f16", activation="relu", **tensors).verdict == "inconclusive"
