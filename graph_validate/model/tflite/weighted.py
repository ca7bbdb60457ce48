"""LiteRT's convolutions and products."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.model import recipes
from graph_validate.model.sizes import check_output, check_scratch
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import Tensor, is_float
from graph_validate.targets.base import refuse_if

SAME, SAME_IN_C = 0, 1  # of the schema's Padding, and of TfLitePadding


def padding_and_strides(call: Call) -> dict[str, Any]:
    mode = "same" if call.attr("padding") == SAME else "valid"
    return {"padding-mode": mode, "stride-y": call.attr("strideH"), "stride-x": call.attr("strideW")}


def as_hybrid(codes: Tensor) -> Tensor:
    """Read uint8 weights with no offset as int8, as the hybrid kernels do. Old converters store signed weights so."""
    return codes.cast(np.int8) if codes.dtype == np.uint8 and codes.quant and not codes.quant.offset.any() else codes


def _weights(x: Tensor, weights: Tensor) -> tuple[Tensor, dict[str, Any]]:
    """Return the weights, and the keys that they need. LiteRT's hybrid kernels quantise their input on the way."""
    if is_float(weights.dtype) or not is_float(x.dtype):
        return weights.cast(x.dtype) if is_float(weights.dtype) and is_float(x.dtype) else weights, {}
    return as_hybrid(weights), {"dynamic": True}


def _conv(layer: str, call: Call) -> Tensor:
    x, (weights, keys) = call[0], _weights(call[0], call[1])
    keys |= {"dilation-y": call.attr("dilationHFactor"), "dilation-x": call.attr("dilationWFactor")}
    if layer == "conv":
        keys["groups"] = x.shape[3] // weights.shape[3]
    return call.step(layer, x, keys | padding_and_strides(call), call.like, weights=weights, bias=call.operands.get(2))


def _fully_connected(call: Call) -> Tensor:
    refuse_if(call.attr("weightsFormat"), "Its weights are shuffled.")
    x, (weights, keys) = call[0], _weights(call[0], call[1])
    rows = recipes.fully_connected(call, x, weights, call.operands.get(2), call.like, keys)
    return rows.reshaped(*x.shape[:-1], -1) if call.attr("keepNumDims") else rows


def _hybrid_transposed_conv(call: Call, x: Tensor, weights: Tensor, keys: dict[str, Any]) -> Tensor:
    """Lower to a 1x1 conv with an output for each tap, and then sum the taps that overlap."""
    (outputs, *taps, depth), (batch, *image, _) = weights.shape, x.shape
    strides, starts = (keys["stride-y"], keys["stride-x"]), (keys["padding-top"], keys["padding-left"])
    sizes, (filters, more) = call[0].numbers[1:3], _weights(x, weights.reshaped(-1, 1, 1, depth))
    room = np.multiply(image, strides) + taps + np.array(sizes)
    check_output(call, (batch, *sizes, outputs))
    check_scratch(call, "uncropped output", (batch, *room.tolist(), outputs))

    def overlapped(products: Array) -> Array:
        whole, by_tap = np.zeros((batch, *room, outputs)), products.reshape(batch, *image, outputs, *taps)
        for tap in np.ndindex(*taps):
            places = (slice(at, at + size * step, step) for at, size, step in zip(tap, image, strides, strict=True))
            whole[:, *places] += by_tap[..., *tap]
        return whole[:, *(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))]

    total = recipes.summed(overlapped, call.step("conv", x, more, weights=filters))
    return recipes.binary(call, "add", total, call[3]) if 3 in call.operands else total


def _transposed_conv(call: Call) -> Tensor:
    x, weights, keys = call[2], call[1], padding_and_strides(call)
    same = keys.pop("padding-mode") == "same"
    for axis, letter, (before, after) in ((1, "y", ("top", "bottom")), (2, "x", ("left", "right"))):
        stride, size, reach = keys[f"stride-{letter}"], call[0].numbers[axis], weights.shape[axis]
        # Its pads are those of a convolution that starts from the output.
        crop = max((-(-size // stride) - 1) * stride + reach - size, 0) // 2 if same else 0
        rest = (x.shape[axis] - 1) * stride + reach - crop - size
        keys |= {f"padding-{before}": crop, f"padding-{after}": max(rest, 0), f"output-padding-{letter}": max(-rest, 0)}
    if is_float(x.dtype) and not is_float(weights.dtype):
        return _hybrid_transposed_conv(call, x, weights, keys)
    return call.step("transposed-conv", x, keys, call.like, weights=weights, bias=call.operands.get(3))


def _mediapipe_transposed_conv(call: Call) -> Tensor:
    """Lower MediaPipe's transposed convolution, whose output size follows from its options.

    The options are the first three ints of TfLiteTransposeConvParams.
    """
    x, weights, options = call[0], call[1], call.attr("custom", b"")
    refuse_if(len(options) != 12 or x.dtype != np.float32, "It has options or a type that we do not know.")
    padding, stride_x, stride_y = np.frombuffer(options, "<i4").tolist()
    keys = {"stride-y": stride_y, "stride-x": stride_x}
    for axis, stride, (before, after) in ((1, stride_y, ("top", "bottom")), (2, stride_x, ("left", "right"))):
        crop = max(weights.shape[axis] - (x.shape[axis] - 1) % stride - 1, 0) if padding == SAME_IN_C else 0
        keys |= {f"padding-{before}": crop // 2, f"padding-{after}": crop - crop // 2}
    return call.step("transposed-conv", x, keys, call.like, weights=weights, bias=call[2])


def _batch_matmul(call: Call) -> Tensor:
    x, other, flips = call[0], call[1], (call.attr("adjX"), call.attr("adjY"))
    if not is_float(x.dtype) or is_float(other.dtype):
        return recipes.matmul(call, x, other, flips, call.like)
    refuse_if(np.prod(other.shape[:-2]) > 1 or flips[0], "It is hybrid, with a batch of weights or a transposed input.")
    matrix = other.reshaped(*other.shape[-2:])
    weights, keys = _weights(x, matrix if flips[1] else matrix.transposed(1, 0))
    rows = recipes.fully_connected(call, x, weights, None, call.like, keys)
    return rows.reshaped(*[1] * (other.rank - x.rank), *x.shape[:-1], -1)


LOWERINGS: dict[str, Lowering] = {
    "CONV_2D": lambda call: _conv("conv", call),
    "DEPTHWISE_CONV_2D": lambda call: _conv("depthwise", call),
    "FULLY_CONNECTED": _fully_connected,
    "TRANSPOSE_CONV": _transposed_conv,
    "CUSTOM Convolution2DTransposeBias": _mediapipe_transposed_conv,
    "BATCH_MATMUL": _batch_matmul,
}
