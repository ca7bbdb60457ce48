"""Which operands of a formula must pass a NaN on."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.formulas.graph import Node, ordered
from graph_validate.reference.formulas.estimate import Estimate

_SELECTIONS = "minimum", "maximum", "reduce-max", "hard-sigmoid"


def _may_drop_nan(node: Node) -> bool:
    """Processors differ on a maximum with NaN, and a mask or a whole number cannot hold one."""
    if node.primitive == "opaque":
        own = node.attrs["own"]
        return node.type not in FLOATS or own.terms == 1 or own.ends != (-np.inf, np.inf)
    return node.primitive in _SELECTIONS or node.type not in FLOATS


def operands_with_nan(operands: Mapping[str, "Array | Estimate"]) -> set[str]:
    values = {role: x.value if isinstance(x, Estimate) else x for role, x in operands.items()}
    return {role for role, x in values.items() if x.dtype.kind not in "biu" and np.isnan(x).any()}


@lru_cache(maxsize=16)
def lenient_operands(output: Node) -> frozenset[str]:
    """Return the operands whose NaN a kernel may turn into a number."""
    lenient, with_zeros = list[Node](), set[Node]()
    for node in ordered([output]):
        is_a_mask = (
            node.primitive == "constant" and not np.isfinite(1 / node.attrs["value"] + node.attrs["value"]).all()
        )
        if is_a_mask or _may_drop_nan(node) or with_zeros.intersection(node.inputs):
            with_zeros.add(node)
        if _may_drop_nan(node):
            lenient += node.inputs
        elif node.primitive == "opaque":  # a kernel may skip the weights that meet only padding
            lenient += node.inputs[1:] if with_zeros.isdisjoint(node.inputs[1:]) else node.inputs
        elif node.primitive in ("mul", "matmul"):  # a kernel may skip a product with a zero that it foresees
            lenient += [one for one in node.inputs if any(each in with_zeros - {one} for each in node.inputs)]
    return frozenset(node.attrs["name"] for node in ordered(lenient) if node.primitive == "operand")
