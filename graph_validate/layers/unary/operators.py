"""Functions of one value, applied to each element."""

from functools import partial

from graph_validate.core.dtypes import CODE_RANGES
from graph_validate.core.errors import InputError
from graph_validate.core.keys import VALUE, Key, Keys
from graph_validate.core.tensors import Quant, TensorSpec
from graph_validate.core.values import real
from graph_validate.layers.dice import Dice
from graph_validate.layers.formulas.built_in import reference_of
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import ULPS, shown, unusual
from graph_validate.layers.shaped import draw_rank, draw_shape, shaped, shaped_input
from graph_validate.layers.unary.formulas import FORMULAS, REFERENCES
from graph_validate.layers.unary.mistakes import function_wrong, parameter_ignored
from graph_validate.layers.unary.passes import PASSES
from graph_validate.reference.unary import FUNCTIONS, PERIODIC
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.mutants import mutants

USUAL_SHAPE = 3, 37, 67  # a few runs of it hold every 16-bit value
USUAL_OUTPUTS = 2000  # in a case of a sweep, for the same reason
FACTOR = real(-1e4, 1e4)
IN_WORDS = {
    "relu": "max(x, 0)",
    "relu6": "min(max(x, 0), 6)",
    "clip": "x, held between two limits",
    "leaky-relu": "x, or alpha x where x is negative",
    "hard-sigmoid": "alpha x + beta, held between 0 and 1",
    "hard-swish": "x relu6(x + 3) / 6",
    "sigmoid": "1 / (1 + exp(-x))",
    "tanh": "tanh(x)",
    "swish": "x sigmoid(alpha x), also called SiLU",
    "gelu": "x (1 + erf(x / sqrt(2))) / 2",
    "gelu-tanh": "x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2",
    "erf": "erf(x)",
    "exp": "exp(x)",
    "log": "the natural logarithm",
    "sqrt": "the square root",
    "rsqrt": "1 / sqrt(x)",
    "abs": "abs(x)",
    "neg": "-x",
    "sin": "sin(x)",
    "cos": "cos(x)",
}
# The functions' own keys, each with the values that a sweep gives it.
KEYS: dict[str, dict[Key, tuple[float, ...]]] = {
    "clip": {
        Key("min", -1.0, VALUE, "Lower limit"): (-1, 0, -2.7, 0.3),
        Key("max", 1.0, VALUE, "Upper limit"): (1, 6, 0.7),
    },
    "leaky-relu": {Key("alpha", 0.01, FACTOR, "Slope below zero"): (0.01, 0.1, 0.2, 0.3, 1.5, -0.4)},
    "hard-sigmoid": {
        Key("alpha", 0.2, FACTOR, "Slope"): (0.2, 1 / 6, 0.37),
        Key("beta", 0.5, FACTOR, "Value at zero"): (0.5, 0.5, 0.6),
    },
    "swish": {Key("alpha", 1.0, FACTOR, "Multiplies the input of the sigmoid"): (1, 1, 1, 1.702)},
}
_FROM_0_TO_1 = "Unless you give others, a quantised output has scale 1/256 and its lowest code as offset"
DEFINITIONS = {
    "sigmoid": f"{_FROM_0_TO_1}; for qsymm16, scale 1/32768 and offset 0.",
    "tanh": "Unless you give others, codes out have scale 1/128 (qsymm16: 1/32768), and the middle one as offset.",
}


def with_range_filled(output: TensorSpec, signed: bool) -> TensorSpec:
    """Default the output's scale and offset so that 0 to 1, or if `signed` -1 to 1, fills the codes.

    Every runtime does so. 16-bit codes always span -1 to 1.
    """
    if not output.quant:
        return output
    low, high = CODE_RANGES[output.type]
    zero = (low + high + 1) // 2 if signed or output.type == "qsymm16" else low
    return output._replace(
        quant=Quant(output.scale or 1 / (high + 1 - zero), zero if output.offset is None else output.offset)
    )


def _infer(name: str, keys: Keys) -> dict[str, TensorSpec]:
    if name == "clip" and keys["min"] > keys["max"]:
        raise InputError(f"min ({keys['min']:g}) is above max ({keys['max']:g}).")
    x, y = (shaped(role, keys, keys["shape"]) for role in ("input", "output"))
    return {"input": x, "output": with_range_filled(y, signed=name == "tanh") if name in DEFINITIONS else y}


def _draw(name: str, dice: Dice) -> None:
    dice.pick_type()
    dice.pick("shape", (draw_shape(dice, draw_rank(dice)),))
    for key, values in KEYS.get(name, {}).items():
        dice.pick(key.name, values)


def _operator(name: str) -> Operator:
    own, exact = tuple(KEYS.get(name, ())), name in FUNCTIONS and FUNCTIONS[name].accuracy == "exact"
    overflows = mutants(reference_of(FORMULAS[name]), "exp-overflows")
    optional = [parameter_ignored] if own else []
    if name in ("sigmoid", "swish", "tanh", "gelu-tanh"):
        optional.extend(overflows)
    return Operator(
        name=name,
        summary=f"Validate {IN_WORDS[name]}.",
        definition=DEFINITIONS.get(name, ""),
        roles=(shaped_input(USUAL_SHAPE),),
        keys=own if exact else (*own, ULPS),
        infer=partial(_infer, name),
        outline=lambda keys: [*shown(keys, *(key.name for key in own)), *unusual(keys, ULPS)],
        expected=REFERENCES[name],
        formula=FORMULAS[name],
        monotonic=name in FUNCTIONS and name not in ("abs", "leaky-relu", *PERIODIC),
        selects=name == "relu",
        exact_in_floats=exact,
        ends=lambda layer: FUNCTIONS[name].ends if name in FUNCTIONS else None,
        of_one_value=lambda layer: True,
        passes=PASSES,
        mistakes=(*optional, *CODE_MISTAKES, function_wrong, reduced_precision),
        hints=(lambda runs, rejudge: ()) if exact else approximate_hints,
        draw=partial(_draw, name),
        usual_outputs=USUAL_OUTPUTS,
        simplest={"shape": 1},
    )


OPERATORS = tuple(map(_operator, IN_WORDS))
