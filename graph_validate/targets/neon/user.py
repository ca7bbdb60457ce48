"""A user's C kernel. docs/kernels.md gives its signature."""

import os
import shlex

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Call, Launch, Sources, Unit
from graph_validate.devices.machines import Machine
from graph_validate.targets.layer_struct import ARGUMENTS, LAYER_HEADER, element_types, layer_buffers, layer_struct
from graph_validate.targets.neon.programs import HEADER_FOLDERS, SOURCES

_C_TYPES = {
    "f32": "float",
    "f16": "_Float16",
    "bf16": "uint16_t",
    "qasymm8": "uint8_t",
    "qasymm8_signed": "int8_t",
    "qsymm16": "int16_t",
    "int32": "int32_t",
    "int64": "int64_t",
}


def lower(params: ExampleParams, operands: Tensors, machine: Machine) -> Launch:
    path, function = str(params.run.kernel), params.run.kernel_name or "layer"
    options = tuple(shlex.split(params.run.build_options or ""))
    preamble = f"-I{LAYER_HEADER.parent}", "-include", "stdint.h", "-include", str(LAYER_HEADER)
    units = (
        Unit(path, (*preamble, *element_types(params.layer, _C_TYPES), *options), ours=False),
        Unit(str(SOURCES / "user.c"), (f"-DGV_KERNEL={function}",), ("gv_call_user",)),
    )
    return Launch(
        f"{os.path.basename(path)}:{function}",
        Sources(units, options, HEADER_FOLDERS),
        layer_buffers(params.layer, layer_struct(params), operands),
        prepare=(),
        run=(Call("gv_call_user", ARGUMENTS),),
    )
