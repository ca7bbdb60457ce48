"""Another runtime's tensors, in the forms that people save them, whole or with gaps."""

import json
import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from models import Lite, checked, floats, node, not_passed, onnx_model, onnx_run, results, save, small_onnx, spoiled
from support import cli

from graph_validate.core.errors import InputError
from graph_validate.model.flags import Request
from graph_validate.model.plan import plan

RELU = 1


@pytest.fixture
def tensors():
    return onnx_run("net.onnx", small_onnx())


def without(tensors, *names):
    return {name: values for name, values in tensors.items() if name not in names}


def with_fault(tensors, name):
    """That tensor is wrong, and the later ones are right for the inputs that they got."""
    import onnx

    model = onnx.load("net.onnx")
    place = next(at for at, each in enumerate(model.graph.node) if name in each.output)
    model.graph.node[place].output[0] = "right"
    model.graph.node.insert(place + 1, node("Mul", "right factor", name))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1.001), "factor"))
    onnx.save(model, "faulty.onnx")
    return without(onnx_run("faulty.onnx", {"x": tensors["x"]}), "right")


def as_safetensors(tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [len(data), len(data) + values.nbytes]}
        data += values.tobytes()
    text = json.dumps(header).encode()
    Path("dump.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return "dump.safetensors"


def as_protobuf(path, values):
    import onnx

    onnx.save_tensor(onnx.numpy_helper.from_array(values), path)


def in_a_folder(suffix, write, odd=r"\W"):
    def saved(tensors):
        for name, values in tensors.items():
            path = Path("dump", re.sub(odd, "_", name) + suffix)
            path.parent.mkdir(parents=True, exist_ok=True)
            write(str(path), values)
        return "dump"

    return saved


FORMS = {
    "npz": save,
    "safetensors": as_safetensors,
    "npy": in_a_folder(".npy", np.save),
    "subfolders": in_a_folder(".npy", np.save, odd=":"),
    "float64": in_a_folder(".npy", lambda path, values: np.save(path, values.astype(np.float64))),
    "no batch axis": in_a_folder(".npy", lambda path, values: np.save(path, values[0])),
    "raw": in_a_folder(".raw", lambda path, values: values.tofile(path)),
    "text": in_a_folder(".txt", lambda path, values: np.savetxt(path, values.reshape(-1), "%.9g")),
    "protobuf": in_a_folder(".pb", as_protobuf),
}


@pytest.mark.parametrize("form", FORMS)
def test_in_every_form_only_the_guilty_operator_fails(tensors, form):
    assert list(checked("net.onnx", FORMS[form](tensors)).values()) == ["pass"] * 8
    assert not_passed("net.onnx", FORMS[form](with_fault(tensors, "conv/1"))) == {3: "fail"}


def test_a_fault_fails_its_group_alone(tensors):
    fused = "conv/0", "norm:0", "conv/1"
    assert list(checked("net.onnx", save(without(tensors, *fused))).values()) == ["pass"] * 8
    assert not_passed("net.onnx", save(without(with_fault(tensors, "norm:0"), *fused))) == {0: "fail"}


@pytest.mark.slow
def test_the_whole_model_is_one_group_in_onnxs_test_data(tensors):
    for number, y in enumerate((tensors["y"], with_fault(tensors, "sum")["y"])):
        os.makedirs(f"data/test_data_set_{number}")
        as_protobuf(f"data/test_data_set_{number}/input_0.pb", tensors["x"])
        as_protobuf(f"data/test_data_set_{number}/output_0.pb", y)
    assert {(name.endswith("#2"), each) for name, each in checked("net.onnx", "data").items()} == {
        (False, "pass"),
        (True, "fail"),
    }


def test_a_group_that_could_hide_zeros_is_inconclusive():
    nodes = [node("Add", "x big", "raised"), node("Sub", "raised big", "y")]
    feeds = {"x": floats(64) / 1000}
    onnx_model(nodes, feeds, {"big": np.float32(1e6)})
    assert not_passed("net.onnx", save(feeds | {"y": 0 * feeds["x"]})) == {0: "inconclusive", 1: "inconclusive"}


def test_operators_after_the_last_dumped_tensor_are_not_called_checked(tensors):
    assert not_passed("net.onnx", save(without(tensors, "logits", "y"))) == {7: "unsupported", 8: "unsupported"}


@pytest.mark.slow
def test_a_back_end_that_runs_a_float_model_in_f16(tensors):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load("net.onnx")), "half.onnx")
    halves = onnx_run("half.onnx", {"x": tensors["x"].astype(np.float16)})
    assert not_passed("half.onnx", save(halves)) == not_passed("half.onnx", whole=True) == {}
    for dump in (halves, without(halves, "conv/0", "norm:0", "conv/1")):
        widened = {name: values.astype(np.float32) for name, values in dump.items()}
        assert set(not_passed("net.onnx", save(widened)).values()) == {"fail"}
        assert not_passed("net.onnx", "dump.npz", type="f16") == not_passed("net.onnx", save(dump), type="f16") == {}
        assert 5 in not_passed("net.onnx", save(dump | {"pool": spoiled(dump["pool"])}), type="f16")


