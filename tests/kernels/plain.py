"""The layers as plain loops over the taps, written apart from the package's reference. `habit` changes one step."""

import ml_dtypes
import numpy as np
from unweighted import COMPUTING, MOVING, f32

CODES = {"qasymm8": np.uint8, "qasymm8_signed": np.int8, "qsymm16": np.int16}
DTYPES = CODES | {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "int32": np.int32}
DTYPES |= {"f8e4m3": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2}
WEIGHTED = "conv", "depthwise", "fully-connected", "transposed-conv"


def scattered(case, x, w, padding):
    """The same for a transposed convolution, where each tap spreads the input over the output."""
    sy, sx, dy, dx = (case[name] for name in ("stride-y", "stride-x", "dilation-y", "dilation-x"))
    (batch, rows, columns, channels), (outputs, height, width, inputs) = x.shape, w.shape
    full_y = (rows - 1) * sy + (height - 1) * dy + 1 + case["output-padding-y"]
    full_x = (columns - 1) * sx + (width - 1) * dx + 1 + case["output-padding-x"]
    group = np.arange(outputs) // (outputs // (channels // inputs))
    for ky, kx in np.ndindex(height, width):
        full = np.full((batch, full_y, full_x, channels), padding, x.dtype)
        full[:, ky * dy :: sy, kx * dx :: sx][:, :rows, :columns] = x
        kept = full[
            :,
            case["padding-top"] : full_y - case["padding-bottom"],
            case["padding-left"] : full_x - case["padding-right"],
        ]
        yield from (kept[..., group * inputs + c] * w[:, ky, kx, c] for c in range(inputs))


def dequantised(case, codes):
    """Weights under float input."""
    axis = -1 if case["weights-layout"] == "1hwo" else 0
    filters = np.moveaxis(codes, axis, 0)
    blocks = np.arange(filters[0].size) // case.get("weights-block", filters[0].size)

    def each(values):
        table = np.reshape(np.float32(values), (len(filters) if np.ndim(values) else 1, -1)).astype(float)
        return table[:, blocks % table.shape[1]]

    real = (filters.reshape(len(filters), -1) - each(case.get("weights-offset", 0))) * each(case["weights-scale"])
    return np.moveaxis(real.reshape(filters.shape), 0, axis)


def products(case, x, w, padding=0):
    """For each tap and input channel, its products as [n, y, x, output]. The input is NHWC, the weights OHWI."""
    top, bottom, left, right = (case.get(f"padding-{side}", 0) for side in ("top", "bottom", "left", "right"))
    if case["layer"] == "transposed-conv":
        yield from scattered(case, x, w, padding)
        return
    x = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=padding)
    sy, sx, dy, dx = (case.get(name, 1) for name in ("stride-y", "stride-x", "dilation-y", "dilation-x"))
    outputs, height, width, inputs = w.shape
    rows, columns = x.shape[1] - (height - 1) * dy, x.shape[2] - (width - 1) * dx
    group = np.arange(outputs) // (outputs // (x.shape[3] // inputs))
    for ky in range(height):
        for kx in range(width):
            window = x[:, ky * dy : ky * dy + rows : sy, kx * dx : kx * dx + columns : sx]
            at_once = max(2**16 // (window[..., 0].size * outputs), 1)  # one at a time is slow for small outputs
            for first in range(0, inputs, at_once):
                c = np.arange(first, min(first + at_once, inputs))
                yield from np.moveaxis(window[..., group * inputs + c[:, None]] * w[:, ky, kx, c].T, -2, 0)


def operands(case, tensors):
    x, w = tensors["input"].astype(np.float64), tensors["weights"].astype(np.float64)
    if tensors["weights"].dtype == np.uint8 and "weights-scale" not in case:
        import gguf

        w = gguf.dequantize(tensors["weights"], gguf.GGMLQuantizationType[case["weights-type"].upper()]).astype(float)
    if case["type"] not in CODES and "weights-scale" in case:
        w, case = dequantised(case, w), case | {"weights-offset": 0}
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
    return total / f32(case["output-scale"]) if "output-scale" in case else total


def activated(case, y):
    six = np.rint(6 / case["output-scale"]) if "output-offset" in case else 6 / case.get("output-scale", 1)
    return y if case.get("activation", "none") == "none" else y.clip(0, six if case["activation"] == "relu6" else None)


def stored(case, y):
    if case["layer"] == "fully-connected":
        return y.reshape(len(y), -1)
    return y.transpose(0, 3, 1, 2) if case["layout"] == "nchw" else y


def real(case, tensors, role):
    prefix = "" if role == "input" else f"{role}-"
    return (tensors[role].astype(float) - case.get(f"{prefix}offset", 0)) * f32(case.get(f"{prefix}scale", 1))


def only_moves(case):
    scales = ((case[name], case[name.replace("scale", "offset")]) for name in case if name.endswith("scale"))
    return case["layer"] in MOVING and len(set(scales)) <= 1


def steps(case, tensors, **habit):
    """In real values or in steps from the output offset, before the activation."""
    if case["layer"] in WEIGHTED:
        return stored(case, unrounded(case, tensors, **habit))
    reals = {role: real(case, tensors, role) for role in tensors}
    with np.errstate(all="ignore"):
        y = (COMPUTING | MOVING)[case["layer"]](case, reals.pop("input"), **reals, **habit)
        return np.asarray(y) / f32(case.get("output-scale", 1))


def moved(case, tensors):
    others = {role: tensor for role, tensor in tensors.items() if role != "input"}
    return np.ascontiguousarray(MOVING[case["layer"]](case, tensors["input"], **others))


def layer(case, tensors, rounding=np.rint, saturate=True, **habit):
    if only_moves(case):
        return moved(case, tensors)
    y, dtype = (
        steps(case, tensors, **habit),
        DTYPES[case["output-type"]] if "output-type" in case else tensors["input"].dtype,
    )
    with np.errstate(all="ignore"):
        if case["layer"] == "add-rms-norm":
            return tuple(y.astype(dtype))
        if "output-offset" not in case:
            return activated(case, y).astype(dtype)
        y = (activated(case, rounding(y)) + case["output-offset"]).clip(-(2**62), 2**62).astype(np.int64)
        return (y.clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if saturate else y).astype(dtype)


def exact(case, tensors):
    """In float64, before the activation and any rounding."""
    return (
        moved(case, tensors).astype(float) if only_moves(case) else steps(case, tensors) + case.get("output-offset", 0)
    )


layer.layers = [*WEIGHTED, *COMPUTING, *MOVING]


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
