"""What a pass in 16 bits rests on, the data that few tools draw, and the causes that must and must not be named."""

import json
from functools import partial

import numpy as np
import pytest
from models import floats, node, not_passed, onnx_model, onnx_run, results, save
from support import is_within_limits
from test_formula_limits import judged, one_by_one

from graph_validate import formula, operand, ops, validate
from graph_validate.verify import effort

F16, F32 = np.float16, np.float32


def wide(kernel):
    return lambda **tensors: kernel(**{role: x.astype(F32) for role, x in tensors.items()})


def codes(result):
    return [finding.code for finding in result.findings]


def message(result, code):
    return dict(result.findings)[code]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def dense(input, weights, bias):
    return input @ weights.T + bias


@pytest.mark.parametrize(("dtype", "grade"), [(F32, "mixed"), (F16, "half")])
def test_the_report_says_which_grade_held(dtype, grade):
    result = judged("sum", lambda input: one_by_one(input.astype(dtype)), type="f16", shape=[64, 300])
    assert (result.verdict, result.passes[0].grade) == ("pass", grade)
    assert f"grade     {grade}: " in str(result)
    assert judged("sum", lambda input: input.sum(-1), shape=[64, 300]).passes[0].grade is None


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "pass"), (1.004, "pass"), (1.05, "inconclusive"), (0.57, "inconclusive")]
)
def test_an_error_that_only_f16_sums_excuse_must_be_small_in_a_file(factor, verdict):
    x = floats(8, 3136, low=0).astype(F16)
    result = validate("mean", type="f16", input=x, actual=(x.astype(F32).mean(-1) * factor).astype(F16))
    assert result.verdict == verdict
    assert verdict == "pass" or "would also have passed outputs 5% too large" in message(result, "weak-evidence")


@pytest.mark.parametrize("factor", [0, 1.5])
def test_a_peak_in_one_row_hides_no_fault_in_another(factor):
    x = floats(2, 4096).astype(F16)
    x[0, 7] = 20
    actual = softmax(x.astype(F32)) * [[1], [factor]]
    assert validate("softmax", type="f16", input=x, actual=actual.astype(F16)).verdict in ("fail", "inconclusive")


def test_a_large_channel_hides_no_fault_in_the_others():
    x = (floats(8, 3136, low=0) * ([[1000]] + [[1]] * 7) / 100).astype(F16)
    actual = x.astype(F32).mean(-1) * ([1] + [0.57] * 7)
    assert validate("mean", type="f16", input=x, actual=actual.astype(F16)).verdict == "inconclusive"


@pytest.mark.slow
def test_a_row_that_could_overflow_f16_is_judged_all_the_same():
    keys = {"input": floats(16, 768).astype(F16), "weights": np.ones(768, F16), "type": "f16", "no_bias": True}
    keys["input"][0, 5] = 300
    x = keys["input"].astype(F32)
    actual = (x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)).astype(F16)
    assert validate("rms-norm", **keys, actual=actual).passes[0].compared == actual.size
    actual[0] = np.nan
    assert validate("rms-norm", **keys, actual=actual).verdict in ("fail", "inconclusive")
    assert validate("rms-norm", **keys, actual=actual, accumulator="f32").verdict == "fail"


def test_a_subnormal_result_may_be_flushed_but_not_be_any_other():
    keys = {"type": "f16", "accumulator": "f32", "input": (4 * floats(1, 32000)).astype(F16)}
    right = softmax(keys["input"].astype(F32))
    assert validate("softmax", **keys, actual=(right * (right > 2**-14)).astype(F16)).verdict == "pass"
    assert validate("softmax", **keys, actual=np.maximum(right, 5e-5).astype(F16)).verdict == "fail"


def test_an_earlier_flush_may_take_a_step_below_the_smallest_normal():
    def flush(values):
        return values * (np.abs(values) >= 2**-126)

    x = F32([-0.9, 11.2, 20, 9.7]) * F32(2**-126)
    keys = {"input": x, "no_weights": True, "epsilon": 1e-6}
    actual = flush(flush(x) - flush(x).mean()) * F32(1000)
    assert actual[1] == 0
    assert is_within_limits("layer-norm", **keys, actual=actual)
    assert not is_within_limits("layer-norm", **keys, actual=actual * F32([1, 1, 0, 1]))


@pytest.mark.parametrize("data_type", ["f16", "bf16"])
def test_a_sum_may_be_rounded_before_its_bias(data_type):
    def kernel(input, weights, bias):
        return (input.astype(F32) @ weights.T.astype(F32)).astype(bias.dtype).astype(F32) + bias

    assert judged("fc", kernel, type=data_type, accumulator="f32", width=300).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize("change", [lambda scores: 1.06 * scores, lambda scores: 30 * np.tanh(scores / 30)])
