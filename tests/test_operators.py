"""What is particular to the families beyond convolution."""

import ml_dtypes
import numpy as np
import pytest
from support import cli, failure_codes, passes, python_target

from graph_validate import InputError, validate
from graph_validate.case.load import load_case
from graph_validate.layers.table import FAMILIES, LAYERS, find_operator
from graph_validate.suite.sweep import draw_keys
from graph_validate.verify.passes import all_runs, passes_for


@pytest.mark.parametrize(
    ("layer", "keys", "message"),
    [
        ("mul", {"shape": [2, 3], "other_shape": [2]}, "do not broadcast"),
        ("matmul", {"shape": [2, 3], "other_shape": [4, 5]}, "do not multiply"),
        ("matmul", {"shape": [2, 2, 3], "other_shape": [3, 3, 5]}, "leading axes"),
        ("matmul", {"shape": [3]}, "two axes each"),
        ("matmul", {"output_type": "int32"}, "these operands take f32"),
        ("mean", {"axes": [3]}, "only the axes -3 to 2"),
        ("sum", {"axes": [0, -3]}, "names an axis twice"),
        ("average-pool", {"padding_top": 3}, "only padding"),
        ("transposed-conv", {"padding_top": 7}, "crop the whole output"),
        ("transposed-conv", {"padding_mode": "same", "padding_top": 2}, "padding-mode same gives 1"),
        ("clip", {"min": 2}, "above max"),
        ("layer-norm", {"type": "qasymm8"}, "takes the types f32, f16, bf16"),
        (
            "batch-norm",
            {"input": np.ones((2, 3)), "actual": np.ones((2, 3))},
            "needs the weights and mean and variance",
        ),
        ("attention", {"shape": [2, 3, 4]}, "must each be"),
        ("attention", {"key_shape": [1, 3, 9, 19]}, "do not divide"),
        ("attention", {"key_shape": [1, 2, 5, 19], "causal": True}, "would see none"),
        ("attention", {"mask_shape": [5]}, "does not broadcast"),
        ("pad", {"pad_before": [1]}, "one entry for each"),
        ("pad", {"pad_before": [2, 0, 0], "pad_mode": "reflect"}, "can add 1, not 2"),
        ("slice", {"starts": [5]}, "takes nothing"),
        ("slice", {"steps": [0]}, "holds 0"),
        ("transpose", {"perm": [0, 1, 1]}, "twice"),
        ("concat", {"other_shape": [3, 7, 6]}, "may differ only along"),
        ("concat", {"fourth_shape": [2, 7, 6]}, "no third"),
        ("gather", {"indices": np.array([11])}, "holds 11, but axis 0 has length 11"),
        ("depth-to-space", {"channels": 6}, "does not divide"),
        ("sigmoid", {"ulps": 3, "abs_tolerance": 1}, "Drop one"),
        ("fc", {"dynamic": True}, "needs a float type, with a weights-type"),
        ("fc", {"type": "qasymm8", "weights_type": "uint4"}, "takes qasymm8 or"),
        ("fc", {"weights_type": "uint4", "weights_offset": 16}, "within the codes"),
        ("fc", {"weights_type": "int4", "weights_block": 16, "weights_scale": [1, 2]}, r"13 x 3"),
        ("fc", {"weights_type": "uint4", "weights": np.full((2, 4), 200)}, "unpack"),
        ("fc", {"type": "qasymm8_signed", "narrow_weights": True, "weights": np.full((2, 4), -128)}, "rules out"),
    ],
)
def test_keys_that_do_not_fit(layer, keys, message):
    with pytest.raises(InputError, match=message):
        validate(layer, **keys)


def test_the_list_has_every_layer_and_the_help_is_one_screen():
    lines = cli("layers", code=0).stdout.splitlines()
    assert {line.split()[0] for line in lines if line.startswith(" ")} == set(LAYERS)
    assert set(FAMILIES) <= set(lines)
    assert ["attention", "neon", "cl", "onnxruntime", "ggml"] in [line.split() for line in lines]
    assert len(cli("--help", code=0).stdout.splitlines()) <= 24


