"""Bring an operator of an old opset, or one with loosely shaped inputs, into the one form that the rest takes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graph_validate.model.onnx.reader import onnx
from graph_validate.model.onnx.schemas import with_attrs
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor, known
from graph_validate.targets.base import refuse_if


def _with_operands(call: Call, changed: dict[int, Tensor]) -> Call:
    return replace(call, operands={**call.operands, **changed})


def _lined_up(call: Call) -> Call:
    """Align the second operand's shape. Before opset 7, the attribute `axis` said where that shape starts."""
    a, b = call[0], call[1]
    axis = call.attr("axis", 1 if call.node.kind == "PRelu" and b.rank == 1 < a.rank else None)
    if axis is not None and a.rank:
        b = b.reshaped(*b.shape, *[1] * (a.rank - axis % a.rank - b.rank))
    return with_attrs(_with_operands(call, {1: b}), {"axis": None, "broadcast": None})


def _tile(call: Call) -> Call:
    repeats = np.ones(call[0].rank, np.int64)
    repeats[call[2].numbers] = call[1].numbers
    return replace(call, operands={0: call[0], 1: known(repeats)})


def _upsample(call: Call) -> Call:
    return with_attrs(call, {"scales": [1.0, 1.0, call.attr("height_scale"), call.attr("width_scale")]})


def _dropout(call: Call) -> Call:
    refuse_if(not call.attr("is_test") and call.attr("ratio"), "It is in training mode.")
    return call


_BINARY = "Add Sub Mul Div Pow PRelu And Or Xor Equal Greater Less"
# The opset that an operator is brought to, and how.
UPGRADES: dict[str, tuple[int, Callable[[Call], Call]]] = {
    **dict.fromkeys(_BINARY.split(), (7, _lined_up)),
    **dict.fromkeys(("Max", "Min", "Sum"), (8, lambda call: call)),  # since then, their shapes are inferred
    "Cast": (6, lambda call: with_attrs(call, {"to": onnx.TensorProto.DataType.Value(call.attr("to"))})),
    "Concat": (4, lambda call: with_attrs(call, {"axis": call.attr("axis", 1)})),
    "Dropout": (7, _dropout),
    "Pad": (2, lambda call: with_attrs(call, {"pads": call.attr("paddings"), "paddings": None})),
    "Split": (2, lambda call: with_attrs(call, {"axis": call.attr("axis", 0)})),
    "Tile": (6, _tile),
    "Upsample": (7, _upsample),
}
# The inputs that must be scalars. Exporters also write them as vectors of one value, and runtimes take those.
SCALARS = {
    "Clip": (1, 2),
    "CumProd": (1,),
    "CumSum": (1,),
    "OneHot": (1,),
    "Pad": (2,),
    "Range": (0, 1, 2),
    "Trilu": (1,),
}

# The inputs that may have other types, and count as int64. Floats are truncated.
WHOLE = {"OneHot": (0, 1), "Pad": (3,)}


def upgraded(call: Call) -> Call:
    kind = call.node.kind
    if call.attr(".domain"):
        return call
    if kind in UPGRADES and call.attr(".opset") < UPGRADES[kind][0]:
        opset, upgrade = UPGRADES[kind]
        call = with_attrs(upgrade(call), {".opset": opset})
    if kind == "Scatter":  # it was only renamed
        call = with_attrs(replace(call, node=replace(call.node, kind="ScatterElements")), {".opset": 11})
    call = _with_operands(call, {at: call[at].cast(np.int64) for at in WHOLE.get(kind, ()) if at in call.operands})
    places = (place for place in SCALARS.get(kind, ()) if place in call.operands and call[place].size == 1)
    return _with_operands(call, {place: call[place].reshaped() for place in places if call[place].rank})
