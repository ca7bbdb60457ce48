"""A tensor lies in memory in another way than its reader believes. Any layer can have these mistakes."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors, TensorSpec
from graph_validate.verify.draw import sample
from graph_validate.verify.trial import Mistake, Trial, Variants

ALIGNMENTS = (2, 4, 8, 16, 32, 64, 128, 256)  # in values, which also covers those in bytes
MOST_PADDING = 16  # values after a row, that no alignment explains
BLOCKS = (4, 8, 16, 2, 32)
MOST_PERMUTED_AXES = 4
SHIFTS = *range(1, 9), 16, 32, 64


class Placement(NamedTuple):
    code: str
    wording: str
    places: Callable[[], Array]  # where each element lies, in the tensor's own order. It may be past the tensor's end


def _pitched(size: int, row: int, pitch: int) -> Array:
    return (np.arange(size // row)[:, None] * pitch + np.arange(row)).reshape(-1)


def _pitches(spec: TensorSpec) -> Iterator[Placement]:
    rows = {math.prod(spec.shape[axis:]): spec.axes[axis:] for axis in range(1, len(spec.shape))}
    for row in sorted(rows.keys() - {1, spec.size}):
        aligned = (row + -row % alignment for alignment in ALIGNMENTS)
        for pitch in dict.fromkeys((*aligned, *range(row, row + MOST_PADDING + 1), 2 * row)):
            if row < pitch < spec.size:
                wording = f"with its rows of {row} values ({rows[row]}) padded to a pitch of {pitch}"
                yield Placement("row-pitch", wording, partial(_pitched, spec.size, row, pitch))


def _blocked(spec: TensorSpec, axis: int, block: int) -> Array:
    """The blocks take the place of the channels, or come straight after the batch; a block's channels come last."""
    channels, place = spec.shape[axis], min(axis, int(spec.axes[0] == "n"))
    sizes = [*spec.shape[:axis], *spec.shape[axis + 1 :], block]
    sizes.insert(place, -(-channels // block))
    places = np.moveaxis(np.arange(math.prod(sizes)).reshape(sizes), place, -2)
    return np.moveaxis(places.reshape(*places.shape[:-2], -1)[..., :channels], -1, axis).reshape(-1)


def _blocks(spec: TensorSpec) -> Iterator[Placement]:
    for name in "cio" if "o" in spec.axes or "c" in spec.axes else spec.axes[1:2] + spec.axes[-1]:
        for block in BLOCKS if spec.length(name) not in (1, spec.size) and spec.axes != "nc" else ():
            if not spec.is_image and name == spec.axes[-1] and spec.length(name) <= block:
                continue  # that is a pitch
            example = f" (NC{block}HW{block})" if spec.is_image else ""
            wording = f"with axis {name} in blocks of {block}{example}"
            yield Placement("channel-blocks", wording, partial(_blocked, spec, spec.axes.index(name), block))


def _permuted(spec: TensorSpec, order: tuple[int, ...]) -> Array:
    """`order` leaves out the axes of length 1."""
    places = np.arange(spec.size).reshape([spec.shape[axis] for axis in order])
    return places.transpose(np.argsort(order)).reshape(-1)


def _orders(spec: TensorSpec) -> Iterator[Placement]:
    axes = tuple(axis for axis, size in enumerate(spec.shape) if size > 1)
    code = "weights-order" if "o" in spec.axes else "layout-swapped"
    for order in permutations(axes) if len(axes) <= MOST_PERMUTED_AXES else ():
        if order != axes:
            wording = f"with its axes in the order {''.join(spec.axes[axis] for axis in order)}"
            yield Placement(code, wording, partial(_permuted, spec, order))


def _moved(tensor: Array, places: Array, gathers: bool) -> tuple[Array, Array]:
    """Return the tensor gathered from `places`, or else scattered to them, and a mask of its unknown values."""
    inside, flat = places < tensor.size, tensor.reshape(-1)
    moved, unknown = np.zeros_like(flat), np.ones(flat.size, bool)
    to, source = (inside, places[inside]) if gathers else (places[inside], inside)
    moved[to], unknown[to] = flat[source], False
    return moved.reshape(tensor.shape), unknown.reshape(tensor.shape)


def _with_moved(trial: Trial, role: str, places: Array, gathers: bool, zeros: bool) -> Trial:
    spec = trial.layer.spec(role)
    if role == "output":
        output, unknown = map(spec.as_matrix, _moved(spec.from_matrix(trial.output), places, gathers))
        return trial._replace(output=output, unknown=unknown)
    tensor, unknown = _moved(trial.tensors[role], places, gathers)
    if zeros:
        return trial.with_tensors(**{role: tensor})
    guesses: list[Array] = []
    if unknown.any() and spec.dtype.kind in "iu" and (spec.quant or spec.block_bytes > 1):
        # A sum shows the first guess, and a maximum the second.
        limits = np.iinfo(spec.dtype)
        guesses = [
            np.random.default_rng(0).integers(limits.min, limits.max, spec.shape, spec.dtype),
            np.array(limits.max, spec.dtype),
        ]
        tensor[unknown] = limits.min
    elif unknown.any():
        guesses = [np.array(-1 if spec.type == "int32" else np.nan, spec.dtype)]  # as an index, the last
    fills = tuple({role: np.where(unknown, guess, tensor)} for guess in guesses)
    return trial.with_tensors(**{role: tensor})._replace(fills=fills)


def _with_swapped_bytes(roles: tuple[str, ...], trial: Trial) -> Variants:
    def swapped(array: Array) -> Array:
        return array.view(f"u{array.itemsize}").byteswap().view(array.dtype)

    trial = trial.with_tensors(**{role: swapped(trial.tensors[role]) for role in roles if role != "output"})
    wording = f"the bytes of each value of the {' and the '.join(roles)} are swapped"
    yield wording, trial._replace(output=swapped(trial.output)) if "output" in roles else trial


def _misplaced(placements: dict[str, Placement], gathers: bool) -> Mistake:
    places = {role: cache(placement.places) for role, placement in placements.items()}

    def changed(trial: Trial, zeros: bool) -> Trial:
        for role in places:
            trial = _with_moved(trial, role, places[role](), gathers, zeros)
        return trial

    def variants(trial: Trial) -> Variants:
        yield wording, (guessing := changed(trial, zeros=False))
        if guessing.fills:  # where every output takes some of the unknown memory, only a guess at it can be checked
            yield f"{wording}, with zeros where the tensor has no value", changed(trial, zeros=True)

    def told(role: str, wording: str) -> str:
        if gathers:
            return f"the {role} tensor is {'written' if role == 'output' else 'read'} {wording}"
        if role == "output":
            return f"the output is dense, and was then read {wording}"
        return f"the {role} tensor arrives {wording}, and is read as it lies"

    wording = ", and ".join(told(role, placement.wording) for role, placement in placements.items())
    return Mistake(next(iter(placements.values())).code, lambda layer: True, variants)


def swapped_bytes(layer: Layer) -> Iterator[Mistake]:
    wide = tuple(role for role, spec in layer.specs.items() if spec.dtype.itemsize > 1)
    for roles in (roles for count in range(len(wide)) for roles in combinations(wide, count + 1)):
        yield Mistake("byte-order", lambda layer: True, partial(_with_swapped_bytes, roles))


def _both_ways(layer: Layer, kind: Callable[[TensorSpec], Iterator[Placement]]) -> Iterator[Mistake]:
    """Yield each placement as a separate mistake: there are hundreds, and only one that fits is made for every run."""
    for role in ("output", *layer.inputs):
        for placement in kind(layer.spec(role)):
            yield from (_misplaced({role: placement}, gathers) for gathers in (True, False))


def _shifted(spec: TensorSpec, axis: int, step: int, trial: Trial) -> Variants:
    at = np.indices(spec.shape, sparse=True)[axis] + step
    places = np.arange(spec.size).reshape(spec.shape) + step * math.prod(spec.shape[axis + 1 :])
    places = np.where((at >= 0) & (at < spec.shape[axis]), places, spec.size).reshape(-1)
    wording = f"the right values are moved by {abs(step)} toward the {'end' if step > 0 else 'start'}"
    yield f"{wording} of axis {spec.axes[axis]}", _with_moved(trial, "output", places, gathers=True, zeros=False)


def shifts(layer: Layer) -> Iterator[Mistake]:
    for size, axis, sign in product(SHIFTS, range(len(layer.output.shape)), (-1, 1)):
        if 2 * size <= layer.output.shape[axis]:
            yield Mistake("shifted", lambda layer: True, partial(_shifted, layer.output, axis, sign * size))


def reorderings(layer: Layer) -> Iterator[Mistake]:
    yield from _both_ways(layer, _orders)
    yield from _both_ways(layer, _blocks)
    for of_input in _blocks(layer.input):
        for of_output in _blocks(layer.output):
            if of_input.wording == of_output.wording:
                yield _misplaced({layer.first_role: of_input, "output": of_output}, gathers=True)


def pitches(layer: Layer) -> Iterator[Mistake]:
    return _both_ways(layer, _pitches)


def looks_swapped(given: Tensors, swapped: Tensors) -> bool:
    """Whether swapping has made the operands more like real data. Bytes in the wrong order give any exponent."""

    def mean_exponent(tensor: Array) -> float:
        return float(np.abs(np.frexp(sample(tensor))[1]).mean())

    return any(mean_exponent(swapped[role]) < mean_exponent(tensor) / 2 for role, tensor in given.items())
