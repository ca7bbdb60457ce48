"""Rounding hides one term of a long sum. So the terms take turns: in each run, few of them are not zero."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, Array, Shape
from graph_validate.core.tensors import Layer
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import Pass

ENDS = 2  # terms at each end of a line, where a loop's head and tail are
MOST_VALUES, FEW_RUNS = 2**26, 8  # the values of one pass: some ten seconds of work


def turns_for(terms: int, live: int) -> int:
    return math.ceil(terms / live)


def live_terms(draw: Draw, shape: Shape, turns: int, runs: int) -> Array:
    """Return which terms are live, as [line, term]. Each is live once in `turns` runs, or in as many lines of a run.

    If the pass has fewer `runs` than that, the ends of each line are live in all.
    """
    lines, length = shape
    order = (draw.steady().rng.permutation(length) % turns).astype(np.int32)
    # With too few runs, the lines start so far apart that none repeats another's turns.
    mine = (np.arange(lines) * (runs if runs < turns else 1) + draw.repeat) % turns
    live: Array = order == mine[:, None]
    if runs < turns:
        live[:, :ENDS] = live[:, -ENDS:] = True
    return live


class Stretches(NamedTuple):
    """The terms of a sum, cut into stretches that are live one at a time. Each line of a run has another."""

    length: int
    number: int
    runs: int

    def live(self, lines: Array) -> Array:
        """Return which terms are live, as [line, term]. `lines` go on counting from one run to the next."""
        return np.asarray(np.arange(self.length) * self.number // self.length == lines[:, None] % self.number)


def stretches(lines: int, length: int, live: int, values: int) -> Stretches:
    """Cut a sum into stretches of `live` terms, so few that a lost one shows.

    The stretches are longer if that many runs, of `values` values each, would take too long.
    """
    runs = math.ceil(turns_for(length, live) / lines)
    runs = runs if runs * values <= MOST_VALUES else min(runs, FEW_RUNS)
    return Stretches(length, min(turns_for(length, live), runs * lines), runs)


def turns_pass(draw: Callable[[Draw], Drawn], own: Callable[[Layer], Stretches]) -> Pass:
    usual = Pass("turns", draw, FLOAT_TYPES, fills=False)
    return usual._replace(least_runs=lambda layer: own(layer).runs, applies=lambda layer: own(layer).number > 1)