def test_scores_that_are_a_little_off_show_in_bf16(change):
    kernel = wide(lambda input, key, value: softmax(change(input @ key.mT / F32(4))) @ value)
    result = judged("attention", kernel, type="bf16", shape=[1, 2, 1, 16], key_shape=[1, 1, 300, 16])
    assert (result.verdict, result.has("scale-wrong")) == ("fail", False)


def test_a_wrong_epsilon_shows_in_a_long_f16_row():
    kernel = wide(
        lambda input, weights, bias: input / np.sqrt((input**2).mean(-1, keepdims=True) + 1e-3) * weights + bias
    )
    assert judged("rms-norm", kernel, type="f16", shape=[64, 2048]).has("epsilon-misplaced")


def test_the_ends_of_a_long_f16_model_are_held_to_f32_sums_first():
    nodes = [
        node(kind, f"t{at}" + " w" * (kind == "MatMul"), f"t{at + 1}")
        for at, kind in enumerate(["MatMul", "Tanh"] * 15)
    ]
    x = floats(8, 256).astype(F16)
    w = np.linalg.qr(floats(256, 256, seed=1))[0].astype(F16)
    model = onnx_model(nodes, {"t0": x}, {"w": w})
    assert not_passed(model, save({"t0": x, "t30": onnx_run(model, {"t0": x})["t30"]})) == {}


def test_a_file_of_real_f16_sums_passes_under_limits_that_can_fail():
    x, w = floats(4, 4096).astype(F16), (floats(64, 4096, seed=1) / 32).astype(F16)
    result = validate("fc", type="f16", input=x, weights=w, actual=one_by_one(x[:, None] * w))
    assert (result.verdict, result.passes[0].grade) == ("pass", "half")


def test_a_lost_part_of_a_sum_is_named_where_a_bias_hides_it():
    x, w, bias = floats(4, 300).astype(F16), (floats(64, 300, seed=1) / 16).astype(F16), np.full(64, 9, F16)
    actual = dense(x.astype(F32), w.astype(F32) * (np.arange(300) % 16 > 0), bias).astype(F16)
    result = validate("fc", type="f16", input=x, weights=w, bias=bias, actual=actual)
    assert result.verdict != "pass"


def net_with_a_faint_branch(gain):
    nodes = [node("MatMul", "x w", "h"), node("Tanh", "h", "t"), node("Mul", "t small", "u"), node("Add", "u x", "v")]
    nodes.append(node("Sigmoid", "v", "y"))
    feeds = {"x": floats(8, 16, low=0) + 1}
    model = onnx_model(nodes, feeds, {"w": floats(16, 16, seed=1), "small": F32([gain])})
    return model, save(feeds | {"y": onnx_run(model, feeds)["y"]})


def test_an_operator_whose_faults_its_group_hides_is_not_counted():
    assert not_passed(*net_with_a_faint_branch(0.01)) == {}
    assert not_passed(*net_with_a_faint_branch(1e-6)) == dict.fromkeys(range(3), "inconclusive")
    assert "could be grossly wrong" in str(results(*net_with_a_faint_branch(1e-6))["0:matmul"])


@pytest.mark.parametrize("layer", ["tanh", formula(x="m n")(lambda x: np.tanh(2 * x))])
def test_no_limit_reaches_past_a_functions_range(layer):
    def kernel(input=None, x=None):
        y = np.tanh(2 * x if input is None else input)
        return np.where(y == 1, 1 + 2**-20, y)

    result = judged(layer, kernel, ulps=100)
    assert codes(result)[0] == "input-range"
    assert "approximate" not in codes(result)


def online_softmax(input, guarded):
    top, total = np.full_like(input[..., :1], -np.inf), 0
    for start in range(0, input.shape[-1], 8):
        new = np.maximum(top, (tile := input[..., start : start + 8]).max(-1, keepdims=True))
        safe = np.where(new == -np.inf, 0, new) if guarded else new
        top, total = new, total * np.exp(top - safe) + np.exp(tile - safe).sum(-1, keepdims=True)
    return np.exp(input - top) / total


@pytest.mark.parametrize("layer", ["softmax", formula(input="m n")(lambda input: softmax(input))])
def test_a_softmax_gets_padding_of_minus_inf(layer):
    assert judged(layer, partial(online_softmax, guarded=True)).verdict == "pass"
    assert "-inf" in message(judged(layer, partial(online_softmax, guarded=False)), "special-data")
    assert judged(layer, partial(online_softmax, guarded=False), finite_math=True).verdict == "pass"


def leaks_into_the_row_before(input, weights, bias):
    """It reads one value past each row, under a weight of zero."""
    return dense(input, weights, bias) + 0 * np.roll(input[:, :1], -1, 0)


