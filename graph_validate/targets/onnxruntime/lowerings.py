"""Each layer as one of ONNX's operators, or one of ONNX Runtime's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.base import refuse_if
from graph_validate.targets.library import pad_value, refuse_own_scales, slices_of
from graph_validate.targets.onnxruntime import weighted
from graph_validate.targets.onnxruntime.node import (
    MICROSOFT,
    ONNX,
    Node,
    pads_and_strides,
    refuse_16_bit_codes,
    refuse_codes,
    with_quant,
)

QUANTISED = "Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool"  # each has a QLinear form
SELECTING = "Min", "Max", "MaxPool", "ReduceMax", "Resize"  # these work on the codes as they are
CAST_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10}
COORDINATES = {"half-pixel": "half_pixel", "align-corners": "align_corners", "asymmetric": "asymmetric"}


def _longs(**lists: Any) -> dict[str, Array]:
    return {name: np.array(values, np.int64) for name, values in lists.items()}


def _node(operator: str, layer: Layer, opset: int = 17, constants: Tensors | None = None, **attributes: Any) -> Node:
    """Return a node whose inputs are the layer's tensors in their order, and then the `constants`."""
    refuse_if(len({spec.type for spec in layer.inputs.values()}) > 1, "ONNX Runtime takes operands of one type.")
    refuse_16_bit_codes(layer)
    if layer.quantised and operator in QUANTISED:
        return Node(f"QLinear{operator}", with_quant(*layer.specs), attributes | {"domain": MICROSOFT})
    if operator in SELECTING:
        refuse_own_scales(layer, ONNX)
    else:
        refuse_codes(layer)
    return Node(operator, (*layer.inputs, *(constants or ())), attributes, constants or {}, opset=opset)


def _as(operator: str, *names: str, **settings: Any) -> Callable[[Layer, Tensors], Node]:
    """Return a lowering to `operator`. `names` are keys of the layer that it takes as attributes of the same name."""
    return lambda layer, operands: _node(operator, layer, **settings, **{name: layer.attrs[name] for name in names})


def _clip(layer: Layer, operands: Tensors) -> Node:
    refuse_codes(layer)
    limits = {
        name: np.array(layer.attrs.get(name, usual), layer.input.dtype) for name, usual in (("min", 0), ("max", 6))
    }
    return _node("Clip", layer, constants=limits)


def _convert(layer: Layer, operands: Tensors) -> Node:
    x, y = layer.input, layer.output
    if not (x.quant or y.quant):
        return Node("Cast", ("input",), {"to": CAST_TYPES[y.dtype.name]})
    refuse_if("f16" in (x.type, y.type), "ONNX would want the scale in f16.")
    dequantise = Node("DequantizeLinear", with_quant("input"), opset=21)
    before = {"real": dequantise} if x.quant else {}
    quantise = Node("QuantizeLinear", (*(before or ["input"]), *with_quant("output")), before=before, opset=21)
    return quantise if y.quant else dequantise


def _prelu(layer: Layer, operands: Tensors) -> Node:
    refuse_if(layer.input.shape != layer.output.shape, "ONNX's PRelu broadcasts only its slopes.")
    return _node("PRelu", layer)


def _softmax(operator: str, layer: Layer, operands: Tensors) -> Node:
    refuse_if(layer.attrs["beta"] != 1, f"ONNX's {layer.operator} has no beta.")
    node = _node(operator, layer, axis=layer.attrs["axis"])
    # Before opset 13, softmax summed over all later axes too.
    return node._replace(attributes={**node.attributes, "opset": 13}) if layer.quantised else node


def _pool(operator: str, layer: Layer, operands: Tensors) -> Node:
    attrs = layer.attrs
    window = {"kernel_shape": [attrs["pool-height"], attrs["pool-width"]], "ceil_mode": int(attrs["ceil-mode"])}
    counted = {"count_include_pad": int(attrs["count-padding"])} if operator == "AveragePool" else {}
    # From opset 22 on, a window that would start past the input is dropped.
    return _node(operator, layer, 22, None, **window, **counted, **pads_and_strides(layer))


