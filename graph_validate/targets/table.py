"""The targets: what computes the layer under test. docs/development.md shows how to add one."""

import os
import shlex
import shutil
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.core.keys import FLAT_KEYS, Keys
from graph_validate.core.params import Conventions, ExampleParams, RunKeys
from graph_validate.devices import qemu
from graph_validate.devices.addresses import BOARDS, MACHINES, board_address, is_machine, is_opencl_device
from graph_validate.devices.launch import is_shared
from graph_validate.devices.scratch import USERS_CODE_VARIABLE
from graph_validate.files.locate import absolute_spec
from graph_validate.targets.paths import located_command, locator


class KernelForm(NamedTuple):
    """What a user's kernel is like on a target."""

    files: str  # a regular expression for the suffixes of its files
    files_in_words: str
    is_launched: bool = False  # it runs over a grid of work-items and returns nothing. Else it is called once
    own_items: tuple[str, ...] = ()  # the prefixes in kernel-args that only this form takes
    takes_layer: bool = True  # its usual signature starts with the gv_layer
    builds_in_its_folder: bool = False
    needs_files: bool = True  # if not, an adapter may launch a library's kernels without --kernel
    in_place_of_sanitize: str = ""  # the advice to give if this form has no sanitizers


class Target(NamedTuple):
    module: str  # has `open_backend(device)`, and is imported on first use
    hosted: bool = True  # it loads foreign code, so it gets a process of its own. The C runner is one already
    devices: tuple[str, ...] = ()  # if empty, only the backend can tell which names are devices
    is_device: Callable[[str], bool] | None = None  # checks a name, where `devices` only shows the forms of names
    # The devices that `graph-validate devices` tries. With None, the backend lists them.
    probes: tuple[str | None, ...] | None = (None,)
    conventions: Conventions = Conventions()
    knows_its_devices: bool = False  # its backend raises InputError for an unknown device, so it is opened early
    compiles: bool = False
    writes_models: bool = False  # its backend has `stand_alone`
    kernels: KernelForm | None = None  # set if it takes users' kernels; its backend then has `users_device`
    has_layers: bool = True  # it has kernels of its own, which its module `lowerings` lists
    # The case with which `graph-validate devices` tries each device.
    trial: Keys = MappingProxyType({"layer": "conv", "height": 5, "width": 5, "channels": 4, "ofm": 32})
    more_probes: tuple[str, ...] = ()  # local devices to try after those that the backend lists
    writes_at_launch: bool = False  # its driver may write a file at a kernel's launch, and die if the disk is full
    environment: Callable[[RunKeys], Mapping[str, str]] = lambda run: {}  # extra variables for its process
    advice: str = ""  # shown if it crashes before any kernel has run


def _opencl_environment(run: RunKeys) -> dict[str, str]:
    threads = {"POCL_MAX_PTHREAD_COUNT": str(run.threads)} if run.threads else {}
    return threads | ({USERS_CODE_VARIABLE: "1"} if (run.kernel or run.adapter) and board_address(run.device) else {})


GGML_FOLDER, GGML_VULKAN = "GRAPH_VALIDATE_GGML", "GGML_VK_VISIBLE_DEVICES"


def _ggml_environment(run: RunKeys) -> dict[str, str]:
    """Pass ggml's variables on, and turn off its backtrace: at an abort, a debugger's output would hide the reason."""
    return {"GGML_NO_BACKTRACE": "1"} | {
        name: os.environ[name] for name in (GGML_FOLDER, GGML_VULKAN) if name in os.environ
    }


