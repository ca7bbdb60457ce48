"""Read an .onnx file. Weights in external files stay there until a layer needs them."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError
from graph_validate.files.formats import reading
from graph_validate.files.source import undamaged
from graph_validate.model.network import Declared, Network, Node, checked
from graph_validate.model.tensors import DType
from graph_validate.targets.library import require

onnx = require("onnx", "onnxruntime")

# The flags of a Node, each with the operators that have it.
TRAITS = {
    "relabels": ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Dropout"),
    "measures": ("Shape", "Size"),
    "is_random": ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"),
    "finds": ("NonZero", "Unique", "Compress", "NonMaxSuppression"),
}


def dtype_of(element_type: int) -> "DType | None":
    """Return the numpy type for an ONNX element type, or None if its values are no real numbers."""
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    return None if dtype.kind in "OSUc" else dtype


def _text(name: str | bytes) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def attribute_value(attribute: Any) -> Any:
    """Return the attribute's value, or None if it holds nothing."""
    value = onnx.helper.get_attribute_value(attribute)
    return _text(value) if isinstance(value, bytes) else value


def _declared(value: Any) -> Declared:
    if not value.type.WhichOneof("value"):
        return Declared(_text(value.name))
    tensor = value.type.tensor_type
    if (dtype := dtype_of(tensor.elem_type)) is None:
        return Declared(_text(value.name), foreign=bool(tensor.elem_type) or not value.type.HasField("tensor_type"))
    sizes = tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else _text(axis.dim_param).strip("?")
        for axis in tensor.shape.dim
    )
    return Declared(_text(value.name), dtype, sizes if tensor.HasField("shape") else None)


def subgraphs(node: Any) -> list[Any]:
    return [graph for each in node.attribute for graph in (each.g, *each.graphs) if graph.output]


def nested(node: Any) -> Iterator[Any]:
    """Yield the node, and all the nodes in its subgraphs."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from nested(inner)


def _captured(node: Any) -> Iterator[str]:
    """Yield the tensors that the node's subgraphs read from outside."""
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in (*inner.input, *_captured(inner))]
        yield from (name for name in (*read, *(each.name for each in graph.output)) if name and name not in own)


def names_read_by(node: Any) -> tuple[str, ...]:
    """Return the node's inputs and then the outer tensors that its subgraphs read, as in `Node.inputs`."""
    return tuple(map(_text, (*node.input, *dict.fromkeys(_captured(node)))))


