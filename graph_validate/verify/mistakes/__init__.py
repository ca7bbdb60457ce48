"""The usual mistakes, as one table. Each module enters its own; the first that reproduces an output is named."""

from graph_validate.verify.mistakes import layer, codes, orders, sums  # noqa: I001 (the order of the table)
from graph_validate.verify.mistakes.table import MISTAKES, Mistake

__all__ = ["MISTAKES", "Mistake", "codes", "layer", "orders", "sums"]
