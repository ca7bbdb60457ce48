"""Lines of numbers, perhaps under a title and perhaps in brackets: one number a line, CSV, a nested list."""

import re

from graph_validate.core.dtypes import Shape
from graph_validate.files.numbers import bracket_shape, is_number, tokens
from graph_validate.files.text.body import Body, FormError

MOST_TITLES = 20


def parse(text: str) -> Body:
    """Parse a table. The lines above the first that starts with a number are titles."""
    *above, rest = text.split("\n", MOST_TITLES)
    starts = (is_number(words[0]) if (words := tokens(line[:200])) else "[" in line for line in above)
    first = next((at for at, numeric in enumerate(starts) if numeric), len(above))
    body = "\n" * first + "\n".join((*above[first:], rest))
    return Body(body, bracket_shape(body), title="\n".join(above[:first]).strip().rpartition("\n")[2])


def with_decimal_points(text: str, count: int) -> str:
    """Read 1,5 as 1.5 where that, and not 1 and 5, gives the number of values that is needed."""
    if "." in text or not re.search(r"\d,\d", text) or re.search(r",(?!\d)|,\d+,", text):
        return text
    pointed = text.replace(",", ".")
    if sum(1 for _ in re.finditer(r"[^\s;|\"]+", pointed)) != count:
        return text
    starts = re.findall(r"(?m)^(\d+),", text[:2000])[:4]
    indexed = len(starts) > 1 and starts in ([str(first + at) for at in range(len(starts))] for first in (0, 1))
    if indexed or not re.search(r",(?!\d{3}\b)|\b0,", text):
        raise FormError(
            "has commas that may be decimal commas, or may set off an index or thousands. "
            "Save the values alone, with decimal points."
        )
    return pointed


def check_rows(text: str, shape: Shape) -> None:
    """Refuse a matrix that was saved transposed: it has the right count, and would be misread in silence."""
    if len(shape) != 2 or shape[0] == shape[1] or 1 in shape:
        return
    rows = [words for words in map(tokens, text.splitlines()) if words]
    if len(rows) == shape[1] and all(len(row) == shape[0] for row in rows):
        raise FormError(
            f"has {shape[1]} rows of {shape[0]} numbers; {shape[0]} rows of {shape[1]} are needed. "
            "Transpose it, or for weights name its order with --weights-layout (oi or io)."
        )
