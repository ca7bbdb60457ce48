"""Mistakes that layers of many kinds can make. A layer lists those that it can."""

from collections.abc import Callable

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array
from graph_validate.reference.expected import Expected
from graph_validate.verify.trial import Trial, Variants, mistake


@mistake("activation-wrong")
def activation_wrong(trial: Trial) -> Variants:
    for name in ("none", "relu", "relu6"):
        if name != trial.layer.activation:
            yield f"the activation is {name}, not {trial.layer.activation}", trial.with_attrs({"activation": name})


def in_other_layout(trial: Trial) -> tuple[str, Trial, Trial]:
    """Return the other layout, the trial with its input read in that layout, and with its output written so too."""
    layer = trial.layer
    other = "nchw" if layer.input.axes == "nhwc" else "nhwc"

    def misread(pixels: Array) -> Array:
        batch, channels = layer.input.length("n"), pixels.shape[1]
        by_image = pixels.reshape((batch, -1, channels) if other == "nhwc" else (batch, channels, -1))
        return by_image.swapaxes(1, 2).reshape(pixels.shape)

    read = trial.with_tensors(input=layer.input.from_matrix(misread(layer.input.as_matrix(trial.tensors["input"]))))
    return other, read, read._replace(output=misread(trial.output))


@mistake("layout-swapped", lambda layer: layer.input.is_image)
def layout_swapped(trial: Trial) -> Variants:
    other, read, both = in_other_layout(trial)
    yield f"the input is read in layout {other}", read
    yield f"the output is written in layout {other}", trial._replace(output=both.output)
    yield f"input and output are both taken to be in layout {other}", both


@mistake("first-image-reused", lambda layer: layer.input.length("n") > 1)
def first_image_reused(trial: Trial) -> Variants:
    x = trial.tensors["input"]
    yield "every image gets the first image's output", trial.with_tensors(input=np.repeat(x[:1], len(x), 0))


@mistake("first-image-reused")
def first_part_reused(trial: Trial) -> Variants:
    for role, x in trial.tensors.items():
        if x.ndim > 2 and len(x) > 1:
            wording = f"the first part of {role} along its first axis, such as its first image, is taken for each"
            yield wording, trial.with_tensors(**{role: np.repeat(x[:1], len(x), 0)})


@mistake("input-ignored")
def input_ignored(trial: Trial) -> Variants:
    role = trial.layer.first_role
    yield f"the {role} of the previous run is still in use", trial.with_earlier(role)
    if len(trial.tensors) > 1:
        yield f"the {role} is taken for zero", trial.with_tensors(**{role: trial.layer.input.zeros()})


def keep_bits(values: Array, precision: int, rule: Callable[[Array], Array] = np.rint) -> Array:
    mantissa, exponent = np.frexp(values.astype(np.float32))
    kept: Array = np.ldexp(rule(np.ldexp(mantissa, precision)), exponent - precision)
    return kept


def _in_narrower_type(trial: Trial, name: str, wholly: bool) -> Trial:
    def finish(tile: Expected, actual: Array) -> Expected:
        # A wider bound alone would fit any small fault. The proof is that no output has more bits.
        more_bits = np.abs(keep_bits(actual, FLOATS[name].precision) - actual) > 0
        return tile._replace(bound=np.where(more_bits, -1, tile.bound))

    layer, standard = trial.layer, trial.standard._replace(pass_name="")
    for role, spec in layer.specs.items():
        layer = layer.with_spec(role, type=name) if spec.type in FLOAT_TYPES else layer
    layer = layer.with_attrs({"type": name}) if layer.formula and wholly else layer
    if wholly:
        standard = standard._replace(arithmetic=name, accumulator=name, exact=False)
    return trial._replace(layer=layer, standard=standard, finish=finish, is_proved=True)


def _held_in_f16(trial: Trial, roles: tuple[str, ...]) -> tuple[str, Trial]:
    """Round these operands to f16, which loses tiny and large values as well as bits."""
    narrow = {role: trial.tensors[role].astype(np.float16).astype(np.float32) for role in roles}
    return f"it has reduced precision, with {' and '.join(roles)} held in f16", trial.with_tensors(**narrow)


@mistake("reduced-precision", lambda layer: layer.type in FLOATS and not layer.quantised)
def reduced_precision(trial: Trial) -> Variants:
    floats = tuple(role for role in trial.tensors if trial.layer.inputs[role].type in FLOAT_TYPES)
    operands = tuple(role for role in floats if role != "bias")
    groups = dict.fromkeys([operands, *((role,) for role in (*reversed(operands), *floats)), floats])
    yield from (_held_in_f16(trial, roles) for roles in groups if trial.layer.type == "bf16")
    for name, wording in (("f16", "TF32 or f16"), ("bf16", "bf16")):
        precision = FLOATS[name].precision
        if all(
            precision >= FLOATS[spec.type].precision for spec in trial.layer.specs.values() if spec.type in FLOATS
        ) or (trial.layer.formula and precision >= FLOATS[trial.layer.type].precision):
            continue
        for verb, rule in (("rounded", np.rint), ("truncated", np.trunc)):
            narrow = {role: keep_bits(trial.tensors[role], precision, rule) for role in floats}
            for roles in groups:
                ending = f"{verb} to {precision} significant bits ({wording})"
                changed = trial.with_tensors(**{role: narrow[role] for role in roles})
                yield f"it has reduced precision, with {' and '.join(roles)} {ending}", changed
        yield from (_held_in_f16(trial, roles) for roles in groups if name == "f16")
        yield f"it has reduced precision, with the output rounded to {name}", _in_narrower_type(trial, name, False)
        yield (
            f"it has reduced precision, with the output and steps before it in {name}",
            _in_narrower_type(trial, name, True),
        )
