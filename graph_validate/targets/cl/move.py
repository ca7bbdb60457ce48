"""The layers that only move values."""

import math

from graph_validate.core.dtypes import Array, numpy_dtype
from graph_validate.core.params import ExampleParams
from graph_validate.devices.launch import Launch
from graph_validate.targets.cl.programs import our_sources, over
from graph_validate.targets.kernel_table import choose_method
from graph_validate.targets.layer_struct import layer_buffers, layer_struct

_INTEGERS = {1: "uchar", 2: "ushort", 4: "uint"}


def lower(params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Launch:
    method = choose_method(params)
    stored = f"-Dstored={_INTEGERS[numpy_dtype(params.type).itemsize]}"
    return Launch(
        f"{method}_{params.type}",
        our_sources(("move.cl",), (stored,), params.build_options),
        layer_buffers(params, layer_struct(params, method), None, None),
        prepare=(),
        run=(over(math.prod(params.shapes.input), method, "layer", "input", "output"),),
    )
