"""The strides and starts that the items of kernel-args name. Naming one lets a gap open there."""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graph_validate.core.params import ExampleParams
from graph_validate.targets.user.numbers import Numbers

PARTS = "stride", "stride_bytes", "start", "start_bytes"


class Place(NamedTuple):
    role: str
    axis: int | None  # an axis of the role's shape, for its stride; or None, for its start
    in_bytes: bool


class ViewNumbers(Numbers):
    def __init__(self, params: ExampleParams) -> None:
        super().__init__(params)
        self.named: dict[Place, int] = defaultdict(lambda: 1)  # each named place, with the lcm of its divisors
        self.mentions = 0
        self.look_up: Callable[[Place], int] = lambda place: 1  # until there are buffers

    def _known(self, scope: Mapping[str, Any]) -> list[str]:
        return [*super()._known(scope), *PARTS]

    def _places(self, node: ast.expr) -> Place | tuple[Place, ...] | None:
        match node:
            case ast.Attribute(ast.Name(role), part) if part in PARTS and isinstance(self.names.get(role), Mapping):
                in_bytes, rank = part.endswith("bytes"), self.names[role]["rank"]
                every = tuple(Place(role, axis, in_bytes) for axis in range(rank))
                return Place(role, None, in_bytes) if part.startswith("start") else every
            case ast.Subscript(ast.Attribute(ast.Name(role), "stride" | "stride_bytes") as scope, index):
                if (places := self._places(scope)) is None:
                    return None
                if not places:  # the case lacks the tensor
                    return Place(role, None, False)
                if not isinstance(at := self._number(index, False), int) or not -len(places) <= at < len(places):
                    shape, last = self.names[role]["shape"], len(places) - 1
                    raise ValueError(f"{role} has shape {shape}, so its axes are 0 to {last}, and not {at}.")
                return Place(role, at % len(places), scope.attr == "stride_bytes")
        return None

    def _at(self, place: Place, divisor: int = 1) -> int:
        if place.role not in self._layer.specs:
            return 0
        self.named[place], self.mentions = math.lcm(self.named[place], divisor), self.mentions + 1
        return self.look_up(place)

    def _value(self, node: ast.expr, real: bool) -> Any:
        if (places := self._places(node)) is not None:
            return self._at(places) if isinstance(places, Place) else tuple(map(self._at, places))
        if isinstance(node, ast.BinOp) and isinstance(place := self._places(node.left), Place):
            # A kernel that counts a stride in vectors can be given only whole ones.
            by = self._number(node.right, False) if isinstance(node.op, ast.Div | ast.FloorDiv | ast.RShift) else 0
            if isinstance(by, int) and by > 0:
                self._at(place, 2 ** min(by, 16) if isinstance(node.op, ast.RShift) else by)
        return super()._value(node, real)
