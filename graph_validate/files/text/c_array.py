"""An array with an initialiser, in a C or C++ file: `const float x[4][3] = {...};`."""

import math
import re
from collections.abc import Iterator

from graph_validate.core.dtypes import Shape
from graph_validate.files.numbers import bracket_shape, tokens
from graph_validate.files.source import picked
from graph_validate.files.text.body import Body, blanked

# After "=", or in C++ straight after a type and a name. There a number follows, so that a title with braces is none.
_START = re.compile(r"=\s*\{|(?:\w +\w+(?:\[[^\]\n]*\])+|> *\w+)\s*\{(?=[\s{]*[-+.\d])")
_END = re.compile(r"\}\s*;(?!\s*\{)")
_NAME = re.compile(r"(\w+)\s*(?:\[|=?\s*\{)")
_CONSTANT = re.compile(r"\b([A-Za-z_]\w{0,80})[ \t]*[= \t][ \t]*\(?(\d{1,9})[uUlL]*\)?[ \t]*(?:[;,}\n]|/[/*])")
LONGEST_DECLARATION = 1000
_BRACES = str.maketrans("{}", "[]")


def _arrays(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield each array's declaration, and where its initialiser starts and ends."""
    end = 0
    while opening := _START.search(text, end):
        start = opening.end() - 1
        declaration = text[max(end, start - LONGEST_DECLARATION) : start + 1].rpartition(";")[2]
        closing = _END.search(text, start)
        end = closing.end() if closing else len(text)
        yield declaration, start, end


def _declared(declaration: str, constants: dict[str, str], body: str) -> Shape | None:
    lengths = []
    for length in re.findall(r"\[([^\]]*)\]", declaration):
        factors = [constants.get(word.strip(), word.strip()) for word in length.split("*")]
        lengths.append(math.prod(map(int, factors)) if all(re.fullmatch("[0-9]{1,9}", f) for f in factors) else 0)
    if len(lengths) < 2 or lengths.count(0) > 1:
        return None
    rest = len(tokens(body)) // math.prod(filter(None, lengths)) if 0 in lengths else 0
    return tuple(length or rest for length in lengths)


def parse(path: str, text: str, with_directives: str, wanted: str | None) -> Body | None:
    """Return the wanted array, or None if the text is not C. `text` has no comments and no #define lines."""
    arrays: dict[str, tuple[str, int, int]] = {}
    for number, array in enumerate(_arrays(text), 1):
        name = named[1] if (named := _NAME.search(array[0])) else ""
        arrays[f"{name}#{number}" if name in arrays else name] = array
    if not arrays:
        return None
    declaration, start, end = arrays[picked(path, list(arrays), wanted)]
    body, constants = text[start:end], dict(_CONSTANT.findall(with_directives))
    grouping = _declared(declaration, constants, body) or bracket_shape(body.translate(_BRACES))
    return Body(blanked(text[:start]) + body, grouping=grouping)
