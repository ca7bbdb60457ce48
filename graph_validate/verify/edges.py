"""What real networks hold, and evenly drawn data does not: exact zeros, and offsets at the ends of their type."""

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, Array
from graph_validate.core.tensors import TensorSpec
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import offset_must_be_zero

Place: TypeAlias = Literal["lowest", "middle", "highest", "zero"]
EDGE_PLACES: tuple[Place, ...] = "lowest", "highest", "zero"
DEAD_EVERY = 8  # one pixel, channel or filter in so many is all zero
EDGE_OFFSETS = "some offsets at 0 or at the ends of the type"


def with_edge_offsets(draw: Draw, places: Mapping[str, Place]) -> Draw:
    """Put each role's offset at the given place in its range, unless the user or the type has fixed that offset."""
    for role, place in places.items():
        if draw.layer.spec(role).offset is None and not offset_must_be_zero(draw, role):
            low, high = draw.code_range(role)
            if (role, place) == ("output", "highest") and draw.layer.activation != "none":
                place = "middle"  # the activation would leave one code
            offset = {"lowest": low, "middle": (low + high + 1) // 2, "highest": high, "zero": 0}[place]
            draw = draw.with_quant(role, offset=offset)
    return draw


def zero_of(draw: Draw, role: str) -> int:
    """Return the stored value that is nearest to real zero."""
    spec = draw.layer.spec(role)
    return int(np.clip(spec.zero, *draw.code_range(role))) if spec.quant else 0


def dead(draw: Draw, count: int) -> Array:
    """Choose which of `count` rows or filters are all zero. With few of them, some runs have none.

    In a stack they lie run by run, and each run gets its own choice.
    """
    starts = draw.rng.integers(DEAD_EVERY, size=(len(draw.repeats), 1))
    chosen: Array = (np.arange(count // len(starts)) + starts).reshape(-1) % DEAD_EVERY == 0
    return chosen


def after_relu(draw: Draw, spec: TensorSpec, tensor: Array, zero: int = 0) -> Array:
    """Set about half the values to real zero, and whole pixels and channels too."""
    matrix = spec.as_matrix(tensor)
    negative = matrix < zero
    # With the offset at an end of the type, all values lie on one side of it.
    gone = negative if 1 / 4 < negative.mean() < 3 / 4 else draw.coin(matrix.shape).view(bool)
    runs = len(draw.repeats)  # those of a stack lie side by side
    gone |= dead(draw, runs * len(matrix)).reshape(runs, -1).T.repeat(matrix.shape[1] // runs, axis=1)
    gone[:, dead(draw, matrix.shape[1])] = True
    return spec.from_matrix(np.where(gone, matrix.dtype.type(zero), matrix))


def all_after_relu(draw: Draw, drawn: Drawn) -> Drawn:
    layer, tensors = drawn
    draw = draw._replace(layer=layer)
    return layer, {role: after_relu(draw, layer.inputs[role], x, zero_of(draw, role)) for role, x in tensors.items()}


def edge_codes(usual: Callable[[Draw], Drawn], *offsets: Mapping[str, Place]) -> Pass:
    """Make the `edges` pass of a layer without weights: a run for each of `offsets`, on `usual` data with zeros."""

    def draw_run(draw: Draw) -> Drawn:
        draw = draw if draw.refusals else with_edge_offsets(draw, offsets[draw.repeat % len(offsets)])
        return all_after_relu(draw, usual(draw))

    return Pass("edges", draw_run, CODE_TYPES, special=("exact zeros",) * len(offsets), fallbacks=(EDGE_OFFSETS,))
