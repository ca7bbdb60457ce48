"""The layers that only move values."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Call, Launch, Unit
from graph_validate.devices.machines import Machine
from graph_validate.targets.layer_struct import ARGUMENTS, layer_buffers, layer_struct
from graph_validate.targets.neon.programs import our_sources


def lower(kernel: str, params: ExampleParams, operands: Tensors, machine: Machine) -> Launch:
    sources = our_sources([Unit("move.c", kernels=("copy", "space_to_depth"))], params.run.compiler_options)
    buffers = layer_buffers(params.layer, layer_struct(params), operands)
    return Launch(f"{kernel}_{params.layer.type}", sources, buffers, (), (Call(kernel, ARGUMENTS),))
