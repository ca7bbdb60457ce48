"""The data for a softmax. It is drawn as logits: the input times beta."""

import math
from collections.abc import Callable

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.verify.draw import Draw, Drawn, in_pieces
from graph_validate.verify.edges import all_after_relu, edge_codes
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import with_offsets, with_scale
from graph_validate.verify.turns import Stretches, stretches, turns_pass

ORDINARY_LOGIT = 2.9
FAR_LOGIT = 200  # its exponential overflows float32, and its negative's vanishes
MASK_LOGIT = -1e4  # what attention adds to hide a key
DEAD_LOGIT = -20  # a million terms at or below this together move an 8-bit output by under a step
LIVE_SPREAD = 1.5  # of the live logits in a sparse row, so that each has a good share of the sum
LIVE_COUNTS = 3, 2, 8, 24, 1  # live terms in a row. 24 each get several steps of an 8-bit output; 1 saturates it
TAIL = 1.2  # the mean of logits with an exponential tail. Above 1, a few of them lead however long the row is
EDGE_FLOATS = (
    *("exact zeros", "masks of the lowest value, and tiny values", "a huge value in each row"),
    *("-inf before the live terms of a row", "-inf after the live terms of a row, or between them"),
)
# The terms that can be live at once, nearly equal, while the loss of one still breaks the limits.
LIVE_TERMS, TURN_SPREAD = {"f32": 256, "f16": 24, "bf16": 24}, 0.25
LIVE_LOGARITHMS = 8  # live terms for log-softmax in bf16, where the limit on a logarithm of 3 is 8% of the sum


def _turns(draw: Draw) -> Array:
    """Number the rows. The count goes on from one run to the next."""
    rows = draw.layer.input.matrix_shape[0]
    return np.arange(rows) + draw.repeat * rows


def _runs_for(turns: int) -> Callable[[Layer], int]:
    return lambda layer: math.ceil(turns / layer.input.matrix_shape[0])


def _as_floats(draw: Draw, logits: Array) -> Drawn:
    spec, largest = draw.layer.input, FLOATS[draw.layer.type].max / 4  # so that no difference overflows
    logits /= np.float32(draw.layer.attrs["beta"])
    return draw.layer, {"input": spec.from_matrix(logits.clip(-largest, largest).astype(spec.dtype))}


def _scaled(draw: Draw, span: float) -> Draw:
    """Make the input's codes span this many logits, unless the user has chosen a scale."""
    return with_scale(with_offsets(draw, ["input"]), "input", span / draw.layer.attrs["beta"])


def _as_codes(draw: Draw, logits: Array, zero_code: int) -> Drawn:
    spec = draw.layer.input
    step, ends = np.float64(spec.scale * draw.layer.attrs["beta"]), draw.code_range("input")
    codes = in_pieces(lambda part: np.rint(part / step + zero_code).clip(*ends), logits, spec.dtype)
    return draw.layer, {"input": spec.from_matrix(codes)}


def _random_floats(draw: Draw) -> Drawn:
    return draw.layer, {"input": draw.floats("input", ORDINARY_LOGIT / draw.layer.attrs["beta"])}


def _random_codes(draw: Draw) -> Drawn:
    """Give every other run a few leading logits, since under even ones a long row's outputs all round to zero."""
    rows, length = draw.layer.input.matrix_shape
    draw = _scaled(draw, TAIL * math.log(length) + draw.rng.uniform(3, 5))
    if draw.repeat % 2 or "input" in draw.case.files or draw.real_range("input"):
        return draw.layer, {"input": draw.codes("input")}
    logits = TAIL * draw.rng.standard_exponential((rows, length), np.float32)
    return _as_codes(draw, logits, draw.code_range("input")[0])


def _range_floats(draw: Draw) -> Drawn:
    """Draw the rows in turn: far above zero, far below it, one far peak, every other term masked, mixed sizes."""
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
    """Alternate coarse and fine scales. The rows in turn hold any codes, the highest few, and the lowest few."""
    draw = _scaled(draw, 0.5 if draw.repeat % 2 else FAR_LOGIT)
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
    elif turn > 2:  # as padding, which an online softmax meets before it has any maximum
        places, kept = np.arange(x.shape[1]), draw.rng.integers(x.shape[1], size=(len(x), 1))
        kept[::2] = x.shape[1] - 1 if turn == 3 else 0
        scattered = (draw.coin(x.shape) > 0) & (np.arange(len(x))[:, None] % 2 == 1) & (places != kept)
        x[places < kept if turn == 3 else (places > kept) | scattered] = -np.inf
    elif math.frexp(beta := draw.layer.attrs["beta"])[0] == 0.5:  # else the rounding of beta * x could overflow exp
        x[np.arange(len(x)), draw.rng.integers(x.shape[1], size=len(x))] = form.max / 4 / max(beta, 1)
    return draw.layer, {"input": spec.from_matrix(x)}


def _sparse_logits(draw: Draw) -> Array:
    """Draw a few live terms in each row, often at its ends. A lost one shows in any row, even under narrow sums."""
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


def _stretches(layer: Layer) -> Stretches:
    is_coarse = layer.operator == "log-softmax" and layer.type == "bf16"
    live = LIVE_LOGARITHMS if is_coarse else LIVE_TERMS[layer.type]
    return stretches(*layer.input.matrix_shape, live, layer.input.size)


def _in_turns(draw: Draw) -> Drawn:
    spread = draw.rng.random(draw.layer.input.matrix_shape, np.float32)
    live = _stretches(draw.layer).live(_turns(draw))
    return _as_floats(draw, np.where(live, -TURN_SPREAD * spread, DEAD_LOGIT - spread))


def _sparse_codes(draw: Draw) -> Drawn:
    draw = _scaled(draw, -DEAD_LOGIT * draw.rng.uniform(1.1, 1.4))
    return _as_codes(draw, _sparse_logits(draw), draw.code_range("input")[1])


PASSES = (
    Pass("random", _random_floats, FLOAT_TYPES, proves=True),
    Pass("range", _range_floats, FLOAT_TYPES, least_runs=_runs_for(10)),
    Pass("sparse", _sparse_floats, FLOAT_TYPES, proves=True, least_runs=_runs_for(12)),
    turns_pass(_in_turns, _stretches),
    Pass("random", _random_codes, CODE_TYPES, proves=True, least_runs=lambda layer: 2),
    Pass("range", _range_codes, CODE_TYPES, least_runs=lambda layer: 2 * _runs_for(3)(layer)),
    # Enough rows saturate for a wrap-around to be named.
    Pass("sparse", _sparse_codes, CODE_TYPES, proves=True, least_runs=_runs_for(6 * len(LIVE_COUNTS))),
    Pass("edges", _edge_floats, FLOAT_TYPES, special=EDGE_FLOATS),
    edge_codes(_random_codes, {"input": "lowest"}, {"input": "highest"}, {"input": "zero"}),
)
