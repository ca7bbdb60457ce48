"""Adapters, programs as targets, and the files that are written for those."""

import json
import os
import platform
import shlex
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import KERNELS, ROOT, cli, failure_codes, need, need_device, need_tools, passes, report, verdicts

from graph_validate import InputError, validate
from graph_validate.case.load import load_case
from graph_validate.core.tensors import Quant, TensorSpec
from graph_validate.layers.table import LAYERS, find_operator
from graph_validate.targets import layer_struct
from graph_validate.targets.user.described import as_struct, layer_fields, q31
from graph_validate.targets.user.orders import Order

LIBRARIES = Path(f"/usr/lib/{platform.machine()}-linux-gnu")
CALLS = 'device.call("dense", tensors["input"], device.arranged("weights", "io"), tensors["bias"], y, *sizes, sums)'


def adapter(*lines):
    start = "sizes = device.layer.batch, device.layer.channels, device.layer.out_channels"
    body = start, 'y, sums = device.output(), device.scratch(sizes[2], "f4", "sums")', *lines
    Path("glue.py").write_text("def glue(case, tensors, device):\n" + "".join(f"    {line}\n" for line in body))
    return {"kernel": ROOT / "examples/dense.c", "adapter": "glue.py:glue", "batch": 20}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "verdict", "words"),
    [
        ([CALLS, "return y"], "pass", "glue.py:glue on dense.c"),
        (["sums = device.scratch(8, name='row sums')", CALLS, "return y"], "fail", "past the end of the row sums"),
        (["sizes = 19, *sizes[1:]", CALLS, "return y"], "fail", "13 of 260 outputs were never written"),
        (["sums = tensors['bias']", CALLS, "return y"], "fail", "wrote into its bias"),
        (["try: device.call('dens')", "except Exception: pass", CALLS, "return y"], "error", "Did you mean dense?"),
        (
            ["sums = device.buffer(tensors['bias'][:11], 'sums', True, extra=16)", CALLS, "return y"],
            "fail",
            "of the sums",
        ),
        (
            [
                "import ctypes",
                "sizes = map(ctypes.c_size_t, sizes)",
                "sums = device.scratch(60).handle + 8",
                CALLS,
                "return y",
            ],
            "pass",
            "",
        ),
        (["return tensors['input'] @ tensors['weights'].T + tensors['bias']"], "error", "called no kernel"),
        ([CALLS, "return sums"], "fail", "The adapter returned shape (13,)"),
        (["device.call('dense', 'text')"], "error", "takes 8 arguments"),
        (["device.image(y)"], "fail", "This device has no image. (at "),
        (["while True: pass"], "fail", "timeout"),
    ],
)
def test_an_adapter_for_c(lines, verdict, words):
    result = validate("fc", **adapter(*lines), timeout=0.2 if words == "timeout" else 60)
    assert (result.verdict, words in str(result)) == (verdict, True), str(result)


@pytest.mark.slow
def test_an_adapters_kernel_is_built_again_after_an_edit():
    source = (ROOT / "examples/dense.c").read_text()
    keys = adapter(CALLS, "return y") | {"kernel": "dense.c"}
    Path("dense.c").write_text(source)
    passes("fc", **keys)
    Path("dense.c").write_text(source.replace(" + bias[column]", ""))
    assert "bias-missing" in failure_codes("fc", **keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"kernel_args": "output"}, "kernel-args would be ignored"),
        ({"kernel": None}, "Give their files"),
        ({"adapter": "glue.py"}, "FILE.py:NAME"),
        ({"adapter": "glue.py:glu"}, "Did you mean glue"),
        ({"sanitize": True, "target": "cl"}, "oclgrind"),
    ],
)
def test_keys_that_do_not_fit_an_adapter(keys, words):
    with pytest.raises(InputError, match=words):
        validate("fc", **{name: value for name, value in (adapter() | keys).items() if value})


@pytest.mark.slow
def test_debians_xnnpack():
    need((LIBRARIES / "libXNNPACK.so.0").exists(), "libxnnpack0")
    keys = {"kernel": LIBRARIES / "libXNNPACK.so.0", "adapter": f"{KERNELS}/debian.py:xnnpack", "batch": 20}
    passes("fc", **keys, activation="relu6")
    assert "activation-wrong" in failure_codes("fc", **keys, activation="relu6", note="no upper limit")
    assert "out-of-bounds-write" in failure_codes("fc", **keys, note="a row too many")


@pytest.mark.slow
def test_debians_clblast():
    need((LIBRARIES / "libclblast.so.1").exists(), "libclblast1")
    need_device("cl")
    keys = {"target": "cl", "adapter": f"{KERNELS}/debian.py:clblast", "batch": 20, "no_bias": True, "timeout": 300}
    passes("fc", **keys)
    assert "output-read" in failure_codes("fc", **keys, note="adds to its output")


def built(source, *options):
    need_tools("cc")
    subprocess.run(["cc", "-I", layer_struct.LAYER_HEADER.parent, *options, source, "-o", "program"], check=True)


