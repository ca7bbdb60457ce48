"""Read a file that looks like text. A small raw dump can look so too, and only its size and its numbers tell."""

import math
import os
import re
from collections.abc import Iterator
from itertools import accumulate
from operator import mul

from graph_validate.core.dtypes import FLOATS, Array, Shape
from graph_validate.core.errors import excerpt
from graph_validate.core.limits import MAX_TEXT_BYTES
from graph_validate.files.encoding import open_text
from graph_validate.files.numbers import NotANumberError, PrintedNumbers, is_number, tokens
from graph_validate.files.raw import RawSource, raw_dtype
from graph_validate.files.source import Source
from graph_validate.files.text import c_array, printed, table
from graph_validate.files.text.body import Body, FormError, blanked

HEAD_CHARACTERS = 4096  # from which the form of a file is guessed
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")  # control characters, except those in a terminal's log
_COMMENT = re.compile(r"(?:#|//|(?<!\S)[%!]).*|/\*(?s:.*?)(?:\*/|\Z)|\x1a|\x00\Z")
_MSVC_SPECIAL = re.compile(r"1\.#(INF|IND|QNAN|SNAN)\d*|nan\(\w*\)")
_OTHER_FORMS = {r'\s*[{\[]\s*\{?\s*"[^"\n]*"\s*:': "JSON with named fields", r"\s*<[?!a-zA-Z]": "XML or HTML"}
_PROSE = re.compile(r"[ -~\t\n]{12,}\n")  # such as an error message, where an output should have been


def looks_like_text(path: str) -> bool:
    with open_text(path) as file:
        text = file.read(HEAD_CHARACTERS).removesuffix("\0")
    return not _CONTROL.search(text) and (text.isascii() or "\n" in text or bool(re.search("[0-9]", text)))


class TextSource(Source):
    def __init__(self, path: str, name: str | None) -> None:
        self.label, self._path, self._size = path if name is None else f"{path}:{name}", path, os.path.getsize(path)
        self._text, self._body = "", Body("")  # `_text` holds only the start of the file
        self._problem: FormError | None = None
        try:
            self._body = self._parse(name)
        except FormError as error:
            if name is not None:
                raise self.error(str(error)) from None
            self._problem = error
        self.grouping = self._body.grouping
        if self._body.shape:
            self.claim_shape(self._body.shape)

    def _parse(self, name: str | None) -> Body:
        if self._size > MAX_TEXT_BYTES:
            raise FormError(f"is {self._size:,} bytes of text; the limit is {MAX_TEXT_BYTES:,}. Save it as .npy.")
        with open_text(self._path) as file:
            whole = _MSVC_SPECIAL.sub(lambda special: "inf" if special[1] == "INF" else "nan", file.read())
        self._text, text = whole[:HEAD_CHARACTERS], _COMMENT.sub(lambda comment: blanked(comment[0]), whole)
        if body := c_array.parse(self._path, text, whole, name):
            return body
        if name is not None:
            raise FormError("names an array, but the file holds one tensor with no name.")
        return table.parse(printed.unwrapped(text))

    def chunks(self, shape: Shape, data_type: str) -> Iterator[Array]:
        fits_raw = raw_dtype(self._size, shape, data_type) is not None
        if fits_raw and self._size == 1 and self._text.isdigit():
            raise self.error(f"may be the number {self._text} or the raw byte {ord(self._text)}. Save it as .npy.")
        try:
            values = self._values(shape, data_type)
            yield from list(values) if fits_raw else values
        except FormError as error:
            words = tokens(self._text)
            listed = len(words) > 1 and all(map(is_number, words)) and self._text.isascii()
            prose = " " in self._text and _PROSE.fullmatch(self._text)
            binary = not self._text.isascii() and not any(map(is_number, words))
            if binary or (fits_raw and not listed and not prose and not self.grouping):
                yield from RawSource(self._path).chunks(shape, data_type)
                return
            form = next((name for start, name in _OTHER_FORMS.items() if re.match(start, self._text)), None)
            problem = f"is {form}, which is not read. Save the numbers alone, or as .npy." if form else str(error)
            raise self.error(problem + (" If it is a raw dump, save it as .npy." if fits_raw else "")) from None

    def _check_form(self, shape: Shape) -> None:
        text, _, grouping, _ = self._body
        if self._problem:
            raise self._problem
        if any(text.count(opening) != text.count(closing) for opening, closing in ("[]", "{}")):
            raise FormError("has brackets that do not close. Is it cut short?")
        if lone := re.search(r"\([\d.]+\)", text):
            raise FormError(f"has {lone[0]}, which a spreadsheet means as negative. Write a minus sign.")
        if grouping and math.prod(grouping) == math.prod(shape):
            theirs, ours = ({1, *accumulate(sizes, mul)} for sizes in (grouping, shape))
            if not (theirs <= ours or ours <= theirs):
                raise FormError(
                    f"is written as {''.join(f'[{size}]' for size in grouping)}, but shape {shape} is needed. "
                    "Check the size flags, transpose it, or name its order with --weights-layout or --input-layout."
                )
        elif self.shape is None:
            table.check_rows(text, shape)

    def _values(self, shape: Shape, data_type: str) -> Iterator[Array]:
        self._check_form(shape)
        count, found = math.prod(shape), 0
        numbers = PrintedNumbers(text := table.with_decimal_points(self._body.text, count))
        try:
            for values in numbers:
                found += values.size
                if numbers.hexadecimal_integers and data_type in FLOATS:
                    raise FormError("holds hexadecimal integers, which may be bit patterns. Print the values.")
                if found <= count:
                    yield values
        except NotANumberError as error:
            line = text.count("\n", 0, max(text.find(error.token), 0)) + 1
            advice = "It was printed in short; use np.savetxt." if error.token == "..." else "Start a comment with #."
            raise FormError(
                f"has {excerpt(error.token, 30)} on line {line}, where a number is needed. {advice}"
            ) from None
        if found != count:
            raise FormError(
                f"holds {found:,} numbers; shape {shape} needs {count:,}. "
                "Text takes its shape from the size flags: check them, and drop any index column or numeric header."
                + (f" The line {excerpt(self._body.title, 40)} was taken for a title." if self._body.title else "")
            )
        self.printed, self.few_digits = numbers.rounding, numbers.few_digits