def _resize(layer: Layer, operands: Tensors) -> Node:
    mode = layer.attrs.get("nearest-mode")
    modes = {"mode": "nearest", "nearest_mode": mode.replace("-", "_")} if mode else {"mode": "linear"}
    node = _node(
        "Resize", layer, 19, None, coordinate_transformation_mode=COORDINATES[layer.attrs["coordinates"]], **modes
    )
    (*_, height, width), sizes = map(layer.input.length, "nchw"), list(map(layer.output.length, "nchw"))
    factors = layer.attrs.get("factor-y"), layer.attrs.get("factor-x")
    if not any(factors):
        return node._replace(inputs=("input", "", "", "sizes"), constants=_longs(sizes=sizes))
    scales = np.array([1, 1, factors[0] or sizes[2] / height, factors[1] or sizes[3] / width], np.float32)
    theirs = (scales[2:] * np.array([height, width], np.float32)).astype(int).tolist()
    refuse_if(theirs != sizes[2:], f"ONNX's Resize takes sizes or factors, and these factors give the size {theirs}.")
    return node._replace(inputs=("input", "", "scales"), constants={"scales": scales})


def _reduce(operator: str, layer: Layer, operands: Tensors) -> Node:
    return _node(operator, layer, 18, _longs(axes=layer.attrs["axes"]), keepdims=int(layer.attrs["keep-dims"]))


def _norm(operator: str, opset: int, layer: Layer, operands: Tensors) -> Node:
    """Exporters write ones for weights that a norm lacks, and zeros for a bias that the operator needs."""
    attrs, is_by_channel = layer.attrs, operator in ("BatchNormalization", "GroupNormalization")
    refuse_if(operator == "RMSNormalization" and "bias" in operands, f"ONNX's {operator} has no bias. Add --no-bias.")
    refuse_if("mean" in operands and layer.input.column_axis != 1, f"ONNX's {operator} has its channels on axis 1.")
    shape = layer.input.matrix_shape[1:] if is_by_channel else layer.input.shape[attrs["axis"] :]
    usual = {"weights": 1, "bias": 0} if is_by_channel else {"weights": 1}
    constants = {
        role: np.full(shape, value, layer.input.dtype) for role, value in usual.items() if role not in operands
    }
    own = {"num_groups": attrs["groups"]} if "groups" in attrs else {} if is_by_channel else {"axis": attrs["axis"]}
    inputs = tuple(role for role in layer.roles if role in layer.inputs or role in constants)
    return Node(operator, inputs, {"epsilon": attrs["epsilon"], **own}, constants, opset=opset)


def _matmul(layer: Layer, operands: Tensors) -> Node:
    refuse_16_bit_codes(layer)
    names, before = [], {}
    for role, spec in layer.inputs.items():
        names.append(f"transposed-{role}" if layer.attrs[f"transpose-{role}"] else role)
        if names[-1] != role:  # exporters write a Transpose too. ONNX Runtime folds it into a float product
            *leading, rows, columns = range(len(spec.shape))
            before[names[-1]] = Node("Transpose", (role,), {"perm": [*leading, columns, rows]})
    if layer.output.type == "int32":
        return Node("MatMulInteger", (*names, "input-offset", "other-offset"), before=before)
    if not layer.quantised:
        return Node("MatMul", tuple(names), before=before)
    inputs = names[0], *with_quant("input")[1:], names[1], *with_quant("other", "output")[1:]
    return Node("QLinearMatMul", inputs, before=before)


def _attention(layer: Layer, operands: Tensors) -> Node:
    attrs, queries, keys = layer.attrs, layer.input.shape[2], layer.inputs["key"].shape[2]
    refuse_if(attrs["causal"] and queries != keys, "With no cache, ONNX's first causal query sees only the first key.")
    mask = layer.inputs["mask"].shape if "mask" in layer.inputs else (queries, keys)
    refuse_if(mask[-2:] != (queries, keys), "ONNX Runtime broadcasts no mask over the queries or the keys.")
    refuse_if("window" in attrs, "ONNX's Attention has no window.")
    settings = {"is_causal": int(attrs["causal"]), "scale": attrs["score-scale"], "softcap": attrs.get("softcap", 0.0)}
    return _node("Attention", layer, 23, **settings)


def _pad(layer: Layer, operands: Tensors) -> Node:
    attrs = layer.attrs
    refuse_if(attrs["pad-mode"] == "symmetric", "ONNX has no symmetric padding.")
    constants = _longs(pads=[*attrs["pad-before"], *attrs["pad-after"]]) | {"value": pad_value(layer)}
    return Node("Pad", ("input", *constants), {"mode": attrs["pad-mode"]}, constants)


def _concat(layer: Layer, operands: Tensors) -> Node:
    axis = {"axis": layer.attrs["axis"]}
    if all(spec.quant == layer.output.quant for spec in layer.inputs.values()):
        return Node("Concat", tuple(layer.inputs), axis)
    refuse_16_bit_codes(layer)
    return Node("QLinearConcat", with_quant("output", *layer.inputs), axis | {"domain": MICROSOFT})


