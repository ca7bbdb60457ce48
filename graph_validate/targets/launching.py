"""The base of the targets that play a Launch. A formula has one Launch a step, each with its own guards and poison."""

from graph_validate.core.dtypes import FLOATS
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Layer, Program, Tensors
from graph_validate.devices.child import SETUP_SECONDS
from graph_validate.devices.launch import Launch, Poison, Run
from graph_validate.targets.base import Backend, as_tensors, refuse_if
from graph_validate.targets.steps import check_step, listed, naming, operands_of

EXACT_BELOW = 2 ** FLOATS["f32"].precision


def _refuse_inexact(layer: Layer, tensors: Tensors) -> None:
    """Refuse a step whose integers are too large for f32, through which our kernels take most integers."""
    moves = layer.operator in ("transpose", "slice", "concat", "gather")
    takes_int32 = layer.operator in ("add", "sub", "mul", "matmul") or layer.output.type in FLOATS
    for role, spec in layer.specs.items():
        # A quantised layer's bias is an integer too, but its kernel keeps it as one.
        if not moves and role != "bias" and (spec.type == "int64" or (spec.type == "int32" and not takes_int32)):
            largest = max(int(tensors[role].max()), -int(tensors[role].min()))
            reason = f"Our {layer.operator} is exact on {spec.type} below {EXACT_BELOW:,}, and met {largest:,}."
            refuse_if(largest >= EXACT_BELOW, f"{reason} Give the operands a low and a high that keep it smaller.")


class LaunchBackend(Backend):
    poisons = True
    description: str  # of the device

    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        raise NotImplementedError

    def load(self, launch: Launch, guard_front: bool) -> None:
        raise NotImplementedError

    def play(self, feed: Tensors | None, poison: Poison, timeout: float) -> Run:
        """Run the launch that was loaded last."""
        raise NotImplementedError

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._params, program = params, params.layer.program
        self._launches: list[Launch] = []
        self.first_run_seconds = SETUP_SECONDS if program else 0  # a step's kernel is built when its turn comes
        if program is None:
            self._launches.append(self.lower(params, operands))
            self.load(self._launches[0], guard_front)
        else:
            self._known = {**program.constants, **operands}
            for step in program.steps:
                with naming(step):
                    check_step(step.layer)
                    self._launches.append(self.lower(params._replace(layer=step.layer), operands_of(step, self._known)))
        return Ran(params.run.target, self.description, listed(launch.name for launch in self._launches))

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        layer = self._params.layer
        if layer.program is None:
            return as_tensors(self.play(feed, poison, self._params.run.timeout), layer)
        self._known.update(feed or {})
        return self._run_steps(layer.program, poison)

    def _run_steps(self, program: Program, poison: Poison) -> Run:
        params, tensors, seconds, faults = self._params, dict(self._known), 0.0, []
        last_use = {name: step for step in program.steps for name in step.sources.values()}
        for step, launch in zip(program.steps, self._launches, strict=True):
            layer, operands = step.layer, operands_of(step, tensors)
            with naming(step):
                if not launch.any_operands:
                    launch = self.lower(params._replace(layer=layer), operands)
                self.load(launch.with_operands(operands), poison.guard_front)
                feed = {role: operands[role] for role, spec in layer.inputs.items() if not spec.constant}
                run = as_tensors(self.play(feed, poison, params.run.timeout), layer)
                _refuse_inexact(layer, {**operands, **run.outputs})
            tensors[step.name], seconds = run.outputs["output"], seconds + run.seconds
            faults += [fault._replace(message=fault.message + step.mention) for fault in run.faults]
            for name in {*step.sources.values()}.difference(program.results.values()):
                if last_use[name] is step:
                    del tensors[name]
        outputs = {
            name: tensors[program.results[name]].reshape(spec.shape) for name, spec in params.layer.outputs.items()
        }
        return Run(outputs, seconds, tuple(faults))
