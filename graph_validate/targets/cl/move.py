"""The layers that only move values."""

from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Launch
from graph_validate.devices.opencl.driver import Traits
from graph_validate.targets.cl.programs import our_sources, over
from graph_validate.targets.layer_struct import layer_buffers, layer_struct

_INTEGERS = {1: "uchar", 2: "ushort", 4: "uint"}


def lower(kernel: str, params: ExampleParams, operands: Tensors, device: Traits) -> Launch:
    stored = f"-Dstored={_INTEGERS[params.layer.input.dtype.itemsize]}"
    return Launch(
        f"{kernel}_{params.layer.type}",
        our_sources(("move.cl",), (stored,), params.run.compiler_options),
        layer_buffers(params.layer, layer_struct(params), operands),
        prepare=(),
        run=(over(params.layer.input.size, kernel, "layer", "input", "output"),),
    )
