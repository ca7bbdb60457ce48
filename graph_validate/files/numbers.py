"""Parse printed numbers, and work out how much the printing rounded them."""

import re
from collections.abc import Iterator

import numpy as np

from graph_validate.core.dtypes import Array, Rounding, Shape

LEAST_DIGITS = 6  # what %g prints; assuming fewer would let real faults through
_PIECE_CHARACTERS = 2**20
_SEPARATORS = str.maketrans(dict.fromkeys(",;|[]{}()\"'", " ") | {"\N{MINUS SIGN}": "-"})
_ANY_SEPARATOR = re.compile(r"[\s,;|]")
_C_LITERAL = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fF]")
_FRACTION = re.compile(r"\.(\d*)")
_SIGNIFICANT = re.compile(r"(?<![^\s])[-+]?[0.]*([1-9][\d.]*)")


class NotANumberError(ValueError):
    def __init__(self, token: str) -> None:
        super().__init__(token)
        self.token = token


def _number(token: str) -> float:
    try:
        if literal := _C_LITERAL.fullmatch(token):
            return float(literal[1])
        if token.lstrip("+-")[:2].lower() == "0x":
            return float.fromhex(token)
        return float(token)
    except (ValueError, OverflowError):
        raise NotANumberError(token) from None


def tokens(text: str) -> list[str]:
    return text.translate(_SEPARATORS).split()


def is_number(token: str) -> bool:
    try:
        _number(token)
    except NotANumberError:
        return False
    return "_" not in token


class PrintedNumbers:
    """The numbers in a text, piece by piece. Once they are read, `rounding` tells their precision."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._digits = 0
        self._decimals: set[int] = set()  # -1 stands for a number that is not in fixed-point form
        self._largest = 0.0
        self.hexadecimal_integers = False

    def __iter__(self) -> Iterator[Array]:
        start = 0
        while start < len(self._text):
            boundary = _ANY_SEPARATOR.search(self._text, start + _PIECE_CHARACTERS)
            end = boundary.end() if boundary else len(self._text)
            yield self._parse(self._text[start:end].translate(_SEPARATORS))
            start = end

    def _parse(self, piece: str) -> Array:
        words = piece.split()
        if "_" in piece:  # Python would read 1_0 as ten
            raise NotANumberError(next(word for word in words if "_" in word))
        try:
            values = np.array(words, np.float64)
        except ValueError:
            values = np.array([_number(word) for word in words])
            self.hexadecimal_integers |= bool(re.search(r"(?i)0x[\da-f]+(?![\w.])", piece))
            if re.search(r"(?i)0x[\da-f.]+p", piece):
                self._digits = 17
        finite = values[np.isfinite(values)]
        for index in np.flatnonzero(np.isinf(values)):
            if "inf" not in words[index].lower():  # a number beyond float64
                raise NotANumberError(words[index])
        self._largest = max(self._largest, float(np.abs(finite).max(initial=0)))
        mantissas = set(_SIGNIFICANT.findall(piece))
        self._digits = max([self._digits, *(len(digits) - ("." in digits) for digits in mantissas)])
        fractions = _FRACTION.findall(piece)
        self._decimals |= set(map(len, fractions))
        if len(fractions) != finite.size or re.search(r"[\d.][eEpP]", piece):
            self._decimals.add(-1)
        return values

    @property
    def few_digits(self) -> bool:
        """Whether the fractions have too few digits for the limits. Numbers of one or two digits may well be exact."""
        return 3 <= self._digits < LEAST_DIGITS and max(self._decimals, default=0) >= 2

    @property
    def relative_rounding(self) -> float:
        return 5 * 10.0 ** -min(max(self._digits, LEAST_DIGITS), 17)

    @property
    def rounding(self) -> Rounding:
        relative = self.relative_rounding
        if len(self._decimals) == 1 and (decimals := min(self._decimals)) > 0:
            # %f keeps a number of decimals, so small values have fewer digits than large ones.
            return Rounding(absolute=min(0.5 * 10.0**-decimals, relative * self._largest))
        return Rounding(relative=relative)


def bracket_shape(text: str) -> Shape | None:
    """Return the shape of a nested list of numbers, or None if the text is not one, or is ragged."""
    start = re.match(r"[\s\[]*", text)
    rank = start[0].count("[") if start else 0
    if not 2 <= rank <= 8:
        return None
    lengths: list[int | None] = [None] * rank
    open_lists: list[int] = []
    closed = False
    for part in re.finditer(r"(\[)([^\[\]]*)|\]", text):
        if part[1]:
            if closed or len(open_lists) == rank:
                return None
            if open_lists:
                open_lists[-1] += 1
            open_lists.append(len(tokens(part[2])) if len(open_lists) == rank - 1 else 0)
            continue
        if not open_lists:
            return None
        length = open_lists.pop()
        if lengths[len(open_lists)] not in (None, length):
            return None
        lengths[len(open_lists)] = length
        closed = not open_lists
    return tuple(length or 0 for length in lengths) if closed else None
