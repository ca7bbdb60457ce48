"""The layers as plain loops over the taps, written apart from the package's reference. `habit` changes one step."""

import numpy as np

CODES = {"qasymm8": np.uint8, "qasymm8_signed": np.int8, "qsymm16": np.int16}


def products(case, x, w, padding=0):
    """For each tap and input channel, its products as [n, y, x, output]. The input is NHWC, the weights OHWI."""
    top, bottom, left, right = (case.get(f"padding-{side}", 0) for side in ("top", "bottom", "left", "right"))
    x = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=padding)
    sy, sx, dy, dx = (case.get(name, 1) for name in ("stride-y", "stride-x", "dilation-y", "dilation-x"))
    outputs, height, width, inputs = w.shape
    rows, columns = x.shape[1] - (height - 1) * dy, x.shape[2] - (width - 1) * dx
    group = np.arange(outputs) // (outputs // (x.shape[3] // inputs))
    for ky in range(height):
        for kx in range(width):
            for c in range(inputs):
                window = x[:, ky * dy : ky * dy + rows : sy, kx * dx : kx * dx + columns : sx]
                yield window[..., group * inputs + c] * w[:, ky, kx, c]


def operands(case, tensors):
    x, w = tensors["input"].astype(np.float64), tensors["weights"].astype(np.float64)
    if case["layer"] == "fully-connected":
        x, w = x[:, None, None], w[:, None, None]
    elif case["layout"] == "nchw":
        x, w = x.transpose(0, 2, 3, 1), w.transpose(0, 2, 3, 1)
    elif case["layer"] == "depthwise":
        w = w.transpose(3, 1, 2, 0)
    return x - case.get("offset", 0), w - case.get("weights-offset", 0)


def unrounded(case, tensors, add_up=sum, padding=0, change=lambda x, w: (x, w)):
    """NHWC, in real values or in steps from the output offset, before the activation."""
    total = add_up(products(case, *change(*operands(case, tensors)), padding))
    total = total + tensors.get("bias", np.zeros(1)).astype(total.dtype)
    if case["type"] in CODES:
        scale, weights, output = (np.float32(case[k]).astype(float) for k in ("scale", "weights-scale", "output-scale"))
        return total * (scale * weights / output)
    return total


def activated(case, y):
    six = np.rint(6 / case["output-scale"]) if case["type"] in CODES else 6
    return y if case.get("activation", "none") == "none" else y.clip(0, six if case["activation"] == "relu6" else None)


def stored(case, y):
    if case["layer"] == "fully-connected":
        return y.reshape(len(y), -1)
    return y.transpose(0, 3, 1, 2) if case["layout"] == "nchw" else y


def space_to_depth(case, x):
    x, block = x.transpose(0, 2, 3, 1) if case["layout"] == "nchw" else x, case["block-size"]
    return stored(case, np.concatenate([x[:, dy::block, dx::block] for dy in range(block) for dx in range(block)], 3))


def real(case, tensors, role):
    prefix = "" if role == "input" else f"{role}-"
    return (tensors[role].astype(float) - case.get(f"{prefix}offset", 0)) * float(
        np.float32(case.get(f"{prefix}scale", 1))
    )


def add(case, tensors):
    return real(case, tensors, "input") + real(case, tensors, "other")


def softmax(case, tensors, top=np.max, total=np.sum):
    logits = real(case, tensors, "input") * float(np.float32(case["beta"]))
    powers = np.exp(logits - top(logits, case["axis"], keepdims=True))
    return powers / total(powers, case["axis"], keepdims=True)


def window_starts(case, side, stride, before, after):
    size, pool, start = case[side], case[f"pool-{side}"], -case[before]
    while start + pool <= size + case[after] + (case[stride] - 1) * case["ceil-mode"] and start < size:
        yield start
        start += case[stride]


def max_pool(case, tensors, padding=-np.inf, largest=lambda taps: taps.max(1)):
    x = real(case, tensors, "input")
    x = x.transpose(0, 2, 3, 1) if case["layout"] == "nchw" else x
    height, width = case["pool-height"], case["pool-width"]
    x = np.pad(x, ((0, 0), (height, height), (width, width), (0, 0)), constant_values=padding)
    rows = [
        [
            largest(x[:, top + height :][:, :height, left + width : left + 2 * width].reshape(len(x), -1, x.shape[3]))
            for left in window_starts(case, "width", "stride-x", "padding-left", "padding-right")
        ]
        for top in window_starts(case, "height", "stride-y", "padding-top", "padding-bottom")
    ]
    return stored(case, np.moveaxis(np.array(rows), 2, 0))


