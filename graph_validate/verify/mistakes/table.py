"""The table of mistakes. An entry makes one on purpose, in one or more variants, on a copy of the failing run."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from graph_validate.core.params import ExampleParams
from graph_validate.verify.trial import Trial

Variants = Iterator[tuple[str, Trial]]  # the wording of each is the same in every run of a case


class Mistake(NamedTuple):
    code: str
    applies: Callable[[ExampleParams], object]
    variants: Callable[[Trial], Variants]


MISTAKES: list[Mistake] = []
_Maker = Callable[[Trial], Variants]


def mistake(code: str, applies: Callable[[ExampleParams], object]) -> Callable[[_Maker], _Maker]:
    def enter(variants: _Maker) -> _Maker:
        MISTAKES.append(Mistake(code, applies, variants))
        return variants

    return enter


def weighted(params: ExampleParams) -> bool:
    return params.weighted


def biased(params: ExampleParams) -> bool:
    return params.weighted and not params.no_bias


def windowed(params: ExampleParams) -> bool:
    return params.layer in ("conv", "depthwise")


def quantised(params: ExampleParams) -> bool:
    return params.weighted and params.quantised
