"""ONNX Runtime's CPU kernels, through a model of one operator and its activation."""

import os
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Tensors, numpy_dtype
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.targets.layer_struct import output_limits, weights_scales
from graph_validate.targets.library import LibraryBackend, refuse_if, refuse_outside_offsets, reordered, require

onnx = require("onnx", "onnx onnxruntime")
runtime = require("onnxruntime", "onnx onnxruntime")

OPSET, IR_VERSION, FATAL_ONLY = 17, 8, 4


def _operator(params: ExampleParams) -> tuple[str, list[str], dict[str, Any]]:
    """Its name, its inputs and its attributes."""
    bias = "" if params.no_bias else "bias"
    operands = ["input", "scale", "offset", "weights", "weights-scale", "weights-offset"]
    if params.layer == "debug":
        return "Identity", ["input"], {}
    if params.layer == "space-to-depth":
        return "SpaceToDepth", ["input"], {"blocksize": params.block_size}
    if params.layer == "fully-connected":
        if params.quantised:
            return "QGemm", [*operands, bias, "output-scale", "output-offset"], {"transB": 1, "domain": "com.microsoft"}
        return "Gemm", ["input", "weights", bias], {"transB": 1}
    y, x = params.geometry.y, params.geometry.x
    window = {"strides": [y.stride, x.stride], "dilations": [y.dilation, x.dilation], "group": params.geometry.groups}
    window |= {"kernel_shape": [y.kernel, x.kernel], "pads": [y.before, x.before, y.after, x.after]}
    if params.quantised:
        return "QLinearConv", [*operands, "output-scale", "output-offset", bias], window
    return "Conv", ["input", "weights", bias], window


def _constants(params: ExampleParams) -> dict[str, Array]:
    dtype, constants = numpy_dtype(params.type), {}
    if params.activation != "none":
        constants = {
            name: np.array(limit, dtype) for name, limit in zip(("low", "high"), output_limits(params), strict=True)
        }
    if params.quantised and params.weighted:
        scales = weights_scales(params) if params.per_channel else weights_scales(params)[0]
        constants |= {name: np.array(params.value(name), np.float32) for name in ("scale", "output-scale")}
        constants |= {name: np.array(params.value(name), dtype) for name in ("offset", "output-offset")}
        offsets = np.full(np.shape(scales), params.weights_offset, numpy_dtype(params.weights_type))
        constants |= {"weights-scale": np.asarray(scales), "weights-offset": offsets}
    return constants


class OnnxRuntimeBackend(LibraryBackend):
    layout = "nchw"

    def __init__(self, device: str | None) -> None:
        self._description = f"CPU provider (ONNX Runtime {runtime.__version__})"

    def _model(self, params: ExampleParams, operands: dict[str, Array]) -> bytes:
        helper, (name, inputs, attributes) = onnx.helper, _operator(params)
        nodes = [helper.make_node(name, inputs, ["output" if params.activation == "none" else "sums"], **attributes)]
        if params.activation == "relu" and not params.quantised:
            nodes.append(helper.make_node("Relu", ["sums"], ["output"]))
        elif params.activation != "none":
            nodes.append(helper.make_node("Clip", ["sums", "low", "high"], ["output"]))

        def value(label: str, dtype: "np.dtype[Any]", shape: tuple[int, ...]) -> Any:
            return helper.make_tensor_value_info(label, helper.np_dtype_to_tensor_dtype(dtype), shape)

        dtype, constants = numpy_dtype(params.type), _constants(params)
        feeds = [value("input", dtype, self.in_our_layout(params.shapes.input))]
        if params.weights_as_inputs:
            feeds += [value(role, array.dtype, array.shape) for role, array in operands.items()]
        else:
            constants |= operands
        initialisers = [onnx.numpy_helper.from_array(array, label) for label, array in constants.items()]
        output = value("output", dtype, self.in_our_layout(params.shapes.output))
        graph = helper.make_graph(nodes, "layer", feeds, [output], initialisers)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString())

    def prepare(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Ran:
        refuse_if(params.type == "bf16", "ONNX Runtime's Python API takes no bf16.")
        refuse_if(params.type == "qsymm16" and params.weighted, "ONNX Runtime has no 16-bit quantised kernels.")
        refuse_if(params.method != "default", "ONNX Runtime picks its own method.")
        refuse_outside_offsets(params, "ONNX Runtime")
        self._params, operands = params, {}
        if weights is not None:
            operands["weights"] = reordered(weights, params.shapes.weights_axes.replace("1", "i"), "oihw")
        if bias is not None:
            operands["bias"] = bias
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = params.threads or os.cpu_count(), FATAL_ONLY
        model = self._model(params, operands)
        try:
            self._session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise UnsupportedError(f"ONNX Runtime refuses this layer: {error}") from None
        return Ran("onnxruntime", self._description, self.kernel_name(_operator(params)[0]))

    def set_feed(self, feed: Tensors) -> None:
        self._feed = feed.by_role()

    def invoke(self) -> None:
        self._output: Array = self._session.run(None, self._feed)[0]

    def output(self) -> Array:
        return self._output


open_backend = OnnxRuntimeBackend