LITERT_KERNELS = "xnnpack", "builtin", "reference"
TARGETS = {
    "neon": Target(
        "graph_validate.targets.neon.backend",
        hosted=False,
        devices=MACHINES,
        is_device=is_machine,
        probes=("native", "qemu"),
        conventions=Conventions(ours=True),
        compiles=True,
        kernels=KernelForm(r"c|cc|cpp|cxx|s|o|a|so(\.\d+)*", ".c, .cc, .cpp, .S, .o, .a and .so"),
    ),
    "cl": Target(
        "graph_validate.targets.cl.backend",
        devices=("an index", "a part of a name", "oclgrind", *(f"{board}[/DEVICE]" for board in BOARDS)),
        is_device=is_opencl_device,
        probes=None,
        conventions=Conventions(ours=True, acl_column="cl"),
        compiles=True,
        kernels=KernelForm(
            "cl",
            ".cl",
            is_launched=True,
            own_items=("local",),
            builds_in_its_folder=True,
            needs_files=False,
            in_place_of_sanitize="To check each access of an OpenCL kernel, use --device oclgrind.",
        ),
        more_probes=("oclgrind",),
        writes_at_launch=True,
        environment=_opencl_environment,
        advice="The PoCL that comes with the package links with a C compiler's tools (Debian: apt-get install gcc "
        "libc6-dev). If it still fails, install a system driver (pocl-opencl-icd) and pick it with --device.",
    ),
    "shader": Target(
        "graph_validate.targets.shader.backend",
        devices=("an index", "a part of a name"),
        is_device=lambda name: "://" not in name,
        probes=None,
        compiles=True,
        kernels=KernelForm(
            "wgsl|comp|glsl|spv",
            ".wgsl, .comp and .spv",
            is_launched=True,
            own_items=("const",),
            takes_layer=False,
            in_place_of_sanitize="The buffers of a shader are always watched.",
        ),
        has_layers=False,
        trial={"layer": "neg", "kernel": Path(__file__).with_name("shader") / "probe.wgsl"},
        environment=lambda run: {"LP_NUM_THREADS": str(run.threads)} if run.threads else {},
    ),
    "acl": Target(
        "graph_validate.targets.acl.backend",
        hosted=False,
        devices=MACHINES,
        is_device=is_machine,
        probes=("native" if os.uname().machine in ("aarch64", "arm64") else "qemu",),
        conventions=Conventions(no_16_bit_offsets=True),
        compiles=True,
    ),
    "litert": Target(
        "graph_validate.targets.litert.backend",
        devices=(*LITERT_KERNELS, "the path of a delegate library"),
        is_device=lambda name: name.lower() in LITERT_KERNELS or is_shared(name.partition("?")[0]),
        probes=LITERT_KERNELS,
        writes_models=True,
        conventions=Conventions(symmetric=True, no_16_bit_offsets=True),
    ),
    "onnxruntime": Target("graph_validate.targets.onnxruntime.backend", knows_its_devices=True, writes_models=True),
    "opencv": Target(
        "graph_validate.targets.opencv.backend", devices=("cpu", "opencl"), probes=("cpu", "opencl"), writes_models=True
    ),
    "ggml": Target(
        "graph_validate.targets.ggml.backend",
        probes=None,
        # In f16, as a GPU multiplies, and large enough for a back end that only has products.
        trial={"layer": "fc", "weights_type": "f16", "batch": 32, "width": 32, "num_outputs": 32, "no_bias": True},
        conventions=Conventions(narrows_input=True),
        environment=_ggml_environment,
        writes_models=True,
    ),
}
PYTHON = Target("graph_validate.targets.python")  # any other target is a user's function
EXEC, PROGRAM = "exec:", Target("graph_validate.targets.user.program")
IMPORTING_VARIABLE = "GRAPH_VALIDATE_IMPORTING"  # the Python targets whose import has led to this process, one a line


def layers_of(name: str) -> Collection[str]:
    """Return the layers that a built-in target has, without loading its library."""
    if not TARGETS[name].has_layers:
        return ()
    lowerings: Collection[str] = import_module(f"graph_validate.targets.{name}.lowerings").LOWERINGS
    return lowerings


def find_target(name: str) -> Target:
    return TARGETS.get(name, PROGRAM if name.startswith(EXEC) else PYTHON)


