"""The search for a cause has a budget of work, not of seconds, so that its report is the same on a busy machine."""

from graph_validate.formulas.graph import MOVES, VIEWS, Node, ordered
from graph_validate.reference.formulas.reference import FormulaReference
from graph_validate.verify.checks import Checks
from graph_validate.verify.trial import Trial

# A unit of work is about a nanosecond of one core.
BUDGET = 8e9
STEP, OPERAND_VALUE, RESULT_VALUE, TERM = 1e5, 6, 25, 0.5
SAMPLED = 10  # a step with a reference of its own is worked out so many times


class ExhaustedError(Exception):
    """The budget is spent."""


def _work_of(node: Node) -> float:
    if node.primitive in VIEWS:
        return 0
    return node.size * (
        RESULT_VALUE + TERM * node.terms if node.inputs and node.primitive not in MOVES else OPERAND_VALUE
    )


class Effort:
    def __init__(self, checks: Checks, trial: Trial, share: float) -> None:
        layer, self._left = trial.layer, share * BUDGET
        self._each = 3 * STEP + OPERAND_VALUE * sum(spec.size for spec in layer.inputs.values())
        self._for_all_rows = layer.output.size * (RESULT_VALUE + TERM * checks.terms(layer))
        if isinstance(checks.expected, FormulaReference):
            steps = ordered([checks.expected.graph(layer, trial.tensors, trial.standard)])
            whole = SAMPLED * sum(5 * STEP + _work_of(node) for node in steps if node.primitive == "opaque")
            self._each += STEP * len(steps) + whole
            self._for_all_rows = sum(map(_work_of, steps))

    def spend(self, share: float, times: int) -> None:
        """Charge for working out this share of the output's rows. Raises ExhaustedError once the budget is spent."""
        self._left -= times * (self._each + share * self._for_all_rows)
        if self._left < 0:
            raise ExhaustedError

    def skip(self) -> None:
        """Charge for making a variant of a mistake that is then not worked out."""
        self._left -= self._each / 8
