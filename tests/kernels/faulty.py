"""Python targets with one fault each."""

import itertools
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from plain import layer, real


def with_keys(change):
    return lambda case, tensors: layer(case | change(case), tensors)


def with_tensor(role, change):
    return lambda case, tensors: layer(case, tensors | {role: change(tensors[role])})


def with_habit(**habit):
    return lambda case, tensors: layer(case, tensors, **habit)


def spoiling(place, most=20):
    def kernel(case, tensors):
        output = layer(case, tensors)
        errors = np.random.default_rng(0).integers(3, most + 1, output.shape).astype(output.dtype)
        output[place] += errors[place]
        return output

    return kernel


def _pairs_in_16_bits(terms):
    terms = list(terms)
    return sum(np.clip(sum(terms[at : at + 2]), -32768, 32767) for at in range(0, len(terms), 2))


def _eleven_bits(values):
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(mantissa * 2048), exponent - 11)


def _outputs_last(w):
    return np.moveaxis(w.reshape(*w.shape[1:], len(w)), -1, 0)


def _outputs_first(w):
    return np.moveaxis(w.reshape(w.shape[-1], *w.shape[:-1]), 0, -1)


def reduced_precision(case, tensors):
    return layer(case, {role: array if role == "bias" else _eleven_bits(array) for role, array in tensors.items()})