@pytest.mark.parametrize("layer", LAYERS)
def test_a_sweep_reaches_past_16_bits_on_one_axis(layer):
    drawn = (draw_keys(find_operator(layer), {}, 0, index) for index in range(11, 1200, 12))
    specs = (spec for keys in drawn for spec in load_case(layer, keys).params.layer.specs.values())
    assert any(max(spec.shape) > 2**16 for spec in specs)


@pytest.mark.parametrize("layer", ["conv", "max-pool", "transposed-conv"])
def test_a_sweep_has_large_strides(layer):
    assert any(draw_keys(find_operator(layer), {}, 0, index)["stride-x"] > 8 for index in range(11, 1200, 12))


@pytest.mark.parametrize("data_type", ["qasymm8_signed", "qsymm16"])
def test_narrow_weights_keep_off_the_lowest_code_in_every_pass(data_type):
    operator = find_operator("conv")
    for narrow, lowest in ((True, -127), (False, -128)):
        case = load_case("conv", {"type": data_type, "weights-type": "qasymm8_signed", "narrow-weights": narrow})
        runs = (run for each in passes_for(operator.passes, case) for run in all_runs(case, each))
        assert min(run.tensors["weights"].min() for run in runs) == lowest


def test_a_switch_can_be_kept_off_in_a_sweep():
    for words, drawn in (([], True), (["--count-padding=false"], False)):
        assert (
            "--count-padding" in cli("sweep", "average-pool", *words, "--count=30", "--list", code=0).stdout
        ) == drawn


def test_a_target_from_before_narrow_weights_is_swept_without_them():
    drawn = (
        draw_keys(find_operator("conv"), {"target": python_target("zeros")}, 0, index) for index in range(11, 400, 12)
    )
    assert {keys.get("weights-type") for keys in drawn} <= {None, "qasymm8_signed"}


def test_a_default_of_8_bit_weights_leaves_a_suites_float_cases_alone():
    assert load_case("conv", {}, {"weights-type": "qasymm8_signed"}).params.layer.inputs["weights"].type == "f32"


BLOCKS = {
    "weights_type": "uint4",
    "weights_block": 2,
    "input": np.float32([[1, 10, 100]]),
    "weights": np.array([[9, 7, 15]]),
}


@pytest.mark.slow
def test_blocks_worked_out(target):
    # 0.5 * (1 - 10) + 2 * 100 * (15 - 12), where the last block is partial.
    keys = BLOCKS | {"weights_scale": [[0.5, 2]], "weights_offset": [[8, 12]]}
    passes("fc", **keys, **target, reference=np.float32([[595.5]]))
    assert validate("fc", **keys, actual=np.float32([[595.6]])).verdict == "fail"


def test_scales_from_a_file_stay_a_file_in_the_command():
    np.save("scales.npy", np.float16([[0.5, 2]]))
    weights = BLOCKS["weights"].astype(ml_dtypes.uint4)
    result = passes("fc", **BLOCKS | {"weights": weights}, weights_scale="scales.npy", actual=np.float32([[3039.5]]))
    assert "scales.npy" in result.reproduce


def quantising(rounding):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(-1, 1, (16, 256)).astype(np.float32), rng.integers(-8, 8, (32, 256))
    step = np.abs(x).max() / 127
    return {
        "weights_type": "int4",
        "weights_scale": 1,
        "input": x,
        "weights": w,
        "actual": np.float32(rounding(x / step) @ w.T * step),
    }


def test_dynamic_allows_a_rounded_input_and_no_more():
    passes("fc", **quantising(np.rint), dynamic=True)
    assert "input-quantised" in failure_codes("fc", **quantising(np.rint))
    assert "tensor-wide" in failure_codes("fc", **quantising(lambda steps: 2 * np.rint(steps / 2)), dynamic=True)


