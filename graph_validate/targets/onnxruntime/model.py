"""Write an ONNX model of a layer or a formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.targets.layer_struct import output_limits
from graph_validate.targets.library import in_layout
from graph_validate.targets.modelling import Model
from graph_validate.targets.onnxruntime.node import MICROSOFT, Node

IR_VERSION, LAYOUT = 8, "nchw"


def _constants(layer: Layer, operands: Tensors) -> dict[str, Array]:
    """Return every constant of the layer that a node may name as an input."""
    constants = {role: operands[role] for role, spec in layer.inputs.items() if spec.constant}
    if layer.activation != "none":
        low, high = (np.array(limit, layer.output.dtype) for limit in output_limits(layer))
        constants |= {"low": low, "high": high}
    for role, spec in layer.specs.items():
        if spec.quant:
            constants[f"{role}-scale"] = np.array(spec.scale, np.float32)
            constants[f"{role}-offset"] = np.array(spec.zero, spec.dtype)
    return constants


def _nodes(layer: Layer, node: Node) -> dict[str, Node]:
    """Return the layer's nodes, with the one for its activation, by the names of their outputs."""
    if layer.activation == "none":
        return {**node.before, "output": node}
    is_relu = layer.activation == "relu" and not layer.quantised
    clamp = Node("Relu", ("unclamped",)) if is_relu else Node("Clip", ("unclamped", "low", "high"))
    return {**node.before, "unclamped": node, "output": clamp}


def model_of(model: Model, results: Sequence[str], shaped: bool = False) -> bytes:
    """Return the serialised model. Unless `shaped` is set, the library works out the shapes of the results."""
    import onnx  # by now the backend has checked that it is installed

    if model.path:
        return bytes(onnx.load(model.path, format="protobuf").SerializeToString())
    helper, nodes, constants = onnx.helper, [], dict(model.constants)
    for step, operands, node in model.parts:
        own, made = _constants(step.layer, operands) | dict(node.constants), _nodes(step.layer, node)
        names = {name: f"{step.name}/{name}" for name in (*own, *made)} | {**step.sources, "output": step.name, "": ""}
        for name, each in made.items():
            inputs = [names[source] for source in each.inputs]
            while inputs and not inputs[-1]:  # OpenCV would look for a tensor with no name
                inputs.pop()
            nodes.append(helper.make_node(each.operator, inputs, [names[name]], **each.attributes))
            constants |= {names[name]: own[name] for name in each.inputs if name in own}

    def value(name: str, spec: TensorSpec, with_shape: bool) -> Any:
        shape = in_layout(spec, LAYOUT).shape if with_shape else None
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(spec.dtype), shape)

    initialisers = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    feeds = [value(name, spec, True) for name, (_, spec) in model.inputs.items()]
    outputs = [value(name, model.specs[name], shaped) for name in results]
    graph = helper.make_graph(nodes, "layer", feeds, outputs, initialisers)
    # Each node is written in a form that the later opsets have kept.
    opsets = [helper.make_opsetid("", max(part.node.opset for part in model.parts)), helper.make_opsetid(MICROSOFT, 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString())
