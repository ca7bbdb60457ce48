"""ONNX's operators mean what their schemas say at the model's opset, and what we do not know is not judged."""

import tomllib

import numpy as np
import pytest
from models import codes, floats, node, not_passed, onnx_model, onnx_run, results, save, spoiled
from support import ROOT, need_modules

from graph_validate.core.errors import InputError

X, IMAGE, WHOLE = 3 * floats(2, 3, 4), floats(1, 2, 7, 9), codes(2, 3, 4, dtype=np.int32, top=9)
QUERY, KEY, VALUE = floats(2, 2, 4, 8), floats(2, 2, 6, 8), floats(2, 2, 6, 8, seed=1)
NONE, ONE_AND_A_HALF, SHRINK = np.float32([]), np.float32([1, 1, 1.5, 1.5]), np.float32([1, 1, 0.6, 0.4])
RULES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
CODED = codes(2, 3, 4, dtype=np.uint8), np.float32(0.05), np.uint8(3), np.float32(1 / 256), np.uint8(0)
MICROSOFT = {"domain": "com.microsoft"}


def row(kind, version, *inputs, **attrs):
    """The first input is fed, and the others are constants."""
    label = "-".join(map(str, (kind, version, inputs[0].dtype, *attrs.values())))
    return pytest.param(kind, version, inputs, attrs, id=label)


def single(kind, version, inputs, attrs):
    """Writes the model, and gives its feeds."""
    names = ["x", *("-" if each is None else f"c{place}" for place, each in enumerate(inputs[1:]))]
    constants = {name: each for name, each in zip(names[1:], inputs[1:], strict=True) if each is not None}
    onnx_model([node(kind, " ".join(names), "y", **attrs)], {"x": inputs[0]}, constants, version)
    return {"x": inputs[0]}


def verdict(feeds, y):
    return not_passed("net.onnx", save(feeds | {"y": y})).get(0, "pass")


def resize(version, *inputs, rule="half_pixel", **attrs):
    return row("Resize", version, IMAGE, *inputs, coordinate_transformation_mode=rule, **attrs)


AS_THE_RUNTIME_HAS_IT = [
    *(
        row(kind, opset, X, **axis)
        for kind in ("Hardmax", "Softmax")
        for opset in (11, 13)
        for axis in ({}, {"axis": 0})
    ),
    *(row("Resize", 10, IMAGE, ONE_AND_A_HALF, mode=mode) for mode in ("nearest", "linear")),
    row("Resize", 10, IMAGE, SHRINK, mode="linear"),
    row("Upsample", 7, IMAGE, scales=[1.0, 1.0, 1.5, 2.5], mode="linear"),
    row("Upsample", 9, IMAGE, ONE_AND_A_HALF),
    *(
        resize(19, None, scales, rule=rule, mode=mode)
        for rule in RULES.split()
        for mode, scales in (("cubic", ONE_AND_A_HALF), ("linear", SHRINK), ("nearest", ONE_AND_A_HALF))
    ),
    resize(11, NONE, SHRINK, rule="tf_half_pixel_for_nn", mode="nearest", nearest_mode="ceil"),
    resize(13, None, ONE_AND_A_HALF, mode="cubic", cubic_coeff_a=0.0, exclude_outside=1),
    *(resize(18, None, SHRINK, mode=mode, antialias=1) for mode in ("linear", "cubic")),
    resize(18, None, None, np.int64([5, 13]), mode="linear", axes=[3, 2], keep_aspect_ratio_policy="not_smaller"),
    resize(
        13,
        np.float32([0, 0, 0.1, -0.2, 1, 1, 0.9, 1.3]),
        None,
        np.int64([1, 2, 5, 13]),
        rule="tf_crop_and_resize",
        mode="linear",
        extrapolation_value=0.25,
    ),
    row("Attention", 23, QUERY, KEY, VALUE, is_causal=1, softcap=0.0),
    row("BatchNormalization", 7, X, *(floats(3, 4, seed=seed, low=0.1) for seed in range(4)), spatial=0),
    row("Clip", 9, X, min=0.0),
    *(row(kind, 16, X, alpha=0.0) for kind in ("Elu", "LeakyRelu", "ThresholdedRelu")),
    row("CumSum", 14, X, np.int32([1])),
    row("Div", 14, WHOLE, np.int32([2, -3, 4, -5])),
    row("GatherElements", 13, X, codes(2, 2, 3, dtype=np.int64, top=2), axis=1),
    row("GlobalMaxPool", 17, X),
    row("Pad", 13, WHOLE, np.int64([0, -1, 2, 0, 1, -1]), np.int32([3])),
    row("Pad", 18, WHOLE, np.int64([2, 1]), None, np.int64([-1]), mode="reflect"),
    row("Range", 11, np.int64([9]), np.int64([-2]), np.int64([-3])),
    row("ReduceSum", 13, WHOLE, noop_with_empty_axes=1),
    row("ReduceL1", 18, WHOLE, noop_with_empty_axes=1),
    row("ReverseSequence", 17, X, np.int64([1, 2, 1])),
    row("Scatter", 9, floats(3, 4), np.int64([[0, 2], [1, -3]]), floats(2, 2), axis=1),
    row("ScatterElements", 18, floats(3, 4), np.int64([[0, 2], [0, 2]]), floats(2, 2), reduction="add"),
    row("Slice", 13, WHOLE, *np.int64([[-9], [-9], [2], [-1]])),
    row("Softplus", 17, 300 * X),
    row("Unique", 11, np.float32([3, 1, 0, 1, 3]), sorted=0),
    row("LayerNormalization", 13, X, floats(4)),
    row("QLinearSoftmax", 17, *CODED, opset=11, **MICROSOFT),
    row("QLinearLeakyRelu", 17, *CODED, **MICROSOFT),
    row("QuickGelu", 17, X, **MICROSOFT),
    row("SkipLayerNormalization", 17, X / 1000, floats(2, 3, 4, seed=1) / 1000, floats(4), **MICROSOFT),
]


