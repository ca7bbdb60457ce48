"""LiteRT's recurrent operators, in floats. Their states start at zero, as after a reset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graph_validate.model.recipes import by_names, joined, part_of
from graph_validate.model.recurrent import Activation, Lstm, Rnn, over_time
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import Tensor, is_float, known
from graph_validate.targets.base import refuse_if

ACTIVATIONS: dict[str, Activation] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "relu-n1-to-1": lambda x: np.clip(x, -1, 1),
    "tanh": np.tanh,
}
# An LSTM's inputs after its first, in order. Its two states follow them, and then the weights of its norms.
_WEIGHTS = (
    *(f"{kind} {gate}" for kind in ("input", "recurrent") for gate in "ifgo"),
    *(f"peephole {gate}" for gate in "ifo"),
    *(f"bias {gate}" for gate in "ifgo"),
    *("projection", "projection bias"),
)
_NORMS = {20 + at: f"norm {gate}" for at, gate in enumerate("ifgo")}
AUXILIARY = 39  # the place of a bidirectional LSTM's second input


def _refuse_quantised(call: Call) -> None:
    is_quantised = not all(is_float(each.dtype) for each in call.operands.values())
    refuse_if(is_quantised, "It is quantised, and we have limits for such an operator only in floats.")


def _activation(call: Call) -> Activation:
    refuse_if(call.attr("activation") not in ACTIVATIONS, f"It has the activation {call.attr('activation')}.")
    return ACTIVATIONS[call.attr("activation")]


def _lstm_cell(call: Call, first: int, norms: Mapping[int, str]) -> tuple[Rnn, dict[str, Tensor]]:
    """Return an LSTM's cell and its weights, which start at the input `first`."""
    places = {**dict(enumerate(_WEIGHTS, first)), **norms}
    weights = {name: call[at] for at, name in places.items() if at in call.operands}
    order = "ifgo" if "input i" in weights else "fgo"
    for kind in ("input", "recurrent") if "norm f" in weights else ("input", "recurrent", "bias"):
        weights[kind] = joined([weights.pop(f"{kind} {gate}") for gate in order], 0)
    activation, coupled = _activation(call), "i" if order == "fgo" else ""
    clips = {"memory_clip": max(call.attr("cellClip", 0), 0), "projection_clip": max(call.attr("projClip", 0), 0)}
    return Lstm(activation, order=order, coupled=coupled, candidate=activation, **clips), weights


def _over_time(call: Call, cell: Rnn, weights: Mapping[str, Tensor], theirs: Tensor | None, step: int = 1) -> Tensor:
    """Run the cell over the input's sequence, backwards if `step` is -1."""

    def by_time(x: Tensor) -> Tensor:
        return x.reshaped(1, *x.shape) if x.rank == 2 else x if call.attr("timeMajor") else x.transposed(1, 0, 2)

    def in_turn(x: Tensor) -> Tensor:
        return part_of(x, slice(None, None, step))

    y = in_turn(over_time(cell, in_turn(by_time(call[0])), weights, theirs and in_turn(by_time(theirs)))[0])
    return y.reshaped(*y.shape[1:]) if call[0].rank == 2 else by_time(y)


def _dumped_output(call: Call, slot: int, units: int) -> Tensor | None:
    lacking = known(0, call[0].dtype).spread_to(*call[0].shape[:-1], units)
    return None if (theirs := call.dumped(slot, lacking)) is lacking else theirs


def _lstm(call: Call) -> Tensor:
    _refuse_quantised(call)
    cell, weights = _lstm_cell(call, 1, _NORMS)
    return _over_time(call, cell, weights, _dumped_output(call, 0, weights["recurrent"].shape[1]))


def _bidirectional_lstm(call: Call) -> list[Tensor]:
    _refuse_quantised(call)
    refuse_if(AUXILIARY in call.operands, "It has an auxiliary input.")
    cells = [_lstm_cell(call, first, {}) for first in (1, 1 + len(_WEIGHTS))]
    units = [weights["recurrent"].shape[1] for _, weights in cells]
    steps = 1, -1  # forwards, then backwards
    if not call.attr("mergeOutputs"):
        return [_over_time(call, *cells[at], _dumped_output(call, at, units[at]), steps[at]) for at in (0, 1)]
    both, parts = _dumped_output(call, 0, sum(units)), (slice(units[0]), slice(units[0], None))
    return [
        joined([_over_time(call, *cells[at], both and part_of(both, ..., parts[at]), steps[at]) for at in (0, 1)], -1)
    ]


def _rnn(call: Call) -> Tensor:
    _refuse_quantised(call)
    weights = {"input": call[1], "recurrent": call[2], "bias": call[3]}
    return _over_time(call, Rnn(_activation(call)), weights, _dumped_output(call, 0, call[3].size))


def _svdf(call: Call) -> Tensor:
    """Compute SVDF. Each filter is a product over the features, then one over its recent results.

    The state holds the earlier ones of those results in its first places.
    """
    _refuse_quantised(call)
    (filters, memory), rank = call[2].shape, call.attr("rank")

    def formula(given: Mapping[str, Any]) -> Any:
        earlier = given["state"].reshape(-1, filters, memory)[..., :-1]
        recent = np.concatenate([earlier, (given["x"] @ given["features"].T)[..., None]], -1)
        y = (recent * given["times"]).reshape(len(recent), filters // rank, -1).sum(-1)
        return y + given["bias"] if "bias" in given else y

    return by_names(
        formula, {name: call.operands.get(at) for at, name in enumerate(("x", "features", "times", "bias", "state"))}
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _lstm),
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), _rnn),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "SVDF": _svdf,
}
