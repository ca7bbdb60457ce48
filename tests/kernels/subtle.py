"""Python targets whose faults need special data."""

import numpy as np
from plain import layer


def _multiplier(case):
    return np.max(case["scale"] * np.array(case["weights-scale"]) / case["output-scale"])


def zero_input_ends_the_sum(case, tensors):
    def until_a_zero(x, w):
        return x * np.cumprod(x != 0, -1), w

    return layer(case, tensors, change=until_a_zero)


def pruned_filter_loses_its_bias(case, tensors):
    live = tensors["weights"] != case.get("weights-offset", 0)
    live = live.any((0, 1, 2)) if case["layer"] == "depthwise" else live.reshape(len(live), -1).any(1)
    return layer(case, tensors | {"bias": np.where(live, tensors["bias"], 0).astype(tensors["bias"].dtype)})


def offset_zero_skips_the_other_offset(case, tensors):
    return layer(case | {"weights-offset": 0} if case["offset"] == 0 else case, tensors)


def lowest_offset_negated_in_its_type(case, tensors):
    lowest = np.iinfo(tensors["input"].dtype).min
    return layer(case | {"offset": -int(lowest)} if case["offset"] == lowest else case, tensors)


def shift_of_zero_rounds_up(case, tensors):
    return layer(case, tensors, rounding=np.ceil if 0.5 < _multiplier(case) < 1 else np.rint)


def clamps_at_1e30(case, tensors):
    output = layer(case, tensors)
    return output.astype(np.float32).clip(-1e30, 1e30).astype(output.dtype)


def flushes_below_1e30(case, tensors):
    output = layer(case, tensors).copy()
    output[np.abs(output.astype(np.float32)) < 1e-30] *= 0
    return output


def adds_zero(case, tensors):
    return layer(case, tensors) + tensors["input"].dtype.type(0)


_kept = {}


def keeps_the_input(case, tensors):
    identity = repr(case), tensors.get("weights", np.zeros(0)).tobytes()
    return layer(case, tensors | {"input": _kept.setdefault(identity, tensors["input"])})


def declines_large_multipliers(case, tensors):
    if _multiplier(case) > 1:
        raise NotImplementedError("It takes multipliers up to 1.")
    wrong = case["seed"] and case["output-offset"] == -128
    return layer(case | {"output-offset": -126} if wrong else case, tensors)


def declines_zeros(case, tensors):
    if not tensors["input"].all():
        raise NotImplementedError
    return layer(case, tensors)
