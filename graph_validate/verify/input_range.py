"""For a function of one value: say whether the wrong outputs are those of one range of inputs."""

from collections.abc import Iterable

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.results import Finding
from graph_validate.verify.checks import Judgement
from graph_validate.verify.where import CHANCE

LEAST_WRONG_SHARE = 1 / 8  # of the inputs in the range
LARGEST_SHARE = 0.75  # of all inputs
ENDS = 4  # so many wrong values lie in a range only because it was chosen to fit


def _inputs(run: Judgement) -> Array:
    layer = run.data.params.layer
    return layer.output.as_matrix(run.data.tensors[layer.first_role].reshape(layer.output.shape)).astype(np.float32)


class InputRange:
    def __init__(self) -> None:
        self._ranges = np.array([[np.inf, -np.inf]] * 2)  # of the wrong inputs below zero, and of the others
        self._has_nan = False

    def add(self, run: Judgement) -> None:
        wrong = _inputs(run)[run.wrong]
        self._has_nan |= bool(np.isnan(wrong).any())
        for ends, own in zip(self._ranges, (wrong[wrong < 0], wrong[wrong >= 0]), strict=True):
            ends[:] = own.min(initial=ends[0]), own.max(initial=ends[1])

    def findings(self, runs: Iterable[Judgement]) -> list[Finding]:
        """`runs` are some of the failing runs that were added, and some runs that passed."""
        pairs = [(_inputs(run), 0 if run.wrong is None else int(run.wrong.sum())) for run in runs]
        sides, wrong = [ends for ends in self._ranges if ends[0] <= ends[1]], sum(count for _, count in pairs)
        for ranges in ([(sides[0][0], sides[-1][1])], sides) if sides and not self._has_nan else ():
            inside = sum(np.count_nonzero((x >= low) & (x <= high)) for x, _ in pairs for low, high in ranges)
            share = inside / sum(x.size for x, _ in pairs)
            if (
                wrong >= LEAST_WRONG_SHARE * inside
                and share <= LARGEST_SHARE
                and share ** max(wrong - ENDS, 0) <= CHANCE
            ):
                listing = " or ".join(
                    f"of {low:g}" if low == high else f"from {low:g} to {high:g}" for low, high in ranges
                )
                return [Finding("input-range", f"The wrong values are all those of inputs {listing}.")]
        return []