bias_missing = with_tensor("bias", np.zeros_like)
bias_doubled = with_tensor("bias", lambda bias: 2 * bias)
activation_wrong = with_keys(lambda case: {"activation": "relu"})
kernel_flipped = with_tensor("weights", lambda w: w[:, ::-1, ::-1])
kernel_transposed = with_tensor("weights", lambda w: w.swapaxes(1, 2))
padding_side = with_keys(lambda case: {"padding-top": case["padding-bottom"], "padding-bottom": case["padding-top"]})
offset_ignored = with_keys(lambda case: {"weights-offset" if "weights-offset" in case else "output-offset": 0})
offset_negated = with_keys(
    lambda case: {name: -case[name] for name in ["output-offset" if "softmax" in case["layer"] else "offset"]}
)
offset_off_by_one = with_keys(lambda case: {"output-offset": case["output-offset"] + 1})
first_scale_only = with_keys(lambda case: {"weights-scale": case["weights-scale"][0]})
truncation = with_habit(rounding=np.trunc)
wrap_around = with_habit(saturate=False)
saturation = with_habit(add_up=_pairs_in_16_bits)
accumulator_overflow = with_habit(add_up=lambda terms: sum(terms).astype(np.int64).astype(np.int32).astype(float))
depth_multiplier_order = with_tensor("weights", lambda w: w.reshape(1, 3, 3, 3, -1).swapaxes(3, 4).reshape(w.shape))
flatten_order = with_tensor("input", lambda x: x.reshape(len(x), -1, 5).swapaxes(1, 2).reshape(x.shape))
layout_swapped = with_tensor("input", lambda x: x.reshape(np.take(x.shape, (0, 3, 1, 2))).transpose(0, 2, 3, 1))
weights_order = with_tensor("weights", lambda w: _outputs_last(w) if len(w) > 1 else _outputs_first(w))
first_image_reused = with_tensor("input", lambda x: np.repeat(x[:1], len(x), 0))
tap_lost = with_habit(top=lambda taps, axis: np.delete(taps, taps.shape[axis] // 3, axis).max(axis))
five_percent_high = with_habit(add_up=lambda terms: 1.05 * sum(terms))

one_element = spoiling(np.s_[0, 2, 3, 4])
one_pixel = spoiling(np.s_[0, 2, 3])
last_column = spoiling(np.s_[:, :, -1], most=3)
last_row = spoiling(np.s_[:, -1])
one_channel = spoiling(np.s_[..., 5])
channel_tail = spoiling(np.s_[..., 16:])
one_image = spoiling(np.s_[1])
everywhere = spoiling(np.s_[:])
border = with_habit(padding=1)


terms_dropped = with_habit(add_up=lambda terms: sum(list(terms)[:-1]))


def maximum_not_subtracted(case, tensors):
    powers = np.exp(tensors["input"].astype(np.float32))
    return (powers / powers.sum(-1, keepdims=True)).astype(tensors["input"].dtype)


def multiplier_flushed(case, tensors):
    tiny = case["scale"] * case["weights-scale"] / case["output-scale"] < 1e-5
    return layer(case | {"weights-scale": 0} if tiny else case, tensors)


def window_steps(case, tensors):
    if "dilation-x" not in case:
        return layer(case | {"stride-x": 1}, tensors)[:, :, :5]
    return layer(case | {"dilation-x": 1}, tensors)[:, :, :-2]


def padding_code_zero(case, tensors):
    return layer(case, tensors, padding=-case["offset"])


def space_to_depth_order(case, tensors):
    y = layer(case, tensors)
    return y.reshape(*y.shape[:3], 4, -1).swapaxes(3, 4).reshape(y.shape)


def keeping(role):
    """It uses the operand of the call before."""
    previous = {}

    def kernel(case, tensors):
        kind = case["layer"], case["type"]
        kept, previous[kind] = previous.get(kind, tensors[role]), tensors[role]
        return layer(case, tensors | {role: kept})

    return kernel


stale_weights = keeping("weights")


def wrong_every_third_run(case, tensors, calls=itertools.count()):  # noqa: B008
    return layer(case, tensors) + np.float32(next(calls) % 3 == 2)


def one_tap_lost_once(case, tensors):
    def add_up(terms):
        terms = list(terms)
        terms[len(terms) // 2][0, 1, 1, 1] = 0
        return sum(terms)

    return layer(case, tensors, add_up=add_up)


def wrong_past_eight_outputs(case, tensors):
    return spoiling(np.s_[..., 8:])(case, tensors)


def declines_multiplier_one(case, tensors):
    if case["scale"] * case["weights-scale"] >= case["output-scale"]:
        raise NotImplementedError("needs a multiplier below 1")
    return one_tap_lost_once(case, tensors) if case["seed"] else layer(case, tensors)


def identity(case, tensors):
    right = layer(case, tensors)
    return np.resize(tensors["input"], right.shape).astype(right.dtype)


def first_element_wrong_past_a_hundred(case, tensors):
    outputs = layer(case, tensors)
    output = outputs[0] if isinstance(outputs, tuple) else outputs
    if output.size < 50:  # a small case would repeat its passes many times
        raise NotImplementedError("too small")
    if output.size > 100:
        output.flat[0] += 3
    return outputs


def zeros(case, tensors):
    return np.zeros_like(layer(case, tensors))


def crashes(case, tensors):
    os.kill(os.getpid(), signal.SIGSEGV)


def exits(case, tensors):
    os._exit(0)


def hangs(case, tensors):
    helper = subprocess.Popen(["sleep", "600"])
    if "note" in case:
        Path(case["note"] + ".part").write_text(f"{os.getpid()} {helper.pid}")
        os.rename(case["note"] + ".part", case["note"])
    time.sleep(600)


def raises(case, tensors):
    raise KeyError("<b>\x1b[31m&")


def declines(case, tensors):
    raise NotImplementedError("not today")


def wrong_shape(case, tensors):
    return layer(case, tensors)[:, 1:]


def wrong_dtype(case, tensors):
    return layer(case, tensors).astype(np.float64)


def chatters(case, tensors):
    print("hello from the kernel")
    return layer(case, tensors)


def slow(case, tensors):
    time.sleep(0.03)
    return layer(case, tensors)


def _through_int16(y):
    return np.rint(y).astype(np.int64).astype(np.int16)


products_in_16_bits = with_habit(add_up=lambda terms: sum(_through_int16(term).astype(float) for term in terms))
narrows_without_saturating = with_habit(rounding=lambda y: _through_int16(y).astype(float))
last_product_in_f16 = with_habit(add_up=lambda terms: sum((terms := list(terms))[:-1]) + _eleven_bits(terms[-1]))


def wholly_in_f16(case, tensors):
    with np.errstate(all="ignore"):
        halves = {role: array.astype(np.float16) for role, array in tensors.items()}
        return layer(case, halves).astype(np.float32)


def truncates_to_f16(case, tensors):
    wide = layer(case, {role: array.astype(np.float64) for role, array in tensors.items()})
    nearest = wide.astype(np.float16)
    return np.where(np.abs(nearest) > np.abs(wide), np.nextafter(nearest, np.float16(0)), nearest)


def short_exp(case, tensors):
    logits = real(case, tensors, "input") / np.log(2)
    logits = (logits - logits.max(-1, keepdims=True)).clip(-1000)
    fraction = logits - np.floor(logits)
    powers = np.ldexp(1 + fraction * (0.6565 + 0.3435 * fraction), np.floor(logits).astype(int))
    y = powers / powers.sum(-1, keepdims=True)
    return (np.rint(y * 32768).clip(0, 32767) if case["type"] == "qsymm16" else y).astype(tensors["input"].dtype)


def declines_most(case, tensors):
    return layer(case, tensors) if case["layout"] == "nhwc" else declines(case, tensors)


def one_input_lost(case, tensors):
    tensors["input"][:, 517] = 0
    return layer(case, tensors)


def scalar(case, tensors):
    return layer(case, tensors)[0]


def one_table_entry(case, tensors):
    x, y = tensors["input"], layer(case, tensors)
    return np.where(x == (77 if "scale" in case else 0.53125), y + y.dtype.type(3 if "scale" in case else 0.1), y)


def nan_fills_its_pixel(case, tensors):
    y = layer(case, tensors)
    return np.where(np.isnan(y).any(axis=-1, keepdims=True), np.nan, y).astype(y.dtype)
