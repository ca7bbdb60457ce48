"""Mistakes in the order of axes."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.geometry import permutation
from graph_validate.reference.patches import from_filters
from graph_validate.verify.mistakes.table import Variants, mistake, weighted
from graph_validate.verify.trial import Trial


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
