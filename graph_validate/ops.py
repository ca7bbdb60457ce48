"""What a formula may need and numpy lacks: each of our layers, as in `ops.erf(x)` or `ops.conv(x, w, stride_x=2)`.

A layer takes its operands in order and its keys by name, and its sizes follow from the operands. On plain arrays it
gives its exact result, rounded to f32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_validate.case.fit import fitted_to, stored_as
from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError
from graph_validate.formulas.graph import Node
from graph_validate.formulas.moves import picked_by
from graph_validate.formulas.stand_in import StandIn, called
from graph_validate.formulas.steps import as_node, common_type, reshaped
from graph_validate.layers.formulas.applied import applied_layer
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import LAYERS, find_operator, layer_name
from graph_validate.reference.expected import rounded_output


def _step(operator: Operator, output: str, keys: dict[str, Any], **operands: Any) -> Node:
    nodes = {role: as_node(each) for role, each in operands.items()}
    shapes = {role: node.shape for role, node in nodes.items()}
    _, params = fitted_to(operator, {"type": common_type(list(operands.values()), real=True), **keys}, shapes)
    if lacking := params.layer.inputs.keys() - nodes.keys():
        raise TypeError(f"ops.{operator.name.replace('-', '_')} needs its {' and '.join(sorted(lacking))} too")
    files = {role: stored_as(operator, params, role) for role in params.layer.inputs}
    return applied_layer(
        params._replace(layer=params.layer.only(output)),
        *(picked_by(file.arrange, reshaped(nodes[role], file.shape)) for role, file in files.items()),
    )


def _layer(operator: Operator, *operands: Any, **keys: Any) -> Any:
    roles = [role.name for role in operator.roles]
    if len(operands) > len(roles) or "ulps" in keys:
        raise InputError(
            f"{operator.name} takes {', '.join(roles)}, and its keys by name. Give ulps to the whole case."
        )
    named = dict(zip(roles, operands, strict=False)) | {role: keys.pop(role) for role in roles if role in keys}
    named = {role: each for role, each in named.items() if each is not None}
    if any(isinstance(each, StandIn) for each in named.values()):
        results = [called(partial(_step, operator, name, keys), **named) for name in operator.outputs]
    else:
        case = load_case(operator.name, keys | {role: np.asarray(each) for role, each in named.items()})
        results = [
            rounded_output(operator.expected, case.params.layer.only(name), case.files) for name in operator.outputs
        ]
    return tuple(results) if len(results) > 1 else results[0]


def __getattr__(name: str) -> Callable[..., Any]:
    if not layer_name(name):
        raise AttributeError(f"graph_validate.ops has no {name}. It has the layers that `graph-validate layers` lists")
    return partial(_layer, find_operator(name))


def __dir__() -> list[str]:
    return [name.replace("-", "_") for name in LAYERS]