@pytest.mark.slow
def test_a_program_as_the_target(monkeypatch):
    keys = {"target": "exec:./program", "type": "qasymm8_signed", "per_channel": True, "batch": 20}
    built(ROOT / "examples/program.c", "-DPLANT_BUG")
    assert "first-scale-only" in failure_codes("fc", **keys)
    built(ROOT / "examples/program.c")
    command = passes("fc", **keys, activation="relu").reproduce
    assert validate("fc", target="exec:./program").verdict == "unsupported"
    monkeypatch.chdir("..")
    cli(*shlex.split(command)[1:], code=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        ("echo no licence; exit 3", "kernel-error", "status 3. Its last output was:\nno licence"),
        ("kill -SEGV $$", "crash", "SIGSEGV"),
        ("true", "never-written", "no output.bin"),
        ('echo 1 > "$1/output.bin"', "wrong-shape", "has 2 bytes"),
        ("sleep 100", "timeout", "0.2 s"),
    ],
)
def test_a_program_that_gives_no_output(script, code, words):
    Path("run me.sh").write_text(script)
    result = validate("neg", target="exec:sh 'run me.sh'", timeout=0.2 if code == "timeout" else 60)
    assert (result.verdict, words in dict(result.findings)[code]) == ("fail", True)


@pytest.mark.parametrize("command", ["no-such-program", "", "'open"])
def test_a_program_that_cannot_be_run_is_bad_input(command):
    with pytest.raises(InputError, match="target"):
        validate("neg", target=f"exec:{command}")


def exported_runs():
    return [Path("out", case["actual"]).parent for case in tomllib.loads(Path("out/suite.toml").read_text())["case"]]


@pytest.mark.slow
def test_raw_files_are_exported_for_a_program():
    built(ROOT / "examples/program.c")
    cli("fc", "--type=qasymm8_signed", "--batch=20", "--activation=relu", "--export=out", "--export-format=raw", code=0)
    for folder in exported_runs():
        subprocess.run([os.path.abspath("program")], cwd=folder, check=True)
    assert set(verdicts(report("suite", "out/suite.toml", code=0)).values()) == {"pass"}
    told = json.loads((folder / "layer.json").read_text())
    assert told["tensors"]["output"] == {"dtype": "int8", "shape": [20, 13]}
    assert (told["gv_layer"]["output_min"], told["gv_layer"]["output_max"]) == (told["case"]["output-offset"], 127)
    assert told["multiplier"] == np.fromfile(folder / "multiplier.bin", np.int32).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("words", ["pad --type=f32", "fc --type=qsymm16 --batch=20", "gather --type=bf16"])
def test_a_c_header_holds_what_the_raw_files_do(words):
    for form, folder in (("raw", "raw"), ("c", "out")):
        cli(*words.split(), f"--export={folder}", f"--export-format={form}", code=0)
    for folder in exported_runs()[::3]:
        files = sorted(Path("raw", *folder.parts[1:]).glob("*.bin"))
        writes = "".join(f"fwrite(&case_{file.stem}, sizeof case_{file.stem}, 1, stdout);" for file in files)
        Path("main.c").write_text(f'#include <stdio.h>\n#include "{folder}/case.h"\nint main(void) {{ {writes} }}')
        built("main.c", "-std=c99", "-pedantic", "-Werror")
        assert subprocess.check_output("./program") == b"".join(map(Path.read_bytes, files))


def test_export_format_needs_export():
    assert "--export DIR" in cli("fc", "--export-format=raw", code=2).stderr


def test_multipliers_are_litert_s():
    reals = 0.5, 1, 0.1, 1 - 2.0**-33, 2.0**-32, 2.0**-33
    pairs = (2**30, 0), (2**30, 1), (1717986918, -3), (2**30, 1), (2**30, -31), (0, 0)
    assert tuple(map(q31, reals)) == pairs


@pytest.mark.parametrize(
    ("axes", "order", "wanted"),
    [
        ("nhwc", "nchw", [0, 3, 1, 4, 2, 5]),
        ("nhwc", "nc2hw2", [0, 1, 3, 4, 2, 9, 5, 9]),
        ("nhwc", "cw", [0, 3, 1, 4, 2, 5]),
        ("ohwi", "ohwi2i2w", [0, 3, 1, 4, 2, 5, 9, 9]),
        ("1hwo", "o1hw", [0, 3, 1, 4, 2, 5]),
        ("1hwo", "hwim", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_an_order_and_its_way_back(axes, order, wanted):
    tensor = np.arange(6, dtype=np.int8).reshape(1, 1, 2, 3)
    arrangement = Order(TensorSpec(tensor.shape, axes, "qasymm8_signed", Quant(1, 9)), order)
    assert arrangement.arranged(tensor).reshape(-1).tolist() == wanted
    np.testing.assert_array_equal(arrangement.restored(arrangement.arranged(tensor)), tensor)


def test_4_bit_codes_are_packed_with_the_first_in_the_low_bits():
    assert Order(TensorSpec((1, 3), "oi", "int4"), "io@packed").arranged(np.int8([[1, -2, 3]])).tolist() == [0xE1, 3]


# Their meaning is in the tensors' shapes and types or in a field of another name, or they are no kernel's business.
ELSEWHERE = """layout shape ofm num-outputs depth-multiplier padding-mode no-bias output-height output-width axes ends
    keep-dims ulps input-layout weights-layout output-type per-channel layer-name layer-guid output-slot dump-dir
    no-weights context consecutive"""


@pytest.mark.parametrize("layer", LAYERS)
def test_gv_layer_has_every_key_and_every_operand(layer):
    params, operator = load_case(layer, {}).params, find_operator(layer)
    fields = layer_fields(params)
    own = (name for name in operator.attr_names if not name.endswith(("-shape", "-type", "-low", "-high")))
    assert [name for name in own if name.replace("-", "_") not in fields and name not in ELSEWHERE.split()] == []
    assert set(params.layer.roles) <= set(layer_struct.ROLES)
    struct = as_struct(fields)
    assert (layer_struct.LAYERS[struct.layer], struct.output.size) == (layer, params.layer.output.size)
    assert struct.batch * struct.height * struct.width * struct.channels == params.layer.input.size
