"""GGUF's block formats, mixed float types and fp8."""

from pathlib import Path

import numpy as np
import pytest
from support import cli, need_modules, passes, python_target, report, verdicts

from graph_validate import validate
from graph_validate.core.blocks import BLOCK_FORMATS

need_modules("gguf")
import gguf  # noqa: E402


def kernel(name):
    return python_target(name, "blocks")


def test_the_table_agrees_with_gguf():
    for name, form in BLOCK_FORMATS.items():
        kind = gguf.GGMLQuantizationType[name.upper()]
        assert (form.number, form.values, form.size) == (kind, *gguf.GGML_QUANT_SIZES[kind])


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCK_FORMATS)
def test_a_right_product_passes_and_each_field_counts(name, monkeypatch):
    """One bit of the field's last byte is lost, in the last block of each row."""
    monkeypatch.setattr("graph_validate.verify.effort.BUDGET", 0)  # the search for a cause takes seconds
    passes("fc", weights_type=name, target=kernel("right"))
    passes("fc", weights_type=name, dynamic=True, target=kernel("right"))
    for field in BLOCK_FORMATS[name].fields:
        Path(f"{field.name}.py").write_text(
            f"import sys\nsys.path.insert(0, {str(Path(kernel('')).parent)!r})\n"
            f"from blocks import masked, np\nlayer = masked(np.s_[:, -1, {field.start + field.size - 1}], 0xFB)\n"
        )
        assert validate("fc", weights_type=name, target=f"{field.name}.py:layer").verdict == "fail", field.name


@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("q4_0", "first_scale_only", "the field d of q4_0 is always that of a row's first block"),
        ("q4_0", "halves_swapped", "the field qs of q4_0 has the two halves of each byte swapped"),
        ("q8_0", "weights_in_f16", "with the dequantised weights held in f16."),
        pytest.param("q4_k", "minimum_ignored", "the field dmin of q4_k is taken for zero", marks=pytest.mark.slow),
    ],
)
def test_a_cause_names_the_field(name, fault, words):
    assert words in str(validate("fc", weights_type=name, target=kernel(fault)))


def test_an_input_with_f16_scales_needs_dynamic():
    """As ggml multiplies by q4_1: the codes meet a scale in f16, and the minimum a sum in f16."""
    keys = {"weights_type": "q4_1", "target": kernel("as_ggml")}
    passes("fc", dynamic=True, **keys)
    assert "input-quantised" in [finding.code for finding in validate("fc", **keys).findings]


@pytest.fixture
def model_file():
    kind = gguf.GGMLQuantizationType.Q8_0
    weights = gguf.quantize(np.random.default_rng(0).standard_normal((13, 96), np.float32), kind)
    writer = gguf.GGUFWriter("model.gguf", "llama")
    writer.add_tensor("up", weights, raw_dtype=kind)
    writer.add_tensor("norm", np.ones(96, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    weights.tofile("up.bin")


@pytest.mark.usefixtures("model_file")
def test_weights_from_a_gguf_file_bring_their_format():
    case = passes("fc", weights="model.gguf:up").to_dict()["case"]
    assert (case["weights-type"], case["width"], case["num-outputs"]) == ("q8_0", 96, 13)
    assert "q8_0" in cli("fc", "--weights=model.gguf:up", "--weights-type=q4_0", code=2).stderr
    assert "norm" in cli("fc", "--weights=model.gguf:down", code=2).stderr


@pytest.mark.usefixtures("model_file")
def test_sizes_that_do_not_fit_are_refused_with_those_that_would():
    assert "256 or 512" in cli("fc", "--weights-type=q4_k", "--width=300", code=2).stderr
    words = "fc", "--weights-type=q8_0", "--weights=up.bin", "--num-outputs=13"
    cli(*words, "--width=96", code=0)
    assert f"{13 * 4 * 34:,}" in cli(*words, "--width=128", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "fc --weights-type=q4_k",
        "fc --weights-type=f8e4m3 --output-type=f8e5m2",
        "matmul --type=bf16 --other-type=f8e5m2 --output-type=f32",
        "attention --shape=1,1,9,32 --key-type=f8e4m3 --value-type=bf16",
    ],
)
def test_a_failure_is_shrunk_saved_and_repeated(words):
    # A range makes it one pass, which is quicker to shrink.
    flags = *words.split(), "--input-range-low=-1", f"--target={python_target('zeros', 'plainly_wrong')}"
    assert report(*flags, "--shrink", "--save=saved", code=1)[0]["shrunk"]
    assert set(verdicts(report("suite", "saved/suite.toml", code=1)).values()) == {"fail"}
    cli(*words.split(), "--export=exported", "--export-format=c", code=0)
    assert list(Path("exported").glob("*/random-1/case.h"))


@pytest.mark.parametrize(
    "keys",
    [{"type": "f16", "output_type": "f32"}, {"other_type": "bf16"}, {"type": "bf16", "other_type": "f8e4m3"}],
    ids=str,
)
def test_mixed_types(keys):
    passes("matmul", target=kernel("wide_product"), **keys)
    assert validate("matmul", target=kernel("narrow_product"), **keys).verdict == "fail"
