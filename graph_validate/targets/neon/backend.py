"""The table of the `neon` target."""

from graph_validate.core.dtypes import Array
from graph_validate.core.params import ExampleParams
from graph_validate.devices.launch import Launch
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.neon import move, user, weighted

LOWERINGS = {
    "conv": weighted.lower,
    "depthwise": weighted.lower,
    "fully-connected": weighted.lower,
    "space-to-depth": move.lower,
    "debug": move.lower,
}


class NeonBackend(RunnerBackend):
    def lower(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Launch:
        return (user.lower if params.kernel else LOWERINGS[params.layer])(params, weights, bias, self.machine)


open_backend = NeonBackend
