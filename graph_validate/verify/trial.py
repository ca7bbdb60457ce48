"""A run as the diagnosis sees it: something that can be changed in one way and computed again."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.expected import Expected, Reference, Standard
from graph_validate.verify.compare import errors_of

Finish: TypeAlias = Callable[[Expected, Array], Expected]


class Trial(NamedTuple):
    layer: Layer
    tensors: Tensors
    output: Array  # as a matrix
    standard: Standard
    reference: Reference
    finish: Finish | None = None  # changes an expected tile, given the actual values
    regrouped: bool = False  # its matrix has other rows than the run's, so a sample of those means nothing

    def with_attrs(self, changes: Mapping[str, Any]) -> "Trial":
        return self._replace(layer=self.layer.with_attrs(changes))

    def with_quant(self, role: str, **changes: Any) -> "Trial":
        return self._replace(layer=self.layer.with_quant(role, **changes))

    def with_tensors(self, **changes: "Array | None") -> "Trial":
        tensors = {**self.tensors, **changes}
        return self._replace(tensors={role: array for role, array in tensors.items() if array is not None})

    def computed_with(self, **options: Any) -> "Trial":
        """For a reference that has options with which it goes wrong on purpose."""
        return self._replace(reference=partial(self.reference, **options))

    def regroup(self, **changes: Any) -> "Trial":
        """The same memory, with another shape or `along` for the input and the output."""
        layer = self.layer.with_spec("input", **changes).with_spec("output", **changes)
        output = layer.output.as_matrix(self.layer.output.from_matrix(self.output).reshape(layer.output.shape))
        changed = self.with_tensors(input=self.tensors["input"].reshape(layer.input.shape))
        return changed._replace(layer=layer, output=output, regrouped=True)

    def matches(self, rows: Array) -> bool:
        """Whether the output is what this computation gives, in these rows."""
        for tile in self.reference(self.layer, self.tensors, self.standard, None if self.regrouped else rows):
            actual = self.output[tile.rows, tile.columns].astype(np.float64)
            tile = self.finish(tile, actual) if self.finish else tile
            if not (errors_of(self.layer, tile, actual)[0] <= tile.bound).all():
                return False
        return True


Variants: TypeAlias = Iterator[tuple[str, Trial]]  # the wording of each is the same in every run of a case


class Mistake(NamedTuple):
    """It makes one mistake on purpose, in one or more variants. The first that reproduces an output is named."""

    code: str
    applies: Callable[[Layer], object]
    variants: Callable[[Trial], Variants]


def mistake(
    code: str, applies: Callable[[Layer], object] = lambda layer: True
) -> Callable[[Callable[[Trial], Variants]], Mistake]:
    return partial(Mistake, code, applies)
