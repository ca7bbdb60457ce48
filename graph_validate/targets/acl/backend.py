"""The `acl` target: Arm Compute Library's NEON functions, behind the same runner as our own kernels."""

import os
import shlex
from pathlib import Path

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.devices.cache import cache_folder
from graph_validate.devices.launch import Call, Launch, Sources, Unit
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.layer_struct import ARGUMENTS, layer_buffers, layer_struct
from graph_validate.targets.library import refuse_if, refuse_outside_offsets
from graph_validate.targets.neon.programs import HEADER_FOLDERS

ROOT_VARIABLE = "GRAPH_VALIDATE_ACL"
_ARCHIVES = ("libarm_compute-static.a", "libarm_compute_core-static.a")
_FUNCTIONS = {
    "gemm": "NEGEMMConvolutionLayer",
    "direct": "NEDirectConvolutionLayer",
    "winograd": "NEWinogradConvolutionLayer",
    "depthwise": "NEDepthwiseConvolutionLayer",
    "fully-connected": "NEFullyConnectedLayer",
    "space-to-depth": "NESpaceToDepthLayer",
    "debug": "NECopy",
}


def fetched_root() -> Path:
    return cache_folder() / "acl"


def _installation() -> tuple[list[str], list[str]]:
    """The include folders and the static libraries, in Debian's layout or in that of ACL's own build."""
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


def _sources(build_options: str | None) -> Sources:
    (includes, libraries), options = _installation(), tuple(shlex.split(build_options or ""))
    headers = [word for folder in includes for word in ("-isystem", folder)]
    kernels = "acl_prepare", "acl_upload", "acl_run", "acl_download"
    unit = Unit(str(Path(__file__).with_name("backend.cpp")), (*headers, *options), kernels)
    return Sources((unit,), options, HEADER_FOLDERS, tuple(libraries))


class AclBackend(RunnerBackend):
    def lower(self, params: ExampleParams, weights: "Array | None", bias: "Array | None") -> Launch:
        sources = _sources(params.build_options)
        if (architecture := self.machine.architecture) != "aarch64":
            raise TargetError(
                f"Arm Compute Library needs AArch64, and the device is {architecture}. Add --device qemu."
            )
        refuse_outside_offsets(params, "Arm Compute Library")
        refuse_if(params.weights_as_inputs, "Arm Compute Library takes constant weights.")
        refuse_if(
            params.layer == "depthwise" and params.method != "default",
            "Arm Compute Library picks its own depthwise method.",
        )
        refuse_if(
            params.layer == "conv" and params.groups > 1, "Arm Compute Library has no grouped convolution on NEON."
        )
        refuse_if(
            params.weighted and params.type in ("bf16", "qsymm16"),
            f"Arm Compute Library has no {params.type} {params.layer}.",
        )
        if params.quantised and params.weighted and (params.per_channel or params.weights_type != params.type):
            symmetric = params.weights_type == "qasymm8_signed" and not params.weights_offset
            refuse_if(not symmetric, "Arm Compute Library's per-channel weights are int8 with offset 0.")
        # NEConvolutionLayer might pick Winograd unasked, and be held to limits that are not Winograd's.
        method = "gemm" if params.method == "default" and params.layer == "conv" else params.method
        # The library keeps tensors of its own. Copying to and from them is no part of its time.
        upload, download = (Call(name, ARGUMENTS, timed=False) for name in ("acl_upload", "acl_download"))
        return Launch(
            _FUNCTIONS[method if params.layer == "conv" else params.layer],
            sources,
            layer_buffers(params, layer_struct(params, method), weights, bias),
            prepare=(Call("acl_prepare", ARGUMENTS),),
            run=(upload, Call("acl_run", ARGUMENTS), download),
        )


open_backend = AclBackend
