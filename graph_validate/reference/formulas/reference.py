"""The reference of a layer whose output is a graph."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.formulas.graph import MOVES, Node
from graph_validate.reference.bounds import finished
from graph_validate.reference.expected import TILE_ELEMENTS, Expected, Standard
from graph_validate.reference.formulas.estimate import Estimate
from graph_validate.reference.formulas.exact import Spoilt, exact_output
from graph_validate.reference.formulas.expected import Operands, formula_tiles
from graph_validate.reference.formulas.needs import Box, whole_box
from graph_validate.reference.formulas.reader import Reader
from graph_validate.reference.formulas.sampling import WIDE_SHARE, narrowed, rms
from graph_validate.reference.formulas.tiles import boxes, estimates

Known: TypeAlias = Mapping[str, Mapping[str, Estimate]]


def with_known(tensors: Tensors, known: Known, standard: Standard) -> Operands:
    return {**tensors, **{role: each.get(standard.accumulator, each["f32"]) for role, each in known.items()}}


def _with_ulps(layer: Layer, standard: Standard) -> Standard:
    return standard._replace(ulps=layer.attrs.get("ulps"))


@dataclass(frozen=True)
class FormulaReference:
    graph: Callable[[Layer, Tensors, Standard], Node]
    of_steps: Callable[[Layer, Standard], Standard] = _with_ulps  # the standard of each step, given the layer's
    # Uncertain operands, such as a model's hidden tensors: by role, and then by the type of the sums before them.
    known: Known = field(default_factory=dict)

    def __call__(
        self, layer: Layer, tensors: Tensors, standard: Standard, sample: "Array | None", mutant: Node | None = None
    ) -> Iterator[Expected]:
        """A `mutant` takes the place of the layer's graph."""
        output, operands = mutant or self.graph(layer, tensors, standard), with_known(tensors, self.known, standard)
        standard = self.of_steps(layer, standard)
        # Our own layers have passes under which the worst case is tight, so they need no samples.
        for tile in formula_tiles(output, layer.output, operands, standard, sample, narrows=bool(layer.formula)):
            yield finished(layer, standard, tile) if layer.quantised and not layer.formula else tile

    def exact(self, layer: Layer, tensors: Tensors, standard: Standard, spoilt: Spoilt) -> Array:
        """Return the output tensor, as real values or unrounded codes."""
        with np.errstate(all="ignore"):
            y = exact_output(
                self.graph(layer, tensors, standard), layer.output, with_known(tensors, self.known, standard), spoilt
            )
        return y / layer.output.scale + layer.output.zero if layer.quantised and not layer.formula else y

    def where_lost(self, layer: Layer, tensors: Tensors, standard: Standard) -> Node | None:
        """Return the step from which on the limits are wide, if they are. Only the first tile is looked at."""
        output, widths = self.graph(layer, tensors, standard), dict[Node, float]()
        reader = Reader(output, with_known(tensors, self.known, standard), self.of_steps(layer, standard), sampled=True)

        def read(node: Node, box: Box, inputs: Sequence[Estimate]) -> Estimate:
            y = reader(node, box, inputs)
            bound = narrowed(y, node.type).bound
            is_lost = bound is not None and (~np.isfinite(bound) | np.isnan(y.value)).mean() >= 1 / 2
            widths[node] = np.inf if is_lost else 0 if bound is None else rms(bound) / (rms(y.value) or np.inf)
            return y

        with np.errstate(all="ignore"):
            next(estimates(output, boxes(output, output.rank - 1, TILE_ELEMENTS), read))
        node = output
        while (widest := max(filter(widths.__contains__, node.inputs), key=widths.__getitem__, default=None)) and (
            widths[widest] >= min(WIDE_SHARE, widths[node]) or node.primitive in MOVES
        ):
            node = widest
        return node if widths[output] >= WIDE_SHARE / 2 else None


def whole_estimates(
    output: Node, operands: Operands, standard: Standard, wanted: Collection[Node]
) -> list[tuple[Node, Estimate]]:
    """Return the estimates, with samples, of the `wanted` steps. Each can be an operand of a later graph."""
    reader, found = Reader(output, operands, standard, sampled=True), []

    def read(node: Node, box: Box, inputs: Sequence[Estimate]) -> Estimate:
        y = reader(node, box, inputs)
        if node in wanted and y.value.shape == node.shape:
            found.append((node, replace(narrowed(y, node.type), terms=None, factors=())))
        return y

    with np.errstate(all="ignore"):
        next(estimates(output, [whole_box(output.shape)], read))
    return found
