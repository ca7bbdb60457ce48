"""A matmul is a convolution in groups with its axes in another order, and so it borrows conv's passes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, Array
from graph_validate.core.tensors import Layer
from graph_validate.layers.other import OPERANDS
from graph_validate.layers.weighted import code_passes, float_passes, hybrid_passes
from graph_validate.layers.weighted.edge_pass import EDGES
from graph_validate.reference.matmul import as_grouped, depth_last
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import EDGE_PLACES, edge_codes, with_edge_offsets
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import as_scale, with_offsets

CONV_ROLES = {"input": "input", "other": "weights"}


class _Grouping:
    """A matmul seen as a grouped convolution.

    The leading axes that both operands have are the groups. An axis that only one has adds rows or columns.
    """

    def __init__(self, layer: Layer) -> None:
        self._layer, rank = layer, len(layer.output.shape)
        self._shapes = {
            role: depth_last(layer, role, np.broadcast_to(0, (1,) * (rank - len(spec.shape)) + spec.shape)).shape
            for role, spec in layer.inputs.items()
        }
        shared = [axis for axis in range(rank - 2) if min(shape[axis] for shape in self._shapes.values()) > 1]
        own = [axis for axis in range(rank - 1) if axis not in shared]
        self._orders = {"input": (*own, *shared, rank - 1), "other": (*shared, *own, rank - 1)}
        rows, columns = (math.prod(self._shapes[role][axis] for axis in own) for role in OPERANDS)
        self.grouped = as_grouped(layer, rows, math.prod(layer.output.shape[axis] for axis in shared), columns)

    def to_grouped(self, role: str, tensor: Array) -> Array:
        moved = depth_last(self._layer, role, tensor).reshape(self._shapes[role]).transpose(self._orders[role])
        return moved.reshape(self.grouped.inputs[CONV_ROLES[role]].shape)

    def from_grouped(self, role: str, tensor: Array) -> Array:
        order = self._orders[role]
        moved = tensor.reshape([self._shapes[role][axis] for axis in order]).transpose(np.argsort(order))
        return np.ascontiguousarray(depth_last(self._layer, role, moved)).reshape(self._layer.inputs[role].shape)


def _drawn_as_conv(conv_draw: Callable[[Draw], Drawn], at_edges: bool, draw: Draw) -> Drawn:
    # Signed weights have no offset, but `other` is no weight.
    if (
        draw.layer.quantised
        and draw.layer.inputs["other"].type != "qasymm8"
        and not draw.case.params.conventions.symmetric
    ):
        if at_edges and not draw.refusals:
            draw = with_edge_offsets(draw, {"other": EDGE_PLACES[draw.repeat % len(EDGE_PLACES)]})
        draw = with_offsets(draw, ["other"])
    grouping, case, layer = _Grouping(draw.layer), draw.case, draw.layer
    files = {CONV_ROLES[role]: grouping.to_grouped(role, case.files[role]) for role in OPERANDS if role in case.files}
    keys = {name.replace("other-", "weights-"): value for name, value in case.params.keys.items()}
    case = case._replace(params=case.params._replace(keys=keys), files=files)
    grouped, tensors = conv_draw(draw._replace(case=case, layer=grouping.grouped))
    for role, conv_role in (*CONV_ROLES.items(), ("output", "output")):
        layer = layer.with_spec(role, quant=grouped.spec(conv_role).quant)
    return layer, {role: grouping.from_grouped(role, tensors[conv_role]) for role, conv_role in CONV_ROLES.items()}


def _is_bare(layer: Layer) -> bool:
    return layer.output.type == "int32"


def _from_conv_pass(entry: Pass) -> Pass:
    return entry._replace(
        draw=partial(_drawn_as_conv, entry.draw, entry is EDGES),
        applies=lambda layer: not _is_bare(layer) and entry.applies(_Grouping(layer).grouped),
        least_runs=lambda layer: entry.least_runs(_Grouping(layer).grouped),
    )


def _scaled(draw: Draw) -> Draw:
    """Fill in the offsets and scales for bare int32 sums. These need no scale, so a missing one is 1."""
    draw = with_offsets(draw, OPERANDS)
    for role in OPERANDS:
        draw = draw.with_quant(role, scale=draw.layer.inputs[role].scale or 1.0)
    scale = math.prod(as_scale(spec.scale) for spec in draw.layer.inputs.values())
    return draw.with_quant("output", scale=as_scale(scale))


def _any_codes(draw: Draw) -> Drawn:
    draw = _scaled(draw)
    return draw.layer, {role: draw.codes(role) for role in OPERANDS}


def _extreme_codes(draw: Draw) -> Drawn:
    """Put each operand wholly at its highest or its lowest code. In the fifth run, each value is at either."""
    draw, turn = _scaled(draw), draw.repeat % 5
    highest = {
        role: draw.coin(spec.shape) if turn == 4 else np.full(spec.shape, turn >> bit & 1, np.uint8)
        for bit, (role, spec) in enumerate(draw.layer.inputs.items())
    }
    return draw.layer, {role: draw.ends(role, highest[role]) for role in OPERANDS}


_BARE_EDGES = edge_codes(_any_codes, {"input": "lowest", "other": "highest"}, {"input": "zero", "other": "zero"})
PASSES = (
    *(_from_conv_pass(entry) for entry in (*float_passes.PASSES, *code_passes.PASSES, EDGES, *hybrid_passes.PASSES)),
    Pass("random", _any_codes, CODE_TYPES, proves=True, applies=_is_bare),
    Pass("extremes", _extreme_codes, CODE_TYPES, least_runs=lambda layer: 5, applies=_is_bare),
    _BARE_EDGES._replace(applies=_is_bare),
)
