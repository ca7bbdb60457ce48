"""What is not the kernel's fault is an error: a program that cannot start, a lost line, or no room for files."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from boards import local_board
from elftools.elf.elffile import ELFFile
from support import COMMAND, ROOT, cli, need_device, need_tools

from graph_validate import validate
from graph_validate.devices.build import Program
from graph_validate.devices.cache import cache_folder
from graph_validate.devices.launch import Sources
from graph_validate.devices.toolchain import Toolchain, find_toolchain

slow = pytest.mark.slow
PYTHON = sys.executable
SCRIPTS = {
    "windows.sh": "#!/bin/sh\r\ncp input.bin output.bin\r\n",
    "windows.py": "#!/usr/bin/env python3\r\nraise SystemExit(1)\r\n",
    "wrapper.sh": f"#!/bin/sh\n{PYTHON} typo.py\n",
    "imports.py": "import no_such_module",
    "reads.py": "open('other.bin')",
}


@pytest.mark.parametrize(
    ("command", "verdict", "words"),
    [
        (f"{PYTHON} typo.py", "error", "names typo.py, which does not exist"),
        (f"{PYTHON} -m typo", "error", "could not be started"),
        (f"{PYTHON} imports.py", "error", "could not be started"),
        ("sh ./typo.sh", "error", "names ./typo.sh"),
        ("sh -c no-such-simulator", "error", "status 127"),
        ("env /dev/null", "error", "status 126"),
        ("./wrapper.sh", "error", "could not be started"),
        ("./windows.sh", "error", "line ends"),
        ("sh windows.sh", "error", "line ends"),
        ("timeout 9 ./windows.py", "error", "line ends"),
        (f"{PYTHON} windows.py", "fail", "status 1"),
        (f"{PYTHON} reads.py other.bin", "fail", "FileNotFoundError"),
        ("sh -c 'echo error: max not found; exit 2'", "fail", "status 2"),
        ("false", "fail", "status 1"),
    ],
)
def test_a_program_fails_only_if_it_ran(command, verdict, words):
    for name, text in SCRIPTS.items():
        Path(name).write_bytes(text.encode())
        os.chmod(name, 0o755)
    result = validate("neg", shape=8, target=f"exec:{command}")
    assert (result.verdict, words in result.findings[0].message) == (verdict, True), str(result)


def test_a_program_that_lacks_a_library():
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", "libgone.so"], check=True)
    subprocess.run(["cc", "-xc", "-", "-Wl,--no-as-needed", "-L.", "-lgone"], input=b"int main() {}", check=True)
    result = validate("neg", target="exec:./a.out")
    assert (result.verdict, "libgone.so" in result.findings[0].message) == ("error", True)


# It passes on so many bytes of all its calls together, and then ends with the status that it was told.
CUT_LINE = f"""#!{PYTHON} -IS
import os, subprocess, sys
shell, left = subprocess.Popen(["sh", "-c", sys.argv[-1]], stdout=subprocess.PIPE), int(open("left").read())
while left and (part := os.read(shell.stdout.fileno(), left)):
    left -= os.write(1, part)
    open("left", "w").write(str(left))
os._exit(shell.wait() if left else int(os.environ["STATUS"]))
"""
READING = """def glue(case, tensors, device):
    device.call("layer", tensors["input"], y := device.output(), tensors["input"].size)
    return y.read()
"""


@slow
@pytest.mark.parametrize(
    ("left", "status", "users"), [(0, 0, False), (2000, 0, False), (2000, 141, False), (2000, 0, True)]
)
def test_a_line_that_is_lost_is_an_error_whatever_the_transport_exits_with(tmp_path, monkeypatch, left, status, users):
    local_board(tmp_path, monkeypatch)
    Path("bin/ssh").write_text(CUT_LINE)
    Path("left").write_text(str(left))
    Path("k.c").write_text("void layer(const float *x, float *y, int n) { while (n--) y[n] = -x[n]; }")
    Path("glue.py").write_text(READING)
    words = "--shape=4096", "--device=ssh://board", *["--kernel=k.c", "--adapter=glue.py:glue"] * users
    said = cli(
        "neg",
        *words,
        code=3,
        STATUS=str(status),
        XDG_CACHE_HOME=str(tmp_path / "home"),
        GRAPH_VALIDATE_CACHE=str(cache_folder()),
    ).stderr
    assert re.search("was lost|cannot be used", said), said


@slow
def test_a_board_whose_glibc_is_too_old(tmp_path, monkeypatch):
    folder = local_board(tmp_path, monkeypatch)
    # The runner that arrives asks for a version that no glibc has.
    Path("bin/chmod").write_text(
        '#!/bin/sh\n[ -s "$2" ] && [ -f "$2" ] && sed -i s/GLIBC_2.34/GLIBC_2.99/g "$2"\nexec /bin/chmod "$@"\n'
    )
    os.chmod("bin/chmod", 0o755)
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", "libmine.so"], check=True)
    said = cli("conv", f"--kernel={ROOT}/examples/conv.c", "--kernel=libmine.so", "--device=ssh://board", code=3).stderr
    assert "built for glibc 2.99" in " ".join(said.split())
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(("android", "page"), [(True, 2**14), (False, 2**16)])
def test_a_runner_for_another_machine_loads_with_large_pages(android, page, tmp_path):
    need_tools("cc")
    Path("main.c").write_text("int main(void) { return 0; }")
    host = find_toolchain("c", os.uname().machine, True)
    program = Program(Toolchain(host.compiler, host.architecture, False, android), Sources(()))
    with open(program._linked(["main.c"], str(tmp_path), False)[0], "rb") as file:
        assert {segment["p_align"] for segment in ELFFile(file).iter_segments("PT_LOAD")} == {page}


@slow
@pytest.mark.parametrize(
    "words",
    [
        "conv",
        f"conv --kernel {ROOT}/examples/conv.c",
        "conv --target cl",
        f"conv --target cl --kernel {ROOT}/examples/conv.cl",
        "neg --shape 9999 --target exec:true",
        "neg --shape 8 --target 'exec:sh -c \"exec head -c 99999 /dev/zero > log\"'",
    ],
)
def test_a_file_size_limit_is_an_error_that_names_it(words):
    if "target cl" in words:
        need_device("cl")
    # Under the limit, Python would cut its own compiled files short, which spoils later imports.
    line = f"ulimit -f 4; PYTHONDONTWRITEBYTECODE=1 exec {' '.join(COMMAND)} {words}"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert (done.returncode, "ulimit -f" in " ".join(done.stderr.split())) == (3, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    "words", [["--target=cl"], [f"--kernel={ROOT}/examples/conv.c"], ["--target=exec:true"], ["--target=os:getcwd"]]
)
def test_no_temporary_folder(words):
    assert "Set TMPDIR" in " ".join(cli("conv", *words, code=3, GRAPH_VALIDATE_SCRATCH="/dev/null/none").stderr.split())