def _slice(layer: Layer, operands: Tensors) -> Node:
    parts, sizes = slices_of(layer), layer.input.shape
    ends = [part.stop if part.stop >= 0 else -size - 1 for part, size in zip(parts, sizes, strict=True)]
    lists = _longs(
        starts=[part.start for part in parts], ends=ends, axes=range(len(parts)), steps=[part.step for part in parts]
    )
    return Node("Slice", ("input", *lists), {}, lists)


def _moving(operator: str, attributes: Callable[[Layer], dict[str, Any]]) -> Callable[[Layer, Tensors], Node]:
    return lambda layer, operands: Node(operator, tuple(layer.inputs), attributes(layer))


_SAME_NAME = "relu", "sigmoid", "tanh", "erf", "exp", "log", "sqrt", "abs", "neg", "add", "sub", "mul", "div", "pow"
LOWERINGS: dict[str, Callable[[Layer, Tensors], Node]] = {
    "conv": weighted.conv,
    "depthwise": weighted.conv,
    "fully-connected": weighted.fully_connected,
    "transposed-conv": weighted.transposed_conv,
    "matmul": _matmul,
    "max-pool": partial(_pool, "MaxPool"),
    "average-pool": partial(_pool, "AveragePool"),
    "resize-bilinear": _resize,
    "resize-nearest": _resize,
    **{name: _as(name.title()) for name in (*_SAME_NAME, "sin", "cos")},
    "relu6": _clip,
    "clip": _clip,
    "leaky-relu": _as("LeakyRelu", "alpha"),
    "hard-sigmoid": _as("HardSigmoid", "alpha", "beta"),
    "hard-swish": _as("HardSwish"),
    "swish": _as("QuickGelu", "alpha", domain=MICROSOFT),  # ONNX Runtime fuses x * sigmoid(x) into this
    "gelu": _as("Gelu", opset=20),
    "gelu-tanh": _as("Gelu", opset=20, approximate="tanh"),
    "convert": _convert,
    "minimum": _as("Min"),
    "maximum": _as("Max"),
    "prelu": _prelu,
    "softmax": partial(_softmax, "Softmax"),
    "log-softmax": partial(_softmax, "LogSoftmax"),
    "attention": _attention,
    "mean": partial(_reduce, "ReduceMean"),
    "sum": partial(_reduce, "ReduceSum"),
    "reduce-max": partial(_reduce, "ReduceMax"),
    "layer-norm": partial(_norm, "LayerNormalization", 17),
    "rms-norm": partial(_norm, "RMSNormalization", 23),
    "group-norm": partial(_norm, "GroupNormalization", 21),
    "batch-norm": partial(_norm, "BatchNormalization", 17),
    "pad": _pad,
    "concat": _concat,
    "transpose": _moving(
        "Transpose", lambda layer: {"perm": [at % len(layer.input.shape) for at in layer.attrs["perm"]]}
    ),
    "slice": _slice,
    "gather": _moving("Gather", lambda layer: {"axis": layer.attrs["axis"]}),
    "space-to-depth": _moving("SpaceToDepth", lambda layer: {"blocksize": layer.attrs["block-size"]}),
    "depth-to-space": _moving(
        "DepthToSpace",
        lambda layer: {"blocksize": layer.attrs["block-size"], "mode": layer.attrs["block-order"].upper()},
    ),
    "debug": _moving("Identity", lambda layer: {}),
}
# A formula's steps may also be these operators.
# ONNX lacks expm1 and log1p, and what exporters write for them is inaccurate near zero.
STEPS: dict[str, Callable[[Layer, Tensors], Node]] = {
    **LOWERINGS,
    **{name: _as(name.title()) for name in ("atan", "floor", "less", "equal")},
    "rint": _as("Round"),
    "less-equal": _as("LessOrEqual"),
    "square": lambda layer, operands: _node("Pow", layer, constants={"two": np.array(2, layer.input.dtype)}),
    "rsqrt": lambda layer, operands: Node("Reciprocal", ("root",), before={"root": _node("Sqrt", layer)}),
    "where": lambda layer, operands: Node("Where", ("condition", "input", "other")),
    "cumsum": lambda layer, operands: _node("CumSum", layer, constants=_longs(axis=layer.attrs["axis"])),
    "reshape": lambda layer, operands: Node("Reshape", ("input", "shape"), {}, _longs(shape=layer.output.shape)),
}
