"""The `acl` target: Arm Compute Library's NEON functions, behind the same runner as our own kernels."""

import os
import shlex
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.devices.cache import cache_folder
from graph_validate.devices.launch import Call, Launch, Sources, Unit, settings
from graph_validate.targets.acl.lowerings import LOWERINGS, WITH_GV_LAYER
from graph_validate.targets.acl.operators import FUNCTIONS, operator_struct
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.layer_struct import layer_buffers, layer_struct, tensor_buffers
from graph_validate.targets.library import refuse_outside_offsets
from graph_validate.targets.neon.programs import HEADER_FOLDERS

ROOT_VARIABLE = "GRAPH_VALIDATE_ACL"
_ARCHIVES = ("libarm_compute-static.a", "libarm_compute_core-static.a")


def fetched_root() -> Path:
    return cache_folder() / "acl"


def _installation() -> tuple[list[str], list[str]]:
    """Return the include folders and the static libraries, in Debian's layout or in that of ACL's own build."""
    chosen = os.environ.get(ROOT_VARIABLE)
    for root in [Path(chosen)] if chosen else [Path("/"), fetched_root()]:
        debian = [root / "usr/include/aarch64-linux-gnu"], root / "usr/lib/aarch64-linux-gnu"
        for includes, libraries in (debian, ([root, root / "include"], root / "build")):
            if (libraries / _ARCHIVES[0]).is_file():
                return list(map(str, includes)), [
                    str(libraries / name) for name in _ARCHIVES if (libraries / name).is_file()
                ]
    raise TargetError(
        f"Arm Compute Library was not found{f' in {chosen}' if chosen else ''}. On Debian or Ubuntu, get "
        f"libarm-compute-dev for arm64 with: python -m graph_validate.targets.acl (or set {ROOT_VARIABLE} to a build)."
    )


def _sources(file: str, build_options: str | None) -> Sources:
    (includes, libraries), options = _installation(), tuple(shlex.split(build_options or ""))
    headers = [word for folder in includes for word in ("-isystem", folder)]
    kernels = "acl_prepare", "acl_upload", "acl_run", "acl_download"
    unit = Unit(str(Path(__file__).with_name(file)), (*headers, *options), kernels)
    return Sources((unit,), options, HEADER_FOLDERS, tuple(libraries))


class AclBackend(RunnerBackend):
    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        refuse_if(params.layer.program, "Target acl runs single layers, and no formula. Try --target neon.")
        return super().prepare(params, operands, guard_front)

    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        layer = params.layer
        lowering(LOWERINGS, params)
        sources = _sources(
            "backend.cpp" if layer.operator in WITH_GV_LAYER else "operators.cpp", params.run.compiler_options
        )
        if (architecture := self.machine.architecture) != "aarch64":
            raise TargetError(
                f"Arm Compute Library needs AArch64, and the device is {architecture}. Add --device qemu."
            )
        refuse_outside_offsets(params.layer, "Arm Compute Library")
        if layer.operator in WITH_GV_LAYER:
            name, method = WITH_GV_LAYER[layer.operator](layer)
            buffers = layer_buffers(layer, layer_struct(params, method), operands)
        else:
            shifted = any(spec.type == "qsymm16" and spec.zero for spec in layer.specs.values())
            refuse_if(shifted, "In Arm Compute Library, qsymm16 has no offset.")
            function, (*inputs, output) = FUNCTIONS[layer.operator](layer, operands), tensor_buffers(layer, operands)
            struct = settings("operator", bytes(operator_struct(layer, function, params.run.threads)))
            name, buffers = function.name, (struct, output, *inputs)
        arguments = tuple(buffer.name for buffer in buffers)
        # The library keeps tensors of its own. Copying to and from them is no part of its time.
        upload, download = (Call(kernel, arguments, timed=False) for kernel in ("acl_upload", "acl_download"))
        return Launch(
            name, sources, buffers, (Call("acl_prepare", arguments),), (upload, Call("acl_run", arguments), download)
        )


open_backend = AclBackend