DENSE = formula(input="m k", weights="n k", bias="n")(dense)


@pytest.mark.parametrize(
    ("layer", "kernel", "keys"),
    [
        ("fc", lambda **t: np.nan_to_num(dense(**t)), {}),
        ("fc", leaks_into_the_row_before, {"batch": 5}),
        (DENSE, lambda **t: np.nan_to_num(dense(**t)), {}),
        (DENSE, leaks_into_the_row_before, {}),
        ("sigmoid", lambda input: 1 / (1 + np.exp(-np.fmax(input, -200))), {}),
        ("sum", lambda input: np.nansum(input, -1), {}),
        ("add", lambda input, other: np.nan_to_num(input) + other, {}),
    ],
)
def test_a_nan_neither_vanishes_nor_spreads(layer, kernel, keys):
    assert [each.name for each in judged(layer, kernel, diagnose=False, **keys).passes if each.failed] == ["nan"]
    assert judged(layer, kernel, finite_math=True, **keys).verdict == "pass"


@pytest.mark.parametrize(
    ("layer", "kernel"),
    [
        ("relu", lambda input: np.fmax(input, 0)),
        (formula(x="m n")(lambda x: np.maximum(x, 0)), lambda x: np.fmax(x, 0)),
        (formula(x="m n")(lambda x: np.where(x > 0, x, 0)), lambda x: np.where(x <= 0, 0, x)),
        (formula(x="m n")(lambda x: x.max(-1)), lambda x: np.fmax.reduce(x, -1)),
        (formula(x="n n")(lambda x: x * np.tri(len(x))), lambda x: np.tril(x)),
        (formula(x=operand("m n", low=1, high=2))(lambda x: 1 / x), lambda x: 1 / np.fmax(x, 1)),
        (formula(x="m n", keep=operand("m n", "bool"))(lambda x, keep: np.where(keep, x, 0)), lambda x, keep: x * keep),
        (formula(x="m n")(lambda x: x.cumsum(-1)), lambda x: x @ np.tri(x.shape[1], dtype=F32).T),
        ("fc", lambda **t: np.where(np.isnan(y := dense(**t)), -np.inf, y)),
        ("fc", lambda **t: np.fmin(dense(**t), np.finfo(F32).max)),
    ],
)
def test_a_nan_may_be_lost_at_a_maximum_a_comparison_or_a_mask(layer, kernel):
    assert judged(layer, kernel).verdict == "pass"


def test_a_causal_mask_may_be_added_to_scores_with_nan():
    def kernel(input, key, value):
        return softmax(input @ key.mT / F32(3) + np.triu(np.full((7, 7), -np.inf, F32), 1)) @ value

    assert judged("attention", kernel, shape=[1, 2, 7, 9], causal=True).verdict == "pass"


def test_with_finite_math_a_files_nan_is_not_judged():
    x = floats(8, 9)
    x[0, 0], x[1, 1] = np.nan, np.inf
    keys = {"input": x, "actual": np.nan_to_num(x, posinf=0).sum(-1)}
    assert validate("sum", **keys).verdict == "fail"
    assert validate("sum", **keys, finite_math=True).passes[0].compared == 6


@pytest.mark.parametrize(
    ("layer", "kernel"),
    [
        ("fc", dense),
        ("mul", lambda input, other: input * other),
        ("mean", lambda input: input.mean(-1)),
        ("rms-norm", lambda input, weights, bias: ops.rms_norm(input, weights, bias)),
        (DENSE, dense),
    ],
)
def test_f16_results_underflow(layer, kernel):
    def storing(small, **tensors):
        y = wide(kernel)(**tensors)
        return np.where((np.abs(y) < 2**-15) & (y != 0), small, y)

    assert judged(layer, partial(storing, 0), type="f16").verdict == "pass"
    assert judged(layer, partial(storing, 6e4), type="f16", diagnose=False).verdict == "fail"


@pytest.mark.parametrize("layer", ["mean", formula(input="m n")(lambda input: input.mean(-1))])
def test_a_running_mean_passes(layer):
    def kernel(input):
        mean = np.zeros(input.shape[:-1], F32)
        for count in range(input.shape[-1]):
            mean += (input[..., count] - mean) / F32(count + 1)
        return mean

    assert (
        judged(layer, kernel, **({"shape": [64, 300]} if layer == "mean" else {"set": "m=64,n=300"})).verdict == "pass"
    )