def test_two_dumps_are_each_judged_and_their_parting_is_named(tensors):
    words = "--dumps", save(tensors, "good.npz"), "--dumps", save(with_fault(tensors, "sum"), "bad.npz")
    found = json.loads(cli("model", "net.onnx", *words, "--json=-", code=1).stdout)
    assert [case["name"] for case in found["cases"] if case["verdict"] != "pass"] == [found["guilty"]] == ["4:add#2"]
    assert [(each["operator"], each["tensor"]) for each in found["model"]["partings"]] == [(4, "sum")]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda dump: dump | {"sum": dump["sum"][..., 1:]}, "tensor 'sum' has shape"),
        (lambda dump: dump | {"sum": dump["sum"].transpose(0, 2, 3, 1)}, "'sum'.*another order"),
        (lambda dump: dump | {"x": dump["x"][:, 1:]}, "tensor 'x' has shape"),
        (lambda dump: dump | {"sum": np.full(dump["sum"].shape, "text")}, "sum"),
        (lambda dump: without(dump, "x"), "lacks the model's input, 'x'"),
        (lambda dump: {f"other_{name}": values for name, values in dump.items()}, "'conv/0'.*another model"),
    ],
)
def test_a_dump_that_does_not_fit_is_bad_input_that_names_the_tensor(tensors, change, named):
    with pytest.raises(InputError, match=named):
        checked("net.onnx", save(change(tensors)))


def test_a_cut_dump_and_an_ambiguous_name_are_bad_input(tensors):
    Path("cut.npz").write_bytes(Path(save(tensors)).read_bytes()[:5000])
    assert "cut.npz" in cli("model", "net.onnx", "--dumps=cut.npz", code=2).stderr
    onnx_model([node("Relu", "x", "a/b"), node("Neg", "a/b", "a:b")], {"x": floats(4)})
    with pytest.raises(InputError, match="may be the tensor 'a/b' or 'a:b'"):
        checked("net.onnx", FORMS["npy"]({"x": floats(4), "a_b": floats(4)}))


def test_memory_follows_the_largest_layer_and_not_the_model():
    def peak(count):
        feeds = {"t0": floats(1 << 17)}
        onnx_model([node("Neg", f"t{at}", f"t{at + 1}") for at in range(count)], feeds)
        save(onnx_run("net.onnx", feeds))
        tracemalloc.start()
        assert not_passed("net.onnx", "dump.npz") == {}
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(40) < 1.5 * peak(3)


@pytest.fixture
def padded():
    """The tensors of PAD, CONV_2D with a fused RELU, and ABS."""
    lite = Lite()
    x, pads = lite.input(floats(1, 4, 4, 2)), lite.constant([[0, 0], [1, 1], [1, 1], [0, 0]])
    lite.op(
        "NEG", [lite.conv(lite.op("PAD", [x, pads], lite.tensor((1, 6, 6, 2))), 3, RELU)], lite.tensor((1, 6, 6, 3))
    )
    return lite.run()


def test_a_tflite_tensor_may_go_by_its_index(padded):
    assert checked("net.tflite", save({name[1:]: values for name, values in padded.items()})) == dict.fromkeys(
        ("0:pad", "1:conv", "2:neg"), "pass"
    )


def armnn_log(records):
    lines = (
        {"layerGuid": 1, "layerName": name, "outputSlot": 0, "shape": x.shape, "min": 0, "max": 0, "data": x.tolist()}
        for name, x in records.items()
    )
    Path("run.log").write_text("".join(f"{json.dumps(line)}\n".replace('{"', '{ "') for line in lines))
    return "run.log"


@pytest.mark.parametrize(
    ("pad", "conv", "last"),
    [
        ("Pad:0:0", "fused-Conv2D:0:1:RELU-into-Conv2D:0:1", "ElementwiseUnary:0:2"),
        (None, "fused-Conv2D:0:1:RELU-into-folded-Pad:0:0-into-Conv2D:0:1", "ElementwiseUnary:0:2"),
        ("Pad:0", "Convolution2d:1", "ElementwiseUnary:NEG:2"),
        ("Pad:0", "fused-Activation:1-into-Convolution2d:1", "ElementwiseUnary:2"),
    ],
)
def test_the_names_of_arm_nns_back_ends_and_delegate(padded, pad, conv, last):
    x, wide, y, z = padded.values()
    records = {"t0": x, **({pad: wide} if pad else {}), conv: y, last: z}
    assert list(checked("net.tflite", armnn_log(records)).values()) == ["pass"] * 3
    wrong = records | {conv: spoiled(y), last: -spoiled(y)}
    assert not_passed("net.tflite", armnn_log(wrong)) == dict.fromkeys([1] if pad else [0, 1], "fail")