def renamed(node: Node) -> Any:
    """Return the node's NodeProto, with the keys of its tensors as their names."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node.attrs[".node"])
    copy.input[:], copy.output[:] = node.inputs[: len(copy.input)], node.outputs[: len(copy.output)]
    return copy


def opsets_of(owner: Any) -> dict[str, int]:
    """Return the opsets of a model or a function, by domain."""
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in owner.opset_import}


def _in_order(nodes: list[Node]) -> list[Node]:
    """Sort the nodes topologically. ONNX asks for that order, but ONNX Runtime does not, and some tools break it."""
    waiting, ordered = {key for node in nodes for key in node.outputs if key}, []
    while nodes:
        later = []
        for node in nodes:
            if waiting.intersection(node.inputs):
                later.append(node)
            else:
                ordered.append(node)
                waiting.difference_update(node.outputs)
        if len(later) == len(nodes):
            break
        nodes = later
    return ordered + nodes


class Reader:
    def __init__(self, path: str, model: Any) -> None:
        self._path, self._files = path, set[str]()
        try:
            with reading(path):
                self._model = model or onnx.load(path, format="protobuf", load_external_data=False)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # protobuf's own error has no stable name
            raise InputError(f"{path} is no .tflite or .onnx model, or is damaged or cut short ({error}).") from None
        if not self._model.opset_import and self._model.ir_version > 2:
            raise InputError(f"{path} is damaged or cut short: it names no opset.")

    def _external(self, tensor: Any, label: str) -> tuple[str, int, int]:
        """Return an external tensor's file, and the offset and the number of its bytes."""
        with undamaged(label):
            where = onnx.external_data_helper.ExternalDataInfo(tensor)
            start, location = where.offset or 0, os.path.normpath(where.location)
        if os.path.isabs(location) or location.startswith(os.pardir + os.sep):
            raise InputError(f"{label} lies in {location}, which is outside the model's folder.")
        self._files.add(path := os.path.join(os.path.dirname(self._path), location))
        with reading(f"{label} lies in {path}, which"):
            there = os.path.getsize(path) - start
        if there < (where.length or 1):
            raise InputError(f"{label} lies in {path}, which is cut short.")
        return path, start, where.length or there

    def _load(self, tensor: Any, label: str, external: tuple[str, int, int] | None) -> Array:
        with undamaged(label):
            if external:
                tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
                tensor.raw_data = np.fromfile(external[0], np.uint8, external[2], offset=external[1]).tobytes()
            return np.asarray(onnx.numpy_helper.to_array(tensor))

    def _constant(self, name: str, tensor: Any) -> Declared:
        label, dtype, shape = f"The tensor {name!r} of {self._path}", dtype_of(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise InputError(f"{label} is damaged: it has shape {shape}.")
        external = self._external(tensor, label) if tensor.data_location == onnx.TensorProto.EXTERNAL else None
        load = partial(self._load, tensor, label, external)
        if dtype is not None and not external:
            load()  # so that damage shows before any case runs
        return Declared(name, dtype, shape, None, load, foreign=dtype is None)

    def _sparse(self, sparse: Any) -> Declared:
        values, places = (self._constant(_text(sparse.values.name), part) for part in (sparse.values, sparse.indices))

        def load() -> Array:
            at, kept = (part.load() for part in (places, values) if part.load)
            dense = np.zeros(math.prod(sparse.dims), values.dtype)
            dense[np.ravel_multi_index(tuple(at.T), sparse.dims) if at.ndim > 1 else at] = kept
            return dense

        return values._replace(shape=tuple(sparse.dims), load=load)

    def node(self, index: int, node: Any, opsets: Mapping[str, int]) -> Node:
        with undamaged(f"Operator {index} of {self._path}"):
            attrs = {each.name: attribute_value(each) for each in node.attribute}
        domain, kind = "" if node.domain == "ai.onnx" else _text(node.domain), _text(node.op_type)
        # No attribute's own name starts with a dot.
        attrs |= {".node": node, ".model": self._model, ".reader": self, ".opsets": opsets}
        attrs |= {".domain": domain, ".opset": opsets.get(domain, 1)}
        traits = {name: not domain and kind in kinds for name, kinds in TRAITS.items()}
        outputs = tuple(map(_text, node.output)) or ("",)
        return Node(index, kind, names_read_by(node), outputs, attrs, _text(node.name), **cast(Any, traits))

    def graph(self, graph: Any, opsets: Mapping[str, int]) -> Network:
        """Read the main graph, or a graph inside an operator."""
        nodes = _in_order([self.node(index, node, opsets) for index, node in enumerate(graph.node)])
        constants = [self._constant(_text(each.name), each) for each in graph.initializer]
        constants += map(self._sparse, graph.sparse_initializer)
        for node in (node for node in nodes if node.kind == "Constant" and "value" in node.attrs):
            constants.append(self._constant(node.outputs[0], node.attrs["value"]))
        tensors = {key: Declared(key) for node in nodes for key in ("", *node.outputs)}
        tensors |= {
            each.name: each for each in (*map(_declared, (*graph.value_info, *graph.output, *graph.input)), *constants)
        }
        inputs, outputs = ([_text(each.name) for each in values] for values in (graph.input, graph.output))
        # Before version 4, every constant had to be listed as an input.
        defaults = [key for key in inputs if tensors[key].load and self._model.ir_version >= 4]
        inputs = [key for key in inputs if tensors[key].load is None]
        return Network(self._path, "onnx", nodes, tensors, inputs, outputs, sorted(self._files), defaults)

    def network(self) -> Network:
        return checked(self.graph(self._model.graph, opsets_of(self._model)))


def read(path: str, model: Any = None) -> Network:
    """Read the model at the path, or `model` in its place if that is given."""
    return Reader(path, model).network()
