"""The ONNX Runtime backend, as the host process runs it."""

import os
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.layer_struct import output_limits
from graph_validate.targets.library import LibraryBackend, in_layout, refuse_outside_offsets, require
from graph_validate.targets.onnxruntime.lowerings import LOWERINGS
from graph_validate.targets.onnxruntime.node import MICROSOFT, Node

onnx = require("onnx", "onnx onnxruntime")
runtime = require("onnxruntime", "onnx onnxruntime")

IR_VERSION, FATAL_ONLY = 8, 4
LAYOUT = "nchw"


def _constants(layer: Layer, operands: Tensors) -> dict[str, Array]:
    """All that a node may name."""
    constants = {role: operands[role] for role, spec in layer.inputs.items() if spec.constant}
    for name, limit in zip(("low", "high"), output_limits(layer), strict=True):
        constants[name] = np.array(limit, layer.output.dtype)
    for role, spec in layer.specs.items():
        if spec.quant:
            constants[f"{role}-scale"] = np.array(spec.scale, np.float32)
            constants[f"{role}-offset"] = np.array(spec.zero, spec.dtype)
    return constants


def _model(layer: Layer, operands: Tensors, node: Node) -> bytes:
    helper, result = onnx.helper, "output" if layer.activation == "none" else "unclamped"
    steps = {**node.before, result: node}
    nodes = [helper.make_node(step.operator, step.inputs, [name], **step.attributes) for name, step in steps.items()]
    if layer.activation == "relu" and not layer.quantised:
        nodes.append(helper.make_node("Relu", [result], ["output"]))
    elif layer.activation != "none":
        nodes.append(helper.make_node("Clip", [result, "low", "high"], ["output"]))

    def value(role: str) -> Any:
        spec = in_layout(layer.spec(role), LAYOUT)
        shape = None if role == "output" else spec.shape  # the output's is the library's to work out
        return helper.make_tensor_value_info(role, helper.np_dtype_to_tensor_dtype(spec.dtype), shape)

    named, constants = (
        {name for each in nodes for name in each.input},
        _constants(layer, operands) | dict(node.constants),
    )
    initialisers = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items() if name in named]
    feeds = [value(role) for role, spec in layer.inputs.items() if not spec.constant]
    graph = helper.make_graph(nodes, "layer", feeds, [value("output")], initialisers)
    opsets = [helper.make_opsetid("", node.opset), helper.make_opsetid(MICROSOFT, 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString())


class OnnxRuntimeBackend(LibraryBackend):
    layout = LAYOUT

    def __init__(self, device: str | None) -> None:
        self._description = f"CPU provider (ONNX Runtime {runtime.__version__})"

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._layer, lower = params.layer, lowering(LOWERINGS, params)
        refuse_if(params.layer.type == "bf16", "ONNX Runtime's Python API takes no bf16.")
        refuse_outside_offsets(params.layer, "ONNX Runtime")
        node, options = lower(params.layer, operands), runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = params.run.threads or os.cpu_count(), FATAL_ONLY
        model = _model(params.layer, operands, node)
        try:
            self._session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise UnsupportedError(f"ONNX Runtime refuses this layer: {error}") from None
        return Ran("onnxruntime", self._description, self.kernel_name(node.operator))

    def set_feed(self, feed: Tensors) -> None:
        self._feed = feed

    def invoke(self) -> None:
        try:
            self._output: Array = self._session.run(None, self._feed)[0]
        except Exception as error:  # some kernels look at their attributes only when they run
            raise UnsupportedError(f"ONNX Runtime refuses this layer: {error}") from None

    def output(self) -> Array:
        return self._output


open_backend = OnnxRuntimeBackend
