"""Where two dumps of one model first differ."""

import numpy as np

from graph_validate.model.dumps.dump import Dump
from graph_validate.model.network import Network
from graph_validate.model.values import dtype_in, read_tensor, shape_in
from graph_validate.reference.formulas.estimate import distance
from graph_validate.report.model import Divergence
from graph_validate.report.text import tensor_names

CLEAR_DIFFERENCE = 1e-3  # of a tensor's largest value. Two correct f32 runtimes stay well within it


def _difference(
    network: Network, key: str, specs: tuple[str, str], float_type: str
) -> tuple[int, int, float, float] | None:
    """Return the count of values that differ, the count of all, the largest difference and the largest value.

    Return None if no shape is known.
    """
    declared, shapes = network.tensors[key], [shape for spec in specs if (shape := shape_in(spec)) is not None]
    shape = shapes[0] if shapes else declared.fixed_shape
    if shape is None:
        return None
    if len({np.prod(each) for each in shapes}) > 1:
        return int(np.prod(shape)), int(np.prod(shape)), np.inf, 0
    dtype = declared.dtype or (dtype_in(specs[0]) if len(shapes) == 2 else np.dtype(np.float32))
    one, other = (read_tensor(spec, declared.name, shape_in(spec) or shape, dtype, None, float_type) for spec in specs)
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(
            distance(*(each.value.reshape(-1).astype(np.float64) for each in (one, other))), nan=np.inf, posinf=np.inf
        )
        sizes = np.nan_to_num(np.abs(one.value.reshape(-1).astype(np.float64)), posinf=0)
    for filed in filter(None, (one.filed, other.filed)):  # the rounding of printed values is no difference
        apart[apart <= filed.rounding.relative * sizes + filed.rounding.absolute] = 0
    return int(np.count_nonzero(apart)), one.size, float(apart.max(initial=0)), float(sizes.max(initial=0))


def divergence(network: Network, first: Dump, other: Dump, number: int, float_type: str) -> Divergence:
    """Describe where the two dumps first differ. `number` is the place of `other` among the dumps."""
    places = [(None, key) for key in network.inputs] + [(node, key) for node in network.nodes for key in node.outputs]
    common = [(node, key) for node, key in places if key in first.specs and key in other.specs]
    found: Divergence | None = None
    for node, key in common:
        difference = _difference(network, key, (first.specs[key], other.specs[key]), float_type)
        if not difference or not difference[0]:
            continue
        (count, size, largest, scale), name = difference, network.names([key])[0]
        where = f"operator {node.index} ({node.kind}), in {tensor_names([name])}" if node else f"the input {name!r}"
        how = f"{count} of {size} values differ, by up to {largest:.3g}"
        clearly = node is None or largest > CLEAR_DIFFERENCE * scale
        if found is None:
            found = Divergence(
                number, node.index if node else None, name, f"Dumps 1 and {number} first part at {where}: {how}."
            )
        elif clearly:
            more = f" They first differ by over {CLEAR_DIFFERENCE:.1%} of a tensor's largest value at {where}: {how}."
            found = found._replace(message=found.message + more)
        if clearly:
            break
    return found or Divergence(
        number, None, None, f"Dumps 1 and {number} agree in all {len(common)} tensors that both have."
    )
