"""The arguments of a call, and whether they fit what the function says that it takes."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.devices.opencl.driver import Local
from graph_validate.devices.signature import Parameter

_ACCEPTS = {
    "pointer": ("buffer", "struct", "null"),
    "whole": ("whole",),
    "real": ("real", "whole"),
    "local": ("local",),
    "image": ("image",),
}
_IN_WORDS = {"whole": "a whole number", "real": "a float", "null": "a null pointer", "local": "local memory"}


class Memory:
    """A buffer or an image on the device. It lasts until the run ends."""

    def __init__(self, name: str, shape: Shape, dtype: Any, fetch: Callable[[], Array], handle: Any) -> None:
        """`handle` is its address in C, and pyopencl's object in OpenCL."""
        self.name, self.shape, self.dtype, self._fetch, self.handle = name, shape, np.dtype(dtype), fetch, handle

    def read(self) -> Array:
        size = int(np.prod(self.shape)) * self.dtype.itemsize
        values: Array = self._fetch()[:size].view(self.dtype).reshape(self.shape)
        return values


class Image(Memory):
    pass


class Size(int):
    """A size_t, whose width is the device's."""


def kind_of(value: object) -> str:
    kinds: dict[str, Any] = {
        "null": type(None),
        "image": Image,
        "local": Local,
        "buffer": Memory | np.ndarray | bytes,
        "struct": tuple | list | ctypes.Structure,
        "whole": int | np.integer | np.bool_,
        "real": float | np.floating,
    }
    kind = next((kind for kind, types in kinds.items() if isinstance(value, types)), None)
    if kind is None:
        raise TypeError(f"A kernel cannot be given a {type(value).__name__}.")
    return kind


def typed(value: Any, dtype: str) -> np.generic:
    return cast(np.generic, np.dtype(dtype).type(value))


def own_number(value: Any, word: int) -> np.generic:
    """In the type that it has where no parameter says another. `word` is the bytes of a size_t."""
    if isinstance(value, np.generic):
        return value
    if isinstance(value, float):
        return np.float32(value)
    return as_number(value, Parameter("", "whole", word if isinstance(value, Size) else 4, "an int"))


def as_number(value: Any, parameter: Parameter) -> np.generic:
    if parameter.kind == "real":
        with np.errstate(over="ignore"):
            return typed(value, f"f{parameter.size}")
    span, value = 256**parameter.size, int(value)
    # Kernels pass negative strides as size_t, and flags as int. A narrower type has no such use.
    low, high = (
        (-span // 2, span) if parameter.size >= 4 else (-span // 2, span // 2) if parameter.signed else (0, span)
    )
    if not low <= value < high:
        raise UnsupportedError(
            f"The kernel takes {parameter.spelled} {parameter.name}".strip() + f", which cannot hold {value}."
        )
    return typed(value, f"{'i' if value < 0 else 'u'}{parameter.size}")


def packed(members: Sequence[Any], as_member: Callable[[Any], np.generic]) -> tuple[bytes, int]:
    """As C lays out a struct, and its alignment. A sequence among the members is a struct within it."""
    content, widest = b"", 1
    for member in members:
        if isinstance(member, tuple | list):
            part, alignment = packed(member, as_member)
        else:
            alignment = len(part := as_member(member).tobytes())
        content, widest = content + bytes(-len(content) % alignment) + part, max(widest, alignment)
    return content + bytes(-len(content) % widest), widest


def _fits(parameter: Parameter, value: Any, by_value: bool) -> bool:
    kind = kind_of(value)
    if parameter.lanes > 1:
        scalar = parameter._replace(lanes=1)
        is_vector = isinstance(value, tuple | list) and len(value) == parameter.lanes
        return is_vector and all(_fits(scalar, each, by_value) for each in value)
    if parameter.kind == "unknown":
        return kind in ("whole", "real", "struct")
    if parameter.kind == "struct":
        return by_value and kind == "struct"
    return kind in _ACCEPTS.get(parameter.kind, ()) or (parameter.kind == "pointer" and kind == "whole" and value == 0)


def _advice(parameter: Parameter, by_value: bool) -> str:
    if parameter.lanes > 1:
        return f" A vector is {parameter.lanes} numbers in braces, or a tuple in an adapter."
    return {
        "image": " An image needs an --adapter.",
        "local": " Pass local:BYTES, or device.local(bytes) in an adapter.",
        "sampler": " Declare the sampler as a constant in the kernel.",
        "struct": "" if by_value else " A struct can be passed only by pointer: wrap the function in C.",
    }.get(parameter.kind, "")


def check_signature(
    function: str, parameters: Sequence[Parameter], values: Sequence[Any], labels: Sequence[str], by_value: bool
) -> None:
    """`labels` say what each value is. `by_value` is whether a struct can be passed so."""
    declared = f"{function}({', '.join(f'{each.spelled} {each.name}'.strip() for each in parameters)})"
    if len(parameters) != len(values):
        advice = {_advice(each, by_value) for each in parameters if each.kind == "image"}
        raise TargetError(
            f"{declared} takes {len(parameters)} arguments, and gets {len(values)}: {', '.join(labels)}. "
            f"List its own with --kernel-args, or call it from an --adapter.{''.join(advice)}"
        )
    for place, (parameter, value, label) in enumerate(zip(parameters, values, labels, strict=True), 1):
        if not _fits(parameter, value, by_value):
            what = _IN_WORDS.get(kind := kind_of(value), "an image" if kind == "image" else f"a {kind}")
            raise TargetError(
                f"Argument {place} of {declared} is {parameter.spelled}, and gets {what}: {label}."
                + _advice(parameter, by_value)
            )
