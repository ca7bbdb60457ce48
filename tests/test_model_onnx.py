"""ONNX models as exporters and quantisers write them."""

import os
from pathlib import Path

import numpy as np
import pytest
from models import checked, codes, floats, node, not_passed, onnx_model, onnx_run, results, save, small_onnx, spoiled
from support import cli

from graph_validate.core.errors import InputError

X = floats(2, 4, 9)
FORMS = {
    "1-D conv": ([node("Conv", "x w", "y", pads=[2, 0], dilations=[2], group=2)], {"w": floats(6, 2, 3)}, 17),
    "1-D transposed conv": ([node("ConvTranspose", "x w", "y", strides=[2])], {"w": floats(4, 3, 4)}, 17),
    "1-D pool": ([node("AveragePool", "x", "y", kernel_shape=[2], strides=[2], ceil_mode=1)], {}, 17),
    "old softmax": ([node("Softmax", "x", "y", axis=1)], {}, 9),
    "old clip": ([node("Clip", "x", "y", min=-0.5, max=0.25)], {}, 9),
    "old slice": ([node("Slice", "x", "y", starts=[1], ends=[-1], axes=[2])], {}, 9),
    "old pad": ([node("Pad", "x", "y", pads=[0, 0, 1, 0, 0, 2], mode="reflect")], {}, 9),
    "layer norm": ([node("LayerNormalization", "x gain", "y")], {"gain": floats(9)}, 17),
    "shape arithmetic": (
        [
            node("Shape", "x", "shape"),
            node("Gather", "shape first", "batch"),
            node("Concat", "batch rest", "sizes", axis=0),
            node("Reshape", "x sizes", "rows"),
            node("Tanh", "rows", "y"),
        ],
        {"first": np.int64([0]), "rest": np.int64([-1])},
        17,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_case_on_a_target_and_in_a_dump(form):
    nodes, constants, opset = FORMS[form]
    tensors = onnx_run(onnx_model(nodes, {"x": X}, constants, opset), {"x": X})
    assert list(checked("net.onnx").values()) == list(checked("net.onnx", save(tensors)).values()) == ["pass"]
    assert not_passed("net.onnx", save(tensors | {"y": spoiled(tensors["y"])})) == {len(nodes) - 1: "fail"}


def test_an_operator_with_no_layer_is_judged_in_a_dump_where_it_is_exact():
    nodes = [
        node("Less", "x zero", "low"),
        node("Where", "low zero x", "kept"),
        node("ScatterND", "kept at new", "placed"),
        node("Cast", "placed", "y", to=6),
    ]
    constants = {"zero": np.float32(0), "at": np.int64([[1, 2]]), "new": floats(1, 9)}
    tensors = onnx_run(onnx_model(nodes, {"x": 9 * X}, constants), {"x": 9 * X})
    assert set(checked("net.onnx").values()) == {"unsupported"}
    assert list(checked("net.onnx", save(tensors)).values()) == ["pass"] * 4
    off_by_a_bit = np.nextafter(tensors["placed"], 100)
    assert not_passed("net.onnx", save(tensors | {"placed": off_by_a_bit})) == {2: "fail"}


def test_the_layers_behind_an_unknown_operator_are_checked():
    onnx_model([node("Relu", "x", "a"), node("Mine", "a", "b", domain="mine"), node("Tanh", "b", "y")], {"x": X})
    assert checked("net.onnx") == {"0:relu": "pass", "1:mine": "unsupported", "2:tanh": "pass"}


def quantised(how):
    from onnxruntime import quantization as q

    feeds = small_onnx("float.onnx")
    if how == "dynamic":
        q.quantize_dynamic("float.onnx", "net.onnx", weight_type=q.QuantType.QUInt8)
        return feeds

    class Data(q.CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    kind = q.QuantType.QInt8 if how == "QDQ" else q.QuantType.QUInt8
    # With all 8 bits, ONNX Runtime's sums saturate on some processors.
    q.quantize_static(
        "float.onnx", "net.onnx", Data(), q.QuantFormat[how], per_channel=True, reduce_range=True, activation_type=kind
    )
    return feeds


@pytest.mark.slow
@pytest.mark.parametrize("how", ["QDQ", "QOperator", "dynamic"])
def test_the_forms_of_onnx_runtimes_quantiser(how):
    import onnx

    tensors = onnx_run("net.onnx", quantised(how))
    nodes = onnx.load("net.onnx").graph.node
    assert {nodes[at].op_type for at in not_passed("net.onnx")} <= {"Cast"}
    assert not_passed("net.onnx", save(tensors)) == not_passed("net.onnx", whole=True) == {}
    at, y = next((at, each.output[0]) for at, each in enumerate(nodes) if "Conv" in each.op_type)
    assert min(not_passed("net.onnx", save(tensors | {y: spoiled(tensors[y])})).items()) == (at, "fail")


@pytest.mark.parametrize(("depth", "offsets", "level"), [(64, False, 0), (72, True, 0), (96, True, 4)])
def test_matmul_with_4_bit_weights(depth, offsets, level):
    blocks, feeds = -(-depth // 32), {"x": floats(2, 3, depth)}
    constants = {"w": codes(5, blocks, 16, dtype=np.uint8, top=255), "scales": floats(5, blocks, low=0.1)}
    constants |= {"offsets": codes(5, -(-blocks // 2), dtype=np.uint8, top=255)} if offsets else {}
    attrs = {"K": depth, "N": 5, "bits": 4, "block_size": 32, "accuracy_level": level, "domain": "com.microsoft"}
    onnx_model([node("MatMulNBits", f"x {' '.join(constants)}", "y", **attrs)], feeds, constants)
    tensors = onnx_run("net.onnx", feeds)
    assert checked("net.onnx") == checked("net.onnx", save(tensors)) == {"0:fully-connected": "pass"}
    assert not_passed("net.onnx", save(tensors | {"y": spoiled(tensors["y"])})) == {0: "fail"}


def test_external_data():
    import onnx

    dump = save(onnx_run("net.onnx", small_onnx()))
    os.mkdir("big")
    onnx.save(onnx.load("net.onnx"), "big/net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert list(checked("big/net.onnx", dump).values()) == ["pass"] * 8
    os.truncate("big/weights", 1000)
    with pytest.raises(InputError, match=r"The tensor 'w1' .* cut short"):
        checked("big/net.onnx", dump)


def test_several_inputs_with_open_sizes():
    feeds = {"a": floats(2, 7), "b": floats(2, 7, seed=1)}
    onnx_model([node("Sub", "a b", "y")], feeds, shapes={"a": ["batch", "length"], "b": ["batch", "length"]})
    assert "--input-shape a=1,N" in cli("model", "net.onnx", code=2).stderr
    assert results("net.onnx", shapes=["b=3,5"])["0:sub"].passes[0].compared == 15
    np.save("b.npy", feeds["b"])
    for inputs in ([save(feeds)], ["dump.npz:a", "b=b.npy"]):
        assert results("net.onnx", inputs=inputs)["0:sub"].case["other"].endswith(("dump.npz:b", "b.npy"))
    with pytest.raises(InputError, match="no input 'c'"):
        checked("net.onnx", inputs=["c=b.npy"])


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_cut_model_is_bad_input(share):
    small_onnx()
    os.truncate("net.onnx", int(Path("net.onnx").stat().st_size * share))
    with pytest.raises(InputError, match=r"net\.onnx"):
        checked("net.onnx")


def test_weights_of_the_wrong_size_are_named():
    onnx_model([node("MatMul", "x w", "y")], {"x": X}, {"w": floats(8, 3)})
    assert "'w' (8, 3)" in cli("model", "net.onnx", code=2).stderr


@pytest.mark.parametrize(
    ("operator", "constants"),
    [
        (("MaxPool", "x", "y indices", {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}), {}),
        (("LayerNormalization", "x gain", "y mean inverse", {}), {"gain": floats(9)}),
        (("QuantizeLinear", "x scale offset", "y", {}), {"scale": np.float32(1e-3), "offset": np.uint16(40000)}),
    ],
)
def test_every_output_is_judged(operator, constants):
    *words, attrs = operator
    feeds = {"x": np.maximum(X, 0)}  # so that some maxima are ties
    tensors = onnx_run(onnx_model([node(*words, **attrs)], feeds, constants, opset=21), feeds)
    assert not_passed("net.onnx", save(tensors)) == {}
    for name in words[2].split():
        assert not_passed("net.onnx", save(tensors | {name: spoiled(tensors[name])})) == {0: "fail"}


def test_an_output_that_is_not_judged_is_listed():
    pool = node("MaxPool", "x", "y indices", kernel_shape=[2], storage_order=1)
    tensors = onnx_run(onnx_model([pool], {"x": X}), {"x": X})
    assert list(checked("net.onnx", save(tensors)).values()) == ["pass", "unsupported"]


def test_a_local_response_norm():
    feeds = {"x": 3 * floats(1, 7, 4, 5)}
    tensors = onnx_run(onnx_model([node("LRN", "x", "y", size=3, alpha=0.4)], feeds), feeds)
    assert not_passed("net.onnx") == not_passed("net.onnx", save(tensors)) == {}
    assert not_passed("net.onnx", save(tensors | {"y": spoiled(tensors["y"])})) == {0: "fail"}


@pytest.mark.parametrize(
    ("operator", "constants"),
    [
        (("TopK", "x k", "y at", {"sorted": 0}), {"k": np.int64([5])}),
        (("Conv", "x w", "y", {"strides": [5], "auto_pad": "SAME_UPPER"}), {"w": floats(3, 4, 1)}),
        (("ConvTranspose", "x w", "y", {"strides": [2], "auto_pad": "SAME_UPPER"}), {"w": floats(4, 3, 1)}),
    ],
)
def test_what_the_format_leaves_open_is_not_failed(operator, constants):
    onnx_model([node(*operator[:3], **operator[3])], {"x": X}, constants)
    assert list(checked("net.onnx", whole=True).values()) == ["unsupported"]


@pytest.mark.parametrize("scale", [0, -0.01, np.nan])
def test_a_dynamic_scale_that_is_none_fails(scale):
    tensors = onnx_run(onnx_model([node("DynamicQuantizeLinear", "x", "y scale offset")], {"x": X}), {"x": X})
    assert not_passed("net.onnx", save(tensors | {"scale": np.float32(scale)})) == {0: "fail"}


def test_an_input_takes_the_place_of_its_stored_value():
    feeds = {"x": X, "w": floats(9, 3)}
    tensors = onnx_run(onnx_model([node("MatMul", "x w", "y")], feeds, {"w": floats(9, 3, seed=1)}), feeds)
    assert not_passed("net.onnx", save(tensors)) == {}
    assert not_passed("net.onnx", save({"x": X, "y": tensors["y"]})) == {0: "fail"}


@pytest.mark.slow
def test_the_whole_model_with_its_weights_behind_a_link():
    import onnx

    small_onnx()
    os.mkdir("snapshot")
    onnx.save(
        onnx.load("net.onnx"), "snapshot/net.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )
    os.rename("snapshot/weights", "blob")
    os.symlink("../blob", "snapshot/weights")
    assert list(checked("snapshot/net.onnx", whole=True).values()) == ["pass"] * 8
