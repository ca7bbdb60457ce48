"""The terms that a kernel may lose from a sum, whatever the layer."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer
from graph_validate.verify.trial import Mistake, Trial, Variants

BLOCKS = 4, 8, 16, 32, 64, 128, 256, 512, 1024  # the lanes of a vector, and the tiles of a long sum
LANES, TILES = BLOCKS[:4], (64, 128, 32, 256, 16, 8, 4)
Loss: TypeAlias = Callable[[Array, int], Array]  # marks the lost terms, given their places and their count
Losses: TypeAlias = Iterator[tuple[str, Loss]]


def at_an_end(noun: str) -> Losses:
    yield f"the last {noun} is", lambda at, n: at == n - 1
    yield f"the first {noun} is", lambda at, n: at == 0


def usual_losses(noun: str, counts: Collection[int]) -> Losses:
    """Yield the likely losses for sums that have any of `counts` terms."""
    yield from at_an_end(noun)
    for size in (size for size in BLOCKS if any(count > size and count % size for count in counts)):
        yield f"the {noun}s past the last multiple of {size} are", partial(lambda k, at, n: at >= n // k * k, size)
    for size in (size for size in LANES if any(count > size and count % size for count in counts)):
        lanes = f"of {size} lanes, those that the last {noun}s"
        yield f"{lanes} do not reach are", partial(lambda k, at, n: (at % k >= n % k) & (n % k > 0), size)
        yield f"{lanes} reach are wiped, and their earlier {noun}s", partial(_overwritten, size)
    for size in (size for size in BLOCKS if max(counts) > size):
        yield f"all but the last block of {size} {noun}s are", partial(lambda k, at, n: at < (n - 1) // k * k, size)
        yield f"all but the first {size} {noun}s are", partial(lambda k, at, n: at >= k, size)


def _overwritten(lanes: int, places: Array, count: int) -> Array:
    return np.asarray((places % lanes < count % lanes) & (places < count // lanes * lanes))


def other_losses(noun: str, counts: Collection[int]) -> Losses:
    """Yield the loss of any one tile, lane or term. These are many, so the usual sizes of a tile come first."""
    count = max(counts)
    for size in (size for size in TILES if size < count):
        for start in range(0, count, size):
            wording = f"the {noun}s {start} to {min(start + size, count) - 1} are"
            yield wording, partial(lambda k, first, at, n: at // k == first // k, size, start)
    for size in (size for size in (2, *LANES[:3]) if size < count):
        for lane in range(size):
            yield f"lane {lane} of {size} is", partial(lambda k, own, at, n: at % k == own, size, lane)
    yield from ((f"{noun} {own} is", partial(lambda own, at, n: at == own, own)) for own in range(1, count - 1))


def terms_dropped(
    noun: Callable[[Layer], str], count: Callable[[Layer], int], without: Callable[[Trial, Array], Trial]
) -> tuple[Mistake, Mistake]:
    """Return the likely and the unlikely mistake of dropping terms. `without` gets a mask of the lost terms."""

    def variants(losses: Callable[[str, Collection[int]], Losses], trial: Trial) -> Variants:
        length = count(trial.layer)
        for wording, loss in losses(noun(trial.layer), [length]):
            yield f"{wording} left out of each sum", without(trial, loss(np.arange(length), length))

    usual = Mistake("terms-dropped", lambda layer: count(layer) > 1, partial(variants, usual_losses))
    return usual, usual._replace(variants=partial(variants, other_losses), is_unlikely=True)
