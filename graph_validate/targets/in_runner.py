"""What the targets that run in the C runner share."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.choose import find_machine
from graph_validate.devices.launch import Launch, Poison, Run
from graph_validate.devices.runner import runner_for
from graph_validate.targets.base import Backend, as_tensor


class RunnerBackend(Backend):
    poisons = True

    def __init__(self, device: str | None) -> None:
        self.machine = find_machine(device)

    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        raise NotImplementedError

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._params, launch = params, self.lower(params, operands)
        self._runner = runner_for(self.machine, launch.sources)
        self._runner.load(launch, guard_front)
        return Ran(params.run.target, self.machine.description, launch.name)

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        return as_tensor(self._runner.play(feed, poison, self._params.run.timeout), self._params.layer.output)
