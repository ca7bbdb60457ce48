"""LiteRT's XNNPACK or reference kernels, through a one-operator model."""

import os
from importlib.metadata import version
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape, Tensors
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.geometry import Axis
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.targets.layer_struct import weights_scales
from graph_validate.targets.library import LibraryBackend, refuse_if, refuse_outside_offsets, reordered, require

interpreter = require("ai_edge_litert.interpreter", "ai-edge-litert")
schema = require("ai_edge_litert.schema_py_generated", "ai-edge-litert")
flatbuffers = require("flatbuffers", "ai-edge-litert")

OPERATORS = {
    "conv": ("CONV_2D", "Conv2DOptions"),
    "depthwise": ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"),
    "fully-connected": ("FULLY_CONNECTED", "FullyConnectedOptions"),
    "space-to-depth": ("SPACE_TO_DEPTH", "SpaceToDepthOptions"),
}
TENSOR_TYPES = {"f32": "FLOAT32", "qasymm8": "UINT8", "qasymm8_signed": "INT8", "qsymm16": "INT16"}
_WEIGHTS_TYPES = {"f32": "f32", "qasymm8": "qasymm8", "qasymm8_signed": "qasymm8_signed", "qsymm16": "qasymm8_signed"}


def _is_same(axis: Axis) -> bool:
    total = max((-(-axis.size // axis.stride) - 1) * axis.stride + axis.reach - axis.size, 0)
    return (axis.before, axis.after) == (total // 2, total - total // 2)


def _check_expressible(params: ExampleParams) -> None:
    refuse_if(params.layer not in OPERATORS, f"LiteRT has no {params.layer} operator.")
    refuse_if(params.type not in TENSOR_TYPES, f"LiteRT's CPU kernels take no {params.type}.")
    refuse_if(params.method != "default", "LiteRT picks its own method.")
    refuse_outside_offsets(params, "LiteRT")
    geometry = params.geometry
    refuse_if(
        geometry.padded and not (_is_same(geometry.y) and _is_same(geometry.x)), "LiteRT pads only as same or valid."
    )
    if not params.weighted:
        return
    wanted = _WEIGHTS_TYPES[params.type]
    refuse_if(params.weights_type != wanted, f"LiteRT takes {wanted} weights under {params.type} input.")
    refuse_if(params.type == "qasymm8" and params.per_channel, "LiteRT has no per-channel scales for qasymm8.")
    refuse_if(wanted == "qasymm8_signed" and params.weights_offset, "LiteRT's int8 weights have offset 0.")
    refuse_if(
        params.type == "qsymm16" and (params.offset or params.output_offset), "LiteRT's int16 tensors have offset 0."
    )
    if params.quantised:
        largest = float(weights_scales(params).max()) * (params.scale or 1) / (params.output_scale or 1)
        refuse_if(largest >= 256, "LiteRT takes multipliers below 256.")


def _options(params: ExampleParams) -> Any:
    options = getattr(schema, f"{OPERATORS[params.layer][1]}T")()
    settings = {
        "padding": schema.Padding.SAME if params.geometry.padded else schema.Padding.VALID,
        "strideH": params.stride_y,
        "strideW": params.stride_x,
        "dilationHFactor": params.dilation_y,
        "dilationWFactor": params.dilation_x,
        "depthMultiplier": params.depth_multiplier,
        "blockSize": params.block_size,
        "fusedActivationFunction": getattr(schema.ActivationFunctionType, params.activation.upper()),
    }
    vars(options).update({name: value for name, value in settings.items() if hasattr(options, name)})
    return options


class _Model:
    def __init__(self, quantised: bool) -> None:
        self.model, self.graph, self._quantised = schema.ModelT(), schema.SubGraphT(), quantised
        self.model.version, self.model.subgraphs, self.model.buffers = 3, [self.graph], [schema.BufferT()]
        self.graph.tensors = []

    def tensor(
        self, shape: Shape, type_name: str, scale: Any, offset: Any, data: "Array | None" = None, axis: int = 0
    ) -> int:
        tensor = schema.TensorT()
        tensor.shape, tensor.type = (
            list(shape),
            getattr(schema.TensorType, TENSOR_TYPES.get(type_name, type_name.upper())),
        )
        tensor.name = f"tensor{len(self.graph.tensors)}"
        if self._quantised:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.ravel(scale).astype(np.float32)
            tensor.quantization.zeroPoint = np.full(np.size(scale), offset or 0, np.int64)
            tensor.quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = data.reshape(-1).view(np.uint8)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def with_operator(self, params: ExampleParams, inputs: list[int], output: int) -> bytes:
        name, options_name = OPERATORS[params.layer]
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        operator.inputs, operator.outputs = inputs, [output]
        operator.builtinOptionsType, operator.builtinOptions = (
            getattr(schema.BuiltinOptions, options_name),
            _options(params),
        )
        self.model.operatorCodes, self.graph.operators = [code], [operator]
        self.graph.inputs = [index for index in inputs if index >= 0 and not self.graph.tensors[index].buffer]
        self.graph.outputs = [output]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class LiteRtBackend(LibraryBackend):
    layout = "nhwc"

    def __init__(self, device: str | None) -> None:
        self._device = (device or "xnnpack").lower()
        self._description = f"{self._device} (LiteRT {version('ai-edge-litert')})"

    def _model(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> bytes:
        model = _Model(params.quantised)
        inputs = [model.tensor(self.in_our_layout(params.shapes.input), params.type, params.scale, params.offset)]
        if weights is not None:
            depthwise, constant = params.layer == "depthwise", not params.weights_as_inputs
            weights = reordered(weights, params.shapes.weights_axes, "1hwo" if depthwise else "ohwi")
            scales = weights_scales(params)[: None if params.per_channel else 1]
            data = weights if constant else None
            inputs.append(
                model.tensor(weights.shape, params.weights_type, scales, params.weights_offset, data, 3 * depthwise)
            )
            if bias is None and params.layer != "fully-connected":  # converters write zeros, and the kernels need them
                bias = np.zeros(params.geometry.out_channels, "float32" if params.type == "f32" else params.bias_type)
            bias_scales = scales * np.float32(params.scale or 1)
            inputs.append(
                -1
                if bias is None
                else model.tensor(bias.shape, params.bias_type, bias_scales, 0, bias if constant else None)
            )
        scale, offset = (
            (params.output_scale, params.output_offset) if params.weighted else (params.scale, params.offset)
        )
        return model.with_operator(
            params, inputs, model.tensor(self.in_our_layout(params.shapes.output), params.type, scale, offset)
        )

    def prepare(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Ran:
        _check_expressible(params)
        self._params, resolvers = params, interpreter.OpResolverType
        try:
            self._interpreter = interpreter.Interpreter(
                model_content=self._model(params, weights, bias),
                num_threads=params.threads or os.cpu_count(),
                experimental_op_resolver_type=resolvers.BUILTIN if self._device == "xnnpack" else resolvers.BUILTIN_REF,
            )
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(f"LiteRT refuses this layer: {' '.join(str(error).split())}") from None
        # Left alone, LiteRT would fall back to other kernels in silence.
        delegated = any(operator["op_name"] == "DELEGATE" for operator in self._interpreter._get_ops_details())
        refuse_if(
            self._device == "xnnpack" and not delegated, "XNNPACK does not take this layer. Try --device reference."
        )
        return Ran("litert", self._description, self.kernel_name(OPERATORS[params.layer][0]))

    def set_feed(self, feed: Tensors) -> None:
        for details, tensor in zip(self._interpreter.get_input_details(), feed.by_role().values(), strict=True):
            self._interpreter.set_tensor(details["index"], tensor)

    def invoke(self) -> None:
        try:
            self._interpreter.invoke()
        except RuntimeError as error:  # some kernels look at the type only when they run
            raise UnsupportedError(f"LiteRT refuses this layer: {' '.join(str(error).split())}") from None

    def output(self) -> Array:
        tensor: Array = self._interpreter.get_tensor(self._interpreter.get_output_details()[0]["index"])
        return tensor


open_backend = LiteRtBackend
