"""Small C kernels that the tests write, and build."""

import subprocess
from pathlib import Path

from graph_validate import validate

NEGATES = "for (int i = 0; i < n; i++) y[i] = -x[i];"
VOID = "input,output,outputs,returns:void"  # for a file without debug information


def write(**files):
    """A name's last underscore is its dot."""
    paths = [".".join(name.rsplit("_", 1)) for name in files]
    for path, text in zip(paths, files.values(), strict=True):
        Path(path).write_text(text)
    return paths


def neg(body=NEGATES, returns="void", before="", args="input,output,outputs", **keys):
    """The keys of a `neg` layer whose kernel has this body."""
    write(neg_c=f"#include <stdlib.h>\n{before}\n{returns} layer(const float *x, float *y, int n) {{\n{body}\n}}\n")
    return {"kernel": "neg.c", "kernel_args": args, "shape": "3,111", **keys}


def message(layer, verdict, **keys):
    result = validate(layer, **keys)
    assert result.verdict == verdict, str(result)
    return "\n".join(finding.message for finding in result.findings)


def compiled(kind, compiler="cc", *options):
    path = {"o": "neg.o", "a": "libneg.a", "so": "libneg.so.1"}[kind]
    shared = ["-shared", "-Wl,-soname,libother.so.3"] if kind == "so" else ["-c"]
    subprocess.run(
        [compiler, "-O2", "-fPIC", *options, *shared, "neg.c", "-o", "neg.o" if kind == "a" else path], check=True
    )
    if kind == "a":
        subprocess.run(["ar", "rcs", path, "neg.o"], check=True)
    return path
