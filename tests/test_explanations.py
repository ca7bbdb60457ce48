"""The findings that any layer can get: each is named where it is true, with the right figures, and nowhere else."""

import numpy as np
import plain
import pytest
from support import failure_codes, passes, python_target, small_conv

from graph_validate import InputError, validate
from graph_validate.case.load import load_case
from graph_validate.targets.python import target_case

RNG = np.random.default_rng(0)
CODES = {"type": "qasymm8", "scale": 0.5, "offset": 120, "output-scale": 0.9, "output-offset": 130}
CASES = {
    "conv": ({}, {"input": (2, 6, 7, 5), "weights": (6, 3, 2, 5), "bias": (6,)}),
    "conv-nchw": ({"layout": "nchw"}, {"input": (1, 8, 6, 7), "weights": (12, 8, 2, 2), "bias": (12,)}),
    "fc": ({}, {"input": (9, 10), "weights": (7, 10), "bias": (7,)}),
    "fc-codes": (CODES | {"weights-scale": 0.004, "weights-offset": 125}, {"input": (12, 10), "weights": (7, 10)}),
    "add": ({}, {"input": (4, 5, 6), "other": (4, 5, 6)}),
    "add-codes": (CODES | {"other-scale": 0.3, "other-offset": 99}, {"input": (4, 5, 6), "other": (4, 5, 6)}),
    "max-pool": ({"layout": "nchw"}, {"input": (1, 6, 7, 9)}),
}


def findings(name, role=None, change=None, **more):
    """Of an output that was computed with this change to one tensor."""
    (keys, shapes), layer, rng = (
        CASES[name],
        name.removesuffix("-codes").removesuffix("-nchw"),
        np.random.default_rng(1),
    )
    draw = (lambda s: rng.integers(0, 256, s, np.uint8)) if "type" in keys else lambda s: rng.standard_normal(s, "f4")
    keys, tensors = keys | more, {role: draw(shape) for role, shape in shapes.items()}
    case = target_case(load_case(layer, keys | tensors).params)
    with np.errstate(all="ignore"):
        actual = plain.layer(case, tensors | ({role: change(tensors[role])} if role in tensors else {}))
    actual = np.ascontiguousarray(actual)
    result = validate(layer, **keys, **tensors, actual=change(actual) if role == "output" else actual)
    assert result.verdict == "fail"
    return dict(result.findings)


def cut(memory, like):
    return np.resize(memory, like.shape).astype(like.dtype)


def padded(pitch):
    return lambda a: cut(np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, pitch - a.shape[-1])], constant_values=7), a)


