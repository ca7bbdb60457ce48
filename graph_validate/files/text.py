"""Read a tensor that was saved as text: one number a line, CSV, a nested list, a C array."""

import codecs
import math
import os
import re
from collections.abc import Iterator

from graph_validate.core.dtypes import FLOATS, Array, Shape
from graph_validate.core.errors import excerpt
from graph_validate.core.limits import MAX_TEXT_BYTES
from graph_validate.files.numbers import NotANumberError, PrintedNumbers, bracket_shape, is_number, tokens
from graph_validate.files.raw import RawSource, raw_dtype
from graph_validate.files.source import Source

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_COMMENT = re.compile(r"(?:#|//|(?<!\S)[%!]).*|/\*(?s:.*?)(?:\*/|\Z)|\x1a|\x00\Z")
_MSVC_SPECIAL = re.compile(r"1\.#(INF|IND|QNAN|SNAN)\d*|nan\(\w*\)")
# What stands around the numbers in a C array or an assignment, and in the repr of numpy, PyTorch and TensorFlow.
_WRAPPER = re.compile(
    r"\A[^{}=]{0,300}=\s*(?=[{\[]|[\w.]{0,20}\()|(?<=\};)[^{}]*\Z|\b(?:\w{1,10}\.)?(?:array|[tT]ensor|u?int\d+|float\d+)\("
    r"|(?<=\]),\s*[a-z_]+=[^\[\]]*\Z"
)
_MOST_TITLES = 20


def text_encoding(head: bytes) -> str | None:
    """The encoding of a file that starts with these bytes, or None if it is not text."""
    marked = next((name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark)), None)
    encoding = marked or "utf-8-sig"
    if not marked and len(head) > 3 and b"\0" in head[:2]:
        encoding = "utf-16-be" if head[0] == 0 else "utf-16-le"
    text = head.decode(encoding, "replace").removesuffix("\0")
    # Any bytes are valid UTF-16, and few are valid UTF-8; other encodings of text are mostly ASCII.
    valid = "\ufffd" not in text[:-1] and (encoding == "utf-8-sig" or (marked and "\n" in text))
    mostly_ascii = len(text.encode("ascii", "ignore")) > len(text) * (0.5 if marked or encoding == "utf-8-sig" else 0.9)
    return encoding if (valid or mostly_ascii) and not _BINARY.search(text) else None


def _keeping_lines(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n") or " "


def _without_titles(text: str) -> str:
    """Blank the lines above the first that starts with a number. Line numbers stay as they are."""
    start = 0
    for count in range(_MOST_TITLES):
        end = text.find("\n", start)
        words = tokens(line := text[start : start + 200].partition("\n")[0])
        if end < 0 or (is_number(words[0]) if words else "[" in line):
            return "\n" * count + text[start:]
        start = end + 1
    return "\n" * _MOST_TITLES + text[start:]


class TextSource(Source):
    def __init__(self, path: str, encoding: str) -> None:
        self.label = path
        self._size = os.path.getsize(path)
        if self._size > MAX_TEXT_BYTES:
            raise self.error(f"is {self._size:,} bytes of text; the limit is {MAX_TEXT_BYTES:,}. Save it as .npy.")
        with open(path, encoding=encoding, errors="replace") as file:
            text = _MSVC_SPECIAL.sub(lambda special: "inf" if special[1] == "INF" else "nan", file.read())
        self._lines_of_words = text.endswith("\n") and " " in text and text.isascii() and encoding == "utf-8-sig"
        text = _WRAPPER.sub(_keeping_lines, _COMMENT.sub(_keeping_lines, text))
        self._text = _without_titles(text)
        self._title = text[: len(text) - len(self._text.lstrip("\n"))].strip().rpartition("\n")[2]
        if shape := bracket_shape(self._text):
            self.claim_shape(shape)

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        count = math.prod(shape)
        # Some raw dumps are all printable bytes. They do not start with a list of numbers.
        start = tokens(self._text[:200])[:8]
        list_of_numbers = len(start) >= min(count, 2) and all(map(is_number, start[: max(len(start) - 1, 1)]))
        if not (list_of_numbers or self._lines_of_words) and raw_dtype(self._size, shape, data_type):
            yield from RawSource(self.label).chunks(shape, data_type)
            return
        if any(self._text.count(opening) != self._text.count(closing) for opening, closing in ("[]", "{}")):
            raise self.error("has brackets that do not close. Is it cut short?")
        if lone := re.search(r"\([\d.]+\)", self._text):
            raise self.error(f"has {lone[0]}, which a spreadsheet means as negative. Write a minus sign.")
        text = self._with_decimal_points(count)
        self._check_table(text, shape)
        numbers, found = PrintedNumbers(text), 0
        try:
            for values in numbers:
                found += values.size
                if numbers.hexadecimal_integers and data_type in FLOATS:
                    raise self.error("holds hexadecimal integers, which may be bit patterns. Print the values.")
                if found <= count:
                    yield values
        except NotANumberError as error:
            raise self.error(_not_a_number(text, error.token)) from None
        if found != count:
            raise self.error(
                f"holds {found:,} numbers; shape {shape} needs {count:,}. "
                "Text takes its shape from the size flags: check them, and drop any index column or numeric header."
                + (f" The line {excerpt(self._title, 40)} was taken for a title." if self._title else "")
            )
        self.printed, self.few_digits = numbers.rounding, numbers.few_digits

    def _with_decimal_points(self, count: int) -> str:
        """Read 1,5 as 1.5 where that, and not 1 and 5, gives the number of values that is needed."""
        text = self._text
        if "." in text or not re.search(r"\d,\d", text) or re.search(r",(?!\d)|,\d+,", text):
            return text
        pointed = text.replace(",", ".")
        if sum(1 for _ in re.finditer(r"[^\s;|\"]+", pointed)) != count:
            return text
        starts = re.findall(r"(?m)^(\d+),", text[:2000])[:4]
        indexed = len(starts) > 1 and starts in ([str(first + at) for at in range(len(starts))] for first in (0, 1))
        if indexed or not re.search(r",(?!\d{3}\b)|\b0,", text):
            raise self.error(
                "has commas that may be decimal commas, or may set off an index or thousands. "
                "Save the values alone, with decimal points."
            )
        return pointed

    def _check_table(self, text: str, shape: Shape) -> None:
        """A matrix that was saved transposed has the right count, and would be misread in silence."""
        if self.shape is not None or len(shape) != 2 or shape[0] == shape[1] or 1 in shape:
            return
        rows = [line for line in text.splitlines() if line.strip()]
        if len(rows) == shape[1] and all(len(tokens(row)) == shape[0] for row in rows):
            raise self.error(
                f"has {shape[1]} rows of {shape[0]} numbers; {shape[0]} rows of {shape[1]} are needed. "
                "Transpose it, or for weights name its order with --weights-layout (oi or io)."
            )


def _not_a_number(text: str, token: str) -> str:
    line = text.count("\n", 0, max(text.find(token), 0)) + 1
    advice = "It was printed in short; use np.savetxt." if token == "..." else "Start a comment with #."
    return f"has {excerpt(token, 30)} on line {line}, where a number is needed. {advice}"
