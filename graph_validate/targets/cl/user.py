"""A user's OpenCL kernel. docs/kernels.md gives its signature."""

import os
import shlex

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Call, Launch, Sources, Unit
from graph_validate.targets.launch_sizes import launch_sizes
from graph_validate.targets.layer_struct import ARGUMENTS, LAYER_HEADER, element_types, layer_buffers, layer_struct

_CL_TYPES = {
    "f32": "float",
    "f16": "half",
    "bf16": "ushort",
    "qasymm8": "uchar",
    "qasymm8_signed": "char",
    "qsymm16": "short",
    "int32": "int",
    "int64": "long",
}


def lower(params: ExampleParams, operands: Tensors) -> Launch:
    path, function = str(params.run.kernel), params.run.kernel_name or "layer"
    options = (*element_types(params.layer, _CL_TYPES), *shlex.split(params.run.build_options or ""))
    return Launch(
        f"{os.path.basename(path)}:{function}",
        Sources((Unit(str(LAYER_HEADER)), Unit(path, ours=False)), options),
        layer_buffers(params.layer, layer_struct(params), operands),
        prepare=(),
        run=(Call(function, ARGUMENTS, *launch_sizes(params)),),
    )
