"""Check the keys that describe a user's kernel, before anything runs."""

import os
import re
from pathlib import Path

from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.keys import FLAT_KEYS
from graph_validate.core.params import ExampleParams
from graph_validate.targets.table import find_target
from graph_validate.targets.user.flat import Items
from graph_validate.targets.user.numbers import launch_sizes
from graph_validate.targets.user.sources import is_source

_C_FILES = r"(?i)\.(c|cc|cpp|cxx|s|o|a|so(\.\d+)*)$"
_WAYS = "kernel takes .c, .cc, .cpp, .S, .o, .a and .so files with --target neon, or .cl files with --target cl"


def _can_be_sanitised(path: str) -> bool:
    return not path.lower().endswith(".s") if is_source(path) else b"__asan_" in Path(path).read_bytes()


def check_kernel_keys(params: ExampleParams) -> None:
    run, opencl = params.run, params.habits.opencl
    for path in run.kernels:
        if not find_target(run.target).takes_kernels or not re.search(r"(?i)\.cl$" if opencl else _C_FILES, path):
            raise InputError(f"{_WAYS}; got {path} for {run.target}.")
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise InputError(f"kernel {path} is not a file that can be read. Check the path.")
    if run.sanitize and run.kernel and not any(map(_can_be_sanitised, run.kernels)):
        raise InputError(
            "sanitize needs a C or C++ source among the kernel's files, or a binary that was built with ASan."
        )
    if run.adapter:
        if not (run.kernel or opencl):
            raise InputError("adapter calls the kernels of --kernel, on --target neon or cl. Give their files.")
        if name := next((name for name in FLAT_KEYS if name in params.keys), None):
            raise InputError(f"An adapter makes its own calls, so {name} would be ignored. Drop one of them.")
        return
    if run.kernel_name is not None and not re.fullmatch(
        r"(?a)[^\W\d]\w*(<[\w\s,:<>*-]+>)?(::[^\W\d]\w*(<[\w\s,:<>*-]+>)?)*", run.kernel_name
    ):
        raise InputError(f"kernel-name must be a C identifier, not {excerpt(run.kernel_name)}.")
    if not opencl and (run.global_size or run.local_size):
        raise InputError("global-size and local-size are for OpenCL kernels; a C kernel is called once.")
    Items(params)
    if opencl:
        launch_sizes(params)
