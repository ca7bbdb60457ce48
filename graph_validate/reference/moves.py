"""The layers that only move values. Every bit must arrive."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors, permutation
from graph_validate.reference.bounds import as_float32, file_slack, finished, real_values
from graph_validate.reference.expected import Expected, Reference, Standard, plain_tiles

Move: TypeAlias = Callable[[Layer, Tensors], Array]  # gives the output tensor


def _tiles(
    move: Move, layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None"
) -> Iterator[Expected]:
    moved = layer.output.as_matrix(move(layer, tensors))
    for rows, columns in plain_tiles(layer.output, sample):
        stored = moved[rows, columns]
        value, bound = stored.astype(np.float64), np.zeros(stored.shape)
        for role in standard.rounding:
            bound += file_slack(standard, role, np.nan_to_num(np.abs(value), posinf=0))
        yield Expected(rows, columns, value, bound, stored=None if standard.rounding else stored)


def moving(move: Move) -> Reference:
    return partial(_tiles, move)


def copied(layer: Layer, tensors: Tensors) -> Array:
    return tensors["input"]


def _nhwc(layer: Layer, tensors: Tensors) -> Array:
    return tensors["input"].transpose(permutation(layer.input.axes, "nhwc"))


def space_to_depth(layer: Layer, tensors: Tensors) -> Array:
    """Output channel = (dy * block + dx) * channels + c."""
    block, output = layer.attrs["block-size"], layer.output
    squares = _nhwc(layer, tensors).reshape(-1, block, output.length("w"), block * layer.input.length("c"))
    return output.from_matrix(squares.swapaxes(1, 2).reshape(output.matrix_shape))


def depth_to_space(layer: Layer, tensors: Tensors) -> Array:
    block, x = layer.attrs["block-size"], _nhwc(layer, tensors)
    if layer.attrs["block-order"] == "crd":
        squares = np.moveaxis(x.reshape(-1, x.shape[2], layer.output.length("c"), block, block), 2, -1)
    else:
        squares = x.reshape(-1, x.shape[2], block, block, layer.output.length("c"))
    return layer.output.from_matrix(squares.swapaxes(1, 2).reshape(layer.output.matrix_shape))


def transposed(layer: Layer, tensors: Tensors) -> Array:
    return tensors["input"].transpose(layer.attrs["perm"])


def sliced(layer: Layer, tensors: Tensors) -> Array:
    x, attrs = tensors["input"], layer.attrs
    for axis, *ends in zip(*(attrs[name] for name in ("axes", "starts", "ends", "steps")), strict=True):
        x = x[(*[slice(None)] * (axis % x.ndim), slice(*ends))]
    return x


def gathered(layer: Layer, tensors: Tensors) -> Array:
    x, axis = tensors["input"], layer.attrs["axis"]
    return np.asarray(x.take(tensors["indices"].astype(np.intp) % x.shape[axis], axis))


def _pad_value(layer: Layer) -> Array:
    """Return the pad value as the input's type holds it."""
    spec, value = layer.input, as_float32(layer.attrs["pad-value"])
    if spec.quant:
        limits = np.iinfo(spec.dtype)
        value = np.clip(np.rint(value / as_float32(spec.scale)) + spec.zero, limits.min, limits.max)
    return np.asarray(value).astype(spec.dtype)


def padded(layer: Layer, tensors: Tensors) -> Array:
    x, attrs = tensors["input"], layer.attrs
    pads = list(zip(attrs["pad-before"], attrs["pad-after"], strict=True))
    if attrs["pad-mode"] != "constant":
        return np.asarray(np.pad(x, pads, attrs["pad-mode"]))
    y = np.full(layer.output.shape, _pad_value(layer), x.dtype)
    y[tuple(slice(before, before + size) for (before, _), size in zip(pads, x.shape, strict=True))] = x
    return y


def _joined(layer: Layer, tensors: Tensors) -> Array:
    return np.concatenate([tensors[role] for role in layer.inputs], layer.attrs["axis"])


def concat(layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None") -> Iterator[Expected]:
    """An operand with a scale or an offset of its own is requantised."""
    specs = list(layer.inputs.values())
    if all(spec.quant == layer.output.quant for spec in specs):
        yield from _tiles(_joined, layer, tensors, standard, sample)
        return
    numbers = {role: np.full(spec.shape, at, np.uint8) for at, (role, spec) in enumerate(layer.inputs.items())}
    codes, sources = (layer.output.as_matrix(_joined(layer, parts)) for parts in (tensors, numbers))
    for place in plain_tiles(layer.output, sample):
        value = np.choose(sources[place], [real_values(spec, codes[place]) for spec in specs])
        yield finished(layer, standard, Expected(*place, value, np.zeros(value.shape)))
