"""ONNX's LSTM, GRU and RNN."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.model.onnx.formulas import elu, softplus
from graph_validate.model.recipes import by_formula, joined, part_of, sigmoid
from graph_validate.model.recurrent import Activation, Gru, Lstm, Rnn, over_time
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import Tensor, known
from graph_validate.targets.base import refuse_if

BIAS, LENGTHS, FIRST, FIRST_MEMORY, PEEPHOLES = 3, 4, 5, 6, 7  # the places of the optional inputs
USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# Each activation comes with the count of its parameters: none, an alpha, or an alpha and a beta.
ACTIVATIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "relu": (0, lambda x: np.maximum(x, 0)),
    "tanh": (0, np.tanh),
    "sigmoid": (0, sigmoid),
    "softsign": (0, lambda x: x / (1 + np.abs(x))),
    "softplus": (0, softplus),
    "leakyrelu": (1, lambda alpha, x: np.maximum(x, 0) + alpha * np.minimum(x, 0)),
    "thresholdedrelu": (1, lambda alpha, x: np.where(x > alpha, x, 0)),
    "elu": (1, elu),
    "affine": (2, lambda alpha, beta, x: alpha * x + beta),
    "scaledtanh": (2, lambda alpha, beta, x: alpha * np.tanh(beta * x)),
    "hardsigmoid": (2, lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1)),
}


def _activations(call: Call, directions: int) -> Iterator[Activation]:
    """Yield the activations in order. Each takes the next alpha and the next beta, if it has such parameters."""
    given = [name.decode().lower() for name in call.attr("activations") or ()]
    parameters = [iter(call.attr(f"activation_{name}") or ()) for name in ("alpha", "beta")]
    for name in given or USUAL_ACTIVATIONS[call.node.kind] * directions:
        if name not in ACTIVATIONS:
            raise UnsupportedError(f"It has the activation {name!r}, which we do not know.")
        count, function = ACTIVATIONS[name]
        values = [next(each, None) for each in parameters[:count]]
        refuse_if(None in values, f"Its {name} lacks a parameter, for which runtimes have other defaults.")
        yield partial(function, *values)


def _cell(call: Call, activations: Iterator[Activation]) -> Rnn:
    kind, clip = call.node.kind, call.attr("clip")
    own = [next(activations) for _ in USUAL_ACTIVATIONS[kind]]
    if kind == "LSTM":
        coupled = "f" if call.attr("input_forget") else ""
        return Lstm(own[2], clip, order="iofg", coupled=coupled, gate=own[0], candidate=own[1])
    if kind == "GRU":
        return Gru(own[1], clip, gate=own[0], resets_late=bool(call.attr("linear_before_reset")))
    return Rnn(own[0], clip)


def _weights(call: Call, direction: int) -> dict[str, Tensor | None]:
    def own(place: int) -> Tensor | None:
        if place not in call.operands:
            return None
        is_batch_first = call.attr("layout") and place in (FIRST, FIRST_MEMORY)
        return part_of(call[place], slice(None), direction) if is_batch_first else part_of(call[place], direction)

    weights = {"input": own(1), "recurrent": own(2), "first": own(FIRST), "first memory": own(FIRST_MEMORY)}
    if (biases := own(BIAS)) and call.node.kind == "GRU":
        weights |= {name: part_of(biases.reshaped(2, -1), at) for at, name in enumerate(("bias", "recurrent bias"))}
    elif biases:
        weights["bias"] = by_formula(lambda both: both[0] + both[1], biases.reshaped(2, -1))
    if peepholes := own(PEEPHOLES):
        weights |= {f"peephole {name}": part_of(peepholes.reshaped(3, -1), at) for at, name in enumerate("iof")}
    return weights


def _recurrent(call: Call) -> list[Tensor]:
    is_batch_first, way = call.attr("layout"), call.attr("direction")
    x = call[0].transposed(1, 0, 2) if is_batch_first else call[0]
    refuse_if(not x.size, "Its input is empty.")
    (steps, batch, _), units = x.shape, call[2].shape[-1]
    if call.attr("hidden_size", units) != units:
        raise ValueError(f"its hidden_size is {call.attr('hidden_size')}")
    lengths = call[LENGTHS].value.reshape(batch) if LENGTHS in call.operands else np.full(batch, steps)
    refuse_if(lengths.min() < 1 or lengths.max() > steps, "Runtimes differ on a sequence that is empty or too long.")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[way]
    times, rows, activations = np.arange(steps)[:, None], np.arange(batch), _activations(call, len(backwards))
    is_padding = times >= lengths

    def in_turn(is_backwards: bool, y: Tensor) -> Tensor:
        """Reverse each sequence for the backward direction, or undo that. Padding stays at the end."""
        return part_of(y, np.where(is_padding, times, lengths - 1 - times), rows) if is_backwards else y

    shape = (batch, steps, len(backwards), units) if is_batch_first else (steps, len(backwards), batch, units)
    lacking = known(0, x.dtype).spread_to(*shape)
    theirs, parts = call.dumped(0, lacking), list[list[Tensor]]()
    for at, is_backwards in enumerate(backwards):
        by_time = theirs.transposed(1, 2, 0, 3) if is_batch_first else theirs
        forced = None if theirs is lacking else in_turn(is_backwards, part_of(by_time, slice(None), at))
        outputs, memories = over_time(_cell(call, activations), in_turn(is_backwards, x), _weights(call, at), forced)
        y = in_turn(is_backwards, outputs)
        if is_padding.any():
            y = by_formula(lambda values: np.where(is_padding[..., None], 0, values), y, exact=True)
        lasts = (part_of(each, lengths - 1, rows).reshaped(1, batch, -1) for each in (outputs, memories))
        parts.append([y.reshaped(steps, 1, batch, units), *lasts])
    y, last, last_memory = (joined(each, axis) for each, axis in zip(zip(*parts, strict=True), (1, 0, 0), strict=True))
    if is_batch_first:
        return [y.transposed(2, 0, 1, 3), last.transposed(1, 0, 2), last_memory.transposed(1, 0, 2)]
    return [y, last, last_memory]


LOWERINGS: dict[str, Lowering] = dict.fromkeys(USUAL_ACTIVATIONS, _recurrent)
