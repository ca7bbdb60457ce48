"""The shapes of LiteRT's outputs that can be larger than every input, so that the limits hold before they exist."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graph_validate.model.sizes import check_output
from graph_validate.model.steps import Call
from graph_validate.model.tflite.moves import tiled_shape


def _broadcast(call: Call) -> Sequence[int]:
    return np.broadcast_shapes(*(each.shape for each in call.operands.values()))


def _joined(call: Call) -> Sequence[int]:
    """Return a flat shape, since only the count of elements matters."""
    return [sum(each.size for each in call.operands.values())]


def _gathered(call: Call) -> Sequence[int]:
    shape, axis = call[0].shape, call.attr("axis", 0) % call[0].rank
    return *shape[:axis], *call[1].shape[call.attr("batchDims", 0) :], *shape[axis + 1 :]


def _padded(call: Call) -> Sequence[int]:
    return [size + sum(pads) for size, pads in zip(call[0].shape, call[1].value.reshape(-1, 2).tolist(), strict=True)]


def _range(call: Call) -> Sequence[int]:
    start, limit, step = (call[place].value.item() for place in range(3))
    return [max(math.ceil((limit - start) / step), 0)]


_BROADCASTING = """ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD POW MINIMUM MAXIMUM ATAN2 LOGICAL_AND LOGICAL_OR SELECT_V2
    EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"""
GROWING: dict[str, Callable[[Call], Sequence[int]]] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcast),
    **dict.fromkeys(("CONCATENATION", "PACK"), _joined),
    **dict.fromkeys(("PAD", "PADV2"), _padded),
    "BROADCAST_TO": lambda call: call[1].numbers,
    "FILL": lambda call: call[0].numbers,
    "GATHER": _gathered,
    "GATHER_ND": lambda call: (*call[1].shape[:-1], *call[0].shape[call[1].shape[-1] :]),
    "ONE_HOT": lambda call: (*call[0].shape, *call[1].numbers),
    "RANGE": _range,
    "SCATTER_ND": lambda call: call[2].numbers,
    "TILE": tiled_shape,
    "WHERE": lambda call: (int(np.count_nonzero(call[0].value)), call[0].rank),
}


def check_growth(call: Call) -> None:
    if shape_of := GROWING.get(call.node.kind):
        check_output(call, shape_of(call))
