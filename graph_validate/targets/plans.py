"""The structs of include/plans.h, for each layer that has one. A test holds the two declarations together."""

import ctypes
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import TYPES
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import MAX_RANK, Layer, TensorSpec
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import LAYER_HEADER, fields, image_sizes, output_limits

PLANS_HEADER = LAYER_HEADER.with_name("include") / "plans.h"
LARGEST_FACTOR = 2.0**100  # times any code, it is still a finite float32


class Plan(NamedTuple):
    """One kernel, which takes the struct, each input and the output."""

    kernel: str  # in neon/src/KERNEL.c and in cl/src/KERNEL.cl
    struct: ctypes.Structure
    items: int  # OpenCL's work-items


class Values(ctypes.Structure):
    _fields_ = fields("type offset", "low high")


def _values(layer: Layer) -> dict[str, Values]:
    low, high = (limit - layer.output.zero for limit in output_limits(layer))
    return {role: Values(TYPES.index(spec.type), spec.zero, low, high) for role, spec in layer.specs.items()}


def _scale(spec: TensorSpec) -> float:
    return float(np.float32(spec.scale or 1))


def _factor(spec: TensorSpec, output: TensorSpec) -> float:
    """The output's steps in one of this tensor's."""
    factor = _scale(spec) / _scale(output)
    refuse_if(factor > LARGEST_FACTOR, f"Our kernels take scales up to {LARGEST_FACTOR:.0e} times the output's.")
    return factor


_PerAxis = ctypes.c_int32 * MAX_RANK


class Add(ctypes.Structure):
    _fields_ = (
        *((role, Values) for role in ("input", "other", "output")),
        *fields("threads"),
        *((name, _PerAxis) for name in ("sizes", "input_steps", "other_steps")),
        *fields(floats="input_factor other_factor"),
    )


def _broadcast_axes(layer: Layer) -> list[tuple[int, ...]]:
    """For each of MAX_RANK axes: its size, and each operand's step. Neighbours that can be one longer axis are."""
    shape, axes = layer.output.shape, list[tuple[int, ...]]()
    strides = [np.broadcast_to(np.empty(spec.shape, np.int8), shape).strides for spec in layer.inputs.values()]
    for size, *steps in zip(shape, *strides, strict=True):
        if axes and list(axes[-1][1:]) == [step * size for step in steps]:
            size *= axes.pop()[0]
        if size > 1:
            axes.append((size, *steps))
    return [(1, 0, 0)] * (MAX_RANK - len(axes)) + axes


def _add(params: ExampleParams) -> Plan:
    layer = params.layer
    sizes, input_steps, other_steps = (_PerAxis(*column) for column in zip(*_broadcast_axes(layer), strict=True))
    factors = {f"{role}_factor": _factor(spec, layer.output) for role, spec in layer.inputs.items()}
    struct = Add(**_values(layer), **factors, sizes=sizes, input_steps=input_steps, other_steps=other_steps)
    struct.threads = params.run.threads
    return Plan("add", struct, layer.output.size)


class Softmax(ctypes.Structure):
    _fields_ = (
        ("input", Values),
        ("output", Values),
        *fields("threads outer length inner", "input_factor output_factor"),
    )


def _softmax(params: ExampleParams) -> Plan:
    layer, shape, axis = params.layer, params.layer.input.shape, params.layer.input.column_axis
    refuse_if(params.limits.accumulator == "f16", "Our softmax kernels compute in f32.")
    sizes = {"outer": math.prod(shape[:axis]), "length": shape[axis], "inner": math.prod(shape[axis + 1 :])}
    # Far below the largest factor, every power but the row's largest is 0 already.
    factor = min(float(np.float32(layer.attrs["beta"])) * _scale(layer.input), LARGEST_FACTOR)
    struct = Softmax(**_values(layer), **sizes, input_factor=factor, output_factor=1 / _scale(layer.output))
    struct.threads = params.run.threads
    return Plan("softmax", struct, sizes["outer"] * sizes["inner"])


class MaxPool(ctypes.Structure):
    _fields_ = (
        *((role, Values) for role in ("input", "output")),
        *fields("threads images height width channels out_height out_width"),
        *fields("pool_height pool_width stride_y stride_x padding_top padding_left", "factor"),
    )


def _max_pool(params: ExampleParams) -> Plan:
    layer, sizes = params.layer, image_sizes(params.layer)
    channels = 1 if layer.input.axes == "nchw" else sizes["channels"]
    window = "pool-height", "pool-width", "stride-y", "stride-x", "padding-top", "padding-left"
    struct = MaxPool(
        **_values(layer),
        **{name: sizes[name] for name in ("height", "width", "out_height", "out_width")},
        **{name.replace("-", "_"): layer.attrs[name] for name in window},
        threads=params.run.threads,
        images=sizes["batch"] * sizes["channels"] // channels,
        channels=channels,
        factor=_factor(layer.input, layer.output),
    )
    return Plan("max_pool", struct, layer.output.size)


PLANS: dict[str, Callable[[ExampleParams], Plan]] = {
    "add": _add,
    "softmax": _softmax,
    "max-pool": _max_pool,
}
