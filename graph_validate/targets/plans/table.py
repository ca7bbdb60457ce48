"""Each layer's plan, and what `neon` and `cl` both make of one."""

from collections.abc import Callable

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.devices.launch import Buffer, constant, settings
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import BINARY, UNARY, tensor_buffers
from graph_validate.targets.plans import elements, images, moves, products
from graph_validate.targets.plans.parts import Plan
from graph_validate.targets.plans.structs import BINARY_STEPS, UNARY_STEPS

FLOAT_BYTES = 4
PLANS: dict[str, Callable[[Layer, Tensors], Plan]] = {
    "transposed-conv": products.transposed_conv,
    "matmul": products.matmul,
    "attention": products.attention,
    **dict.fromkeys(("max-pool", "average-pool"), images.pool),
    **dict.fromkeys(("resize-bilinear", "resize-nearest"), images.resize),
    **dict.fromkeys((*UNARY, "sin", "cos", *UNARY_STEPS), elements.unary),
    **dict.fromkeys(("swiglu", "geglu"), elements.gated),
    "rope": elements.rope,
    "convert": elements.convert,
    **dict.fromkeys((*BINARY, *BINARY_STEPS), elements.binary),
    **dict.fromkeys(("softmax", "log-softmax"), elements.softmax),
    **dict.fromkeys(("mean", "sum", "reduce-max"), elements.reduce),
    **dict.fromkeys(("layer-norm", "rms-norm", "add-rms-norm", "group-norm"), elements.norm),
    "cumsum": elements.cumsum,
    "batch-norm": elements.batch_norm,
    "pad": moves.pad,
    "concat": moves.concat,
    "transpose": moves.transpose,
    "slice": moves.strided_slice,
    "gather": moves.gather,
    "space-to-depth": moves.space_to_depth,
    "depth-to-space": moves.depth_to_space,
    "debug": moves.copy,
}


def planned(params: ExampleParams, operands: Tensors) -> tuple[Plan, str, tuple[Buffer, ...]]:
    """Return the plan, its name for the report, and its buffers in the order of the kernel's arguments."""
    layer = params.layer
    plan = PLANS.get(layer.operator, products.weighted)(layer, operands)
    computes = plan.kernel != "rearrange"
    refuse_if(computes and params.limits.accumulator == "f16", f"Our kernels compute this {layer.operator} in f32.")
    plan.struct.threads = params.run.threads
    own = [constant(name, array) for name, array in plan.constants.items()]
    if plan.first:
        own.append(Buffer("scratch", "scratch", FLOAT_BYTES * plan.first[1]))
    known = {buffer.name: buffer for buffer in (*tensor_buffers(layer, operands), *own)}
    buffers = (known.get(name) or constant(name, None) for name in (*plan.arguments, "output"))
    name = f"{plan.name or layer.operator.replace('-', '_')}_{layer.type}"
    return plan, name, (settings("plan", bytes(plan.struct)), *buffers)
