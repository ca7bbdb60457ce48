"""The error that rounding typically leaves in an output, for the tensor-wide limit.

The per-element bound is a worst case, and grows with the depth much faster than real errors do. With the user's
data there is no exact pass to make up for that, so the errors are also held to their typical size as a whole.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.bounds import clamp_limits, file_slack, operand_slack
from graph_validate.reference.expected import Standard

SAMPLE_OUTPUTS = 2048  # enough to know an RMS within 2%
LEAST_OUTPUTS = 16
SAMPLE_PRODUCTS = 2**22  # fewer outputs are sampled where the sums are deep, to keep the time short
PIECE_PRODUCTS = 2**19  # at a time, to keep the memory small
WANDER = 3  # a running sum of random signs strays up to about this many times the norm of its terms
LANES = (2, 4, 8, 16)  # a vector kernel sums every k-th product, for one of these k
MORE_LANES = (*range(2, 16), *range(16, 129, 4), 192, 256, 512, 1024)  # unrolled vectors, and a GPU's work-groups
SEARCH_PRODUCTS = 2**16  # enough to tell which of those orders the data is worst for


class Order(NamedTuple):
    """The order of a sum that is spread over running sums, which take the products by turns."""

    walk: Literal["hwc", "chw", "each tap anew"]
    lanes: int


class Products(NamedTuple):
    """What some outputs are the sums of. The factors are [output, tap, channel]."""

    x: Array
    w: Array
    bias: Array
    noise: "Array | float" = 0  # a typical error from other steps than the sum


class Terms(NamedTuple):
    depth: int
    of: Callable[[Array], Products]  # returns the products behind these flat places in the output's matrix
    second: str | None = None  # the role that `w` comes from


class Sample(NamedTuple):
    """Outputs with distinct, finite and unclamped values."""

    pixels: Array
    channels: Array
    value: Array
    sigma: Array
    one_way: Array  # the error if each addition lost one unit of the largest running sum


def _span(products: Array) -> Array:
    """Return how far the exact running sum travels along axis 1, starting from zero."""
    running = products.cumsum(axis=1)
    span: Array = np.maximum(running.max(axis=1), 0) - np.minimum(running.min(axis=1), 0)
    return span


def _in_lanes(products: Array, order: Order) -> Array:
    """Rearrange [output, tap, channel] as [output, step, lane]."""
    if order.walk != "each tap anew":
        products = (products.swapaxes(1, 2) if order.walk == "chw" else products).reshape(len(products), 1, -1)
    padded = np.pad(products, ((0, 0), (0, 0), (0, -products.shape[2] % order.lanes)))
    return padded.reshape(len(products), -1, order.lanes)


def _value_and_sigma(layer: Layer, data: Terms, standard: Standard, chosen: Array, order: Order | None) -> Array:
    x, w, bias, noise = data.of(chosen)
    products = x * w
    hwc = products.reshape(len(chosen), -1)
    padded = np.pad(hwc, ((0, 0), (0, -hwc.shape[1] % max(LANES))))
    value, terms = hwc.sum(axis=1) + bias, np.count_nonzero(hwc, axis=1) + (bias != 0)

    norm = np.sqrt(np.square(hwc).sum(axis=1))
    chw = products.swapaxes(1, 2).reshape(len(chosen), -1)
    by_lane = (_span(padded.reshape(len(chosen), -1, lanes)).max(axis=1) for lanes in LANES)
    reach = np.max([norm, _span(hwc), _span(chw), *by_lane], axis=0)
    joining = np.zeros(len(chosen))
    if order:
        in_lanes = _in_lanes(products, order)
        reach = np.maximum(reach, _span(in_lanes).max(axis=1))
        joining = _span(in_lanes.sum(axis=1)) * math.sqrt(order.lanes) / 3  # the running sums are added up at the end
    # A sum that drifts one way repeats its rounding errors, which then add up in place of averaging out.
    drift = np.fmax(0, 1 - WANDER * norm / reach)
    accumulator, output = FLOATS[standard.accumulator], FLOATS[layer.output.type]
    scale = layer.output.scale or 1  # of an fp8 output
    step = accumulator.unit_roundoff * (reach + 2 * np.abs(bias)) + 2 * accumulator.tiny
    # n independent roundings add up to about sqrt(n) / 3 steps, and n that lean one way to n / 2.
    sigma = (
        step * (np.sqrt(terms) / 3 + terms * drift**2 / 2) + output.unit_roundoff * np.abs(value) + output.tiny * scale
    )
    sigma += accumulator.unit_roundoff * joining + noise
    if standard.grade == "mixed":  # the sum may be rounded before the bias is added
        sigma += output.unit_roundoff / 2 * np.abs(value - bias) * (bias != 0)

    abs_x, abs_w = np.abs(x), np.abs(w)
    slack = operand_slack(layer, standard, "input", abs_x) * abs_w
    if data.second:
        slack += operand_slack(layer, standard, data.second, abs_w) * abs_x
    # Independent roundings of the operands add in squares; on data of one sign they need not be independent.
    flat = slack.reshape(len(chosen), -1)
    sigma += np.maximum(np.sqrt(np.square(flat).sum(axis=1)), np.abs((np.sign(hwc) * flat).sum(axis=1)))
    sigma += operand_slack(layer, standard, "bias", np.abs(bias)) + file_slack(standard, "output", np.abs(value))
    return np.asarray(np.stack([value, sigma, step * terms + output.unit_roundoff * np.abs(value)]) / scale)


def worst_order(layer: Layer, data: Terms, standard: Standard) -> Order:
    """Return the order in which this data leaves the largest errors. A square wave can send each lane one way."""
    count = max(SEARCH_PRODUCTS // data.depth, 2)
    chosen = np.random.default_rng(0).integers(layer.output.size, size=min(count, SAMPLE_OUTPUTS))
    products = np.multiply(*data.of(chosen)[:2])

    def error(order: Order) -> float:
        in_lanes = _in_lanes(products, order)
        within, joining = _span(in_lanes).max(axis=1), _span(in_lanes.sum(axis=1))
        return float(np.nanmean(within * math.sqrt(data.depth) + joining * math.sqrt(order.lanes)))

    lanes = [count for count in MORE_LANES if count < data.depth] or [1]
    orders = [Order(walk, count) for count in lanes for walk in ("hwc", "chw", "each tap anew")]
    return max(
        (order for order in orders if order.walk != "each tap anew" or order.lanes < products.shape[2]), key=error
    )


def sample_outputs(layer: Layer, data: Terms, standard: Standard, order: Order | None = None) -> Sample:
    total = layer.output.size
    count = min(total, SAMPLE_OUTPUTS, max(SAMPLE_PRODUCTS // data.depth, LEAST_OUTPUTS))
    chosen = np.arange(total) if count == total else np.unique(np.random.default_rng(0).integers(total, size=count))
    step = max(PIECE_PRODUCTS // data.depth, 1)
    pieces = [
        _value_and_sigma(layer, data, standard, chosen[at : at + step], order) for at in range(0, len(chosen), step)
    ]
    value, sigma, one_way = np.concatenate(pieces, axis=1)
    low, high = clamp_limits(layer)
    usable = np.flatnonzero(np.isfinite(sigma) & (value > low) & (value < high))
    # Equal outputs repeat one error, and would count it many times over.
    distinct = usable[np.unique(value[usable], return_index=True)[1]]
    pixels, channels = np.divmod(chosen[distinct], layer.output.matrix_shape[1])
    return Sample(pixels, channels, value[distinct], sigma[distinct], one_way[distinct])
