"""Draw valid cases of a layer."""

from collections.abc import Callable, Iterator, Sequence
from typing import overload

from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.layers.dice import Dice
from graph_validate.layers.operator import Operator
from graph_validate.suite.entry import Entry
from graph_validate.targets.methods import has_method_for
from graph_validate.targets.table import conventions_of

ATTEMPTS = 200  # to find a valid case
ATTEMPTS_FOR_BETTER = 20  # to improve on a case that is valid, but large or trivial
STRETCHED_EVERY = 12
SMALL_TURN = 6  # in each STRETCHED_EVERY cases, this one may have few outputs
MOST_COST = 2_000_000  # a few milliseconds natively, and seconds under an emulator


def draw_keys(operator: Operator, fixed: Keys, seed: int, index: int) -> Keys:
    """Draw case `index`. It depends on nothing but these arguments, so a longer sweep starts with a shorter one."""
    ours = conventions_of(
        fixed.get("target", operator.defaults["target"]), not fixed.keys() & {"kernel", "adapter"}
    ).ours
    best: tuple[int, Keys] | None = None
    for attempt in range(ATTEMPTS):
        dice = Dice(f"{operator.label}/{seed}/{index}/{attempt}", fixed, ours, (index + 1) % STRETCHED_EVERY == 0)
        operator.draw(dice)
        dice.keys["seed"] = seed
        try:
            params = load_case(operator.name, dice.keys).params
        except InputError as error:
            problem = error
            continue
        cost = (operator.cost or operator.work)(params.layer)
        few = params.layer.output.size < operator.usual_outputs and (index + 1) % STRETCHED_EVERY != SMALL_TURN
        if (
            cost <= MOST_COST
            and not few
            and not operator.is_trivial(params.layer)
            and (not ours or has_method_for(params))
        ):
            return dice.keys
        # The fixed keys may leave nothing that is small, or that fits the method: settle for the smallest.
        cost = max(cost, MOST_COST) if few else cost
        best = (cost, dice.keys) if best is None or cost < best[0] else best
        if attempt >= ATTEMPTS_FOR_BETTER:
            break
    if best is None:
        raise InputError(f"No valid {operator.label} could be drawn with these flags. The last one tried: {problem}")
    return best[1]


def drawn_case(operator: Operator, fixed: Keys, seed: int, index: int) -> Entry:
    return Entry("", operator.name, draw_keys(operator, fixed, seed, index))


class Sweep(Sequence[Entry]):
    """The cases of a sweep, drawn as they are read, so that memory does not grow with their count."""

    def __init__(self, label: str, draw: Callable[[int], Entry], indices: range) -> None:
        self._label, self._draw, self._indices = label, draw, indices

    def __len__(self) -> int:
        return len(self._indices)

    def _name(self, index: int) -> str:
        return f"{self._label}-{index + 1}"

    @property
    def names(self) -> list[str]:
        """The names of the cases, found without drawing them."""
        return list(map(self._name, self._indices))

    @overload
    def __getitem__(self, at: int) -> Entry: ...
    @overload
    def __getitem__(self, at: slice) -> "Sweep": ...
    def __getitem__(self, at: int | slice) -> "Entry | Sweep":
        if isinstance(at, slice):
            return Sweep(self._label, self._draw, self._indices[at])
        return self._draw(index := self._indices[at])._replace(name=self._name(index))

    def __iter__(self) -> Iterator[Entry]:
        return (self[at] for at in range(len(self)))
