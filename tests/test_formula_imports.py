"""An ONNX file, a PyTorch function and a PyTorch module are formulas too."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from models import floats, node, not_passed, onnx_model, onnx_run, save, spoiled
from support import cli, need_modules

from graph_validate import InputError, formula, operand, validate

X, IDS = floats(3, 9), np.zeros(4, np.int64)
TARGETS = """
import numpy as np
def right(case, t): return np.tanh(t["x"] @ t["w"]) * t["x"][:, :1]
def lost(case, t): return np.tanh(t["x"][:, :-1] @ t["w"][:-1]) * t["x"][:, :1]
def no_tanh(case, t): return t["x"] @ t["w"] * t["x"][:, :1]
def rows(case, t): return t["table"][t["ids"]]
def not_the_last_row(case, t): return t["table"][t["ids"].clip(max=case["rows"] - 2)]
def parts(case, t): return t["x_0"] * np.float32(0.1), t["x_0"] > 0
"""
SOURCE = """import torch
from torch import Tensor, nn
from graph_validate import formula, operand

@formula(x="m k", w="k n")
def gated(x: torch.Tensor, w: "Tensor", *, columns=1):
    y = torch.tanh(x @ w)
    return y * x.split(columns, 1)[0]

@formula(x="m n")
def branches(x: "torch.Tensor"):
    return x if x.sum() > 0 else -x

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear, self.norm = nn.Embedding(11, 9), nn.Linear(9, 7), nn.BatchNorm1d(7)
        self.register_buffer("ramp", torch.arange(7.0))

    def forward(self, ids, x, gain):
        y = self.norm(self.linear(self.table(ids) + x))
        return y, nn.functional.dropout(y, 0.5, self.training) * self.ramp * gain

block = Block()
fused = formula(block, torch.zeros(5, dtype=torch.int64), x=torch.ones(5, 9), gain=2.0, outputs="normed scaled")
"""
BLOCK = """
def block(case, t, centred=True):
    y = (t["table_weight"][t["ids"]] + t["x"]) @ t["linear_weight"].T + t["linear_bias"]
    y = (y - centred * t["norm_running_mean"]) / np.sqrt(t["norm_running_var"] + 1e-5)
    y = y * t["norm_weight"] + t["norm_bias"]
    return y, y * np.arange(7, dtype=np.float32) * case["gain"]
