"""The layers that are one kernel with a struct of plans.h."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch, settings
from graph_validate.targets.cl.programs import our_sources, over
from graph_validate.targets.layer_struct import tensor_buffers
from graph_validate.targets.plans import PLANS, PLANS_HEADER


def lower(params: ExampleParams, operands: Tensors) -> Launch:
    plan = PLANS[params.layer.operator](params)
    buffers = settings("plan", bytes(plan.struct)), *tensor_buffers(params.layer, operands)
    return Launch(
        f"{plan.kernel}_{params.layer.type}",
        our_sources((str(PLANS_HEADER), "values.cl", f"{plan.kernel}.cl"), (), params.run.build_options),
        buffers,
        prepare=(),
        run=(over(plan.items, plan.kernel, *(buffer.name for buffer in buffers)),),
    )
