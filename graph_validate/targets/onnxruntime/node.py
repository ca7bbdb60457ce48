"""One of ONNX's operators, or one of ONNX Runtime's own, as plain data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer
from graph_validate.targets.base import refuse_if

ONNX, MICROSOFT = "ONNX Runtime", "com.microsoft"


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]  # roles, and for a quantised one ROLE-scale and ROLE-offset; "" leaves one out
    attributes: Mapping[str, Any] = {}
    constants: Mapping[str, Array] = {}  # extra constants; one replaces the layer's own of the same name
    before: Mapping[str, "Node"] = {}  # the nodes that compute some of its inputs
    opset: int = 17


def with_quant(*roles: str) -> tuple[str, ...]:
    """Return each role with its scale and offset. The output's tensor is no input, but its scale and offset are."""
    return tuple(name for role in roles for name in (role, f"{role}-scale", f"{role}-offset") if name != "output")


def refuse_16_bit_codes(layer: Layer) -> None:
    refuse_if(layer.type == "qsymm16", "ONNX Runtime has no 16-bit quantised kernels.")


def refuse_codes(layer: Layer) -> None:
    refuse_if(layer.quantised, f"ONNX Runtime has no quantised {layer.operator}.")


def pads_and_strides(layer: Layer) -> dict[str, Any]:
    return {
        "pads": [layer.attrs[f"padding-{side}"] for side in ("top", "left", "bottom", "right")],
        "strides": [layer.attrs["stride-y"], layer.attrs["stride-x"]],
    }
