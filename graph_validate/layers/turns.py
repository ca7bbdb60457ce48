"""Rounding hides one term of a long sum. So the terms take turns: in each run, few of them are not zero."""

import math

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.verify.draw import Draw

ENDS = 2  # terms at each end of a line, where a loop's head and tail are


def turns_for(terms: int, live: int) -> int:
    return math.ceil(terms / live)


def live_terms(draw: Draw, shape: Shape, turns: int, runs: int) -> Array:
    """[line, term]. Over `turns` runs each is live once, and so it is over as many lines of one run.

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
