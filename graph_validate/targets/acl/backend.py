"""The `acl` target: Arm Compute Library's NEON functions, behind the same runner as our own kernels."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.devices.cache import cache_folder
from graph_validate.devices.launch import Call, Launch, Sources, Unit
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.in_runner import RunnerBackend
from graph_validate.targets.layer_struct import ARGUMENTS, layer_buffers, layer_struct
from graph_validate.targets.library import refuse_outside_offsets
from graph_validate.targets.neon.programs import HEADER_FOLDERS

ROOT_VARIABLE = "GRAPH_VALIDATE_ACL"
_ARCHIVES = ("libarm_compute-static.a", "libarm_compute_core-static.a")
_CONVOLUTIONS = {
    "gemm": "NEGEMMConvolutionLayer",
    "direct": "NEDirectConvolutionLayer",
    "winograd": "NEWinogradConvolutionLayer",
}


def _check_weights(layer: Layer) -> None:
    weights = layer.inputs["weights"]
    refuse_if(not weights.constant, "Arm Compute Library takes constant weights.")
    refuse_if(layer.type in ("bf16", "qsymm16"), f"Arm Compute Library has no {layer.type} {layer.operator}.")
    if weights.per_channel or weights.type != layer.type:
        symmetric = weights.type == "qasymm8_signed" and not weights.zero
        refuse_if(not symmetric, "Arm Compute Library's per-channel weights are int8 with offset 0.")


def _conv(layer: Layer) -> tuple[str, str | None]:
    refuse_if(layer.attrs["groups"] > 1, "Arm Compute Library has no grouped convolution on NEON.")
    _check_weights(layer)
    # NEConvolutionLayer might pick Winograd unasked, and be held to limits that are not Winograd's.
    method = "gemm" if layer.attrs["method"] == "default" else layer.attrs["method"]
    return _CONVOLUTIONS[method], method


def _depthwise(layer: Layer) -> tuple[str, str | None]:
    refuse_if(layer.attrs["method"] != "default", "Arm Compute Library picks its own depthwise method.")
    _check_weights(layer)
    return "NEDepthwiseConvolutionLayer", None


def _fully_connected(layer: Layer) -> tuple[str, str | None]:
    _check_weights(layer)
    return "NEFullyConnectedLayer", None


# Each gives the library's function, and the method for backend.cpp.
LOWERINGS: dict[str, Callable[[Layer], tuple[str, str | None]]] = {
    "conv": _conv,
    "depthwise": _depthwise,
    "fully-connected": _fully_connected,
    "space-to-depth": lambda layer: ("NESpaceToDepthLayer", None),
    "debug": lambda layer: ("NECopy", None),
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
    def lower(self, params: ExampleParams, operands: Tensors) -> Launch:
        sources = _sources(params.run.build_options)
        if (architecture := self.machine.architecture) != "aarch64":
            raise TargetError(
                f"Arm Compute Library needs AArch64, and the device is {architecture}. Add --device qemu."
            )
        refuse_outside_offsets(params.layer, "Arm Compute Library")
        function, method = lowering(LOWERINGS, params)(params.layer)
        # The library keeps tensors of its own. Copying to and from them is no part of its time.
        upload, download = (Call(name, ARGUMENTS, timed=False) for name in ("acl_upload", "acl_download"))
        return Launch(
            function,
            sources,
            layer_buffers(params.layer, layer_struct(params, method), operands),
            prepare=(Call("acl_prepare", ARGUMENTS),),
            run=(upload, Call("acl_run", ARGUMENTS), download),
        )


open_backend = AclBackend
