"""Numbers that are written in terms of the layer's own, so that they suit every case of a sweep."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.expressions import Expressions
from graph_validate.core.params import ExampleParams
from graph_validate.targets.user.described import ARRAYS, array_of, described, formula_fields

MOST_WORK_ITEMS = 2**32
DEEPEST = 8  # levels of nested brackets


def split_items(text: str) -> Iterator[str]:
    """Split the text at the commas outside brackets. Raises ValueError."""
    depth = start = 0
    for at, character in enumerate(f"{text},"):
        if character in "{(":
            depth += 1
        elif character in ")}":
            depth -= 1
        if character == "," and not depth:
            yield text[start:at].strip()
            start = at + 1
        elif not 0 <= depth <= DEEPEST:
            break
    if depth:
        raise ValueError(f"its braces or brackets do not match, or lie over {DEEPEST} deep.")


class Numbers(Expressions):
    def __init__(self, params: ExampleParams) -> None:
        self._layer, self._arrays = params.layer, () if params.layer.formula else ARRAYS
        fields = formula_fields(params) if params.layer.formula else described(params)[0]
        super().__init__({"outputs": params.layer.output.size, "true": 1, "false": 0} | fields)

    def _known(self, scope: Mapping[str, Any]) -> list[str]:
        parts = (f"{role}.{part}" for role in self._layer.specs for part in self.names[role])
        return [*scope, *self._arrays, *parts] if scope is self.names else list(scope)

    def _member(self, scope: Any, name: str) -> Any:
        if scope is self.names and name in self._arrays:
            return tuple(array_of(self._layer, name).tolist())
        return super()._member(scope, name)

    @property
    def choices(self) -> str:
        plain = (name for name, value in self.names.items() if isinstance(value, int | float))
        role, arrays = self._layer.first_role, " and multiplier[0]" if self._arrays else ""
        return f"{', '.join(plain)}; and such as {role}.size, {role}.shape[-1]{arrays}"


def _sizes(key: str, text: str, numbers: Numbers) -> Shape:
    try:
        sizes, why = [numbers.value(part) for part in split_items(text)], ""
    except ValueError as error:
        sizes, why = [], f" There, {error}"
    whole = tuple(size for size in sizes if isinstance(size, int) and size > 0)
    if not 1 <= len(whole) == len(sizes) <= 3 or math.prod(whole) > MOST_WORK_ITEMS:
        raise InputError(
            f"{key} must be one to three positive sizes, of at most {MOST_WORK_ITEMS:,} work-items in all, not "
            f"{excerpt(text)}.{why} A size may use + - * / and {numbers.choices}."
        )
    return whole


def launch_sizes(params: ExampleParams) -> tuple[Shape, Shape | None]:
    """Return the global size, rounded up to whole work-groups, and the local size."""
    run, numbers = params.run, Numbers(params)
    total = _sizes("global-size", run.global_size or "outputs", numbers)
    if run.local_size is None:
        return total, None
    local = _sizes("local-size", run.local_size, numbers)
    if len(local) != len(total):
        raise InputError(f"local-size has {len(local)} dimensions, and global-size {len(total)}. Give as many of each.")
    return tuple(-(-size // group) * group for size, group in zip(total, local, strict=True)), local
