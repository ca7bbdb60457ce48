"""The table of the `neon` target."""

from collections.abc import Callable
from functools import partial

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch
from graph_validate.devices.machines import Machine
from graph_validate.targets.base import lowering
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.neon import move, planned, user, weighted
from graph_validate.targets.plans import PLANS

LOWERINGS: dict[str, Callable[[ExampleParams, Tensors, Machine], Launch]] = {
    "conv": weighted.lower,
    "depthwise": weighted.lower,
    "fully-connected": weighted.lower,
    "space-to-depth": partial(move.lower, "space_to_depth"),
    "debug": partial(move.lower, "copy"),
    **dict.fromkeys(PLANS, planned.lower),
}


class NeonBackend(RunnerBackend):
    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        return (user.lower if params.run.kernel else lowering(LOWERINGS, params))(params, operands, self.machine)


open_backend = NeonBackend
