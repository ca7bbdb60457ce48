"""Make the steps that compute. Wherever one takes a node, it also takes a number or an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from graph_validate.core.dtypes import FLOATS, Shape, numpy_dtype
from graph_validate.formulas.graph import COMPARISONS, FUNCTIONS, Node


def constant(values: Any, data_type: str) -> Node:
    """Make a constant. The node keeps the exact values, which a kernel may round."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"a formula computes with real numbers, not {array.dtype.name} values")
    return Node("constant", (), array.shape, data_type, {"value": array.astype(np.float64)})


def common_type(operands: Sequence[Any], real: bool = False) -> str:
    """Return the narrowest float type among the operands. With none, it is f32 if a result may be no whole number."""
    types = {each.type for each in operands if isinstance(each, Node)}
    if floats := types & FLOATS.keys():
        return min(floats, key=lambda name: FLOATS[name].precision)
    kinds = {np.asarray(each).dtype.kind for each in operands if not isinstance(each, Node)}
    if real or "f" in kinds:
        return "f32"
    return "int64" if "int64" in types else "bool" if types <= {"bool"} and kinds <= {"b"} else "int32"


def converted(x: Any, data_type: str) -> Node:
    if not isinstance(x, Node):
        return constant(x, data_type)
    return x if x.type == data_type else Node("convert", (x,), x.shape, data_type)


def as_node(x: Any) -> Node:
    return x if isinstance(x, Node) else constant(x, common_type([x]))


def reshaped(x: Node, shape: Shape) -> Node:
    if x.primitive == "constant":
        return constant(x.attrs["value"].reshape(shape), x.type)
    source = x.inputs[0] if x.primitive == "reshape" and not x.applied else x
    return source if source.shape == shape else Node("reshape", (source,), shape, x.type)


def with_rank(x: Node, rank: int) -> Node:
    return x if x.rank == rank else reshaped(x, (1,) * (rank - x.rank) + x.shape)


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def _elementwise(primitive: str, inputs: Sequence[Node], data_type: str) -> Node:
    shape = broadcast_shape(*(each.shape for each in inputs))
    return Node(primitive, tuple(with_rank(each, len(shape)) for each in inputs), shape, data_type)


def is_number(node: Node, number: float) -> bool:
    return node.primitive == "constant" and node.size == 1 and node.attrs["value"].item() == number


def _negated_logit(divisor: Any) -> Node | None:
    """Return z if the divisor is 1 + exp(z), and else None."""
    if isinstance(divisor, Node) and divisor.primitive == "add":
        for one, power in (divisor.inputs, divisor.inputs[::-1]):
            if is_number(one, 1) and power.primitive == "exp":
                return power.inputs[0]
    return None


def _quotient(a: Node, b: Node) -> Node:
    """Divide, and recognise a sigmoid: kernels have their own ways for it, which are accurate only absolutely."""
    if (z := _negated_logit(b)) is None:
        return _elementwise("div", (a, b), a.type)
    sigmoid = applied("sigmoid", z.inputs[0] if z.primitive == "neg" else applied("neg", z))
    return sigmoid if is_number(a, 1) and a.rank <= b.rank else applied("mul", a, sigmoid)


def applied(primitive: str, *operands: Any) -> Node:
    """Make a step that works element by element."""
    data_type = common_type(operands, real=primitive in (*FUNCTIONS, "div", "pow", "floor", "rint"))
    if data_type == "bool":  # numpy adds masks as `or`, and multiplies them as `and`
        primitive = {"add": "maximum", "mul": "minimum"}.get(primitive, primitive)
    if data_type == "bool" and primitive not in ("minimum", "maximum"):
        data_type = "int32"
    inputs = [converted(each, data_type) for each in operands]
    if primitive == "div":
        return _quotient(*inputs)
    return _elementwise(primitive, inputs, "bool" if primitive in COMPARISONS else data_type)


def cast(x: Any, dtype: Any) -> Node:
    """Convert to a numpy dtype. float64 becomes f32, since no kernel is held to more."""
    name, x = np.dtype(dtype).name, as_node(x)
    data_type = next((each for each in FLOATS if numpy_dtype(each).name == name), "f32" if "float" in name else name)
    if np.dtype(dtype).kind not in "biu" and data_type not in FLOATS:
        raise TypeError(f"a formula computes with real numbers, not {name} values")
    if data_type == "bool" != x.type:
        return applied("less", 0, applied("abs", x))
    if x.type in FLOATS and data_type not in FLOATS and x.primitive not in ("floor", "rint"):
        whole = applied("floor", applied("abs", x))
        x = selected(applied("less", x, 0), applied("neg", whole), whole)
    return converted(x, data_type)


def selected(condition: Any, x: Any, y: Any) -> Node:
    data_type = common_type((x, y))
    chooser = cast(condition, bool) if isinstance(condition, Node) else constant(np.asarray(condition, bool), "bool")
    return _elementwise("where", (chooser, converted(x, data_type), converted(y, data_type)), data_type)


def _summed(x: Node, dtype: Any, real: bool = False) -> Node:
    return cast(x, dtype) if dtype is not None else converted(x, common_type((x, 1), real))


def reduced(primitive: str, x: Node, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    axes = tuple(sorted(normalize_axis_tuple(range(x.rank) if axis is None else axis, x.rank)))
    x = x if primitive == "reduce-max" else _summed(x, dtype, real=primitive == "mean")
    shape = tuple(1 if at in axes else size for at, size in enumerate(x.shape))
    if not x.size and primitive == "sum":
        result = constant(np.zeros(shape), x.type)
    else:
        result = Node(primitive, (x,), shape, x.type, {"axes": axes}) if axes else x
    return result if keepdims else reshaped(result, tuple(size for at, size in enumerate(shape) if at not in axes))


def cumsum(x: Node, axis: int | None = None, dtype: Any = None) -> Node:
    x = _summed(reshaped(x, (x.size,)) if axis is None else x, dtype)
    return Node("cumsum", (x,), x.shape, x.type, {"axis": normalize_axis_index(axis or 0, x.rank)})


def matmul(left: Any, right: Any) -> Node:
    """As in numpy, a vector is a matrix of one row or one column, which the output lacks."""
    a, b = (converted(each, common_type((left, right, 1))) for each in (left, right))
    if not (a.rank and b.rank) or a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    rank = max(a.rank, b.rank, 2)
    inputs = with_rank(a, rank), with_rank(reshaped(b, (b.size, 1)) if b.rank == 1 else b, rank)
    leading = broadcast_shape(*(each.shape[:-2] for each in inputs))
    product = Node("matmul", inputs, (*leading, inputs[0].shape[-2], inputs[1].shape[-1]), a.type)
    columns = b.shape[-1:] if b.rank > 1 else ()
    product = reshaped(product, (*leading, *a.shape[-2:-1], *columns))
    return cast(product, bool) if common_type((left, right)) == "bool" else product
