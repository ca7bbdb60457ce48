"""A Plan, and the parts that the structs of several families share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.tensors import MAX_RANK, NO_TENSORS, Layer, Tensors, TensorSpec
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import first_of, output_limits, stored_type
from graph_validate.targets.plans.structs import Image, Side, Values, Walk

LANES = 16  # of a vector in OpenCL
LARGEST_FACTOR = 2.0**60  # the product of two such factors, or of one and any code, is still a finite float32


class Plan(NamedTuple):
    """One kernel, which takes the struct, its `arguments` and the output."""

    kernel: str  # in neon/src/KERNEL.c and in cl/src/KERNEL.cl
    struct: Any
    items: int  # OpenCL's work-items
    arguments: tuple[str, ...] = ("input",)  # roles and `constants`; for any other name it gets a null pointer
    constants: Tensors = NO_TENSORS
    # A kernel of the same file and arguments that runs first, with one work-item for each float of "scratch".
    first: tuple[str, int] | None = None
    name: str | None = None  # for the report, if not the layer's


def scale_of(spec: TensorSpec) -> float:
    return float(np.float32(spec.scale or 1))


def checked(factor: float) -> float:
    refuse_if(not 1 / LARGEST_FACTOR < factor < LARGEST_FACTOR, "Our kernels take scales from 1e-18 to 1e18.")
    return factor


def values(layer: Layer, role: str, factor: float | None = None) -> Any:
    """Return a tensor's gv_values. Without a `factor`, the kernel works on real values."""
    spec = layer.spec(role)
    zero = first_of(spec.offset, 0)
    low, high = (limit - zero for limit in output_limits(layer))
    factor = factor or scale_of(spec) ** (-1 if role == "output" else 1)
    is_plain = (spec.type, factor, low) == ("f32", 1, -math.inf)
    return Values(stored_type(spec.type), zero, is_plain, low, high, checked(factor))


def in_steps(layer: Layer, divisor: int = 1) -> dict[str, Any]:
    """Return both gv_values of a kernel that computes in the input's quantisation steps, and rescales at the end."""
    factor = scale_of(layer.input) / scale_of(layer.output) / divisor
    return {"input": values(layer, "input", 1), "output": values(layer, "output", factor)}


def steps_of(shape: Shape, whole: Shape | None = None) -> list[int]:
    """Return the stride, in elements, along each axis of `whole`, to which a tensor of this shape is broadcast."""
    steps = [math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape)]
    return [0] * (len(whole or shape) - len(shape)) + steps


def walk(sizes: Sequence[int], *tensors: Sequence[int]) -> Any:
    """Return a gv_walk over `sizes`. Each of `tensors` is one tensor's steps. Axes are merged where possible."""
    axes: list[tuple[int, ...]] = []
    for size, *steps in zip(sizes, *tensors, strict=True):
        if axes and list(axes[-1][1:]) == [step * size for step in steps]:
            size *= axes.pop()[0]
        if size > 1:
            axes.append((size, *steps))
    return Walk(*zip(*[(1, *[0] * len(tensors))] * (MAX_RANK - len(axes)) + axes, strict=True))


def image(spec: TensorSpec, axes: str = "nhwc") -> Any:
    """Return a tensor's gv_image. `axes` are the tensor's own names for n, h, w and c."""
    steps = dict(zip(spec.axes, steps_of(spec.shape), strict=True))
    return Image(*map(spec.length, axes[1:]), *(steps.get(axis, 0) for axis in axes[:3]), steps[axes[3]] or 1)


def images(layer: Layer) -> dict[str, Any]:
    return {"from": image(layer.input), "to": image(layer.output), "batch": layer.input.length("n")}


def sides(attrs: Mapping[str, Any], height: int, width: int) -> dict[str, Any]:
    def side(size: int, letter: str, *pads: str) -> Any:
        steps = (attrs.get(f"{name}-{letter}", 1) for name in ("stride", "dilation"))
        return Side(size, *steps, *(attrs.get(f"padding-{pad}", 0) for pad in pads))

    return {"y": side(height, "y", "top", "bottom"), "x": side(width, "x", "left", "right")}


def covering(count: int, size: int = LANES) -> int:
    """Return how many pieces of this size it takes to cover `count`."""
    return -(-count // size)


def pixel_vectors(spec: TensorSpec) -> int:
    """Return the number of work-items, one for each vector of channels of each pixel."""
    return spec.size // spec.length("c") * covering(spec.length("c"))


def floats(table: "Array | Sequence[float]") -> Array:
    return np.ascontiguousarray(table, np.float32)