@pytest.mark.parametrize(("kind", "version", "inputs", "attrs"), AS_THE_RUNTIME_HAS_IT)
def test_onnx_runtimes_output_passes_and_a_spoiled_one_fails(kind, version, inputs, attrs):
    y = onnx_run("net.onnx", feeds := single(kind, version, inputs, attrs))["y"]
    assert (verdict(feeds, y), verdict(feeds, spoiled(y))) == ("pass", "fail")


SQUARE, COLUMN = codes(3, 3, dtype=np.int32), np.int32([-40, 3, 50])
SELU_OF_OPSET_1 = np.float32(1.0507) * np.where(X > 0, X, np.float32(1.6732) * np.expm1(X))


@pytest.mark.parametrize(
    ("kind", "version", "inputs", "attrs", "y"),
    [
        ("Add", 6, (SQUARE, COLUMN), {"broadcast": 1, "axis": 0}, SQUARE + COLUMN[:, None]),
        ("Equal", 6, (SQUARE, SQUARE[:, 0]), {"broadcast": 1, "axis": 0}, np.equal(SQUARE, SQUARE[:, :1])),
        ("Cast", 1, (X,), {"to": "INT32"}, X.astype(np.int32)),
        ("Concat", 1, (WHOLE, WHOLE), {}, np.concatenate([WHOLE, WHOLE], 1)),
        (
            "OneHot",
            11,
            (np.float32([1.6, -1, 9]), np.float32([2.5]), np.float32([2, 5])),
            {},
            np.float32([[2, 5], [2, 5], [2, 2]]),
        ),
        ("ReverseSequence", 10, (np.float32([[1, 2], [3, 4]]), np.int64([0, 2])), {}, np.float32([[1, 4], [3, 2]])),
        ("Selu", 1, (X,), {"consumed_inputs": [0]}, SELU_OF_OPSET_1),
        ("Tile", 1, (X, np.int64(2), np.int64(1)), {}, np.tile(X, (1, 2, 1))),
        ("Upsample", 1, (IMAGE,), {"height_scale": 2.0, "width_scale": 1.0}, IMAGE.repeat(2, 2)),
    ],
)
def test_what_some_onnx_runtime_does_not_load_or_gets_wrong(kind, version, inputs, attrs, y):
    feeds = single(kind, version, inputs, attrs)
    assert (verdict(feeds, y), verdict(feeds, spoiled(y))) == ("pass", "fail")


def test_hardmax_with_the_meaning_of_another_opset_fails():
    along_one_axis = np.float32(X.max(1, keepdims=True) == X)
    assert verdict(single("Hardmax", 13, [X], {"axis": 1}), along_one_axis) == "pass"
    assert verdict(single("Hardmax", 11, [X], {"axis": 1}), along_one_axis) == "fail"


