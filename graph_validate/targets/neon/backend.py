"""The `neon` target, in the C runner."""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch, Poison, Run
from graph_validate.devices.machines import ARCHITECTURE_NAMES
from graph_validate.devices.runner import runner_for
from graph_validate.targets.base import Turn, as_tensors, lowering, refuse_if
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.neon import planned
from graph_validate.targets.neon.lowerings import LOWERINGS

if TYPE_CHECKING:
    from graph_validate.targets.user.device import Device


class NeonBackend(RunnerBackend):
    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        refuse_if(
            (architecture := self.machine.architecture) in ("arm", "riscv64"),
            f"Our NEON kernels need AArch64. On {ARCHITECTURE_NAMES.get(architecture)}, give yours with --kernel.",
        )
        ours = planned.lower if params.layer.is_hybrid or params.layer.is_mixed else lowering(LOWERINGS, params)
        return ours(params, operands, self.machine)

    def run_each(self, turns: Sequence[Turn], poison: Poison) -> Iterator[list[Run]]:
        """Our kernels never decline a layer that has been lowered, so the runner can get all turns at once."""
        launches, first = list[Launch](), turns[0].params
        if first.layer.program:  # each step waits for the one before
            yield from super().run_each(turns, poison)
            return
        for params, operands, _ in turns:
            reused = launches and launches[0].any_operands and params is first
            launches.append(launches[0].with_operands(operands) if reused else self.lower(params, operands))
        plays = [(launch, turn.feeds) for launch, turn in zip(launches, turns, strict=True)]
        for runs in runner_for(self.machine, launches[0].sources).play_each(plays, poison, first.run.timeout):
            yield [as_tensors(run, first.layer) for run in runs]

    def users_device(self, params: ExampleParams, names: Collection[str], only: bool) -> "Device":
        from graph_validate.targets.user.c_device import CDevice

        return CDevice(params, self.machine, names, only)


open_backend = NeonBackend
