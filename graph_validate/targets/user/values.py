"""The arguments of a call, and whether they fit what the function says that it takes."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import SignatureError, TargetError, UnsupportedError
from graph_validate.devices.launch import as_bytes
from graph_validate.devices.opencl.driver import Local
from graph_validate.devices.signature import Parameter
from graph_validate.targets.user.views import View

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

    def __init__(
        self, name: str, view: View, dtype: Any, fetch: Callable[[], Array], locate: Callable[[], Any]
    ) -> None:
        self.name, self.shape, self.dtype, self._fetch, self._locate = name, view.shape, np.dtype(dtype), fetch, locate
        self._view, self.stride_bytes, self.start_bytes = view, view.strides, view.start
        self.stride, self.start = tuple(each // view.itemsize for each in view.strides), view.start // view.itemsize

    @property
    def handle(self) -> Any:
        """The address in C, or pyopencl's object in OpenCL. It is fetched late, so that buffers go in one trip."""
        return self._locate()

    def read(self) -> Array:
        values: Array = as_bytes(self._view.within(self._fetch())).view(self.dtype).reshape(self.shape)
        return values


class Image(Memory):
    pass


class Address(int):
    """The address of a buffer in C. It stays an Address when bytes are added to it."""

    def __add__(self, other: int) -> "Address":
        return Address(int(self) + int(other))

    __radd__ = __add__


class Size(int):
    """A size_t, whose width is the device's."""


_KINDS: dict[str, Any] = {
    "null": type(None),
    "image": Image,
    "local": Local,
    "buffer": Memory | np.ndarray | bytes,
    "struct": tuple | list | ctypes.Structure,
    "whole": int | np.integer | np.bool_,
    "real": float | np.floating,
}


def kind_of(value: object) -> str:
    kind = next((kind for kind, types in _KINDS.items() if isinstance(value, types)), None)
    if kind is None:
        raise TypeError(f"A kernel cannot be given a {type(value).__name__}.")
    return kind


def typed(value: Any, dtype: str) -> np.generic:
    return cast(np.generic, np.dtype(dtype).type(value))


def own_number(value: Any, word: int) -> np.generic:
    """Return a number in the type that it has when no parameter declares one. `word` is the bytes of a size_t."""
    if isinstance(value, np.generic):
        return value
    if isinstance(value, float):
        return np.float32(value)
    return as_number(value, Parameter("", "whole", word if isinstance(value, Size | Address) else 4, "an int"))


def as_number(value: Any, parameter: Parameter) -> np.generic:
    if parameter.kind == "real":
        with np.errstate(over="ignore"):
            return typed(value, f"f{parameter.size}")
    span, value = 256**parameter.size, int(value)
    # Kernels pass negative strides as size_t, and flags as int. A narrower type has no such use.
    either = parameter.size >= 4 or parameter.signed is None
    low = -span // 2 if either or parameter.signed else 0
    high = span if either or not parameter.signed else span // 2
    if not low <= value < high:
        raise UnsupportedError(
            f"The kernel takes {parameter.spelled} {parameter.name}".strip() + f", which cannot hold {value}."
        )
    return typed(value, f"{'i' if value < 0 else 'u'}{parameter.size}")


def packed(members: Sequence[Any], as_member: Callable[[Any], np.generic]) -> tuple[bytes, int]:
    """Return a struct's bytes as C lays them out, and its alignment. A member that is a sequence is a nested struct."""
    content, widest = b"", 1
    for member in members:
        if isinstance(member, tuple | list):
            part, alignment = packed(member, as_member)
        else:
            alignment = len(part := as_member(member).tobytes())
        content, widest = content + bytes(-len(content) % alignment) + part, max(widest, alignment)
    return content + bytes(-len(content) % widest), widest


def _leaves(struct: Parameter, start: int = 0) -> Iterator[tuple[int, Parameter]]:
    for offset, member in struct.members:
        yield from _leaves(member, start + offset) if member.members else [(start + offset, member)]


def packed_as(struct: Parameter, values: Sequence[Any], as_member: Callable[[Any, Parameter], np.generic]) -> bytes:
    """Return a struct's bytes as the function declares it. The braces of its nested structs may all be left out."""
    members = struct.members if len(values) == len(struct.members) else tuple(_leaves(struct))
    declared = f"{struct.spelled} {{{', '.join(f'{each.spelled} {each.name}'.strip() for _, each in members)}}}"
    if len(values) != len(members):
        raise TargetError(f"{declared} has {len(members)} members, and gets {len(values)}.")
    content = bytearray(struct.size)
    for (offset, member), value in zip(members, values, strict=True):
        if member.members and isinstance(value, tuple | list):
            part = packed_as(member, value, as_member)
        elif _fits(member, value, by_value=False):
            part = as_member(value, member).tobytes()
        else:
            raise TargetError(f"The member {member.name} of {declared} gets {_in_words(value)}.")
        content[offset : offset + len(part)] = part
    return bytes(content)


def _in_words(value: Any) -> str:
    return _IN_WORDS.get(kind := kind_of(value), "an image" if kind == "image" else f"a {kind}")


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
    is_address = kind == "whole" and (value == 0 or isinstance(value, Address | np.uint64))
    return kind in _ACCEPTS.get(parameter.kind, ()) or (parameter.kind == "pointer" and is_address)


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
    """Raise SignatureError unless the values fit the parameters.

    `labels` say what each value is. `by_value` is whether a struct can be passed by value.
    """
    if len(parameters) == len(values) and all(map(partial(_fits, by_value=by_value), parameters, values)):
        return
    declared = f"{function}({', '.join(f'{each.spelled} {each.name}'.strip() for each in parameters)})"
    if len(parameters) != len(values):
        advice = {_advice(each, by_value) for each in parameters if each.kind == "image"}
        raise SignatureError(
            f"{declared} takes {len(parameters)} arguments, and gets {len(values)}: {', '.join(labels)}. "
            f"List its own with --kernel-args, or call it from an --adapter.{''.join(advice)}"
        )
    for place, (parameter, value, label) in enumerate(zip(parameters, values, labels, strict=True), 1):
        if not _fits(parameter, value, by_value):
            raise SignatureError(
                f"Argument {place} of {declared} is {parameter.spelled}, and gets {_in_words(value)}: {label}."
                + _advice(parameter, by_value)
            )
