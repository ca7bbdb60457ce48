"""Operators that no layer of ours takes, as `onnx.reference` computes them."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.devices.warm import warm
from graph_validate.model import recipes
from graph_validate.model.onnx.reader import dtype_of, onnx
from graph_validate.model.steps import Call
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, computed, is_float, known
from graph_validate.reference.bounds import F32_ULPS
from graph_validate.targets.base import refuse_if
from graph_validate.targets.hosted import HostedBackend

_MOVING = """Concat Slice Split Transpose Gather GatherElements GatherND Expand Tile Pad Where Trilu Compress Identity
    DepthToSpace SpaceToDepth ReverseSequence CenterCropPad ScatterND ScatterElements Scatter TensorScatter"""
_PICKING = """Min Max ReduceMin ReduceMax GlobalMaxPool Abs Neg Relu Clip ThresholdedRelu Cast CastLike Constant
    ConstantOfShape EyeLike OneHot"""
_JUMPING = """Floor Ceil Round Sign Hardmax ArgMax ArgMin TopK NonZero Unique IsNaN IsInf Equal Greater Less
    GreaterOrEqual LessOrEqual"""
_LOGIC = "And Or Not Xor BitShift BitwiseAnd BitwiseOr BitwiseNot BitwiseXor"
EXACT = frozenset(f"{_MOVING} {_PICKING} {_JUMPING} {_LOGIC}".split())
JUMPING = frozenset((*_JUMPING.split(), "ThresholdedRelu", "Mod"))
_WHOLE = (
    "Add Sub Mul Div Mod Pow Sum Range CumSum CumProd ReduceSum ReduceProd ReduceL1 MatMul MatMulInteger ConvInteger"
)
EXACT_IN_WHOLE_NUMBERS = frozenset(_WHOLE.split())
ROUNDED_ONCE = frozenset(("Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal"))  # as IEEE 754 has it, on every processor
_SMOOTH = "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Softplus Softsign Elu Selu Celu Mish Log1p Expm1"
SMOOTH = frozenset(_SMOOTH.split())
SUMMING = "CumSum", "Einsum", "ScatterND", "ScatterElements", "Col2Im"
RANDOM = "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"


def _graph(call: Call, dtypes: list[Any]) -> Any:
    """Of this operator alone."""
    node, helper = call.attr(".node"), onnx.helper
    keys = [call.node.inputs[place] for place in call.operands]
    types = dict(zip(keys, map(helper.np_dtype_to_tensor_dtype, map(np.dtype, dtypes)), strict=True))
    feeds = [helper.make_tensor_value_info(key, kind, None) for key, kind in types.items()]
    return helper.make_graph([node], "operator", feeds, [onnx.ValueInfoProto(name=key) for key in node.output if key])


def _evaluator(call: Call, dtypes: list[Any]) -> Callable[..., list[Any]]:
    node, model, graph = call.attr(".node"), call.attr(".model"), _graph(call, dtypes)
    keys = [call.node.inputs[place] for place in call.operands]
    opsets = {each.domain: each.version for each in model.opset_import} | {node.domain: call.attr(".opset")}
    evaluator = import_module("onnx.reference").ReferenceEvaluator(graph, opsets, list(model.functions))

    def run(*arrays: Array) -> list[Any]:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = iter(evaluator.run(None, dict(zip(keys, arrays, strict=True))))
        return [next(results) if key else np.zeros(0) for key in node.output]

    return run


def outputs(call: Call) -> list[Tensor]:
    """Raises UnsupportedError where it has no such operator, and whatever else where that does not take the tensors."""
    operands = list(call.operands.values())
    try:
        run = _evaluator(call, [each.dtype for each in operands])
    except Exception as error:  # its errors have no common base
        raise UnsupportedError(f"onnx.reference has no {call.node.kind} of this opset: {str(error)[:100]}") from None
    results = run(*(each.value for each in operands))
    if not all(isinstance(each, np.ndarray | np.generic) and each.dtype.kind not in "OSUc" for each in results):
        raise UnsupportedError("Its output is no tensor of numbers.")

    def output(slot: int) -> Tensor:
        jumps = call.node.kind in JUMPING
        return computed(lambda *arrays: run(*arrays)[slot], *operands, jumps=jumps, result=results[slot])

    return list(map(output, range(len(results))))


def by_the_runtime(call: Call) -> list[Tensor]:
    """For ONNX Runtime's own operators. It is what may be under test, so nothing is judged by these values."""
    model, operands = call.attr(".model"), call.operands
    graph, feeds = (
        _graph(call, [each.dtype for each in operands.values()]),
        {call.node.inputs[at]: operands[at].value for at in operands},
    )
    alone = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )
    try:
        host = warm("operators of a model", lambda: HostedBackend("graph_validate.model.onnx.runner", "", None, 1))
        results = iter(host.set_up("compute_alone", alone.SerializeToString(), feeds))
    except TargetError as error:
        raise UnsupportedError(str(error)) from None
    return [known(next(results) if key else []) for key in call.node.outputs]