def kernel_form(run: RunKeys) -> KernelForm:
    """Return the target's KernelForm. The case's kernel keys must have been checked."""
    form = find_target(run.target).kernels
    assert form is not None
    return form


def conventions_of(name: str, runs_its_own_kernels: bool) -> Conventions:
    conventions = find_target(name).conventions
    return conventions if runs_its_own_kernels else conventions._replace(ours=False)


def function_name(value: object, folder: Path | None, otherwise: str = "") -> str:
    """Return a function as module:NAME, or as FILE.py:NAME with an absolute path. Raises ValueError."""
    if callable(value):
        return _spec_of(value)
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise ValueError(f"must be text, not {excerpt(value)}.")
    source, _, name = text.rpartition(":")
    if source and all(part.isidentifier() for part in name.split(".")):
        if source.lower().endswith(".py"):
            return f"{absolute_spec(source, folder)}:{name}"
        if all(part.isidentifier() for part in source.split(".")):
            return text
    advice = did_you_mean(text.lower().replace("opencl", "cl"), TARGETS) if otherwise else ""
    raise ValueError(f"must be {otherwise}FILE.py:NAME or module:NAME, not {excerpt(text)}.{advice}")


def target_name(value: object, folder: Path | None) -> str:
    """Return a built-in name in lower case, or a command or function with absolute paths. Raises ValueError."""
    if isinstance(value, str) and value.lower() in TARGETS:
        return value.lower()
    if not isinstance(value, str) or not value.startswith(EXEC) or "\0" in value:
        return function_name(value, folder, f"one of {', '.join(TARGETS)}, {EXEC}COMMAND, ")
    try:
        return EXEC + located_command(value.removeprefix(EXEC), locator(folder or ""))
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {error}.") from None


def check_runnable(target: str) -> None:
    """Raise InputError if the program of an `exec:` target cannot be run."""
    if not shutil.which(program := shlex.split(target.removeprefix(EXEC))[0]):
        is_here = "/" not in program and os.path.isfile(program)
        advice = f" For the file in this folder, write {EXEC}./{program}" if is_here else ""
        raise InputError(f"target {target}: {excerpt(program, 200)} is no program that can be run.{advice}")


def _spec_of(function: object) -> str:
    path = getattr(getattr(function, "__code__", None), "co_filename", "")
    name = getattr(function, "__qualname__", "<")
    if "<" in name or not os.path.isfile(path):
        raise ValueError("runs in another process, so it must be a function at the top level of a file.")
    return f"{os.path.abspath(path)}:{name}"


def check_target_keys(params: ExampleParams) -> None:
    run, target = params.run, find_target(params.run.target)
    if run.device is not None and target.devices:
        _check_device(run.target, target, run.device)
    if (run.build_options is not None or run.sanitize) and not target.compiles:
        *first, last = (name for name, other in TARGETS.items() if other.compiles)
        key = "build-options" if run.build_options is not None else "sanitize"
        raise InputError(f"{key} is for the targets {', '.join(first)} and {last}, not {run.target}.")
    if run.sanitize and target.kernels and target.kernels.in_place_of_sanitize:
        raise InputError(f"sanitize is for C code. {target.kernels.in_place_of_sanitize}")
    if target.kernels and not (target.has_layers or run.kernel or "actual" in params.keys):
        raise InputError(
            f"Target {run.target} runs only your own {target.kernels.files_in_words} files. Give --kernel."
        )
    if not (run.kernel or run.adapter) and (name := next((key for key in FLAT_KEYS if key in params.keys), None)):
        raise InputError(f"{name} describes a kernel of your own: give its file with --kernel.")


def _check_device(name: str, target: Target, device: str) -> None:
    if reason := qemu.refusal(device):
        raise InputError(f"device {device}: {reason}")
    if not (target.is_device(device) if target.is_device else device.lower() in target.devices):
        advice = did_you_mean(device, target.devices)
        raise InputError(f"device for {name} must be {' or '.join(target.devices)}, not {excerpt(device)}.{advice}")
