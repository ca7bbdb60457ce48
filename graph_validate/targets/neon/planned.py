"""The layers that are one kernel with a struct of plans.h."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Call, Launch, Unit
from graph_validate.devices.machines import Machine
from graph_validate.targets.neon.programs import our_sources
from graph_validate.targets.plans.table import planned


def lower(params: ExampleParams, operands: Tensors, machine: Machine) -> Launch:
    plan, name, buffers = planned(params, operands)
    # The C kernel does the work of `plan.first` itself, so that all plans of a file share one program.
    sources = our_sources([Unit(f"{plan.kernel}.c", kernels=(plan.kernel,))], params.run.compiler_options)
    call = Call(plan.kernel, tuple(buffer.name for buffer in buffers))
    return Launch(name, sources, buffers, (), (call,), any_operands=not plan.constants)
