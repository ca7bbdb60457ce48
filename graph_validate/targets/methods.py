"""The methods by which `neon` and `cl` both compute the weighted layers, and the choice between them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOAT_TYPES, TYPES
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.layer_struct import METHODS as METHOD_NAMES
from graph_validate.targets.layer_struct import LayerStruct, layer_struct

MOST_WORKING_ELEMENTS = 2**29  # in one working buffer, so that a 32-bit index reaches them all
SPARE_WORKING_ELEMENTS = 2**25  # for padding, beyond twice the input and the output


class Method(NamedTuple):
    name: str
    types: tuple[str, ...] = TYPES
    misfit: Callable[[LayerStruct, ExampleParams], str | None] = lambda sizes, params: None
    suits: Callable[[LayerStruct], bool] = lambda sizes: True  # whether it should be the default, if it fits
    repeats_input: bool = False  # it stages one input channel for each output channel


def _is_3x3(sizes: LayerStruct, largest_stride: int) -> bool:
    shape = sizes.weights_height, sizes.weights_width, sizes.dilation_y, sizes.dilation_x
    return shape == (3, 3, 1, 1) and bool(max(sizes.stride_y, sizes.stride_x) <= largest_stride)


def _winograd_misfit(sizes: LayerStruct, params: ExampleParams) -> str | None:
    if not _is_3x3(sizes, 1):
        return "needs a 3x3 kernel with stride 1 and dilation 1"
    return "sums in f32 only" if params.limits.accumulator == "f16" else None


def _3x3_misfit(sizes: LayerStruct, params: ExampleParams) -> str | None:
    return None if _is_3x3(sizes, 2) else "needs a 3x3 kernel with stride 1 or 2 and dilation 1"


def _few_deep_outputs(sizes: LayerStruct) -> bool:
    """Return whether direct suits better than GEMM: its vectors run along the sum, GEMM's along a group's outputs."""
    depth = sizes.weights_height * sizes.weights_width * sizes.channels // sizes.groups
    return bool(sizes.out_channels // sizes.groups < 4 and depth >= 16)


METHODS = {  # the default is the first method that suits and fits
    "conv": (
        Method("direct", suits=_few_deep_outputs),
        Method("gemm"),
        Method("winograd", FLOAT_TYPES, _winograd_misfit),  # never the default: its limits are far wider
    ),
    "depthwise": (Method("optimized3x3", misfit=_3x3_misfit, repeats_input=True), Method("gemv", repeats_input=True)),
    "fully-connected": (Method("gemm"),),
}


def choose_method(params: ExampleParams) -> tuple[str, LayerStruct]:
    """Return the method's name, and the layer's struct with that method set."""
    layer, sizes = params.layer, layer_struct(params)
    methods, wanted = METHODS[layer.operator], layer.attrs.get("method")
    default = next(method for method in methods if method.suits(sizes) and not method.misfit(sizes, params))
    method = next((method for method in methods if method.name == wanted), default)
    if layer.type not in method.types:
        raise UnsupportedError(f"Method {method.name} takes {', '.join(method.types)}, not {layer.type}.")
    if reason := method.misfit(sizes, params):
        raise UnsupportedError(f"Method {method.name} {reason}. Use another --method.")
    _check_working_size(layer, sizes, method)
    sizes.method = METHOD_NAMES.index(method.name)
    return method.name, sizes


def has_method_for(params: ExampleParams) -> bool:
    layer = params.layer
    try:
        return layer.operator not in METHODS or layer.is_hybrid or layer.is_mixed or bool(choose_method(params))
    except UnsupportedError:
        return False


def _check_working_size(layer: Layer, sizes: LayerStruct, method: Method) -> None:
    """Refuse a layer whose padded copy of the input, which the kernels work on, would be too large."""
    rows = (sizes.out_height - 1) * sizes.stride_y + (sizes.weights_height - 1) * sizes.dilation_y + 1
    columns = (sizes.out_width - 1) * sizes.stride_x + (sizes.weights_width - 1) * sizes.dilation_x + 1
    padded = sizes.batch * rows * columns * (sizes.out_channels if method.repeats_input else sizes.channels)
    limit = min(SPARE_WORKING_ELEMENTS + 2 * (layer.input.size + layer.output.size), MOST_WORKING_ELEMENTS)
    if padded > limit:
        raise UnsupportedError(
            f"With its padding the input has {padded:,} elements; our kernels take {limit:,} for this layer. "
            "Lower the padding, the dilation or the depth multiplier."
        )


def fits_32_bits(layer: Layer, operands: Tensors) -> bool:
    """Return whether the 8-bit kernels apply: the offsets are valid codes, and no data can overflow an int32 sum."""
    weights, bias = layer.inputs["weights"], operands.get("bias")
    largest = weights.size // weights.length("o")
    for spec in (layer.input, weights):
        low, high = CODE_RANGES[spec.type]
        if spec.type == "qsymm16" or not low <= spec.zero <= high:
            return False
        largest *= max(spec.zero - low, high - spec.zero)
    return largest + (0 if bias is None else int(np.abs(bias.astype(np.int64)).max())) < 2**31
