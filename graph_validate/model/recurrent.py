"""The cells of recurrent operators, and their runs over a sequence. Tensors are [time, batch, feature].

Where the dump has the output of every step, each step is judged on the runtime's own output of the one before. The
limits are then as narrow at the end of a long sequence as at its start, and all steps can be worked out at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graph_validate.model.recipes import by_names, sigmoid
from graph_validate.model.tensors import DEEPEST, Tensor, known

Activation: TypeAlias = Callable[[Any], Any]
# By name: `input` and `recurrent` as [gates x units, features], any `bias` for `input`, and a cell's own weights.
Weights: TypeAlias = Mapping[str, Any]
Advance: TypeAlias = Callable[[Any, Any], Any]  # an LSTM's new memory, from the share that it keeps and what it adds
NORM_EPSILON = 1e-8  # in LiteRT's kernel


def _clipped(x: Any, limit: float | None) -> Any:
    return np.clip(x, -limit, limit) if limit else x


def _gates(x: Any, count: int, axis: int = -1) -> list[Any]:
    units = x.shape[axis] // count
    return [x[(..., slice(at * units, (at + 1) * units), *[slice(None)] * (-1 - axis))] for at in range(count)]


@dataclass(frozen=True)
class Rnn:
    activation: Activation = np.tanh
    clip: float | None = None  # of the input of each activation
    memory_clip: float | None = None

    def __call__(self, weights: Weights, given: Any, before: Any, memory: Any, advance: Advance) -> Any:
        """Return a step's output, from the product of its input and weights (`given`) and the previous output."""
        return self.activation(_clipped(given + before @ weights["recurrent"].T, self.clip))


@dataclass(frozen=True)
class Gru(Rnn):
    gate: Activation = sigmoid
    resets_late: bool = False  # the reset gate applies after the product, as in cuDNN and PyTorch

    def __call__(self, weights: Weights, given: Any, before: Any, memory: Any, advance: Advance) -> Any:
        (*for_gates, for_new), (*of_gates, of_new) = _gates(given, 3), _gates(weights["recurrent"], 3, -2)
        biases = _gates(weights["recurrent bias"], 3) if "recurrent bias" in weights else [None] * 3

        def product(x: Any, matrix: Any, bias: Any) -> Any:
            return x @ matrix.T if bias is None else x @ matrix.T + bias

        update, reset = (
            self.gate(_clipped(part + product(before, matrix, bias), self.clip))
            for part, matrix, bias in zip(for_gates, of_gates, biases, strict=False)
        )
        past = (
            reset * product(before, of_new, biases[2])
            if self.resets_late
            else product(reset * before, of_new, biases[2])
        )
        return (1 - update) * self.activation(_clipped(for_new + past, self.clip)) + update * before


@dataclass(frozen=True)
class Lstm(Rnn):
    order: str = "ifgo"  # of the gates among the weights: input, forget, the new values, and output
    coupled: str = ""  # the gate, i or f, that is 1 less the other
    gate: Activation = sigmoid
    candidate: Activation = np.tanh
    projection_clip: float | None = None

    def __call__(self, weights: Weights, given: Any, before: Any, memory: Any, advance: Advance) -> Any:
        sums = dict(zip(self.order, _gates(given + before @ weights["recurrent"].T, len(self.order)), strict=True))

        def total(name: str, seen: Any) -> Any:
            x = sums[name] + weights[f"peephole {name}"] * seen if f"peephole {name}" in weights else sums[name]
            if f"norm {name}" in weights:
                x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + NORM_EPSILON)
                x = x * weights[f"norm {name}"] + weights[f"bias {name}"]
            return _clipped(x, self.clip)

        gates = {name: self.gate(total(name, memory)) for name in "if" if name != self.coupled}
        if self.coupled:
            gates[self.coupled] = 1 - next(iter(gates.values()))
        memory = advance(gates["f"], gates["i"] * self.candidate(total("g", None)))
        y = self.gate(total("o", memory)) * self.activation(memory)
        if "projection" not in weights:
            return y
        y = y @ weights["projection"].T
        return _clipped(y + weights["projection bias"] if "projection bias" in weights else y, self.projection_clip)


def _memories(first: Any, clip: float | None, keep: Any, add: Any) -> Any:
    """Return an LSTM's memory after each step. Without a clip, a parallel scan takes only log2(steps) passes."""
    if clip:
        return np.stack([first := _clipped(each * first + more, clip) for each, more in zip(keep, add, strict=True)])
    add, reach = np.concatenate([add[:1] + keep[:1] * first, add[1:]]), 1
    while reach < len(add):
        add = np.concatenate([add[:reach], add[reach:] + keep[reach:] * add[:-reach]])
        keep, reach = np.concatenate([keep[:reach], keep[reach:] * keep[:-reach]]), 2 * reach
    return add


def _run(cell: Rnn, weights: Weights) -> tuple[Any, Any]:
    """Return the outputs and the memories of all steps."""
    given = weights["x"] @ weights["input"].T
    given, memories = given + weights["bias"] if "bias" in weights else given, [weights["first memory"]]
    befores = np.concatenate([weights["first"][None], weights["theirs"][:-1]]) if "theirs" in weights else None
    if befores is not None and not weights.keys() & {"peephole i", "peephole f"}:

        def advance_all(keep: Any, add: Any) -> Any:
            memories.append(_memories(memories[0], cell.memory_clip, keep, add))
            return memories[-1]

        return cell(weights, given, befores, None, advance_all), memories[-1]

    def advance(keep: Any, add: Any) -> Any:
        memories.append(_clipped(keep * memories[-1] + add, cell.memory_clip))
        return memories[-1]

    outputs = [weights["first"]]
    for at, part in enumerate(given):
        outputs.append(cell(weights, part, outputs[-1] if befores is None else befores[at], memories[-1], advance))
    return np.stack(outputs[1:]), np.stack(memories[1:] or memories)


def over_time(
    cell: Rnn, x: Tensor, weights: Mapping[str, Tensor | None], theirs: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the outputs of all steps, and an LSTM's memories.

    `weights` may hold the initial states, as `first` and `first memory`. `theirs` is the runtime's output, if dumped.
    """
    recurrent = weights["recurrent"]
    assert recurrent is not None
    sizes = recurrent.shape[1], recurrent.shape[0] // len(cell.order) if isinstance(cell, Lstm) else 1
    firsts = {
        name: weights.get(name) or known(np.zeros((x.shape[1], size)), x.dtype)
        for name, size in zip(("first", "first memory"), sizes, strict=True)
    }
    tensors = {"x": x, **weights, **firsts, "theirs": theirs}

    def sequence(slot: int) -> Tensor:
        result = by_names(lambda named: _run(cell, named)[slot], tensors, (*x.shape[:2], sizes[slot]))
        if not theirs:  # the formula then has so many steps that it is best worked out at once
            result.depth += DEEPEST
        return result

    return sequence(0), sequence(1)
