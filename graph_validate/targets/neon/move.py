"""The layers that only move values."""

from graph_validate.core.dtypes import Array
from graph_validate.core.params import ExampleParams
from graph_validate.devices.launch import Call, Launch, Unit
from graph_validate.devices.machines import Machine
from graph_validate.targets.kernel_table import choose_method
from graph_validate.targets.layer_struct import ARGUMENTS, layer_buffers, layer_struct
from graph_validate.targets.neon.programs import our_sources


def lower(params: ExampleParams, weights: "Array | None", bias: "Array | None", machine: Machine) -> Launch:
    method = choose_method(params)
    sources = our_sources([Unit("move.c", kernels=("copy", "space_to_depth"))], params.build_options)
    buffers = layer_buffers(params, layer_struct(params, method), None, None)
    return Launch(f"{method}_{params.type}", sources, buffers, (), (Call(method, ARGUMENTS),))
