"""Transformers' and recurrent operators, and those that sample: ONNX Runtime's tensors pass, and spoiled ones fail."""

import numpy as np
import pytest
from models import checked, codes, floats, node, onnx_model, onnx_run, results, save, spoiled

MS = {"domain": "com.microsoft"}
HEADS = {"num_heads": 4, "kv_num_heads": 2, **MS}


def some(*shapes):
    return [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def angles(rows, pairs):
    turn = np.arange(rows)[:, None] * 100.0 ** (-np.arange(pairs) / pairs)
    return [np.cos(turn).astype("f4"), np.sin(turn).astype("f4")]


def grouped(new, past, totals=None):
    """`totals` are the lengths of the rows, if they differ."""
    totals = totals or [new + past]
    rows, cache = len(totals), (len(totals), 2, past, 16)
    tensors = some((rows, new, 64), (rows, new, 32), (rows, new, 32), cache, cache)
    return [*tensors, np.int32(totals) - 1, np.array(max(totals), "i4")]


def packed(new, past):
    *parts, past_key, past_value, last, total = grouped(new, past)
    return [np.concatenate(parts, -1), None, None, past_key, past_value, last, total]


def in_f16(operands):
    return [each.astype("f2") if each is not None and each.dtype == "f4" else each for each in operands]


def gqa(operands, outputs=3, **attrs):
    return "GroupQueryAttention", operands, outputs, HEADS | attrs


def mha(operands, outputs=1, **attrs):
    return "MultiHeadAttention", operands, outputs, {"num_heads": 2, **MS, **attrs}


def projecting(more=(), outputs=1, width=48, **attrs):
    return "Attention", [*some((2, 5, 16), (16, width), (width,)), *more], outputs, {"num_heads": 2, **MS, **attrs}


def experts(first=(4, 16, 16), logits=None, biases=False, **attrs):
    x, scores, up, down, *bias = some((6, 16), (6, 4), first, (4, 16, 16), first[:2], (4, 16))
    bias = bias if biases else [None] * 2
    return "MoE", [x, scores if logits is None else logits, up, bias[0], down, bias[1]], 1, {"k": 2, **MS, **attrs}


def recurrent(kind, more=(), ways=1, steps=12, **attrs):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * 6
    operands = [each / 2 for each in some((steps, 3, 8), (ways, gates, 8), (ways, gates, 6), (ways, 2 * gates))]
    way = {"direction": "bidirectional"} if ways == 2 else {}
    return kind, [*operands, *more], 2 + (kind == "LSTM"), {"hidden_size": 6, **way, **attrs}


def grid(mode, padding, corners, rank=2):
    x, places = some((2, 3, *[6, 7, 5][:rank]), (2, *[5, 4, 3][:rank], rank))
    return "GridSample", [x, places * 1.4], 1, {"mode": mode, "padding_mode": padding, "align_corners": corners}


def regions(**attrs):
    boxes = np.float32([[0.3, 1.1, 6.2, 7.7], [-1.4, 2.3, 4.1, 11.2], [3.2, 3.3, 3.6, 3.9]])
    return (
        "RoiAlign",
        [floats(2, 3, 9, 8), boxes, np.int64([0, 1, 1])],
        1,
        {"output_height": 3, "output_width": 2, **attrs},
    )


def resize(factor, **attrs):
    return "Resize", [floats(1, 3, 7, 9), None, np.float32([1, 1, factor, factor])], 1, attrs


def boxes(**attrs):
    limits = np.int64([5]), np.float32([0.3]), np.float32([0.1])
    return "NonMaxSuppression", [floats(2, 30, 4, low=0), floats(2, 3, 30), *limits], 1, attrs


QKV, PASTS, LENGTHS = some(*[(2, 5, 16)] * 3), some(*[(2, 2, 3, 8)] * 2), np.int32([12, 5, 9])
KEPT = np.int32([[1, 1, 1, 1, 0], [0, 1, 1, 0, 1]])
TABLE = [codes(9, 16, dtype=np.uint8, top=255), np.int64([[3, 0, 8], [-1, 2, 2]]), floats(9, 2, low=0.1)]
STATES = some((1, 3, 6), (1, 3, 6), (1, 18))
CASES = {
    "a prompt": gqa(grouped(6, 0)),
    "a later prompt": gqa(grouped(4, 5), scale=0.5),
    "a padded prompt": gqa(grouped(6, 0, [6, 4])),
    "rows of other lengths": gqa([*grouped(1, 9, [10, 7]), *angles(16, 8)], do_rotary=1),
    "a cache with room": gqa(grouped(1, 9, [6])),
    "packed": gqa([*packed(5, 0), *angles(16, 8)], do_rotary=1),
    "neighbours turned": gqa([*grouped(3, 4), *angles(16, 8)], do_rotary=1, rotary_interleaved=1),
    "own positions": gqa([*grouped(1, 9), *angles(16, 8), np.int64([[3]])], do_rotary=1),
    "a prompt's positions": gqa([*grouped(4, 0), *angles(16, 8), np.int64([[3, 4, 5, 6]])], do_rotary=1),
    "a window": gqa(grouped(8, 0), local_window_size=3),
    "a window in a step": gqa(grouped(1, 9), local_window_size=3),
    "a soft cap": gqa(grouped(6, 0), softcap=0.5),
    "a bias": gqa([*grouped(3, 4), None, None, None, floats(1, 4, 3, 7)], softcap=0.5),
    "sinks": gqa([*grouped(3, 4), None, None, None, None, floats(4)]),
    "a smooth softmax": gqa(grouped(3, 4), smooth_softmax=1),
    "scores": gqa(grouped(3, 4), 4, qk_output=1),
    "shares": gqa(grouped(3, 4), 4, qk_output=2),
    "grouped in f16": gqa(in_f16([*grouped(3, 4), *angles(16, 8)]), do_rotary=1),
    "heads with a bias": mha([*QKV, floats(48)], scale=0.7),
    "heads with padding": mha([*QKV, None, KEPT]),
    "heads with ends": mha([*QKV, None, np.int32([4, 2])]),
    "heads with a past": mha([*QKV, floats(48), None, floats(1, 2, 5, 8), *PASTS], 3, unidirectional=1),
    "keys by heads": mha([QKV[0], *PASTS]),
    "projected": projecting([KEPT], unidirectional=1),
    "projected with a past": projecting([None, np.stack(PASTS)], 2, unidirectional=1),
    "projected to other sizes": projecting([None, None, floats(2, 2, 5, 5)], width=40, qkv_hidden_sizes=[16, 16, 8]),
    "a capped attention": ("Attention", some((1, 4, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8)), 4, {"softcap": 0.5}),
    "rotary": (
        "RotaryEmbedding",
        [floats(2, 3, 16), *angles(9, 2), np.int64([[4, 1, 7], [0, 1, 2]])],
        1,
        {"num_heads": 2, "rotary_embedding_dim": 4},
    ),
    "rotary from a start": (
        "RotaryEmbedding",
        [floats(2, 3, 16), np.int64([4]), *angles(9, 4)],
        1,
        {"interleaved": 1, **MS},
    ),
    "experts": experts(biases=True, activation_type="gelu"),
    "experts that tie": experts(logits=np.float32([[1, 0, 0, -1], *floats(5, 4)]), normalize_routing_weights=1),
    "gated experts": experts(
        (4, 32, 16),
        biases=True,
        activation_type="swiglu",
        swiglu_fusion=1,
        swiglu_limit=1.0,
        activation_alpha=1.702,
        activation_beta=1.0,
    ),
    "a table in blocks": ("GatherBlockQuantized", TABLE, 1, {"block_size": 16, **MS}),
    "a table with offsets": (
        "GatherBlockQuantized",
        [*TABLE, codes(9, 1, dtype=np.uint8, top=255)],
        1,
        {"block_size": 16, **MS},
    ),
    "a long LSTM": recurrent("LSTM", ways=2, steps=40),
    "an LSTM with lengths": recurrent("LSTM", [LENGTHS], ways=2),
    "an LSTM with peepholes": recurrent("LSTM", [None, *STATES], direction="reverse"),
    "a clipped LSTM": recurrent("LSTM", clip=0.4),
    "a coupled LSTM": recurrent("LSTM", input_forget=1),
    "an LSTM of other functions": recurrent(
        "LSTM", activations=["HardSigmoid", "Softsign", "Relu"], activation_alpha=[0.3], activation_beta=[0.4]
    ),
    "a GRU": recurrent("GRU", [LENGTHS, STATES[0]], clip=0.6),
    "a GRU that resets late": recurrent("GRU", ways=2, linear_before_reset=1),
    "an RNN": recurrent("RNN", [LENGTHS], ways=2, activations=["Relu", "Tanh"]),
    "a grid": grid("linear", "zeros", 0),
    "a grid by the nearest": grid("nearest", "reflection", 1),
    "a cubic grid": grid("cubic", "border", 0),
    "a mirrored cubic grid": grid("cubic", "reflection", 1),
    "a grid in three axes": grid("linear", "reflection", 0, 3),
    "regions": regions(spatial_scale=0.7),
    "the largest of regions": regions(mode="max", sampling_ratio=2, coordinate_transformation_mode="output_half_pixel"),
    "spectra": ("STFT", [floats(2, 200, 1), np.array(16), floats(20)], 1, {}),
    "long spectra": ("STFT", [floats(1, 9000), np.array(160), floats(400)], 1, {}),
    "a transform": ("DFT", [floats(2, 12, 2)], 1, {"inverse": 1}),
    "a nearest resize by a factor": resize(1.5, mode="nearest"),
    "a linear resize by a factor": resize(0.6, mode="linear"),
    "boxes": boxes(),
    "boxes by their centres": boxes(center_point_box=1),
}


def run_alone(kind, operands, outputs, attrs):
    names = ["-" if each is None else f"x{at}" for at, each in enumerate(operands)]
    feeds = {name: each for name, each in zip(names, operands, strict=True) if each is not None}
    made = node(kind, " ".join(names), " ".join(f"y{at}" for at in range(outputs)), **attrs)
    return onnx_run(onnx_model([made], feeds, opset=17 if kind == "RoiAlign" else 23), feeds)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_output_is_judged(name):
    tensors = run_alone(*CASES[name])
    found = results("net.onnx", save(tensors))
    assert {each.verdict for each in found.values()} == {"pass"}, [str(each) for each in found.values()]
    for key in (key for key in tensors if key[0] == "y"):
        wrong = np.array(tensors[key])
        first = (0,) * (wrong.ndim - 1)  # later rows may be padding, which may hold anything
        wrong[first] = spoiled(wrong[first]) if wrong[first].any() else 1
        assert "fail" in checked("net.onnx", save(tensors | {key: wrong})).values(), key


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("neighbours turned", {"rotary_interleaved": 0}),
        ("a window", {"local_window_size": 4}),
        ("grouped in f16", {"rotary_interleaved": 1}),
        ("heads with a past", {"unidirectional": 0}),
        ("experts", {"k": 1}),
        ("a GRU that resets late", {"linear_before_reset": 0}),
        ("a grid", {"align_corners": 1}),
    ],
)
@pytest.mark.slow
def test_a_runtime_that_misreads_an_attribute_fails(name, fault):
    *parts, attrs = CASES[name]
    wrong = run_alone(*parts, attrs | fault)
    run_alone(*parts, attrs)
    assert "fail" in checked("net.onnx", save(wrong)).values()


