"""For each cause beyond those of the convolutions, a Python target of that name which makes the mistake."""

import faulty
import numpy as np
from faulty import with_habit, with_keys, with_tensor
from plain import layer


def by_layer(usual=None, **kernels):
    return lambda case, tensors: kernels.get(case["layer"].replace("-", "_"), usual)(case, tensors)


def reshaped(kernel):
    """Its values, in the shape that the output should have."""
    return lambda case, tensors: kernel(case, tensors).reshape(layer(case, tensors).shape)


def but_last(reduce):
    return lambda terms, axis, **more: reduce(np.delete(terms, -1, axis), axis, **more)


def _from_zero(terms, axis):
    return terms.max(axis, initial=0)


def _in_16_bits(case, tensors):
    def total(terms, axis):
        return np.rint(terms.sum(axis) / case["scale"]).astype(np.int64).astype(np.int16) * float(case["scale"])

    return layer(case, tensors, total=total)


def operands_swapped(case, tensors):
    if case["layer"] == "concat":
        return layer(case, tensors | {"input": tensors["other"], "other": tensors["input"]})
    if case["layer"] == "swiglu":
        return layer(case | {"swapped": True}, tensors)
    keys = {"scale": "other-scale", "offset": "other-offset"}
    keys = {one: case[other] for pair in keys.items() for one, other in (pair, pair[::-1]) if other in case}
    return layer(case | keys, {"input": tensors["other"], "other": tensors["input"]})


def _softmax_from_zero(case, tensors):
    x = tensors["input"]
    return faulty.maximum_not_subtracted(case, {"input": x - x.max(-1, initial=0, keepdims=True)})


def _unsafe_attention(case, tensors, top=lambda scores: 0):
    q, k, v = (
        tensors[role].astype(np.float32).repeat(1 if role == "input" else 2, 1) for role in ("input", "key", "value")
    )
    with np.errstate(all="ignore"):
        scores = q @ k.swapaxes(2, 3) * np.float32(case["score-scale"])
        powers = np.exp(scores - top(scores))
        return (powers / powers.sum(3, keepdims=True) @ v).astype(tensors["input"].dtype)


def exp_overflows(case, tensors):
    x, factor = tensors["input"].astype(np.float32), 1
    with np.errstate(all="ignore"):
        if case["layer"] == "swiglu":
            x, factor = x[..., :33], x[..., :33] * x[..., 33:]
        powers = np.exp(x)
        return (powers / (1 + powers) * factor).astype(tensors["input"].dtype)


def step_left_out(case, tensors):
    return layer(case | {"layer": "swish", "alpha": 1}, {"input": tensors["input"][..., :33]})


def _sine_for_the_first_cosine(case, tensors):
    x, angles = tensors["input"].astype(float), tensors["positions"][:, None] * case["theta"] ** (-np.arange(19) / 19)
    (a, b), sin = np.split(x, 2, -1), np.sin(angles)
    return np.concatenate([a * sin - b * sin, a * sin + b * sin], -1).astype(tensors["input"].dtype)


def _last_tap_wins(terms, inputs=19):
    terms, total = list(terms), 0
    for tap in (terms[at : at + inputs] for at in range(0, len(terms), inputs)):
        total = np.where(np.isnan(tap[0]), total, sum(tap))
    return total


def _last_block_as_the_one_before(case):
    scales = np.reshape(case["weights-scale"], (-1, 3))
    return {"weights-scale": scales[:, [0, 1, 1]].ravel().tolist()}


def _cast_truncates(case, tensors):
    x = tensors["input"]
    return layer(case, {"input": (x.view(np.uint32) & 0xFFFF0000).view(np.float32)})


def _not_rescaled(case):
    return {name: case[name.split("-")[1]] for name in case if name.endswith(("-scale", "-offset"))}


def stale_operand(case, tensors):
    return _KEEPING[next(role for role in _KEEPING if role in tensors)](case, tensors)


_KEEPING = {role: faulty.keeping(role) for role in ("value", "other", "positions")}
_without_last_term = with_habit(total=but_last(np.sum))
_without_last_maximum = with_habit(top=but_last(np.max))