def read_at(pitch):
    """Past the tensor lie other values, or zeros for the nchw conv, all of whose outputs read from there."""

    def change(a):
        memory = np.pad(
            a.ravel(), (0, a.size // a.shape[-1] * pitch - a.size), "wrap" if a.shape[1] != 8 else "constant"
        )
        return memory.reshape(-1, pitch)[:, : a.shape[-1]].reshape(a.shape)

    return change


def in_blocks(a):
    n, c, h, w = a.shape
    return cut(np.pad(a, ((0, 0), (0, -c % 4), (0, 0), (0, 0))).reshape(n, -1, 4, h, w).transpose(0, 1, 3, 4, 2), a)


def from_blocks(a):
    n, c, h, w = a.shape
    return np.resize(a, (n, -(-c // 4), h, w, 4)).transpose(0, 1, 4, 2, 3).reshape(n, -1, h, w)[:, :c]


TENSORS = [(name, role) for name, (_, shapes) in CASES.items() for role in (*shapes, "output")]


@pytest.mark.parametrize(("name", "role"), [pair for pair in TENSORS if "codes" not in pair[0]])
def test_swapped_bytes(name, role):
    assert f"the {role} are swapped" in findings(name, role, lambda a: a.byteswap())["byte-order"]


@pytest.mark.parametrize(
    ("name", "role", "change", "pitch"),
    [
        *((name, "output", change, 13) for name in CASES if name != "conv-nchw" for change in (padded, read_at)),
        *((name, "input", read_at, 16) for name in CASES),
        ("fc", "weights", read_at, 12),
        ("fc-codes", "weights", read_at, 16),
        ("add", "other", padded, 8),
        ("add-codes", "input", padded, 9),
    ],
)
def test_a_pitch_in_both_directions(name, role, change, pitch):
    message = findings(name, role, change(pitch))["row-pitch"]
    assert (f"the {role} " in message, f"a pitch of {pitch}" in message) == (True, True)


@pytest.mark.parametrize("name", ["conv-nchw", "max-pool"])
@pytest.mark.parametrize("role", ["input", "output"])
@pytest.mark.parametrize("change", [in_blocks, from_blocks])
def test_channel_blocks_in_both_directions(name, role, change):
    message = findings(name, role, change)["channel-blocks"]
    assert (f"the {role} " in message, "blocks of 4" in message) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "role"), [pair for pair in TENSORS if pair[1] != "bias"])
def test_axes_in_another_order_in_both_directions(name, role):
    code = "weights-order" if role == "weights" else "layout-swapped"
    assert code in findings(name, role, lambda a: np.moveaxis(a, -1, 0).reshape(a.shape))
    assert code in findings(name, role, lambda a: np.moveaxis(a.reshape(a.shape[-1], *a.shape[:-1]), 0, -1))


@pytest.mark.parametrize("activation", ["none", "relu"])
@pytest.mark.parametrize(
    ("name", "role", "change", "code", "words"),
    [
        ("conv", "bias", lambda b: np.roll(b, 1), "bias-wrong", "in each channel"),
        ("conv", "output", lambda y: y + np.float32(0.25), "bias-wrong", "0.25"),
        ("conv", "output", lambda y: y * np.float32(1.5), "scale-wrong", "1.5"),
        ("conv", "output", lambda y: y * np.float32([1, 1, 3, 1, 1, 1]), "scale-wrong", "3 at c=2."),
        ("conv", "weights", lambda w: w * np.float32(0.75), "scale-wrong", "0.75"),
        ("add", "other", lambda b: b * np.float32(0.5), "scale-wrong", "other adds"),
        ("add-codes", "output", lambda y: np.uint8(np.minimum(y, 250) + 5), "bias-wrong", "offset"),
        ("fc-codes", "output", lambda y: np.uint8(np.rint((y - 130.0) / 2 + 130)), "scale-wrong", ""),
        ("conv", "input", np.zeros_like, "input-ignored", "zero"),
        ("max-pool", "output", np.ones_like, "input-ignored", "every value is 1"),
    ],
)
def test_constants_and_factors(name, role, change, code, words, activation):
    found = findings(name, role, change, activation=activation)
    assert (list(found)[-1], words in found[code]) == (code, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(3))
def test_noise_gets_no_cause(name, seed):
    def noisy(y):
        return (y + np.random.default_rng(seed).integers(-9, 10, y.shape)).astype(y.dtype)

    assert list(findings(name, "output", noisy)) == ["everywhere"]


def test_noise_from_a_layer_with_indices_gets_no_cause():
    x, indices = RNG.standard_normal((9, 20), "f4"), np.int32([[1, 8, 0], [3, 3, 7]])
    result = validate("gather", input=x, indices=indices, axis=0, actual=RNG.standard_normal((2, 3, 20), "f4"))
    assert (result.verdict, list(dict(result.findings))) == ("fail", ["everywhere"])


def spoiled(place):
    def change(y):
        y[place] += RNG.uniform(3, 9, y.shape).astype(y.dtype)[place]
        return y

    return change


@pytest.mark.parametrize(
    ("name", "place", "code", "words"),
    [
        ("conv-nchw", np.s_[:, 3:8], "band", "axis c: 3 to 7, of 12"),
        ("conv-nchw", np.s_[:, [0, 3, 4, 7, 9]], "some-channels", "5 of the 12 output channels: c=0, 3, 4, 7, 9."),
        ("conv-nchw", np.s_[:, :, 1:3], "band", "axis h: 1 to 2"),
        ("fc", np.s_[4:8], "band", "axis n: 4 to 7"),
        ("fc", np.s_[1:], "later-images", "after the first"),
        ("add", np.s_[:, :, 1:4], "band", "axis k: 1 to 3"),
        ("add", np.s_[:, [0, 3]], "some-indices", "j=0, 3"),
    ],
)
def test_bands_and_sets(name, place, code, words):
    found = findings(name, "output", spoiled(place))
    assert (list(found), words in found[code]) == ([code], True)


@pytest.mark.parametrize(("before", "after", "words"), [(1, 0, "0 at the top and 1"), (0, 1, "1 at the top and 0")])
def test_the_padding_side_is_the_one_that_the_kernel_used(before, after, words):
    pads = {"padding_top": before, "padding_bottom": after}
    assert words in dict(validate("conv", target=python_target("padding_side"), **pads).findings)["padding-side"]


def test_a_big_endian_input_does_not_get_the_reference_blamed():
    tensors = small_conv()
    codes = failure_codes("conv", **tensors | {"input": tensors["input"].byteswap()})
    assert ("byte-order" in codes, "operand-off" in codes, "reference-off" in codes) == (True, True, False)
    assert failure_codes("conv", **tensors | {"reference": tensors["reference"].byteswap()})[0] == "reference-off"


def test_two_right_files_that_differ():
    tensors = small_conv()
    actual = tensors["reference"].copy()
    assert passes("conv", **tensors, actual=actual).findings == []
    actual.flat[:3] = np.nextafter(actual.flat[:3], 99)
    assert "differ in 3 of 192" in dict(passes("conv", **tensors, actual=actual).findings)["files-differ"]


@pytest.mark.parametrize(("data_type", "flag"), [("f32", "ulps"), ("qsymm16", "abs-tolerance")])
def test_an_approximate_exp_gets_the_limit_that_would_pass(data_type, flag):
    keys = {"target": python_target("short_exp"), "type": data_type}
    limit = dict(validate("softmax", **keys).findings)["approximate"].partition(f"--{flag} ")[2].split()[0]
    passes("softmax", **keys, **{flag: limit})
    assert flag != "ulps" or failure_codes("softmax", **keys, ulps=int(limit) // 2)


@pytest.mark.parametrize(("lanes", "period"), [(3, 3), (3, 6), (5, 10), (32, 32), (64, 64), (64, 32), (128, 128)])
def test_running_sums_pass_on_positive_input_against_a_square_wave(lanes, period):
    x = np.random.default_rng(0).uniform(0.5, 1, (40, 3840)).astype(np.float32)
    wave = np.where(np.arange(3840) % period < period // 2, 1, -(period // 2) / (period - period // 2))
    w = (np.random.default_rng(1).uniform(0.9, 1, (6, 3840)) * wave).astype(np.float32)
    in_lanes = np.add.accumulate((x[:, None] * w).reshape(40, 6, -1, lanes), 2)[:, :, -1]
    passes("fc", input=x, weights=w, actual=np.add.accumulate(in_lanes, -1)[..., -1])
    one_lost = x[:, 1:].astype(float) @ w[:, 1:].T
    assert failure_codes("fc", input=x, weights=w, actual=one_lost.astype(np.float32))


def test_sums_that_round_toward_zero_get_a_hint():
    x, w = (np.random.default_rng(seed).uniform(-1, 1, (24, 2048)).astype(np.float32) for seed in (0, 1))
    total = np.zeros((24, 24), np.float32)
    for at in range(2048):
        exact = total + np.outer(x[:, at].astype(float), w[:, at])
        total = exact.astype(np.float32)
        total = np.where(np.abs(total) > np.abs(exact), np.nextafter(total, np.float32(0)), total)
    assert failure_codes("fc", input=x, weights=w, actual=total) == ["tensor-wide", "rounds-toward-zero"]


def test_a_shape_error_shows_how_the_size_follows():
    with pytest.raises(InputError, match=r"same, its size is ceil\(height 6 / stride 2\) = 3 by ceil\(width 7"):
        validate("conv", **small_conv(), padding_mode="same", stride_y=2)


@pytest.mark.parametrize("keys", [{}, {"weights-layout": "hwim"}])
def test_depthwise_weights_as_a_grouped_convolution_has_them(keys):
    weights = np.arange(288.0).reshape(3, 3, 1, 32)
    case = load_case("depthwise", {"input": np.ones((1, 5, 5, 32)), "weights": weights, **keys})
    np.testing.assert_array_equal(case.files["weights"], weights.reshape(1, 3, 3, 32))


def test_a_factor_close_to_one_has_its_digits():
    x = RNG.uniform(1, 2, 300).astype("f4")
    assert "times a constant: 1.000004" in str(validate("neg", input=x, actual=x * np.float32(-1.0000042)))
