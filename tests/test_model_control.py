"""Branches, loops, functions and states, in both formats."""

import json
from itertools import pairwise

import numpy as np
import pytest
from models import Lite, checked, floats, node, not_passed, onnx_model, onnx_run, results, save, spoiled
from support import cli, need_modules

X = floats(4, 8)


def body(nodes, inputs, outputs):
    """Each input and output is a name, with its type if that is not float32."""
    need_modules("onnx")
    import onnx

    def value(text):
        name, _, kind = text.partition(":")
        return onnx.helper.make_tensor_value_info(
            name, getattr(onnx.TensorProto, kind or "FLOAT"), [] if kind else None
        )

    return onnx.helper.make_graph(nodes, "body", [*map(value, inputs.split())], [*map(value, outputs.split())])


def branching():
    then = body([node("MatMul", "x w", "product"), node("Tanh", "product", "squashed")], "", "squashed")
    other = body([node("Sigmoid", "x", "gate")], "", "gate")
    nodes = [node("ReduceSum", "x", "total", keepdims=0), node("Less", "zero total", "is_up")]
    nodes.append(node("If", "is_up", "y", then_branch=then, else_branch=other))
    return onnx_model(nodes, {"x": X}, {"w": floats(8, 8), "zero": np.float32(0)})


def looping():
    steps = [node("MatMul", "h w", "product"), node("Tanh", "product", "next"), node("Neg", "next", "shown")]
    turn = body([*steps, node("Identity", "go", "on")], "i:INT64 go:BOOL h", "on:BOOL next shown")
    constants = {"w": floats(8, 8) / 2, "turns": np.int64(3), "yes": np.array(True)}
    return onnx_model([node("Loop", "turns yes x", "y all", body=turn)], {"x": X}, constants)


def scanning():
    turn = body([node("Add", "total row", "next"), node("Exp", "next", "shown")], "total row", "next shown")
    ways = {"num_scan_inputs": 1, "scan_input_directions": [1], "scan_output_axes": [1]}
    return onnx_model([node("Scan", "first x", "y all", body=turn, **ways)], {"x": X}, {"first": floats(8)})


def calling():
    need_modules("onnx")
    import onnx

    leaky = node("LeakyRelu", "a", "b")
    leaky.attribute.append(onnx.AttributeProto(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT))
    nodes, opsets = [leaky, node("Mul", "b a", "c")], [onnx.helper.make_opsetid("", 17)]
    calls = [node("Block", "x", "t", domain="own", slope=0.3), node("Block", "t", "y", domain="own", slope=0.6)]
    model = onnx.load(onnx_model(calls, {"x": X}))
    model.functions.append(onnx.helper.make_function("own", "Block", ["a"], ["c"], nodes, opsets, ["slope"]))
    onnx.save(model, "net.onnx")
    return "net.onnx"


def defined():
    return onnx_model([node("MeanVarianceNormalization", "x", "y", axes=[1])], {"x": X})


MODELS = {branching: 5, looping: 4, scanning: 3, calling: 4, defined: 1}


@pytest.mark.parametrize("build", MODELS)
def test_the_operators_inside_another_are_judged_by_its_outputs(build):
    tensors = onnx_run(build(), {"x": abs(X) * np.sign(X + 0.5)})
    assert set(checked("net.onnx", save(tensors)).values()) == {"pass"}
    assert "fail" in checked("net.onnx", save(tensors | {"y": spoiled(tensors["y"])})).values()


@pytest.mark.slow
@pytest.mark.parametrize("build", MODELS)
def test_they_count_on_a_target_and_in_the_whole_model(build):
    np.save("x.npy", abs(X) * np.sign(X + 0.5))
    coverage = json.loads(cli("model", build(), "--input", "x.npy", "--whole", "--json=-", code=0).stdout)["coverage"]
    assert coverage["checked"] == coverage["computing"] == MODELS[build]
    assert "pass" in checked("net.onnx", inputs=["x.npy"]).values()


