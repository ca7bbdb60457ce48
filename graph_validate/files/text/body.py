"""What the parser of a form gives."""

from typing import NamedTuple

from graph_validate.core.dtypes import Shape


class FormError(ValueError):
    """The message follows the file's name."""


class Body(NamedTuple):
    text: str  # numbers and separators, each on the line where the file has it
    shape: Shape | None = None
    # The rows that it is written in. Unlike a shape, they may merge axes or split them: float x[42][5] for 6x7x5.
    grouping: Shape | None = None
    title: str = ""  # the last line above the numbers


def blanked(text: str) -> str:
    """Stands for text that is dropped, so that line numbers stay."""
    return "\n" * text.count("\n") or " "
