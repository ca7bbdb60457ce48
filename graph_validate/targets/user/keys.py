"""Check the keys that describe a user's kernel, before anything runs."""

import os
import re
from pathlib import Path

from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.keys import FLAT_KEYS
from graph_validate.core.params import ExampleParams
from graph_validate.targets.table import TARGETS, find_target
from graph_validate.targets.user.flat import Items
from graph_validate.targets.user.numbers import launch_sizes
from graph_validate.targets.user.sources import is_source

_WAYS = "kernel takes " + ", or ".join(
    f"{target.kernels.files_in_words} files with --target {name}" for name, target in TARGETS.items() if target.kernels
)


def _can_be_sanitised(path: str) -> bool:
    return not path.lower().endswith(".s") if is_source(path) else b"__asan_" in Path(path).read_bytes()


def check_kernel_keys(params: ExampleParams) -> None:
    run, form = params.run, find_target(params.run.target).kernels
    for path in run.kernels:
        if not form or not re.search(rf"(?i)\.({form.files})$", path):
            raise InputError(f"{_WAYS}; got {path} for {run.target}.")
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise InputError(f"kernel {path} is not a file that can be read. Check the path.")
    if run.sanitize and run.kernel and not any(map(_can_be_sanitised, run.kernels)):
        raise InputError(
            "sanitize needs a C or C++ source among the kernel's files, or a binary that was built with ASan."
        )
    if not form or (form.needs_files and not run.kernel):
        raise InputError("adapter calls the kernels of --kernel, on --target neon, cl or shader. Give their files.")
    if run.adapter:
        if name := next((name for name in FLAT_KEYS if name in params.keys), None):
            raise InputError(f"An adapter makes its own calls, so {name} would be ignored. Drop one of them.")
        return
    if run.kernel_name is not None and not re.fullmatch(
        r"(?a)[^\W\d]\w*(<[\w\s,:<>*-]+>)?(::[^\W\d]\w*(<[\w\s,:<>*-]+>)?)*", run.kernel_name
    ):
        raise InputError(f"kernel-name must be a C identifier, not {excerpt(run.kernel_name)}.")
    if not form.is_launched and (run.global_size or run.local_size):
        raise InputError("global-size and local-size are for OpenCL kernels and shaders; a C kernel is called once.")
    Items(params)
    if form.is_launched:
        launch_sizes(params)
