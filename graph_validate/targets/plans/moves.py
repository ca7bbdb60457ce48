"""The plans of the layers that only move values. One kernel serves them all."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graph_validate.core.tensors import MAX_RANK, Layer, Tensors, TensorSpec
from graph_validate.targets.layer_struct import CHOICES
from graph_validate.targets.library import pad_value, slices_of
from graph_validate.targets.plans import structs
from graph_validate.targets.plans.parts import Plan, scale_of, steps_of, values

SOURCES = "input", "other", "third", "fourth"


class Axis(NamedTuple):
    """An axis of the output. The fields are in the order of the struct's arrays."""

    size: int
    start: int
    stride: int
    length: int  # of the source's axis
    step: int  # the elements from one index of the source's axis to the next


def _whole(shape: Sequence[int]) -> list[Axis]:
    return [Axis(size, 0, 1, size, step) for size, step in zip(shape, steps_of(tuple(shape)), strict=True)]


def _plan(layer: Layer, axes: Sequence[Axis], chosen: int | None = None, **settings: Any) -> Plan:
    """`chosen` is the axis along which gather indexes or concat joins, counted from the end."""
    moved = [role for role in SOURCES if role in layer.inputs]
    struct = structs.Rearrange(
        tuple(values(layer, role, scale_of(layer.inputs[role]) / scale_of(layer.output)) for role in moved),
        values(layer, "output", 1),
        *zip(*[Axis(1, 0, 1, 1, 0)] * (MAX_RANK - len(axes)), *axes, strict=True),
        count=layer.output.size,
        chosen=-1 if chosen is None else MAX_RANK + chosen,
        **settings,
    )
    return Plan("rearrange", struct, layer.output.size, (*SOURCES, "indices"))


def transpose(layer: Layer, operands: Tensors) -> Plan:
    axes = _whole(layer.input.shape)
    return _plan(layer, [axes[axis] for axis in layer.attrs["perm"]])


def strided_slice(layer: Layer, operands: Tensors) -> Plan:
    axes = zip(_whole(layer.input.shape), slices_of(layer), strict=True)
    return _plan(layer, [axis._replace(size=len(part), start=part.start, stride=part.step) for axis, part in axes])


def pad(layer: Layer, operands: Tensors) -> Plan:
    axes, attrs = _whole(layer.input.shape), layer.attrs
    padded = [
        axis._replace(size=size, start=-before)
        for axis, size, before in zip(axes, layer.output.shape, attrs["pad-before"], strict=True)
    ]
    filling = float(pad_value(layer)) - layer.input.zero
    return _plan(layer, padded, border=CHOICES["pad_mode"].index(attrs["pad-mode"]), filling=filling)


def _around(layer: Layer, size: int) -> list[Axis]:
    """Return the input as three axes: outer, middle and inner. The output has `size` along the middle one."""
    shape = layer.input.shape
    axis = layer.attrs["axis"] % len(shape)
    outer, middle, inner = _whole([math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])
    return [outer, middle._replace(size=size), inner]


def gather(layer: Layer, operands: Tensors) -> Plan:
    return _plan(layer, _around(layer, layer.inputs["indices"].size), chosen=-2, gathers=True)


def concat(layer: Layer, operands: Tensors) -> Plan:
    lengths = tuple(spec.shape[layer.attrs["axis"]] for spec in layer.inputs.values())
    rescales = any(spec.quant != layer.output.quant for spec in layer.inputs.values())
    return _plan(layer, _around(layer, sum(lengths)), chosen=-2, joined=lengths, rescales=rescales)


def copy(layer: Layer, operands: Tensors) -> Plan:
    return _plan(layer, _whole([layer.input.size]))


def _regrouped(layer: Layer, coarse: TensorSpec, fine: TensorSpec, channels: str) -> tuple[str, str, dict[str, int]]:
    """Return the axes of the image with few pixels and of the one with many, and their sizes.

    Either is a transpose of the other, once y and x within a block are axes.
    `channels` is the order of y, x and c within the channels of the image with few pixels.
    """
    block = layer.attrs["block-size"]
    sizes = {**{axis: coarse.length(axis) for axis in "nhw"}, "y": block, "x": block, "c": fine.length("c")}
    return coarse.axes.replace("c", channels), fine.axes.replace("hw", "hywx"), sizes


def _transposed(layer: Layer, stored: str, wanted: str, sizes: dict[str, int]) -> Plan:
    axes = dict(zip(stored, _whole([sizes[axis] for axis in stored]), strict=True))
    return _plan(layer, [axes[axis] for axis in wanted])


def space_to_depth(layer: Layer, operands: Tensors) -> Plan:
    coarse, fine, sizes = _regrouped(layer, layer.output, layer.input, "yxc")
    return _transposed(layer, fine, coarse, sizes)


def depth_to_space(layer: Layer, operands: Tensors) -> Plan:
    channels = "yxc" if layer.attrs["block-order"] == "dcr" else "cyx"
    return _transposed(layer, *_regrouped(layer, layer.input, layer.output, channels))
