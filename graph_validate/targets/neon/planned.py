"""The layers that are one kernel with a struct of plans.h."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Call, Launch, Unit, settings
from graph_validate.devices.machines import Machine
from graph_validate.targets.layer_struct import tensor_buffers
from graph_validate.targets.neon.programs import our_sources
from graph_validate.targets.plans import PLANS


def lower(params: ExampleParams, operands: Tensors, machine: Machine) -> Launch:
    plan = PLANS[params.layer.operator](params)
    buffers = settings("plan", bytes(plan.struct)), *tensor_buffers(params.layer, operands)
    return Launch(
        f"{plan.kernel}_{params.layer.type}",
        our_sources([Unit(f"{plan.kernel}.c", kernels=(plan.kernel,))], params.run.build_options),
        buffers,
        prepare=(),
        run=(Call(plan.kernel, tuple(buffer.name for buffer in buffers)),),
    )