def attended(seen):
    weights = np.exp(QUERY @ KEY.swapaxes(2, 3) / 8**0.5) * seen
    return np.float32(weights @ VALUE / weights.sum(-1, keepdims=True).clip(1e-30))


@pytest.mark.parametrize(("left", "right"), [(0, -1), (-1, 0), (0, 0), (2, 1)])
def test_the_window_of_attention(left, right):
    ahead = np.arange(6) - np.arange(4)[:, None]
    seen = ((left < 0) | (-ahead <= left)) & ((right < 0) | (ahead <= right))
    feeds = single("Attention", 25, (QUERY, KEY, VALUE), {"left_window_size": left, "right_window_size": right})
    assert (verdict(feeds, attended(seen)), verdict(feeds, attended(True))) == ("pass", "fail")


def test_the_last_query_sees_the_last_valid_key():
    feeds = single("Attention", 24, (QUERY, KEY, VALUE, None, None, None, np.int64([4, 5])), {"is_causal": 1})
    seen = np.stack([np.tri(4, 6, 0), np.tri(4, 6, 1)])[:, None]
    assert (verdict(feeds, attended(seen)), verdict(feeds, attended(np.tri(4, 6)))) == ("pass", "fail")


def test_a_query_that_sees_no_key_gets_zeros():
    feeds = single("Attention", 24, (QUERY, KEY, VALUE, seen := np.tri(4, 6, -1, bool)), {})
    y = attended(seen)
    assert verdict(feeds, y) == "pass"
    y[:, :, 0] = VALUE.mean(2)
    assert verdict(feeds, y) == "fail"


LARGEST, LOWEST_INT = np.finfo(np.float32).max, -(2**31)
TWICE = np.float32([7, 7, 8]), np.int64([[1], [1], [2]]), np.float32([4, 5, 6])


@pytest.mark.parametrize(
    ("kind", "inputs", "attrs", "right", "wrong"),
    [
        (
            "Cast",
            [np.float32([-2.5, -(2.0**31), 2.0**31, np.nan])],
            {"to": 6},
            np.int32([[-2, LOWEST_INT, 2**31 - 1, 0], [-2, *[LOWEST_INT] * 3]]),
            np.int32([[-3, LOWEST_INT, 0, 0], [-2, 0, 0, 0]]),
        ),
        (
            "Clip",
            [np.float32([-1, 2, np.inf, -np.inf]), np.float32(0)],
            {},
            np.float32([[0, 2, np.inf, 0], [0, 2, LARGEST, 0]]),
            np.float32([[0, 2, 6, 0], [-1, 2, LARGEST, 0], [0, 2, LARGEST, -LARGEST]]),
        ),
        ("ScatterND", TWICE, {}, np.float32([[7, 4, 6], [7, 5, 6]]), np.float32([[7, 9, 6], [7, 7, 6], [7, 5, 7]])),
        ("Div", np.int32([[7, 9], [2, 0]]), {}, np.int32([[3, 0], [3, -1]]), np.int32([[4, 0]])),
        (
            "BitShift",
            np.uint32([[1, 3], [2, 32]]),
            {"direction": "LEFT"},
            np.uint32([[4, 0], [4, 1]]),
            np.uint32([[2, 0]]),
        ),
        ("Sign", [np.float32([-3, np.nan])], {}, np.float32([[-1, 0], [-1, np.nan]]), np.float32([[1, 0]])),
        (
            "ReduceProd",
            [np.int32([[2, 3], [2**16, 2**16]])],
            {"axes": [1], "keepdims": 0},
            np.int32([[6, 0], [6, 2**31 - 1]]),
            np.int32([[5, 0]]),
        ),
    ],
)
def test_a_value_that_is_left_open_hides_no_other(kind, inputs, attrs, right, wrong):
    feeds = single(kind, 17, inputs, attrs)
    assert [verdict(feeds, y) for y in (*right, *wrong)] == ["pass"] * len(right) + ["fail"] * len(wrong)


def test_a_cast_with_no_value_in_range_is_no_pass():
    assert verdict(single("Cast", 17, [np.float32([3e9, np.inf])], {"to": 6}), np.int32([0, 0])) == "unsupported"


def test_what_follows_a_hidden_open_value_is_not_failed():
    feeds = {"x": np.float32([1, 3e9])}
    onnx_model([node("Cast", "x", "whole", to=6), node("Neg", "whole", "y")], feeds)
    assert set(not_passed("net.onnx", save(feeds | {"y": np.int32([-1, 1 - 2**31])})).values()) == {"unsupported"}


