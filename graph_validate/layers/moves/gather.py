"""The slices of a tensor that a list of indices names."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import MAX_RANK, PLAIN_AXES, TensorSpec
from graph_validate.core.values import TENSOR
from graph_validate.layers.dice import TINY, Dice
from graph_validate.layers.moves.family import PASSES, move, moved_to
from graph_validate.layers.roles import Stored, shown
from graph_validate.layers.shaped import (
    AXIS,
    SHAPE,
    axis_of,
    consistent_shape_changes,
    draw_shape_and_axis,
    shaped_input,
    shaped_role,
)
from graph_validate.reference.moves import gathered, moving
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import Pass
from graph_validate.verify.trial import Trial, Variants, mistake

INDICES_KEYS = (
    Key("indices", None, TENSOR, "Whole numbers along the axis"),
    Key("indices-shape", (2, 3), SHAPE, "Sizes of the indices"),
)


def _stored(spec: TensorSpec, keys: Keys) -> Stored:
    length = keys["shape"][keys["axis"]]

    def problem(indices: Array) -> str | None:
        outside = indices[(indices < -length) | (indices >= length)]
        return f"holds {outside[0]}, but axis {keys['axis']} has length {length}." if outside.size else None

    return Stored(spec.axes, spec.shape, problem=problem)


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape, indices, axis = keys["shape"], keys["indices-shape"], axis_of(keys, keys["axis"])
    if len(output := (*shape[:axis], *indices, *shape[axis + 1 :])) > MAX_RANK:
        raise InputError(f"The output would have shape {output}; the limit is {MAX_RANK} axes.")
    specs = moved_to("gather", keys, output)
    spec = TensorSpec(indices, PLAIN_AXES[: len(indices)], "int32", constant=True)
    return {"input": specs["input"], "indices": spec, "output": specs["output"]}


def _with_indices(usual: Callable[[Draw], Drawn], negative: bool, draw: Draw) -> Drawn:
    """Add random indices to the `usual` data. Some may repeat, and the last and the first come often."""
    layer, tensors = usual(draw)
    shape, length = layer.inputs["indices"].shape, layer.input.shape[layer.attrs["axis"]]
    indices = draw.rng.integers(length, size=shape, dtype=np.int32)
    indices.flat[draw.rng.integers(indices.size)] = (length - 1, 0, indices.flat[0])[draw.repeat % 3]
    if negative:
        indices.flat[::2] -= length
    return layer, {**tensors, "indices": draw.case.files.get("indices", indices)}


def _passes() -> Iterator[Pass]:
    for entry in PASSES:
        yield entry._replace(draw=partial(_with_indices, entry.draw, False), least_runs=lambda layer: 3)
    for entry in (entry for entry in PASSES if entry.proves):
        yield Pass("negative", partial(_with_indices, entry.draw, True), entry.types, special=("negative indices",))


@mistake("indices-wrong")
def _indices_wrong(trial: Trial) -> Variants:
    indices = trial.tensors["indices"]
    for wording, read in (
        ("a negative index is taken for 0", indices.clip(0)),
        ("the indices are cut to 8 bits", np.where(indices < 0, indices, indices & 0xFF)),
        ("the indices are cut to 16 bits", np.where(indices < 0, indices, indices & 0xFFFF)),
        ("the indices are ignored", np.arange(indices.size).reshape(indices.shape)),
    ):
        yield wording, trial.with_tensors(indices=read)


def _draw(dice: Dice) -> None:
    dice.pick_type()
    draw_shape_and_axis(dice, last_share=0.2)
    dice.pick("indices-shape", ([dice.width()], [dice.width()], [1], [dice.among(TINY), dice.among(TINY)]))


OPERATORS = (
    move(
        name="gather",
        summary="Validate a gather, bit for bit.",
        definition="The axes of the indices take the place of `axis`. They are int32 constants, and a negative one "
        "counts from the end.",
        roles=(shaped_input((11, 3, 17)), shaped_role("indices", INDICES_KEYS, stored=_stored)),
        keys=(Key("axis", 0, AXIS, "The axis that the indices run along"),),
        infer=_infer,
        outline=lambda keys: shown(keys, "axis"),
        corrections=lambda shapes: ({"axis": axis} for axis in range(len(shapes.get("input", ())))),
        formula=lambda x, indices, *, axis: np.take(x, indices, axis),
        expected=moving(gathered),
        passes=tuple(_passes()),
        mistakes=(_indices_wrong,),
        draw=_draw,
        simplest={"indices-shape": 1, "shape": 1},
        consistent_changes=consistent_shape_changes,
    ),
)
