"""The product of two matrices, or of two stacks of them, whose leading axes broadcast as in numpy."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FP8_TYPES, TYPES, Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Quant, TensorSpec
from graph_validate.core.values import SWITCH, choice
from graph_validate.layers import mixed
from graph_validate.layers.dice import DEEP, LONG, Dice
from graph_validate.layers.matmul.passes import PASSES
from graph_validate.layers.operator import Operator
from graph_validate.layers.other import OPERANDS, OTHER_TYPE, other_type, scale_shared, stale_operand, zero_operand
from graph_validate.layers.roles import unusual
from graph_validate.layers.shaped import broadcast, operand_role, shaped, shaped_input
from graph_validate.layers.tensor_wide import for_users_floats, summing_hints
from graph_validate.layers.weighted.code_mistakes import ROUNDING_MISTAKES, SUM_MISTAKES
from graph_validate.reference.matmul import depth_last, depth_of, matmul, matmul_terms
from graph_validate.verify.code_mistakes import offset_ignored, offset_negated
from graph_validate.verify.lost_terms import terms_dropped
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.trial import Trial, Variants, mistake

USUAL_COLUMNS = 13
BYTES = "qasymm8", "qasymm8_signed"
TRANSPOSES = tuple(
    Key(f"transpose-{role}", False, SWITCH, f"Swap the last two axes of {role} first") for role in OPERANDS
)
OUTPUT_TYPE = mixed.OUTPUT_TYPE._replace(
    kind=choice(*mixed.OUTPUT_TYPE.kind.options, "int32"),
    help="Another float type, or int32 for the bare sums of 8-bit operands  [default: as type]",
    fits=lambda value, own, merged: (
        (value == "int32" and merged.get("type") in BYTES) or mixed.OUTPUT_TYPE.fits(value, own, merged)
    ),
)
_OTHER_TYPE = OTHER_TYPE._replace(
    kind=choice(*TYPES, *FP8_TYPES),
    fits=lambda value, own, merged: (value in CODE_TYPES) == (merged.get("type") in CODE_TYPES),
)
DYNAMIC = Key(
    "dynamic",
    None,
    SWITCH,
    "The kernel may round its float input to other's narrower type on the way",
    fits=lambda value, own, merged: mixed.is_narrower(merged.get("other-type"), merged),
)


def _formula(a: Any, b: Any, *, transpose_input: bool, transpose_other: bool) -> Any:
    return (a.mT if transpose_input else a) @ (b.mT if transpose_other else b)


def _usual_other(keys: Keys) -> Shape:
    shape = keys["shape"]
    depth = shape[-2 if keys["transpose-input"] and len(shape) > 1 else -1]
    return (*shape[:-2], *((USUAL_COLUMNS, depth) if keys["transpose-other"] else (depth, USUAL_COLUMNS)))


def _derive(keys: Keys, given: Keys) -> Keys:
    derived = {**other_type(keys, mixed.ANY_FLOAT), "other-shape": keys.get("other-shape") or _usual_other(keys)}
    if keys.get("dynamic") and not DYNAMIC.fits(True, given, keys):
        raise InputError("dynamic needs a float type, with an other-type of f16 or bf16 that has fewer bits.")
    has_bytes = {keys["type"], derived["other-type"]} <= set(BYTES)
    return {**derived, **mixed.output_type(keys, *(["int32"] if has_bytes else []))}


def _bare(keys: Keys, output: TensorSpec) -> TensorSpec:
    scale = float(np.float32(math.prod(float(np.float32(keys.get(name, 1))) for name in ("scale", "other-scale"))))
    if output.offset or not math.isclose(output.scale or scale, scale, rel_tol=1e-6):
        raise InputError(f"Bare sums have output-offset 0, and as output-scale that of both operands, {scale:g}.")
    return output._replace(quant=Quant(scale, 0))


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape, other = keys["shape"], keys["other-shape"]
    both = f"shape {shape} and other-shape {other}"
    if min(len(shape), len(other)) < 2:
        raise InputError(f"{both} need two axes each. Give a vector as a matrix of one row or one column.")
    rows, depth = shape[-2:][:: -1 if keys["transpose-input"] else 1]
    other_depth, columns = other[-2:][:: -1 if keys["transpose-other"] else 1]
    if depth != other_depth:
        raise InputError(
            f"{both} do not multiply: a row of the input has {depth} values, and a column of other {other_depth}. "
            "Check them, and transpose-input and transpose-other."
        )
    leading = broadcast(shape[:-2], other[:-2], f"The leading axes of {both}")
    output = shaped("output", keys, (*leading, rows, columns))
    output = _bare(keys, output) if output.type == "int32" else output
    return {"input": shaped("input", keys, shape), "other": shaped("other", keys, other), "output": output}


def _corrections(shapes: Mapping[str, Shape]) -> Iterator[Keys]:
    yield from ({key.name: True} for key in reversed(TRANSPOSES))


@mistake("transpose-wrong")
def _transpose_wrong(trial: Trial) -> Variants:
    for role in OPERANDS[::-1]:
        tensor = trial.tensors[role]
        read = tensor.reshape(*tensor.shape[:-2], *tensor.shape[:-3:-1]).swapaxes(-1, -2)
        wording = "is ignored" if trial.layer.attrs[f"transpose-{role}"] else "is taken to be set"
        yield f"transpose-{role} {wording}", trial.with_tensors(**{role: read})


@mistake("first-matrix-reused", lambda layer: math.prod(layer.output.shape[:-2]) > 1)
def _first_matrix(trial: Trial) -> Variants:
    first = {role: np.broadcast_to(x[(0,) * (x.ndim - 2)], x.shape) for role, x in trial.tensors.items()}
    for role in OPERANDS[::-1]:
        yield f"every product uses the first matrix of {role}", trial.with_tensors(**{role: first[role]})
    yield "every product is the first", trial.with_tensors(**first)


@mistake("broadcast-wrong", lambda layer: layer.input.shape[:-2] != layer.inputs["other"].shape[:-2])
def _broadcast_wrong(trial: Trial) -> Variants:
    leading = trial.layer.output.shape[:-2]
    for role, tensor in trial.tensors.items():
        matrices, shape = tensor.reshape(-1, *tensor.shape[-2:]), (*leading, *tensor.shape[-2:])
        cycled, stretched = np.resize(matrices, shape), matrices.repeat(math.prod(leading) // len(matrices), 0)
        yield f"the matrices of {role} take turns, whatever its axes", trial.with_tensors(**{role: cycled})
        yield f"each matrix of {role} serves neighbours", trial.with_tensors(**{role: stretched.reshape(shape)})


def _without(trial: Trial, lost: Array) -> Trial:
    x = trial.tensors["input"].astype(np.float32)
    depth_last(trial.layer, "input", x)[..., lost] = trial.layer.input.zero
    return trial.with_tensors(input=x)


def _draw(dice: Dice) -> None:
    data_type = dice.pick_type(BYTES if dice.keys.get("output-type") == "int32" else TYPES)
    if data_type in BYTES and dice.chance(0.15):
        dice.pick("output-type", ("int32",))
    if data_type == "qasymm8" and dice.chance(0.15):
        dice.pick("other-type", ("qasymm8_signed",))
    mixed.draw_mixed_types(dice, "other-type", "output-type")
    flips = [
        -1 if dice.pick(key.name, (False, False, key is TRANSPOSES[1] or dice.chance(0.5))) else 1 for key in TRANSPOSES
    ]
    sizes = [dice.width(), dice.among(DEEP) if dice.chance(0.15) else dice.width(), dice.width()]
    if dice.stretched:
        sizes[dice.among(range(3))] = dice.among(LONG)
    leading = [dice.among((1, 2, 3)) for _ in range(dice.among((0, 0, 1, 1, 2, 2, 3, 4)))]
    if "shape" in dice.keys and len(dice.keys["shape"]) > 1:
        leading, sizes[1] = list(dice.keys["shape"][:-2]), dice.keys["shape"][-2:][:: flips[0]][1]
    elif "other-shape" in dice.keys and len(dice.keys["other-shape"]) > 1:
        leading, sizes[1] = list(dice.keys["other-shape"][:-2]), dice.keys["other-shape"][-2:][:: flips[1]][0]

    def some(share: float) -> list[int]:
        kept = leading[dice.among(range(len(leading) + 1)) :]
        return [1 if dice.chance(0.4) else size for size in kept] if dice.chance(share) else leading

    dice.pick("shape", ([*some(0.15), *sizes[:2][:: flips[0]]],))
    dice.pick("other-shape", ([*some(0.4), *sizes[1:][:: flips[1]]],))


def _consistent_changes(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Shrink the depth, or a leading axis, in both operands."""
    yield {"other-shape": keys["other-shape"], **change}
    old, new, other = keys["shape"], change.get("shape", ()), list(keys["other-shape"])
    if len(new) == len(old):
        at = next((at for at, size in enumerate(new) if size != old[at]), 0) - len(old)
        there = (-1 if keys["transpose-other"] else -2) if at >= -2 else at
        if -there <= len(other):
            other[there] = min(other[there], new[at])
            yield {**change, "other-shape": other}


