"""Write a .tflite model of a layer or a formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_validate.core.dtypes import FOUR_BIT_TYPES
from graph_validate.core.tensors import Step, TensorSpec
from graph_validate.targets.library import in_layout, require, two_to_a_byte
from graph_validate.targets.litert.node import Named, Node, Operand
from graph_validate.targets.modelling import Model

interpreter = require("ai_edge_litert.interpreter", "litert")
schema = require("ai_edge_litert.schema_py_generated", "litert")
flatbuffers = require("flatbuffers", "litert")

TENSOR_TYPES = {"f32": "FLOAT32", "f16": "FLOAT16", "qasymm8": "UINT8", "qasymm8_signed": "INT8", "qsymm16": "INT16"}
SCHEMA_VERSION, ABSENT = 3, -1


def _in_blocks(spec: TensorSpec, quantisation: Any, tensors: list[Any], buffers: list[Any]) -> None:
    """Set up blockwise quantisation, whose scales are a tensor of their own."""
    assert spec.quant is not None
    scales = spec.by_block(spec.scale).astype(np.float16, order="C")
    quantisation.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantisation.details = details = schema.BlockwiseQuantizationT()
    details.scales, details.zeroPoints, details.blockSize = len(tensors), ABSENT, spec.quant.block
    _add(Operand("scales", TensorSpec(scales.shape, "ij", "f16"), scales), tensors, buffers)


def _add(operand: Operand, tensors: list[Any], buffers: list[Any]) -> int:
    spec, tensor = in_layout(operand.spec, "nhwc"), schema.TensorT()
    tensor.name, tensor.shape = operand.role, list(spec.shape)
    tensor.type = getattr(schema.TensorType, TENSOR_TYPES.get(spec.type, spec.type.upper()))
    if spec.quant:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.quantizedDimension = spec.quant.axis or 0
        if spec.quant.block:
            _in_blocks(spec, tensor.quantization, tensors, buffers)
        else:
            tensor.quantization.scale = np.ravel(spec.scale).astype(np.float32)
            tensor.quantization.zeroPoint = np.full(np.size(spec.scale), spec.zero, np.int64)
    if operand.content is not None:
        tensor.buffer, flat = len(buffers), operand.content.reshape(-1)
        buffers.append(schema.BufferT())
        buffers[-1].data = two_to_a_byte(flat) if spec.type in FOUR_BIT_TYPES else flat.view(np.uint8)
    tensors.append(tensor)
    return len(tensors) - 1


def _setting(value: object) -> object:
    return getattr(getattr(schema, value.enumeration), value.member) if isinstance(value, Named) else value


def _operator(node: Node, codes: list[Any]) -> Any:
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, node.operator)
    code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    operator.opcodeIndex = len(codes)
    codes.append(code)
    if node.options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, node.options)
        operator.builtinOptions = getattr(schema, f"{node.options}T")()
        vars(operator.builtinOptions).update({name: _setting(value) for name, value in node.settings.items()})
    return operator


def model_of(model: Model, results: Sequence[str]) -> bytes:
    file, graph, index = schema.ModelT(), schema.SubGraphT(), dict[str, int]()
    file.version, file.subgraphs, file.operatorCodes = SCHEMA_VERSION, [graph], []
    file.buffers = [schema.BufferT()]  # the first is empty, for the tensors that are not constant
    graph.tensors, graph.operators = [], []

    def place(step: Step, operand: Operand) -> int:
        name = {**step.sources, "output": step.name}.get(operand.role, f"{step.name}/{operand.role}")
        if name not in index:
            content = model.constants.get(name, operand.content)
            index[name] = _add(Operand(name, operand.spec, content), graph.tensors, file.buffers)
        return index[name]

    for step, _, node in model.parts:
        graph.operators.append(operator := _operator(node, file.operatorCodes))
        operator.inputs = [place(step, operand) if operand else ABSENT for operand in node.inputs]
        operator.outputs = [place(step, Operand("output", step.layer.output))]
    graph.inputs, graph.outputs = ([index[name] for name in names] for names in (model.inputs, results))
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
