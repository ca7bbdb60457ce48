"""What a verdict needs to know of a layer. It is the half of an Operator that this folder sees."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding, PassReport
from graph_validate.core.tensors import NO_TENSORS, Layer, Tensors
from graph_validate.formulas.graph import Node
from graph_validate.reference.expected import Expected, Reference, Standard
from graph_validate.reference.window import Window
from graph_validate.verify.doubts import Doubt
from graph_validate.verify.gross import noticeable_share
from graph_validate.verify.passes import Pass, PassData
from graph_validate.verify.trial import Mistake, Trial


class Judgement(NamedTuple):
    """One output of one run."""

    data: PassData
    standard: Standard
    output: Array  # as a matrix, and so is `wrong`
    report: PassReport
    wrong: "Array | None"
    doubt: Doubt | None = None
    earlier: Tensors = NO_TENSORS  # the operands of the previous run, where they differed
    same_as_earlier: bool = False  # the previous run gave the very same output
    off_by: float = 0  # the errors that are within their limits, as a share of the outputs' size
    unjudged: "Array | None" = None  # a mask of the values that were not judged, if a close look found any
    tiles: Sequence[Expected] = ()  # the output's limits, if they are slow to work out and small enough to keep

    @property
    def is_noticeable(self) -> bool:
        return self.off_by > noticeable_share(self.data.params.layer)

    @property
    def is_close(self) -> bool:
        """Whether a 16-bit output is within a few roundings, and so does not need the limits, which are often wide."""
        limits, is_float = self.data.params.limits, self.data.params.layer.output.type in FLOATS
        return bool(
            self.standard.grade
            and is_float
            and self.off_by
            and not (self.is_noticeable or limits.fixed or limits.share)
        )


class Overall(NamedTuple):
    """What a limit on the tensor as a whole found."""

    error_to_limit: float | None
    catches_zeros: bool = False


class FixedLimits(NamedTuple):
    relative: float = 0
    absolute: float = 0
    share: float = 0  # of the values, which may miss both


# Judges a run again, as if it were of another layer or held to another standard.
Rejudge: TypeAlias = Callable[[Judgement, Layer, Standard], Judgement]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Checks:
    expected: Reference
    passes: tuple[Pass, ...]
    mistakes: tuple[Mistake, ...]
    # For a formula: the mistakes of the layers in it, given a run.
    more_mistakes: Callable[[Trial], Iterable[Mistake]] = lambda trial: ()
    # How many values of the input go into one output. It limits a case's size, and a diagnosis's sample.
    terms: Callable[[Layer], int] = lambda layer: 1
    # The length of a sum that many outputs share, such as the mean of a row.
    shared_terms: Callable[[Layer], int] = lambda layer: 0
    window: Callable[[Layer], Window | None] = lambda layer: None  # of a layer that slides one over its input
    overall: Callable[[Judgement], Overall | None] = lambda run: None
    # The least and the largest result of a function, which no limit reaches past.
    ends: Callable[[Layer], tuple[float, float] | None] = lambda layer: None
    of_one_value: Callable[[Layer], bool] = lambda layer: False  # each output follows from the input in its place alone
    # What the user's operands hide of this layer's arithmetic.
    weakness: Callable[[Judgement], str | None] = lambda run: None
    # The step of a formula from which on its limits are useless, if they are.
    lost_at: Callable[[Judgement], Node | None] = lambda run: None
    # Why its limits for f16 sums let faults through on any data. An output must then meet those for f32 sums.
    wide_in_f16: Callable[[Judgement], str | None] = lambda run: None
    # For a failure that no mistake reproduces: under which wider limit it would pass.
    hints: Callable[[Sequence[Judgement], Rejudge], Iterable[Finding]] = lambda runs, rejudge: ()
    # What `tolerance acl` means, for a layer that Arm Compute Library's validate programs know.
    acl_limits: Callable[[ExampleParams], FixedLimits] | None = None
