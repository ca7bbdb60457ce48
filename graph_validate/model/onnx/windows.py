"""ONNX's convolutions and pools. An image is [batch, channels, ...], and a 1-D image gets a height of 1."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.layers.window import PADS
from graph_validate.model import recipes
from graph_validate.model.onnx.schemas import with_attrs
from graph_validate.model.sizes import check_output, check_scratch
from graph_validate.model.steps import Call, Like
from graph_validate.model.tensors import Tensor, computed, is_float, known
from graph_validate.targets.base import refuse_if


class Side(NamedTuple):
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def sides_of(call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> list[Side]:
    count, mode = len(kernel), call.attr("auto_pad")
    if list(kernel) != (call.attr("kernel_shape") or list(kernel)):
        raise ValueError(f"its kernel_shape is {call.attr('kernel_shape')}")
    pads = (call.attr("pads") if mode != "VALID" else None) or [0] * 2 * count
    steps = (call.attr(name) or [1] * count for name in ("strides", "dilations"))
    sides = [Side(*each) for each in zip(kernel, *steps, pads[:count], pads[count:], strict=True)]
    if not mode.startswith("SAME"):
        return sides
    totals = [
        (-(-size // side.stride) - 1) * side.stride + side.reach - size for size, side in zip(sizes, sides, strict=True)
    ]
    skips = min(totals) < -1 and call.node.kind != "ConvTranspose"
    refuse_if(skips, "Its SAME padding would be negative, and runtimes differ on whether the input is then cropped.")
    return [_shared_out(side, max(total, 0), mode) for side, total in zip(sides, totals, strict=True)]


def _shared_out(side: Side, total: int, mode: str) -> Side:
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return side._replace(before=before, after=total - before)


def _keys(sides: Sequence[Side], dilated: bool = True) -> dict[str, Any]:
    refuse_if(len(sides) > 2, "Our layers slide over one or two axes, not more.")
    y, x = (Side(), *sides)[-2:]
    pads = dict(zip(PADS, (y.before, y.after, x.before, x.after), strict=True))
    keys: dict[str, Any] = {"layout": "nchw", "stride-y": y.stride, "stride-x": x.stride}
    if any(pads.values()):
        keys |= pads
    if dilated:
        keys |= {"dilation-y": y.dilation, "dilation-x": x.dilation}
    return keys


def _as_image(x: Tensor) -> Tensor:
    return x.reshaped(*x.shape[:2], 1, -1) if x.rank == 3 else x


def _as_ranked(image: Tensor, rank: int) -> Tensor:
    return image.reshaped(*image.shape[:2], -1) if rank == 3 else image


def conv(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None, like: Like | None = None) -> Tensor:
    groups, sides = call.attr("group"), sides_of(call, x.shape[2:], weights.shape[2:])
    if x.shape[1] != weights.shape[1] * groups:
        raise ValueError(f"the weights take {weights.shape[1] * groups} channels")
    if bias and bias.size != weights.shape[0]:
        raise ValueError(f"the weights have {weights.shape[0]} outputs")
    if len(sides) > 2 and like is None:
        product = conv_by_patches(call, x, weights, None)
        return recipes.binary(call, "add", product, bias.reshaped(-1, *[1] * len(sides))) if bias else product
    depthwise = groups > 1 and weights.shape[1] == 1
    keys = _keys(sides) | ({} if depthwise else {"groups": groups})
    layer = "depthwise" if depthwise else "conv"
    return _as_ranked(call.step(layer, _as_image(x), keys, like, weights=_as_image(weights), bias=bias), x.rank)


def _outputs(sizes: Sequence[int], sides: Sequence[Side]) -> list[int]:
    pairs = zip(sizes, sides, strict=True)
    return [(size + side.before + side.after - side.reach) // side.stride + 1 for size, side in pairs]


def _windows(sides: Sequence[Side], padding: float, x: Array) -> Array:
    """Return the windows of x as [batch, channel, each side's outputs, each side's taps]."""
    padded = np.pad(x, [(0, 0), (0, 0), *((side.before, side.after) for side in sides)], constant_values=padding)
    every = np.lib.stride_tricks.sliding_window_view(padded, [side.reach for side in sides], tuple(range(2, x.ndim)))
    steps = *(side.stride for side in sides), *(side.dilation for side in sides)
    return every[tuple(slice(None, None, step) for step in (1, 1, *steps))]


def _check_patches(call: Call, x: Tensor, channels: int, sides: Sequence[Side]) -> None:
    """Check the sizes of the output, which has `channels`, of the padded input and of the patches."""
    outputs, pairs = _outputs(x.shape[2:], sides), zip(x.shape[2:], sides, strict=True)
    if min(outputs) < 0:
        raise ValueError("its window is larger than its padded input")
    check_output(call, (x.shape[0], channels, *outputs))
    check_scratch(call, "padded input", (*x.shape[:2], *(size + side.before + side.after for size, side in pairs)))
    check_scratch(call, "patches", (*x.shape[:2], *outputs, *(side.kernel for side in sides)))


def conv_by_patches(call: Call, x: Tensor, weights: Tensor, like: Like | None) -> Tensor:
    """Convolve by a matrix product of patches, for the convolutions that our layer does not take."""
    groups, sides = call.attr("group"), sides_of(call, x.shape[2:], weights.shape[2:])
    _check_patches(call, x, weights.shape[0], sides)
    outputs, zero = _outputs(x.shape[2:], sides), x.quant.offset.flat[0] if x.quant else 0
    shape = x.shape[0], groups, math.prod(outputs), weights.size // weights.shape[0]

    def patches(values: Array) -> Array:
        picked = _windows(sides, zero, values)
        return np.moveaxis(picked.reshape(len(values), groups, -1, *picked.shape[2:]), 2, 2 + len(sides))

    rows = Tensor(shape, x.dtype, patches, (x,), x.quant, formula=patches)
    product = recipes.matmul(call, rows, weights.reshaped(groups, -1, shape[3]), (0, 1), like)
    return product.transposed(0, 1, 3, 2).reshaped(x.shape[0], -1, *outputs)


def _spread_out(call: Call, x: Tensor, sides: Sequence[Side], more: Sequence[int]) -> Tensor:
    """Put zeros between and around the values of x, so that a plain convolution of it is the transposed one."""
    spans = [
        range(side.before - side.reach + 1, (size - 1) * side.stride + side.reach - side.after + extra)
        for size, side, extra in zip(x.shape[2:], sides, more, strict=True)
    ]
    check_scratch(call, "input with zeros between", shape := (*x.shape[:2], *map(len, spans)))

    def spread(values: Any) -> Any:
        values = np.pad(values, [(0, 0), (0, 0), *[(0, 1)] * len(sides)])
        for axis, (span, side) in enumerate(zip(spans, sides, strict=True), 2):
            (place, between), zero = np.divmod(span, side.stride), values.shape[axis] - 1
            values = np.take(values, np.where((between > 0) | (place < 0), zero, np.minimum(place, zero)), axis)
        return values

    return Tensor(shape, x.dtype, spread, (x,), formula=spread)


def conv_transpose(call: Call) -> Tensor:
    x, weights, groups, mode = call[0], call[1], call.attr("group"), call.attr("auto_pad")
    sides = sides_of(call, x.shape[2:], weights.shape[2:])
    more, wanted = list(call.attr("output_padding") or [0] * len(sides)), call.attr("output_shape")
    if not wanted and mode.startswith("SAME"):
        wanted = [size * side.stride for size, side in zip(x.shape[2:], sides, strict=True)]
    for axis, size in enumerate(wanted[-len(sides) :] if wanted else ()):
        crop = (x.shape[2 + axis] - 1) * sides[axis].stride + sides[axis].reach + more[axis] - size
        unsettled = crop < (-1 if call.attr("output_shape") else 0)
        refuse_if(unsettled and mode.startswith("SAME"), "Runtimes differ on where the rest of its output lies.")
        sides[axis], more[axis] = _shared_out(sides[axis], max(crop, 0), mode), more[axis] + max(-crop, 0)
    inputs, outputs, *kernel = _as_image(weights).shape
    by_group = weights.reshaped(groups, inputs // groups, outputs, -1).transposed(0, 2, 1, 3)
    oihw, bias = by_group.reshaped(groups * outputs, -1, *kernel), call.operands.get(2)
    if len(sides) > 2:
        flipped = oihw.moved(partial(np.flip, axis=tuple(range(2, x.rank))), oihw.shape)
        plain = with_attrs(call, {"strides": None, "pads": None, "auto_pad": "VALID"})
        return conv(plain, _spread_out(call, x, sides, more), flipped, bias)
    keys = _keys(sides) | dict(zip(("output-padding-y", "output-padding-x"), [0, *more][-2:], strict=True))
    return _as_ranked(
        call.step("transposed-conv", _as_image(x), keys | {"groups": groups}, weights=oihw, bias=bias), x.rank
    )


def _with_overhang(call: Call, sizes: Sequence[int], sides: Sequence[Side]) -> list[Side]:
    whole = []
    for size, side in zip(sizes, sides, strict=True):
        short = -(size + side.before + side.after - side.reach) % side.stride
        hangs_over = call.attr("ceil_mode") and side.after + short < side.reach
        whole.append(side._replace(after=side.after + short) if hangs_over else side)
    return whole


def max_pool(call: Call) -> list[Tensor]:
    """Return the maxima, and their indices if wanted. Of equal maxima in a window, the runtime may point to any."""
    x, largest = call[0], pool("max-pool", call, call[0])
    if not any(call.node.outputs[1:]) or call.attr("storage_order") or not recipes.has_values(x):
        return [largest]
    sides = _with_overhang(call, x.shape[2:], sides_of(call, x.shape[2:], call.attr("kernel_shape")))
    _check_patches(call, x, x.shape[1], sides)
    places = _windows(sides, -1, np.arange(x.size).reshape(x.shape)).reshape(*largest.shape, -1)
    theirs = call.dumped(1, known(places[..., 0])).value[..., None]

    def indices(values: Array) -> Array:
        taps = np.where(places < 0, -np.inf, values.reshape(-1)[places])
        wins = (taps == taps.max(-1, keepdims=True)) & (places >= 0)
        preference = np.where(wins, np.where(places == theirs, 2, 1), 0)
        return np.take_along_axis(places, preference.argmax(-1)[..., None], -1)[..., 0]

    return [largest, computed(indices, x)]


def _patches(call: Call, x: Tensor, sides: Sequence[Side], padding: float) -> Tensor:
    """Return the values of each window along a last axis."""
    _check_patches(call, x, x.shape[1], sides)
    shape = *x.shape[:2], *_outputs(x.shape[2:], sides), math.prod(side.kernel for side in sides)
    windows = partial(_windows, sides, padding)
    return Tensor(shape, x.dtype, windows, (x,), formula=windows)


def _pool_by_patches(layer: str, call: Call, x: Tensor, sides: Sequence[Side]) -> Tensor:
    """Pool by a reduction of patches, for the pools that our layers do not take."""
    sizes, count, whole = x.shape[2:], len(sides), _with_overhang(call, x.shape[2:], sides)
    lowest = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
    patches = _patches(call, x, whole, lowest if layer == "max-pool" else 0)
    if layer == "max-pool":
        return recipes.reduced(call, "reduce-max", patches, [-1], False)
    refuse_if(call.attr("count_include_pad") and whole != sides, "Runtimes differ on whether its overhang counts.")
    pads = [(0, 0), (0, 0), *((side.before, side.after) for side in sides)]
    counted = np.pad(np.ones((1, 1, *sizes)), pads, constant_values=call.attr("count_include_pad", 0))
    rest = [more._replace(before=0, after=more.after - side.after) for side, more in zip(sides, whole, strict=True)]
    divisors = known(_windows(rest, 0, counted).sum(tuple(range(-count, 0))), x.dtype)
    return recipes.binary(call, "div", recipes.reduced(call, "sum", patches, [-1], False), divisors)


def window_sums(call: Call, x: Tensor) -> Tensor:
    sides = _with_overhang(call, x.shape[2:], sides_of(call, x.shape[2:], call.attr("kernel_shape")))
    return recipes.reduced(call, "sum", _patches(call, x, sides, 0), [-1], False)


def pool(layer: str, call: Call, x: Tensor, like: Like | None = None) -> Tensor:
    last = call.attr("channels_last")
    sides = sides_of(call, x.shape[1:-1] if last else x.shape[2:], call.attr("kernel_shape"))
    if like is None and (len(sides) > 2 or any(side.reach != side.kernel for side in sides)):
        return _pool_by_patches(layer, call, x, sides)
    refuse_if(any(side.reach != side.kernel for side in sides), f"Our {layer} has no dilation.")
    keys = _keys(sides, dilated=False) | dict(
        zip(("pool-height", "pool-width"), [1, *call.attr("kernel_shape")][-2:], strict=True)
    )
    same = call.attr("auto_pad").startswith("SAME")
    keys |= {
        "ceil-mode": bool(call.attr("ceil_mode")) and not same,
        "count-padding": bool(call.attr("count_include_pad")),
    }
    if last:
        refuse_if(x.rank != 4, "It has its channels last, and one side.")
        return call.step(layer, x, keys | {"layout": "nhwc"}, like)
    return _as_ranked(call.step(layer, _as_image(x), keys, like), x.rank)


def global_pool(layer: str, call: Call, x: Tensor, like: Like | None = None) -> Tensor:
    last = bool(call.attr("channels_last"))
    axes = range(1, x.rank - 1) if last else range(2, x.rank)
    if x.rank != 4:
        return recipes.reduced(call, "mean" if layer == "average-pool" else "reduce-max", x, axes, True, like)
    window = {"pool-height": x.shape[axes[0]], "pool-width": x.shape[axes[1]], "layout": "nhwc" if last else "nchw"}
    return call.step(layer, x, window, like)
