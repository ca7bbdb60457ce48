"""Open a text file, in whichever of Unicode's encodings it was saved."""

import io
import json
from typing import TextIO


def open_text(path: str, errors: str = "replace") -> TextIO:
    """Open a file to read. PowerShell and spreadsheets write UTF-16, and Windows editors a byte order mark."""
    file = open(path, "rb")  # noqa: SIM115  # the wrapper closes it
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors)
