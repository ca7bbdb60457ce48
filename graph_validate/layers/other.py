"""The second operand of the layers that take two alike, and the mistakes in telling the two apart."""

from graph_validate.core.dtypes import CODE_TYPES, TYPES
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.values import choice
from graph_validate.verify.checks import Judgement
from graph_validate.verify.code_mistakes import quantised
from graph_validate.verify.trial import Trial, Variants, mistake

OPERANDS = "input", "other"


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


def other_type(keys: Keys, under_floats: tuple[str, ...] = ()) -> Keys:
    chosen = keys.get("other-type", keys["type"])
    allowed = (keys["type"] not in CODE_TYPES and under_floats) or _other_types(keys["type"])
    if chosen not in allowed:
        raise InputError(f"other-type is {chosen}; type {keys['type']} takes {' or '.join(allowed)}.")
    return {"other-type": chosen}


def zero_operand(run: Judgement) -> str | None:
    _, params, tensors, _ = run.data
    zero = [role for role in OPERANDS if (tensors[role] == params.layer.inputs[role].zero).all()]
    return f"the {zero[0]} tensor is all zero, so little of the arithmetic was checked" if zero else None


@mistake("stale-operand")
def stale_operand(trial: Trial) -> Variants:
    for role in list(trial.layer.inputs)[1:]:
        yield f"{role} is still that of the previous run", trial.with_earlier(role)


@mistake("scale-shared", quantised)
def scale_shared(trial: Trial) -> Variants:
    specs = trial.layer.inputs
    for role, partner in (OPERANDS[::-1], OPERANDS):
        theirs = specs[partner]
        for wording, taken in (("scale", {"scale": theirs.scale}), ("offset", {"offset": theirs.offset})):
            yield f"{role} is read with the {wording} of {partner}", trial.with_quant(role, **taken)
        both = trial.with_quant(role, scale=theirs.scale, offset=theirs.offset)
        yield f"{role} is read with the scale and the offset of {partner}", both
    for names in (("scale",), ("offset",), ("scale", "offset")):
        changed = trial
        for role, partner in (OPERANDS[::-1], OPERANDS):
            changed = changed.with_quant(role, **{name: getattr(specs[partner], name) for name in names})
        yield f"the operands' {' and '.join(f'{name}s' for name in names)} are swapped", changed