_OTHER = operand_role(
    "other",
    "The right operand",
    f"with {USUAL_COLUMNS} columns",
    keys=(_OTHER_TYPE,),
    implied=lambda keys: tuple(keys["other-shape"]) == _usual_other(keys),
)
OPERATORS = (
    Operator(
        name="matmul",
        summary="Validate a batched matrix product.",
        definition="Both shapes are as stored, before any transpose. Their leading axes broadcast as in numpy. "
        "Both operands are fed at each run. Under float input, other and the output may have another float type, or "
        "fp8 with one scale.",
        roles=(shaped_input((2, 7, 33)), _OTHER),
        keys=(*TRANSPOSES, OUTPUT_TYPE, DYNAMIC),
        derive=_derive,
        infer=_infer,
        outline=lambda keys: unusual(keys, *TRANSPOSES, OTHER_TYPE, OUTPUT_TYPE, DYNAMIC),
        corrections=_corrections,
        multiplies=True,
        expected=matmul,
        formula=_formula,
        passes=mixed.with_output_scales(matmul, PASSES),
        terms=depth_of,
        overall=partial(for_users_floats, matmul_terms),
        weakness=zero_operand,
        hints=partial(summing_hints, matmul_terms),
        mistakes=(
            *(_transpose_wrong, _first_matrix, _broadcast_wrong, stale_operand, scale_shared),
            *(offset_ignored, offset_negated, *ROUNDING_MISTAKES, *SUM_MISTAKES),
            *(*terms_dropped(lambda layer: "product", depth_of, _without), reduced_precision),
        ),
        draw=_draw,
        simplest={"shape": 1, "other-shape": 1},
        consistent_changes=_consistent_changes,
    ),
)
