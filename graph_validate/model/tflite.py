"""Read a .tflite model, and run it for its activations. In a host process, as a damaged model can crash LiteRT."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError, TargetError, UnsupportedError
from graph_validate.files.convert import read_values
from graph_validate.files.formats import open_tensor, reading
from graph_validate.model.operators import Operator
from graph_validate.targets.base import Backend, refuse_if
from graph_validate.targets.litert.model import TENSOR_TYPES, interpreter, schema

_TYPES = {getattr(schema.TensorType, theirs): ours for ours, theirs in TENSOR_TYPES.items()}
_WINDOW_OPTIONS = {
    "strideH": "stride-y",
    "strideW": "stride-x",
    "dilationHFactor": "dilation-y",
    "dilationWFactor": "dilation-x",
}


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


def _quantisation(tensor: Any, prefix: str) -> dict[str, Any]:
    scales = tensor.quantization and tensor.quantization.scale
    refuse_if(scales is None or not len(scales), "It has integer tensors with no scales.")
    offsets = set(map(int, tensor.quantization.zeroPoint if tensor.quantization.zeroPoint is not None else ())) or {0}
    refuse_if(len(offsets) > 1, "Its offsets differ between channels.")
    return {
        f"{prefix}scale": [float(scale) for scale in scales] if len(scales) > 1 else float(scales[0]),
        f"{prefix}offset": offsets.pop(),
    }


class _Parts(NamedTuple):
    """One operator, in LiteRT's schema."""

    options: Any
    activation: str
    specs: dict[str, Any]  # by role, and "output"
    tensors: dict[str, Array]


def _weights(parts: _Parts) -> dict[str, Any]:
    x, w, y = (parts.specs[role] for role in ("input", "weights", "output"))
    quantised = _TYPES[x.type] != "f32"
    refuse_if(not quantised and w.type != x.type, "It is hybrid: float input with quantised weights.")
    packed = w.type not in _TYPES or w.sparsity or getattr(parts.options, "weightsFormat", 0)
    refuse_if(packed, "Its weights are packed or sparse.")
    scales = _quantisation(w, "weights-") | _quantisation(y, "output-") if quantised else {}
    return {"activation": parts.activation, "weights-type": _TYPES[w.type], **scales}


def _depthwise(parts: _Parts) -> dict[str, Any]:
    steps = {ours: getattr(parts.options, theirs) for theirs, ours in _WINDOW_OPTIONS.items()}
    return (
        _weights(parts) | steps | {"padding-mode": "same" if parts.options.padding == schema.Padding.SAME else "valid"}
    )


def _conv(parts: _Parts) -> dict[str, Any]:
    return _depthwise(parts) | {"groups": parts.tensors["input"].shape[3] // parts.tensors["weights"].shape[3]}


def _fully_connected(parts: _Parts) -> dict[str, Any]:
    keys = _weights(parts)
    parts.tensors["input"] = parts.tensors["input"].reshape(-1, parts.tensors["weights"].shape[1])
    return keys


# For each of LiteRT's operators: our layer, and its keys.
_READERS: dict[str, tuple[str, Callable[[_Parts], dict[str, Any]]]] = {
    "CONV_2D": ("conv", _conv),
    "DEPTHWISE_CONV_2D": ("depthwise", _depthwise),
    "FULLY_CONNECTED": ("fully-connected", _fully_connected),
    "SPACE_TO_DEPTH": ("space-to-depth", lambda parts: {"block-size": parts.options.blockSize}),
}


class ModelReader(Backend):
    def __init__(self, path: str) -> None:
        self._path = path
        try:
            with open(path, "rb") as file:
                content = file.read()
            self._interpreter = interpreter.Interpreter(
                model_content=content,
                experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
                experimental_preserve_all_tensors=True,
            )
            self._model = schema.ModelT.InitFromPackedBuf(content, 0)
            self._graph = self._model.subgraphs[0]
        except Exception as error:  # a damaged flatbuffer raises whatever its garbage leads to
            raise InputError(f"{path} is not a model that LiteRT can load: {error}") from None

    def _input(self, details: dict[str, Any], spec: str | None, rng: np.random.Generator) -> Array:
        shape, dtype = tuple(map(int, details["shape"])), np.dtype(details["dtype"])
        if spec is None:
            if dtype.kind in "iu" and dtype.itemsize <= 2:
                return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
            return (rng.standard_normal(shape) if dtype.kind == "f" else np.zeros(shape)).astype(dtype)
        source, data_type = open_tensor(spec), _TYPES.get(self._graph.tensors[details["index"]].type, dtype.name)
        if source.shape is not None and [size for size in source.shape if size != 1] != [
            size for size in shape if size != 1
        ]:
            raise source.error(f"has shape {source.shape}; the model's input has shape {shape}.")
        with reading(source.label):
            return read_values(source, shape, data_type, "input")[0]

    def operators(self, input_spec: str | None, seed: int) -> list[Operator]:
        rng = np.random.default_rng(seed)
        try:
            self._interpreter.allocate_tensors()
            for index, details in enumerate(self._interpreter.get_input_details()):
                self._interpreter.set_tensor(details["index"], self._input(details, None if index else input_spec, rng))
            self._interpreter.invoke()
        except RuntimeError as error:
            raise TargetError(f"LiteRT cannot run {self._path} for its activations: {error}") from None
        producers = {
            int(tensor): index for index, operator in enumerate(self._graph.operators) for tensor in operator.outputs
        }
        return [self._operator(index, operator, producers) for index, operator in enumerate(self._graph.operators)]

    def _operator(self, index: int, operator: Any, producers: dict[int, int]) -> Operator:
        code = self._model.operatorCodes[operator.opcodeIndex]
        name = _names(schema.BuiltinOperator).get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
        activation = _names(schema.ActivationFunctionType)[
            getattr(operator.builtinOptions, "fusedActivationFunction", 0)
        ]
        layer = _READERS[name][0] if name in _READERS else name.lower().replace("_", "-")
        try:
            refuse_if(name not in _READERS, f"{name} is none of the layers that can be validated in a model.")
            refuse_if(
                activation not in ("NONE", "RELU", "RELU6"), f"Its activation, {activation}, cannot be validated."
            )
            keys, tensors = self._case(name, operator, activation.lower())
        except UnsupportedError as error:
            return Operator(index, layer, activation, refusal=str(error))
        source = int(operator.inputs[0])
        origin = producers.get(source, (self._graph.tensors[source].name or b"").decode(errors="replace"))
        return Operator(index, layer, activation, None, keys, tensors, origin)

    def _case(self, name: str, operator: Any, activation: str) -> tuple[dict[str, Any], dict[str, Array]]:
        roles = zip(("input", "weights", "bias"), operator.inputs, strict=False)
        indices = {role: int(at) for role, at in roles if at >= 0}
        specs = {role: self._graph.tensors[at] for role, at in {**indices, "output": operator.outputs[0]}.items()}
        x, y = specs["input"], specs["output"]
        refuse_if(
            x.type not in _TYPES or y.type != x.type, "Its input and output are not of one type that can be validated."
        )
        keys = {"type": _TYPES[x.type]} | ({} if _TYPES[x.type] == "f32" else _quantisation(x, ""))
        tensors = {role: self._interpreter.get_tensor(at) for role, at in indices.items()}
        return keys | _READERS[name][1](_Parts(operator.builtinOptions, activation, specs, tensors)), tensors


open_backend = ModelReader
