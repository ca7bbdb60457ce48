"""Write a small model, net.onnx, and the tensors of two runs of it: right.npz, and wrong.npz with a planted bug.

`dump` works for any ONNX model. It needs the `onnxruntime` extra.
"""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

SHAPE = 1, 3, 20, 20


def dump(model: onnx.ModelProto, inputs: dict[str, Any], path: str) -> None:
    """Save the inputs and every operator's outputs under their names in the model."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    outputs = onnxruntime.InferenceSession(exposed.SerializeToString()).run(names, inputs)
    np.savez(path, **inputs, **dict(zip(names, outputs, strict=True)))


def small_model(counts_padding: bool) -> onnx.ModelProto:
    window, rng = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}, np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["image", "w1"], ["conv1"], **window),
        helper.make_node("Relu", ["conv1"], ["relu1"]),
        helper.make_node("AveragePool", ["relu1"], ["smoothed"], count_include_pad=int(counts_padding), **window),
        helper.make_node("Conv", ["smoothed", "w2"], ["conv2"], **window),
        helper.make_node("HardSwish", ["conv2"], ["features"]),
        helper.make_node("GlobalAveragePool", ["features"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w3"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["scores"]),
    ]
    weights = [
        onnx.numpy_helper.from_array(rng.normal(0, 0.2, shape).astype(np.float32), name)
        for name, shape in {"w1": (8, 3, 3, 3), "w2": (16, 8, 3, 3), "w3": (16, 10)}.items()
    ]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, SHAPE)
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, (1, 10))
    graph = helper.make_graph(nodes, "net", [image], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


if __name__ == "__main__":
    feeds = {"image": np.random.default_rng(1).standard_normal(SHAPE, np.float32)}
    onnx.save(small_model(counts_padding=False), "net.onnx")
    dump(small_model(counts_padding=False), feeds, "right.npz")
    dump(small_model(counts_padding=True), feeds, "wrong.npz")
