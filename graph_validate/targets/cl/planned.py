"""The layers that are one kernel with a struct of plans.h."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch
from graph_validate.devices.opencl.driver import Traits
from graph_validate.targets.cl.programs import our_sources, over
from graph_validate.targets.plans.structs import PLANS_HEADER
from graph_validate.targets.plans.table import planned

_SHARED = str(PLANS_HEADER), str(PLANS_HEADER.with_name("indices.h")), "values.cl", "functions.cl"


def lower(params: ExampleParams, operands: Tensors, device: Traits) -> Launch:
    plan, name, buffers = planned(params, operands)
    steps = *filter(None, [plan.first]), (plan.kernel, plan.items)
    calls = tuple(over(items, kernel, *(buffer.name for buffer in buffers)) for kernel, items in steps)
    return Launch(
        name,
        our_sources((*_SHARED, f"{plan.kernel}.cl"), (), params.run.compiler_options, ("floats", "int64")),
        buffers,
        (),
        calls,
        any_operands=not plan.constants,
    )
