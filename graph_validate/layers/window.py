"""The padding and window rules that conv and depthwise share."""

from collections.abc import Mapping
from typing import Any

from graph_validate.core.errors import InputError
from graph_validate.core.geometry import Axis, Geometry, Shapes
from graph_validate.core.params import KEYS, PAD_KEYS, ExampleParams, WeightParams, WindowParams, key_names
from graph_validate.layers.base import Layer

WINDOW_KEYS = key_names(WindowParams, WeightParams)


def window_axes(p: ExampleParams) -> tuple[Axis, Axis]:
    return (
        Axis(p.height, p.weights_height, p.stride_y, p.dilation_y, p.padding_top, p.padding_bottom),
        Axis(p.width, p.weights_width, p.stride_x, p.dilation_x, p.padding_left, p.padding_right),
    )


def _same_pads(axis: Axis) -> tuple[int, int]:
    outputs = -(-axis.size // axis.stride)
    total = max((outputs - 1) * axis.stride + axis.reach - axis.size, 0)
    return total // 2, total - total // 2


def _with_pads(params: ExampleParams, given: Mapping[str, Any]) -> ExampleParams:
    if "padding-mode" not in given and any(name in given for name in PAD_KEYS):
        return params.changed({"padding_mode": "manual"})
    if params.padding_mode == "manual":
        return params
    rows, columns = window_axes(params)
    pads = (*_same_pads(rows), *_same_pads(columns)) if params.padding_mode == "same" else (0, 0, 0, 0)
    for name, pad in zip(PAD_KEYS, pads, strict=True):
        if given.get(name, pad) != pad:
            raise InputError(
                f"{name} is {given[name]}, but padding-mode {params.padding_mode} gives {pad}. "
                "Drop the pads, or use padding-mode manual."
            )
        if pad > 65535:
            raise InputError(f"padding-mode same needs {name} {pad}; the limit is 65535. Lower the dilation.")
    return params.changed({KEYS[name].attribute: pad for name, pad in zip(PAD_KEYS, pads, strict=True)})


class WindowLayer(Layer):
    def complete(self, params: ExampleParams, given: Mapping[str, Any]) -> ExampleParams:
        params = _with_pads(params, given)
        for axis, unit, side in zip(window_axes(params), ("rows", "columns"), ("height", "width"), strict=True):
            if axis.outputs < 1:
                raise InputError(
                    f"The kernel spans {axis.reach} {unit} (weights-{side} {axis.kernel}, dilation {axis.dilation}), "
                    f"but the padded input has {axis.size + axis.before + axis.after}. "
                    f"Raise {side}, add padding or shrink the kernel."
                )
        return super().complete(params, given)

    def shapes(self, params: ExampleParams, geometry: Geometry) -> Shapes:
        axes, sizes = self.default_weights_layout(params.layout), self.weights_sizes(geometry)
        weights = tuple(sizes[axis] for axis in axes)
        return super().shapes(params, geometry)._replace(weights=weights, weights_axes=axes)
