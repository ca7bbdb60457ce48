"""The shapes of an operator's outputs, by ONNX's inference, so that the limits hold before anything is computed."""

import math
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import UnsupportedError
from graph_validate.model import sizes
from graph_validate.model.onnx.reader import dtype_of, onnx, subgraphs
from graph_validate.model.onnx.schemas import schema_of
from graph_validate.model.recipes import has_values
from graph_validate.model.steps import Call
from graph_validate.model.tensors import DType

MOST_SIZES = 64  # an input with more values is no list of sizes, axes or pads


Inferred: TypeAlias = "tuple[Shape | None, DType | None]"


class InferenceError(ValueError):
    """The sizes of an operator's inputs do not fit together."""


def input_name(place: int) -> str:
    return f"input_{place}"


def node_of(call: Call) -> Any:
    """Return a NodeProto with every attribute written out, since onnx.reference takes the newest opset's defaults."""
    places = range(max(call.operands, default=-1) + 1)
    inputs = [input_name(place) if place in call.operands else "" for place in places]
    node = onnx.helper.make_node(call.node.kind, inputs, [f"output_{slot}" for slot in range(len(call.outputs))])
    for name, each in schema_of("", call.node.kind, call.attr(".opset")).attributes.items():
        if (value := call.attr(name)) is not None:  # only the schema can tell the type of an empty list
            kind = int(each.type) if isinstance(value, list) and not value else None
            node.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
    return node


def _shape_of(tensor: Any) -> Shape | None:
    is_known = tensor.HasField("shape") and all(axis.HasField("dim_value") for axis in tensor.shape.dim)
    return tuple(axis.dim_value for axis in tensor.shape.dim) if is_known else None


def _inferred(call: Call) -> list[Inferred]:
    helper, node, operands = onnx.helper, node_of(call), call.operands.items()
    types = {
        input_name(place): helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for place, each in operands
    }
    values = {
        input_name(place): onnx.numpy_helper.from_array(each.value)
        for place, each in operands
        if each.size <= MOST_SIZES and has_values(each)
    }
    schema = schema_of("", call.node.kind, call.attr(".opset"))
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, values)
    except onnx.checker.ValidationError as error:
        raise UnsupportedError(f"It does not fit its schema: {str(error)[:200]}") from None
    except onnx.shape_inference.InferenceError as error:
        raise InferenceError(str(error).rpartition("Error] ")[2][:200].removesuffix(".")) from None
    tensors = (found.get(name, onnx.TypeProto()).tensor_type for name in node.output)
    return [(_shape_of(each), dtype_of(each.elem_type)) for each in tensors]


def _multiply_adds(call: Call, outputs: int) -> int:
    kind = call.node.kind
    if "MatMul" in kind:
        return outputs * math.prod(call[0].shape[-1:])
    if kind in ("Conv", "ConvInteger", "QLinearConv"):
        return outputs * math.prod(call[3 if kind == "QLinearConv" else 1].shape[1:])
    if kind != "Einsum":
        return 0
    lengths: dict[str | int, int] = {}
    for term, operand in zip(call.attr("equation").partition("->")[0].split(","), call.operands.values(), strict=True):
        before, _, after = term.replace(" ", "").partition("...")
        labels = *before, *range(len(before + after) - operand.rank, 0), *after
        for label, length in zip(labels, operand.shape, strict=True):
            lengths[label] = max(lengths.get(label, 0), length)
    return math.prod(lengths.values())


def within_limits(call: Call) -> list[Inferred]:
    """Return each output's shape and type, after checking the size limits.

    A shape is None if it depends on the values. Raises ValueError if the inputs' sizes do not fit together.
    """
    found = _inferred(call)
    if call.node.kind == "NonZero":  # other outputs of unknown length are no larger than an input
        sizes.check_output(call, (call[0].rank, int(np.count_nonzero(call[0].value))))
    for shape in (shape for shape, _ in found if shape):
        if min(shape) < 0:
            raise InferenceError(f"its output would have shape {shape}")
        sizes.check_output(call, shape)
    sizes.check_work(_multiply_adds(call, math.prod(found[0][0] or ())))
    return found


def check_unjudged(call: Call, misfit: bool) -> None:
    """Check an operator that is not judged against the limit on elements.

    With `misfit`, a layer has refused its sizes, so sizes that ONNX's inference refuses too are an error.
    """
    is_standard = not call.attr(".domain") and schema_of("", call.node.kind, call.attr(".opset"))
    if is_standard and not subgraphs(call.attr(".node")):
        with suppress(UnsupportedError, *[] if misfit else [InferenceError]):
            within_limits(call)
