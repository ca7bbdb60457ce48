"""Write a .tflite model of one operator."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import TensorSpec
from graph_validate.targets.library import in_layout, require

interpreter = require("ai_edge_litert.interpreter", "ai-edge-litert")
schema = require("ai_edge_litert.schema_py_generated", "ai-edge-litert")
flatbuffers = require("flatbuffers", "ai-edge-litert")

TENSOR_TYPES = {"f32": "FLOAT32", "qasymm8": "UINT8", "qasymm8_signed": "INT8", "qsymm16": "INT16"}
SCHEMA_VERSION, ABSENT = 3, -1


class Operand(NamedTuple):
    role: str
    spec: TensorSpec
    content: "Array | None" = None  # of a constant


class Node(NamedTuple):
    """In the names of LiteRT's schema."""

    operator: str
    options: str
    settings: Mapping[str, Any]
    inputs: tuple[Operand | None, ...]


def _tensor(operand: Operand, buffers: list[Any]) -> Any:
    spec, tensor = in_layout(operand.spec, "nhwc"), schema.TensorT()
    tensor.name, tensor.shape = operand.role, list(spec.shape)
    tensor.type = getattr(schema.TensorType, TENSOR_TYPES.get(spec.type, spec.type.upper()))
    if spec.quant:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = np.ravel(spec.scale).astype(np.float32)
        tensor.quantization.zeroPoint = np.full(np.size(spec.scale), spec.zero, np.int64)
        tensor.quantization.quantizedDimension = spec.quant.axis or 0
    if operand.content is not None:
        tensor.buffer = len(buffers)
        buffers.append(schema.BufferT())
        buffers[-1].data = operand.content.reshape(-1).view(np.uint8)
    return tensor


def model_of(node: Node, output: TensorSpec) -> bytes:
    model, graph, code, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorCodeT(), schema.OperatorT()
    model.version, model.subgraphs, model.operatorCodes = SCHEMA_VERSION, [graph], [code]
    model.buffers = [schema.BufferT()]  # the first is empty, for the tensors that are not constant
    operands = [*filter(None, node.inputs), Operand("output", output)]
    index = {operand.role: at for at, operand in enumerate(operands)}
    graph.tensors, graph.operators = [_tensor(operand, model.buffers) for operand in operands], [operator]
    graph.inputs = [index[operand.role] for operand in operands[:-1] if operand.content is None]
    graph.outputs = operator.outputs = [index["output"]]
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, node.operator)
    operator.inputs = [index[operand.role] if operand else ABSENT for operand in node.inputs]
    operator.builtinOptionsType = getattr(schema.BuiltinOptions, node.options)
    operator.builtinOptions = getattr(schema, f"{node.options}T")()
    vars(operator.builtinOptions).update(node.settings)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
