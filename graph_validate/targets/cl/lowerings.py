"""The table of the `cl` target."""

from collections.abc import Callable

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch
from graph_validate.devices.opencl.driver import Traits
from graph_validate.targets.base import lowering
from graph_validate.targets.cl import planned, weighted
from graph_validate.targets.plans.table import PLANS

LOWERINGS: dict[str, Callable[[ExampleParams, Tensors, Traits], Launch]] = {
    "conv": weighted.lower,
    "depthwise": weighted.lower,
    "fully-connected": weighted.lower,
    **dict.fromkeys(PLANS, planned.lower),
}


def lower(params: ExampleParams, operands: Tensors, device: Traits) -> Launch:
    ours = planned.lower if params.layer.is_hybrid or params.layer.is_mixed else lowering(LOWERINGS, params)
    return ours(params, operands, device)