def is_exact(call: Call) -> bool:
    kind, dtypes = call.node.kind, [each.dtype for each in call.operands.values()]
    floats = any(map(is_float, dtypes))
    if call.attr(".domain") or (floats and call.attr("reduction") in ("add", "mul")):
        return False
    if kind == "TopK" and not call.attr("sorted", 1):  # the order is the runtime's own
        return False
    if kind in ("Cast", "CastLike"):  # runtimes round into the small floats in ways of their own
        wanted = dtype_of(call.attr("to")) if kind == "Cast" else dtypes[1]
        return wanted is not None and wanted.kind in "biuf" and (wanted.itemsize > 1 or not is_float(wanted))
    return (
        kind in EXACT
        or (kind == "Mod" and bool(call.attr("fmod")))
        or (kind in ROUNDED_ONCE and not call.live)
        or (kind in EXACT_IN_WHOLE_NUMBERS and not floats)
        or (kind == "Range" and _is_whole(call))
    )


def _is_whole(call: Call) -> bool:
    return all((each.value == np.rint(each.value)).all() for each in call.operands.values())


def smooth(call: Call) -> Tensor:
    run = _evaluator(call, [np.float64])
    return recipes.approximate(lambda x: run(x)[0], call[0], floor=call.node.kind not in ("Log1p", "Expm1"))


def _in_float64(call: Call, limit: Callable[..., Array]) -> Tensor:
    """`limit` is in units of rounding. It gets the operator as a function, and then the values of its inputs."""
    operands, dtype = list(call.operands.values()), call[0].dtype
    refuse_if(dtype.name not in FLOAT_NAMES, f"We have no limits for {dtype.name}.")
    run = _evaluator(call, [np.float64 if each.dtype == dtype else each.dtype for each in operands])

    def wide(*arrays: Array) -> Array:
        return np.asarray(run(*(each.astype(np.float64) if each.dtype == dtype else each for each in arrays))[0])

    def slack(unit: float, y: Array, *arrays: Array) -> Array:
        return np.asarray(unit * (limit(wide, *arrays) + np.abs(y)))

    result = computed(lambda *arrays: wide(*arrays).astype(dtype), *operands, slack=slack)
    result.mixes = True
    return result


def summing(call: Call) -> Tensor:
    """A sum of products, with the limit of any: its count of terms, times the sum of their sizes."""
    refuse_if(is_exact(call) or call.attr("reduction") == "mul", f"No layer of ours stands for {call.node.kind}.")

    def limit(function: Callable[..., Array], *arrays: Array) -> Array:
        terms, sizes = (
            function(*(change(x) if is_float(x.dtype) else x for x in arrays)) for change in (np.ones_like, np.abs)
        )
        return np.asarray((terms + len(arrays)) * sizes)

    return _in_float64(call, limit)


def interpolated(call: Call) -> Tensor:
    """As for our bilinear resize, a rounded coordinate moves a result by up to the image's range."""
    return _in_float64(
        call, lambda function, x, *_: F32_ULPS * np.abs(x).max().astype(np.float64) * (1 + max(x.shape[-2:]))
    )
