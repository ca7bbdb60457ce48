"""Several layers together: in a stream, from a formula, and as a group in a model."""

import json
from pathlib import Path

import numpy as np
import pytest
from models import floats, node, onnx_model, onnx_run, results, save

import graph_validate as gv
from graph_validate import ops


def stream(target, info, *layers, data=None, **keys):
    graph = gv.Stream(target) << gv.InputLayer(info, data)
    for layer in layers:
        graph = graph << layer
    return graph << gv.OutputLayer(gv.VerifyAccessor(**keys))


def network():
    pool = gv.OperatorLayer("max-pool")
    return gv.ConvolutionLayer(ofm=6, activation="relu"), pool, gv.FullyConnectedLayer(), gv.OperatorLayer("tanh")


@pytest.mark.parametrize(("data_type", "layout"), [("f32", "nhwc"), ("f16", "nchw"), ("qasymm8_signed", "nhwc")])
def test_a_stream_of_several_layers_runs_them_all(target, data_type, layout):
    result = stream(target["target"], gv.TensorInfo((2, 9, 9, 9), data_type, layout), *network()).run()
    assert result, str(result)


def test_a_stream_has_the_causes_of_its_layers():
    x, w, b = floats(1, 6, 7, 3), floats(4, 3, 3, 3, seed=1), floats(4, seed=2)
    layers = gv.ConvolutionLayer(w, b), gv.OperatorLayer("gelu")
    assert stream("neon", gv.TensorInfo(), *layers, data=x, actual=ops.gelu(ops.conv(x, w, b))).run()
    wrong = ops.gelu(ops.conv(x, w[:, ::-1, ::-1], b))
    findings = dict(stream("neon", gv.TensorInfo(), *layers, data=x, actual=wrong).run().findings)
    assert "(layer 1, conv)" in findings["kernel-flipped"]


def test_a_stream_of_ones_is_also_tried_with_generated_data():
    layers = gv.ConvolutionLayer(), gv.OperatorLayer("tanh")
    result = stream("neon", gv.TensorInfo(), *layers, data=np.ones((1, 5, 5, 2), np.float32)).run()
    assert (result.verdict, result.has("generated-data")) == ("pass", True)


def test_a_debug_layer_records_the_tensor_between_two_layers():
    x = floats(3, 5)
    layers = gv.OperatorLayer("neg"), gv.DebugLayer("between", dump_dir="dumps"), gv.OperatorLayer("exp")
    assert stream("neon", gv.TensorInfo(), *layers, data=x).run()
    np.testing.assert_allclose(json.loads(Path("dumps/between.numpy").read_text())["data"], -x, rtol=1e-5)


@pytest.mark.parametrize(
    ("keys", "says"), [({"type": "f16"}, "gets its type from the one before"), ({"axis": 5}, "Layer 2")]
)
def test_a_later_layer_must_fit_the_one_before(keys, says):
    with pytest.raises(gv.InputError, match=says):
        stream("neon", gv.TensorInfo(), gv.OperatorLayer("neg"), gv.OperatorLayer("softmax", **keys)).run()


@gv.formula(x="1 h w c", weights="o c 3 3", bias="o")
def conv_gelu(x, weights, bias):
    y = ops.conv(x, weights, bias, weights_layout="oihw", stride_x=2, padding_mode="same")
    return ops.softmax(ops.gelu(y), axis=-1) * ops.erf(y)


def test_a_formula_calls_our_layers(target):
    result = gv.validate(conv_gelu, **target, set={"c": 3, "o": 5})
    assert result, str(result)


def test_a_stream_gives_a_formula_its_first_operand():
    layer = gv.OperatorLayer(conv_gelu, set={"o": 2})
    assert stream("neon", gv.TensorInfo((1, 4, 6, 2)), layer).run().case["set"] == {"h": 4, "w": 6, "c": 2, "o": 2}


@pytest.mark.parametrize(
    ("changed", "code"),
    [({"b": 0 * floats(8)}, "bias-missing"), ({"w": floats(8, 21) * (np.arange(21) < 20)}, "terms-dropped")],
)
def test_a_fused_group_has_a_cause(changed, code):
    nodes = [node("Gemm", "x w b", "h", transB=1), node("Gelu", "h", "y")]
    feeds, constants = {"x": floats(5, 21, seed=1)}, {"w": floats(8, 21), "b": floats(8)}
    wrong = onnx_run(onnx_model(nodes, feeds, constants | changed, opset=20), feeds)["y"]
    found = results(onnx_model(nodes, feeds, constants, opset=20), save(feeds | {"y": wrong}))
    assert "(operator 0, Gemm)" in dict(found["0:fully-connected"].findings)[code]
