"""exp(beta * x), divided by its sum along one axis. A "row" is one line of the tensor along that axis."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, CODE_TYPES, FLOAT_TYPES, FLOATS, Array
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Key, Keys
from graph_validate.core.limits import MAX_DEPTH
from graph_validate.core.tensors import MAX_RANK, Layer, Quant, TensorSpec
from graph_validate.core.values import real, whole
from graph_validate.layers.dice import Dice
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import unusual
from graph_validate.layers.shaped import draw_rank, draw_shape, shaped, shaped_input
from graph_validate.reference.expected import Expected
from graph_validate.reference.softmax import softmax
from graph_validate.verify.approximate import approximate_hints
from graph_validate.verify.code_mistakes import CODE_MISTAKES
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import all_after_relu, edge_codes
from graph_validate.verify.mistakes import reduced_precision
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import with_offsets, with_scale
from graph_validate.verify.trial import Trial, Variants, mistake
from graph_validate.verify.where import VECTOR_LANES

AXIS = Key("axis", -1, whole(-MAX_RANK, MAX_RANK - 1), "The axis that sums to one")
BETA = Key("beta", 1.0, real(1e-6, 1e6), "Multiplies the input")
ULPS = Key("ulps", None, real(0, 2**24), "Units of rounding error to allow  [default: 16, or 4 in 16 bits]")
# The data is drawn as logits: the input times beta.
ORDINARY_LOGIT = 2.9
FAR_LOGIT = 200  # its exponential overflows float32, and its negative's vanishes
MASK_LOGIT = -1e4  # what attention adds to hide a key
DEAD_LOGIT = -20  # and below: a million such terms together move an 8-bit output by under a step
LIVE_SPREAD = 1.5  # of the live logits in a sparse row, so that each has a good share of the sum
LIVE_COUNTS = 3, 2, 8, 24, 1  # with 24, each has several steps of an 8-bit output; with 1, that output saturates
WILD = 2**10  # an output this large comes from a sum that has all but vanished
TAIL = 1.2  # the mean of logits with an exponential tail. Above 1, a few of them lead however long the row is
EDGE_FLOATS = "exact zeros", "masks of the lowest value, and tiny values", "a huge value in each row"


def _derive(keys: Keys, given: Keys) -> Keys:
    if "ulps" in keys and ("rel-tolerance" in keys or "abs-tolerance" in keys):
        raise InputError("ulps is a part of the derived limits, which a fixed tolerance replaces. Drop one of them.")
    return {}


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape, axis = keys["shape"], keys["axis"]
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"axis is {axis}, but shape {shape} has only the axes {-len(shape)} to {len(shape) - 1}.")
    if shape[axis] > MAX_DEPTH:
        raise InputError(f"Each output would sum {shape[axis]:,} terms; the limit is {MAX_DEPTH:,}.")
    x, y = (shaped(role, keys, shape, along=axis % len(shape)) for role in ("input", "output"))
    if y.quant:  # as every runtime has it: 0 to 1 fills the codes, or for 16 bits those from 0 up
        low, high = (0, 2**15 - 1) if y.type == "qsymm16" else CODE_RANGES[y.type]
        y = y._replace(quant=Quant(y.scale or 1 / (high - low + 1), low if y.offset is None else y.offset))
    return {"input": x, "output": y}


def _turns(draw: Draw) -> Array:
    """A number for each row, which goes on counting in the next run."""
    rows = draw.layer.input.matrix_shape[0]
    return np.arange(rows) + draw.repeat * rows


def _runs_for(turns: int) -> Callable[[Layer], int]:
    return lambda layer: math.ceil(turns / layer.input.matrix_shape[0])


def _as_floats(draw: Draw, logits: Array) -> Drawn:
    spec, largest = draw.layer.input, FLOATS[draw.layer.type].max / 4  # so that no difference overflows
    logits /= np.float32(draw.layer.attrs["beta"])
    return draw.layer, {"input": spec.from_matrix(logits.clip(-largest, largest).astype(spec.dtype))}


def _scaled(draw: Draw, span: float) -> Draw:
    """Unless the user has chosen a scale, the input's codes now span this many logits."""
    return with_scale(with_offsets(draw, ["input"]), "input", span / draw.layer.attrs["beta"])


def _as_codes(draw: Draw, logits: Array, zero_code: int) -> Drawn:
    spec = draw.layer.input
    codes = logits / np.float64(spec.scale * draw.layer.attrs["beta"]) + zero_code
    return draw.layer, {"input": spec.from_matrix(np.rint(codes).clip(*draw.code_range("input")).astype(spec.dtype))}


def _random_floats(draw: Draw) -> Drawn:
    return draw.layer, {"input": draw.floats("input", ORDINARY_LOGIT / draw.layer.attrs["beta"])}