def test_a_folded_factor_over_a_filter_with_one_live_term_passes():
    x, w, b = 0.11 + floats(1, 480, 3, 8) / 50, floats(16, 480, 1, 1, seed=1) / 4, floats(16, seed=2)
    w[:8], w[:8, 0], b[:8] = 0, 1e-20, -0.11e-20
    nodes, factor = [node("Conv", "x w b", "h"), node("Mul", "c h", "y")], F32(3.1731684)
    folded = ops.conv(x, w * factor, b * factor, layout="nchw")
    assert (
        not_passed(onnx_model(nodes, {"x": x}, {"w": w, "b": b, "c": F32([factor])}), save({"x": x, "y": folded})) == {}
    )


def losing(lost):
    return lambda input, weights, bias: dense(input, weights * ~lost(np.arange(input.shape[1])), bias)


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        (lambda at: at % 16 >= 70 % 16, "of 16 lanes, those that the last products do not reach"),
        (lambda at: (at % 8 < 6) & (at < 64), "of 8 lanes, those that the last products reach are wiped"),
        (lambda at: at < 64, "all but the last block of 8"),
        (lambda at: at // 16 == 2, "the products 32 to 47 are left out"),
        (lambda at: at % 4 == 1, "lane 1 of 4"),
        (lambda at: at == 41, "product 41 is left out"),
    ],
)
def test_lost_terms_are_named(lost, words):
    assert words in message(judged("fc", losing(lost), width=70), "terms-dropped")


@pytest.mark.parametrize(
    ("step", "axis", "words"), [(1, 0, "by 1 toward the end of axis i"), (-3, 1, "by 3 toward the start of axis j")]
)
def test_a_shifted_output_is_named(step, axis, words):
    assert words in message(judged("exp", lambda input: np.roll(np.exp(input), step, axis), shape=[9, 31]), "shifted")


def test_a_frame_is_named_with_its_width():
    x, w = floats(1, 16, 16, 3), floats(4, 1, 1, 3)
    actual = np.pad(ops.conv(x, w)[:, 2:-2, 2:-2], ((0, 0), (2, 2), (2, 2), (0, 0)))
    assert "2 pixels wide" in message(validate("conv", input=x, weights=w, actual=actual), "border")
    assert "axes j and k that is 2 wide" in message(validate("neg", input=ops.conv(x, w), actual=-actual), "border")


def test_the_scale_of_a_neighbouring_block_is_named():
    x, w, scales = floats(4, 96), (floats(6, 96) * 7).astype(np.int8), floats(6, 3, low=0) + F32(0.5)
    actual = x @ (w * scales[:, [1, 2, 2]].repeat(32, 1)).T
    keys = {"weights_type": "int4", "weights_block": 32, "weights_scale": scales.tolist()}
    assert "scale of the next one" in message(validate("fc", input=x, weights=w, actual=actual, **keys), "block-wrong")


def test_a_function_that_is_cut_off_gets_its_range_and_no_cause():
    result = judged("sigmoid", wide(lambda input: np.where(np.abs(input) > 5, input > 0, 1 / (1 + np.exp(-input)))))
    assert codes(result) == ["input-range"]
    worst = result.passes[0].worst[0]
    assert 5 < abs(worst.input) < 5.1
    assert f"for {worst.input:.9g}, got" in str(result)


def test_an_output_of_zeros_is_called_so():
    assert "all zero" in message(judged(DENSE, lambda **t: 0 * dense(**t), finite_math=True), "input-ignored")


def test_a_passing_report_has_no_relative_error_past_1():
    result = judged("gelu", lambda input: ops.gelu(input) + F32(1e-7) * (input < -9))
    assert result.verdict == "pass"
    assert max(each.max_rel_error for each in result.passes) <= 1


def test_the_search_ends_by_its_work_and_not_by_the_clock(monkeypatch):
    monkeypatch.setattr(effort, "BUDGET", 1e6)
    reports = [judged("fc", losing(lambda at: at == 30)).to_dict() for _ in range(2)]
    assert json.dumps(reports[0]) == json.dumps(reports[1])
    assert reports[0]["findings"][-1]["code"] == "diagnosis-skipped"


def rms(x, kept=1):
    return x / np.sqrt((x**2 * kept).mean(-1, keepdims=True) + 1e-5)


def shares(x, kept=1):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / (powers * kept).sum(-1, keepdims=True)


@pytest.mark.slow
@pytest.mark.parametrize("data_type", ["f16", "bf16"])
@pytest.mark.parametrize("function", [rms, shares])
def test_one_lost_term_shows_in_the_middle_of_a_formulas_long_row(function, data_type):
    keys, declared = {"type": data_type, "set": "m=4,n=2048"}, formula(x="m n")(lambda x: function(x))
    assert judged(declared, wide(function), **keys).verdict == "pass"
    lossy = wide(partial(function, kept=np.arange(2048) != 1237))
    assert judged(declared, lossy, diagnose=False, **keys).verdict == "fail"