def test_a_log_that_is_cut_short_in_a_later_inference(padded):
    x, wide, y, z = padded.values()
    log = Path(armnn_log({"t0": x, "Pad:0": wide, "Convolution2d:1": y, "ElementwiseUnary:2": z}))
    log.write_text(log.read_text() + log.read_text().partition("\n")[0])
    assert list(checked("net.tflite", log).values()) == ["pass"] * 3 + ["unsupported"] * 3


def test_values_that_were_printed_with_few_decimals_are_no_false_alarm(tensors):
    found = results("net.onnx", save(without(tensors, "y") | {"logits": tensors["logits"].round(4)}))[
        "7:fully-connected"
    ]
    assert (found.verdict, [each.code for each in found.findings]) == ("inconclusive", ["few-digits"])


@pytest.mark.parametrize("shown", [12, 2])
@pytest.mark.parametrize(("dtype", "hidden"), [("f4", -3.4e38), ("f4", -1e9), ("f2", -1e4)])
def test_a_masks_huge_values_hide_no_fault_in_a_group(dtype, hidden, shown):
    feeds = {"x": floats(16, 32).astype(dtype), "mask": np.where(np.arange(16) < shown, 0, hidden).astype(dtype)}
    nodes = [node("MatMul", "x w", "q"), node("Gemm", "q q", "scores", transB=1), node("Add", "scores mask", "y")]
    y = onnx_run(onnx_model(nodes, feeds, {"w": (floats(32, 32) / 4).astype(dtype)}), feeds)["y"]
    assert not_passed("net.onnx", save(feeds | {"y": y})) == {}
    y[:, :shown] *= 1.2
    assert not_passed("net.onnx", save(feeds | {"y": y})) == {0: "fail"}


def test_a_hidden_reshape_shares_the_blame(tensors):
    tensors["flat"] = tensors["pool"].transpose(0, 2, 3, 1).reshape(1, -1)
    for hidden, group in ((("pool", "logits", "y"), "5-6"), (("flat",), "6-7")):
        found = results("net.onnx", save(without(tensors | {"logits": spoiled(tensors["logits"])}, *hidden)))
        entries = plan(Request("net.onnx", (), (), ["dump.npz"], False, {})).entries
        assert next(entry.place.group for entry in entries if found[entry.name].verdict == "fail") == group


def test_an_operator_that_cannot_be_judged_is_still_watched():
    feeds = {"x": floats(4, 1, 3, 3)}
    nodes = [node("Det", "x", "product"), node("Tanh", "product", "y")]
    tensors = onnx_run(onnx_model(nodes, feeds), feeds)
    assert not_passed("net.onnx", save(tensors)) == {0: "unsupported"}
    tensors["product"][0] = tensors["y"][0] = np.nan
    assert "'product' holds NaN" in str(results("net.onnx", save(tensors))["0:det"])
    assert not_passed("net.onnx", "dump.npz") == {0: "inconclusive"}
    with pytest.raises(InputError, match=r"'product' has shape \(4, 1\)"):
        checked("net.onnx", save(tensors | {"product": floats(7, 7)}))


def test_an_output_under_a_near_name_is_no_pass(tensors):
    assert not_passed("net.onnx", save(without(tensors, "y"))) == {8: "unsupported"}
    assert not_passed("net.onnx", save(without(tensors, "y") | {"y:0": tensors["y"]})) == {8: "inconclusive"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GlobalAveragePool", "InstanceNormalization"])
def test_an_error_that_only_a_long_sum_excuses_is_inconclusive(kind):
    feeds, constants = {"x": floats(1, 2, 512, 512, low=0)}, {"gain": np.ones(2, "f4"), "shift": np.zeros(2, "f4")}
    y = onnx_run(onnx_model([node(kind, "x" + " gain shift" * ("Norm" in kind), "y")], feeds, constants), feeds)["y"]
    for factor, verdict in ((1, "pass"), (1.005, "inconclusive")):
        (found,) = results("net.onnx", save(feeds | {"y": y * np.float32(factor)})).values()
        assert (found.verdict, found.has("weak-evidence")) == (verdict, factor != 1)


def test_the_code_of_a_nan_may_be_any():
    feeds, nodes = {"x": floats(6, 9)}, [node("QuantizeLinear", "x scale", "codes"), node("Transpose", "codes", "y")]
    feeds["x"][2, 3] = np.nan
    y = onnx_run(onnx_model(nodes, feeds, {"scale": np.float32(0.004)}), feeds)["y"]
    for y[3, 2] in (0, 255):
        assert not_passed("net.onnx", save(feeds | {"y": y})) == {}
    assert not_passed("net.onnx", save(feeds | {"y": spoiled(y * (y < 255))})) == {0: "fail"}
