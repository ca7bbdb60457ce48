"""Operators that no layer of ours takes, as `onnx.reference` computes them."""

import warnings
from collections.abc import Callable
from importlib import import_module

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.model.onnx import shapes
from graph_validate.model.onnx.formulas import formula_of
from graph_validate.model.onnx.reader import onnx
from graph_validate.model.onnx.schemas import with_attrs
from graph_validate.model.recipes import has_values
from graph_validate.model.steps import Call
from graph_validate.model.tensors import FLOAT_NAMES, DType, Tensor, computed, is_float
from graph_validate.targets.base import refuse_if

OLDEST_ONNX = 1, 24  # as in pyproject.toml, which does not bind users who installed onnx themselves
SUMMING = "ScatterND", "ScatterElements", "Col2Im"


def _evaluator(call: Call, dtypes: list[DType]) -> Callable[..., list[Array]]:
    """Return a function that runs the operator in onnx.reference.

    It raises UnsupportedError where onnx.reference fails, or disagrees with ONNX's own shape inference.
    """
    installed = tuple(map(int, onnx.__version__.split(".")[:2]))
    refuse_if(
        installed < OLDEST_ONNX, f"onnx {onnx.__version__} computes some operators wrongly. Run: pip install -U onnx"
    )
    wanted, node, helper = [shape for shape, _ in shapes.within_limits(call)], shapes.node_of(call), onnx.helper
    names = list(map(shapes.input_name, call.operands))
    feeds = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in zip(names, dtypes, strict=True)
    ]
    graph = helper.make_graph([node], "operator", feeds, [onnx.ValueInfoProto(name=name) for name in node.output])
    try:
        evaluator = import_module("onnx.reference").ReferenceEvaluator(graph, {"": call.attr(".opset")})
    except Exception as error:  # onnx.reference's errors have no common base
        raise UnsupportedError(f"onnx.reference has no {call.node.kind} of this opset: {str(error)[:100]}") from None

    def run(*arrays: Array) -> list[Array]:
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                results: list[Array] = evaluator.run(None, dict(zip(names, arrays, strict=True)))
        except MemoryError:
            raise
        except Exception as error:
            raise UnsupportedError(f"onnx.reference cannot compute it: {str(error.__cause__ or error)[:200]}") from None
        for result, shape in zip(results, wanted, strict=True):
            numbers = isinstance(result, np.ndarray | np.generic) and result.dtype.kind not in "OSUc"
            refuse_if(not numbers, "Its output is no tensor of numbers.")
            refuse_if(shape not in (None, result.shape), f"onnx.reference gives it shape {result.shape}, not {shape}.")
        return results

    return run


def outputs(call: Call, jumps: bool) -> list[Tensor]:
    operands = list(call.operands.values())
    run = _evaluator(call, [each.dtype for each in operands])
    results = run(*(each.value for each in operands)) if has_values(*operands) else None

    def output(slot: int) -> Tensor:
        def compute(*arrays: Array) -> Array:
            return run(*arrays)[slot]

        if results:
            tensor = computed(compute, *operands, jumps=jumps, monotonic=True, result=results[slot])
        else:
            shape, dtype = shapes.within_limits(call)[slot]
            if shape is None or dtype is None:
                raise UnsupportedError("Its shape depends on the values of an input.")
            tensor = Tensor(shape, dtype, compute, tuple(operands), monotonic=not jumps)
        tensor.formula = formula_of(call)
        return tensor

    return list(map(output, range(len(call.outputs))))


def in_float64(call: Call) -> Callable[..., Array]:
    dtype, wide = call[0].dtype, np.dtype(np.float64)
    refuse_if(dtype.name not in FLOAT_NAMES, f"We have no limits for {dtype.name}.")
    run = _evaluator(call, [wide if is_float(each.dtype) else each.dtype for each in call.operands.values()])
    return lambda *arrays: np.asarray(run(*(each.astype(wide) if is_float(each.dtype) else each for each in arrays))[0])


def summing(call: Call) -> Tensor:
    """Compute an operator that only sums. Its limit is any sum's: the count of terms times the sum of their sizes."""
    reduction, dtype = call.attr("reduction"), call[0].dtype
    refuse_if(
        not is_float(dtype) or (call.node.kind.startswith("Scatter") and reduction not in ("add", "mean")),
        f"No layer of ours stands for {call.node.kind}.",
    )
    function = in_float64(call)
    count = in_float64(with_attrs(call, {"reduction": "add"})) if reduction == "mean" else function

    def slack(unit: float, y: Array, *arrays: Array) -> Array:
        terms = count(*(np.ones_like(x) if is_float(x.dtype) else x for x in arrays))
        sizes = function(*(np.abs(x) if is_float(x.dtype) else x for x in arrays))
        return np.asarray(unit * ((terms + len(arrays)) * sizes + np.abs(y)))

    return computed(lambda *arrays: function(*arrays).astype(dtype), *call.operands.values(), slack=slack)
