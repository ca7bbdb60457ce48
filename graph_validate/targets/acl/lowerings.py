"""The table of the `acl` target."""

from collections.abc import Callable

from graph_validate.core.tensors import Layer
from graph_validate.targets.acl.operators import FUNCTIONS
from graph_validate.targets.base import refuse_if

_CONVOLUTIONS = {
    "gemm": "NEGEMMConvolutionLayer",
    "direct": "NEDirectConvolutionLayer",
    "winograd": "NEWinogradConvolutionLayer",
}


def _check_weights(layer: Layer) -> None:
    weights = layer.inputs["weights"]
    refuse_if(layer.is_hybrid or weights.type == "int4", f"Arm Compute Library has no such {weights.type} weights.")
    refuse_if(not weights.constant, "Arm Compute Library takes constant weights.")
    refuse_if(layer.type == "qsymm16", f"Arm Compute Library has no {layer.type} {layer.operator}.")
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


# The layers that backend.cpp runs from a gv_layer. Each row returns the library's function and the method.
WITH_GV_LAYER: dict[str, Callable[[Layer], tuple[str, str | None]]] = {
    "conv": _conv,
    "depthwise": _depthwise,
    "fully-connected": _fully_connected,
    "space-to-depth": lambda layer: ("NESpaceToDepthLayer", None),
    "debug": lambda layer: ("NECopy", None),
}
LOWERINGS = {**WITH_GV_LAYER, **FUNCTIONS}
