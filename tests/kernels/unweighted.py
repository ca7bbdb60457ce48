"""The layers beyond convolution on real values in float64, written apart from the package's reference."""

import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])


def f32(value):
    return float(np.float32(value))


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ONE_VALUE = {
    "relu": lambda case, x: np.where(x > 0, x, 0),
    "relu6": lambda case, x: np.minimum(np.maximum(x, 0), 6),
    "clip": lambda case, x: np.minimum(np.maximum(x, f32(case["min"])), f32(case["max"])),
    "leaky-relu": lambda case, x: np.where(x > 0, x, f32(case["alpha"]) * x),
    "hard-sigmoid": lambda case, x: np.minimum(np.maximum(f32(case["alpha"]) * x + f32(case["beta"]), 0), 1),
    "hard-swish": lambda case, x: x * np.minimum(np.maximum(x + 3, 0), 6) / 6,
    "sigmoid": lambda case, x: sigmoid(x),
    "tanh": lambda case, x: 2 * sigmoid(2 * x) - 1,
    "swish": lambda case, x: x * sigmoid(f32(case["alpha"]) * x),
    "gelu": lambda case, x: x / 2 * (1 + erf(x / 2**0.5)),
    "gelu-tanh": lambda case, x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "erf": lambda case, x: erf(x),
    "exp": lambda case, x: np.e**x,
    "log": lambda case, x: np.log2(x) * np.log(2),
    "sqrt": lambda case, x: x**0.5,
    "rsqrt": lambda case, x: 1 / x**0.5,
    "abs": lambda case, x: np.maximum(x, -x),
    "neg": lambda case, x: 0 - x,
    "sin": lambda case, x: np.exp(1j * x).imag,
    "cos": lambda case, x: np.exp(1j * x).real,
    "convert": lambda case, x: x,
}
TWO_VALUES = {
    "add": lambda case, x, other: x + other,
    "sub": lambda case, x, other: x - other,
    "mul": lambda case, x, other: x * other,
    "div": lambda case, x, other: x / other,
    "pow": lambda case, x, other: x**other,
    "minimum": lambda case, x, other: np.where(x < other, x, other),
    "maximum": lambda case, x, other: np.where(x > other, x, other),
    "squared-difference": lambda case, x, other: (x - other) * (x - other),
    "prelu": lambda case, x, other: np.maximum(x, 0) + other * np.minimum(x, 0),
}


def on_nhwc(function):
    def in_any_layout(case, x, **more):
        if case["layout"] == "nhwc":
            return function(case, x, **more)
        return function(case, x.transpose(0, 2, 3, 1), **more).transpose(0, 3, 1, 2)

    return in_any_layout


def softmax(case, x, top=np.max, total=np.sum):
    logits = x * f32(case["beta"])
    logits = logits - top(logits, case["axis"], keepdims=True)
    sums = total(np.exp(logits), case["axis"], keepdims=True)
    return logits - np.log(sums) if case["layer"] == "log-softmax" else np.exp(logits) / sums


def _under_windows(case, x, side, padding, overhang):
    """The axis of that side becomes [window, ..., tap]."""
    axis, letter, *names = (1, "y", "top", "bottom") if side == "height" else (2, "x", "left", "right")
    size, pool, stride, (before, after) = (
        case[side],
        case[f"pool-{side}"],
        case[f"stride-{letter}"],
        (case[f"padding-{n}"] for n in names),
    )
    starts = np.arange(-before, size, stride)
    places = starts[starts + pool <= size + after + (stride - 1) * case["ceil-mode"], None] + np.arange(pool)
    x = np.moveaxis(x, axis, -1)
    taps = np.where(
        places >= size + after, overhang, np.where((places < 0) | (places >= size), padding, x[..., places % size])
    )
    return np.moveaxis(taps, -2, axis)


def windows(case, x, padding, overhang):
    """[n, y, x, c, tap]"""
    rows = _under_windows(case, x, "height", padding, overhang)
    return _under_windows(case, rows, "width", padding, overhang).reshape(
        *rows.shape[:2], -1, x.shape[3], case["pool-height"] * case["pool-width"]
    )


@on_nhwc
def max_pool(case, x, padding=-np.inf, top=np.max):
    return top(windows(case, x, padding, -np.inf), 4)


