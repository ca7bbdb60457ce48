"""What the docs and examples say works, also from an installed wheel."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import (
    CAUSE_CODES,
    ROOT,
    failure_codes,
    need,
    need_device,
    need_modules,
    need_tools,
    passes,
    report,
    verdicts,
)

from graph_validate import validate
from graph_validate.core.errors import EXTRAS
from graph_validate.layers.table import LAYERS, all_key_names
from graph_validate.suite.catalogue import reference_page
from graph_validate.verify.mutants import mutants

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/formulas.md", "docs/acl.md", "docs/kernels.md", "docs/shaders.md"]
)
def test_the_commands_of_a_page(page):
    need_device("cl")
    need_modules("onnx", "onnxruntime", "wgpu")
    shutil.copytree(ROOT / "examples", "examples")
    lines = re.findall(r"^(?:graph-validate|python) .*", "".join(blocks(page, "sh")), re.MULTILINE)
    assert lines
    output = ""
    for line in lines:
        done = subprocess.run(line, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": PATH})
        assert done.returncode == int("# exits 1" in line), line + done.stdout + done.stderr
        output += done.stdout
    assert [line for block in blocks(page, "text") for line in block.splitlines() if line not in output] == []


@pytest.mark.slow
def test_the_python_of_the_api_page(capsys):
    need_device("cl")
    for block in blocks("docs/api.md", "python"):
        exec(block, {})
    assert '"layerName": "after"' in capsys.readouterr().out


@pytest.mark.slow
def test_the_pytorch_formulas_of_the_manual():
    need_modules("torch", "onnxscript")
    Path("shown.py").write_text(blocks("docs/formulas.md", "python")[1])
    for name in ("linear_mish", "block"):
        assert validate(f"shown.py:{name}", target="neon")


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_formula_of_a_page_is_the_examples(page):
    shown = blocks(page, "python")[0].partition("@formula")[2]
    assert "def " in shown
    assert shown in (ROOT / "examples/ops.py").read_text()


def test_every_layer_key_and_cause_is_documented():
    pages = (ROOT / "docs/keys.md").read_text() + (ROOT / "docs/layers.md").read_text()
    assert [name for name in (*LAYERS, *all_key_names()) if f"`{name}`" not in pages] == []
    codes = CAUSE_CODES | {mistake.code for mistake in mutants(None)}
    assert [code for code in codes if f"`{code}`" not in (ROOT / "docs/verdict.md").read_text()] == []


def test_the_page_of_layers_is_what_the_table_gives():
    assert (ROOT / "docs/layers.md").read_text() == reference_page()


def test_the_install_hints_name_what_the_extras_bring():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for name, packages in EXTRAS.items():
        assert shlex.split(packages) == [each.partition(">=")[0] for each in extras[name]]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            linked = page.parent / path if path else page
            assert linked.exists(), f"{page.name}: {path}"
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else [""]
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (
                f"{page.name}: {path}#{anchor}"
            )


@pytest.mark.slow
def test_the_example_suite():
    need_device("cl")
    found = verdicts(report("suite", ROOT / "examples/suite.toml", code=0))
    assert (found.pop("planted-bug"), set(found.values())) == ("fail", {"pass"})


@pytest.mark.slow
def test_the_example_pytest_file():
    need_device("cl")
    shutil.copytree(ROOT / "examples", "examples")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "examples/test_kernels.py"], capture_output=True, text=True
    )
    assert "4 passed" in done.stdout


def test_the_example_opencl_kernel_and_its_launch_sizes():
    need_device("cl")
    keys = {
        "target": "cl",
        "kernel": ROOT / "examples/conv.cl",
        "batch": 2,
        "padding_mode": "same",
        "activation": "relu6",
    }
    passes("conv", **keys, local_size=16, global_size="batch*out_height*out_width*out_channels")
    assert "never-written" in failure_codes("conv", **keys, global_size="outputs-1")


@pytest.mark.slow
def test_the_example_c_kernel_as_real_aarch64_code():
    need_device("qemu")
    assert passes("conv", device="qemu", kernel=ROOT / "examples/conv.c", ofm=5).ran.kernel == "conv.c:layer"


@pytest.mark.slow
def test_an_installed_copy_runs_the_main_job_with_no_system_driver(tmp_path):
    need_device("cl")
    need_tools("git")
    need((ROOT / ".git").exists(), "a git clone")
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", "--quiet", "--no-compile", f"git+{ROOT.as_uri()}"], check=True)
    environment = os.environ | {"GRAPH_VALIDATE_CACHE": str(tmp_path / "cache")}
    if own_driver := next(tmp_path.glob("venv/lib/*/site-packages/pyopencl/.libs/pocl.icd"), None):
        environment["OCL_ICD_VENDORS"] = str(own_driver.parent)
    for words in ("conv --target cl --type qasymm8", "suite smoke -k gelu-f32 --html r.html"):
        done = subprocess.run(
            ["venv/bin/graph-validate", *words.split()], capture_output=True, text=True, env=environment
        )
        assert (done.returncode, "debian" in done.stdout and bool(own_driver)) == (0, False), done.stdout + done.stderr
