"""The usual mistakes. Each entry makes one on purpose, in one or more variants, or yields nothing where it cannot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graph_validate.dtypes import CODE_RANGES, FLOATS, Array
from graph_validate.geometry import Axis, permutation
from graph_validate.params import ExampleParams
from graph_validate.reference.expected import Expected
from graph_validate.reference.patches import as_filters, from_filters
from graph_validate.reference.weighted import clamp_limits, multipliers
from graph_validate.verify.passes import earlier_weights
from graph_validate.verify.trial import Trial

Variants = Iterator[tuple[str, Trial]]  # the wording of each is the same in every run of a case
INT16 = CODE_RANGES["qsymm16"]


class Mistake(NamedTuple):
    code: str
    applies: Callable[[ExampleParams], object]
    variants: Callable[[Trial], Variants]


MISTAKES: list[Mistake] = []
_Maker = Callable[[Trial], Variants]


def mistake(code: str, applies: Callable[[ExampleParams], object]) -> Callable[[_Maker], _Maker]:
    def enter(variants: _Maker) -> _Maker:
        MISTAKES.append(Mistake(code, applies, variants))
        return variants

    return enter


def weighted(params: ExampleParams) -> bool:
    return params.weighted


def biased(params: ExampleParams) -> bool:
    return params.weighted and not params.no_bias


def windowed(params: ExampleParams) -> bool:
    return params.layer in ("conv", "depthwise")


def quantised(params: ExampleParams) -> bool:
    return params.weighted and params.quantised


@mistake("bias-missing", biased)
def _bias_missing(trial: Trial) -> Variants:
    yield "the bias is not added", trial.with_data(bias=None)


@mistake("bias-doubled", biased)
def _bias_doubled(trial: Trial) -> Variants:
    assert trial.data.bias is not None
    yield "the bias is added twice", trial.with_data(bias=2 * trial.data.bias.astype(np.float64))


@mistake("activation-wrong", weighted)
def _activation(trial: Trial) -> Variants:
    for name in ("none", "relu", "relu6"):
        if name != trial.params.activation:
            yield f"the activation is {name}, not {trial.params.activation}", trial.with_params(activation=name)


@mistake("kernel-flipped", windowed)
def _flipped(trial: Trial) -> Variants:
    for wording, axes in (("both axes (a true convolution)", (1, 2)), ("its rows", 1), ("its columns", 2)):
        yield f"the kernel is flipped in {wording}", trial.with_ohwi(np.flip(trial.ohwi, axes))


@mistake("kernel-transposed", windowed)
def _transposed(trial: Trial) -> Variants:
    yield "the kernel's rows and columns are swapped", trial.with_ohwi(trial.ohwi.swapaxes(1, 2))
    outputs, height, width, inputs = trial.ohwi.shape
    if height != width:
        read = trial.ohwi.reshape(outputs, width, height, inputs).swapaxes(1, 2)
        yield "the kernel is read column by column", trial.with_ohwi(read)


def _with_axes(trial: Trial, y: Axis, x: Axis) -> Trial:
    """Another window over the same outputs: the pads behind make up the difference."""
    geometry = trial.params.geometry
    y, x = (
        new._replace(after=(old.outputs - 1) * new.stride + new.reach - new.size - new.before)
        for new, old in ((y, geometry.y), (x, geometry.x))
    )
    return trial.with_params(geometry=geometry._replace(y=y, x=x))


@mistake("padding-side", lambda params: params.geometry.padded)
def _padding_side(trial: Trial) -> Variants:
    y, x = trial.params.geometry.y, trial.params.geometry.x
    other_y, other_x = y._replace(before=y.after), x._replace(before=x.after)
    if y.before != y.after and x.before != x.after:
        yield "the odd pad is on the other side: top and left", _with_axes(trial, other_y, other_x)
    yield "the top and bottom pads are swapped", _with_axes(trial, other_y, x)
    yield "the left and right pads are swapped", _with_axes(trial, y, other_x)


@mistake("window-steps", windowed)
def _window_steps(trial: Trial) -> Variants:
    y, x = trial.params.geometry.y, trial.params.geometry.x
    for name in ("stride", "dilation"):
        of_y, of_x = getattr(y, name), getattr(x, name)
        for wording, steps in (
            (f"the {name} is ignored", (1, 1)),
            (f"{name}-x and {name}-y are swapped", (of_x, of_y)),
        ):
            if steps != (of_y, of_x):
                yield wording, _with_axes(trial, y._replace(**{name: steps[0]}), x._replace(**{name: steps[1]}))


@mistake("padding-code-zero", lambda params: params.quantised and params.geometry.padded)
def _padding_code(trial: Trial) -> Variants:
    yield "the padding holds code 0, not the input offset", trial._replace(padding=-(trial.params.offset or 0))


_OFFSETS = {"input": "offset", "weights": "weights_offset", "output": "output_offset"}


def _offset_times(trial: Trial, factor: int, verb: str) -> Variants:
    for role, name in _OFFSETS.items():
        changed = trial.with_params(**{name: factor * getattr(trial.params, name)})
        yield f"the {role} offset is {verb}", changed
        if role == "input" and trial.params.geometry.padded:
            padding = (1 - factor) * (trial.params.offset or 0)
            yield f"the input offset is {verb}, though the padding holds it", changed._replace(padding=padding)


mistake("offset-ignored", quantised)(partial(_offset_times, factor=0, verb="ignored"))
mistake("offset-negated", quantised)(partial(_offset_times, factor=-1, verb="negated"))


def _finished(trial: Trial, change: Callable[[Array, Array], tuple[Array, Any]]) -> Trial:
    """`change(quotient, actual)` gives the code and its bound. The real clamps follow."""
    low, high = clamp_limits(trial.params)
    offset = trial.params.output_offset or 0

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        value, bound = change(tile.unclamped - offset, actual - offset)
        return tile._replace(value=(value + offset).clip(low, high), bound=np.maximum(bound, high % 1))

    return trial._replace(finish=finish)


@mistake("offset-off-by-one", quantised)
def _off_by_one(trial: Trial) -> Variants:
    def shifted(step: int, quotient: Array, actual: Array) -> tuple[Array, Any]:
        return quotient + step, 0.75

    for step, wording in ((1, "high"), (-1, "low")):
        yield f"every output is one code too {wording}", _finished(trial, partial(shifted, step))


@mistake("truncation", quantised)
def _truncation(trial: Trial) -> Variants:
    def cut(rule: Callable[[Array], Array], quotient: Array, actual: Array) -> tuple[Array, Any]:
        # A fixed-point kernel sees the quotient with a little noise, or rounded once already.
        noise = 2.0**-20 * np.abs(quotient) + np.minimum(multipliers(trial.params).max(), 0.25) * (quotient % 1 != 0)
        return actual.clip(rule(quotient - noise), rule(quotient + noise)), 0

    for wording, rule in (("truncates toward zero", np.trunc), ("truncates downward (a plain shift)", np.floor)):
        yield f"the requantisation {wording} in place of rounding", _finished(trial, partial(cut, rule))


@mistake("wrap-around", quantised)
def _wrap_around(trial: Trial) -> Variants:
    params = trial.params
    lowest, highest = CODE_RANGES[params.type]
    low, high = clamp_limits(params)

    def finish(tile: Expected, actual: Array) -> Expected:
        assert tile.unclamped is not None
        value = tile.unclamped.clip(low if low > lowest else -np.inf, high if high < highest else np.inf)
        period = highest - lowest + 1
        bound = 0.75 + 2.0**-20 * np.abs(value)
        return tile._replace(value=value - np.rint((value - actual) / period) * period, bound=bound)

    yield "the output wraps around in place of saturating", trial._replace(finish=finish)


@mistake("first-scale-only", lambda params: params.per_channel)
def _first_scale(trial: Trial) -> Variants:
    first = np.ravel(trial.params.weights_scale or 1)[0]
    yield "every channel uses the first channel's weights scale", trial.with_params(weights_scale=first)


def _products(patches: Array, weights: Array) -> Iterator[tuple[int, Array]]:
    """For each output channel, its products as [pixel, tap, channel]."""
    group_channels = weights.shape[2]
    per_group = len(weights) * group_channels // patches.shape[2]
    for output, taps in enumerate(weights):
        first = output // per_group * group_channels
        yield output, patches[:, :, first : first + group_channels] * taps


def _summed(trial: Trial, add_up: Callable[[Array], Array], input_shift: int = 0) -> Trial:
    """The products go through `add_up`. With `input_shift` they are those of the raw codes, corrected afterwards."""

    def contract(patches: Array, weights: Array) -> Array:
        totals = np.empty((len(patches), len(weights)), patches.dtype)
        for output, products in _products(patches + input_shift, weights):
            totals[:, output] = add_up(products) - input_shift * weights[output].sum()
        return totals

    return trial._replace(contract=contract)


def _saturated_pairs(order: str, products: Array) -> Array:
    if order != "by tap":
        products = (products.swapaxes(1, 2) if order == "chw" else products).reshape(len(products), 1, -1)
    products = np.pad(products, ((0, 0), (0, 0), (0, products.shape[2] % 2)))
    total: Array = (products[:, :, ::2] + products[:, :, 1::2]).clip(*INT16).sum(axis=(1, 2))
    return total


def _saturated_sum(products: Array) -> Array:
    total = np.zeros(len(products))
    for column in products.reshape(len(products), -1).T:
        total = (total + column).clip(*INT16)
    return total


@mistake("16-bit-saturation", lambda params: quantised(params) and params.type != "qsymm16")
def _saturation(trial: Trial) -> Variants:
    params = trial.params
    unsigned = (params.offset or 0) - CODE_RANGES[params.type][0]
    for codes, shift in (("unsigned input codes", unsigned), ("offset-free values", 0)):
        for order, wording in (("hwc", "HWC order"), ("by tap", "within each tap"), ("chw", "CHW order")):
            variant = _summed(trial, partial(_saturated_pairs, order), shift)
            yield f"pairs of products suffer 16-bit saturation, as with x86's PMADDUBSW ({codes}, {wording})", variant
    whole = _summed(trial, lambda products: products.sum(axis=(1, 2)).clip(*INT16))
    yield "the finished sum suffers 16-bit saturation", whole
    if params.geometry.depth * params.geometry.out_channels <= 2**16:
        yield "the running sum suffers 16-bit saturation", _summed(trial, _saturated_sum)


@mistake("accumulator-overflow", quantised)
def _overflow(trial: Trial) -> Variants:
    def wrapped(width: int, products: Array) -> Array:
        total: Array = products.sum(axis=(1, 2)).astype(np.int64).astype(f"int{width}")
        return total

    for width in (16, 32):
        yield f"the sum overflows a {width}-bit accumulator", _summed(trial, partial(wrapped, width))


def _keep_bits(values: Array, precision: int, rule: Callable[[Array], Array]) -> Array:
    mantissa, exponent = np.frexp(values.astype(np.float32))
    kept: Array = np.ldexp(rule(np.ldexp(mantissa, precision)), exponent - precision)
    return kept


@mistake("reduced-precision", lambda params: params.weighted and not params.quantised)
def _reduced_precision(trial: Trial) -> Variants:
    params, data = trial.params, trial.data
    for name, precision in (("TF32 or f16", 11), ("bf16", 8)):
        if precision >= FLOATS[params.type].precision:
            continue
        for verb, rule in (("rounded", np.rint), ("truncated", np.trunc)):
            x, w = _keep_bits(data.input, precision, rule), _keep_bits(data.weights, precision, rule)
            ending = f"{verb} to {precision} significant bits ({name})"
            yield f"reduced precision: input and weights are {ending}", trial.with_data(input=x, weights=w)
            yield f"reduced precision: the weights are {ending}", trial.with_data(weights=w)
            yield f"reduced precision: the input is {ending}", trial.with_data(input=x)
        narrower = "f16" if precision == 11 else "bf16"
        loose = trial._replace(standard=trial.standard._replace(exact=False))
        yield f"reduced precision: the output is rounded to {narrower}", loose.with_params(type=narrower)


@mistake("depth-multiplier-order", lambda params: params.layer == "depthwise" and params.depth_multiplier > 1)
def _multiplier_order(trial: Trial) -> Variants:
    def reordered(array: Array, axis: int, first: int) -> Array:
        return array.take(np.arange(array.shape[axis]).reshape(first, -1).T.reshape(-1), axis)

    params, wording = trial.params, "as m * channels + c, not c * multiplier + m"
    for suffix, first in (("", params.depth_multiplier), (" (the inverse order)", params.channels)):
        yield (
            f"the filters are indexed {wording}{suffix}",
            trial.with_data(weights=reordered(trial.data.weights, 0, first)),
        )
        yield f"the outputs are stored {wording}{suffix}", trial._replace(output=reordered(trial.output, 1, first))
    tiled = np.tile(trial.data.input, params.depth_multiplier)
    one_each = params.geometry._replace(channels=tiled.shape[1], groups=tiled.shape[1])
    yield f"the input channels are assigned {wording}", trial.with_data(input=tiled).with_params(geometry=one_each)


@mistake("flatten-order", lambda params: params.layer == "fully-connected")
def _flatten_order(trial: Trial) -> Variants:
    params = trial.params
    stored = (params.height * params.width, params.channels)[:: 1 if params.layout == "nhwc" else -1]
    other = "CHW" if params.layout == "nhwc" else "HWC"
    x = trial.data.input.reshape(params.batch, *stored).swapaxes(1, 2).reshape(params.batch, -1)
    yield f"the input is flattened in the other order, {other}", trial.with_data(input=x)
    x = trial.data.input.reshape(params.batch, *stored[::-1]).swapaxes(1, 2).reshape(params.batch, -1)
    yield f"the input is taken to be {other}, and flattened in the other order", trial.with_data(input=x)


@mistake("space-to-depth-order", lambda params: params.layer == "space-to-depth")
def _block_order(trial: Trial) -> Variants:
    block, shape = trial.params.block_size, trial.output.shape
    by_channel = trial.output.reshape(shape[0], -1, block * block).swapaxes(1, 2).reshape(shape)
    yield (
        "the channels are in PyTorch's order (pixel_unshuffle): c first, then dy and dx",
        trial._replace(output=by_channel),
    )
    by_column = trial.output.reshape(shape[0], block, block, -1).swapaxes(1, 2).reshape(shape)
    yield "dy and dx are swapped within each block", trial._replace(output=by_column)


@mistake("layout-swapped", lambda params: len(params.shapes.axes) == 4)
def _layout(trial: Trial) -> Variants:
    params = trial.params
    other = "nchw" if params.layout == "nhwc" else "nhwc"

    def misread(pixels: Array) -> Array:
        by_image = pixels.reshape(params.batch, -1, pixels.shape[1])
        if other == "nhwc":
            return by_image.swapaxes(1, 2).reshape(pixels.shape)
        return by_image.reshape(params.batch, pixels.shape[1], -1).swapaxes(1, 2).reshape(pixels.shape)

    x, y = misread(trial.data.input), misread(trial.output)
    yield f"the input is read in layout {other}", trial.with_data(input=x)
    yield f"the output is written in layout {other}", trial._replace(output=y)
    both = trial.with_data(input=x)._replace(output=y)
    yield f"input and output are both taken to be in layout {other}", both
    if params.weighted:
        order = "oihw" if other == "nchw" else "ihwo" if params.layer == "depthwise" else "ohwi"
        yield f"all tensors are taken to be in layout {other}", _weights_read_as(both, order)


def _weights_read_as(trial: Trial, order: str) -> Trial:
    sizes = dict(zip("ohwi", trial.ohwi.shape, strict=True))
    memory = from_filters(trial.params, trial.data.weights).reshape([sizes[axis] for axis in order])
    return trial.with_ohwi(memory.transpose(permutation(order, "ohwi")))


@mistake("weights-order", weighted)
def _weights_order(trial: Trial) -> Variants:
    params = trial.params
    orders = {
        "conv": {"ohwi": "ohwi", "oihw": "oihw", "hwio": "hwio", "ihwo": "ihwo", "iohw": "iohw"},
        "depthwise": {"1hwo": "ihwo", "o1hw": "oihw"},
        "fully-connected": {"io": "ihwo"},
    }
    for name, order in orders[params.layer].items():
        if name != params.shapes.weights_axes:
            yield f"the weights are read in the order {name}", _weights_read_as(trial, order)


@mistake("stale-weights", lambda params: params.weights_as_inputs)
def _stale(trial: Trial) -> Variants:
    earlier = earlier_weights(from_filters(trial.params, trial.data.weights), trial.data.bias)
    weights = as_filters(trial.params, earlier[0])
    yield "the weights and bias of the previous run are still in use", trial.with_data(weights=weights, bias=earlier[1])
    yield "the weights of the previous run are still in use", trial.with_data(weights=weights)
    yield "the bias of the previous run is still in use", trial.with_data(bias=earlier[1])


@mistake("terms-dropped", weighted)
def _dropped(trial: Trial) -> Variants:
    def without(taps: slice, channels: slice) -> Trial:
        weights = trial.data.weights.astype(np.float32)
        weights[:, taps, channels] = trial.params.weights_offset or 0
        return trial.with_data(weights=weights)

    _, taps, channels = trial.data.weights.shape
    everything, last = slice(None), slice(-1, None)
    for multiple in (4, 8, 16):
        if channels % multiple and channels > multiple:
            wording = f"the input channels past the last multiple of {multiple} are left out of each sum"
            yield wording, without(everything, slice(channels // multiple * multiple, None))
    yield "the last product is left out of each sum", without(last, last)
    yield "the first product is left out of each sum", without(slice(1), slice(1))
    if taps > 1 < channels:
        yield "the last tap is left out of each sum", without(last, everything)
        yield "the last input channel is left out of each sum", without(everything, last)


@mistake("first-image-reused", lambda params: params.batch > 1)
def _first_image(trial: Trial) -> Variants:
    x, batch = trial.data.input, trial.params.batch
    yield "every image gets the first image's output", trial.with_data(input=np.tile(x[: len(x) // batch], (batch, 1)))
