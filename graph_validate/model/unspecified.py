"""Values that a format leaves to the runtime. They are taken from the dump, and all the others are still judged."""

import math
from collections.abc import Callable

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.model.network import Node
from graph_validate.model.recipes import by_formula
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor, computed, is_float
from graph_validate.targets.base import refuse_if

UNLIKELY_SIGMAS, NARROWEST_ROUNDING = 7, FLOATS["bf16"].unit_roundoff
Mask = Callable[..., Array]


def left_open(call: Call, ours: Tensor, what: str, is_open: Mask, allows: Mask | None = None) -> Tensor:
    """Return `ours` with the runtime's values in the places that the format leaves open.

    `is_open` marks those places, from the inputs' values. `allows` marks the acceptable values, from the runtime's
    output and then the inputs' values; without it, any value is accepted.
    """
    operands, opening = list(call.operands.values()), f"The format leaves {what} to the runtime"
    with np.errstate(all="ignore"):
        places = np.broadcast_to(is_open(*(each.value for each in operands)), ours.shape)
    if not places.any():
        return ours
    refuse_if(allows is None and places.all(), f"{opening}, and it has no other value.")
    theirs = call.dumped(0, ours)
    refuse_if(theirs is ours, f"{opening}, so only a dump of its own output can be judged.")

    def settled(y: Array, *arrays: Array) -> Array:
        taken = is_open(*arrays) & (True if allows is None else allows(theirs.value, *arrays))
        return np.where(taken, theirs.value, y)

    return computed(settled, ours, *operands)


def of_a_cast(call: Call, ours: Tensor) -> Tensor:
    """Leave open each float that does not fit the integer type.

    Arm saturates, x86 gives the lowest integer, and a narrow type may then wrap.
    """
    if not is_float(call[0].dtype) or ours.dtype.kind not in "iu":
        return ours
    ends = np.iinfo(ours.dtype)

    def is_outside(x: Array, *_: Array) -> Array:
        whole = np.trunc(x.astype(np.float64))
        return np.asarray(~((whole >= float(ends.min)) & (whole < float(ends.max + 1))))

    return left_open(call, ours, f"a cast of a float that does not fit {ours.dtype.name}", is_outside)


def refuse_unordered(x: Tensor) -> None:
    """Refuse NaN in the input of an operator that ranks values."""
    refuse_if(is_float(x.dtype) and np.isnan(x.value).any(), "Its input holds NaN, which runtimes rank as they like.")


def open_places(call: Call, slot: int, ours: Tensor, places: Array, what: str) -> Tensor:
    """Return `ours` with the runtime's values in known `places` that may hold anything, such as padding."""
    if not places.any():
        return ours
    if (theirs := call.dumped(slot, ours)) is not ours:
        return by_formula(lambda y, taken: np.where(places, taken, y), ours, theirs, exact=True)

    def refuse(y: object) -> None:
        raise UnsupportedError(
            f"The format leaves {what} to the runtime, so only a dump with that output can be judged."
        )

    return Tensor(ours.shape, ours.dtype, np.asarray, (ours,), formula=refuse, certain=False)


def why_not_drawn(node: Node, values: Array) -> str | None:
    """Return what is wrong with a random operator's output, or None. Only its mean and deviation can be checked."""
    usual = {"mean": 0, "scale": 1, "low": 0, "high": 1}
    mean, deviation, low, high = (node.attrs.get(name, each) for name, each in usual.items())
    if "Uniform" in node.kind:
        mean, deviation = (low + high) / 2, (high - low) / math.sqrt(12)
    elif "Normal" not in node.kind:
        return None
    x = values.astype(np.float64)
    slack = UNLIKELY_SIGMAS * abs(deviation) / math.sqrt(max(x.size, 1)) + NARROWEST_ROUNDING * (
        abs(mean) + abs(deviation)
    )
    if x.size and max(abs(x.mean() - mean), abs(x.std() - abs(deviation))) > slack:
        return f"Its values have mean {x.mean():.3g} and deviation {x.std():.3g}, for {mean:.3g} and {deviation:.3g}."
    return None