def test_dump_shows_the_inner_tensors_so_that_the_wrong_one_is_named():
    np.save("x.npy", abs(X))
    cli("dump", branching(), "--input", "x.npy", "--output", "run.npz", code=0)
    tensors = dict(np.load("run.npz"))
    wrong = spoiled(tensors["squashed"])
    found = results("net.onnx", save(tensors | {"squashed": wrong, "y": wrong}))
    assert [each.place.kind for each in found.values() if each.verdict == "fail"] == ["Tanh"]


def test_dump_does_not_overwrite_its_model():
    cli("dump", branching(), "--output", "net.onnx", code=2)
    assert checked("net.onnx")


def test_each_dump_is_judged_by_the_branch_that_it_took():
    runs = [save(onnx_run(branching(), {"x": sign * abs(X)}), f"{sign}.npz") for sign in (1, -1)]
    kinds = {(each.place.dump, each.place.kind) for each in results("net.onnx", *runs).values() if each}
    assert {(1, "Tanh"), (2, "Sigmoid")} <= kinds
    assert (1, "Sigmoid") not in kinds


def test_a_loop_without_end_is_unsupported(monkeypatch):
    monkeypatch.setattr("graph_validate.model.unfolding.MOST_OPERATORS", 50)
    turn = body([node("Neg", "h", "next"), node("Identity", "go", "on")], "i:INT64 go:BOOL h", "on:BOOL next")
    onnx_model([node("Loop", "- yes x", "y", body=turn)], {"x": X}, {"yes": np.array(True)})
    (result,) = results("net.onnx", save({"x": X, "y": X})).values()
    assert result.has("unjudged")
    assert "over 50 operators" in result.findings[-1].message


def test_a_length_from_a_rounded_value_is_no_damage():
    nodes = [node("Exp", "x", "e"), node("Log", "e", "l"), node("ReduceSum", "l", "s", keepdims=0)]
    nodes += [node("Cast", "s", "n", to=7), node("Range", "zero n one", "r"), node("Cast", "r", "y", to=1)]
    onnx_model(nodes, {"x": X[0]}, {"zero": np.int64(0), "one": np.int64(1)})
    for length in (13, 14):
        found = checked("net.onnx", save({"x": np.full(8, 1.75, "f4"), "y": np.arange(length, dtype="f4")}))
        assert "fail" not in found.values()


def test_many_wrong_operators_are_ranked_and_the_noisiest_is_guilty():
    names, errors = ["x", "a", "b", "c", "d", "y"], (1e-3, 1e-4, 1e-1, 1e-2, 0)
    onnx_model([node("Tanh", *pair) for pair in pairwise(names)], tensors := {"x": X})
    for source, name, error in zip(names, names[1:], errors, strict=False):
        tensors[name] = np.tanh(tensors[source]) * np.float32(1 + error)
    found = json.loads(cli("model", "net.onnx", "--dumps", save(tensors), "--json=-", code=1).stdout)
    assert found["ranking"] == ["2:tanh", "3:tanh", "0:tanh", "1:tanh"]
    assert found["guilty"] == "2:tanh"
    assert found["cases"][2]["passes"][0]["snr_db"] == pytest.approx(20, abs=0.01)