def uncentred(case, t): return block(case, t, False)
"""


@pytest.fixture(autouse=True)
def _targets(_in_a_scratch_folder):
    Path("k.py").write_text(TARGETS + BLOCK)


def gated_model():
    nodes = [node("MatMul", "x w", "h"), node("Tanh", "h", "t"), node("Slice", "x a b b", "s"), node("Mul", "t s", "y")]
    shapes = {"x": ["m", "k"], "w": ["k", "n"]}
    return onnx_model(nodes, {"x": X, "w": X}, {"a": np.int64([0]), "b": np.int64([1])}, shapes=shapes)


def test_a_model_has_its_open_sizes_and_follows_the_type():
    result = validate(gated_model(), target="k.py:right", type="f16", set={"k": 20})
    assert result, str(result)
    assert "k 20" in str(result)
    assert validate("net.onnx", target="k.py:lost").verdict == "fail"
    assert "operator 1, Tanh" in str(validate("net.onnx", target="k.py:no_tanh"))


def test_a_models_names_become_identifiers():
    nodes = [node("Mul", "x:0 c", "a/b"), node("Greater", "x:0 zero", "type")]
    onnx_model(nodes, {"x:0": X}, {"c": np.float32(0.1), "zero": np.float32(0)}, shapes={"x:0": ["batch size", None]})
    import onnx

    model = onnx.load("net.onnx")
    model.graph.output.insert(0, onnx.ValueInfoProto(name="a/b"))
    onnx.save(model, "net.onnx")
    made = formula("net.onnx")
    assert (made.sizes, made.outputs) == (("batch_size", "x_0_1"), ("a_b", "type_"))
    assert validate(made, target="k.py:parts")


def test_a_library_that_reads_onnx_runs_the_file_itself():
    nodes = [node("Mul", "x:0 gain", "scaled"), node("Reshape", "scaled sizes", "a/b")]
    onnx_model(nodes, {"x:0": floats(4, 96), "gain": np.array(2, np.float32)}, {"sizes": np.int64([3, *[2] * 7])})
    result = validate("net.onnx", target="onnxruntime")
    assert (result.verdict, result.ran.kernel) == ("pass", "net.onnx")
    assert validate(gated_model(), target="onnxruntime", set={"k": 20}).ran.kernel == "net.onnx"
    # The file has no f16, so these run as steps.
    for result in (
        validate("net.onnx", target="onnxruntime", type="f16"),
        validate(formula("net.onnx", x=operand("m k", "f16"), w=operand("k n", "f16")), target="onnxruntime"),
    ):
        assert (result.verdict, "steps" in result.ran.kernel) == ("pass", True)
    need_modules("cv2")
    onnx_model([node("Softplus", "x", "y")], {"x": floats(4, 96)})
    assert validate("net.onnx", target="opencv").ran.kernel == "net.onnx"


def test_an_index_reaches_the_end_of_its_axis():
    onnx_model([node("Gather", "table ids", "y")], {"table": X, "ids": IDS}, shapes={"table": ["rows", 9]})
    assert validate("net.onnx", target="k.py:rows", set={"rows": 5})
    assert validate("net.onnx", target="k.py:not_the_last_row", set={"rows": 5}).verdict == "fail"


def test_other_whole_numbers_need_a_domain():
    onnx_model([node("Cast", "ids", "real", to=1), node("Sin", "real", "y")], {"ids": IDS})
    with pytest.raises(InputError, match=r'ids=operand\("4", "int64", low=0'):
        validate("net.onnx")
    assert validate(formula("net.onnx", ids=operand("4", "int64", 0, 99)), target="onnxruntime")
    with pytest.raises(InputError, match="has no input idz"):
        formula("net.onnx", idz="4")


@pytest.mark.parametrize(
    "last",
    ["NonZero x", "Reshape x sizes", "Expand x sizes", "Slice x sizes sizes", "ConstantOfShape sizes", "Det x"],
)
def test_nothing_is_baked_in_from_an_inputs_values(last):
    kind, inputs = last.split(" ", 1)
    onnx_model([node("ArgMax", "x", "sizes", axis=1, keepdims=0), node(kind, inputs, "y")], {"x": floats(2, 1)})
    with pytest.raises(InputError, match=f"(?s)operator 1, {kind}.*Do without {kind}"):
        validate("net.onnx", target="k.py:right")


CUBE = floats(2, 4, 2, 3, 4)
WINDOWS = {
    "Conv": ({"w": floats(6, 2, 2, 2, 3)}, {"pads": [1, 0, 1, 0, 1, 2], "strides": [1, 2, 1], "group": 2}),
    "ConvTranspose": (
        {"w": floats(4, 3, 2, 3, 2), "b": floats(6)},
        {
            "pads": [1, 0, 3, 0, 1, 0],
            "strides": [2, 1, 3],
            "dilations": [1, 2, 2],
            "output_padding": [1, 0, 2],
            "group": 2,
        },
    ),
    "MaxPool": ({}, {"kernel_shape": [2, 2, 3], "strides": [1, 2, 2], "pads": [1, 0, 1, 0, 1, 1]}),
}


@pytest.mark.parametrize("kind", WINDOWS)
def test_windows_in_three_dimensions_are_formulas_and_are_judged_in_dumps(kind):
    constants, attrs = WINDOWS[kind]
    onnx_model([node(kind, " ".join(["x", *constants]), "y", **attrs)], {"x": CUBE}, constants)
    Path("own.py").write_text(
        "import onnxruntime\n"
        "session = onnxruntime.InferenceSession('net.onnx')\n"
        "def run(case, t): return session.run(None, t)[0]\n"
    )
    assert validate("net.onnx", target="own.py:run")
    tensors = onnx_run("net.onnx", {"x": CUBE})
    assert not_passed("net.onnx", save(tensors)) == {}
    assert not_passed("net.onnx", save(tensors | {"y": spoiled(tensors["y"])})) == {0: "fail"}


def test_operators_with_no_layer_run_on_our_kernels():
    nodes = [
        node("Mish", "x", "m"),
        node("CumSum", "m axis", "c", reverse=1),
        node("Less", "x c", "low"),
        node("Where", "low c m", "y"),
    ]
    result = validate(onnx_model(nodes, {"x": X}, {"axis": np.int64(1)}, opset=18), target="neon")
    assert result, str(result)


@pytest.fixture
def source():
    need_modules("torch", "onnx", "onnxscript")
    Path("source.py").write_text(SOURCE)
    return runpy.run_path("source.py")


@pytest.mark.slow
def test_a_torch_function_is_exported_once_and_quoted(source, monkeypatch):
    torch, exports = source["torch"], []
    usual = torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *args, **keys: exports.append(1) or usual(*args, **keys))
    assert validate(source["gated"], target="k.py:right", set={"k": 20})
    assert validate(source["gated"], target="k.py:right", set={"k": 20}, type="f16")
    assert len(exports) == 1
    assert "source.py:7: y = torch.tanh(x @ w)" in str(validate(source["gated"], target="k.py:no_tanh", set={"k": 20}))
    assert source["gated"](torch.ones(1, 2), torch.zeros(2, 3)).tolist() == [[0, 0, 0]]
    with pytest.raises(InputError, match=r"source\.py:8: return y"):
        validate(source["gated"], target="k.py:right", set={"columns": 2})


@pytest.mark.slow
def test_a_modules_parameters_and_statistics_are_operands(source):
    result = validate(source["fused"], target="k.py:block", set={"gain": 3})
    assert result, str(result)
    assert source["fused"].operands["ids"].domain({}) == (0, 10)
    assert validate("source.py:fused", target="k.py:uncentred").verdict == "fail"
    assert source["block"].training
    with pytest.raises(InputError, match=r"do not fit Block\.forward"):
        formula(source["block"], source["torch"].ones(3))


@pytest.mark.slow
def test_a_branch_on_data_is_refused_without_noise(source):
    done = cli("source.py:branches", "--target", "k.py:right", code=2)
    assert done.stdout == ""
    assert "source.py:12: return x if" in done.stderr
    assert "torch.where" in done.stderr
    assert len(done.stderr.splitlines()) == 2