@pytest.mark.parametrize("data_type", ["f32", "f16"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.slow
def test_one_lost_term_shows_among_deep_blocks(data_type, dynamic):
    keys = {"weights_type": "uint4", "weights_block": 32, "width": 1000, "batch": 4, "num_outputs": 64}
    assert failure_codes("fc", type=data_type, dynamic=dynamic, target=python_target("one_input_lost"), **keys)


@pytest.mark.parametrize(("layer", "keys"), [("mean", {"axes": [0, 1]}), ("reduce-max", {"axes": [1, 0]})])
def test_a_python_target_may_return_a_scalar(layer, keys):
    passes(layer, **keys, input=np.float32([[1, 2], [3, 5]]), target=python_target("scalar"))


@pytest.mark.parametrize("data_type", ["qasymm8", "qsymm16", "f16", "bf16"])
def test_one_wrong_table_entry_shows_and_is_not_called_approximate(data_type):
    codes = failure_codes("tanh", type=data_type, target=python_target("one_table_entry"))
    assert "approximate" not in codes


def test_a_mistake_is_not_named_by_leaving_the_domain():
    # With the offset negated, every input is negative and has no root, so that nothing would be compared.
    codes = np.arange(-128, 128)
    keys = {"type": "qasymm8_signed", "scale": 1, "offset": -128, "output_scale": 0.1, "output_offset": -128}
    assert (
        failure_codes("sqrt", **keys, input=codes, actual=np.floor(np.sqrt(codes + 128) * 10) - 128)[-1] == "truncation"
    )


@pytest.mark.parametrize(("layer", "keys"), [("mean", {}), ("matmul", {"other": np.ones((4096, 1), np.float16)})])
def test_a_long_f16_sum_from_a_file_is_held_to_its_likely_error(layer, keys):
    x = np.random.default_rng(0).standard_normal((256, 4096)).astype(np.float16)
    right = x.astype(float).sum(1, keepdims=True) / (4096 if layer == "mean" else 1)
    passes(layer, type="f16", input=x, **keys, actual=right.astype(np.float16))
    assert "tensor-wide" in failure_codes(layer, type="f16", input=x, **keys, actual=(right / 8).astype(np.float16))


def test_a_long_f16_norm_from_a_file_passes_only_if_it_does_not_need_the_wide_limits():
    x = np.random.default_rng(0).standard_normal((2, 768)).astype(np.float16)
    keys = {"type": "f16", "input": x, "weights": np.ones(768, np.float16)}
    keys["actual"] = (x / np.sqrt(np.square(x, dtype=float).mean(1, keepdims=True) + 1e-5)).astype(np.float16)
    assert passes("rms-norm", **keys).findings == []
    keys["actual"] = keys["actual"] * np.float16(1.1)
    assert (result := validate("rms-norm", **keys)).verdict == "inconclusive"
    assert result.has("weak-evidence")
    assert validate("rms-norm", **keys, accumulator="f32").verdict == "fail"


@pytest.mark.parametrize(("cut_off", "verdict"), [(-125, "pass"), (-124.5, "fail")])
def test_exp_may_stop_one_power_above_the_subnormals(cut_off, verdict):
    """As Arm Compute Library's does."""
    x = np.append(np.linspace(-88, -85, 100), np.linspace(-2, 2, 200)).astype(np.float32)
    y = np.where(x < cut_off * np.log(2), 0, np.exp(x))
    assert validate("exp", input=x, actual=y).verdict == verdict


def test_between_two_nearest_pixels_either_is_right_and_no_value_between_them():
    """Output 3 lies at 3 x 1/3, which rounding may put on either side of pixel 1."""
    keys = {"input": np.float32([10, 20]).reshape(1, 1, 2, 1), "output_height": 1, "output_width": 6}
    keys |= {"coordinates": "asymmetric", "nearest_mode": "floor"}
    outputs = (np.float32([10, 10, 10, value, 20, 20]).reshape(1, 1, 6, 1) for value in (10, 20, 15, 25))
    found = [validate("resize-nearest", **keys, actual=each).verdict for each in outputs]
    assert found == ["pass", "pass", "fail", "fail"]
