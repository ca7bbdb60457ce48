"""What the parser of each text form returns."""

from typing import NamedTuple

from graph_validate.core.dtypes import Shape


class FormError(ValueError):
    """The text is not in the form that is needed. The message is put after the file's name."""


class Body(NamedTuple):
    text: str  # numbers and separators, each on the line where the file has it
    shape: Shape | None = None
    # The rows that it is written in. Unlike a shape, they may merge axes or split them: float x[42][5] for 6x7x5.
    grouping: Shape | None = None
    title: str = ""  # the last line above the numbers


def blanked(text: str) -> str:
    """Return the blank that replaces dropped text, with its line breaks, so that line numbers stay right."""
    return "\n" * text.count("\n") or " "
