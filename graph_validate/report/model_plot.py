"""The geometry of the HTML report's plot of error over limit, along a model's graph."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graph_validate.report.model import Point

WIDTH, LEFT, TOP, DECADE, BELOW = 1100, 44, 10, 24, 18  # in pixels
LOWEST, HIGHEST = -3, 3  # powers of ten. Ratios beyond them are drawn at the edge
STUB = 4  # the height of an exact result, which would otherwise not show
WIDEST_BAR, NARROWEST_FAILURE, TICKS = 24, 3, 20


class Bar(NamedTuple):
    point: Point
    x: float
    y: float
    width: float
    height: float


class Plot(NamedTuple):
    width: int
    height: int
    left: int
    levels: list[tuple[str, float]]
    bars: list[Bar]
    ticks: list[tuple[int, float]]


def _y(power: float) -> float:
    return round(TOP + (HIGHEST - min(max(power, LOWEST), HIGHEST)) * DECADE, 1)


def plot(points: Sequence[Point]) -> Plot:
    step, floor = (WIDTH - LEFT) / len(points), _y(LOWEST) + STUB
    centres = [round(LEFT + (place + 0.5) * step, 1) for place in range(len(points))]

    def bar(point: Point, centre: float) -> Bar:
        width = min(0.8 * step, WIDEST_BAR)
        if point.verdict == "fail":
            width = max(width, NARROWEST_FAILURE)
        top = _y(math.log10(point.ratio) if point.ratio > 0 else LOWEST)
        return Bar(point, round(centre - width / 2, 2), top, round(width, 2), round(floor - top, 1))

    # Failures come last, so that no neighbour covers one.
    bars = sorted(map(bar, points, centres), key=lambda each: each.point.verdict == "fail")
    levels = [(f"{10**power:g}" if power else "limit", _y(power)) for power in range(LOWEST, HIGHEST + 1)]
    ticks = [(point.operator, centre) for point, centre in zip(points, centres, strict=True)]
    return Plot(WIDTH, int(floor) + BELOW, LEFT, levels, bars, ticks[:: math.ceil(len(ticks) / TICKS)])