def _random_codes(draw: Draw) -> Drawn:
    """Under evenly spread logits a long row's outputs all round to zero, so the first run has a few that lead."""
    rows, length = draw.layer.input.matrix_shape
    draw = _scaled(draw, TAIL * math.log(length) + draw.rng.uniform(3, 5))
    if draw.repeat % 2 or "input" in draw.case.files or draw.real_range("input"):
        return draw.layer, {"input": draw.codes("input")}
    logits = TAIL * draw.rng.standard_exponential((rows, length), np.float32)
    return _as_codes(draw, logits, draw.code_range("input")[0])


def _range_floats(draw: Draw) -> Drawn:
    """The rows take turns: far above zero, far below it, one far peak, every other term masked, sizes of all kinds."""
    rows, length = shape = draw.layer.input.matrix_shape
    logits, turn = ORDINARY_LOGIT * (2 * draw.rng.random(shape, np.float32) - 1), _turns(draw) % 5
    logits[turn == 0] += FAR_LOGIT
    logits[turn == 1] -= FAR_LOGIT
    # A kernel that misses the peak when it looks for the maximum overflows. It often misses the last.
    peaks = np.where(_turns(draw) // 5 % 2, draw.rng.integers(length, size=rows), length - 1)
    logits[turn == 2, peaks[turn == 2]] += FAR_LOGIT
    logits[turn == 3, ::2] += MASK_LOGIT
    logits[turn == 4] = draw.full_mantissas(logits[turn == 4].shape, lowest_exponent=-8, exponent_bits=4)
    return _as_floats(draw, logits)


def _range_codes(draw: Draw) -> Drawn:
    """Coarse scales and fine ones by turns. The rows take turns too: any codes, the highest few, the lowest few."""
    draw = _scaled(draw, (FAR_LOGIT, 0.5)[draw.repeat % 2])
    spec, (low, high), turn = draw.layer.input, draw.code_range("input"), _turns(draw) % 3
    few = (high - low) // 64
    ends = np.choose(turn, [low, high - few, low]), np.choose(turn, [high, high, low + few])
    return draw.layer, {"input": spec.from_matrix(draw.codes_between("input", *ends, spec.matrix_shape))}


def _edge_floats(draw: Draw) -> Drawn:
    spec, form, turn = draw.layer.input, FLOATS[draw.layer.type], draw.repeat % len(EDGE_FLOATS)
    if turn == 0:
        return all_after_relu(draw, _random_floats(draw))
    x = spec.as_matrix(_random_floats(draw)[1]["input"])
    if turn == 1:
        # Where x is large, x - max would overflow.
        x[::2, 1::2] = -form.max if draw.layer.attrs["beta"] >= 1 else -form.max / 2
        x[1::2] = draw.full_mantissas(x[1::2].shape, int(math.log2(form.tiny)), exponent_bits=2)
    elif math.frexp(beta := draw.layer.attrs["beta"])[0] == 0.5:  # else the rounding of beta * x could overflow exp
        x[np.arange(len(x)), draw.rng.integers(x.shape[1], size=len(x))] = form.max / 4 / max(beta, 1)
    return draw.layer, {"input": spec.from_matrix(x)}


def _sparse_logits(draw: Draw) -> Array:
    """A few live terms in each row, often at its ends. A lost one shows, however long the row and narrow the sum."""
    rows, length = shape = draw.layer.input.matrix_shape
    logits, turn = DEAD_LOGIT - LIVE_SPREAD * draw.rng.random(shape, np.float32), _turns(draw)
    places = draw.rng.integers(length, size=(rows, min(max(LIVE_COUNTS), length)))
    places[turn % 2 == 0, 0] = length - 1
    places[turn % 3 == 0, min(1, length - 1)] = 0
    row, column = np.nonzero(np.arange(places.shape[1]) < np.take(LIVE_COUNTS, turn, mode="wrap")[:, None])
    logits[row, places[row, column]] = -LIVE_SPREAD * draw.rng.random(len(row), np.float32)
    return logits


def _sparse_floats(draw: Draw) -> Drawn:
    return _as_floats(draw, _sparse_logits(draw))


def _sparse_codes(draw: Draw) -> Drawn:
    draw = _scaled(draw, -DEAD_LOGIT * draw.rng.uniform(1.1, 1.4))
    return _as_codes(draw, _sparse_logits(draw), draw.code_range("input")[1])


@mistake("axis-wrong", lambda layer: len(layer.input.shape) > 1)
def _axis_wrong(trial: Trial) -> Variants:
    spec = trial.layer.input
    for axis in range(len(spec.shape)):
        if axis != spec.column_axis:
            yield f"it sums along axis {axis}, not {spec.column_axis}", trial.regroup(along=axis)
    for first in range(len(spec.shape) - 1):  # ONNX did so before opset 13
        flat = (*spec.shape[:first], math.prod(spec.shape[first:]))
        yield f"it sums over axis {first} and all later ones", trial.regroup(shape=flat, along=first)


@mistake("beta-ignored", lambda layer: layer.attrs["beta"] != 1)
def _beta_ignored(trial: Trial) -> Variants:
    yield "beta is ignored", trial.with_attrs({"beta": 1})
    yield "the input is divided by beta", trial.with_attrs({"beta": 1 / trial.layer.attrs["beta"]})


@mistake("maximum-not-subtracted", lambda layer: not layer.quantised)
def _maximum_not_subtracted(trial: Trial) -> Variants:
    x = trial.layer.input.as_matrix(trial.tensors["input"])

    def finish_in(name: str) -> Callable[[Expected, Array], Expected]:
        least, most = math.log(FLOATS[name].tiny), math.log(FLOATS[name].max)
        digits = -math.log(FLOATS[name].unit_roundoff)  # subnormals reach this far below the least normal power

        def finish(tile: Expected, actual: Array) -> Expected:
            logits = x[tile.rows].astype(np.float64) * trial.layer.attrs["beta"]
            top = logits.max(axis=1, keepdims=True)
            # inf / inf and 0 / 0 are NaN. Between those and the safe rows, kernels differ in too many ways to follow.
            value = np.where((top > most + 1) & (logits == top) | (top < least - digits - 1), np.nan, tile.value)
            unsafe = (top > most - math.log(x.shape[1]) - 1) | (top < least + digits) | (logits < least)
            return tile._replace(value=value, undefined=unsafe & ~np.isnan(value))

        return finish

    for name in dict.fromkeys(("f32", trial.layer.type)):
        wording = f"the row's maximum is not subtracted, so that exp overflows or vanishes in {name}"
        yield wording, trial._replace(finish=finish_in(name))


@mistake("terms-dropped", lambda layer: layer.input.matrix_shape[1] > 1)
def _dropped(trial: Trial) -> Variants:
    def finish(tile: Expected, actual: Array) -> Expected:
        # Without its peak, a row's sum may vanish, and its outputs be anything.
        return tile._replace(undefined=np.broadcast_to(~(tile.value.max(axis=1, keepdims=True) < WILD), actual.shape))

    length = trial.layer.input.matrix_shape[1]
    trial = trial if trial.layer.quantised else trial._replace(finish=finish)
    yield "the last term is left out of each sum", trial.computed_with(summed=slice(-1))
    yield "the first term is left out of each sum", trial.computed_with(summed=slice(1, None))
    for lanes in VECTOR_LANES:
        if length > lanes:
            wording = f"the terms past the last multiple of {lanes} are left out of each sum"
            yield wording, trial.computed_with(summed=slice(length // lanes * lanes))


def _draw(dice: Dice) -> None:
    dice.pick_type()
    least_rank = max(axis + 1, -axis) if (axis := dice.keys.get("axis")) is not None else 1
    rank = len(dice.keys.get("shape", ())) or max(draw_rank(dice), least_rank)
    axis = dice.pick("axis", (-1,) if dice.chance(0.6) else range(-rank, rank))
    dice.pick("shape", (draw_shape(dice, rank, long_axis=axis % rank),))
    dice.pick("beta", (1, 1, 1, 1, 0.5, 2, 0.3, 1.7))


def _in_step(keys: Keys, change: Keys) -> Iterator[Keys]:
    """An axis that goes may move the one that sums."""
    yield change
    if len(change.get("shape", keys["shape"])) < len(keys["shape"]):
        yield {**change, "axis": keys["axis"] + (1 if keys["axis"] < 0 else -1)}


OPERATOR = Operator(
    name="softmax",
    summary="Validate a softmax along one axis.",
    roles=(shaped_input((2, 7, 33)),),
    keys=(AXIS, BETA, ULPS),
    derive=_derive,
    infer=_infer,
    outline=lambda keys: [f"axis {keys['axis']}", *unusual(keys, BETA, ULPS)],
    expected=softmax,
    passes=(
        Pass("random", _random_floats, FLOAT_TYPES, proves=True),
        Pass("range", _range_floats, FLOAT_TYPES, least_runs=_runs_for(10)),
        Pass("sparse", _sparse_floats, FLOAT_TYPES, proves=True, least_runs=_runs_for(12)),
        Pass("random", _random_codes, CODE_TYPES, proves=True, least_runs=lambda layer: 2),
        Pass("range", _range_codes, CODE_TYPES, least_runs=lambda layer: 2 * _runs_for(3)(layer)),
        # Enough rows saturate for a wrap-around to be named.
        Pass("sparse", _sparse_codes, CODE_TYPES, proves=True, least_runs=_runs_for(6 * len(LIVE_COUNTS))),
        Pass("edges", _edge_floats, FLOAT_TYPES, rude=EDGE_FLOATS),
        edge_codes(_random_codes, {"input": "lowest"}, {"input": "highest"}, {"input": "zero"}),
    ),
    mistakes=(_axis_wrong, _beta_ignored, _maximum_not_subtracted, _dropped, *CODE_MISTAKES, reduced_precision),
    hints=approximate_hints,
    draw=_draw,
    dull=lambda layer: layer.input.matrix_shape[1] == 1,
    simplest={"beta": 1.0, "shape": 1, "axis": -1},
    in_step=_in_step,
)
