"""A long-lived process, such as a notebook or a Dask worker, runs the code that is on disk now."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import copying, failure_codes, need_tools, passes

from graph_validate import validate


def edit(path, old, new):
    """The file keeps its size and its time, as it may under a fast editor or a copy that preserves times."""
    status = os.stat(path)
    Path(path).write_text(Path(path).read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def including(target, line):
    keys = copying(target, "y[i] = x[i] * GAIN;")
    keys["kernel"].write_text(f"{line}\n{keys['kernel'].read_text()}")
    return keys


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "options"),
    [('#include "outer.h"', ""), ("#include <gain.h>", "-I{}"), ("#include HEADER", "-I{} -DHEADER=<gain.h>")],
)
def test_a_header_that_a_kernel_includes(target, line, options):
    os.mkdir("deep")
    Path("outer.h").write_text('#include "deep/gain.h"\n')
    Path("deep/gain.h").write_text("#define GAIN 1\n")
    keys = including(target, line) | {
        "type": "qasymm8",
        "build_options": options.format(Path("deep").absolute()) or None,
    }
    passes("debug", **keys)
    edit("deep/gain.h", "1", "2")
    assert failure_codes("debug", **keys)


def test_a_header_that_is_mended_after_a_failed_build():
    Path("a b$.h").write_text("#define GAIN ?\n")
    keys = including({"target": "neon"}, '#include "a b$.h"') | {"type": "qasymm8"}
    for old, new, verdict in (("", "", "error"), ("?", "1", "pass"), ("1", "2", "fail")):
        edit("a b$.h", old, new)
        assert validate("debug", **keys).verdict == verdict


def build_gain(gain, *options):
    need_tools("cc")
    subprocess.run(["cc", "-xc", "-", *options], input=f"int gain(void) {{ return {gain}; }}", text=True, check=True)


def test_a_library_that_a_kernel_links():
    keys = including({"target": "neon"}, "int gain(void);\n#define GAIN gain()")
    for gain, verdict in ((1, "pass"), (2, "fail")):
        build_gain(gain, "-c", "-o", "gain.o")
        subprocess.run(["ar", "rc", "libgain.a", "gain.o"], check=True)
        assert validate("debug", **keys, type="qasymm8", build_options="-L. -lgain").verdict == verdict


@pytest.mark.parametrize("target", ["mine.py:kernel", "mine:kernel"])
@pytest.mark.parametrize(
    ("head", "gain", "path"),
    [
        ("import helper", "helper.GAIN", "helper.py"),
        ("", "__import__('helper').GAIN", "helper.py"),
        ("GAIN = 1", "GAIN", "mine.py"),
        ("exec(open('helper.py').read())", "GAIN", "helper.py"),
    ],
)
def test_what_a_python_target_loads(target, head, gain, path):
    Path("helper.py").write_text("GAIN = 1\n")
    Path("mine.py").write_text(f"{head}\ndef kernel(case, tensors):\n    return tensors['input'] * {gain}\n")
    subprocess.run([sys.executable, "-m", "compileall", "-q", "."], check=True)
    passes("debug", target=target, type="qasymm8", dump_dir="dumps")
    edit(path, "GAIN = 1", "GAIN = 2")
    assert failure_codes("debug", target=target, type="qasymm8", dump_dir="dumps")


def test_a_library_that_a_python_target_opens():
    source = "import ctypes\ngain = ctypes.CDLL('./gain.so').gain\nkernel = lambda case, t: t['input'] * gain()\n"
    Path("mine.py").write_text(source)
    for gain, verdict in ((1, "pass"), (2, "fail")):
        build_gain(gain, "-shared", "-fPIC", "-o", "gain.so")
        assert validate("debug", target="mine.py:kernel", type="qasymm8", dump_dir="dumps").verdict == verdict


def test_a_target_that_is_not_edited_stays_warm():
    Path("mine.py").write_text("open('starts', 'a').write('x')\nkernel = lambda case, tensors: tensors['input']\n")
    for _ in range(3):
        passes("debug", target="mine.py:kernel", dump_dir="dumps")
    assert Path("starts").read_text() == "x"


def test_a_script_with_no_main_guard_is_told_so():
    script = "from graph_validate import validate\ndef kernel(case, tensors): ...\nvalidate('conv', target=kernel)\n"
    Path("script.py").write_text("open('starts', 'a').write('x')\nassert len(open('starts').read()) < 4\n" + script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert ('if __name__ == "__main__":' in done.stderr, Path("starts").read_text()) == (True, "xx")
