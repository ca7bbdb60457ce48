"""Read a .tflite file by its schema alone, so that a model that LiteRT will not load can still be checked."""

import math
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array, Shape, numpy_dtype
from graph_validate.core.errors import InputError
from graph_validate.core.limits import check_elements
from graph_validate.files.formats import reading
from graph_validate.model.network import Declared, Network, Node, checked
from graph_validate.model.tensors import DType, Scales
from graph_validate.model.tflite.options import UNKNOWN, has_unknown_quantisation, unknown_parts
from graph_validate.targets.library import require

schema = require("ai_edge_litert.schema_py_generated", "litert")

RELABELS = "RESHAPE", "SQUEEZE", "EXPAND_DIMS"
RECURRENT = "LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_LSTM"
NUMBERS = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
DTYPES = {name.upper(): name for name in NUMBERS.split()} | {"BFLOAT16": "bf16", "INT4": "int4"}


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


TYPES, KINDS, ACTIVATIONS = map(_names, (schema.TensorType, schema.BuiltinOperator, schema.ActivationFunctionType))


@contextmanager
def _undamaged(path: str, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged flatbuffer raises whatever its garbage leads to
        raise InputError(f"{path} is damaged or cut short: {what} cannot be read ({str(error)[:200]}).") from None


def _numbers(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(map(int, vector))


def _dense(values: Array, shape: Shape, sparsity: Any) -> Array:
    """Expand a sparse tensor. Each level of the traversal lists the kept indices of an axis, or of a block's axis."""
    places, order = np.zeros((1, 0), np.intp), _numbers(sparsity.traversalOrder)
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            check_elements("sparse tensor", (len(places), level.denseSize))
            counts, kept = level.denseSize, np.tile(np.arange(level.denseSize), len(places))
        else:
            counts, kept = np.diff(level.arraySegments.values.astype(np.intp)), level.arrayIndices.values
        places = np.column_stack([places.repeat(counts, axis=0), kept])
    index = dict(zip(order, places.T, strict=True))
    for inner, axis in enumerate(_numbers(sparsity.blockMap), len(shape)):
        index[axis] = index[axis] * sparsity.dimMetadata[order.index(inner)].denseSize + index[inner]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(index[axis] for axis in range(len(shape)))] = values
    return dense


def _unpacked(data: Array, tensor: Any, dtype: DType) -> Array:
    shape = _numbers(tensor.shape)
    if TYPES[tensor.type] == "INT4":  # the first of two is in the low bits
        data = (np.column_stack([data << 4, data]).view(np.int8) >> 4).reshape(-1)[: math.prod(shape)]
    values = data.view(dtype).copy()
    return _dense(values, shape, tensor.sparsity) if tensor.sparsity else values.reshape(shape)


class Reader:
    def __init__(self, path: str, number: int = 0) -> None:
        """`number` is the index of the subgraph to read."""
        self._number = number
        with reading(path), open(path, "rb") as file:
            self._path, self._content = path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with _undamaged(path, "its graph"):
            self._model = schema.Model.GetRootAs(self._content, 0)
            if not 0 <= number < self._model.SubgraphsLength():
                raise ValueError(f"there is no subgraph {number}")
            self._graph = schema.SubGraphT.InitFromObj(self._model.Subgraphs(number))
            self._graph.tensors = self._graph.tensors or []
        self._keys = set(map(str, range(len(self._graph.tensors))))

    def _data(self, tensor: Any) -> Array:
        if not 0 <= tensor.buffer < max(self._model.BuffersLength(), 1):
            raise ValueError(f"there is no buffer {tensor.buffer}")
        buffer = self._model.Buffers(tensor.buffer) if self._model.BuffersLength() else None
        if buffer and buffer.Offset() > 1:  # a large model keeps its weights behind the flatbuffer
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return np.asarray(buffer.DataAsNumpy() if buffer and buffer.DataLength() else [], np.uint8)

    def _scales(self, tensor: Any) -> Scales | None:
        given, shape, four_bit = tensor.quantization, _numbers(tensor.shape), TYPES.get(tensor.type) == "INT4"
        if has_unknown_quantisation(tensor):  # each operator that has it is unsupported
            return None
        if given and given.detailsType == schema.QuantizationDetails.BlockwiseQuantization:
            parts = [
                self.declared(at).load if at >= 0 else None for at in (given.details.scales, given.details.zeroPoints)
            ]
            scale, offset = (load().reshape(shape[0], -1) if load else np.zeros((1, 1)) for load in parts)
            return Scales(scale.astype(np.float32), offset.astype(np.int64), four_bit, given.details.blockSize)
        if not given or given.scale is None or not len(given.scale):
            return None
        # Old converters give a bias the axis of its weights, which it does not have.
        behind = max(len(shape) - 1 - given.quantizedDimension, 0)
        scale, offset = np.array(given.scale, np.float32), np.array(_numbers(given.zeroPoint) or [0], np.int64)
        scale, offset = (
            part.reshape(-1, *[1] * behind) if part.size > 1 else part.reshape(()) for part in (scale, offset)
        )
        np.broadcast_shapes(shape, scale.shape, offset.shape)
        return Scales(scale, offset, four_bit)

    def declared(self, index: int) -> Declared:
        tensor = self._graph.tensors[index]
        name = (tensor.name or b"").decode(errors="replace")
        with _undamaged(self._path, f"the tensor {name or index!r}"):
            shape, signature, data = _numbers(tensor.shape), _numbers(tensor.shapeSignature), self._data(tensor)
            if min(shape, default=0) < 0:
                raise ValueError(f"it has shape {shape}")
            # Only the program that loads a model knows where its external buffers lie.
            if (kind := TYPES.get(tensor.type)) not in DTYPES or getattr(tensor, "externalBuffer", False):
                return Declared(name, foreign=True)
            dtype, load = numpy_dtype(DTYPES[kind]), None
            needed = -(-math.prod(shape) * dtype.itemsize // (2 if kind == "INT4" else 1))
            if data.size and data.size < needed and not tensor.sparsity:
                raise ValueError(f"shape {shape} needs {needed:,} bytes, and it has {data.size:,}")
            if data.size or not needed:
                load = partial(self._load, name, data if tensor.sparsity else data[:needed], tensor, dtype)
            elif tensor.isVariable:  # as after a reset, for the floats that we take
                return Declared(name, dtype, shape, load=partial(np.zeros, shape, dtype))
            sizes = tuple("" if size < 0 else size for size in signature) if len(signature) == len(shape) else shape
            return Declared(name, dtype, sizes, None if "float" in dtype.name else self._scales(tensor), load, shape)

    def _load(self, name: str, data: Array, tensor: Any, dtype: DType) -> Array:
        with _undamaged(self._path, f"the tensor {name!r}"):
            return _unpacked(data, tensor, dtype)

    def _node(self, index: int, operator: Any) -> Node:
        with _undamaged(self._path, f"operator {index}"):
            if not 0 <= operator.opcodeIndex < self._model.OperatorCodesLength():
                raise ValueError(f"there is no operator code {operator.opcodeIndex}")
            code = schema.OperatorCodeT.InitFromObj(self._model.OperatorCodes(operator.opcodeIndex))
            kind = KINDS.get(number := max(code.builtinCode, code.deprecatedBuiltinCode), f"BUILTIN_{number}")
            kind = f"CUSTOM {(code.customCode or b'').decode(errors='replace')}" if kind == "CUSTOM" else kind
            inputs, outputs = (
                tuple("" if at == -1 else str(at) for at in _numbers(each))
                for each in (operator.inputs, operator.outputs)
            )
            options = operator.builtinOptions or operator.builtinOptions2
            attrs = vars(options) if options else {}
            if operator.customOptions is not None:
                attrs = {**attrs, "custom": bytes(operator.customOptions)}
            tensors = [self._graph.tensors[int(key)] for key in (*inputs, *outputs) if key in self._keys]
            table = self._model.Subgraphs(self._number).Operators(index)
            table = table.BuiltinOptions() if operator.builtinOptions else table.BuiltinOptions2()
            attrs = {**attrs, UNKNOWN: next(unknown_parts(options, table, tensors), None)}
            activation = ACTIVATIONS[attrs.get("fusedActivationFunction", 0)].lower().replace("_", "-")
            if kind in RECURRENT:  # their activation is applied within each step
                attrs, activation = {**attrs, "activation": activation}, "none"
        return Node(
            index, kind, inputs, outputs or ("",), attrs, "", activation, kind in RELABELS, kind in ("SHAPE", "RANK")
        )

    def network(self) -> Network:
        tensors = {str(index): self.declared(index) for index in range(len(self._graph.tensors))}
        nodes = [self._node(index, operator) for index, operator in enumerate(self._graph.operators or ())]
        inputs, outputs = ([str(at) for at in _numbers(each)] for each in (self._graph.inputs, self._graph.outputs))
        states = [str(index) for index, tensor in enumerate(self._graph.tensors) if tensor.isVariable]
        # After a run, an SVDF's state still shows the earlier steps that went into its output.
        shown = [key for node in nodes if node.kind == "SVDF" for key in node.inputs if key in states]
        return Network(self._path, "tflite", nodes, tensors | {"": Declared("")}, inputs, outputs, (), shown, states)


def read(path: str) -> Network:
    return checked(Reader(path).network())