@pytest.mark.slow
def test_the_dump_of_a_quantised_copy_shows_which_layer_loses_most():
    weights = floats(6, 6, 3, 3) / 4
    weights[0, 0, 0, 0], x = 30, floats(1, 6, 8, 8)  # its one scale then leaves the other weights a few codes
    nodes = [node("Conv", "x v", "z"), node("Relu", "z", "r"), node("Mul", "r gate", "m"), node("Conv", "m w", "a")]
    nodes += [node("Tanh", "a", "b"), node("Conv", "b v", "c"), node("Relu", "c", "y")]
    gate = np.float32([0, 1, 1, 1, 1, 1]).reshape(6, 1, 1)
    onnx_model(nodes, {"x": x}, {"w": weights, "v": floats(6, 6, 2, 2) / 3, "gate": gate})
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    samples = iter([{"x": x}])

    class Samples(CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    quantize_static("net.onnx", "quantised.onnx", Samples())
    cli("dump", "quantised.onnx", "--input", save({"x": x}, "x.npz"), "--output", "run.npz", code=0)
    assert json.loads(cli("model", "net.onnx", "--dumps", "run.npz", "--json=-", code=1).stdout)["guilty"] == "3:conv"


def test_operators_that_are_unjudged_alike_share_a_line():
    onnx_model([node("Tanh", f"t{at}", f"t{at + 1}") for at in range(14)], {"t0": X})
    said = cli("model", "net.onnx", "--dumps", save({"t0": X, "t1": np.tanh(X)}), code=4).stdout
    assert said.count("unsupported Tanh") == 1
    assert "13 x" in said


def test_all_open_sizes_are_asked_for_at_once():
    onnx_model([node("Add", "a b", "y")], {"a": X, "b": X}, shapes={"a": (4, "m"), "b": (4, "n")})
    assert "--input-shape a=4,N --input-shape b=4,N" in cli("model", "net.onnx", code=2).stderr


def state(lite, *shape):
    lite.graph.tensors[index := lite.tensor(shape)].isVariable = True
    return index


def lstm_weights(lite, units=6, outputs=6, coupled=False, peepholes=False):
    def weights(*shape, given=True):
        return lite.constant(floats(*shape, seed=len(lite.graph.tensors)) / 2) if given else -1

    gates = [not coupled, True, True, True]
    return [
        *(weights(units, size, given=given) for size in (8, outputs) for given in gates),
        *(weights(units, given=given and peepholes) for given in gates[:3]),
        *(weights(units, given=given) for given in gates),
        *(weights(*shape, given=units != outputs) for shape in ((outputs, units), (outputs,))),
    ]


def lite_lstm(lite, outputs=6, coupled=False, peepholes=False, norms=False, **options):
    x, weights = lite.input(floats(3, 3, 8)), lstm_weights(lite, 6, outputs, coupled, peepholes)
    scales = [lite.constant(floats(6, seed=seed)) if norms else -1 for seed in range(4)]
    inputs, y = [x, *weights, state(lite, 3, outputs), state(lite, 3, 6), *scales], lite.tensor((3, 3, outputs))
    lite.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, "UnidirectionalSequenceLSTM", fusedActivationFunction=4, **options
    )


def lite_both_ways(lite):
    inputs = [lite.input(floats(5, 3, 8)), *lstm_weights(lite), *lstm_weights(lite)]
    inputs += [*(state(lite, 3, 6) for _ in range(4)), *[-1] * 9]
    options = {"fusedActivationFunction": 4, "mergeOutputs": True, "timeMajor": True}
    lite.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, lite.tensor((5, 3, 12)), "BidirectionalSequenceLSTM", **options)


def lite_rnn(lite):
    inputs = [lite.input(floats(3, 5, 8)), *(lite.constant(floats(*each) / 2) for each in ((6, 8), (6, 6), (6,)))]
    y = lite.tensor((3, 5, 6))
    lite.op("UNIDIRECTIONAL_SEQUENCE_RNN", [*inputs, state(lite, 3, 6)], y, "SequenceRNN", fusedActivationFunction=1)


def lite_svdf(lite):
    inputs = [lite.input(floats(3, 8)), *(lite.constant(floats(*each)) for each in ((12, 8), (12, 4), (6,)))]
    lite.op("SVDF", [*inputs, state(lite, 3, 48)], lite.tensor((3, 6)), "SVDF", rank=2, fusedActivationFunction=1)


