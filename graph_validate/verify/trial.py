"""A run as the diagnosis sees it: something that can be changed in one way and computed again."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import NO_TENSORS, Layer, Tensors
from graph_validate.reference.expected import Expected, Reference, Standard
from graph_validate.verify.compare import errors_of

FAR_BETTER = 4  # times nearer to the output than the right value is
SAME_ROUNDINGS = 4  # two computations that are nearer than this cannot be told apart
LEAST_VOTES, LEAST_SHARE = 16, 0.25  # even a mistake that drowns in the roundings is the nearer one half the time
Finish: TypeAlias = Callable[[Expected, Array], Expected]


class Evidence(NamedTuple):
    """How a mistake compares with the right computation, in counts of outputs."""

    wrong: int = 0  # wrong outputs, except those that follow from unknown memory
    known: int = 0  # wrong outputs to which the mistake gives a value
    explained: int = 0  # known outputs that the mistake fits far better
    telling: int = 0  # outputs, wrong or not, that one of the two computations fits better
    nearer: int = 0  # telling outputs that the mistake fits better

    def plus(self, other: "Evidence") -> "Evidence":
        return Evidence(*map(sum, zip(self, other, strict=True)))

    @property
    def refutes(self) -> bool:
        return self.telling >= LEAST_VOTES and self.nearer < LEAST_SHARE * self.telling

    @property
    def counts(self) -> bool:
        """Whether the mistake gives enough wrong outputs a value. A few, as after an overflow, could fit by chance."""
        return self.known >= LEAST_SHARE * self.wrong

    @property
    def convinces(self) -> bool:
        return 2 * self.explained >= self.known


def evidence(layer: Layer, value: Array, errors: Array, usual: Array, wrong: Array, known: Array) -> Evidence:
    """`errors` are measured against the mistake's values, and `usual` against the right ones."""
    form = FLOATS.get(layer.output.type)
    same = SAME_ROUNDINGS * form.unit_roundoff * np.abs(value) + form.tiny if form else 1
    telling, explained = known & (np.abs(errors - usual) > same), wrong & known & (FAR_BETTER * errors <= usual)
    marked = wrong, wrong & known, explained, telling, telling & (errors < usual)
    return Evidence(*(int(np.count_nonzero(each)) for each in marked))


class Trial(NamedTuple):
    layer: Layer
    tensors: Tensors
    output: Array  # as a matrix
    standard: Standard
    reference: Reference
    # Returns three matrices of the unchanged trial: the exact output, the errors, and a mask of the wrong values.
    usual: Callable[[], Sequence[Array]] = tuple
    finish: Finish | None = None  # changes an expected tile, given the actual values
    regrouped: bool = False  # its matrix has other rows than the run's, so a sample of those means nothing
    earlier: Tensors = NO_TENSORS  # the operands of the previous run, where they differed
    # A mistake may reach memory whose content we lack. Outputs that change with these other guesses at it are unknown,
    # and so are those that are marked here.
    fills: tuple[Tensors, ...] = ()
    unknown: "Array | None" = None
    is_proved: bool = False  # it checks the output's bits, so it need not fit better than the right values do

    def with_attrs(self, changes: Mapping[str, Any]) -> "Trial":
        return self._replace(layer=self.layer.with_attrs(changes))

    def with_quant(self, role: str, **changes: Any) -> "Trial":
        return self._replace(layer=self.layer.with_quant(role, **changes))

    def with_tensors(self, /, **changes: "Array | None") -> "Trial":
        tensors = {**self.tensors, **changes}
        return self._replace(tensors={role: array for role, array in tensors.items() if array is not None})

    def with_earlier(self, *roles: str) -> "Trial":
        return self.with_tensors(**{role: self.earlier[role] for role in roles if role in self.earlier})

    def computed_with(self, **options: Any) -> "Trial":
        """Pass options to the reference, with which it goes wrong on purpose."""
        return self._replace(reference=partial(self.reference, **options))

    def regroup(self, **changes: Any) -> "Trial":
        """Return the trial on the same memory, with another shape or `along` for the input and the output."""
        layer = self.layer.with_spec("input", **changes).with_spec("output", **changes)

        def regrouped(matrix: Array) -> Array:
            return layer.output.as_matrix(self.layer.output.from_matrix(matrix).reshape(layer.output.shape))

        changed = self.with_tensors(input=self.tensors["input"].reshape(layer.input.shape))
        return changed._replace(
            layer=layer, output=regrouped(self.output), usual=lambda: list(map(regrouped, self.usual())), regrouped=True
        )

    def _compared(self, rows: Array) -> Iterator[tuple[Expected, Array, Array]]:
        """Yield each tile, with its errors and a mask of the outputs that are unknown."""
        sample = None if self.regrouped else rows
        others = [self.reference(self.layer, {**self.tensors, **fill}, self.standard, sample) for fill in self.fills]
        for tile in self.reference(self.layer, self.tensors, self.standard, sample):
            actual, final = self.output[tile.rows, tile.columns].astype(np.float64), self._finished(tile)
            yield final, errors_of(self.layer, final, actual)[0], self._unknown_in(tile, map(next, others))

    def matches(self, rows: Array) -> bool:
        """Whether the output is what this computation gives, in these rows."""
        return all(((errors <= tile.bound) | unknown).all() for tile, errors, unknown in self._compared(rows))

    def _finished(self, tile: Expected) -> Expected:
        tile = tile.nearest_to(actual := self.output[tile.rows, tile.columns])
        return self.finish(tile, actual.astype(np.float64)) if self.finish else tile

    def _unknown_in(self, tile: Expected, with_other_fills: Iterable[Expected]) -> Array:
        unknown = np.zeros(tile.value.shape, bool) if self.unknown is None else self.unknown[tile.rows, tile.columns]
        for other in with_other_fills:  # a NaN counts as changed, since it would hide any change
            unknown = unknown | (_before_clamps(tile) != _before_clamps(other))
        return unknown

    def weighed(self, rows: Array) -> Evidence | None:
        """Return the evidence for this computation, or None unless it matches. Wide limits would match anything."""
        found, (_, usual, wrong) = Evidence(), self.usual()
        # The limits of codes are a step at most, so that no mistake can be told from another within them.
        is_proved = self.is_proved or (self.layer.quantised and not self.layer.formula)
        for tile, errors, unknown in self._compared(rows):
            if not ((errors <= tile.bound) | unknown).all():
                return None
            place, known = (tile.rows, tile.columns), ~unknown & (True if tile.undefined is None else ~tile.undefined)
            errors = np.zeros(errors.shape) if is_proved else errors
            found = found.plus(evidence(self.layer, tile.value, errors, usual[place], wrong[place] & ~unknown, known))
        return found


def _before_clamps(tile: Expected) -> Array:
    return tile.value if tile.unclamped is None else tile.unclamped


Variants: TypeAlias = Iterator[tuple[str, Trial]]  # the wording of each is the same in every run of a case


class Mistake(NamedTuple):
    """One mistake that is made on purpose, in one or more variants. The first that reproduces an output is named."""

    code: str
    applies: Callable[[Layer], object]
    variants: Callable[[Trial], Variants]
    is_unlikely: bool = False  # its variants are so many that they are tried last, as far as the budget reaches


def mistake(
    code: str, applies: Callable[[Layer], object] = lambda layer: True
) -> Callable[[Callable[[Trial], Variants]], Mistake]:
    return partial(Mistake, code, applies)
