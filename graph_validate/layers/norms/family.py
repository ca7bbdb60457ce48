"""What the norms share: epsilon, weights and bias, and the mistakes in them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.core.values import SWITCH, TENSOR, real
from graph_validate.layers.dice import Dice
from graph_validate.layers.formulas.built_in import reference_of
from graph_validate.layers.norms.formulas import FORMULAS, Deviation
from graph_validate.layers.roles import ULPS, Role, range_keys, shown, unusual
from graph_validate.layers.shaped import shaped
from graph_validate.layers.weighted import roles
from graph_validate.layers.weighted.mistakes import bias_doubled, bias_missing
from graph_validate.verify.draw import Draw
from graph_validate.verify.trial import Trial, Variants, mistake

EPSILON = Key("epsilon", 1e-5, real(0, 1e6), "Is added to the variance, under the root")
NO_WEIGHTS = Key(
    "no-weights",
    False,
    SWITCH,
    "The norm has no weights, and no bias",
    fits=lambda value, own, merged: "weights" not in own,
)
USUAL_EPSILONS = 1e-5, 1e-6, 1e-3, 1e-8, 1e-12
LEAST_SIZE, MORE_SIZE = 0.4, 1.3  # of a weight or a bias: never so small that a fault there would not show


def constant_role(name: str, meaning: str) -> Role:
    return Role(name=name, keys=(Key(name, None, TENSOR, meaning), *range_keys(name, f"value of {name}")))


def _derive_weights(keys: Keys, given: Keys) -> Keys:
    if not keys["no-weights"]:
        return {}
    if clash := next((name for name in keys if name.split("-")[0] == "weights"), None):
        raise InputError(f"no-weights contradicts {clash}. Drop one of them.")
    if given.get("no-bias") is False and "bias" not in keys:
        raise InputError("With no-weights, a norm has a bias only if you give its file.")
    return {} if "bias" in keys else {"no-bias": True}


_WEIGHTS = constant_role("weights", "Multiplies the normalised values")
WEIGHTS = replace(_WEIGHTS, keys=(*_WEIGHTS.keys, NO_WEIGHTS), derive=_derive_weights)
BIAS = replace(roles.BIAS, keys=(Key("bias", None, TENSOR, "Is added last"), roles.NO_BIAS))


def constants(keys: Keys, shape: Shape, *names: str) -> dict[str, TensorSpec]:
    return {name: shaped(name, keys, shape, constant=True) for name in names if not keys.get(f"no-{name}")}


def outline(keys: Keys, *names: str) -> list[str]:
    return [*shown(keys, *names, "epsilon"), *unusual(keys, NO_WEIGHTS, roles.NO_BIAS, ULPS)]


def weights_and_bias(draw: Draw) -> dict[str, Array]:
    tensors = {}
    for role in (role for role in ("weights", "bias") if role in draw.layer.inputs):
        values = draw.floats(role, MORE_SIZE)
        away = np.copysign(LEAST_SIZE, values.astype(np.float32)).astype(values.dtype)
        tensors[role] = values if draw.given(role) else values + away
    return tensors


def draw_epsilon_and_bias(dice: Dice) -> None:
    dice.pick("epsilon", USUAL_EPSILONS)
    if dice.chance(0.25):
        dice.pick("no-bias", (True,))
    if dice.own_kernels and dice.chance(0.1):  # a user's kernel may not expect a null pointer there
        dice.pick("no-weights", (True,))


def row_length(layer: Layer) -> int:
    """Return the number of values that are normalised together."""
    if "groups" in layer.attrs:
        return int(math.prod(layer.input.shape[1:]) // layer.attrs["groups"])
    return math.prod(layer.input.shape[layer.attrs["axis"] :])


def _with_deviation(trial: Trial, deviation: Deviation) -> Trial:
    return trial._replace(reference=reference_of(partial(FORMULAS[trial.layer.operator], deviation=deviation)))


@mistake("epsilon-misplaced")
def _epsilon_misplaced(trial: Trial) -> Variants:
    yield (
        "epsilon is added outside the root",
        _with_deviation(trial, lambda variance, epsilon: np.sqrt(variance) + epsilon),
    )
    yield "epsilon is a floor under the variance", _with_deviation(trial, lambda *both: np.sqrt(np.maximum(*both)))
    for epsilon in (0, *USUAL_EPSILONS):
        yield f"epsilon is taken to be {epsilon:g}", trial.with_attrs({"epsilon": epsilon})


@mistake("variance-wrong")
def _variance_wrong(trial: Trial) -> Variants:
    yield "the root of the variance is not taken", _with_deviation(trial, np.add)
    if "variance" in trial.tensors:
        yield "the mean is not subtracted", trial.with_tensors(mean=None)
        return
    factor = row_length(trial.layer) / max(row_length(trial.layer) - 1, 1)
    yield (
        "the variance is taken over n - 1",
        _with_deviation(trial, lambda variance, epsilon: np.sqrt(variance * factor + epsilon)),
    )
    for wording, own, other in ("not subtracted", "layer-norm", "rms-norm"), ("subtracted", "rms-norm", "layer-norm"):
        if trial.layer.operator == own:
            yield f"the mean is {wording}", trial._replace(reference=reference_of(FORMULAS[other]))


@mistake("weights-wrong", lambda layer: "weights" in layer.inputs)
def _weights_wrong(trial: Trial) -> Variants:
    w = trial.tensors["weights"].astype(np.float64)
    yield "the weights are not applied", trial.with_tensors(weights=np.ones_like(w))
    yield "1 is added to the weights, as in Gemma", trial.with_tensors(weights=w + 1)
    if "bias" in trial.tensors:
        yield "the weights and the bias change places", trial.with_tensors(weights=trial.tensors["bias"], bias=w)
        yield "the bias is added before the weights are applied", trial.with_tensors(bias=trial.tensors["bias"] * w)


MISTAKES = bias_missing, bias_doubled, _weights_wrong, _variance_wrong, _epsilon_misplaced
