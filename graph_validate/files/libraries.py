"""The formats that are read through their own libraries: safetensors, GGUF, and ONNX's TensorProto."""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import Array, Shape, numpy_dtype
from graph_validate.core.errors import InputError, install_hint
from graph_validate.files.source import OPEN_ARCHIVES, ArraySource, Source, picked, undamaged, version_of

# A TensorProto has no mark. It starts with its sizes, its type, and the tag of its name or of its values.
_SIZE, _TYPE_AND_MORE = rb"\x08[\x80-\xff]{0,4}[\x00-\x7f]", rb"\x10[\x01-\x1f][\x22\x2a\x3a\x42\x4a\x52\x5a]"
_TENSOR_PROTO = re.compile(rb"(?:%b)+%b" % (_SIZE, _TYPE_AND_MORE))
# With no sizes, or packed ones, that start is too short to tell it from a raw dump.
_BARE_TENSOR_PROTO = re.compile(rb"(?s)(?:\x0a.{2,31}?)?%b" % _TYPE_AND_MORE)
_SAFETENSORS_FP8 = {"F8_E4M3": "f8e4m3", "F8_E5M2": "f8e5m2"}


def is_safetensors(head: bytes) -> bool:
    """Whether the file starts with the length of a JSON header, and then the header."""
    return head[4:8] == bytes(4) and re.match(rb'\{\s*"', head[8:]) is not None


def is_tensor_proto(path: str, head: bytes) -> bool:
    return bool(_TENSOR_PROTO.match(head) or (path.lower().endswith(".pb") and _BARE_TENSOR_PROTO.match(head)))


@lru_cache(maxsize=OPEN_ARCHIVES)
def _safetensors(path: str, version: object) -> tuple[Any, Collection[str]]:
    with undamaged(path):
        file = import_module("safetensors").safe_open(path, "numpy")
        return file, dict.fromkeys(file.keys())


def safetensors_names(path: str) -> Collection[str]:
    return _safetensors(path, version_of(path))[1]


class SafetensorsSource(Source):
    def __init__(self, path: str, name: str | None) -> None:
        self._file, names = _safetensors(path, version_of(path))
        with undamaged(path):
            self._name = picked(path, names, name)
            self.label, entry = f"{path}:{self._name}", self._file.get_slice(self._name)
        self._path, self._fp8 = path, _SAFETENSORS_FP8.get(entry.get_dtype())
        if not self._fp8 and not re.fullmatch(r"B?F(16|32|64)|[IU]\d+|BOOL", entry.get_dtype()):
            raise self.error(f"holds {entry.get_dtype()} values, which no type of ours has. Save it as float32.")
        self.claim_shape(tuple(entry.get_shape()))

    def _fp8_values(self, data_type: str) -> Array:
        """Read fp8 values from where the header says they are, since the library gives them only to PyTorch."""
        with open(self._path, "rb") as file:
            start, end = json.loads(file.read(int.from_bytes(file.read(8), "little")))[self._name]["data_offsets"]
            return np.fromfile(file, np.uint8, end - start, offset=start).view(numpy_dtype(data_type))

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        numpy_dtype("bf16")  # makes the name bfloat16 known to numpy
        with undamaged(self.label):
            array = self._fp8_values(self._fp8) if self._fp8 else self._file.get_tensor(self._name)
        return ArraySource(self.label, array).chunks(shape, data_type)


@lru_cache(maxsize=OPEN_ARCHIVES)
def _gguf_tensors(path: str, version: object) -> dict[str, Any]:
    try:
        gguf = import_module("gguf")
    except ImportError:
        raise InputError(f"{path} is a GGUF file, and reading one needs gguf. {install_hint('gguf')}") from None
    with undamaged(path):
        reader = gguf.GGUFReader(path)
    if reader.byte_order == "S":
        raise InputError(f"{path} is big-endian. Convert it with gguf-convert-endian.")
    return {tensor.name: tensor for tensor in reader.tensors}


def open_gguf(path: str, name: str | None) -> Source:
    tensors = _gguf_tensors(path, version_of(path))
    tensor = tensors[name := picked(path, tensors, name)]
    kind = tensor.tensor_type.name.lower()
    source = ArraySource(f"{path}:{name}", tensor.data.view(numpy_dtype(kind)) if kind == "bf16" else tensor.data)
    if kind != "bf16" and tensor.data.dtype == np.uint8:
        if kind not in BLOCK_FORMATS:
            raise source.error(f"holds blocks of {kind}. The formats are {', '.join(BLOCK_FORMATS)}.")
        source.block_format = kind
    return source


def _onnx(path: str) -> Any:
    try:
        return import_module("onnx")
    except ImportError:
        raise InputError(
            f"{path} is an ONNX tensor, and reading one needs onnx. {install_hint('onnxruntime')}"
        ) from None


def tensor_proto_name(path: str) -> str:
    with undamaged(path):
        return str(_onnx(path).load_tensor(path, format="protobuf").name)


def open_tensor_proto(path: str, name: str | None) -> Source:
    onnx = _onnx(path)
    with undamaged(path):
        proto = onnx.load_tensor(path, format="protobuf")
        picked(path, [proto.name], name)
        if onnx.external_data_helper.uses_external_data(proto):
            raise InputError(f"{path} keeps its values in another file. Save the tensor with its data inside.")
        return ArraySource(path, onnx.numpy_helper.to_array(proto))