@on_nhwc
def average_pool(case, x, padding=0, total=np.sum):
    ones, padding_counts = np.ones_like(x), float(case["count-padding"])
    rows = _under_windows(case, ones[:, :, :1], "height", padding_counts, 0).sum(4)
    counts = rows * _under_windows(case, ones[:, :1], "width", padding_counts, 0).sum(4)
    return total(windows(case, x, padding, 0), 4) / counts


def reduction(case, x, top=np.max, total=np.sum):
    axes = sorted(axis % x.ndim for axis in case["axes"])
    terms = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*np.delete(x.shape, axes), -1)
    y = top(terms, -1) if case["layer"] == "reduce-max" else total(terms, -1)
    y = y / terms.shape[-1] if case["layer"] == "mean" else y
    return np.atleast_1d(np.expand_dims(y, axes) if case["keep-dims"] else y)


def norm(
    case, x, weights=1, bias=0, total=np.sum, lacks=0, deviation=lambda variance, epsilon: (variance + epsilon) ** 0.5
):
    rows = x.reshape(-1, math.prod(x.shape[case["axis"] :]))
    if case["layer"] == "layer-norm":
        rows = rows - total(rows, 1, keepdims=True) / rows.shape[1]
    variance = total(rows * rows, 1, keepdims=True) / (rows.shape[1] - lacks)
    return (rows / deviation(variance, f32(case["epsilon"]))).reshape(x.shape) * weights + bias


def add_rms_norm(case, x, other, **more):
    return norm(case, x + other, **more), x + other


@on_nhwc
def group_norm(case, x, weights=1, bias=0, **habit):
    as_rows = case | {"layer": "layer-norm", "axis": 1}
    return np.concatenate([norm(as_rows, part, **habit) for part in np.split(x, case["groups"], 3)], 3) * weights + bias


def gated(case, x, other=None):
    half = x.shape[-1] // 2
    if other is None:
        x, other = (x[..., half:], x[..., :half]) if case["swapped"] else (x[..., :half], x[..., half:])
    name = "swish" if case["layer"] == "swiglu" else "gelu" if case["exact-gelu"] else "gelu-tanh"
    return ONE_VALUE[name]({"alpha": 1}, x) * other


