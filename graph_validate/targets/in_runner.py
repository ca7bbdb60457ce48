"""What the targets that run in the C runner share."""

from graph_validate.core.dtypes import Array, Tensors, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.devices.choose import find_machine
from graph_validate.devices.launch import Launch, Poison, Run
from graph_validate.devices.runner import runner_for
from graph_validate.targets.base import Backend


class RunnerBackend(Backend):
    poisons = True

    def __init__(self, device: str | None) -> None:
        self.machine = find_machine(device)

    def lower(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Launch:
        raise NotImplementedError

    def prepare(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Ran:
        self._params, launch = params, self.lower(params, weights, bias)
        self._runner = runner_for(self.machine, launch.sources)
        self._runner.load(launch)
        return Ran(params.target, self.machine.description, launch.name)

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        params = self._params
        run = self._runner.play(feed.by_role() if feed else None, poison, params.timeout)
        return run._replace(output=run.output.view(numpy_dtype(params.type)).reshape(params.shapes.output))
