"""The layers with weights as ONNX Runtime's operators."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import weights_scales
from graph_validate.targets.library import reordered, two_to_a_byte
from graph_validate.targets.onnxruntime.node import (
    MICROSOFT,
    Node,
    pads_and_strides,
    refuse_16_bit_codes,
    refuse_codes,
    with_quant,
)

BLOCKS = 16, 32, 64, 128, 256
USUAL_BLOCK = 32  # for weights without blocks. Each block of a filter then repeats the filter's scale
INT8_INPUT = 4  # the accuracy_level at which MatMulNBits quantises its input to int8


def _channel_scales(layer: Layer) -> dict[str, Array]:
    weights, scales = layer.inputs["weights"], weights_scales(layer)
    offsets = np.full(len(scales), weights.zero, weights.dtype)
    return {"weights-scale": scales, "weights-offset": offsets} if weights.per_channel else {}


def _window(layer: Layer) -> dict[str, Any]:
    return pads_and_strides(layer) | {
        "kernel_shape": [layer.attrs["weights-height"], layer.attrs["weights-width"]],
        "dilations": [layer.attrs["dilation-y"], layer.attrs["dilation-x"]],
    }


def _refuse_other_codes(layer: Layer) -> None:
    refuse_16_bit_codes(layer)
    refuse_if(layer.inputs["weights"].type == "int4", "ONNX Runtime takes 4-bit weights only under float input.")


def _n_bits(layer: Layer, operands: Tensors) -> Node:
    spec, block = layer.inputs["weights"], layer.attrs.get("weights-block", USUAL_BLOCK)
    refuse_if(block not in BLOCKS, f"MatMulNBits takes blocks of {', '.join(map(str, BLOCKS))}.")
    refuse_if(not spec.constant, "MatMulNBits takes constant weights.")
    (outputs, depth), (low, high) = spec.shape, CODE_RANGES[spec.type]
    shape, pack = (outputs, -(-depth // block)), two_to_a_byte if high - low < 16 else np.asarray
    scales = np.broadcast_to(spec.by_block(spec.scale), shape).astype(np.float32)
    refuse_if((scales.astype(layer.input.dtype) != scales).any(), f"MatMulNBits keeps its scales in {layer.type}.")
    codes = np.pad(operands["weights"].view(np.uint8) + np.uint8(-low), ((0, 0), (0, -depth % block)))
    constants = {
        "weights": pack(codes.reshape(*shape, block)),
        "weights-scale": scales.astype(layer.input.dtype),
        "weights-offset": pack(np.broadcast_to(spec.by_block(spec.zero) - low, shape).astype(np.uint8, order="C")),
    }
    sizes = {"K": depth, "N": outputs, "bits": (high - low).bit_length(), "block_size": block}
    attributes = sizes | {"accuracy_level": INT8_INPUT if layer.attrs.get("dynamic") else 0, "domain": MICROSOFT}
    # Signed weights are shifted to the offset that MatMulNBits assumes when it is given none.
    offsets = "weights-offset" if (spec.by_block(spec.zero) - low != (high - low + 1) // 2).any() else ""
    inputs = "input", "weights", "weights-scale", offsets, "", "bias" if "bias" in operands else ""
    return Node("MatMulNBits", inputs, attributes, constants)


def conv(layer: Layer, operands: Tensors) -> Node:
    refuse_if(layer.is_hybrid, "ONNX Runtime has no convolution of floats with quantised weights.")
    _refuse_other_codes(layer)
    refuse_if(layer.attrs["method"] != "default", "ONNX Runtime picks its own method.")
    spec, bias = layer.inputs["weights"], "bias" if "bias" in operands else ""
    attributes = _window(layer) | {"group": layer.input.length("c") // spec.length("i")}
    constants = {"weights": reordered(operands["weights"], spec.axes.replace("1", "i"), "oihw")}
    if not layer.quantised:
        return Node("Conv", ("input", "weights", bias), attributes, constants)
    inputs = (*with_quant("input", "weights", "output"), bias)
    return Node("QLinearConv", inputs, attributes, constants | _channel_scales(layer))


def fully_connected(layer: Layer, operands: Tensors) -> Node:
    if layer.is_hybrid:
        return _n_bits(layer, operands)
    _refuse_other_codes(layer)
    bias = "bias" if "bias" in operands else ""
    if not layer.quantised:
        return Node("Gemm", ("input", "weights", bias), {"transB": 1})
    inputs = (*with_quant("input", "weights"), bias, *with_quant("output"))
    return Node("QGemm", inputs, {"transB": 1, "domain": MICROSOFT}, _channel_scales(layer))


def transposed_conv(layer: Layer, operands: Tensors) -> Node:
    refuse_codes(layer)
    spec, attributes = layer.inputs["weights"], _window(layer) | {"group": layer.attrs["groups"]}
    attributes["output_padding"] = [layer.attrs["output-padding-y"], layer.attrs["output-padding-x"]]
    oihw = reordered(operands["weights"], spec.axes, "oihw")
    iohw = (
        oihw.reshape(layer.attrs["groups"], -1, *oihw.shape[1:])
        .swapaxes(1, 2)
        .reshape(layer.attrs["channels"], -1, *oihw.shape[2:])
    )
    return Node(
        "ConvTranspose", ("input", "weights", "bias" if "bias" in operands else ""), attributes, {"weights": iohw}
    )