def lite_if(lite):
    ways = {}
    for name, kind in (("thenSubgraphIndex", "TANH"), ("elseSubgraphIndex", "LOGISTIC")):
        with lite.subgraph() as ways[name]:
            lite.op(kind, [lite.input(X)], lite.tensor(X.shape))
    lite.op("IF", [lite.input(np.array([False])), lite.input(X)], lite.tensor(X.shape), "If", **ways)


def lite_while(lite):
    count = np.zeros(1, np.int32)
    with lite.subgraph() as condition:
        lite.op("LESS", [(lite.input(count), lite.input(X))[0], lite.constant([3])], lite.tensor([1], bool))
    with lite.subgraph() as turn:
        done, x = lite.input(count), lite.input(X)
        more = lite.op("ADD", [done, lite.constant([1])], lite.tensor([1], np.int32), "Add")
        lite.graph.outputs = [more, lite.op("TANH", [x], lite.tensor(X.shape))]
    inputs, outputs = [lite.constant(count), lite.input(X)], [lite.tensor([1], np.int32), lite.tensor(X.shape)]
    lite.op("WHILE", inputs, outputs, "While", condSubgraphIndex=condition, bodySubgraphIndex=turn)


def lite_variable(lite):
    def handle():
        lite.graph.tensors[index := lite.tensor([])].type = lite.schema.TensorType.RESOURCE
        return lite.op("VAR_HANDLE", [], index, "VarHandle", container="", sharedName="kept")

    with lite.subgraph() as first:
        lite.op("ASSIGN_VARIABLE", [handle(), lite.constant(floats(4, 8, seed=1))], [])
    lite.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=first)
    before = lite.op("READ_VARIABLE", [kept := handle()], lite.tensor(X.shape))
    lite.op("ASSIGN_VARIABLE", [kept, lite.op("ADD", [before, lite.input(X)], lite.tensor(X.shape), "Add")], [])
    lite.op("TANH", [lite.op("READ_VARIABLE", [kept], lite.tensor(X.shape))], lite.tensor(X.shape))


def lite_composite(lite):
    with lite.subgraph() as parts:
        gate = lite.op("LOGISTIC", [x := lite.input(X)], lite.tensor(X.shape))
        lite.op("MUL", [x, gate], lite.tensor(X.shape), "Mul")
    lite.op("STABLEHLO_COMPOSITE", [lite.input(X)], lite.tensor(X.shape))
    operator, schema = lite.graph.operators[-1], lite.schema
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = schema.StableHLOCompositeOptionsT("own.silu", parts, [0, 0, 1, 0, 36, 1])


LITE = {
    "lstm": lite_lstm,
    "lstm by time": lambda lite: lite_lstm(lite, coupled=True, peepholes=True, timeMajor=True, cellClip=0.3),
    "lstm with norms": lambda lite: lite_lstm(lite, outputs=4, norms=True, projClip=0.3),
    **{each.__name__: each for each in (lite_both_ways, lite_rnn, lite_svdf, lite_if, lite_while)},
    **{each.__name__: each for each in (lite_variable, lite_composite)},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LITE)
def test_litert(name):
    LITE[name](lite := Lite())
    save({f"t{index}": each for index, each in lite.feeds.items()}, "inputs.npz")
    cli("dump", lite.save(), "--input", "inputs.npz", "--output", "run.npz", code=0)
    tensors, last = dict(np.load("run.npz")), f"t{lite.graph.outputs[-1]}"
    assert checked("net.tflite", "run.npz")
    assert not not_passed("net.tflite", "run.npz")
    assert "fail" in checked("net.tflite", save(tensors | {last: spoiled(tensors[last])})).values()


def test_a_definition_that_does_not_fit_is_no_damage_of_the_model():
    feeds = {"theta": floats(1, 2, 3)}  # ONNX's own function squeezes a batch of one away
    onnx_model([node("AffineGrid", "theta size", "y")], feeds, {"size": np.int64([1, 1, 4, 5])}, opset=20)
    assert "fail" not in checked("net.onnx", save(onnx_run("net.onnx", feeds))).values()
