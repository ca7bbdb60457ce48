"""What a function or an OpenCL kernel says that it takes."""

from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    kind: str  # pointer, whole, real or struct; in OpenCL also local, image and sampler; or unknown
    size: int = 0  # in bytes, of a number or a struct
    spelled: str = ""  # its type, as the source spells it
    lanes: int = 1  # of an OpenCL vector
    signed: bool | None = True  # None if that is not known
    target: "Parameter | None" = None  # what a pointer points to
    members: "tuple[tuple[int, Parameter], ...]" = ()  # of a struct or an array, each at its offset


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...] | None = None  # None if they are not known
    returns: Parameter | None = None  # None if it is not known; its kind may also be void
