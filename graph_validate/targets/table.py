"""What computes the layer under test. Each target is a module that is imported on first use, outside this process."""

import os
import re
import shlex
from pathlib import Path

from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.params import ExampleParams
from graph_validate.devices.addresses import MACHINES, is_machine
from graph_validate.files.locate import absolute_spec
from graph_validate.targets.launch_sizes import launch_sizes

TARGETS = ("neon", "cl", "acl", "litert", "onnxruntime")
LITERT_DEVICES = ("xnnpack", "reference")
_KERNEL_SUFFIXES = {"neon": ".c", "cl": ".cl"}


def target_name(value: object, folder: Path | None) -> str:
    """A built-in name in lower case, module:NAME, or FILE.py:NAME with an absolute path. Raises ValueError."""
    if callable(value):
        return _spec_of(value)
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise ValueError(f"must be text, not {excerpt(value)}.")
    if text.lower() in TARGETS:
        return text.lower()
    source, _, name = text.rpartition(":")
    if source and all(part.isidentifier() for part in name.split(".")):
        if source.lower().endswith(".py"):
            return f"{absolute_spec(source, folder)}:{name}"
        if all(part.isidentifier() for part in source.split(".")):
            return text
    advice = did_you_mean(text.lower().replace("opencl", "cl"), TARGETS)
    raise ValueError(f"must be one of {', '.join(TARGETS)}, FILE.py:NAME or module:NAME, not {excerpt(text)}.{advice}")


def _spec_of(function: object) -> str:
    path = getattr(getattr(function, "__code__", None), "co_filename", "")
    name = getattr(function, "__qualname__", "<")
    if "<" in name or not os.path.isfile(path):
        raise ValueError("runs in another process, so it must be a function at the top level of a file.")
    return f"{os.path.abspath(path)}:{name}"


def is_symmetric(params: ExampleParams) -> bool:
    """Whether the target defines 16-bit offsets as 0, and int8 weights as -127 to 127."""
    return params.target == "litert"


def check_target_keys(params: ExampleParams) -> None:
    _check_device(params)
    if params.build_options is not None:
        if params.target not in ("neon", "cl", "acl"):
            raise InputError(f"build-options is for the targets neon, cl and acl, not {params.target}.")
        try:
            shlex.split(params.build_options)
        except ValueError as error:
            raise InputError(f"build-options cannot be split into words: {error}.") from None
    if params.kernel is not None:
        _check_kernel(params, params.kernel)
    elif name := next((key for key in ("kernel-name", "global-size", "local-size") if params.value(key)), None):
        raise InputError(f"{name} describes a kernel of your own: give its file with --kernel.")


def _check_device(params: ExampleParams) -> None:
    device, target = params.device, params.target
    if device is None or target not in TARGETS or target == "cl":
        return
    if target in ("neon", "acl"):
        if is_machine(device):
            return
        known: tuple[str, ...] = MACHINES
    else:
        known = LITERT_DEVICES if target == "litert" else ("cpu",)
        if device.lower() in known:
            return
    raise InputError(
        f"device for {target} must be {' or '.join(known)}, not {excerpt(device)}.{did_you_mean(device, known)}"
    )


def _check_kernel(params: ExampleParams, path: str) -> None:
    suffix = _KERNEL_SUFFIXES.get(params.target)
    if suffix is None or not path.lower().endswith(suffix):
        raise InputError(
            f"kernel takes a .c file with --target neon or a .cl file with --target cl; got {path} for {params.target}."
        )
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise InputError(f"kernel {path} is not a file that can be read. Check the path.")
    if params.kernel_name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", params.kernel_name):
        raise InputError(f"kernel-name must be a C identifier, not {excerpt(params.kernel_name)}.")
    if params.target == "cl":
        launch_sizes(params)
    elif params.global_size or params.local_size:
        raise InputError("global-size and local-size are for OpenCL kernels; a C kernel is called once.")
