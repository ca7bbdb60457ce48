"""LiteRT's operators that only move values. They take codes as they are, whatever scales the output claims."""

import math
from typing import Any

import numpy as np

from graph_validate.model import recipes
from graph_validate.model.steps import Call, Like, Lowering
from graph_validate.model.tensors import Tensor, is_float
from graph_validate.model.tflite.weighted import as_hybrid
from graph_validate.targets.base import refuse_if

REFLECT = 0  # of the schema's MirrorPadMode


def _pad(call: Call) -> Tensor:
    x, pads, value = call[0], call[1].value.reshape(-1, 2).tolist(), 0.0
    if call.node.kind == "MIRROR_PAD":
        return recipes.padded(call, x, pads, "reflect" if call.attr("mode", REFLECT) == REFLECT else "symmetric")
    if 2 in call.operands:
        value = float(call[2].value.reshape(-1)[0])
        value = (value - x.quant.offset.flat[0]) * x.quant.scale.flat[0] if x.quant else value
    return recipes.padded(call, x, pads, value=float(value))


def _by_offset(size: int, start: int | None, offset: int, step: int) -> slice:
    """Return a slice whose end counts from the first value that is taken, and not from the start as it is written."""
    first = slice(start, None, step).indices(size)[0]
    return slice(start, first + offset if first + offset >= 0 else None if step < 0 else 0, step)


def strided_index(call: Call) -> tuple[Any, ...]:
    """Return a STRIDED_SLICE as a numpy index, with an entry for each axis that an ellipsis stands for."""
    shape, entries = call[0].shape, list(zip(*(call[at].numbers for at in (1, 2, 3)), strict=True))

    def has(mask: str, place: int) -> bool:
        return bool(call.attr(f"{mask}Mask", 0) >> place & 1)

    index: list[Any] = []
    for place, (begin, end, step) in enumerate(entries):
        start, axis = None if has("begin", place) else begin, len(index) - index.count(None)
        if has("ellipsis", place):
            later = sum(not has("newAxis", each) for each in range(place + 1, len(entries)))
            index += [slice(None)] * (len(shape) - axis - later)
        elif has("newAxis", place):
            index.append(None)
        elif has("shrinkAxis", place):
            index.append(start or 0)
        elif has("end", place):
            index.append(slice(start, None, step))
        else:
            index.append(_by_offset(shape[axis], start, end, step) if call.attr("offset") else slice(start, end, step))
    return tuple(index)


def _strided_slice(call: Call) -> Tensor:
    x, index = call[0], strided_index(call)
    shape = np.broadcast_to(0, x.shape)[index].shape
    parts = [part if isinstance(part, slice) else slice(part, part + 1 or None) for part in index if part is not None]
    return recipes.sliced(call, x, parts).reshaped(*shape)


def slice_index(call: Call) -> tuple[slice, ...]:
    pairs = zip(call[1].numbers, call[2].numbers, strict=True)
    return tuple(slice(start, None if size < 0 else start + size) for start, size in pairs)


def split_parts(call: Call) -> tuple[Tensor, int, list[int]]:
    """Return the input, the axis, and the length of each part."""
    count = len(call.outputs)
    if call.node.kind == "SPLIT_V":
        x, axis, sizes = call[0], call[2].numbers[0], call[1].numbers
        return x, axis, [x.shape[axis] - sum(sizes) - 1 if size < 0 else size for size in sizes]
    x, axis = (call[1], call[0].numbers[0]) if call.node.kind == "SPLIT" else (call[0], call.attr("axis", 0))
    return x, axis, [x.shape[axis] // count] * count


def _unpack(call: Call) -> list[Tensor]:
    x, axis, sizes = split_parts(call)
    return [part.reshaped(*np.delete(x.shape, axis)) for part in recipes.split(call, x, axis, sizes)]


def _pack(call: Call) -> Tensor:
    axis = call.attr("axis", 0)
    shape = np.expand_dims(np.broadcast_to(0, call[0].shape), axis).shape
    return recipes.concat(call, [part.reshaped(*shape) for part in call.operands.values()], axis, call.like)


def tiled_shape(call: Call) -> list[int]:
    return [size * times for size, times in zip(call[0].shape, call[1].numbers, strict=True)]


def _gather(call: Call) -> Tensor:
    refuse_if(call.attr("batchDims"), "Our gather has no batch axes.")
    return recipes.gathered(call, call[0], call[1], call.attr("axis", 0))


def _embedding_lookup(call: Call) -> Tensor:
    table, like = call[1], call.like or Like(call[1].dtype)
    if is_float(like.dtype):
        table = recipes.dequantised_constant(as_hybrid(table), like.dtype)
    return recipes.gathered(call, table, call[0], 0)


def _reverse(call: Call) -> Tensor:
    axes = {axis % call[0].rank for axis in call[1].numbers}
    return recipes.sliced(call, call[0], [slice(None, None, -1 if axis in axes else 1) for axis in range(call[0].rank)])


def _space_to_batch(call: Call) -> Tensor:
    blocks = call[1].numbers
    x = recipes.padded(call, call[0], [(0, 0), *call[2].value.tolist(), (0, 0)])
    sizes = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    cut = x.reshaped(x.shape[0], *(length for pair in zip(sizes, blocks, strict=True) for length in pair), x.shape[-1])
    order = [*range(2, cut.rank - 1, 2), 0, *range(1, cut.rank, 2)]
    return call.step("transpose", cut, {"perm": order}).reshaped(-1, *sizes, x.shape[-1])


def _batch_to_space(call: Call) -> Tensor:
    x, blocks = call[0], call[1].numbers
    count, batch = len(blocks), x.shape[0] // math.prod(blocks)
    order = [count, *(axis for at in range(count) for axis in (count + 1 + at, at)), 2 * count + 1]
    joined = call.step("transpose", x.reshaped(*blocks, batch, *x.shape[1:]), {"perm": order})
    whole = joined.reshaped(batch, *np.multiply(x.shape[1:-1], blocks), x.shape[-1])
    return recipes.sliced(
        call, whole, [slice(None), *(slice(start, -end or None) for start, end in call[2].value.tolist())]
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), lambda call: recipes.split(call, *split_parts(call))),
    "CONCATENATION": lambda call: recipes.concat(call, list(call.operands.values()), call.attr("axis", 0), call.like),
    "TRANSPOSE": lambda call: call.step("transpose", call[0], {"perm": call[1].numbers}),
    "SLICE": lambda call: recipes.sliced(call, call[0], slice_index(call)),
    "STRIDED_SLICE": _strided_slice,
    "PACK": _pack,
    "TILE": lambda call: recipes.repeated(call, call[0], tiled_shape(call)),
    "BROADCAST_TO": lambda call: recipes.repeated(call, call[0], call[1].numbers),
    "UNPACK": _unpack,
    "GATHER": _gather,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "REVERSE_V2": _reverse,
    "SPACE_TO_DEPTH": lambda call: call.step("space-to-depth", call[0], {"block-size": call.attr("blockSize")}),
    "DEPTH_TO_SPACE": lambda call: call.step("depth-to-space", call[0], {"block-size": call.attr("blockSize")}),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
