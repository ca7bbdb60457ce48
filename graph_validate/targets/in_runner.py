"""What the targets that run in the C runner share."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran, VectorBits
from graph_validate.core.tensors import Tensors
from graph_validate.devices.choose import find_machine
from graph_validate.devices.launch import Launch, Poison, Run
from graph_validate.devices.runner import runner_for
from graph_validate.targets.launching import LaunchBackend


class RunnerBackend(LaunchBackend):
    def __init__(self, device: str | None) -> None:
        self.machine = find_machine(device)
        self.description = self.machine.description

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        ran, bits = super().prepare(params, operands, guard_front), VectorBits()
        for sources in {launch.sources for launch in self._launches}:
            if sources.build_options or sources.libraries:  # with neither, the sources are our own NEON code
                bits |= runner_for(self.machine, sources).vector_bits
        return ran._replace(vector_bits=(bits,)) if bits else ran

    def load(self, launch: Launch, guard_front: bool) -> None:
        self._runner = runner_for(self.machine, launch.sources)
        self._runner.load(launch, guard_front)

    def play(self, feed: Tensors | None, poison: Poison, timeout: float) -> Run:
        return self._runner.play(feed, poison, timeout)
