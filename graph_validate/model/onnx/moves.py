"""ONNX's operators that move values, or give them another shape. Old opsets have attributes for today's inputs."""

import math

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.model import recipes
from graph_validate.model.sizes import check_output
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import Tensor, known
from graph_validate.targets.base import refuse_if


def listed(call: Call, name: str, place: int) -> list[int] | None:
    return call[place].numbers if place in call.operands else call.attr(name)


def reduced_axes(call: Call) -> list[int]:
    return listed(call, "axes", 1) or ([] if call.attr("noop_with_empty_axes") else list(range(call[0].rank)))


def _reshape(call: Call) -> Tensor:
    x, sizes = call[0], listed(call, "shape", 1) or []
    return x.reshaped(*(size if size or call.attr("allowzero") else x.shape[axis] for axis, size in enumerate(sizes)))


def _flatten(call: Call) -> Tensor:
    shape, axis = call[0].shape, call.attr("axis")
    return call[0].reshaped(math.prod(shape[:axis]), math.prod(shape[axis:]))


def _squeeze(call: Call) -> Tensor:
    axes = listed(call, "axes", 1)
    return call[0].reshaped(*np.broadcast_to(0, call[0].shape).squeeze(tuple(axes) if axes else None).shape)


def _unsqueeze(call: Call) -> Tensor:
    return call[0].reshaped(*np.expand_dims(np.broadcast_to(0, call[0].shape), listed(call, "axes", 1) or ()).shape)


def _dropout(call: Call) -> list[Tensor]:
    """Pass the input on. Only opset 12 and later say what the mask holds outside training."""
    refuse_if(2 in call.operands and call[2].value.any(), "It is in training mode.")
    return [call[0], known(True).spread_to(*call[0].shape)] if call.attr(".opset") >= 12 else [call[0]]


def _transpose(call: Call) -> Tensor:
    x, order = call[0], call.attr("perm") or list(reversed(range(call[0].rank)))
    return call.step("transpose", x, {"perm": order or [0]}).reshaped(*(x.shape[axis] for axis in order))


def slices(call: Call) -> list[slice]:
    starts, ends = listed(call, "starts", 1) or [], listed(call, "ends", 2) or []
    axes, steps = listed(call, "axes", 3) or range(len(starts)), listed(call, "steps", 4) or [1] * len(starts)
    parts = [slice(None)] * call[0].rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        parts[axis] = slice(max(start, -call[0].shape[axis]), end, step)
    return parts


def _split(call: Call) -> list[Tensor]:
    axis, count = call.attr("axis"), len(call.outputs)
    if call.attr("num_outputs", count) != count:
        raise ValueError(f"it has {count} outputs, and num_outputs is {call.attr('num_outputs')}")
    length, part = call[0].shape[axis], -(-call[0].shape[axis] // count)
    sizes = listed(call, "split", 1) or [min(part, length - part * at) for at in range(count)]
    return recipes.split(call, call[0], axis, sizes)


def _pad(call: Call) -> Tensor:
    x, sizes, pads = call[0], listed(call, "pads", 1) or [], [(0, 0)] * call[0].rank
    axes = listed(call, "axes", 3) or range(x.rank)
    for axis, before, after in zip(axes, sizes[: len(axes)], sizes[len(axes) :], strict=True):
        pads[axis] = before, after
    refuse_if(not x.rank, "Its input is a scalar.")
    if min(sizes) < 0:
        x = recipes.sliced(call, x, [slice(max(-before, 0), min(after, 0) or None) for before, after in pads])
    value = float(call[2].value.flat[0]) if 2 in call.operands and call[2].size else call.attr("value", 0)
    return recipes.padded(call, x, np.maximum(pads, 0).tolist(), call.attr("mode"), value)


def _tile(call: Call) -> Tensor:
    return recipes.repeated(
        call, call[0], [size * times for size, times in zip(call[0].shape, call[1].numbers, strict=True)]
    )


def _blocks(layer: str, call: Call) -> Tensor:
    keys, mode = {"layout": "nchw", "block-size": call.attr("blocksize")}, call.attr("mode", "DCR").lower()
    refuse_if(layer == "space-to-depth" and mode != "dcr", "Our space-to-depth has the order dcr.")
    if layer == "depth-to-space":
        keys["block-order"] = mode
    return call.step(layer, call[0], keys)


def _expand(call: Call) -> Tensor:
    check_output(call, call[1].numbers)  # numpy cannot even broadcast shapes that are far past the limit
    return recipes.repeated(call, call[0], np.broadcast_shapes(call[0].shape, tuple(call[1].numbers)))


def _constant(call: Call) -> Tensor:
    declared = call.outputs[0]
    if declared.load is None or declared.dtype is None or declared.fixed_shape is None:
        raise UnsupportedError("It is no tensor of numbers.")
    return Tensor(declared.fixed_shape, declared.dtype, declared.load)


LOWERINGS: dict[str, Lowering] = {
    "Constant": _constant,
    "Shape": lambda call: known(call[0].shape[call.attr("start", 0) : call.attr("end")], np.int64),
    "Size": lambda call: known(call[0].size, np.int64),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Identity": lambda call: call[0],
    "Dropout": _dropout,
    "Concat": lambda call: recipes.concat(call, list(call.operands.values()), call.attr("axis")),
    "Transpose": _transpose,
    "Slice": lambda call: recipes.sliced(call, call[0], slices(call)),
    "Split": _split,
    "Pad": _pad,
    "Expand": _expand,
    "Tile": _tile,
    "Gather": lambda call: recipes.gathered(call, call[0], call[1], call.attr("axis")),
    "SpaceToDepth": lambda call: _blocks("space-to-depth", call),
    "DepthToSpace": lambda call: _blocks("depth-to-space", call),
}
