"""The mean, the sum or the largest value along some axes."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.core.values import SWITCH
from graph_validate.layers.dice import Dice
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import shown, unusual
from graph_validate.layers.shaped import (
    AXES,
    axes_of,
    consistent_shape_changes,
    draw_rank,
    draw_shape,
    shaped,
    shaped_input,
)
from graph_validate.layers.sharing import SHARED, following, not_rescaled
from graph_validate.layers.tensor_wide import for_users_floats, summing_hints
from graph_validate.layers.totals.lines import Lines
from graph_validate.layers.totals.max_passes import max_passes
from graph_validate.layers.totals.mistakes import dropped, starts_at_zero, sum_overflows
from graph_validate.layers.totals.sum_passes import sum_passes
from graph_validate.reference.reductions import count_of, from_lines, reduced_axes, reduction, reduction_terms
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.trial import Trial, Variants, mistake

KEEP_DIMS = Key("keep-dims", False, SWITCH, "Keep the reduced axes, with length 1")


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape, axes = keys["shape"], axes_of(keys, "axes")
    left = (1 if axis in axes else size for axis, size in enumerate(shape) if keys["keep-dims"] or axis not in axes)
    return {"input": shaped("input", keys, shape), "output": shaped("output", keys, tuple(left))}


def _all_axes(rank: int) -> Iterator[tuple[int, ...]]:
    return (axes for count in range(1, rank + 1) for axes in combinations(range(rank), count))


def _corrections(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    return ({"axes": axes} for axes in _all_axes(len(shapes.get("input", ()))))


@mistake("axis-wrong", lambda layer: len(layer.input.shape) > 1)
def _axis_wrong(trial: Trial) -> Variants:
    layer, own = trial.layer, tuple(reduced_axes(trial.layer))
    shape, count = layer.input.shape, count_of(layer)
    for axes in _all_axes(len(shape)):
        if axes != own and math.prod(shape[axis] for axis in axes) == count:
            yield f"it reduces the axes {axes}, not {own}", trial.with_attrs({"axes": axes})
    for wording, flat, axis in (("neighbours", (-1, count), 1), ("as far apart as they can be", (count, -1), 0)):
        x = trial.tensors["input"].reshape(flat)
        changed = trial._replace(layer=layer.with_spec("input", shape=x.shape)).with_tensors(input=x)
        yield f"the terms of an output are taken to be {wording} in memory", changed.with_attrs({"axes": (axis,)})


@mistake("divisor-wrong")
def _divisor_wrong(trial: Trial) -> Variants:
    layer, count = trial.layer, count_of(trial.layer)
    sizes = (layer.input.shape[axis] for axis in reduced_axes(layer))
    for divisor in dict.fromkeys((1, count, count - 1, count + 1, *sizes, *(count + -count % n for n in (4, 8, 16)))):
        if divisor > 0 and divisor != (count if layer.operator == "mean" else 1):
            yield f"the sum of {count} terms is divided by {divisor}", trial.computed_with(divisor=divisor)


def _draw(dice: Dice) -> None:
    dice.pick_type()
    least_rank = max((max(axis + 1, -axis) for axis in dice.keys.get("axes", ())), default=1)
    rank = len(dice.keys.get("shape", ())) or max(draw_rank(dice), least_rank)
    first = dice.among(range(rank))
    axes = [first - rank if dice.chance(0.3) else first]
    axes += [axis for axis in range(rank) if axis != first and dice.chance(0.3)]
    dice.pick("axes", (axes,))
    dice.pick("shape", (draw_shape(dice, rank, long_axis=first if dice.chance(0.6) else -1),))
    dice.pick("keep-dims", (False, True))


def _peak_places(layer: Layer, terms: Array) -> Array:
    places: Array = np.arange(count_of(layer)) == terms[:, None]
    return places


_LINES = Lines(lambda layer: (layer.output.size, count_of(layer)), from_lines, count_of, reduction)
_DROPPED = dropped(lambda layer: tuple(layer.input.shape[axis] for axis in reduced_axes(layer)))
_MISTAKES = _axis_wrong, *_DROPPED, not_rescaled, *CODE_MISTAKES, reduced_precision
_DEFINITION = "An output with no axis left has shape (1,)."
_reduction = partial(
    Operator,
    definition=_DEFINITION,
    roles=(shaped_input((4, 19, 33)),),
    keys=(Key("axes", (-1,), AXES, "The axes that are reduced"), KEEP_DIMS),
    infer=_infer,
    outline=lambda keys: [*shown(keys, "axes"), *unusual(keys, KEEP_DIMS)],
    corrections=_corrections,
    expected=reduction,
    terms=count_of,
    monotonic=True,
    draw=_draw,
    simplest={"keep-dims": False, "shape": 1},
    consistent_changes=consistent_shape_changes,
)
_sum = partial(
    _reduction, overall=partial(for_users_floats, reduction_terms), hints=partial(summing_hints, reduction_terms)
)
OPERATORS = (
    _sum(
        name="mean",
        formula=lambda x, *, axes: x.mean(axes),
        summary="Validate the mean along some axes.",
        passes=sum_passes(_LINES),
        mistakes=(*_MISTAKES, _divisor_wrong, sum_overflows(count_of, divides=True)),
    ),
    _sum(
        name="sum",
        formula=lambda x, *, axes: x.sum(axes),
        summary="Validate the sum along some axes.",
        passes=sum_passes(_LINES._replace(divides=False)),
        mistakes=(*_MISTAKES, _divisor_wrong, sum_overflows(count_of, divides=False)),
    ),
    _reduction(
        name="reduce-max",
        formula=lambda x, *, axes: x.max(axes),
        selects=True,
        summary="Validate the largest value along some axes.",
        definition=f"{_DEFINITION} {SHARED}",
        infer=lambda keys: following(_infer(keys)),
        passes=max_passes(_LINES, _peak_places),
        mistakes=(starts_at_zero, *_MISTAKES),
    ),
)
