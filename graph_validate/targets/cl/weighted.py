"""Conv, depthwise and fully connected layers: pack the weights once, then stage the input and multiply."""

import struct
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import TYPES, Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Buffer, Call, Launch, constant, settings
from graph_validate.devices.opencl.driver import VNNI, Traits
from graph_validate.targets.cl.programs import our_sources, over
from graph_validate.targets.layer_struct import LayerStruct, layer_buffers, weights_scales
from graph_validate.targets.methods import MOST_WORKING_ELEMENTS, choose_method, fits_32_bits
from graph_validate.targets.plans.parts import LANES, covering

TILE_ROWS, WIDE_TILE_ROWS, TILE_WIDTH = 6, 2, 4  # what fits in a processor's vector registers
CODES_IN_A_WORD = 4
STAGED_PIXELS = 16  # the pixels that one work-item stages
_DEPTHWISE_METHODS = ("gemv", "optimized3x3")
# How many outputs, down and across, a kernel computes whether or not they exist.
_WHOLE_TILES = {"winograd": (2, 2), "optimized3x3": (1, TILE_WIDTH)}


class Staging(NamedTuple):
    """The gv_plan struct of common.cl."""

    staged_height: int
    staged_width: int
    repeats: int
    group_step: int
    pixel_step: int
    row_step: int
    stretches: int
    stretch: int
    group_inputs: int
    group_outputs: int
    group_panels: int
    out_pixels: int
    tile_rows: int
    pack_columns: int
    pack_lanes: int


