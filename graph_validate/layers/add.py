"""The sum of two tensors, broadcast as in numpy."""

import math
from collections.abc import Iterator, Mapping
from itertools import zip_longest

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, TYPES, Array
from graph_validate.core.errors import InputError
from graph_validate.core.keys import OFFSET, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.core.values import SCALE, TENSOR, choice
from graph_validate.layers.dice import Dice
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ACTIVATION, range_keys, unusual
from graph_validate.layers.shaped import SHAPE, draw_rank, draw_shape, shaped, shaped_input, shaped_role
from graph_validate.reference.add import add
from graph_validate.reference.bounds import clamp_limits
from graph_validate.verify.checks import Judgement
from graph_validate.verify.code_mistakes import CODE_MISTAKES, quantised
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import Place, all_after_relu, edge_codes
from graph_validate.verify.mistakes import activation_wrong, reduced_precision
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import USUAL_SPANS, as_scale, covering, with_offsets, with_scale
from graph_validate.verify.trial import Trial, Variants, mistake

OPERANDS = "input", "other"
FLOAT_SIZES = 4.9, 3.1  # unlike, and together past relu6's limit
UNLIKE_RATIOS = 0.35, 0.7  # of one operand's scale to the other's
PAST_THE_ENDS = 1.2  # operands that are sized to the output's range reach this far, so that some sums saturate
# For each run of the quantised range pass, the real values that the codes of input, other and output span.
RANGE_SPANS = (
    (1, 0.6, 0.65),  # many sums saturate
    (1, 1 / 29, 1.1),  # other moves the sum by only a few steps
    (1, 1.1, 1 / 210),  # quotients pass 16 bits, under multipliers that stay below XNNPACK's limit of 256
    (1, 1, 1),  # one scale for all, for which kernels take a shortcut
)
EDGE_SPANS = (1, 1 / 8, 1), (1, 1, 8), (1, 2, 1 / 2), (1 / 2, 1, 2)  # all multipliers are powers of two
EDGE_OFFSETS: tuple[Mapping[str, Place], ...] = (
    {"input": "lowest", "other": "lowest", "output": "lowest"},
    {"input": "highest", "other": "highest", "output": "highest"},
    {"input": "highest", "other": "lowest", "output": "middle"},
    {"input": "zero", "other": "zero", "output": "zero"},
)


def _other_types(data_type: str) -> tuple[str, ...]:
    return CODE_TYPES if data_type in CODE_TYPES else (data_type,)


OTHER_TYPE = Key(
    "other-type",
    None,
    choice(*TYPES),
    "Element type of other  [default: as type]",
    implied=lambda keys: keys["other-type"] == keys["type"],
    fits=lambda value, own, merged: value in _other_types(merged.get("type", "f32")),
)
OTHER_KEYS = (
    Key("other", None, TENSOR, "The second operand"),
    Key(
        "other-shape",
        None,
        SHAPE,
        "Sizes of other  [default: as shape]",
        implied=lambda keys: keys["other-shape"] == keys["shape"],
    ),
    *range_keys("other", "value of other"),
    OTHER_TYPE,
    Key("other-scale", None, SCALE, "Scale of other, for a quantised type", only_quantised=True),
    Key("other-offset", None, OFFSET, "Code of real zero in other", only_quantised=True),
)