accumulator_overflow = by_layer(faulty.accumulator_overflow, average_pool=_in_16_bits, mean=_in_16_bits)
axis_wrong = by_layer(
    with_keys(lambda case: {"axis": 1}),
    mean=with_keys(lambda case: {"axes": [1]}),
    concat=reshaped(lambda case, tensors: np.concatenate([tensor.ravel() for tensor in tensors.values()])),
)
beta_ignored = with_keys(lambda case: {"beta": 1})
block_wrong = with_keys(_last_block_as_the_one_before)
broadcast_wrong = by_layer(
    with_tensor("other", lambda other: other[:1]),
    matmul=with_tensor("other", lambda other: np.resize(other, (2, 3, 33, 13))),
)
coordinates_wrong = with_keys(lambda case: {"coordinates": "asymmetric"})
depth_to_space_order = with_keys(lambda case: {"block-order": "crd"})
divisor_wrong = with_habit(total=lambda terms, axis: terms.sum(axis) * 33 / 36)
epsilon_misplaced = with_habit(deviation=lambda variance, epsilon: variance**0.5 + epsilon)
first_matrix_reused = with_tensor("other", lambda other: other[:1])
function_wrong = with_keys(
    lambda case: {
        "layer": {"gelu": "gelu-tanh", "add": "maximum", "swiglu": "geglu"}[case["layer"]],
        "exact-gelu": False,
    }
)
function_wrong = by_layer(function_wrong, rope=_sine_for_the_first_cosine)
angle_wrong = with_tensor("positions", np.negative)
groups_wrong = with_keys(lambda case: {"groups": 1})
pairing_wrong = with_keys(lambda case: {"pairing": "neighbours"})
residual_wrong = with_tensor("other", np.zeros_like)
heads_wrong = with_habit(heads=lambda tensor, count, axis: np.concatenate([tensor] * count, axis))
indices_wrong = with_tensor("indices", lambda indices: indices.clip(0))
mask_wrong = with_habit(ahead=1)
maximum_not_subtracted = by_layer(faulty.maximum_not_subtracted, attention=_unsafe_attention)
maximum_starts_at_zero = by_layer(
    with_habit(top=_from_zero),
    softmax=_softmax_from_zero,
    attention=lambda case, tensors: _unsafe_attention(case, tensors, lambda scores: _from_zero(scores, 3)[..., None]),
)
nibbles_wrong = with_tensor("weights", lambda w: w & 15)
not_rescaled = with_keys(_not_rescaled)
offset_ignored = by_layer(
    faulty.offset_ignored, convert=with_keys(lambda case: {"offset" if "offset" in case else "output-offset": 0})
)
offset_negated = by_layer(faulty.offset_negated, convert=with_keys(lambda case: {"offset": -case["offset"]}))
operand_wrong = with_tensor("other", np.negative)
overlaps_overwritten = with_habit(add_up=_last_tap_wins, padding=np.nan)
pad_mode_wrong = with_keys(lambda case: {"pad-mode": "symmetric"})
padding_code_zero = by_layer(
    faulty.padding_code_zero,
    pad=with_keys(lambda case: {"offset": 0, "output-offset": 0}),
    average_pool=lambda case, tensors: layer(case, tensors, padding=-case["offset"] * case["scale"]),
)
padding_counted = with_keys(lambda case: {"count-padding": True})
padding_side = by_layer(
    faulty.padding_side, pad=with_keys(lambda case: {"pad-before": case["pad-after"], "pad-after": case["pad-before"]})
)
padding_wins = with_habit(padding=0)
parameter_ignored = with_keys(lambda case: {"alpha": 0.2})
perm_wrong = reshaped(with_keys(lambda case: {"perm": np.argsort(case["perm"]).tolist()}))
scale_shared = by_layer(
    with_keys(lambda case: {"other-scale": case["scale"]}),
    attention=with_keys(lambda case: {"value-scale": case["key-scale"]}),
)
score_scale_wrong = with_keys(lambda case: {"score-scale": 1 / 19})
slice_wrong = with_keys(lambda case: {"starts": [0], "ends": [2]})
terms_dropped = by_layer(
    with_habit(add_up=lambda terms: sum(list(terms)[:-1])),
    **dict.fromkeys(
        ("softmax", "mean", "average_pool", "layer_norm", "group_norm", "add_rms_norm"), _without_last_term
    ),
    max_pool=_without_last_maximum,
    attention=lambda case, tensors: layer(
        case, tensors | {role: tensors[role][:, :, :32] for role in ("key", "value")}
    ),
)
terms_repeated = by_layer(
    with_habit(total=lambda x, axis, keepdims: x.sum(axis, keepdims=keepdims) + x.take([-1], axis)),
    attention=lambda case, tensors: layer(
        case, tensors | {role: tensors[role][:, :, [*range(case["key-shape"][2]), -1]] for role in ("key", "value")}
    ),
)
transpose_wrong = with_tensor("other", lambda other: other.reshape(2, 33, 13).swapaxes(1, 2))
truncation = by_layer(
    faulty.truncation,
    convert=lambda case, tensors: (faulty.truncation if "output-scale" in case else _cast_truncates)(case, tensors),
)
variance_wrong = by_layer(with_habit(lacks=1), batch_norm=with_habit(deviation=np.add))
weights_wrong = with_tensor("weights", np.ones_like)
window_steps = by_layer(
    faulty.window_steps,
    transposed_conv=lambda case, tensors: layer(case | {"dilation-x": 1, "output-padding-x": 2}, tensors),
)


def truncates_whole_vectors(case, tensors):
    output = layer(case, tensors)
    output[..., :16] = layer(case, tensors, rounding=np.floor)[..., :16]
    return output