def _plan(sizes: LayerStruct, method: str, tile_rows: int, codes_in_an_operand: int) -> Staging:
    down, across = _WHOLE_TILES.get(method, (1, 1))
    height = (covering(sizes.out_height, down) * down - 1) * sizes.stride_y
    height += (sizes.weights_height - 1) * sizes.dilation_y + 1
    width = (covering(sizes.out_width, across) * across - 1) * sizes.stride_x
    width += (sizes.weights_width - 1) * sizes.dilation_x + 1
    inputs, outputs = covering(sizes.channels // sizes.groups, codes_in_an_operand), sizes.out_channels // sizes.groups
    repeats = outputs if method in _DEPTHWISE_METHODS else 1
    pixel_step, out_pixels = sizes.groups * inputs * repeats, sizes.batch * sizes.out_height * sizes.out_width
    stretches = 1 if sizes.groups == 1 == sizes.dilation_x else sizes.weights_width
    return Staging(
        *(height, width, repeats, inputs * repeats, pixel_step, pixel_step * width),
        *(stretches, inputs * sizes.weights_width // stretches),
        *(inputs, outputs, covering(outputs, LANES), out_pixels),
        tile_rows=tile_rows if out_pixels > 2 else 1,
        pack_columns=sizes.out_channels if method in _DEPTHWISE_METHODS else outputs,
        pack_lanes=1 if method == "direct" else LANES,
    )


def _rescalings(sizes: LayerStruct, scales: Array, wide: bool) -> Array:
    """Return each output channel's multiplier as mantissa * 2^(exponent - 31), with 2^30 <= mantissa < 2^31."""
    fraction, exponent = np.frexp(scales.astype(np.float64) * sizes.scale / sizes.output_scale)
    mantissa = np.rint(fraction * 2**31).astype(np.int64)
    carry = mantissa >> 31
    exponent = np.minimum(exponent + carry, 30)  # at 30, any sum but zero saturates already
    table = np.zeros((2, len(mantissa) + LANES), np.int32)
    table[:, :-LANES] = np.where(exponent < (-64 if wide else -31), 0, [mantissa >> carry, exponent])
    return table


def _needs_no_staging(sizes: LayerStruct, plan: Staging, method: str) -> bool:
    """Return whether the input already is what staging would make of it."""
    same_size = (plan.staged_height, plan.staged_width) == (sizes.height, sizes.width)
    stays_inside = method not in _DEPTHWISE_METHODS or (plan.repeats == 1 and sizes.channels % LANES == 0)
    moved = sizes.nchw or sizes.padding_top or sizes.padding_left
    return TYPES[sizes.type] == "f32" and not moved and same_size and stays_inside


def _work_items(sizes: LayerStruct, plan: Staging, method: str, tile_panels: int) -> int:
    panels: int = sizes.groups * covering(plan.group_panels, tile_panels)
    if method == "gemm":
        return covering(plan.out_pixels, plan.tile_rows) * panels
    if method == "winograd":
        return int(sizes.batch) * covering(sizes.out_height, 2) * covering(sizes.out_width, 2) * panels
    if method == "direct":
        return plan.out_pixels * covering(sizes.out_channels, LANES)
    return int(sizes.batch * sizes.out_height) * covering(sizes.out_width, TILE_WIDTH)


def _packing(sizes: LayerStruct, plan: Staging, method: str, operand_size: int) -> tuple[list[Buffer], list[Call]]:
    """Return the buffers and calls that turn the weights and the bias into packed-weights and packed-bias."""
    panels = sizes.out_channels // plan.pack_columns * covering(plan.pack_columns, plan.pack_lanes)
    vectors = panels * sizes.weights_height * sizes.weights_width * plan.group_inputs
    if vectors * plan.pack_lanes > MOST_WORKING_ELEMENTS:
        raise UnsupportedError(
            f"Padded to {LANES} outputs for each group, the weights are too large. Use --method direct."
        )
    packed = Buffer(
        "panels" if method == "winograd" else "packed-weights", "scratch", vectors * plan.pack_lanes * operand_size
    )
    arguments = "layer", "plan", "weights", "bias", packed.name, "packed-bias"
    pack = Call("pack", arguments, max(vectors, sizes.out_channels + LANES - 1))
    if method != "winograd":
        return [packed], [pack]
    transformed = Buffer("packed-weights", "scratch", packed.size // 9 * 16)  # 3x3 taps become a tile of 4x4
    return [packed, transformed], [pack, over(vectors // 9, "transform_filters", "plan", "panels", "packed-weights")]


def _dot_options(device: Traits) -> tuple[str, ...]:
    """Return the build options for dots.cl, or none if the device has no dot-product instructions."""
    if "cl_khr_integer_dot_product" in str(device.extensions):
        return "-DDOTS", "-cl-std=CL3.0"
    return ("-DDOTS", "-DVNNI") if VNNI in str(device.extensions) else ()


def lower(params: ExampleParams, operands: Tensors, device: Traits) -> Launch:
    method, sizes = choose_method(params)
    halves = params.limits.accumulator == "f16"
    wide = params.layer.quantised and not fits_32_bits(params.layer, operands)
    needs: tuple[str, ...]
    if halves:
        operand_size, sum_size, needs = 2, 2, ("fp16", "halves")
    elif not params.layer.quantised:
        operand_size, sum_size, needs = 4, 4, ("floats",)
    elif wide:
        operand_size, sum_size, needs = 4, 8, ("int64",)
    else:
        operand_size, sum_size, needs = 2, 4, ()
    dots = _dot_options(device) if params.layer.quantised and method == "gemm" and not wide else ()
    operand_size = CODES_IN_A_WORD if dots else operand_size
    rows = WIDE_TILE_ROWS if wide else TILE_ROWS
    # Where one register holds a panel, six sums are too few to keep the multipliers busy.
    panels = 2 if method == "gemm" and not wide and device.register_floats >= LANES else 1
    plan = _plan(sizes, method, rows, CODES_IN_A_WORD if dots else 1)
    buffers, packing = _packing(sizes, plan, method, operand_size)
    buffers += [
        *layer_buffers(params.layer, sizes, operands),
        settings("plan", struct.pack(f"<{len(plan)}i", *plan)),
        Buffer("packed-bias", "scratch", (sizes.out_channels + LANES - 1) * sum_size),
        constant(
            "rescaling", _rescalings(sizes, weights_scales(params.layer), wide) if params.layer.quantised else None
        ),
    ]
    run, staged = packing if sizes.weights_as_inputs else [], "input"
    if not _needs_no_staging(sizes, plan, method):
        staged, staged_rows = "staged-input", sizes.batch * plan.staged_height
        # A vector of channels may start at the very last operand.
        buffers.append(Buffer(staged, "scratch", (staged_rows * plan.row_step + LANES - 1) * operand_size))
        run.append(
            over(staged_rows * covering(plan.staged_width, STAGED_PIXELS), "stage", "layer", "plan", "input", staged)
        )
    arguments = staged, "packed-weights", "packed-bias", "rescaling", "output"
    run.append(over(_work_items(sizes, plan, method, panels), method, "layer", "plan", *arguments))
    defines = [f"-DTYPE={sizes.type}", f"-DMETHOD_{method}"]
    if wide:
        defines.append("-DWIDE")
    if halves:
        defines.append("-DHALVES")
    defines += [f"-DTILE_ROWS={rows}", f"-DTILE_PANELS={panels}", f"-DTILE_WIDTH={TILE_WIDTH}"]
    defines += [f"-DSTAGED_PIXELS={STAGED_PIXELS}", *dots]
    kernel_file = "depthwise.cl" if method in _DEPTHWISE_METHODS else f"{method}.cl"
    files = ("common.cl", "dots.cl", kernel_file) if dots else ("common.cl", kernel_file)
    suffix = "_acc16" if halves else "_dot" if dots else "_wide" if wide and params.layer.type != "qsymm16" else ""
    return Launch(
        f"{method}_{params.layer.type}{suffix}",
        our_sources(files, tuple(defines), params.run.compiler_options, needs),
        tuple(buffers),
        prepare=() if sizes.weights_as_inputs else tuple(packing),
        run=tuple(run),
        any_operands=not params.layer.quantised,
    )
