"""Our conv, depthwise and fully connected kernels on an OpenCL device: their plan, their packing, their launch."""

import struct
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import TYPES, Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.geometry import permutation
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding
from graph_validate.targets.cl.devices import cl
from graph_validate.targets.cl.layer import DeviceLayer
from graph_validate.targets.cl.programs import our_kernels
from graph_validate.targets.kernel_table import fits_32_bits
from graph_validate.targets.layer_struct import weights_scales

LANES = 16
TILE_ROWS, WIDE_TILE_ROWS, TILE_WIDTH = 6, 2, 4
_FILES = {"gemv": "depthwise.cl", "optimized3x3": "depthwise.cl"}
# How many outputs, down and across, a kernel computes whether or not they exist.
_WHOLE_TILES = {"winograd": (2, 2), "optimized3x3": (1, TILE_WIDTH)}


class Plan(NamedTuple):
    """gv_plan of common.cl."""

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


def _covering(count: int, size: int) -> int:
    return -(-count // size)


def _plan(params: ExampleParams, method: str, tile_rows: int) -> Plan:
    geometry = params.geometry
    height, width = (
        (_covering(axis.outputs, tile) * tile - 1) * axis.stride + axis.reach
        for axis, tile in zip((geometry.y, geometry.x), _WHOLE_TILES.get(method, (1, 1)), strict=True)
    )
    inputs, outputs = geometry.channels // geometry.groups, geometry.out_channels // geometry.groups
    repeats = outputs if params.layer == "depthwise" else 1
    pixel_step = geometry.channels * repeats
    stretches = 1 if geometry.groups == 1 == geometry.x.dilation else geometry.x.kernel
    return Plan(
        *(height, width, repeats, inputs * repeats, pixel_step, pixel_step * width),
        *(stretches, inputs * geometry.x.kernel // stretches),
        *(inputs, outputs, _covering(outputs, LANES), geometry.out_pixels),
        tile_rows if geometry.out_pixels > 2 else 1,
    )


def _rescalings(params: ExampleParams, wide: bool) -> Array:
    """Each output channel's multiplier as mantissa * 2^(exponent - 31), with the mantissa from 2^30 to below 2^31."""
    scale, output_scale = (float(np.float32(value)) for value in (params.scale, params.output_scale))
    fraction, exponent = np.frexp(weights_scales(params).astype(np.float64) * scale / output_scale)
    mantissa = np.rint(fraction * 2**31).astype(np.int64)
    carry = mantissa >> 31
    exponent = np.minimum(exponent + carry, 30)  # at 30, any sum but zero saturates already
    table = np.zeros((2, len(mantissa) + LANES), np.int32)
    table[:, :-LANES] = np.where(exponent < (-64 if wide else -31), 0, [mantissa >> carry, exponent])
    return table


class WeightedLayer(DeviceLayer):
    def __init__(self, queue: cl.CommandQueue, params: ExampleParams, method: str, bias: "Array | None") -> None:
        if params.accumulator == "f16":
            raise UnsupportedError("Our OpenCL kernels sum in f32. Sums in f16 run on --target neon.")
        super().__init__(queue, params, method)
        wide = params.quantised and not fits_32_bits(params, bias)
        self.name = f"{method}_{params.type}{'_wide' if wide and params.type != 'qsymm16' else ''}"
        self._operand, self._sum = ("f4", "f4") if not params.quantised else ("i4", "i8") if wide else ("i2", "i4")
        rows = WIDE_TILE_ROWS if wide else TILE_ROWS
        defines = (f"-DTYPE={TYPES.index(params.type)}", f"-DMETHOD_{method}", *(["-DWIDE"] if wide else []))
        defines += (f"-DTILE_ROWS={rows}", f"-DTILE_WIDTH={TILE_WIDTH}")
        files = ("common.cl", _FILES.get(method, f"{method}.cl"))
        self._kernels = our_kernels(queue.context, files, defines, params.build_options or "")
        self._method, self._plan = method, _plan(params, method, rows)
        self._plan_buffer = self.constant(struct.pack(f"<{len(self._plan)}i", *self._plan))
        self._rescalings = self.buffer("rescaling", _rescalings(params, wide)) if params.quantised else None
        # A vector of channels may start at the very last operand.
        operands = params.batch * self._plan.staged_height * self._plan.row_step + LANES - 1
        self._staged = None if self._input_will_do() else self.buffer("staged-input", operands * int(self._operand[1]))

    def _input_will_do(self) -> bool:
        params, plan, geometry = self.params, self._plan, self.params.geometry
        same_size = (plan.staged_height, plan.staged_width) == (geometry.y.size, geometry.x.size)
        stays_inside = params.layer != "depthwise" or (plan.repeats == 1 and geometry.channels % LANES == 0)
        return (
            params.type == "f32" and params.shapes.axes != "nchw" and not geometry.padded and same_size and stays_inside
        )

    def _packed(self, weights: Array) -> Array:
        axes, outputs = self.params.shapes.weights_axes.replace("1", "i"), self.params.geometry.out_channels
        if len(axes) == 4:
            weights = weights.transpose(permutation(axes, "ohwi"))
        filters, offset = weights.reshape(outputs, -1), self.params.weights_offset or 0
        if self._method == "direct":
            direct: Array = (
                np.subtract(filters, offset, dtype=self._operand) if offset else filters.astype(self._operand)
            )
            return direct
        groups = 1 if self.params.layer == "depthwise" else self.params.geometry.groups
        columns = outputs // groups
        if groups * _covering(columns, LANES) * LANES * filters.shape[1] > 2**29:
            raise UnsupportedError(
                f"Padded to {LANES} outputs for each group, the weights are too large. Use --method direct."
            )
        panels = np.full((groups, _covering(columns, LANES), filters.shape[1], LANES), offset, self._operand)
        by_group = filters.reshape(groups, columns, -1)
        whole, rest = divmod(columns, LANES)
        panels[:, :whole] = by_group[:, : whole * LANES].reshape(groups, whole, LANES, filters.shape[1]).swapaxes(2, 3)
        panels[:, -1, :, :rest] = by_group[:, whole * LANES :].swapaxes(1, 2)
        panels -= offset
        return panels

    def set_weights(self, weights: "Array | None", bias: "Array | None") -> None:
        assert weights is not None
        self._weights = self.buffer("packed-weights", self._packed(weights))
        if self._method == "winograd":
            panels, self._weights = self._weights, self.buffer("packed-weights", self._weights.size // 9 * 16)
            items = self.params.geometry.channels * self._plan.group_panels
            self.launch(self._kernels["transform_filters"], items, self._plan_buffer, panels, self._weights).wait()
        starts = np.zeros(self.params.geometry.out_channels + LANES - 1, self._sum)
        if bias is not None:
            starts[: len(bias)] = bias
        self._starts = self.buffer("packed-bias", starts)

    def _items(self) -> int:
        plan, geometry = self._plan, self.params.geometry
        batch, height, width, channels = geometry.out_nhwc
        if self._method == "gemm":
            return _covering(plan.out_pixels, plan.tile_rows) * geometry.groups * plan.group_panels
        if self._method == "winograd":
            return batch * _covering(height, 2) * _covering(width, 2) * geometry.groups * plan.group_panels
        across = width if self._method == "direct" else _covering(width, TILE_WIDTH)
        return batch * height * across * _covering(channels, LANES)

    def enqueue(self) -> list[cl.Event]:
        plan, common, events = self._plan, (self.layer, self._plan_buffer), []
        if self._staged:
            pixels = self.params.batch * plan.staged_height * plan.staged_width
            events.append(self.launch(self._kernels["stage"], pixels, *common, self.input, self._staged))
        tensors = self._staged or self.input, self._weights, self._starts, self._rescalings, self.output
        return [*events, self.launch(self._kernels[self._method], self._items(), *common, *tensors)]

    def other_faults(self) -> list[Finding]:
        written = [self._staged, self._weights if self._method == "winograd" else None]
        return [fault for buffer in written if buffer for fault in buffer.read(content=False)[1]]
