"""Which operands of a formula must pass a NaN on."""

from functools import lru_cache

import numpy as np

from graph_validate.core.dtypes import FLOATS
from graph_validate.formulas.graph import Node, ordered

_SELECTIONS = "minimum", "maximum", "reduce-max", "hard-sigmoid"


def _may_drop_nan(node: Node) -> bool:
    """Processors differ on a maximum with NaN, and a mask or a whole number cannot hold one."""
    if node.primitive == "opaque":
        own = node.attrs["own"]
        return node.type not in FLOATS or own.terms == 1 or own.ends != (-np.inf, np.inf)
    return node.primitive in _SELECTIONS or node.type not in FLOATS


@lru_cache(maxsize=16)
def lenient_operands(output: Node) -> frozenset[str]:
    """Those whose NaN a kernel may turn into a number."""
    lenient, with_zeros = list[Node](), set[Node]()
    for node in ordered([output]):
        is_a_mask = (
            node.primitive == "constant" and not np.isfinite(1 / node.attrs["value"] + node.attrs["value"]).all()
        )
        if is_a_mask or _may_drop_nan(node) or with_zeros.intersection(node.inputs):
            with_zeros.add(node)
        if _may_drop_nan(node):
            lenient += node.inputs
        elif node.primitive in ("mul", "matmul", "opaque"):  # a kernel may skip a product with a zero that it foresees
            lenient += [one for one in node.inputs if any(each in with_zeros - {one} for each in node.inputs)]
    return frozenset(node.attrs["name"] for node in ordered(lenient) if node.primitive == "operand")
