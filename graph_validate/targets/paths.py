"""Make the paths in a command line absolute, so that it means the same from every folder."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

_TAKES_A_PATH = (
    "-I",
    "-L",
    "-B",
    "-T",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
    "--sysroot",
    "-rpath",
)
_TAKES_A_NAME = "-D", "-U", "-l", "-x", "-target"
_JOINED = re.compile(rf"(@|(?:{'|'.join(_TAKES_A_PATH)}|-fsanitize-ignorelist|-fprofile-use)=?)(.+)", re.DOTALL)

Locate = Callable[[str], str]


def locator(folder: "str | Path", unless_in: "str | Path | None" = None) -> Locate:
    """Return a function that makes a path absolute if it exists in `folder`, and does not exist in `unless_in`."""

    def located(path: str) -> str:
        whole = os.path.join(os.getcwd(), folder, path)
        elsewhere = unless_in is not None and os.path.exists(os.path.join(unless_in, path))
        if path and os.path.exists(whole) and not elsewhere:
            return os.path.join(os.getcwd(), Path(folder, path))
        return path

    return located


def _options(words: Sequence[str], located: Locate) -> Iterator[str]:
    for before, word in zip(("", *words), words, strict=False):
        if before in _TAKES_A_NAME or word in _TAKES_A_PATH:
            yield word
        elif word.startswith("-Wl,"):
            yield ",".join(("-Wl", *_options(word.split(",")[1:], located)))
        elif joined := _JOINED.fullmatch(word):
            yield joined[1] + located(joined[2])
        else:
            yield word if word.startswith("-") else located(word)


def located_options(text: str, located: Locate) -> str:
    """Make the paths in a compiler's options absolute. Raises ValueError if the text cannot be split into words."""
    words = shlex.split(text)
    return text if (changed := list(_options(words, located))) == words else shlex.join(changed)


def located_command(text: str, located: Locate) -> str:
    """Make the paths in a command absolute. A program that is named without a folder is left for PATH to find."""
    program, *words = shlex.split(text) or [""]
    parts = (word.rpartition("=") if word.startswith("-") else ("", "", word) for word in words)
    arguments = (flag + sign + (path if path in (".", "") else located(path)) for flag, sign, path in parts)
    return shlex.join([located(program) if "/" in program else program, *arguments])
