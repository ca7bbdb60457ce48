"""The kernels that `neon` and `cl` both have. This table drives the choice of kernel, the suites and the tests."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOATS, TYPES, Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams

MOST_WORKING_ELEMENTS = 2**29  # in one working buffer, so that a 32-bit index reaches them all


class Kernel(NamedTuple):
    layer: str
    method: str
    types: tuple[str, ...] = TYPES
    misfit: Callable[[ExampleParams], str | None] = lambda params: None


def _winograd_misfit(params: ExampleParams) -> str | None:
    if any((axis.kernel, axis.stride, axis.dilation) != (3, 1, 1) for axis in (params.geometry.y, params.geometry.x)):
        return "needs a 3x3 kernel with stride 1 and dilation 1"
    return "sums in f32 only" if params.accumulator == "f16" else None


def _3x3_misfit(params: ExampleParams) -> str | None:
    axes = params.geometry.y, params.geometry.x
    fits = all(axis.kernel == 3 and axis.stride <= 2 and axis.dilation == 1 for axis in axes)
    return None if fits else "needs a 3x3 kernel with stride 1 or 2 and dilation 1"


KERNELS = (
    Kernel("conv", "gemm"),
    Kernel("conv", "direct"),
    Kernel("conv", "winograd", tuple(FLOATS), _winograd_misfit),
    Kernel("depthwise", "gemv"),
    Kernel("depthwise", "optimized3x3", TYPES, _3x3_misfit),
    Kernel("fully-connected", "gemm"),
    Kernel("space-to-depth", "space_to_depth"),
    Kernel("debug", "copy"),
)


def _default_method(params: ExampleParams) -> str | None:
    geometry = params.geometry
    if params.layer == "conv":
        # Never Winograd: its limits are far wider. GEMM's vectors run along the outputs, direct's along the sum.
        return "direct" if geometry.out_channels // geometry.groups < 4 and geometry.depth >= 16 else "gemm"
    if params.layer == "depthwise":
        return "gemv" if _3x3_misfit(params) else "optimized3x3"
    return None


def choose_method(params: ExampleParams) -> str:
    wanted = _default_method(params) if params.method == "default" else params.method
    kernel = next(kernel for kernel in KERNELS if kernel.layer == params.layer and wanted in (None, kernel.method))
    if params.type not in kernel.types:
        raise UnsupportedError(f"Method {kernel.method} takes {', '.join(kernel.types)}, not {params.type}.")
    if reason := kernel.misfit(params):
        raise UnsupportedError(f"Method {kernel.method} {reason}. Use another --method.")
    _check_working_size(params)
    return kernel.method


def _check_working_size(params: ExampleParams) -> None:
    """The kernels work on a padded copy of the input, which a far reach can blow up."""
    geometry = params.geometry
    channels = geometry.out_channels if params.layer == "depthwise" else geometry.channels
    rows, columns = ((axis.outputs - 1) * axis.stride + axis.reach for axis in (geometry.y, geometry.x))
    padded = geometry.batch * rows * columns * channels
    limit = min(2**25 + 2 * (math.prod(params.shapes.input) + math.prod(params.shapes.output)), MOST_WORKING_ELEMENTS)
    if padded > limit:
        raise UnsupportedError(
            f"With its padding the input has {padded:,} elements; our kernels take {limit:,} for this layer. "
            "Lower the padding, the dilation or the depth multiplier."
        )


def fits_32_bits(params: ExampleParams, bias: "Array | None") -> bool:
    """Whether the 8-bit kernels will do: their offsets are codes, and no data can overflow an int32 sum."""
    largest = params.geometry.depth
    for name, offset in ((params.type, params.offset or 0), (params.weights_type, params.weights_offset or 0)):
        low, high = CODE_RANGES[name]
        if name == "qsymm16" or not low <= offset <= high:
            return False
        largest *= max(offset - low, high - offset)
    return largest + (0 if bias is None else int(np.abs(bias.astype(np.int64)).max())) < 2**31