def rope(case, x, positions):
    y, size = np.moveaxis(x, case["axis"], -2).copy(), case["rotary-size"]
    for pair in range(size // 2):
        a, b = (pair, size // 2 + pair) if case["pairing"] == "halves" else (2 * pair, 2 * pair + 1)
        turned = (y[..., a] + 1j * y[..., b]) * np.exp(1j * positions / f32(case["theta"]) ** (2 * pair / size))
        y[..., a], y[..., b] = turned.real, turned.imag
    return np.moveaxis(y, -2, case["axis"])


def batch_norm(
    case, x, mean, variance, weights=1, bias=0, deviation=lambda variance, epsilon: (variance + epsilon) ** 0.5
):
    factor = weights / deviation(variance, f32(case["epsilon"]))
    return np.moveaxis((np.moveaxis(x, case["axis"], -1) - mean) * factor + bias, -1, case["axis"])


def matmul(case, x, other, add_up=None):
    x = x.swapaxes(-1, -2) if case["transpose-input"] else x
    other = other.swapaxes(-1, -2) if case["transpose-other"] else other
    if add_up is None:
        return np.einsum("...ik,...kj->...ij", x, other)
    unit = f32(case.get("scale", 1)) * f32(case.get("other-scale", 1))
    whole = np.rint if "scale" in case else np.asarray
    return unit * add_up(whole(x[..., k, None] * other[..., k, None, :] / unit) for k in range(x.shape[-1]))


def attention(case, x, key, value, mask=0, ahead=0, top=np.max, heads=np.repeat):
    key, value = (heads(tensor, x.shape[1] // tensor.shape[1], 1) for tensor in (key, value))
    scores = np.einsum("bhqd,bhkd->bhqk", x, key) * f32(case["score-scale"])
    scores = (case["softcap"] * np.tanh(scores / case["softcap"]) if "softcap" in case else scores) + mask
    queries, keys = scores.shape[2:]
    if "window" in case:
        distances = np.subtract.outer(np.arange(queries) + keys - queries, np.arange(keys))
        scores = np.where(abs(distances) < case["window"], scores, -np.inf)
    if case["causal"]:
        scores = np.where(np.tri(queries, keys, keys - queries + ahead, bool), scores, -np.inf)
    return softmax({"layer": "softmax", "beta": 1, "axis": 3}, scores, top) @ value


def _coordinates(case, size, outputs, factor):
    at = np.arange(outputs)
    if case["coordinates"] == "align-corners":
        return at * (size - 1) / max(outputs - 1, 1)
    if factor:
        size, outputs = 1, float(np.float32(factor))
    return (
        at * size / outputs if case["coordinates"] == "asymmetric" else ((2 * at + 1) * size - outputs) / (2 * outputs)
    )


@on_nhwc
def resize(case, x):
    for axis, outputs in ((1, case["output-height"]), (2, case["output-width"])):
        x, size = np.moveaxis(x, axis, -1), x.shape[axis]
        at = _coordinates(case, size, outputs, case.get(f"factor-{'-yx'[axis]}")).clip(0, size - 1)
        low, share = at.astype(int), at % 1
        if mode := case.get("nearest-mode"):
            up = {"floor": share > 1, "ceil": share > 0, "round-prefer-floor": share > 0.5}.get(mode, share >= 0.5)
            x = np.moveaxis(x[..., low + up], -1, axis)
        else:
            x = np.moveaxis(x[..., low] * (1 - share) + x[..., np.minimum(low + 1, size - 1)] * share, -1, axis)
    return x


COMPUTING = {
    **ONE_VALUE,
    **TWO_VALUES,
    **dict.fromkeys(("softmax", "log-softmax"), softmax),
    "max-pool": max_pool,
    "average-pool": average_pool,
    **dict.fromkeys(("mean", "sum", "reduce-max"), reduction),
    **dict.fromkeys(("layer-norm", "rms-norm"), norm),
    "add-rms-norm": add_rms_norm,
    "group-norm": group_norm,
    "batch-norm": batch_norm,
    **dict.fromkeys(("swiglu", "geglu"), gated),
    "rope": rope,
    "matmul": matmul,
    "attention": attention,
    **dict.fromkeys(("resize-bilinear", "resize-nearest"), resize),
}


@on_nhwc
def space_to_depth(case, x):
    block = case["block-size"]
    return np.concatenate([x[:, dy::block, dx::block] for dy in range(block) for dx in range(block)], 3)


@on_nhwc
def depth_to_space(case, x):
    block, (batch, height, width, channels) = case["block-size"], x.shape
    y = np.empty((batch, height * block, width * block, channels // block**2), x.dtype)
    for at in range(block**2):
        taken = x[..., at :: block**2] if case["block-order"] == "crd" else np.split(x, block**2, 3)[at]
        y[:, at // block :: block, at % block :: block] = taken
    return y


def pad(case, x):
    value = f32(case["pad-value"])
    if "scale" in case:
        value = np.clip(
            round(value / f32(case["scale"])) + case["offset"], np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        )
    for axis, (before, after) in enumerate(zip(case["pad-before"], case["pad-after"], strict=True)):
        last, at = x.shape[axis] - 1, np.arange(-before, x.shape[axis] + after)
        repeats = case["pad-mode"] == "symmetric"
        mirrored = np.where(at < 0, -at - repeats, np.where(at > last, 2 * last - at + repeats, at))
        x = x.take(at if case["pad-mode"] in ("edge", "constant") else mirrored, axis, mode="clip")
        if case["pad-mode"] == "constant":
            np.moveaxis(x, axis, 0)[(at < 0) | (at > last)] = value
    return x


def strided_slice(case, x):
    for axis, start, end, step in zip(case["axes"], case["starts"], case["ends"], case["steps"], strict=True):
        x = x.take(np.arange(x.shape[axis])[start:end:step], axis)
    return x


MOVING = {
    "debug": lambda case, x: x,
    "space-to-depth": space_to_depth,
    "depth-to-space": depth_to_space,
    "pad": pad,
    "slice": strided_slice,
    "transpose": lambda case, x: np.moveaxis(x, case["perm"], range(x.ndim)),
    "gather": lambda case, x, indices: x[(*[slice(None)] * (case["axis"] % x.ndim), indices)],
    "concat": lambda case, x, **others: np.concatenate([x, *others.values()], case["axis"]),
}
