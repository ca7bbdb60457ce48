"""What a compute shader says that it takes, whatever its language."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import TargetError, did_you_mean
from graph_validate.devices.signature import Parameter
from graph_validate.devices.warm import any_edited

Space: TypeAlias = Literal["storage", "uniform", "push"]
MOST_MEMBERS = 256  # of an array that is filled from numbers in braces


def sequence(element: Parameter, count: int, stride: int, spelled: str) -> Parameter:
    """Describe an array, a vector or a matrix. A count of 0 means that it is as long as its buffer."""
    members = tuple((at * stride, element) for at in range(count if count <= MOST_MEMBERS else 0))
    return Parameter("", "struct", count * stride, spelled, target=element, members=members)


class Binding(NamedTuple):
    place: tuple[int, int]  # its group or set, and its number
    name: str
    space: Space
    layout: Parameter
    is_writable: bool
    is_measured: bool  # the shader asks for its length

    @property
    def in_words(self) -> str:
        return f"the {'push constants' if self.space == 'push' else self.space + ' buffer'} {self.name}"

    @property
    def _last(self) -> Parameter:
        """The binding's last member that is not a struct."""
        part = self.layout
        while part.members and not part.target:
            part = part.members[-1][1]
        return part

    @property
    def is_unsized(self) -> bool:
        return not self._last.size

    @property
    def least_bytes(self) -> int:
        """The smallest size that can be bound: an unsized array needs one element, and a vec3 the room of a vec4."""
        element = self._last.target if self.is_unsized else None
        return self.layout.size + (element.size + -element.size % (16 if element.size > 8 else 4) if element else 0)

    @property
    def element(self) -> Parameter | None:
        """The one type of all the binding's numbers, if it is an array of numbers or of vectors."""
        part = self.layout
        while part.target or len(part.members) == 1:
            part = part.target or part.members[0][1]
        return None if part.members else part


def in_order(bindings: Iterable[Binding]) -> tuple[Binding, ...]:
    """Sort the bindings by place, with the push constants last. Of several views of one buffer, the last is kept."""
    return tuple(dict(sorted({(each.space == "push", each.place): each for each in bindings}.items())).values())


class Settings(NamedTuple):
    entry: str
    constants: tuple[tuple[str, float], ...]  # by name or by id
    local_size: Shape | None
    fill: int  # for workgroup memory, in a language that does not set it to zero


@dataclass(frozen=True, eq=False)
class Interface:
    """An entry point whose constants are set."""

    code: str | bytes
    entry: str
    bindings: tuple[Binding, ...]
    workgroup: Shape
    workgroup_bytes: int


class Shader:
    """One shader file, with its entry points."""

    entries: list[str]
    fingerprints: Mapping[str, Hashable] = {}  # of the files that it was made from

    def __init__(self) -> None:
        self._interfaces: dict[Settings, Interface] = {}

    def outdated(self) -> bool:
        return any_edited(self.fingerprints)

    def _specialised(self, settings: Settings) -> Interface:
        raise NotImplementedError

    def interface(self, settings: Settings) -> Interface:
        if settings not in self._interfaces:
            found = self._specialised(settings)
            if settings.local_size not in (None, found.workgroup):
                raise TargetError(
                    f"local-size is {settings.local_size}, but the source of {settings.entry} fixes its workgroup "
                    f"size at {found.workgroup}. Drop local-size."
                )
            self._interfaces[settings] = found
        return self._interfaces[settings]


def no_such_constant(name: str, known: Iterable[str]) -> TargetError:
    names = list(known)
    return TargetError(
        f"The shader has no constant {name} that can be set; it has {', '.join(names) or 'none'}."
        + did_you_mean(name, names)
    )


def constant_value(name: str, value: float, kind: str) -> float:
    """Check that the value suits a constant of this Parameter kind, and return it as that kind."""
    if kind != "real" and value % 1:
        raise TargetError(f"The constant {name} is a whole number, and cannot be {value}.")
    return value if kind == "real" else int(value)