@pytest.mark.parametrize(
    ("kind", "version", "inputs", "attrs", "word"),
    [
        ("Relu", 17, [X], {"slope": 0}, "slope"),
        ("Floor", 17, [X], {"digits": 0}, "digits"),
        ("Relu", 17, [X, X], {}, "input 1"),
        ("Relu", 999, [X], {}, "opset 999"),
        ("Gelu", 17, [X], {}, "Opset 17"),
        ("Gelu", 20, [X], {"approximate": "sigmoid"}, "sigmoid"),
        ("Gelu", 17, [X], {"approximate": "tanh", **MICROSOFT}, "approximate"),
        ("Softmax", 13, [X], {"axis": 1.0}, "axis"),
        ("ReduceMax", 18, [X], {"axes": [0]}, "axes"),
        ("LpNormalization", 17, [X], {"p": 3}, "p 3"),
        ("MaxPool", 17, [X], {"kernel_shape": [1], "auto_pad": "SAME"}, "auto_pad"),
        ("LayerNormalization", 17, [X, floats(4)], {"stash_type": 16}, "stash_type"),
        ("Attention", 23, [QUERY, KEY, VALUE], {"softmax_precision": 10}, "softmax_precision"),
        ("Hardmax", 13, [np.float32([1, np.nan])], {}, "NaN"),
    ],
)
def test_what_we_do_not_know_is_not_judged(kind, version, inputs, attrs, word):
    need_modules("onnx")
    import onnx

    feeds = single("Identity", 17, inputs[:1], {})
    model, names = onnx.load("net.onnx"), [f"c{place}" for place in range(1, len(inputs))]
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, inputs[1:], names))
    del model.graph.node[:], model.opset_import[:]
    model.graph.node.extend([node(kind, " ".join(["x", *names]), "a", **attrs), node("Neg", "a", "y")])
    model.graph.output[0].ClearField("type")
    model.opset_import.extend(map(onnx.helper.make_opsetid, ("", "com.microsoft"), (version, 1)))
    onnx.save(model, "net.onnx")
    found = results("net.onnx", save(feeds | {"y": -inputs[0]})).values()
    assert {each.verdict for each in found} == {"unsupported"}
    assert any(word in finding.message for each in found for finding in each.findings)


def test_a_required_attribute_that_is_missing_is_named():
    feeds = single("QLinearSoftmax", 17, CODED, MICROSOFT)
    with pytest.raises(InputError, match="lacks the attribute opset"):
        verdict(feeds, CODED[0])


def test_an_onnx_that_is_older_than_our_bound_judges_nothing(monkeypatch):
    feeds = single("Floor", 17, [X], {})
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    major, minor = extras["onnxruntime"][0].removeprefix("onnx>=").split(".")
    for version, wanted in ((int(minor), "pass"), (int(minor) - 1, "unsupported")):
        monkeypatch.setattr("onnx.__version__", f"{major}.{version}.0")
        assert verdict(feeds, np.floor(X)) == wanted


def test_the_contrib_operators_are_as_onnx_runtime_declares_them():
    need_modules("onnx", "onnxruntime")
    import onnx
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    from graph_validate.model.onnx.lowerings import LOWERINGS
    from graph_validate.model.onnx.reader import attribute_value
    from graph_validate.model.onnx.schemas import CONTRIB, REQUIRED

    assert CONTRIB["com.microsoft"].keys() == LOWERINGS["com.microsoft"].keys()
    schemas = {(each.domain, each.name): each for each in get_all_operator_schema() if each.since_version == 1}
    for domain, kind in ((each, kind) for each in CONTRIB for kind in CONTRIB[each]):
        (most_inputs, defaults), schema = CONTRIB[domain][kind], schemas[domain, kind]
        is_partial = "Attention" in kind or kind in ("MoE", "GatherBlockQuantized", "RotaryEmbedding")
        assert most_inputs in (None, schema.max_input) or is_partial, kind  # with what we lack, it is not judged
        for name, each in schema.attributes.items():
            if is_partial and not (name in defaults and (each.required or each._default_value)):
                continue
            theirs = REQUIRED if each.required else attribute_value(onnx.AttributeProto.FromString(each._default_value))
            assert defaults[name] == (
                pytest.approx(theirs, abs=0, rel=1e-6) if isinstance(theirs, float) else theirs
            ), (kind, name)