UNWEIGHTED = {"add": add, "softmax": softmax, "max-pool": max_pool}  # each gives real values


def steps(case, tensors, **habit):
    """In real values or in steps from the output offset, before the activation."""
    if "weights" in tensors:
        return stored(case, unrounded(case, tensors, **habit))
    return UNWEIGHTED[case["layer"]](case, tensors, **habit) / float(np.float32(case.get("output-scale", 1)))


def layer(case, tensors, rounding=np.rint, saturate=True, **habit):
    if case["layer"] == "debug":
        return tensors["input"]
    if case["layer"] == "space-to-depth":
        return space_to_depth(case, tensors["input"])
    y, dtype = steps(case, tensors, **habit), tensors["input"].dtype
    if case["type"] in CODES:
        y = (activated(case, rounding(y)) + case["output-offset"]).astype(np.int64)
        return (y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if saturate else y).astype(dtype)
    return activated(case, y).astype(dtype)


def exact(case, tensors):
    """In float64, before the activation and any rounding."""
    if case["layer"] in ("debug", "space-to-depth"):
        return layer(case, tensors).astype(float)
    return steps(case, tensors) + case.get("output-offset", 0)


layer.layers = ["conv", "depthwise", "fully-connected", "space-to-depth", "debug", *UNWEIGHTED]


def summing_in(dtype, flush=False, lanes=1):
    def flushed(values):
        values = values.astype(dtype)
        return np.where(np.abs(values) < np.finfo(dtype).tiny, dtype(0), values) if flush else values

    def add_up(terms):
        totals = [dtype(0)] * lanes
        for index, term in enumerate(terms):
            totals[index % lanes] = flushed(totals[index % lanes] + flushed(term))
        return sum(totals)

    return add_up


def narrow_sums(case, tensors):
    return layer(case, tensors, add_up=summing_in(np.float16 if case["type"] == "f16" else np.float32))


def flushing_lanes(case, tensors):
    dtype = np.float16 if case["type"] == "f16" else np.float32
    tiny = np.finfo(dtype).tiny
    tensors = {
        role: np.where(np.abs(array.astype(float)) < tiny, 0, array).astype(array.dtype)
        for role, array in tensors.items()
    }
    return layer(case, tensors, add_up=summing_in(dtype, flush=True, lanes=4))


def winograd(case, tensors, points=(0, 1, -1, 2, -2)):
    """F(4x4, 3x3) in f32, with the Toom-Cook matrices of these points and infinity."""
    size, outputs = len(points) + 1, len(points) - 1

    def evaluation(terms):
        return np.vstack([np.vander(np.array(points, float), terms, increasing=True), np.eye(terms)[-1]])

    a, g, b = (m.astype(np.float32) for m in (evaluation(outputs), evaluation(3), np.linalg.inv(evaluation(size))))
    x, w = (array.astype(np.float32) for array in operands(case, tensors))
    height, width = x.shape[1] - 2, x.shape[2] - 2
    x = np.pad(x, ((0, 0), (0, outputs), (0, outputs), (0, 0)))
    filters, y = np.einsum("ai,oijc,bj->oabc", g, w, g), np.zeros((*x.shape[:3], len(w)), np.float32)
    for top in range(0, height, outputs):
        for left in range(0, width, outputs):
            tile = np.einsum("ia,nijc,jb->nabc", b, x[:, top : top + size, left : left + size], b)
            summed = np.einsum("nabc,oabc->nabo", tile, filters)
            y[:, top : top + outputs, left : left + outputs] = np.einsum("ai,nabo,bj->nijo", a, summed, a)
    return (y[:, :height, :width] + tensors.get("bias", 0)).astype(tensors["input"].dtype)


def eight_lanes(case, tensors):
    return layer(case, tensors, add_up=summing_in(np.float32, lanes=8))


def dequantising(case, tensors):
    """Real values in float32, as Arm NN's reference has them."""
    x_scale, w_scale, y_scale = (np.float32(case[name]) for name in ("scale", "weights-scale", "output-scale"))
    x, w = operands(case, tensors)
    total = sum(products(case, x.astype(np.float32) * x_scale, w.astype(np.float32) * w_scale))
    y = np.rint((total + tensors["bias"].astype(np.float32) * (x_scale * w_scale)) / y_scale) + case["output-offset"]
    limits = np.iinfo(tensors["input"].dtype)
    return stored(case, y.clip(limits.min, limits.max)).astype(limits.dtype)


def softmax_in_f16(case, tensors):
    logits = tensors["input"] * np.float16(case["beta"])
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers * (1 / np.add.accumulate(powers, -1)[..., -1:])