def _derive_other(keys: Keys, given: Keys) -> Keys:
    chosen, allowed = keys.get("other-type", keys["type"]), _other_types(keys["type"])
    if chosen not in allowed:
        raise InputError(f"other-type is {chosen}; type {keys['type']} takes {' or '.join(allowed)}.")
    return {"other-type": chosen, "other-shape": keys.get("other-shape", keys["shape"])}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape, other = keys["shape"], keys["other-shape"]
    pairs = list(zip_longest(reversed(shape), reversed(other), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise InputError(
            f"shape {shape} and other-shape {other} do not broadcast. "
            "Counted from the last axis, two sizes must be equal, or one of them must be 1."
        )
    shapes = {"input": shape, "other": other, "output": tuple(map(max, reversed(pairs)))}
    return {role: shaped(role, keys, sizes) for role, sizes in shapes.items()}


def _random_floats(draw: Draw) -> Drawn:
    return draw.layer, {role: draw.floats(role, size) for role, size in zip(OPERANDS, FLOAT_SIZES, strict=True)}


def _range_floats(draw: Draw) -> Drawn:
    """Sizes from 2^-8 to 2^8, where low bits are rounded away; then the type's largest, and its smallest."""
    form = FLOATS[draw.layer.type]
    # The largest operands stay below a quarter of the range, since libraries differ on what an overflow gives.
    exponents = (-8, 4), (int(math.log2(form.max)) - 5, 2), (int(math.log2(form.tiny)) + 2, 2)
    lowest, bits = exponents[draw.repeat % len(exponents)]
    return draw.layer, {role: draw.full_mantissas(draw.layer.inputs[role].shape, lowest, bits) for role in OPERANDS}


def _reals(draw: Draw, role: str) -> Array:
    """The lowest and the highest real value that an operand will have."""
    spec = draw.layer.inputs[role]
    codes = draw.case.files.get(role, np.array(draw.code_range(role)))
    return np.array(
        draw.real_range(role) or [(int(code) - spec.zero) * spec.scale for code in (codes.min(), codes.max())]
    )


def _span(draw: Draw, role: str) -> float | None:
    (low, high), scale = draw.code_range(role), draw.layer.spec(role).scale
    return None if scale is None else float(scale * (high - low))


def _with_scales(draw: Draw, spans: Mapping[str, float]) -> Draw:
    """The scales that are ours to choose keep these proportions to the first that is not."""
    known = (span / share for role, share in spans.items() if (span := _span(draw, role)))
    unit = next(known, None) or draw.rng.uniform(*USUAL_SPANS)
    for role, share in spans.items():
        draw = with_scale(draw, role, unit * share)
    return draw


def _fitting_codes(draw: Draw, role: str) -> Array:
    """Where the user's scales would leave most sums on a clamp, only codes near the offset."""
    layer, spec = draw.layer, draw.layer.inputs[role]
    if role in draw.case.files or draw.real_range(role):
        return draw.codes(role)
    steps = max(abs(limit - layer.output.zero) for limit in clamp_limits(layer))
    reach = max(PAST_THE_ENDS * steps * layer.output.scale / spec.scale, 1)
    centre = np.clip(spec.zero, *draw.code_range(role))
    return draw.codes_between(role, centre - reach, centre + reach)


def _random_codes(draw: Draw) -> Drawn:
    draw, rectified = with_offsets(draw, draw.layer.specs), draw.layer.activation != "none"
    ratio = draw.rng.uniform(*UNLIKE_RATIOS) ** (-1 if draw.repeat % 2 else 1)
    spans = {"input": 1, "other": ratio}
    if draw.layer.output.scale:
        # Under an activation, the output's codes hold only the upper half of the sums.
        draw = _with_scales(draw, spans | {"output": (1 + ratio) / PAST_THE_ENDS / (2 if rectified else 1)})
    else:
        draw = _with_scales(draw, spans)
        low, high = _reals(draw, "input") + _reals(draw, "other")
        draw = draw.with_quant("output", scale=as_scale(covering(draw, "output", (0 if rectified else low, high))[0]))
    return draw.layer, {role: _fitting_codes(draw, role) for role in OPERANDS}


def _range_codes(draw: Draw) -> Drawn:
    """One code in four is at an end of its type."""
    spans = dict(zip(draw.layer.specs, RANGE_SPANS[draw.repeat % len(RANGE_SPANS)], strict=True))
    draw, tensors = _with_scales(with_offsets(draw, spans), spans), {}
    for role, spec in draw.layer.inputs.items():
        at_an_end = draw.coin(spec.shape) & draw.coin(spec.shape)
        tensors[role] = np.where(at_an_end, draw.ends(role, draw.coin(spec.shape)), draw.codes(role))
    return draw.layer, tensors


def _edge_codes(draw: Draw) -> Drawn:
    spans = dict(zip(draw.layer.specs, EDGE_SPANS[draw.repeat % len(EDGE_SPANS)], strict=True))
    draw = _with_scales(with_offsets(draw, spans), spans)
    return draw.layer, {role: _fitting_codes(draw, role) for role in OPERANDS}


def _caveat(run: Judgement) -> str | None:
    name, params, tensors, _ = run.data
    zero = [role for role in OPERANDS if name == "user" and (tensors[role] == params.layer.inputs[role].zero).all()]
    return f"the {zero[0]} tensor is all zero, so only a copy was checked" if zero else None


def _less_offset_times(trial: Trial, role: str, factor: int) -> Trial:
    zero = trial.layer.inputs[role].zero
    return trial.with_tensors(**{role: (trial.tensors[role].astype(np.float64) - zero) * factor + zero})


@mistake("operand-wrong")
def _operand_wrong(trial: Trial) -> Variants:
    for role, partner in (OPERANDS[::-1], OPERANDS):
        yield f"{role} is not added", _less_offset_times(trial, role, 0)
        yield f"{role} is subtracted", _less_offset_times(trial, role, -1)
        yield f"{partner} is added to itself", _less_offset_times(_less_offset_times(trial, role, 0), partner, 2)


@mistake("stale-operand")
def _stale(trial: Trial) -> Variants:
    yield "other is still that of the previous run", trial.with_earlier("other")


@mistake("scale-shared", quantised)
def _scale_shared(trial: Trial) -> Variants:
    for role, partner in (OPERANDS[::-1], OPERANDS):
        theirs = trial.layer.inputs[partner]
        for wording, taken in (("scale", {"scale": theirs.scale}), ("offset", {"offset": theirs.offset})):
            yield f"{role} is read with the {wording} of {partner}", trial.with_quant(role, **taken)
        both = trial.with_quant(role, scale=theirs.scale, offset=theirs.offset)
        yield f"{role} is read with the scale and the offset of {partner}", both


@mistake("broadcast-wrong")
def _broadcast_wrong(trial: Trial) -> Variants:
    output = trial.layer.output
    for role in OPERANDS[::-1]:
        tensor = trial.tensors[role]
        if tensor.size < output.size:
            cycled, stretched = np.resize(tensor, output.shape), tensor.repeat(output.size // tensor.size)
            yield f"{role} is repeated as a whole, whatever its axes", trial.with_tensors(**{role: cycled})
            yield (
                f"{role} is broadcast along the last axes",
                trial.with_tensors(**{role: stretched.reshape(output.shape)}),
            )
        for axis, name in enumerate(output.axes[-tensor.ndim :]):
            if tensor.shape[axis] > 1:
                first = trial.with_tensors(**{role: tensor.take([0], axis)})
                yield f"{role} is taken to have length 1 along axis {name}", first


def _draw(dice: Dice) -> None:
    data_type = dice.pick_type()
    dice.pick_activation()
    if data_type in CODE_TYPES and dice.chance(0.1):
        dice.pick("other-type", CODE_TYPES)
    whole = list(dice.keys.get("shape") or dice.keys.get("other-shape") or draw_shape(dice, draw_rank(dice)))

    def broadcast(share: float) -> list[int]:
        if not dice.chance(share):
            return whole
        return [1 if dice.chance(0.4) else size for size in whole[dice.among(range(len(whole))) :]]

    dice.pick("shape", (broadcast(0.2),))
    dice.pick("other-shape", (broadcast(0.5),))


def _in_step(keys: Keys, change: Keys) -> Iterator[Keys]:
    """Where both operands have an axis, it shrinks or goes in both."""
    yield change
    if "shape" not in change:
        return
    old, new, other = keys["shape"], change["shape"], list(keys["other-shape"])
    at = next((at for at, size in enumerate(new) if size != old[at]), len(new)) - len(old)  # counted from the end
    if -at <= len(other):
        if len(new) == len(old):
            other[at] = min(other[at], new[at])
        elif len(other) > 1:
            del other[at]
        yield {**change, "other-shape": other}


OPERATOR = Operator(
    name="add",
    summary="Validate the sum of two tensors, broadcast as in numpy.",
    roles=(shaped_input((2, 7, 33)), shaped_role("other", OTHER_KEYS, derive=_derive_other)),
    keys=(ACTIVATION,),
    infer=_infer,
    outline=lambda keys: unusual(keys, OTHER_TYPE, ACTIVATION),
    expected=add,
    passes=(
        Pass("random", _random_floats, FLOAT_TYPES, proves=True),
        Pass("range", _range_floats, FLOAT_TYPES, proves=True, least_runs=lambda layer: 3),
        Pass("random", _random_codes, CODE_TYPES, proves=True, least_runs=lambda layer: 2),
        Pass("range", _range_codes, CODE_TYPES, least_runs=lambda layer: len(RANGE_SPANS)),
        Pass("edges", lambda draw: all_after_relu(draw, _random_floats(draw)), FLOAT_TYPES, rude=("exact zeros",)),
        edge_codes(_edge_codes, *EDGE_OFFSETS),
    ),
    caveat=_caveat,
    mistakes=(
        activation_wrong,
        _operand_wrong,
        _stale,
        _scale_shared,
        _broadcast_wrong,
        *CODE_MISTAKES,
        reduced_precision,
    ),
    draw=_draw,
    simplest={"activation": "none", "shape": 1, "other-shape": 1},
    in_step=_in_step,
)
