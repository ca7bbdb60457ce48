"""The `neon` target, in the C runner."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch
from graph_validate.targets.base import lowering
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.layer_struct import is_hybrid
from graph_validate.targets.neon import planned, user
from graph_validate.targets.neon.lowerings import LOWERINGS


class NeonBackend(RunnerBackend):
    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        ours = planned.lower if is_hybrid(params.layer) else lowering(LOWERINGS, params)
        return (user.lower if params.run.kernel else ours)(params, operands, self.machine)


open_backend = NeonBackend
