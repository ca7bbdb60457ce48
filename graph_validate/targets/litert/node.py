"""One of LiteRT's operators as plain data, in the names of its schema, and the rules that many of them share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import PLAIN_AXES, Layer, TensorSpec
from graph_validate.targets.base import refuse_if

LITERT = "LiteRT"


class Named(NamedTuple):
    """A member of one of the schema's enumerations."""

    enumeration: str
    member: str


class Operand(NamedTuple):
    role: str
    spec: TensorSpec
    content: "Array | None" = None  # the values, if it is a constant


class Node(NamedTuple):
    operator: str
    inputs: tuple[Operand | None, ...]
    options: str | None = None
    settings: Mapping[str, Any] = {}


def fed(layer: Layer) -> tuple[Operand, ...]:
    return tuple(Operand(role, spec) for role, spec in layer.inputs.items() if not spec.constant)


def whole_numbers(role: str, values: Any) -> Operand:
    array = np.array(values, np.int32)
    return Operand(role, TensorSpec(array.shape, PLAIN_AXES[: array.ndim], "int32"), array)


def activation(layer: Layer) -> dict[str, Any]:
    return {"fusedActivationFunction": Named("ActivationFunctionType", layer.activation.upper())}


def padding_and_strides(layer: Layer, reach_y: int, reach_x: int, slid_over: TensorSpec) -> dict[str, Any]:
    attrs, same = layer.attrs, []
    pads = [attrs[f"padding-{side}"] for side in ("top", "bottom", "left", "right")]
    for size, reach, stride in (
        (slid_over.length("h"), reach_y, attrs["stride-y"]),
        (slid_over.length("w"), reach_x, attrs["stride-x"]),
    ):
        total = max((size - 1) // stride * stride + reach - size, 0)
        same += [total // 2, total - total // 2]
    refuse_if(any(pads) and pads != same, "LiteRT pads only as same or valid.")
    padding = Named("Padding", "SAME" if any(pads) else "VALID")
    return {"padding": padding, "strideH": attrs["stride-y"], "strideW": attrs["stride-x"]}
