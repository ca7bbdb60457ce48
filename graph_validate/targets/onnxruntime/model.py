"""Write an ONNX model of one layer."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.layer_struct import output_limits
from graph_validate.targets.library import in_layout
from graph_validate.targets.onnxruntime.node import MICROSOFT, Node

IR_VERSION, LAYOUT = 8, "nchw"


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


def model_of(layer: Layer, operands: Tensors, node: Node, shaped: bool = False) -> bytes:
    """Unless `shaped`, the output's shape is the library's to work out."""
    import onnx  # by now the backend has asked for it, together with its own library

    helper, result = onnx.helper, "output" if layer.activation == "none" else "unclamped"
    steps = {**node.before, result: node}
    nodes = [helper.make_node(step.operator, step.inputs, [name], **step.attributes) for name, step in steps.items()]
    if layer.activation == "relu" and not layer.quantised:
        nodes.append(helper.make_node("Relu", [result], ["output"]))
    elif layer.activation != "none":
        nodes.append(helper.make_node("Clip", [result, "low", "high"], ["output"]))

    def value(role: str) -> Any:
        spec = in_layout(layer.spec(role), LAYOUT)
        shape = None if role == "output" and not shaped else spec.shape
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
