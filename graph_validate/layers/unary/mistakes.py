"""The usual mistakes in a function of one value."""

import math

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.reference.expected import Expected
from graph_validate.reference.unary import FUNCTIONS, Function
from graph_validate.verify.trial import Finish, Trial, Variants, mistake

QUICK_GELU = 1.702
USUAL_KEYS: dict[str, list[dict[str, float]]] = {  # the defaults of ONNX, LiteRT, Keras and PyTorch
    "leaky-relu": [{"alpha": alpha} for alpha in (0.01, 0.1, 0.2, 0.3)],
    "hard-sigmoid": [{"alpha": alpha, "beta": 0.5} for alpha in (0.2, 1 / 6)],
    "swish": [{"alpha": 1}],
    "clip": [{"min": -math.inf}, {"max": math.inf}],
}
_OTHER_NAMES = {"gelu-tanh": "GELU through tanh (gelu-tanh)", "gelu": "GELU through erf (gelu)"}


@mistake("parameter-ignored")
def parameter_ignored(trial: Trial) -> Variants:
    for keys in USUAL_KEYS[trial.layer.operator]:
        yield " and ".join(f"{name} is taken to be {value:.4g}" for name, value in keys.items()), trial.with_attrs(keys)


@mistake("function-wrong")
def function_wrong(trial: Trial) -> Variants:
    name = trial.layer.operator
    yield "the input is passed on unchanged", trial.computed_with(function=Function(lambda x, attrs: x, "exact"))
    for other, function in FUNCTIONS.items():
        if other not in (name, "clip"):
            changed = trial.with_attrs(USUAL_KEYS.get(other, [{}])[0]).computed_with(function=function)
            yield f"it computes {_OTHER_NAMES.get(other, other)} in place of {name}", changed
    quick = trial.with_attrs({"alpha": QUICK_GELU}).computed_with(function=FUNCTIONS["swish"])
    yield f"it computes x * sigmoid({QUICK_GELU} x) in place of {name}", quick


@mistake("exp-overflows", lambda layer: not layer.quantised)
def exp_overflows(trial: Trial) -> Variants:
    layer, x = trial.layer, trial.layer.input.as_matrix(trial.tensors["input"])

    def finish_in(name: str, factor: float, both_sides: bool) -> Finish:
        def finish(tile: Expected, actual: Array) -> Expected:
            z = x[tile.rows, tile.columns].astype(np.float64) * layer.attrs.get("alpha", 1)
            z = factor * (math.sqrt(2 / math.pi) * z * (1 + 0.044715 * z * z) if layer.operator == "gelu-tanh" else z)
            past = (np.abs(z) if both_sides else z) - math.log(FLOATS[name].max)
            # inf / inf is NaN. Just before that, a product or a reciprocal may be out of range already.
            unsafe = (past > -5) & (past < 0.1) | (False if tile.undefined is None else tile.undefined)
            return tile._replace(
                value=np.where(past >= 0.1, np.nan, tile.value), undefined=unsafe, bound=np.nan_to_num(tile.bound)
            )

        return finish

    forms = {"exp(x) / (1 + exp(x))": (1, False), "exp(-x) over a sum with it": (-1, False)}
    if "tanh" in layer.operator:
        forms = {
            "a quotient with exp(2x)": (2, False),
            "a quotient with exp(-2x)": (-2, False),
            "sinh over cosh": (1, True),
        }
    for name in dict.fromkeys(("f32", layer.type)):
        for wording, form in forms.items():
            yield f"it computes {wording}, which overflows {name}", trial._replace(finish=finish_in(name, *form))