def test_an_attribute_that_we_do_not_know_leaves_it_unjudged():
    kind, operands, outputs, attrs = CASES["a prompt"]
    tensors = run_alone(kind, operands, outputs, attrs)
    feeds = {key: each for key, each in tensors.items() if key[0] == "x"}
    onnx_model([node(kind, " ".join(feeds), "y0 y1 y2", **attrs, attention_chunk=4)], feeds)
    (result,) = results("net.onnx", save(tensors)).values()
    assert result.has("unjudged")
    assert "attention_chunk" in result.findings[-1].message


def test_a_resize_that_follows_the_sizes_and_not_its_factor_is_named():
    kind, (x, _, factors), outputs, attrs = resize(1.5, mode="linear")
    wrong = run_alone(kind, [x, None, None, np.int64([1, 3, 10, 13])], outputs, attrs)
    right = run_alone(kind, [x, None, factors], outputs, attrs)
    (result,) = results("net.onnx", save(right | {"y0": wrong["y0"]})).values()
    assert "follow the ratio of the sizes, not the factor" in result.findings[-1].message


def test_a_box_too_many_is_a_failure_and_no_bad_input():
    tensors = run_alone(*CASES["boxes"])
    (result,) = results("net.onnx", save(tensors | {"y0": tensors["y0"][1:]})).values()
    assert result.verdict == "fail"
    assert result.has("wrong-shape")


def test_boxes_of_equal_scores_may_come_in_any_order():
    apart = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
    tensors = run_alone("NonMaxSuppression", [apart, np.ones((1, 1, 2), "f4"), np.int64([2])], 1, {})
    assert "fail" not in checked("net.onnx", save(tensors | {"y0": tensors["y0"][::-1]})).values()


def test_of_experts_that_tie_either_passes_but_not_a_third():
    kind, (x, logits, *others), outputs, attrs = CASES["experts that tie"]
    found = []
    for expert in (1, 2, 3):
        nudged = logits.copy()
        nudged[0, expert] += 1e-7 if expert < 3 else 1.5
        tensors = run_alone(kind, [x, nudged, *others], outputs, attrs)
        found += checked("net.onnx", save(tensors | {"x1": logits})).values()
    assert found == ["pass", "pass", "fail"]
