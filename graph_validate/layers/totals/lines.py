"""How the passes of pools and reductions see an input: as lines, of which each output takes terms from one."""

from collections.abc import Callable
from typing import NamedTuple

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer
from graph_validate.reference.expected import Reference


class Lines(NamedTuple):
    shape: Callable[[Layer], tuple[int, int]]  # how many lines there are, and how long each is
    to_tensor: Callable[[Layer, Array], Array]
    terms: Callable[[Layer], int]  # how many terms one output has
    reference: Reference
    divides: bool = True  # a sum is divided by its number of terms, as in a mean
