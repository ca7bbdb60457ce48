"""An array as Python prints or assigns one: `x = np.array([[1, 2], [3, 4]], dtype=float32)`."""

import re

from graph_validate.files.text.body import blanked

_ASSIGNMENT = r"\A[^{}=]{0,300}=\s*(?=\[|[\w.]{0,20}\()"
_CALL = r"\b(?:\w{1,10}\.)?(?:array|[tT]ensor|u?int\d+|float\d+)\("  # of numpy, PyTorch or TensorFlow
_KEYWORDS = r"(?<=\]),\s*[a-z_]+=[^\[\]]*\Z"
_AFTER_BRACES = r"(?<=\};)[^{}]*\Z"  # an initialiser that was copied without its declaration
_AROUND = re.compile("|".join((_ASSIGNMENT, _CALL, _KEYWORDS, _AFTER_BRACES)))


def unwrapped(text: str) -> str:
    """Return the bare list, which the table parser reads. Other text stays as it is."""
    return _AROUND.sub(lambda match: blanked(match[0]), text)
