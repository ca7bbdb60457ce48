"""The ways in which a case can end without values to compare."""

from collections.abc import Iterable


class InputError(ValueError):
    """A key, suite or tensor file is wrong. The message says what was found, what was expected and what to do."""


class TooLargeError(InputError):
    """A tensor would have more elements than the limit."""


class TargetError(Exception):
    """The target could not run: no device, no compiler, a failed build or a lost connection."""


class TargetEndedError(TargetError):
    """The target's process crashed or hung while it was being set up."""


class SignatureError(TargetError):
    """A user's function does not take the arguments that it is to get."""


class UnsupportedError(Exception):
    """The target works, but has no kernel for this case."""


class KernelError(Exception):
    """The kernel crashed, hung, or returned something other than the output. The case fails."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message


class LateCrashError(KernelError):
    """The kernel's process crashed after it had served other cases, one of which may have damaged its memory."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def excerpt(value: object, length: int = 60) -> str:
    """Quote a value from the user, cut so that the message stays readable."""
    try:
        text = repr(value)
    except ValueError:  # Python refuses to print integers of thousands of digits
        return "a huge number"
    return text if len(text) <= length else text[: length - 3] + "..."


# The extras of pyproject.toml, and what each brings.
EXTRAS = {
    "litert": "ai-edge-litert",
    "onnxruntime": "onnx onnxruntime",
    "opencv": "onnx opencv-python-headless",
    "torch": "onnx onnxscript torch",
    "gguf": "gguf",
    "shader": "wgpu",
    "dask": '"dask[distributed]"',
}


def install_hint(extra: str) -> str:
    return f'In the clone of graph-validate, run: pip install ".[{extra}]". Or anywhere: pip install {EXTRAS[extra]}'
