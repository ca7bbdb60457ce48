"""Find the keys under which a user's files fit. Shapes come from files, and a key that disagrees is an error."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, NamedTuple

from graph_validate.case.describe import as_flag
from graph_validate.case.parse import parse_keys
from graph_validate.case.resolve import resolve
from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import InputError, TooLargeError
from graph_validate.core.keys import OUTPUT_FILES, Keys
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.files.source import Source
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import Role, Stored

MOST_FIXES_SHOWN = 3


def spec_of(layer: Layer, name: str) -> TensorSpec:
    """Return the spec of the tensor that has this name among a case's files."""
    outputs = {
        layer.output_key(subject, each): spec for subject in OUTPUT_FILES for each, spec in layer.outputs.items()
    }
    return {**layer.inputs, **outputs}[name]


def stored_as(operator: Operator, params: ExampleParams, name: str) -> Stored:
    """Return how the file of this name must hold its tensor."""
    for role in operator.roles:
        if role.name == name:
            return role.stored(params.layer.inputs[name], params.keys)
    spec = spec_of(params.layer, name)
    return Stored(spec.axes, spec.shape)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _transpose_advice(found: Shape, wanted: Shape) -> str:
    if len(found) == len(wanted) <= 4:
        for order in permutations(range(len(found))):
            if tuple(found[axis] for axis in order) == wanted:
                return f" Its transpose{order} would fit."
    return ""


class Fit(NamedTuple):
    operator: Operator
    given: Keys
    defaults: Keys  # from a suite's [defaults]
    sources: Mapping[str, Source]

    def keys(self) -> Keys:
        """Return the given keys with the files' sizes.

        If the files do not fit, the error says which flags would help.
        """
        try:
            return self._first_fit()
        except InputError as error:
            message, kind = str(error), TooLargeError if isinstance(error, TooLargeError) else InputError
        shaped = [source for source in self.sources.values() if source.shape is not None]
        for role in self.operator.roles:
            source = self.sources.get(role.name)
            if source and source.shape is None and role.size_keys and not set(role.size_keys) <= self.given.keys():
                *first, last = (f"--{name}" for name in role.size_keys)
                flags = f"{', '.join(first)} and {last}" if first else last
                message += f" {source.label} has no shape of its own: give {flags}."
        if fixes := self._fixes():
            if not any(source.label in message for source in shaped):
                message += " The sizes come from " + " and ".join(f"{s.label} {s.shape}" for s in shaped) + "."
            ways = (" ".join(word for key in fix.items() for word in as_flag(*key)) for fix in fixes[:MOST_FIXES_SHOWN])
            message += f" The files would fit with {', or '.join(ways)}."
        raise kind(message)

    def _first_fit(self) -> Keys:
        errors = []
        for sizes in self._candidates(self.operator.roles, dict(self.given), {}):
            try:
                if isinstance(sizes, InputError):
                    raise sizes
                keys = {**self.defaults, **sizes}
                self._check_shapes(resolve(self.operator, keys))
                return keys
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _candidates(
        self, roles: Sequence[Role], known: dict[str, Any], origins: dict[str, Source]
    ) -> Iterator[Keys | InputError]:
        """Yield the keys for each reading of these roles' files. `origins` has the file that gave each `known` key."""
        if not roles:
            yield known
            return
        source = self.sources.get(roles[0].name)
        if source is None or source.shape is None:
            yield from self._candidates(roles[1:], known, origins)
            return
        try:
            readings = self._agreeing_readings(roles[0], source, source.shape, known, origins)
        except InputError as error:
            yield error
            return
        for sizes in readings:
            yield from self._candidates(roles[1:], {**known, **sizes}, origins | dict.fromkeys(sizes, source))

    def _agreeing_readings(
        self, role: Role, source: Source, shape: Shape, known: Keys, origins: Mapping[str, Source]
    ) -> list[Keys]:
        # A suite's default sizes give way to a file; its other defaults hold.
        sizes = {name for other in self.operator.roles for name in other.size_keys}
        settings = {**{name: value for name, value in self.defaults.items() if name not in sizes}, **known}
        readings = list(role.readings(shape, settings))
        if not readings:
            raise source.error(
                f"has shape {shape}; {self.operator.label} needs {role.needs(settings)} as its {role.name}."
            )
        agreeing = [keys for keys in readings if all(known.get(name, size) == size for name, size in keys.items())]
        if not agreeing:
            name, size = next((name, size) for name, size in readings[0].items() if known.get(name, size) != size)
            other = f"{name} is set to {known[name]}"
            if origin := origins.get(name):
                other = f"{origin.label} has shape {origin.shape}, which gives {known[name]}"
            raise source.error(f"has shape {shape}, which gives {name} {size}, but {other}.")
        problems = [self._out_of_range(keys) for keys in agreeing]
        if all(problems):
            raise source.error(f"has shape {shape}, but {problems[0]}")
        return [keys for keys, problem in zip(agreeing, problems, strict=True) if not problem]

    def _out_of_range(self, sizes: Keys) -> str | None:
        for name in sizes.keys() & self.operator.all_keys.keys():
            try:
                self.operator.all_keys[name].kind.parse(sizes[name])
            except ValueError as error:
                return f"{name} {error}"
        return None

    def _check_shapes(self, params: ExampleParams) -> None:
        for name, source in self.sources.items():
            stored = stored_as(self.operator, params, name)
            if source.shape is None or _squeezed(source.shape) == _squeezed(stored.shape):
                continue
            if not (stored.any_shape and math.prod(source.shape) == math.prod(stored.shape)):
                explained = self.operator.sizes_explained(params.keys) if name in OUTPUT_FILES else ""
                raise source.error(
                    f"has shape {source.shape}; this {self.operator.label} needs {stored.shape} ({stored.axes}) as its "
                    f"{name}.{_transpose_advice(source.shape, stored.shape)} {explained}".rstrip()
                )

    def _corrections(self) -> Iterator[Keys]:
        """Yield small changes to the keys that often make a user's files fit."""
        (first, *others), keys = self.operator.roles, self.operator.all_keys
        if first.order_key:
            layout = {**self.defaults, **self.given}.get("layout", keys["layout"].default)
            other_layout = next(option for option in keys["layout"].kind.options if option != layout)
            order_keys = [role.order_key for role in others if role.order_key and role.name in self.sources]
            orders = [{name: order} for name in order_keys for order in keys[name].kind.options]
            yield {"layout": other_layout}
            yield from orders
            yield from ({"layout": other_layout} | order for order in orders)
            yield {first.order_key: other_layout}
        yield from self.operator.corrections(
            {name: source.shape for name, source in self.sources.items() if source.shape}
        )

    def _fixes(self) -> list[Keys]:
        fixes: list[Keys] = []
        for change in self._corrections():
            with suppress(InputError):
                self._replace(given={**self.given, **change})._first_fit()
                if not any(fix.items() <= change.items() for fix in fixes):
                    fixes.append(change)
        return fixes


class _Shaped(Source):
    def __init__(self, role: str, shape: Shape) -> None:
        self.label, self.shape = f"Its {role}", shape


def fitted_to(operator: Operator, keys: Keys, shapes: Mapping[str, Shape]) -> tuple[Keys, ExampleParams]:
    """Fit the keys to operands that have these shapes and no file. Return the keys with the sizes, and the params."""
    sources = {role: _Shaped(role, shape) for role, shape in shapes.items()}
    fitted = Fit(operator, parse_keys(operator, keys) | dict.fromkeys(shapes, ""), {}, sources).keys()
    return fitted, resolve(operator, fitted)
